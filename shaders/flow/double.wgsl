// Doubles an image bilinearly. One of two channels is flow, whose values double too.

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
    let nearest = pixel_of(s) / 2;
    let other = nearest + pixel_of(s) % 2 * 2 - 1;
    let taps = vec4(
        near(p.src, nearest),
        near(p.src, vec2(other.x, nearest.y)),
        near(p.src, vec2(nearest.x, other.y)),
        near(p.src, other),
    );
    let weights = vec4(9.0, 3.0, 3.0, 1.0) * select(0.0625, 0.125, p.src.planes == 2u);
    for (var c = 0u; c < p.src.planes; c++) {
        let i = taps + c * p.src.plane_stride;
        put(s, c, dot(vec4(src[i.x], src[i.y], src[i.z], src[i.w]), weights));
    }
}
