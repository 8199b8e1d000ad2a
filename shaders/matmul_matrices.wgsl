// Matrix products through `product_matrices`. A tile's rows are the result's columns, so that neighbouring invocations read
// and store neighbouring addresses.

const RIGHT_BY_DEPTH = true;

struct Tile {
    n: u32,
    top: u32,
    left: u32,
    first: u32,
    end: u32,
    live: bool,
}

fn tile_of(group: u32) -> Tile {
    let strips = div_ceil(p.dst.width, 64u);
    let bands = div_ceil(p.piece.rows, COLUMNS);
    let n = group / strips / bands;
    let top = p.piece.row + group / strips % bands * COLUMNS;
    return Tile(p.piece.batch + n, top, group % strips * 64u, 0u, p.src.width, n < p.piece.batches);
}

fn left_at(tile: Tile, row: u32, k: u32) -> f32 {
    if (k < tile.end) & (tile.left + row < p.dst.width) {
        return second[at(p.second, tile.n * p.second_batched, 0u, k, tile.left + row)];
    }
    return 0.0;
}

fn right_at(tile: Tile, k: u32, column: u32) -> f32 {
    if holds(p.src, tile.top + column, k) {
        return src[at(p.src, tile.n * p.src_batched, 0u, tile.top + column, k)];
    }
    return 0.0;
}

fn store_sums(group: u32, row: u32, column: u32, quad: vec4<f32>) {
    let tile = tile_of(group);
    for (var i = 0u; i < 4u; i++) { // unroll
        store_sum(tile.n, tile.top + column + i, tile.left + row, quad[i]);
    }
}
