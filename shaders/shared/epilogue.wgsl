// The end of every convolution: all that was fused into it.
//
// Params: bias, residual, dst, activation, after, has_residual. Without a residual, the host binds the bias in
//         its place.

@group(0) @binding(3) var<storage, read> bias: array<f32>;
@group(0) @binding(4) var<storage, read> residual: array<f32>;
@group(0) @binding(5) var<storage, read_write> dst: array<f32>;

fn finish(sum: f32, n: u32, channel: u32, y: u32, x: u32) -> f32 {
    let value = activate(p.activation, sum + bias[p.bias.base + channel]);
    if p.has_residual != 0u {
        return activate(p.after, value + residual[at(p.residual, n, channel, y, x)]);
    }
    return value;
}
