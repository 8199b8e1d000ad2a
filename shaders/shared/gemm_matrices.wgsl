// A convolution as a GEMM on matrix units: `gemm_fetch` feeds `matrices`, whose rows are pixels and whose columns are results.

const_assert TILE_PIXELS == 64u && 4u * STAGE == DEPTH && 4u * TILE_QUADS == COLUMNS;

fn share_fetched(lane: u32) {
    for (var r = 0u; r < RUN; r++) { // unroll
        share_left(lane % TILE_PIXELS, 4u * (lane / TILE_PIXELS * RUN + r), fetched_samples[r]);
    }
    for (var r = 0u; r < WEIGHT_RUN; r++) { // unroll
        let i = r * THREADS + lane;
        if (WEIGHT_RUN * THREADS == STAGE * STEP_WEIGHTS) | (i < STAGE * STEP_WEIGHTS) {
            share_right(i / TILE_QUADS, 4u * (i % TILE_QUADS), fetched_weights[r]);
        }
    }
}

fn store_sums(group: u32, row: u32, column: u32, quad: vec4<f32>) {
    let out = tile_site(group, row);
    if out.live {
        store_quad(out, p.piece.channel + out.block, column / 4u, quad);
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation, @builtin(subgroup_id) subgroup: u32) {
    let group = unfold(id.group);
    let origin = tile_site(group, 0u);
    if !origin.live {
        return;
    }
    let tile = p.piece.channel + origin.block;
    let end = p.piece.depth + p.piece.depths;
    let own = own_sampler(group, tile, id.lane);
    fetch(own, tile, p.piece.depth, id.lane);
    share_fetched(id.lane);
    for (var stage = p.piece.depth; stage < end; stage += STAGE) {
        workgroupBarrier();
        fetch(own, tile, stage + STAGE, id.lane);
        multiply_tiles(subgroup);
        share_fetched(id.lane);
    }
    store_tile(group, id.lane, subgroup);
}
