// The first frame's features, as an operand named `features`.

@group(0) @binding(2) var<storage, read> features: array<f32>;

fn colour(pixel: vec2<i32>) -> vec3<f32> {
    let i = near(p.features, pixel);
    return vec3(features[i], features[i + p.features.plane_stride], features[i + 2u * p.features.plane_stride]);
}

fn gradient(pixel: vec2<i32>) -> vec2<f32> {
    let i = near(p.features, pixel) + 3u * p.features.plane_stride;
    return vec2(features[i], features[i + p.features.plane_stride]);
}

// From 0 for equal colours to 1 for those of different surfaces.
fn contrast(a: vec3<f32>, b: vec3<f32>) -> f32 {
    let difference = abs(a - b);
    return min((difference.x + difference.y + difference.z) * (1.0 / COLOUR_RANGE), 1.0);
}

// How likely a pixel is to be of the same surface as one of colour `centre`.
fn likeness(centre: vec3<f32>, pixel: vec2<i32>) -> f32 {
    let closeness = 1.0 - contrast(centre, colour(pixel));
    return closeness * closeness;
}
