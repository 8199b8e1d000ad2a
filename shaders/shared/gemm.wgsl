// What the convolutions share. Depth is walked in steps of four.
//
// Layout: for each tile of results and each step, `weight` has 4 rows of TILE_QUADS vec4s.
// Domain: channel is the tile; depth is the step.
// Hooks:  `store_result(site, tile, result in tile, sum)`.

// sum + weights * samples, as 16 fused multiply-adds.
fn accumulate(sum: vec4<f32>, weights: mat4x4<f32>, samples: vec4<f32>) -> vec4<f32> {
    let half = fma(weights[1], samples.yyyy, fma(weights[0], samples.xxxx, sum));
    return fma(weights[3], samples.wwww, fma(weights[2], samples.zzzz, half));
}

fn weight_block(tile: u32, k: u32, quad: u32) -> mat4x4<f32> {
    let i = at(p.weight, 0u, tile, k, quad);
    return mat4x4(weight[i], weight[i + TILE_QUADS], weight[i + 2u * TILE_QUADS], weight[i + 3u * TILE_QUADS]);
}

fn store_quad(s: Site, tile: u32, quad: u32, sums: vec4<f32>) {
    store_result(s, tile, 4u * quad, sums.x);
    store_result(s, tile, 4u * quad + 1u, sums.y);
    store_result(s, tile, 4u * quad + 2u, sums.z);
    store_result(s, tile, 4u * quad + 3u, sums.w);
}
