// Each pixel's 2 x 2 system for a correction to the flow, already inverted: see `op::builtin::SYSTEM`.

struct Params {
    piece: Piece,
    features: View,
    second: View,
    flow: View,
    trust: View,
    dst: View,
}

@group(0) @binding(3) var<storage, read> second: array<f32>;
@group(0) @binding(4) var<storage, read> flow: array<f32>;
@group(0) @binding(5) var<storage, read> trust: array<f32>;

// `terms` is xx, xy and yy.
struct Equations {
    terms: vec3<f32>,
    right: vec2<f32>,
}

fn motion(pixel: vec2<i32>) -> vec2<f32> {
    let i = near(p.flow, pixel);
    return vec2(flow[i], flow[i + p.flow.plane_stride]);
}

// A feature in both frames.
fn both(c: u32, pixel: vec2<i32>) -> vec2<f32> {
    return vec2(
        features[near(p.features, pixel) + c * p.features.plane_stride],
        second[near(p.second, pixel) + c * p.second.plane_stride],
    );
}

// The normal equations of the features from `first` up to `end`.
fn constancy(pixel: vec2<i32>, first: u32, end: u32, noise: f32, weight: f32) -> Equations {
    var sums: Equations;
    var error = DATA_SOFTNESS * DATA_SOFTNESS;
    for (var c = first; c < end; c++) {
        let across = both(c, pixel + vec2(1, 0)) - both(c, pixel - vec2(1, 0));
        let down = both(c, pixel + vec2(0, 1)) - both(c, pixel - vec2(0, 1));
        let slope = 0.25 * vec2(across.x + across.y, down.x + down.y);
        let here = both(c, pixel);
        let change = here.y - here.x;
        let scale = 1.0 / (dot(slope, slope) + noise * noise);
        error += change * change * scale;
        sums.terms += slope.xxy * slope.xyy * scale;
        sums.right -= slope * change * scale;
    }
    let robust = weight * inverseSqrt(error);
    return Equations(sums.terms * robust, sums.right * robust);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = own_site(id);
    if !s.live {
        return;
    }
    let pixel = pixel_of(s);
    let own = motion(pixel);
    let data = select(0.0, mix(UNTRUSTED_WEIGHT, 1.0, trust[near(p.trust, pixel)]), stays_inside(pixel, own));
    let colours = constancy(pixel, 0u, 3u, 2.0 * NOISE, data * COLOUR_WEIGHT);
    let gradients = constancy(pixel, 3u, 5u, NOISE, data);
    var m = colours.terms + gradients.terms;
    var right = colours.right + gradients.right;

    let centre = colour(pixel);
    var diagonal = DAMPING * (1.0 + 0.1 * (m.x + m.z));
    for (var edge = 0u; edge < 4u; edge++) {
        let offset = select(vec2(0, 1), vec2(1, 0), edge % 2u == 0u) * select(-1, 1, edge < 2u);
        let change = motion(pixel + offset) - own;
        let like = select(0.0, likeness(centre, pixel + offset) + LIKENESS_FLOOR, stays_inside(pixel, vec2<f32>(offset)));
        let weight = SMOOTHNESS * like * inverseSqrt(dot(change, change) + SMOOTH_SOFTNESS * SMOOTH_SOFTNESS);
        diagonal += weight;
        right += weight * change;
        if edge < 2u {
            put(s, 5u + edge, weight);
        }
    }
    m += vec3(diagonal, 0.0, diagonal);
    m = vec3(m.z, -m.y, m.x) * (OVERSHOOT / (m.x * m.z - m.y * m.y));
    put_pair(s, 0u, vec2(dot(m.xy, right), dot(m.yz, right)));
    put_pair(s, 2u, m.xy);
    put(s, 4u, m.z);
}
