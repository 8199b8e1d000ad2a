// How badly each candidate motion fits a pixel.
//
// Cost: 20 gathers for each candidate.

struct Params {
    piece: Piece,
    features: View,
    second: View,
    flow: View,
    offer: View,
    dst: View,
    step: u32,
}

@group(0) @binding(5) var<storage, read> second: array<f32>;

fn sample(plane: u32, taps: Corners) -> f32 {
    let i = taps.offsets + at(p.second, image, plane, 0u, 0u);
    return dot(vec4(second[i.x], second[i.y], second[i.z], second[i.w]), taps.weights);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = own_site(id);
    if !s.live {
        return;
    }
    let pixel = pixel_of(s);
    let own_colour = colour(pixel);
    let own_gradient = gradient(pixel);
    for (var index = 0u; index < CANDIDATES; index++) {
        let motion = candidate(pixel, index);
        let taps = clamped_corners(vec2<f32>(pixel) + motion, vec2(p.dst.width, p.dst.height), p.dst.width);
        let other_gradient = vec2(sample(3u, taps), sample(4u, taps));
        let change = abs(own_gradient - other_gradient);
        let size = abs(own_gradient) + abs(other_gradient);
        let cost = (change.x + change.y) / (size.x + size.y + NOISE)
            + contrast(own_colour, vec3(sample(0u, taps), sample(1u, taps), sample(2u, taps)));
        put(s, index, select(OUTSIDE_MISMATCH, cost, stays_inside(pixel, motion)));
    }
}
