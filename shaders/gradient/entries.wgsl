// An entry for each corner of each sample: see `op::spread`. One invocation takes a unit.

@group(0) @binding(4) var<storage, read_write> dst: array<u32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let site = item(id, p.units, 1u);
    if !site.live {
        return;
    }
    for (var which = 0u; which < SAMPLES; which++) {
        let s = sample_of(site.n, site.x, which);
        let corners = corners_of(s);
        let weights = (s.y.weights * s.gain).xxyy * s.x.weights.xyxy;
        for (var i = 0u; i < 4u; i++) { // unroll
            let entry = (site.x * SAMPLES + which) * 4u + i;
            // What adds nothing is sorted behind all pixels.
            dst[at(p.dst, site.n, 0u, 0u, entry)] = select(corners[i], SIZE_BITS, size_of(weights[i]) == 0u);
            dst[at(p.dst, site.n, 0u, 1u, entry)] = s.output;
            dst[at(p.dst, site.n, 0u, 2u, entry)] = bits_of(weights[i]);
        }
    }
}
