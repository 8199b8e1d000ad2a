// The search in a group's entries: see `op::spread`.

@group(0) @binding(1) var<storage, read> entries: array<u32>;

fn pixel_of(group: u32, entry: u32) -> u32 {
    return entries[at(p.entries, group, 0u, 0u, entry)];
}

// The first of some sorted entries whose pixel is not below `pixel`, or else their end.
fn first_from(group: u32, start: u32, end: u32, pixel: u32) -> u32 {
    var low = start;
    var high = end;
    for (var step = 0u; step < 32u; step++) {
        if low >= high {
            break;
        }
        let middle = (low + high) / 2u;
        let is_below = pixel_of(group, middle) < pixel;
        low = select(low, middle + 1u, is_below);
        high = select(middle, high, is_below);
    }
    return low;
}
