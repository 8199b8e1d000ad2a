// Softmax along each row.
//
// Matches: `reference::fused`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    sharers: u32,
    zero_if_masked: u32,
    zero_if_spoiled: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let row = row_of(id);
    let start = at(p.src, 0u, 0u, row.y, 0u);
    var largest = LOWEST;
    for (var x = row.first; x < row.end; x += p.sharers) {
        largest = max(largest, candidate(src[start + x]));
    }
    largest = across(id.lane, vec2(largest), true).x;

    var total = 0.0;
    for (var x = row.first; x < row.end; x += p.sharers) {
        let score = src[start + x];
        total += term_of(score, weight_of(score, largest));
    }
    let inverse = inverse_of(across(id.lane, vec2(total), false).x);

    for (var x = row.first; x < row.end; x += p.sharers) {
        dst[at(p.dst, 0u, 0u, row.y, x)] = weight_of(src[start + x], largest) * inverse;
    }
}
