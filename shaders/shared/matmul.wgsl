// The operands of a matrix product.

struct Params {
    piece: Piece,
    src: View,
    second: View,
    dst: View,
    src_batched: u32,
    second_batched: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;
@group(0) @binding(3) var<storage, read> second: array<f32>;
