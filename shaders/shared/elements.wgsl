// One invocation for each element of the piece; a site's block is its channel within the piece.
//
// Constants: FLAT, for planes so small that a workgroup for each would be nearly idle.

fn element(id: Invocation, width: u32) -> Site {
    if !FLAT {
        return locate(id, width, p.piece.channels);
    }
    let i = unfold(id.group) * THREADS + id.lane;
    let plane = i / width / p.piece.rows;
    let image = plane / p.piece.channels;
    return Site(p.piece.batch + image, plane % p.piece.channels, p.piece.row + i / width % p.piece.rows, i % width, image < p.piece.batches);
}

// Axes of length one are repeated.
fn repeated(view: View, batched: u32, s: Site, c: u32) -> u32 {
    return at(view, s.n * batched, min(c, view.planes - 1u), min(s.y, view.height - 1u), min(s.x, view.width - 1u));
}
