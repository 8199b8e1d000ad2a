// A sum, product, maximum or minimum of each run of rows.
//
// Work:      one invocation per output, in order, so that every backend overflows at the same point.
// Constants: FAULTS, whether the node has that output.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    faults: View, // if FAULTS
    kind: u32,
    run: u32,
}

@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;
@group(0) @binding(3) var<storage, read_write> faults: array<u32>; // if FAULTS

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    let top = s.y * p.run;
    var result = vec2(src[at(p.src, 0u, c, top, s.x)], 0u);
    for (var y = top + 1u; y < min(top + p.run, p.src.height); y++) {
        result = reduce_integers(p.kind, result, src[at(p.src, 0u, c, y, s.x)]);
    }
    dst[at(p.dst, 0u, c, s.y, s.x)] = result.x;
    faults[at(p.faults, 0u, c, s.y, s.x)] = result.y; // if FAULTS
}
