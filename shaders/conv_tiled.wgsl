// Convolution through `gemm_fetch`.

fn grid_width() -> u32 {
    return p.grid_width;
}

fn staged_samples(first: Sampler, k: u32, in_run: u32) -> vec4<f32> {
    return sample_step(first, k);
}
