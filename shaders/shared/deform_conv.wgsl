// The operands of a deformable convolution, and the two ends of its GEMM: sampling and storing.
//
// Layout:    src is `Layout::Channels` in vec4s, so a corner of four channels is one load. weight is
//            `Layout::Filter`: for each tile and step, 4 channels by TILE_QUADS vec4s of outputs.
// Domain:    channel is the tile of outputs; depth is the step: by segment, then tap, then quad.
// Constants: QUADS (per segment), BIASED. Without a bias, the host binds the offsets in its place.

struct Params {
    piece: Piece,
    offset: View,
    mask: View,
    src: View,
    weight: View,
    bias: View,
    dst: View,
    window: Window,
    group_segments: u32,
    offset_group_segments: u32,
    group_tiles: u32,
    group_outputs: u32,
}

@group(0) @binding(3) var<storage, read> src: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read> weight: array<vec4<f32>>;
@group(0) @binding(5) var<storage, read> bias: array<f32>;
@group(0) @binding(6) var<storage, read_write> dst: array<f32>;

fn step_segment(tile: u32, k: u32) -> u32 {
    return tile / p.group_tiles * p.group_segments + k / (QUADS * TAPS);
}

fn step_motion(s: Site, tile: u32, k: u32) -> vec3<f32> {
    return tap_motion(s, step_segment(tile, k) / p.offset_group_segments, k / QUADS % TAPS);
}

fn step_corners(s: Site, k: u32, motion: vec3<f32>) -> Corners {
    return tap_corners(s, k / QUADS % TAPS, motion);
}

// An outside corner is dropped rather than multiplied by zero: the pixel in its place may be NaN.
fn corner(i: u32, share: f32) -> vec4<f32> {
    return select(src[i], vec4(0.0), share == 0.0) * share;
}

fn sample_step(s: Site, tile: u32, k: u32, taps: Corners) -> vec4<f32> {
    let i = taps.offsets + at(p.src, s.n, step_segment(tile, k) * QUADS + k % QUADS, 0u, 0u);
    let w = taps.weights;
    return corner(i.x, w.x) + corner(i.y, w.y) + corner(i.z, w.z) + corner(i.w, w.w);
}

fn store_result(s: Site, tile: u32, output_in_tile: u32, sum: f32) {
    let in_group = tile % p.group_tiles * TILE_QUADS * 4u + output_in_tile;
    if in_group >= p.group_outputs {
        return;
    }
    let channel = tile / p.group_tiles * p.group_outputs + in_group;
    let i = at(p.dst, s.n, channel, s.y, s.x);
    var start = 0.0;
    if p.piece.depth > 0u {
        start = dst[i];
    } else if BIASED {
        start = bias[p.bias.base + channel];
    }
    dst[i] = start + sum;
}
