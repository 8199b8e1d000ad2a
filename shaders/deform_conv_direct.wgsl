// Deformable convolution without workgroup memory.
//
// Work:      one invocation per pixel and tile of TILE_QUADS * 4 outputs. Sampling repeats for each tile,
//            so this suits groups with few outputs, such as depthwise ones.
// Constants: TILE_QUADS.
// Matches:   `reference::deform::convolve`.

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, p.piece.channels);
    if !s.live {
        return;
    }
    let tile = p.piece.channel + s.block;
    var sums: array<vec4<f32>, TILE_QUADS>;
    var taps: Corners;
    for (var k = p.piece.depth; k < p.piece.depth + p.piece.depths; k++) {
        if k == p.piece.depth || k % QUADS == 0u {
            taps = step_corners(s, k, step_motion(s, tile, k));
        }
        let samples = sample_step(s, tile, k, taps);
        for (var q = 0u; q < TILE_QUADS; q++) {
            sums[q] = accumulate(sums[q], weight_block(tile, k, q), samples);
        }
    }
    for (var q = 0u; q < TILE_QUADS; q++) {
        store_quad(s, tile, q, sums[q]);
    }
}
