// How well `back`, the opposite flow where `flow` lands, returns to the pixel.

struct Params {
    piece: Piece,
    flow: View,
    back: View,
    dst: View,
}

@group(0) @binding(2) var<storage, read> flow: array<f32>;
@group(0) @binding(3) var<storage, read> back: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = own_site(id);
    if !s.live {
        return;
    }
    let i = near(p.flow, pixel_of(s));
    let j = near(p.back, pixel_of(s));
    let motion = vec2(flow[i], flow[i + p.flow.plane_stride]);
    let miss = motion + vec2(back[j], back[j + p.back.plane_stride]);
    let trust = clamp(1.5 - dot(miss, miss) / (MISS_PIXELS + MISS_SHARE * dot(motion, motion)), 0.0, 1.0);
    put(s, 0u, select(0.0, trust, stays_inside(pixel_of(s), motion)));
}
