// The measure of a device's peak: see `op::probe::Probe`.
//
// Work:      a workgroup takes a row, and an invocation four of its elements, THREADS apart.
// Constants: ROUNDS; RUN, the rounds in one turn of the loop.
// Matches:   `reference::probe`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

fn spin(x: f32) -> f32 {
    let xs = vec4(x);
    var a = xs + vec4(0.0, 1.0, 2.0, 3.0);
    var b = a + 4.0;
    var c = a + 8.0;
    var d = a + 12.0;
    var e = a + 16.0;
    var f = a + 20.0;
    for (var round = 0u; round < ROUNDS; round += RUN) {
        for (var i = 0u; i < RUN; i++) { // unroll
            a = fma(a, xs, xs);
            b = fma(b, xs, xs);
            c = fma(c, xs, xs);
            d = fma(d, xs, xs);
            e = fma(e, xs, xs);
            f = fma(f, xs, xs);
        }
    }
    return dot(a + b + c + d + e + f, vec4(1.0));
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let row = unfold(id.group);
    if row >= p.piece.rows {
        return;
    }
    let columns = id.lane + THREADS * vec4(0u, 1u, 2u, 3u);
    let i = at(p.src, 0u, 0u, p.piece.row + row, 0u) + columns;
    let o = at(p.dst, 0u, 0u, p.piece.row + row, 0u) + columns;
    var values = vec4(src[i.x], src[i.y], src[i.z], src[i.w]);
    if ROUNDS > 0u {
        values = vec4(spin(values.x), spin(values.y), spin(values.z), spin(values.w));
    }
    dst[o.x] = values.x;
    dst[o.y] = values.y;
    dst[o.z] = values.z;
    dst[o.w] = values.w;
}
