// One pass of a merge sort that keeps the first `k` of each run: see `op::top_k::Merge`.
//
// Layout:    a plane is a row of the input, and a row here is a run, of pairs of a rank and an index.
// Work:      one invocation per element taken. It counts those that go before it, and so finds its place.
// Constants: WAYS; FIRST, whether `src` is the input; LAST, whether `dst` is only the indices.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    k: u32,
    length: u32,
    span: u32,
    takes_floats: u32,
    // All ones if the largest come first.
    flip: u32,
}

@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;

// The least rank is the best.
fn rank_at(c: u32, run: u32, x: u32) -> u32 {
    let word = src[at(p.src, 0u, c, run, 2u * x)];
    if !FIRST {
        return word;
    }
    let size = word & SIZE_BITS;
    let of_number = select(SIGN_BIT + size, SIGN_BIT - size, word >= SIGN_BIT);
    let of_float = select(of_number, 0xffffffffu, size > INFINITE_BITS);
    return select(word ^ SIGN_BIT, of_float, p.takes_floats != 0u) ^ p.flip;
}

fn elements_in(run: u32) -> u32 {
    return select(0u, min(min(p.span, p.k), p.length - run * p.span), run < p.src.height);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let kept = min(p.span, p.k);
    let s = element(id, min(WAYS, p.src.height) * kept);
    let own = s.y * WAYS + s.x / kept;
    let x = s.x % kept;
    if !s.live || x >= elements_in(own) {
        return;
    }
    let c = p.piece.channel + s.block;
    let rank = rank_at(c, own, x);
    var place = x;
    for (var run = s.y * WAYS; run < (s.y + 1u) * WAYS; run++) {
        var low = 0u;
        var high = select(elements_in(run), 0u, run == own);
        // Each turn at least halves what is left.
        for (var left = high; left > 0u; left /= 2u) {
            let middle = (low + high) / 2u;
            if low < high {
                let other = rank_at(c, run, middle);
                let is_before = (other < rank) | ((other == rank) & (run < own));
                low = select(low, middle + 1u, is_before);
                high = select(middle, high, is_before);
            }
        }
        place += low;
    }
    if place >= p.k {
        return;
    }
    var index = own;
    if !FIRST {
        index = src[at(p.src, 0u, c, own, 2u * x + 1u)];
    }
    if LAST {
        dst[at(p.dst, 0u, c, s.y, place)] = index;
    } else {
        dst[at(p.dst, 0u, c, s.y, 2u * place)] = rank;
        dst[at(p.dst, 0u, c, s.y, 2u * place + 1u)] = index;
    }
}
