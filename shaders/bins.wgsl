// The means of bins, or their slopes times the output's gradient. `op::bins` has the shapes.
//
// Domain:    batch is the run, row the bin, and depth the map. An invocation takes four channels, a quarter of them apart, so that
//            neighbours read neighbouring addresses.
// Constants: SLOPES.
// Matches:   `reference::bins`.

struct Params {
    piece: Piece,
    maps: View,
    bins: View,
    given: View, // if SLOPES
    dst: View,
    ratio: u32,
}

@group(0) @binding(1) var<storage, read> maps: array<f32>;
@group(0) @binding(2) var<storage, read> bins: array<f32>;
@group(0) @binding(3) var<storage, read> given: array<f32>; // if SLOPES
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

fn pixel(map: u32, y: u32, x: u32, channels: vec4<u32>) -> vec4<f32> {
    let i = at(p.maps, map, y, x, 0u) + channels;
    return vec4(maps[i.x], maps[i.y], maps[i.z], maps[i.w]);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let quarter = div_ceil(p.maps.width, 4u);
    let s = locate(id, quarter, 1u);
    if !s.live {
        return;
    }
    let which = vec2(s.n, s.y);
    let map = u32(clamp(tamed(field(which, 0u)), 0.0, 16777216.0));
    // The first piece also clears the bins of later pieces' maps.
    let is_here = map - p.piece.depth < p.piece.depths;
    if !is_here && p.piece.depth > 0u {
        return;
    }
    let own = s.x + quarter * vec4(0u, 1u, 2u, 3u);
    let channels = min(own, vec4(p.maps.width - 1u));
    let bin = bin_at(which);
    let size = vec2(p.maps.height, p.maps.planes);
    let last = vec2<f32>(size - 1u);
    let first = first_sample(bin, vec2(-MARGIN));
    let most = select(size + 8u, vec2(p.ratio), p.ratio > 0u);
    let count = select(vec2(0u), min(vec2<u32>(max(bin.count - first, vec2(0.0))), most), is_here);

    var sum = vec4(0.0);
    var down = vec4(0.0);
    var inside = 0.0;
    for (var j = 0u; j < count.y; j++) {
        for (var i = 0u; i < count.x; i++) {
            let position = vec2(sample_at(bin.start.x, bin.step.x, first.x + f32(i)), sample_at(bin.start.y, bin.step.y, first.y + f32(j)));
            if is_counted(position.x, size.x) && is_counted(position.y, size.y) {
                let clamped = clamp(position, vec2(0.0), last);
                let fraction = clamped - floor(clamped);
                let low = vec2<u32>(clamped);
                let high = min(low + 1u, size - 1u);
                let a = pixel(map, low.y, low.x, channels);
                let b = pixel(map, low.y, high.x, channels);
                let c = pixel(map, high.y, low.x, channels);
                let d = pixel(map, high.y, high.x, channels);
                let top = a * (1.0 - fraction.x) + b * fraction.x;
                let bottom = c * (1.0 - fraction.x) + d * fraction.x;
                if SLOPES {
                    sum += f32(position.x >= 0.0) * ((b - a) * (1.0 - fraction.y) + (d - c) * fraction.y);
                    down += f32(position.y >= 0.0) * (bottom - top);
                } else {
                    sum += top * (1.0 - fraction.y) + bottom * fraction.y;
                }
                inside += 1.0;
            }
        }
    }
    let is_spoiled = !is_finite(field(which, 1u)) || !is_finite(field(which, 2u));
    let share = nan_if(is_spoiled && !SLOPES, 1.0 / max(select(bin.count.x * bin.count.y, inside, DROPS_OUTSIDE), 1.0));
    for (var lane = 0u; lane < 4u; lane++) {
        if own[lane] < p.maps.width {
            if SLOPES {
                var gain = share;
                gain *= given[at(p.given, s.n, own[lane], s.y, 0u)]; // if SLOPES
                dst[at(p.dst, 0u, s.n, s.y, own[lane])] = gain * lane_of(sum, lane);
                dst[at(p.dst, 1u, s.n, s.y, own[lane])] = gain * lane_of(down, lane);
            } else {
                dst[at(p.dst, s.n, own[lane], s.y, 0u)] = share * lane_of(sum, lane);
            }
        }
    }
}
