// Each row less its mean, over its standard deviation.
//
// Constants: RESCALES, which adds a scale and a shift for each column.
// Matches:   `reference::fused`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    scale: View, // if RESCALES
    shift: View, // if RESCALES
    sharers: u32,
    epsilon: f32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;
@group(0) @binding(3) var<storage, read> scale: array<f32>; // if RESCALES
@group(0) @binding(4) var<storage, read> shift: array<f32>; // if RESCALES

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let row = row_of(id);
    let start = at(p.src, 0u, 0u, row.y, 0u);

    // A single pass would lose a small deviation to cancellation. The second also sums what the first one's rounding left.
    var mean = 0.0;
    var moments = vec2(0.0);
    for (var round = 0u; round < 2u; round++) {
        mean += moments.x;
        var sums = vec2(0.0);
        for (var x = row.first; x < row.end; x += p.sharers) {
            let value = src[start + x] - mean;
            sums += vec2(value, value * value);
        }
        moments = across(id.lane, sums, false) / f32(p.dst.width);
    }
    let variance = greatest(moments.y - moments.x * moments.x, 0.0);
    let inverse = nan_if(!is_finite(mean), select(0.0, inverseSqrt(variance + p.epsilon), is_finite(variance)));

    for (var x = row.first; x < row.end; x += p.sharers) {
        var value = (settled(src[start + x] - mean) - moments.x) * inverse;
        value = fma(value, scale[p.scale.base + x], shift[p.shift.base + x]); // if RESCALES
        dst[at(p.dst, 0u, 0u, row.y, x)] = value;
    }
}
