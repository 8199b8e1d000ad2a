// What the passes of a sampling operator's gradient share. Their rows are runs of THREADS items.
//
// Constants: ATTENTION, whose tensors have the heads and then the channels last.

// One invocation for each item of each of the piece's groups and of so many blocks. The item is the site's `x`.
fn item(id: Invocation, items: u32, blocks: u32) -> Site {
    let group = unfold(id.group);
    let index = (p.piece.row + group % p.piece.rows) * THREADS + id.lane;
    let n = group / p.piece.rows / blocks;
    return Site(p.piece.batch + n, group / p.piece.rows % blocks, 0u, index, n < p.piece.batches && index < items);
}

// In the image or the output.
fn in_group(view: View, group: u32, channel: u32, pixel: u32) -> u32 {
    if ATTENTION {
        return at(view, group / p.heads, 0u, 0u, (pixel * p.heads + group % p.heads) * p.channels + channel);
    }
    return at(view, group, channel, 0u, pixel);
}
