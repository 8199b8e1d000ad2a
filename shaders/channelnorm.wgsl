// Channel norm: dst[n, 0, y, x] = sqrt(sum over c of src[n, c, y, x]^2).
//
// Work:      an invocation takes PIXELS pixels, THREADS apart. Depth is the channel; only the last piece takes the root.
// Constants: PIXELS.
// Cost:      about 0.5 FLOP per byte, so memory-bound. Judge it against a buffer copy.
// Matches:   `reference::channel_norm`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let group = unfold(id.group);
    let pixels = p.piece.rows * p.dst.width;
    let spans = div_ceil(pixels, PIXELS * THREADS);
    if group / spans >= p.piece.batches {
        return;
    }
    let n = p.piece.batch + group / spans;
    let first = at(p.src, n, 0u, p.piece.row, 0u);
    let first_result = at(p.dst, n, 0u, p.piece.row, 0u);
    let pitch = p.src.plane_stride;
    let end = p.piece.depth + p.piece.depths;
    let start = group % spans * PIXELS * THREADS + id.lane;
    for (var pixel = start; pixel < min(start + PIXELS * THREADS, pixels); pixel += THREADS) {
        var sum = 0.0;
        if p.piece.depth > 0u {
            sum = dst[first_result + pixel];
        }
        for (var c = p.piece.depth; c < end; c++) {
            let value = src[first + c * pitch + pixel];
            sum = fma(value, value, sum);
        }
        dst[first_result + pixel] = select(sum, exact_root(sum), end == p.src.planes);
    }
}
