// The best shift in a correlation of `side` x `side` shifts. A `backward` match is read at its far end.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    side: u32,
    backward: u32,
}

@group(0) @binding(2) var<storage, read> src: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = own_site(id);
    if !s.live {
        return;
    }
    let pixel = pixel_of(s);
    let backward = p.backward != 0u;
    var best = -3e38;
    var motion = vec2(0);
    for (var row = 0u; row < p.side; row++) {
        for (var column = 0u; column < p.side; column++) {
            let shift = vec2(i32(column), i32(row)) - i32(p.side / 2u);
            let plane = select(row * p.side + column, p.src.planes - 1u - row * p.side - column, backward);
            let score = src[near(p.src, select(pixel, pixel + shift, backward)) + plane * p.src.plane_stride]
                - SHIFT_PENALTY * f32(abs(shift.x) + abs(shift.y));
            let better = score > best && stays_inside(pixel, vec2<f32>(shift));
            best = select(best, score, better);
            motion = select(motion, shift, better);
        }
    }
    put_pair(s, 0u, vec2<f32>(motion));
}
