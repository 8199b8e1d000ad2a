// Deformable convolution through `gemm_fetch`, which it samples straight into: no column buffer.
//
// Cost:    arithmetic-bound if the tile is wide enough in outputs to hide the sampling.
// Matches: `reference::deform::convolve`.

var<private> run_corners: Corners;
var<private> next_motion: vec3<f32>;

fn grid_width() -> u32 {
    return p.dst.width;
}

struct Sampler {
    site: Site,
    tile: u32,
}

fn sampler_at(s: Site, tile: u32) -> Sampler {
    return Sampler(s, tile);
}

// The steps of a run mostly share their corners. Offsets are fetched a stage ahead, since the corner loads
// cannot start until they arrive.
fn staged_samples(own: Sampler, step: u32, in_run: u32) -> vec4<f32> {
    let s = own.site;
    let tile = own.tile;
    let last = p.piece.depth + p.piece.depths - 1u;
    let k = min(step, last);
    if in_run == 0u {
        if step < p.piece.depth + STAGE {
            next_motion = step_motion(s, tile, k);
        }
        run_corners = step_corners(s, k, next_motion);
        next_motion = step_motion(s, tile, min(k + STAGE, last));
    } else if k % QUADS == 0u {
        run_corners = step_corners(s, k, step_motion(s, tile, k));
    }
    return select(vec4(0.0), sample_step(s, tile, k, run_corners), step <= last);
}
