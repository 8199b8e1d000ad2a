// The candidate motion with the least mismatch over the 3 x 3 pixels around.

struct Params {
    piece: Piece,
    mismatch: View,
    features: View,
    flow: View,
    offer: View,
    dst: View,
    step: u32,
}

@group(0) @binding(5) var<storage, read> mismatch: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = own_site(id);
    if !s.live {
        return;
    }
    let pixel = pixel_of(s);
    let centre = colour(pixel);
    var costs: array<f32, CANDIDATES>;
    var total = 0.0;
    for (var tap = 0u; tap < 9u; tap++) {
        let neighbour = pixel + tap_offset(tap, 3u);
        let weight = likeness(centre, neighbour) + LIKENESS_FLOOR;
        let i = near(p.mismatch, neighbour);
        total += weight;
        for (var index = 0u; index < CANDIDATES; index++) {
            costs[index] = fma(mismatch[i + index * p.mismatch.plane_stride], weight, costs[index]);
        }
    }
    var best = costs[0] * KEEP_SHARE - total * KEEP_MARGIN;
    var chosen = candidate(pixel, 0u);
    let own_length = abs(chosen.x) + abs(chosen.y);
    for (var index = 1u; index < CANDIDATES; index++) {
        let offered = candidate(pixel, index);
        let leap = min((abs(offered.x) + abs(offered.y) - own_length - 1.0) * 0.5, 1.0);
        let cost = max(costs[index], leap * total * GOOD_FIT);
        chosen = select(chosen, offered, cost < best);
        best = min(best, cost);
    }
    put_pair(s, 0u, chosen);
}
