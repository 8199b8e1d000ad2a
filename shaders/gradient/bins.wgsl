// The gradient of the maps that bins were taken from. Each pixel gathers from the bins of the runs whose bounds hold it.
//
// Layout:    dst is seen as one plane for each map, whose rows have all channels of each pixel.
// Domain:    batch is the map, and depth the run. An invocation takes four channels of a pixel, a quarter of them apart.
// Constants: NEAR, the samples that can lie around a pixel in a bin with a count of its own.
// Matches:   `reference::bins`.

struct Params {
    piece: Piece,
    bins: View,
    given: View,
    bounds: View,
    dst: View,
    ratio: u32,
}

@group(0) @binding(1) var<storage, read> bins: array<f32>;
@group(0) @binding(2) var<storage, read> given: array<f32>;
@group(0) @binding(3) var<storage, read> bounds: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;

// A bound that is NaN rules nothing out.
fn is_beyond(run: u32, axis: u32, place: f32, slack: f32) -> bool {
    let low = tamed(bounds[at(p.bounds, 0u, axis, 0u, run)]);
    let high = -tamed(-bounds[at(p.bounds, 0u, 3u + axis, 0u, run)]);
    return place + slack < low || place - slack > high;
}

// The weight that the samples along one axis give a pixel, as a share of those that the mean is over.
fn share(start: f32, step: f32, count: f32, first: f32, pixel: f32, size: u32) -> f32 {
    var sum = 0.0;
    var inside = 0.0;
    for (var i = 0u; i < select(NEAR, p.ratio, p.ratio > 0u); i++) {
        let position = sample_at(start, step, first + f32(i));
        if first + f32(i) < count && is_counted(position, size) {
            sum += max(1.0 - abs(clamp(position, 0.0, f32(size - 1u)) - pixel), 0.0);
            inside += 1.0;
        }
    }
    return sum / max(select(count, inside, DROPS_OUTSIDE), 1.0);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let depth = p.given.planes;
    let quarter = div_ceil(depth, 4u);
    let width = p.dst.width / depth;
    let s = locate(id, width * quarter, 1u);
    if !s.live {
        return;
    }
    let own = s.x % quarter + quarter * vec4(0u, 1u, 2u, 3u);
    let place = vec2(f32(s.x / quarter), f32(s.y));
    var sum = vec4(0.0);
    for (var run = p.piece.depth; run < p.piece.depth + p.piece.depths; run++) {
        let is_far = is_beyond(run, 0u, f32(s.n), 0.0) || is_beyond(run, 1u, place.x, 2.0) || is_beyond(run, 2u, place.y, 2.0);
        for (var index = 0u; index < select(p.bins.width, 0u, is_far); index++) {
            let bin = bin_at(vec2(run, index));
            let end = bin.start + bin.step * bin.count;
            let is_near = all(place + 2.0 >= min(bin.start, end)) && all(place - 2.0 <= max(bin.start, end));
            if is_near && field(vec2(run, index), 0u) == f32(s.n) {
                let first = first_sample(bin, place - 1.0);
                let weight = share(bin.start.x, bin.step.x, bin.count.x, first.x, place.x, width)
                    * share(bin.start.y, bin.step.y, bin.count.y, first.y, place.y, p.dst.height);
                if weight > 0.0 {
                    let i = at(p.given, run, 0u, index, 0u) + min(own, vec4(depth - 1u)) * p.given.plane_stride;
                    sum += weight * vec4(given[i.x], given[i.y], given[i.z], given[i.w]);
                }
            }
        }
    }
    for (var lane = 0u; lane < 4u; lane++) {
        if own[lane] < depth {
            let index = at(p.dst, s.n, 0u, s.y, s.x / quarter * depth + own[lane]);
            var value = lane_of(sum, lane);
            if p.piece.depth > 0u {
                value += dst[index];
            }
            dst[index] = value;
        }
    }
}
