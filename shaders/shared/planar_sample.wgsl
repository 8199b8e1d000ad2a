// Bilinear sampling of a row-major operand named `src`.

fn sample_plane(n: u32, plane: u32, taps: Corners) -> f32 {
    let i = taps.offsets + at(p.src, n, plane, 0u, 0u);
    return blend(vec4(src[i.x], src[i.y], src[i.z], src[i.w]), taps.weights);
}
