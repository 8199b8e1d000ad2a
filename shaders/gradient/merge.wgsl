// Merges WAYS sorted runs of entries at a time, and keeps equal ones in order. Each entry counts those that go before it.

struct Params {
    piece: Piece,
    entries: View,
    dst: View,
    heads: u32,
    channels: u32,
    run: u32,
}

@group(0) @binding(2) var<storage, read_write> dst: array<u32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let count = p.dst.width;
    let s = item(id, count, 1u);
    if !s.live {
        return;
    }
    let pixel = pixel_of(s.n, s.x);
    let own = s.x / p.run;
    let first = own - own % WAYS;
    var place = first * p.run + s.x % p.run;
    for (var way = 0u; way < WAYS; way++) {
        let start = min((first + way) * p.run, count);
        let end = select(min(start + p.run, count), start, first + way == own);
        place += first_from(s.n, start, end, pixel + u32(first + way < own)) - start;
    }
    for (var row = 0u; row < 3u; row++) { // unroll
        dst[at(p.dst, s.n, 0u, row, place)] = entries[at(p.entries, s.n, 0u, row, s.x)];
    }
}
