// FlowNet2's warp: dst[n, c, y, x] = src[n, c] at (x, y) + flow, with the border replicated.
//
// Work:      one invocation per pixel and CHANNELS channels, which share one set of corners.
// Constants: BILINEAR, CHANNELS.
// Cost:      memory-bound.
// Matches:   `reference::warp::resample2d`.

struct Params {
    piece: Piece,
    src: View,
    flow: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read> flow: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

// Ties go up. Neither `round` nor floor(p + 0.5) does that for every f32.
fn nearest(position: vec2<f32>, size: vec2<u32>) -> vec2<u32> {
    let bounded = clamp(position, vec2(0.0), vec2<f32>(size - 1u));
    let up = select(vec2(0u), vec2(1u), bounded - floor(bounded) >= vec2(0.5));
    return min(vec2<u32>(bounded) + up, size - 1u);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, div_ceil(p.piece.channels, CHANNELS));
    if !s.live {
        return;
    }
    let motion = vec2(flow[at(p.flow, s.n, 0u, s.y, s.x)], flow[at(p.flow, s.n, 1u, s.y, s.x)]);
    let position = vec2(f32(s.x), f32(s.y)) + tame(motion);
    let size = vec2(p.dst.width, p.dst.height);
    let taps = clamped_corners(position, size, p.src.width);
    let pixel = nearest(position, size);

    let first = p.piece.channel + s.block * CHANNELS;
    let count = min(CHANNELS, p.piece.channel + p.piece.channels - first);
    let starts = vec2(at(p.src, s.n, first, 0u, 0u), at(p.dst, s.n, first, s.y, s.x));
    let pitches = vec2(p.src.plane_stride, p.dst.plane_stride);
    for (var c = 0u; c < count; c++) {
        let index = starts + c * pitches;
        if BILINEAR {
            dst[index.y] = nan_if(is_wild(motion), sample_at(index.x, taps));
        } else {
            dst[index.y] = src[index.x + pixel.y * p.src.width + pixel.x];
        }
    }
}
