// A bin's samples. `op::bins` has the table's fields.
//
// Constants: DROPS_OUTSIDE, LEAD and MARGIN, as there.

// With x first.
struct Bin {
    start: vec2<f32>,
    step: vec2<f32>,
    count: vec2<f32>,
}

// A bin is known by its run, and its place in that.
fn field(bin: vec2<u32>, index: u32) -> f32 {
    return bins[at(p.bins, 0u, index, bin.x, bin.y)];
}

fn bin_at(bin: vec2<u32>) -> Bin {
    let start = vec2(tamed(field(bin, 1u)), tamed(field(bin, 2u)));
    let step = vec2(tamed(field(bin, 3u)), tamed(field(bin, 4u)));
    return Bin(start, step, vec2(tamed(field(bin, 5u)), tamed(field(bin, 6u))));
}

// No sample before this one reaches so far.
fn first_sample(bin: Bin, position: vec2<f32>) -> vec2<f32> {
    return select(max(floor((position - bin.start) / max(bin.step, vec2(0.5)) - 1.5), vec2(0.0)), vec2(0.0), p.ratio > 0u);
}

fn sample_at(start: f32, step: f32, index: f32) -> f32 {
    return settled(start + settled((index + LEAD) * step));
}

fn is_counted(position: f32, size: u32) -> bool {
    return position >= -MARGIN && position <= f32(size - 1u) + MARGIN;
}
