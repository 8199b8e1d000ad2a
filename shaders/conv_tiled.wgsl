// Convolution through `gemm_tiled`.

fn grid_width() -> u32 {
    return p.grid_width;
}

fn staged_samples(s: Site, tile: u32, k: u32, in_run: u32) -> vec4<f32> {
    return sample_step(s, tile, k);
}
