// The directions of the gradients around a pixel, as one vector of at most unit length.
//
// Cost: each direction is computed twice, which is cheaper than the registers to hold the patch.

struct Params {
    piece: Piece,
    features: View,
    dst: View,
}

fn direction(centre: vec3<f32>, pixel: vec2<i32>) -> vec2<f32> {
    let slope = gradient(pixel);
    return slope * (likeness(centre, pixel) + LIKENESS_FLOOR) * inverseSqrt(dot(slope, slope) + 4.0 * NOISE * NOISE);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = own_site(id);
    if !s.live {
        return;
    }
    let centre = colour(pixel_of(s));
    var energy = FLAT_ENERGY;
    for (var tap = 0u; tap < PATCH * PATCH; tap++) {
        let value = direction(centre, pixel_of(s) + tap_offset(tap, PATCH));
        energy += dot(value, value);
    }
    for (var tap = 0u; tap < PATCH * PATCH; tap++) {
        put_pair(s, 2u * tap, direction(centre, pixel_of(s) + tap_offset(tap, PATCH)) * inverseSqrt(energy));
    }
}
