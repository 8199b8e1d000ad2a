// One channel of an app's pixels, as a plane of floats: dst[y, x] = gain * sample + bias.
//
// Layout:    src is rows of interleaved samples, addressed in bytes.
// Work:      one invocation per pixel, and a row of workgroups per row.
// Constants: SAMPLE_BYTES is 1 for u8, 2 for f16 and 4 for f32.

struct Params {
    width: u32,
    src: u32,
    stride: u32,
    pixel_bytes: u32,
    dst: u32,
    gain: f32,
    bias: f32,
}

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= p.width {
        return;
    }
    let byte = p.src + id.y * p.stride + id.x * p.pixel_bytes;
    let bits = src[byte / 4u] >> (byte % 4u * 8u);
    var value = f32(bits & 255u);
    if SAMPLE_BYTES == 2u {
        value = unpack2x16float(bits).x;
    } else if SAMPLE_BYTES == 4u {
        value = bitcast<f32>(bits);
    }
    dst[p.dst + id.y * p.width + id.x] = p.gain * value + p.bias;
}
