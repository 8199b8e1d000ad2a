// The gradient of RoIAlign's image. Each pixel gathers from the bins that sampled it.
//
// Domain:    depth is the box. One invocation takes four channels of a pixel.
// Constants: NEAR, the adaptive samples that can lie around a pixel.
// Matches:   `reference::gradient::sampling`.

struct Params {
    piece: Piece,
    rois: View,
    given: View,
    dst: View,
    scale: f32,
    ratio: u32,
    aligned: u32,
}

@group(0) @binding(1) var<storage, read> rois: array<f32>;
@group(0) @binding(2) var<storage, read> given: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

// A box along one axis.
struct Side {
    start: f32,
    bin: f32,
    samples: f32,
}

fn side_of(low: f32, high: f32, bins: u32) -> Side {
    let shift = select(0.0, 0.5, p.aligned != 0u);
    let start = settled(tamed(low * p.scale) - shift);
    let extent = settled(tamed(high * p.scale) - shift) - start;
    let bin = exact_quotient(select(max(extent, 1.0), extent, p.aligned != 0u), f32(bins));
    return Side(start, bin, select(max(ceil(bin), 0.0), f32(p.ratio), p.ratio > 0u));
}

// The weight that a bin's samples give a pixel, together.
fn share(side: Side, bin: u32, pixel: f32, size: f32) -> f32 {
    let origin = settled(side.start + settled(f32(bin) * side.bin));
    if (pixel + 2.0 < origin + min(side.bin, 0.0)) | (pixel - 2.0 > origin + max(side.bin, 0.0)) | (side.samples == 0.0) {
        return 0.0;
    }
    let first = select(max(floor((pixel - 1.0 - origin) * side.samples / side.bin - 1.0), 0.0), 0.0, p.ratio > 0u);
    var sum = 0.0;
    for (var i = 0u; i < select(NEAR, p.ratio, p.ratio > 0u); i++) {
        if first + f32(i) >= side.samples {
            break;
        }
        let position = origin + exact_quotient((first + f32(i) + 0.5) * side.bin, side.samples);
        let weight = max(1.0 - abs(clamp(position, 0.0, size - 1.0) - pixel), 0.0);
        sum += select(0.0, weight, (position >= -1.0) & (position <= size));
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, div_ceil(p.piece.channels, 4u));
    if !s.live {
        return;
    }
    let planes = four_channels(s) * p.given.plane_stride;

    var sum = vec4(0.0);
    for (var box = p.piece.depth; box < p.piece.depth + p.piece.depths; box++) {
        let roi = p.rois.base + 5u * box;
        if floor(tamed(rois[roi])) == f32(s.n) {
            let down = side_of(rois[roi + 2u], rois[roi + 4u], p.given.height);
            let across = side_of(rois[roi + 1u], rois[roi + 3u], p.given.width);
            for (var y = 0u; y < p.given.height; y++) {
                let of_row = share(down, y, f32(s.y), f32(p.dst.height)) / max(down.samples * across.samples, 1.0);
                for (var x = 0u; x < select(0u, p.given.width, of_row > 0.0); x++) {
                    let weight = of_row * share(across, x, f32(s.x), f32(p.dst.width));
                    if weight > 0.0 {
                        let i = at(p.given, box, 0u, y, x) + planes;
                        sum += weight * vec4(given[i.x], given[i.y], given[i.z], given[i.w]);
                    }
                }
            }
        }
    }
    store_channels(s, sum);
}
