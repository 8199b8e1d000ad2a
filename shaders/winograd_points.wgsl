// The first part of a Winograd convolution: each tile of the input at every point.
//
// Domain: channel counts remainders and then input channels; rows are those of the tiles.
// Work:   one invocation per tile and channel. Neighbours store neighbouring words of each point's plane.
// Cost:   memory-bound.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    y: Axis,
    x: Axis,
    remainders_x: u32,
    depth: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, p.piece.channels);
    if !s.live {
        return;
    }
    let k = p.piece.channel + s.block;
    let remainder = k / p.src.planes;
    let plane = at(p.src, s.n, k % p.src.planes, 0u, 0u);
    let top = p.y.origin + s.y * TILE_H * p.y.stride + remainder / p.remainders_x;
    let left = p.x.origin + s.x * TILE_W * p.x.stride + remainder % p.remainders_x;

    var rows: array<Line, 6>;
    for (var j = 0u; j < POINTS_Y; j++) { // unroll
        var pixels: Line;
        for (var i = 0u; i < POINTS_X; i++) { // unroll
            let y = top + j * p.y.stride;
            let x = left + i * p.x.stride;
            let inside = holds(p.src, y, x);
            pixels[i] = select(0.0, src[select(0u, plane + y * p.src.width + x, inside)], inside);
        }
        rows[j] = evaluate(pixels, TILE_W);
    }
    for (var i = 0u; i < POINTS_X; i++) { // unroll
        var points = evaluate(Line(rows[0][i], rows[1][i], rows[2][i], rows[3][i], rows[4][i], rows[5][i]), TILE_H);
        for (var j = 0u; j < POINTS_Y; j++) { // unroll
            dst[at(p.dst, s.n, (j * POINTS_X + i) * p.depth + k, s.y, s.x)] = points[j];
        }
    }
}
