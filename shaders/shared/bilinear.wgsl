// Bilinear sampling with zeros outside the image.
//
// Positions that come from data may be NaN or huge, and go through `tame` first. They are then clamped as floats before
// conversion, and as integers after it.

// Four pixels, always inside the image, as offsets into a plane. A tap that fell outside has weight 0.
struct Corners {
    offsets: vec4<u32>,
    weights: vec4<f32>,
}

fn tame(position: vec2<f32>) -> vec2<f32> {
    return vec2(tamed(position.x), tamed(position.y));
}

fn is_wild(position: vec2<f32>) -> bool {
    return max(size_of(position.x), size_of(position.y)) >= INFINITE_BITS;
}

// `position` and `size` are (x, y); `pitch` is the plane's row length.
fn corners(position: vec2<f32>, size: vec2<u32>, pitch: u32) -> Corners {
    let bounded = clamp(position, vec2(-2.0), vec2<f32>(size) + 1.0);
    let fraction = bounded - floor(bounded);
    let low = vec2<u32>(vec2<i32>(floor(bounded)));
    let high = low + 1u;
    let low_weight = select(vec2(0.0), 1.0 - fraction, low < size);
    let high_weight = select(vec2(0.0), fraction, high < size);
    let a = min(low, size - 1u);
    let b = min(high, size - 1u);
    return Corners(
        vec4(a.y, a.y, b.y, b.y) * pitch + vec4(a.x, b.x, a.x, b.x),
        vec4(low_weight.yy, high_weight.yy) * vec4(low_weight.x, high_weight.x, low_weight.x, high_weight.x),
    );
}

// The same with the border replicated.
fn clamped_corners(position: vec2<f32>, size: vec2<u32>, pitch: u32) -> Corners {
    return corners(clamp(position, vec2(0.0), vec2<f32>(size - 1u)), size, pitch);
}

// The weighted sum. A pixel that only stands in for an outside tap may be NaN, so it is dropped rather
// than multiplied by zero.
fn blend(values: vec4<f32>, weights: vec4<f32>) -> f32 {
    return dot(select(values, vec4(0.0), weights == vec4(0.0)), weights);
}
