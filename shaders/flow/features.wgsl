// From RGB to lightly blurred luma and chroma, and the derivatives of luma.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
}

@group(0) @binding(2) var<storage, read> src: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = own_site(id);
    if !s.live {
        return;
    }
    var sum = vec3(0.0);
    var luma: array<f32, 9>;
    for (var tap = 0u; tap < 9u; tap++) {
        let offset = tap_offset(tap, 3u);
        let i = near(p.src, pixel_of(s) + offset);
        let rgb = vec3(src[i], src[i + p.src.plane_stride], src[i + 2u * p.src.plane_stride]);
        let weights = select(vec2(BLUR), vec2(1.0 - 2.0 * BLUR), offset == vec2(0));
        luma[tap] = dot(rgb, vec3(0.299, 0.587, 0.114));
        sum += weights.x * weights.y * vec3(luma[tap], rgb.xz - luma[tap]);
    }
    // Summed as differences, so that the derivatives of a flat area are exactly zero.
    let across = vec3(luma[2] - luma[0], luma[5] - luma[3], luma[8] - luma[6]);
    let down = vec3(luma[6] - luma[0], luma[7] - luma[1], luma[8] - luma[2]);
    let blur = 0.5 * vec3(BLUR, 1.0 - 2.0 * BLUR, BLUR);
    put(s, 0u, sum.x);
    put_pair(s, 1u, sum.yz);
    put_pair(s, 3u, vec2(dot(across, blur), dot(down, blur)));
}
