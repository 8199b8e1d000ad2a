// Bytes, four to a word and the lowest first, as floats.
//
// Work: one invocation per byte, each of which is a row.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let i = unfold(id.group) * THREADS + id.lane;
    if i < p.piece.rows {
        let byte = p.piece.row + i;
        dst[p.dst.base + byte] = f32((src[p.src.base + byte / 4u] >> (byte % 4u * 8u)) & 255u);
    }
}
