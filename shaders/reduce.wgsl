// A sum, product, maximum or minimum of each run of rows.
//
// Domain:    batch is the strip of STRIP columns.
// Work:      SHARERS neighbouring invocations share an output, and each takes its share of the rows.
// Constants: SHARERS, a power of two.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    kind: u32,
    neutral: f32,
    run: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

var<workgroup> partial: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let left = p.piece.batch * STRIP;
    let columns = min(p.piece.batches * STRIP, p.dst.width - left);
    let output = unfold(group_id) * (THREADS / SHARERS) + lane / SHARERS;
    let live = output < p.piece.channels * p.piece.rows * columns;
    let c = p.piece.channel + output / columns / p.piece.rows;
    let row = p.piece.row + output / columns % p.piece.rows;
    let end = select(0u, min((row + 1u) * p.run, p.src.height), live);
    let x = left + output % columns;
    var result = p.neutral;
    for (var y = row * p.run + lane % SHARERS; y < end; y += SHARERS) {
        result = reduce(p.kind, result, src[at(p.src, 0u, c, y, x)]);
    }
    for (var half = SHARERS / 2u; half > 0u; half /= 2u) {
        partial[lane] = result;
        workgroupBarrier();
        result = reduce(p.kind, result, partial[lane ^ half]);
        workgroupBarrier();
    }
    if live && lane % SHARERS == 0u {
        dst[at(p.dst, 0u, c, row, x)] = result;
    }
}
