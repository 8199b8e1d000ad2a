// The gradient of the channel norm. One invocation takes a pixel.
//
// Constants: FLOOR, which is added to the norm.

struct Params {
    piece: Piece,
    src: View,
    given: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read> given: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, 1u);
    if !s.live {
        return;
    }
    var squares = 0.0;
    for (var c = 0u; c < p.src.planes; c++) {
        let value = src[at(p.src, s.n, c, s.y, s.x)];
        squares += value * value;
    }
    let factor = exact_quotient(given[at(p.given, s.n, 0u, s.y, s.x)], exact_root(squares) + FLOOR);
    for (var c = 0u; c < p.src.planes; c++) {
        dst[at(p.dst, s.n, c, s.y, s.x)] = src[at(p.src, s.n, c, s.y, s.x)] * factor;
    }
}
