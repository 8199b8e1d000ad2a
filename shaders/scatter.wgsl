// Copies, and then puts updates where their indices say.
//
// Work:      one invocation per column, so that updates of one element come in order, without atomics.
// Constants: FAULTS, whether the node has that output.

struct Params {
    piece: Piece,
    src: View,
    indices: View,
    updates: View,
    dst: View,
    faults: View, // if FAULTS
    kind: u32,
    takes_floats: u32,
}

@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;
@group(0) @binding(3) var<storage, read> indices: array<u32>;
@group(0) @binding(4) var<storage, read> updates: array<u32>;
@group(0) @binding(5) var<storage, read_write> faults: array<u32>; // if FAULTS

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    for (var y = 0u; y < p.dst.height; y++) {
        dst[at(p.dst, 0u, c, y, s.x)] = src[at(p.src, 0u, c, y, s.x)];
        faults[at(p.faults, 0u, c, y, s.x)] = 0u; // if FAULTS
    }
    for (var j = 0u; j < p.indices.height; j++) {
        let y = place(indices[at(p.indices, 0u, c, j, s.x)], p.dst.height);
        let i = at(p.dst, 0u, c, y, s.x);
        var result = vec2(updates[at(p.updates, 0u, c, j, s.x)], 0u);
        if p.kind != FN_IDENTITY {
            let real = bits_of(reduce(p.kind, from_bits(dst[i]), from_bits(result.x)));
            result = select(reduce_integers(p.kind, vec2(dst[i], 0u), result.x), vec2(real, 0u), p.takes_floats != 0u);
        }
        dst[i] = result.x;
        faults[at(p.faults, 0u, c, y, s.x)] |= result.y; // if FAULTS
    }
}
