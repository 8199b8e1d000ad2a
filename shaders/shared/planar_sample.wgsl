// Bilinear sampling of a row-major operand named `src`.

// `plane` is the index of the plane's first pixel.
fn sample_at(plane: u32, taps: Corners) -> f32 {
    let i = taps.offsets + plane;
    return blend(vec4(src[i.x], src[i.y], src[i.z], src[i.w]), taps.weights);
}

fn sample_plane(n: u32, plane: u32, taps: Corners) -> f32 {
    return sample_at(at(p.src, n, plane, 0u, 0u), taps);
}
