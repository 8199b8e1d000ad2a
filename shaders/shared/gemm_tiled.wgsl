// A convolution as a GEMM on the operands that `gemm_fetch` loads.
//
// Work:      an invocation holds the SUMS of PIXELS pixels and RESULT_QUADS quads of results. Its pixels lie PIXEL_LANES
//            apart, so that neighbours read and store neighbouring addresses.
// Layout:    the tiles are arrays of rows, because each index is clamped: a row's is then a constant, and a column's the
//            same for the whole loop.

const PIXEL_LANES = TILE_PIXELS / PIXELS;
const_assert THREADS * RESULT_QUADS == PIXEL_LANES * TILE_QUADS;

var<workgroup> sample_tile: array<array<vec4<f32>, TILE_PIXELS>, STAGE>;
var<workgroup> weight_tile: array<array<vec4<f32>, STEP_WEIGHTS>, STAGE>;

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
    let own = own_sampler(group, tile, lane);
    let pixel_lane = lane % PIXEL_LANES;
    let first_quad = lane / PIXEL_LANES * RESULT_QUADS;

    // By pixel, and then by quad of results.
    var sums: array<vec4<f32>, SUMS>;
    fetch(own, tile, p.piece.depth, lane);
    share_fetched(lane);
    for (var stage = p.piece.depth; stage < end; stage += STAGE) {
        workgroupBarrier();
        fetch(own, tile, stage + STAGE, lane);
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
        share_fetched(lane);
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
