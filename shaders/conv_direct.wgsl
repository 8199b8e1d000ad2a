// Convolution without workgroup memory.
//
// Work:      an invocation takes PIXELS points of the grid, THREADS apart, and one tile of results. A whole
//            workgroup reads the same weights. This suits layers with few results, and software drivers.
// Constants: TILE_QUADS, PIXELS.

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let group = unfold(id.group);
    let origin = site_in(group, PIXELS * THREADS, 0u, p.piece.rows, p.grid_width, p.piece.channels);
    if !origin.live {
        return;
    }
    let tile = p.piece.channel + origin.block;
    var sites: array<Site, PIXELS>;
    var samplers: array<Sampler, PIXELS>;
    for (var i = 0u; i < PIXELS; i++) {
        sites[i] = site_in(group, PIXELS * THREADS, i * THREADS + id.lane, p.piece.rows, p.grid_width, p.piece.channels);
        samplers[i] = sampler_at(sites[i], tile);
    }
    var sums: array<vec4<f32>, PIXELS * TILE_QUADS>;
    for (var k = p.piece.depth; k < p.piece.depth + p.piece.depths; k++) {
        var samples: array<vec4<f32>, PIXELS>;
        for (var i = 0u; i < PIXELS; i++) {
            samples[i] = sample_step(samplers[i], k);
        }
        for (var q = 0u; q < TILE_QUADS; q++) {
            let block = weight_block(tile, k, q);
            for (var i = 0u; i < PIXELS; i++) {
                sums[q * PIXELS + i] = accumulate(sums[q * PIXELS + i], block, samples[i]);
            }
        }
    }
    for (var i = 0u; i < PIXELS * TILE_QUADS; i++) {
        if sites[i % PIXELS].live {
            store_quad(sites[i % PIXELS], tile, i / PIXELS, sums[i]);
        }
    }
}
