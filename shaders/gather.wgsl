// Picks rows, or single elements of them.
//
// Work: one invocation per element.

struct Params {
    piece: Piece,
    src: View,
    indices: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;
@group(0) @binding(3) var<storage, read> indices: array<u32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    let index = indices[at(p.indices, 0u, min(c, p.indices.planes - 1u), s.y, min(s.x, p.indices.width - 1u))];
    dst[at(p.dst, 0u, c, s.y, s.x)] = src[at(p.src, 0u, c, place(index, p.src.height), s.x)];
}
