// The last part of a Winograd convolution: from the products at every point to the output.
//
// Domain:  channel is the result; rows are those of the tiles.
// Work:    one invocation per tile and result.
// Cost:    memory-bound.
// Matches: with the parts before it, `reference::conv`.

struct Params {
    piece: Piece,
    src: View,
    bias: View,
    residual: View,
    update: View, // if UPDATES
    dst: View,
    y: Axis,
    x: Axis,
    activation: Activation,
    after: Activation,
    has_residual: u32,
    phases_y: u32,
    phases_x: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.src.width, p.piece.channels);
    if !s.live {
        return;
    }
    let result = p.piece.channel + s.block;
    let results = p.src.planes / (POINTS_Y * POINTS_X);
    var columns: array<Line, 6>;
    for (var i = 0u; i < POINTS_X; i++) { // unroll
        var products: Line;
        for (var j = 0u; j < POINTS_Y; j++) { // unroll
            products[j] = src[at(p.src, s.n, (j * POINTS_X + i) * results + result, s.y, s.x)];
        }
        columns[i] = interpolate(products, TILE_H);
    }

    let channel = result / (p.phases_y * p.phases_x);
    let top = s.y * TILE_H * p.phases_y + result / p.phases_x % p.phases_y - p.y.crop;
    let left = s.x * TILE_W * p.phases_x + result % p.phases_x - p.x.crop;
    for (var j = 0u; j < TILE_H; j++) { // unroll
        let row = Line(columns[0][j], columns[1][j], columns[2][j], columns[3][j], columns[4][j], columns[5][j]);
        var sums = interpolate(row, TILE_W);
        for (var i = 0u; i < TILE_W; i++) { // unroll
            let y = top + j * p.phases_y;
            let x = left + i * p.phases_x;
            if holds(p.dst, y, x) {
                dst[at(p.dst, s.n, channel, y, x)] = finish(sums[i], s.n, channel, y, x);
            }
        }
    }
}
