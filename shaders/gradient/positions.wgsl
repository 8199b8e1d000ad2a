// The gradient of where a sampling operator samples, and of its gains.
//
// Domain:  depth is the channel. One invocation takes a unit.
// Matches: `reference::gradient::sampling`.

@group(0) @binding(4) var<storage, read> src: array<f32>;
@group(0) @binding(5) var<storage, read> given: array<f32>;
@group(0) @binding(6) var<storage, read_write> dst: array<f32>;
@group(0) @binding(7) var<storage, read_write> of_gains: array<f32>; // if MASKED

// Along one axis first, so that equal pixels cancel exactly.
fn along(y: vec2<f32>, x: vec2<f32>, sums: vec4<f32>) -> f32 {
    let top = settled(x.x * sums.x) + settled(x.y * sums.y);
    let bottom = settled(x.x * sums.z) + settled(x.y * sums.w);
    return settled(y.x * settled(top)) + settled(y.y * settled(bottom));
}

fn is_outside(pair: Pair) -> vec2<bool> {
    return (pair.weights == vec2(0.0)) & (pair.slopes == vec2(0.0));
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let site = item(id, p.units, 1u);
    if !site.live {
        return;
    }
    let n = site.n / p.heads;
    let place = places(site.n, site.x);
    var totals = vec3(0.0);
    if p.piece.depth > 0u {
        totals.x = dst[at(p.dst, n, 0u, 0u, place.x)];
        totals.y = dst[at(p.dst, n, 0u, 0u, place.y)];
        totals.z = of_gains[at(p.of_gains, n, 0u, 0u, place.z)]; // if MASKED
    }
    for (var which = 0u; which < SAMPLES; which++) {
        let s = sample_of(site.n, site.x, which);
        let corners = corners_of(s) * select(1u, p.heads * p.channels, ATTENTION);
        var sums = vec4(0.0);
        for (var c = p.piece.depth; c < p.piece.depth + p.piece.depths; c++) {
            let i = in_group(p.src, site.n, c, 0u) + corners;
            sums += vec4(src[i.x], src[i.y], src[i.z], src[i.w]) * given[in_group(p.given, site.n, c, s.output)];
        }
        // A pixel that only stands in for one outside may be NaN.
        sums = select(sums, vec4(0.0), is_outside(s.y).xxyy | is_outside(s.x).xyxy);
        totals.x += s.gain * along(s.y.slopes, s.x.weights, sums);
        totals.y += s.gain * along(s.y.weights, s.x.slopes, sums);
        totals.z += along(s.y.weights, s.x.weights, sums);
    }
    dst[at(p.dst, n, 0u, 0u, place.x)] = totals.x;
    dst[at(p.dst, n, 0u, 0u, place.y)] = totals.y;
    of_gains[at(p.of_gains, n, 0u, 0u, place.z)] = totals.z; // if MASKED
}
