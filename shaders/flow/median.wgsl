// The weighted median of each component of the flow, over 3 x 3 pixels `step` apart.
//
// Cost: ranks are counted, not sorted, so that the taps stay in registers.

struct Params {
    piece: Piece,
    flow: View,
    features: View,
    trust: View,
    dst: View,
    step: u32,
    fill: u32,
}

@group(0) @binding(3) var<storage, read> flow: array<f32>;
@group(0) @binding(4) var<storage, read> trust: array<f32>;

fn motion(pixel: vec2<i32>) -> vec2<f32> {
    let i = near(p.flow, pixel);
    return vec2(flow[i], flow[i + p.flow.plane_stride]);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = own_site(id);
    if !s.live {
        return;
    }
    let pixel = pixel_of(s);
    if p.fill != 0u && trust[near(p.trust, pixel)] >= 0.5 {
        put_pair(s, 0u, motion(pixel));
        return;
    }
    let centre = colour(pixel);
    var values: array<vec2<f32>, 9>;
    var weights: array<f32, 9>;
    var total = 0.0;
    for (var tap = 0u; tap < 9u; tap++) {
        let other = pixel + tap_offset(tap, 3u) * i32(p.step);
        values[tap] = motion(other);
        weights[tap] = (likeness(centre, other) + MEDIAN_FLOOR) * (trust[near(p.trust, other)] + MEDIAN_FLOOR);
        total += weights[tap];
    }
    var median = vec2(3e38);
    for (var tried = 0u; tried < 9u; tried++) {
        var below = vec2(0.0);
        for (var tap = 0u; tap < 9u; tap++) {
            below += select(vec2(0.0), vec2(weights[tap]), values[tap] <= values[tried]);
        }
        median = select(median, min(median, values[tried]), below >= vec2(0.5 * total));
    }
    put_pair(s, 0u, median);
}
