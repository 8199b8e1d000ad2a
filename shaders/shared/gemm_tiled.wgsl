// A convolution as a GEMM whose inputs are gathered straight into workgroup memory.
//
// Work:      a workgroup takes TILE_PIXELS pixels and TILE_QUADS * 4 results, STAGE steps of depth at a time. An invocation
//            fetches RUN steps of one pixel and WEIGHT_RUN vectors of weights, a stage ahead, so that they arrive while it
//            multiplies. It holds the SUMS of PIXELS pixels and RESULT_QUADS quads of results. Its pixels lie PIXEL_LANES
//            apart, so that neighbours read and store neighbouring addresses.
// Layout:    the tiles are arrays of rows, because each index is clamped: a row's is then a constant, and a column's the
//            same for the whole loop.
// Hooks:     `grid_width()`, `sampler_at(site, tile)`, and `staged_samples(sampler, step, index in run)`, which gives
//            zeros past the last step.

const PIXEL_LANES = TILE_PIXELS / PIXELS;
const STEP_WEIGHTS = 4u * TILE_QUADS;
const_assert RUN * THREADS == STAGE * TILE_PIXELS && THREADS % TILE_PIXELS == 0u;
const_assert THREADS * RESULT_QUADS == PIXEL_LANES * TILE_QUADS;

var<workgroup> sample_tile: array<array<vec4<f32>, TILE_PIXELS>, STAGE>;
var<workgroup> weight_tile: array<array<vec4<f32>, STEP_WEIGHTS>, STAGE>;

var<private> fetched_samples: array<vec4<f32>, RUN>;
var<private> fetched_weights: array<vec4<f32>, WEIGHT_RUN>;

fn tile_site(group: u32, pixel: u32) -> Site {
    return site_in(group, TILE_PIXELS, pixel, p.piece.rows, grid_width(), p.piece.channels);
}

fn fetch(own: Sampler, tile: u32, stage: u32, lane: u32) {
    for (var r = 0u; r < RUN; r++) { // unroll
        fetched_samples[r] = staged_samples(own, stage + lane / TILE_PIXELS * RUN + r, r);
    }
    let weights = min(STAGE, p.piece.depth + p.piece.depths - stage) * STEP_WEIGHTS;
    for (var r = 0u; r < WEIGHT_RUN; r++) { // unroll
        fetched_weights[r] = vec4(0.0);
        if r * THREADS + lane < weights {
            fetched_weights[r] = weight[at(p.weight, 0u, tile, stage, r * THREADS + lane)];
        }
    }
}

fn share_fetched(lane: u32) {
    for (var r = 0u; r < RUN; r++) { // unroll
        sample_tile[lane / TILE_PIXELS * RUN + r][lane % TILE_PIXELS] = fetched_samples[r];
    }
    for (var r = 0u; r < WEIGHT_RUN; r++) { // unroll
        let i = r * THREADS + lane;
        if (WEIGHT_RUN * THREADS == STAGE * STEP_WEIGHTS) | (i < STAGE * STEP_WEIGHTS) {
            weight_tile[i / STEP_WEIGHTS][i % STEP_WEIGHTS] = fetched_weights[r];
        }
    }
}

fn staged_weights(k: u32, quad: u32) -> mat4x4<f32> {
    return mat4x4(weight_tile[k][quad], weight_tile[k][quad + TILE_QUADS], weight_tile[k][quad + 2u * TILE_QUADS], weight_tile[k][quad + 3u * TILE_QUADS]);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = unfold(group_id);
    let origin = tile_site(group, 0u);
    if !origin.live {
        return;
    }
    let tile = p.piece.channel + origin.block;
    let end = p.piece.depth + p.piece.depths;

    // Past the last pixel, sample the tile's first one again: that keeps every load in bounds.
    let sampled_pixel = lane % TILE_PIXELS;
    let own = sampler_at(tile_site(group, select(0u, sampled_pixel, tile_site(group, sampled_pixel).live)), tile);
    let pixel_lane = lane % PIXEL_LANES;
    let first_quad = lane / PIXEL_LANES * RESULT_QUADS;

    // By pixel, and then by quad of results.
    var sums: array<vec4<f32>, SUMS>;
    fetch(own, tile, p.piece.depth, lane);
    for (var stage = p.piece.depth; stage < end; stage += STAGE) {
        share_fetched(lane);
        workgroupBarrier();
        if stage + STAGE < end {
            fetch(own, tile, stage + STAGE, lane);
        }
        for (var k = 0u; k < STAGE; k++) { // unroll
            var pixels: array<vec4<f32>, PIXELS>;
            for (var i = 0u; i < PIXELS; i++) { // unroll
                pixels[i] = sample_tile[k][i * PIXEL_LANES + pixel_lane];
            }
            for (var q = 0u; q < RESULT_QUADS; q++) { // unroll
                let weights = staged_weights(k, first_quad + q);
                for (var i = 0u; i < PIXELS; i++) { // unroll
                    sums[i * RESULT_QUADS + q] = accumulate(sums[i * RESULT_QUADS + q], weights, pixels[i]);
                }
            }
        }
        workgroupBarrier();
    }

    // One copy of the store serves all sums. They are selected, since an index would move them to memory.
    for (var stored = 0u; stored < SUMS; stored++) {
        var quad = vec4(0.0);
        for (var i = 0u; i < SUMS; i++) { // unroll
            quad = select(quad, sums[i], i == stored);
        }
        let out = tile_site(group, stored / RESULT_QUADS * PIXEL_LANES + pixel_lane);
        if out.live {
            store_quad(out, tile, first_quad + stored % RESULT_QUADS, quad);
        }
    }
}
