// The end of every convolution: all that was fused into it.
//
// Params:    bias, residual, update, dst, activation, after, has_residual. A gate's state is bound as the residual.
//            With neither, the host binds the bias in its place.
// Constants: RESETS and UPDATES, which are `op::conv::Gate`.

@group(0) @binding(3) var<storage, read> bias: array<f32>;
@group(0) @binding(4) var<storage, read> residual: array<f32>;
@group(0) @binding(5) var<storage, read_write> dst: array<f32>;
@group(0) @binding(6) var<storage, read> update: array<f32>; // if UPDATES

fn finish(sum: f32, n: u32, channel: u32, y: u32, x: u32) -> f32 {
    let in_bias = select(p.bias.base + channel, at(p.bias, n, channel, y, x), RESETS | UPDATES);
    let in_residual = at(p.residual, n, channel, y, x);
    var value = activate(p.activation, sum + bias[in_bias]);
    if RESETS & (channel < p.residual.planes) {
        value *= residual[in_residual];
    }
    value = mix(residual[in_residual], value, update[at(p.update, n, channel, y, x)]); // if UPDATES
    if !(RESETS | UPDATES) & (p.has_residual != 0u) {
        value = activate(p.after, value + residual[in_residual]);
    }
    return value;
}
