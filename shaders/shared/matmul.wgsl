// The operands of a matrix product, and its store.
//
// Constants: LINEAR, which adds the bias, the activations and the residual of `op::fused::Epilogue`. With no residual, the
//            host binds the bias in its place.

struct Params {
    piece: Piece,
    src: View,
    second: View,
    dst: View,
    bias: View, // if LINEAR
    residual: View, // if LINEAR
    activation: Activation, // if LINEAR
    after: Activation, // if LINEAR
    src_batched: u32,
    second_batched: u32,
    has_residual: u32, // if LINEAR
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;
@group(0) @binding(3) var<storage, read> second: array<f32>;
@group(0) @binding(4) var<storage, read> bias: array<f32>; // if LINEAR
@group(0) @binding(5) var<storage, read> residual: array<f32>; // if LINEAR

// It drops what lies outside the piece.
fn store_sum(n: u32, y: u32, x: u32, sum: f32) {
    if holds(p.dst, y, x) {
        var value = sum;
        value = activate(p.activation, sum + bias[p.bias.base + x]); // if LINEAR
        if p.has_residual != 0u { // if LINEAR
            value = activate(p.after, value + residual[at(p.residual, n, 0u, y, x)]); // if LINEAR
        } // if LINEAR
        dst[at(p.dst, n, 0u, y, x)] = value;
    }
}
