// A product on matrix units whose operands are read element by element.
//
// Constants: RIGHT_BY_DEPTH, whether the right operand's neighbours in memory differ in depth, or else in their column.
// Hooks:     `tile_of(group)`, whose `Tile` has `live` and the depths from `first` to `end`; `left_at(tile, row, k)` and
//            `right_at(tile, k, column)`, which give zero outside.

@compute @workgroup_size(THREADS)
fn main(id: Invocation, @builtin(subgroup_id) subgroup: u32) {
    let group = unfold(id.group);
    let tile = tile_of(group);
    if !tile.live {
        return;
    }
    for (var stage = tile.first; stage < tile.end; stage += DEPTH) {
        var values: vec4<f32>;
        for (var k = id.lane / 64u * 4u; k < DEPTH; k += THREADS / 16u) {
            for (var i = 0u; i < 4u; i++) { // unroll
                values[i] = left_at(tile, id.lane % 64u, stage + k + i);
            }
            share_left(id.lane % 64u, k, values);
        }
        for (var item = id.lane; item < DEPTH * COLUMNS / 4u; item += THREADS) {
            let k = select(item / (COLUMNS / 4u), item % DEPTH, RIGHT_BY_DEPTH);
            let column = 4u * select(item % (COLUMNS / 4u), item / DEPTH, RIGHT_BY_DEPTH);
            for (var i = 0u; i < 4u; i++) { // unroll
                values[i] = right_at(tile, stage + k, column + i);
            }
            share_right(k, column, values);
        }
        workgroupBarrier();
        multiply_tiles(subgroup);
    }
    store_tile(group, id.lane, subgroup);
}
