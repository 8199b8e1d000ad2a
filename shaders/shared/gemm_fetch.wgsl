// The loads of a convolution whose GEMM goes through workgroup memory.
//
// Work:      a workgroup takes TILE_PIXELS pixels and TILE_QUADS * 4 results, STAGE steps of depth at a time. An invocation
//            fetches RUN steps of one pixel and WEIGHT_RUN vectors of weights, a stage ahead, so that they arrive while it
//            multiplies.
// Hooks:     `grid_width()`, `sampler_at(site, tile)`, and `staged_samples(sampler, step, index in run)`, which gives
//            zeros past the last step.

const STEP_WEIGHTS = 4u * TILE_QUADS;
const_assert RUN * THREADS == STAGE * TILE_PIXELS && THREADS % TILE_PIXELS == 0u;

var<private> fetched_samples: array<vec4<f32>, RUN>;
var<private> fetched_weights: array<vec4<f32>, WEIGHT_RUN>;

fn tile_site(group: u32, pixel: u32) -> Site {
    return site_in(group, TILE_PIXELS, pixel, p.piece.rows, grid_width(), p.piece.channels);
}

// Past the last pixel, it samples the tile's first one again: that keeps every load in bounds.
fn own_sampler(group: u32, tile: u32, lane: u32) -> Sampler {
    let pixel = lane % TILE_PIXELS;
    return sampler_at(tile_site(group, select(0u, pixel, tile_site(group, pixel).live)), tile);
}

// Zeros past the last step, so that a loop need not leave its last fetch out.
fn fetch(own: Sampler, tile: u32, stage: u32, lane: u32) {
    for (var r = 0u; r < RUN; r++) { // unroll
        fetched_samples[r] = staged_samples(own, stage + lane / TILE_PIXELS * RUN + r, r);
    }
    let first = at(p.weight, 0u, tile, 0u, lane) + stage * STEP_WEIGHTS;
    for (var r = 0u; r < WEIGHT_RUN; r++) { // unroll
        let step = (r * THREADS + lane) / STEP_WEIGHTS;
        fetched_weights[r] = vec4(0.0);
        if (stage + step < p.piece.depth + p.piece.depths) & ((WEIGHT_RUN * THREADS == STAGE * STEP_WEIGHTS) | (step < STAGE)) {
            fetched_weights[r] = weight[first + r * THREADS];
        }
    }
}
