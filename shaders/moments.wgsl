// Each plane's mean, and the inverse of its standard deviation.
//
// Work:      one workgroup per plane, which reads it twice: a single pass would lose a small deviation to
//            cancellation.
// Constants: EPSILON; SUBGROUPS or HALVINGS, how invocations add their sums.
// Matches:   `reference::planes::moments`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    inverse: View,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;
@group(0) @binding(3) var<storage, read_write> inverse: array<f32>;

var<workgroup> partial: array<vec2<f32>, THREADS>;

// These two give every invocation the sum over the workgroup. The first has a barrier for each halving.
fn total(lane: u32, own: vec2<f32>) -> vec2<f32> {
    workgroupBarrier();
    partial[lane] = own;
    for (var half = THREADS / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half {
            partial[lane] += partial[lane + half];
        }
    }
    workgroupBarrier();
    return partial[0];
}

fn total_by_subgroups(subgroup: u32, subgroups: u32, is_first: bool, own: vec2<f32>) -> vec2<f32> {
    workgroupBarrier();
    var sum = own;
    sum = subgroupAdd(own); // if SUBGROUPS
    if is_first {
        partial[subgroup] = sum;
    }
    workgroupBarrier();
    sum = vec2(0.0);
    for (var i = 0u; i < subgroups; i++) {
        sum += partial[i];
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_id) subgroup: u32, // if SUBGROUPS
    @builtin(num_subgroups) subgroups: u32, // if SUBGROUPS
    @builtin(subgroup_invocation_id) in_subgroup: u32, // if SUBGROUPS
) {
    let group = unfold(group_id);
    if group >= p.piece.batches * p.piece.channels {
        return;
    }
    let n = p.piece.batch + group / p.piece.channels;
    let c = p.piece.channel + group % p.piece.channels;
    let first = at(p.src, n, c, 0u, 0u);
    let pixels = p.src.height * p.src.width;

    // The second pass also sums what the first one's rounding left.
    var mean = 0.0;
    var moments = vec2(0.0);
    for (var round = 0u; round < 2u; round++) {
        var sums = vec2(0.0);
        for (var i = lane; i < pixels; i += THREADS) {
            let value = src[first + i] - mean;
            sums += vec2(value, value * value);
        }
        moments = total(lane, sums) / f32(pixels); // if HALVINGS
        moments = total_by_subgroups(subgroup, subgroups, in_subgroup == 0u, sums) / f32(pixels); // if SUBGROUPS
        mean += moments.x;
    }
    if lane == 0u {
        dst[at(p.dst, n, c, 0u, 0u)] = mean;
        let variance = greatest(moments.y - moments.x * moments.x, 0.0);
        let result = select(0.0, inverseSqrt(variance + EPSILON), is_finite(variance));
        inverse[at(p.inverse, n, c, 0u, 0u)] = nan_if(!is_finite(mean), result);
    }
}
