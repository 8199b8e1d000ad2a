// Adds up sorted entries: those of a pixel, or those of a block that has only one pixel. See `op::spread`.
//
// Work:      one invocation for each pixel or block, and four channels.
// Constants: BLOCK, the entries of a block; PIXELS, or else it sums blocks.

struct Params {
    piece: Piece,
    entries: View,
    given: View,
    blocks: View, // if PIXELS
    dst: View,
    heads: u32,
    channels: u32,
    items: u32,
}

@group(0) @binding(2) var<storage, read> given: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;
@group(0) @binding(4) var<storage, read> blocks: array<f32>; // if PIXELS

// Of fewer than BLOCK + 1 entries.
fn sum_of(group: u32, channels: vec4<u32>, start: u32, end: u32) -> vec4<f32> {
    let steps = channels * select(p.given.plane_stride, 1u, ATTENTION);
    var sum = vec4(0.0);
    for (var offset = 0u; offset < BLOCK; offset++) {
        if start + offset >= end {
            break;
        }
        let i = in_group(p.given, group, 0u, entries[at(p.entries, group, 0u, 1u, start + offset)]) + steps;
        sum += vec4(given[i.x], given[i.y], given[i.z], given[i.w]) * from_bits(entries[at(p.entries, group, 0u, 2u, start + offset)]);
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = item(id, p.items, div_ceil(p.piece.channels, 4u));
    if !s.live {
        return;
    }
    let count = p.entries.width;
    let first = p.piece.channel + 4u * s.block;
    let last = p.piece.channel + p.piece.channels - 1u;
    let channels = min(first + vec4(0u, 1u, 2u, 3u), vec4(last));
    var sum = vec4(0.0);
    if PIXELS {
        let start = first_from(s.n, 0u, count, s.x);
        let end = first_from(s.n, start, count, s.x + 1u);
        let head = min(div_ceil(start, BLOCK) * BLOCK, end);
        let tail = max(end - end % BLOCK, head);
        sum = sum_of(s.n, channels, start, head) + sum_of(s.n, channels, tail, end);
        for (var block = head / BLOCK; block < tail / BLOCK; block++) {
            let i = at(p.blocks, s.n, 0u, 0u, block) + channels * p.blocks.plane_stride; // if PIXELS
            sum += vec4(blocks[i.x], blocks[i.y], blocks[i.z], blocks[i.w]); // if PIXELS
        }
    } else {
        let start = s.x * BLOCK;
        let end = min(start + BLOCK, count);
        let pixel = pixel_of(s.n, start);
        sum = sum_of(s.n, channels, start, select(start, end, (pixel == pixel_of(s.n, end - 1u)) & (pixel != SIZE_BITS)));
    }
    for (var lane = 0u; lane < 4u; lane++) {
        if first + lane <= last {
            let index = select(at(p.dst, s.n, first + lane, 0u, s.x), in_group(p.dst, s.n, first + lane, s.x), PIXELS);
            dst[index] = lane_of(sum, lane);
        }
    }
}
