// The means of square blocks.
//
// Work:    one invocation per element.
// Matches: `reference::planes::mean_pool`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    side: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    var sum = 0.0;
    for (var tap = 0u; tap < p.side * p.side; tap++) {
        sum += src[at(p.src, s.n, c, s.y * p.side + tap / p.side, s.x * p.side + tap % p.side)];
    }
    dst[at(p.dst, s.n, c, s.y, s.x)] = sum / f32(p.side * p.side);
}
