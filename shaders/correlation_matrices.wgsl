// Correlation through `product_matrices`, for one-pixel windows at stride 1.
//
// Work: a workgroup takes one output row and one vertical shift. It multiplies COLUMNS pixels of `first`, STEP_X apart, with the
//       64 pixels of `second` that they can meet. The horizontal shifts are a band of that product, and the rest is dropped.

const RIGHT_BY_DEPTH = false;

struct Tile {
    n: u32,
    v: u32,
    y: u32,
    x: u32,
    first: u32,
    end: u32,
    live: bool,
}

fn tile_of(group: u32) -> Tile {
    let strips = div_ceil(p.dst.width, COLUMNS * STEP_X) * STEP_X;
    let strip = group % strips;
    let line = group / strips / p.piece.channels;
    let n = line / p.piece.rows;
    return Tile(
        p.piece.batch + n,
        p.piece.channel + group / strips % p.piece.channels,
        p.piece.row + line % p.piece.rows,
        strip / STEP_X * (COLUMNS * STEP_X) + strip % STEP_X,
        p.piece.depth,
        p.piece.depth + p.piece.depths,
        n < p.piece.batches,
    );
}

fn left_at(tile: Tile, row: u32, k: u32) -> f32 {
    let y = p.origin_y + tile.y + p.first_shift_y + tile.v * STEP_Y;
    let x = p.origin_x + tile.x + p.first_shift_x + row * STEP_X;
    if (k < tile.end) & holds(p.second, y, x) {
        return second[at(p.second, tile.n, k, y, x)];
    }
    return 0.0;
}

fn right_at(tile: Tile, k: u32, column: u32) -> f32 {
    let y = p.origin_y + tile.y;
    let x = p.origin_x + tile.x + column * STEP_X;
    if (k < tile.end) & holds(p.first, y, x) {
        return first[at(p.first, tile.n, k, y, x)];
    }
    return 0.0;
}

fn store_sums(group: u32, row: u32, column: u32, quad: vec4<f32>) {
    let tile = tile_of(group);
    for (var i = 0u; i < 4u; i++) { // unroll
        store(tile.n, tile.v, row - column - i, tile.y, tile.x + (column + i) * STEP_X, quad[i]);
    }
}
