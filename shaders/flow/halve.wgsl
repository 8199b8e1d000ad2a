// Halves an RGB image with the taps 1, 3, 3, 1.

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
    for (var tap = 0u; tap < 16u; tap++) {
        let offset = vec2(i32(tap % 4u), i32(tap / 4u));
        let weights = select(vec2(0.375), vec2(0.125), offset % 3 == vec2(0));
        let i = near(p.src, 2 * pixel_of(s) + offset - 1);
        sum += weights.x * weights.y * vec3(src[i], src[i + p.src.plane_stride], src[i + 2u * p.src.plane_stride]);
    }
    put(s, 0u, sum.x);
    put_pair(s, 1u, sum.yz);
}
