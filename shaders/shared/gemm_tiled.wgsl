// A convolution as a GEMM whose inputs are gathered straight into workgroup memory.
//
// Work:      a workgroup takes TILE_PIXELS pixels and TILE_QUADS * 4 results, STAGE steps of depth at a
//            time. To stage, an invocation samples a run of RUN steps of one pixel. To multiply, it holds
//            PIXELS pixels by OUTPUT_QUADS * 4 results; its pixels lie PIXEL_LANES apart, so that neighbours
//            read and store neighbouring addresses.
// Constants: TILE_PIXELS, TILE_QUADS, STAGE, PIXELS, OUTPUT_QUADS.
// Hooks:     `grid_width()` and `staged_samples(site, tile, step, index in run)`.

const PIXEL_LANES = TILE_PIXELS / PIXELS;
const RUN = STAGE * TILE_PIXELS / THREADS;
const STEP_WEIGHTS = 4u * TILE_QUADS;
const_assert RUN * THREADS == STAGE * TILE_PIXELS && THREADS % TILE_PIXELS == 0u;
const_assert THREADS * OUTPUT_QUADS == PIXEL_LANES * TILE_QUADS;

var<workgroup> sample_tile: array<vec4<f32>, STAGE * TILE_PIXELS>;
var<workgroup> weight_tile: array<vec4<f32>, STAGE * STEP_WEIGHTS>;

fn tile_site(group: u32, pixel: u32) -> Site {
    return site_in(group, TILE_PIXELS, pixel, p.piece.rows, grid_width(), p.piece.channels);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = unfold(group_id, groups);
    let origin = tile_site(group, 0u);
    if !origin.live {
        return;
    }
    let tile = p.piece.channel + origin.block;
    let end = p.piece.depth + p.piece.depths;

    // Past the last pixel, sample the tile's first one again: that keeps every load in bounds.
    let sampled_pixel = lane % TILE_PIXELS;
    let s = tile_site(group, select(0u, sampled_pixel, tile_site(group, sampled_pixel).live));
    let run = lane / TILE_PIXELS * RUN;
    let pixel_lane = lane % PIXEL_LANES;
    let first_quad = lane / PIXEL_LANES * OUTPUT_QUADS;

    var sums: array<vec4<f32>, PIXELS * OUTPUT_QUADS>;
    for (var stage = p.piece.depth; stage < end; stage += STAGE) {
        for (var r = 0u; r < RUN; r++) {
            let samples = staged_samples(s, tile, min(stage + run + r, end - 1u), r);
            sample_tile[(run + r) * TILE_PIXELS + sampled_pixel] = select(vec4(0.0), samples, stage + run + r < end);
        }
        let last_weight = min(STAGE, end - stage) * STEP_WEIGHTS - 1u;
        for (var first = 0u; first < STAGE * STEP_WEIGHTS; first += THREADS) {
            let i = first + lane;
            let weights = weight[at(p.weight, 0u, tile, stage, min(i, last_weight))];
            if i < STAGE * STEP_WEIGHTS {
                weight_tile[i] = select(vec4(0.0), weights, i <= last_weight);
            }
        }
        workgroupBarrier();

        for (var k = 0u; k < STAGE; k++) {
            var samples: array<vec4<f32>, PIXELS>;
            for (var i = 0u; i < PIXELS; i++) {
                samples[i] = sample_tile[k * TILE_PIXELS + i * PIXEL_LANES + pixel_lane];
            }
            for (var q = 0u; q < OUTPUT_QUADS; q++) {
                let w = k * STEP_WEIGHTS + first_quad + q;
                let block = mat4x4(
                    weight_tile[w],
                    weight_tile[w + TILE_QUADS],
                    weight_tile[w + 2u * TILE_QUADS],
                    weight_tile[w + 3u * TILE_QUADS],
                );
                for (var i = 0u; i < PIXELS; i++) {
                    sums[q * PIXELS + i] = accumulate(sums[q * PIXELS + i], block, samples[i]);
                }
            }
        }
        workgroupBarrier();
    }

    for (var i = 0u; i < PIXELS; i++) {
        let out = tile_site(group, i * PIXEL_LANES + pixel_lane);
        for (var q = 0u; q < OUTPUT_QUADS; q++) {
            if out.live {
                store_quad(out, tile, first_quad + q, sums[q * PIXELS + i]);
            }
        }
    }
}
