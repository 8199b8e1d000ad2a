// The best shift in a correlation of `side` x `side` shifts, or `flow` where none stands out.
// A `backward` match is read at its far end.

struct Params {
    piece: Piece,
    src: View,
    flow: View,
    dst: View,
    side: u32,
    backward: u32,
}

@group(0) @binding(2) var<storage, read> src: array<f32>;
@group(0) @binding(3) var<storage, read> flow: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, 1u);
    if !s.live {
        return;
    }
    let pixel = pixel_of(s);
    let backward = p.backward != 0u;
    var best = -1.0;
    var rival = -1.0;
    var motion = vec2(0);
    for (var row = 0u; row < p.side; row++) {
        for (var column = 0u; column < p.side; column++) {
            let shift = vec2(i32(column), i32(row)) - i32(p.side / 2u);
            let plane = select(row * p.side + column, p.src.planes - 1u - row * p.side - column, backward);
            let found = src[near(p.src, select(pixel, pixel + shift, backward)) + plane * p.src.plane_stride];
            let score = select(-1.0, found, stays_inside(pixel, vec2<f32>(shift)));
            let far = any(abs(shift - motion) > vec2(i32(PEAK_RADIUS)));
            rival = select(rival, max(rival, min(best, score)), far);
            motion = select(motion, shift, score > best);
            best = max(best, score);
        }
    }
    let i = near(p.flow, pixel);
    put_pair(s, 0u, select(vec2(flow[i], flow[i + p.flow.plane_stride]), vec2<f32>(motion), best - rival > PEAK_MARGIN));
}
