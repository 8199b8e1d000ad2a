// A convolution as a GEMM whose inputs are gathered straight into workgroup memory.
//
// Work:      a workgroup takes TILE_PIXELS pixels and TILE_QUADS * 4 results, STAGE steps of depth at a
//            time. To stage, an invocation samples a run of RUN steps of one pixel. To multiply, it holds
//            blocks of 4 pixels by 4 results; its pixels lie PIXEL_LANES apart, so that neighbours read and
//            store neighbouring addresses. The blocks are variables and not an array, so that they stay in
//            registers whether or not a driver unrolls loops.
// Constants: TILE_PIXELS, TILE_QUADS, STAGE; PIXEL_QUADS and RESULT_QUADS, an invocation's blocks, 1 or 2 each.
// Hooks:     `grid_width()` and `staged_samples(site, tile, step, index in run)`.

const PIXEL_LANES = TILE_PIXELS / (4u * PIXEL_QUADS);
const RUN = STAGE * TILE_PIXELS / THREADS;
const STEP_WEIGHTS = 4u * TILE_QUADS;
const_assert RUN * THREADS == STAGE * TILE_PIXELS && THREADS % TILE_PIXELS == 0u;
const_assert THREADS * RESULT_QUADS == PIXEL_LANES * TILE_QUADS && RESULT_QUADS <= PIXEL_QUADS;

var<workgroup> sample_tile: array<vec4<f32>, STAGE * TILE_PIXELS>;
var<workgroup> weight_tile: array<vec4<f32>, STAGE * STEP_WEIGHTS>;

fn tile_site(group: u32, pixel: u32) -> Site {
    return site_in(group, TILE_PIXELS, pixel, p.piece.rows, grid_width(), p.piece.channels);
}

fn staged_pixels(i: u32) -> mat4x4<f32> {
    return mat4x4(sample_tile[i], sample_tile[i + PIXEL_LANES], sample_tile[i + 2u * PIXEL_LANES], sample_tile[i + 3u * PIXEL_LANES]);
}

fn staged_weights(i: u32) -> mat4x4<f32> {
    return mat4x4(weight_tile[i], weight_tile[i + TILE_QUADS], weight_tile[i + 2u * TILE_QUADS], weight_tile[i + 3u * TILE_QUADS]);
}

// Columns of `sums` and `pixels` are pixels.
fn accumulate_block(sums: mat4x4<f32>, weights: mat4x4<f32>, pixels: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(
        accumulate(sums[0], weights, pixels[0]),
        accumulate(sums[1], weights, pixels[1]),
        accumulate(sums[2], weights, pixels[2]),
        accumulate(sums[3], weights, pixels[3]),
    );
}

// One of four, without an index that would need memory.
fn pick(i: u32, a: vec4<f32>, b: vec4<f32>, c: vec4<f32>, d: vec4<f32>) -> vec4<f32> {
    return select(select(a, b, i == 1u), select(c, d, i == 3u), i >= 2u);
}

fn column(block: mat4x4<f32>, i: u32) -> vec4<f32> {
    return pick(i, block[0], block[1], block[2], block[3]);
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
    let s = tile_site(group, select(0u, sampled_pixel, tile_site(group, sampled_pixel).live));
    let run = lane / TILE_PIXELS * RUN;
    let pixel_lane = lane % PIXEL_LANES;
    let first_quad = lane / PIXEL_LANES * RESULT_QUADS;

    // By quad of pixels, and then of results.
    var sums_00: mat4x4<f32>;
    var sums_01: mat4x4<f32>;
    var sums_10: mat4x4<f32>;
    var sums_11: mat4x4<f32>;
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
            let first_pixel = k * TILE_PIXELS + pixel_lane;
            let first_weight = k * STEP_WEIGHTS + first_quad;
            let pixels = staged_pixels(first_pixel);
            let weights = staged_weights(first_weight);
            sums_00 = accumulate_block(sums_00, weights, pixels);
            if PIXEL_QUADS == 2u {
                let more_pixels = staged_pixels(first_pixel + 4u * PIXEL_LANES);
                sums_10 = accumulate_block(sums_10, weights, more_pixels);
                if RESULT_QUADS == 2u {
                    let more_weights = staged_weights(first_weight + 1u);
                    sums_01 = accumulate_block(sums_01, more_weights, pixels);
                    sums_11 = accumulate_block(sums_11, more_weights, more_pixels);
                }
            }
        }
        workgroupBarrier();
    }

    for (var i = 0u; i < 4u * PIXEL_QUADS; i++) {
        let out = tile_site(group, i * PIXEL_LANES + pixel_lane);
        for (var q = 0u; q < RESULT_QUADS; q++) {
            let j = i % 4u;
            let sums = pick(i / 4u * 2u + q, column(sums_00, j), column(sums_01, j), column(sums_10, j), column(sums_11, j));
            if out.live {
                store_quad(out, tile, first_quad + q, sums);
            }
        }
    }
}
