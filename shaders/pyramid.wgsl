// An image and its successive halvings, one after another in a single row.
//
// Work:    one invocation per element, which sums its whole block of the image.
// Matches: `reference::raft::pyramid`.

struct Params {
    piece: Piece,
    src: View,
    dst: View,
    levels: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, p.piece.channels);
    if !s.live {
        return;
    }
    var level = Level(1u, p.src.height, p.src.width, 0u);
    for (var i = 1u; i < p.levels; i++) {
        let next = next_level(level);
        if s.x >= next.start {
            level = next;
        }
    }
    let c = p.piece.channel + s.block;
    let pixel = s.x - level.start;
    let corner = at(p.src, s.n, c, pixel / level.width * level.block, pixel % level.width * level.block);
    var sum = 0.0;
    for (var y = 0u; y < level.block; y++) {
        for (var x = 0u; x < level.block; x++) {
            sum += src[corner + y * p.src.width + x];
        }
    }
    dst[at(p.dst, s.n, c, 0u, s.x)] = sum / f32(level.block * level.block);
}
