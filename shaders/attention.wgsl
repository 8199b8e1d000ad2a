// Multi-scale deformable attention. `op::attention` has the shapes.
//
// Domain:  channel is the query, and row the head. An invocation takes four of a head's channels, a quarter of them
//          apart, so that neighbours read neighbouring addresses and a sample's corners are found once for four.
// Matches: `reference::detection::attention`.

struct Params {
    piece: Piece,
    value: View,
    levels: View,
    locations: View,
    weights: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> value: array<f32>;
@group(0) @binding(2) var<storage, read> levels: array<f32>;
@group(0) @binding(3) var<storage, read> locations: array<f32>;
@group(0) @binding(4) var<storage, read> weights: array<f32>;
@group(0) @binding(5) var<storage, read_write> dst: array<f32>;

fn sample(i: vec4<u32>, shares: vec4<f32>) -> f32 {
    return blend(vec4(value[i.x], value[i.y], value[i.z], value[i.w]), shares);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let quarter = div_ceil(p.dst.width, 4u);
    let s = element(id, quarter);
    if !s.live {
        return;
    }
    let query = p.piece.channel + s.block;
    let channels = s.x + quarter * vec4(0u, 1u, 2u, 3u);
    let d = min(channels, vec4(p.dst.width - 1u));
    let points = p.weights.width / p.levels.height;
    var sums = vec4(0.0);
    for (var level = 0u; level < p.levels.height; level++) {
        let own = level_for(query, level);
        let first = at(p.value, s.n, own.start, s.y, 0u);
        for (var point = level * points; point < (level + 1u) * points; point++) {
            let pair = at(p.locations, s.n, query, s.y, 2u * point);
            let given = vec2(locations[pair], locations[pair + 1u]);
            let taps = corners(tame(given) * own.scale + own.rest, own.size, own.size.x);
            let i = first + taps.offsets * p.value.plane_stride;
            let shares = taps.weights * nan_if(is_wild(given), weights[at(p.weights, s.n, query, s.y, point)]);
            sums += vec4(sample(i + d.x, shares), sample(i + d.y, shares), sample(i + d.z, shares), sample(i + d.w, shares));
        }
    }
    for (var lane = 0u; lane < 4u; lane++) {
        if channels[lane] < p.dst.width {
            dst[at(p.dst, s.n, query, s.y, channels[lane])] = lane_of(sums, lane);
        }
    }
}
