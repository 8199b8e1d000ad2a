// Kernels in which neighbouring invocations share a row. They read it once for each pass, from the cache after the first.
//
// Params: sharers, a power of two.

var<workgroup> partial: array<vec2<f32>, THREADS>;

struct Row {
    y: u32,
    // This invocation's first column, and the row's length. That is 0 beyond the piece.
    first: u32,
    end: u32,
}

fn row_of(id: Invocation) -> Row {
    let row = unfold(id.group) * (THREADS / p.sharers) + id.lane / p.sharers;
    return Row(p.piece.row + row, id.lane % p.sharers, select(0u, p.dst.width, row < p.piece.rows));
}

// Gives each of a row's invocations the sum of their values, or the largest.
fn across(lane: u32, own: vec2<f32>, takes_largest: bool) -> vec2<f32> {
    var result = own;
    for (var half = p.sharers / 2u; half > 0u; half /= 2u) {
        partial[lane] = result;
        workgroupBarrier();
        let other = partial[lane ^ half];
        result = select(result + other, max(result, other), takes_largest);
        workgroupBarrier();
    }
    return result;
}
