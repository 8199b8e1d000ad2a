// RoIAlign.
//
// Layout:  src is `Layout::Channels` in vec4s, so a corner of four channels is one load.
// Domain:  batch is the box, and channel the quad. One invocation takes a bin of a quad.
// Matches: `reference::detection::roi_align`.

struct Params {
    piece: Piece,
    src: View,
    rois: View,
    dst: View,
    images: f32,
    scale: f32,
    ratio: u32,
    aligned: u32,
    // 0 for the mean, 1 for the largest sample, and 2 for the largest weighted corner.
    mode: u32,
}

@group(0) @binding(1) var<storage, read> src: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read> rois: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

// A step of Newton's makes a quotient exact where it can be, which decides which samples lie on the border. In the inner
// loop, `exact_quotient` would cost more than the sample.
fn divide(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
    let rough = a / b;
    return rough + fma(-rough, b, a) / b;
}

// A product that no compiler fuses into a sum. One step of a position near 200 moves a sample by 1.5e-5 of the image's
// contrast, so positions are rounded exactly as the original's are.
fn rounded(product: vec2<f32>) -> vec2<f32> {
    return vec2(settled(product.x), settled(product.y));
}

fn largest_of(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return vec4(greatest(a.x, b.x), greatest(a.y, b.y), greatest(a.z, b.z), greatest(a.w, b.w));
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let quad = p.piece.channel + s.block;
    let roi = p.rois.base + 5u * s.n;
    let shift = select(0.0, 0.5, p.aligned != 0u);
    let edges = vec4(rois[roi + 1u], rois[roi + 2u], rois[roi + 3u], rois[roi + 4u]);
    let start = rounded(tame(edges.xy * p.scale) - shift);
    let extent = rounded(tame(edges.zw * p.scale) - shift) - start;
    let span = select(max(extent, vec2(1.0)), extent, p.aligned != 0u);
    let bin = vec2(exact_quotient(span.x, f32(p.dst.width)), exact_quotient(span.y, f32(p.dst.height)));
    let samples = select(max(ceil(bin), vec2(0.0)), vec2(f32(p.ratio)), p.ratio > 0u);
    let origin = start + rounded(vec2(f32(s.x), f32(s.y)) * bin);

    // A huge box costs no more than its part of the image.
    let size = vec2(p.src.width, p.src.height);
    let first = select(max(floor((-1.0 - origin) * samples / bin - 1.5), vec2(0.0)), vec2(0.0), p.ratio > 0u);
    let most = select(2u * size + 8u, vec2(p.ratio), p.ratio > 0u);
    let image = tamed(rois[roi]);
    let in_batch = image >= 0.0 && image < p.images;
    let count = select(vec2(0u), min(vec2<u32>(clamp(samples - first, vec2(0.0), vec2(1e9))), most), in_batch);
    let plane = at(p.src, u32(clamp(image, 0.0, p.images - 1.0)), quad, 0u, 0u);

    var sum = vec4(0.0);
    var largest = vec4(from_bits(SIGN_BIT | INFINITE_BITS));
    var inside = 0.0;
    for (var j = 0u; j < most.y; j++) {
        if j >= count.y {
            break;
        }
        for (var i = 0u; i < most.x; i++) {
            if i >= count.x {
                break;
            }
            let position = origin + divide((first + vec2(f32(i), f32(j)) + 0.5) * bin, samples);
            if all(position >= vec2(-1.0)) && all(position <= vec2<f32>(size)) {
                let taps = clamped_corners(position, size, size.x);
                let a = src[plane + taps.offsets.x] * taps.weights.x;
                let b = src[plane + taps.offsets.y] * taps.weights.y;
                let c = src[plane + taps.offsets.z] * taps.weights.z;
                let d = src[plane + taps.offsets.w] * taps.weights.w;
                sum += a + b + c + d;
                if p.mode == 1u {
                    largest = largest_of(largest, a + b + c + d);
                } else if p.mode == 2u {
                    largest = largest_of(largest, largest_of(largest_of(a, b), largest_of(c, d)));
                }
                inside += 1.0;
            }
        }
    }
    let all_samples = max(samples.x * samples.y, 1.0);
    let result = select(select(largest_of(largest, vec4(0.0)), largest, inside == all_samples), sum / all_samples, p.mode == 0u);
    let is_spoiled = is_nan(edges.x) | is_nan(edges.y) | is_nan(edges.z) | is_nan(edges.w);
    for (var lane = 0u; lane < 4u; lane++) {
        if 4u * quad + lane < p.dst.planes {
            dst[at(p.dst, s.n, 4u * quad + lane, s.y, s.x)] = nan_if(is_spoiled, lane_of(result, lane));
        }
    }
}
