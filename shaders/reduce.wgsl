// A sum, product, maximum or minimum along the rows of each plane.
//
// Work:      TEAM neighbouring invocations share an output, and each takes every TEAM-th row.
// Constants: TEAM, a power of two.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    kind: u32,
    neutral: f32,
}

var<workgroup> partial: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let output = unfold(group_id) * (THREADS / TEAM) + lane / TEAM;
    let live = output < p.piece.channels * p.dst.width;
    let c = p.piece.channel + output / p.dst.width;
    let x = output % p.dst.width;
    var result = p.neutral;
    for (var y = lane % TEAM; y < select(0u, p.src.height, live); y += TEAM) {
        result = reduce(p.kind, result, src[at(p.src, 0u, c, y, x)]);
    }
    for (var half = TEAM / 2u; half > 0u; half /= 2u) {
        partial[lane] = result;
        workgroupBarrier();
        result = reduce(p.kind, result, partial[lane ^ half]);
        workgroupBarrier();
    }
    if live && lane % TEAM == 0u {
        dst[at(p.dst, 0u, c, 0u, x)] = result;
    }
}
