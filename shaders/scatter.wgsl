// Copies, and then puts updates where their indices say.
//
// Work: one invocation per column, so that updates of one element come in order, without atomics.

struct Params {
    piece: Piece,
    src: View,
    indices: View,
    updates: View,
    dst: View,
    kind: u32,
}

@group(0) @binding(3) var<storage, read> indices: array<f32>;
@group(0) @binding(4) var<storage, read> updates: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    for (var y = 0u; y < p.dst.height; y++) {
        dst[at(p.dst, 0u, c, y, s.x)] = src[at(p.src, 0u, c, y, s.x)];
    }
    for (var j = 0u; j < p.indices.height; j++) {
        let i = at(p.dst, 0u, c, place(tamed(indices[at(p.indices, 0u, c, j, s.x)]), p.dst.height), s.x);
        dst[i] = reduce(p.kind, dst[i], updates[at(p.updates, 0u, c, j, s.x)]);
    }
}
