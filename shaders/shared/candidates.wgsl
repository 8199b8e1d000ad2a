// The motions that a pixel may choose from: its own `flow`, then `offer` at 3 x 3 pixels `step` apart.

@group(0) @binding(3) var<storage, read> flow: array<f32>;
@group(0) @binding(4) var<storage, read> offer: array<f32>;

fn candidate(pixel: vec2<i32>, index: u32) -> vec2<f32> {
    if index == 0u {
        let own = near(p.flow, pixel);
        return vec2(flow[own], flow[own + p.flow.plane_stride]);
    }
    let i = near(p.offer, pixel + tap_offset(index - 1u, 3u) * i32(p.step));
    return vec2(offer[i], offer[i + p.offer.plane_stride]);
}
