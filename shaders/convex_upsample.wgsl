// RAFT's upsampling: each new pixel is a softmax-weighted mean of 3 x 3 old ones.
//
// Work:    one invocation per old pixel and new pixel within it, so that the mask, which is most of the
//          traffic, is read along its rows. The domain's rows are the old ones.
// Matches: `reference::raft::convex_upsample`.

struct Params {
    piece: Piece,
    flow: View,
    mask: View,
    dst: View,
    factor: u32,
}

@group(0) @binding(1) var<storage, read> flow: array<f32>;
@group(0) @binding(2) var<storage, read> mask: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let area = p.factor * p.factor;
    let s = locate(id, p.flow.width, area);
    if !s.live {
        return;
    }
    var weights: array<f32, 9>;
    var largest = from_bits(SIGN_BIT | INFINITE_BITS);
    for (var tap = 0u; tap < 9u; tap++) {
        weights[tap] = mask[at(p.mask, s.n, tap * area + s.block, s.y, s.x)];
        largest = greatest(largest, weights[tap]);
    }
    var total = 0.0;
    for (var tap = 0u; tap < 9u; tap++) {
        weights[tap] = exp(max(tamed(weights[tap] - largest), -110.0));
        total += weights[tap];
    }
    for (var c = p.piece.channel; c < p.piece.channel + p.piece.channels; c++) {
        var sum = 0.0;
        for (var tap = 0u; tap < 9u; tap++) {
            let y = s.y + tap / 3u - 1u;
            let x = s.x + tap % 3u - 1u;
            if holds(p.flow, y, x) {
                sum += weights[tap] * flow[at(p.flow, s.n, c, y, x)];
            }
        }
        let y = s.y * p.factor + s.block / p.factor;
        dst[at(p.dst, s.n, c, y, s.x * p.factor + s.block % p.factor)] = nan_if(!is_finite(largest), sum * f32(p.factor) / total);
    }
}
