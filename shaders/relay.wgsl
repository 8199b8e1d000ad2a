// Ends a compute pass: hands the token on, one higher. See `backend/wgpu/proof.rs`.

@group(0) @binding(1) var<storage, read_write> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;

@compute @workgroup_size(THREADS)
fn main() {
    dst[0] = src[0] + 1u;
    src[0] = 0u;
}
