// A convolution's row-major weight to `Layout::Packed`: as it is, or evaluated at Winograd's points.
//
// Work:    one invocation per vec4 of results. The domain's channel is the group, point and tile, and its row four of depth.
// Matches: `op::packing`.

// `op::winograd_line::Line`, with the phases of a transposed convolution.
struct Line {
    @align(16) kernel: u32,
    stride: u32,
    points: u32,
    phases: u32,
}

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    y: Line,
    x: Line,
    results: u32,
    channels: u32,
    // The channels that lie side by side at each remainder.
    lanes: u32,
    is_transposed: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<vec4<f32>>;

// What tap `tap` of a remainder is multiplied by at a point.
fn factor(line: Line, point: u32, tap: u32) -> f32 {
    if (line.points == 1u) | (point == 5u) {
        return f32(tap + 1u == div_ceil(line.kernel, line.stride));
    }
    let size = select(select(1.4142135, 0.70710677, point < 3u), 0.0, point == 0u);
    var value = select(select(1.0 / 6.0, -1.0 / 1.5, point < 3u), 1.0, point == 0u);
    for (var i = 0u; i < tap; i++) {
        value *= select(-size, size, point % 2u == 1u);
    }
    return value;
}

// Of the kernel that is computed with. What is only filling is 0.
fn weight(group: u32, result: u32, channel: u32, tap: vec2<u32>) -> f32 {
    var first = group * p.results + result;
    var second = channel;
    var place = tap;
    if p.is_transposed != 0u {
        let phases = vec2(p.x.phases, p.y.phases);
        first = group * p.channels + channel;
        second = result / phases.x / phases.y;
        place = vec2(result, result / phases.x) % phases + (vec2(p.x.kernel, p.y.kernel) - 1u - tap) * phases;
    }
    if (result >= p.results) | (place.x >= p.src.width) | (place.y >= p.src.height) {
        return 0.0;
    }
    return src[at(p.src, first, second, place.y, place.x)];
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, p.piece.channels);
    if !s.live {
        return;
    }
    let plane = p.piece.channel + s.block;
    let tiles = div_ceil(p.results, p.dst.width);
    let point = plane / tiles % (p.y.points * p.x.points);
    let group = plane / tiles / (p.y.points * p.x.points);
    let result = plane % tiles * p.dst.width + 4u * s.x % p.dst.width;
    let depth = 4u * s.y + 4u * s.x / p.dst.width;

    let across = min(p.x.stride, p.x.kernel);
    let remainders = min(p.y.stride, p.y.kernel) * across;
    let channel = depth / p.lanes / remainders * p.lanes + depth % p.lanes;
    let remainder = depth / p.lanes % remainders;
    let rows = select(0u, div_ceil(p.y.kernel - remainder / across, p.y.stride), channel < p.channels);
    var sums = vec4(0.0);
    for (var j = 0u; j < rows; j++) {
        for (var i = 0u; i < div_ceil(p.x.kernel - remainder % across, p.x.stride); i++) {
            let tap = vec2(i * p.x.stride + remainder % across, j * p.y.stride + remainder / across);
            let share = factor(p.y, point / p.x.points, j) * factor(p.x, point % p.x.points, i);
            sums += share * vec4(
                weight(group, result, channel, tap),
                weight(group, result + 1u, channel, tap),
                weight(group, result + 2u, channel, tap),
                weight(group, result + 3u, channel, tap),
            );
        }
    }
    dst[at(p.dst, 0u, plane, s.y, s.x)] = sums;
}
