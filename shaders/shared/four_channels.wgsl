// For a gradient of which each invocation gathers four channels of a pixel. A site's block says which.

// Beyond the piece, they repeat its last one.
fn four_channels(s: Site) -> vec4<u32> {
    return p.piece.channel + min(4u * s.block + vec4(0u, 1u, 2u, 3u), vec4(p.piece.channels - 1u));
}

// A piece that does not start the depth adds to what is there.
fn store_channels(s: Site, sums: vec4<f32>) {
    for (var lane = 0u; lane < 4u; lane++) {
        if 4u * s.block + lane < p.piece.channels {
            let index = at(p.dst, s.n, p.piece.channel + 4u * s.block + lane, s.y, s.x);
            var value = lane_of(sums, lane);
            if p.piece.depth > 0u {
                value += dst[index];
            }
            dst[index] = value;
        }
    }
}
