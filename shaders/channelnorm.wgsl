// Channel norm: dst[n, 0, y, x] = sqrt(sum over c of src[n, c, y, x]^2).
//
// Work:    one invocation per pixel. Depth is the channel; only the last piece takes the root.
// Cost:    about 0.5 FLOP per byte, so memory-bound. Judge it against a buffer copy.
// Matches: `reference::channel_norm`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, 1u);
    if !s.live {
        return;
    }
    let index = at(p.dst, s.n, 0u, s.y, s.x);
    let end = p.piece.depth + p.piece.depths;
    var sum = 0.0;
    if p.piece.depth > 0u {
        sum = dst[index];
    }
    let first = at(p.src, s.n, 0u, s.y, s.x);
    let pitch = p.src.plane_stride;
    for (var c = p.piece.depth; c < end; c++) {
        let value = src[first + c * pitch];
        sum = fma(value, value, sum);
    }
    dst[index] = select(sum, sqrt(sum), end == p.src.planes);
}
