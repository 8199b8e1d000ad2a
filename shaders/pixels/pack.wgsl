// Up to three planes of floats, as an app's pixels: sample = gain * value + bias, and opaque alpha.
//
// Layout:    dst is rows of interleaved samples. The host binds the planes in the order of the samples.
// Work:      one invocation per word of dst, so that pixels of 1 and 3 bytes need no atomics.
// Constants: SAMPLE_BYTES as in `unpack`; CHANNELS samples a pixel; WHEEL takes `a` and `b` as flow, and paints it,
//            with blue first if BGR.
// Matches:   `io::flow::wheel`.

struct Triple {
    @align(16) a: f32,
    b: f32,
    c: f32,
}

struct Params {
    gain: Triple,
    bias: Triple,
    @align(16) width: u32,
    a: u32,
    b: u32,
    c: u32,
    dst: u32,
    stride: u32,
    // The motion that is fully saturated.
    largest: f32,
}

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<f32>;
@group(0) @binding(3) var<storage, read> c: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<u32>;

const SAMPLES = 4u / SAMPLE_BYTES;
const LARGEST_HALF = 0x477fe000u;
const TURN = 6.283185307;

// How far a colour has come, from 0 to 255, over the `steps` hues from `start` on.
fn ramp(index: u32, start: u32, steps: u32) -> f32 {
    return f32(255u * (clamp(index, start, start + steps) - start) / steps);
}

fn hue(index: u32) -> vec3<f32> {
    return vec3(
        255.0 - ramp(index, 15u, 6u) + ramp(index, 36u, 13u),
        ramp(index, 0u, 15u) - ramp(index, 25u, 11u),
        ramp(index, 21u, 4u) - ramp(index, 49u, 6u),
    );
}

fn paint(motion: vec2<f32>) -> vec3<f32> {
    let saturation = length(motion) / p.largest;
    if saturation == 0.0 {
        return vec3(1.0);
    }
    // Drivers disagree about atan2 on the axes, so it sees only the first octant.
    let side = abs(motion);
    var turns = atan(min(side.x, side.y) / max(side.x, side.y)) / TURN;
    turns = select(turns, 0.25 - turns, side.y > side.x);
    turns = select(turns, 0.5 - turns, motion.x < 0.0);
    let position = 54.0 * select(turns, 1.0 - turns, motion.y < 0.0);
    let pure = mix(hue(u32(position)), hue(u32(position) + 1u), fract(position));
    // The slack keeps rounding from dimming the largest motion itself.
    let colour = floor(select(255.0 - saturation * (255.0 - pure), 0.75 * pure, saturation > 1.00001)) / 255.0;
    return select(colour, colour.bgr, BGR);
}

fn pixel(at: u32) -> vec4<f32> {
    var values = vec3(a[p.a + at], b[p.b + at], c[p.c + at]);
    if WHEEL {
        values = paint(values.xy);
    }
    return vec4(vec3(p.gain.a, p.gain.b, p.gain.c) * values + vec3(p.bias.a, p.bias.b, p.bias.c), 1.0);
}

fn encode(value: f32) -> u32 {
    if SAMPLE_BYTES == 1u {
        return u32(255.0 * clamp(value, 0.0, 1.0) + 0.5);
    }
    if SAMPLE_BYTES == 2u {
        // By its bits, since `clamp` may give anything for NaN or infinity.
        let size = bitcast<u32>(value) & 0x7fffffffu;
        let bounded = bitcast<f32>(min(size, LARGEST_HALF) | (bitcast<u32>(value) ^ size));
        return select(pack2x16float(vec2(bounded, 0.0)), 0x7e00u, size > 0x7f800000u);
    }
    return bitcast<u32>(value);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let first = id.x * SAMPLES;
    let end = min(first + SAMPLES, p.width * CHANNELS);
    if first >= end {
        return;
    }
    var word = 0u;
    var values = vec4(0.0);
    for (var i = first; i < end; i++) {
        if i == first || i % CHANNELS == 0u {
            values = pixel(id.y * p.width + i / CHANNELS);
        }
        // As bits, since FXC would pick a float's lane by a dot product, which spreads NaN.
        let bits = bitcast<vec4<u32>>(values);
        word |= encode(bitcast<f32>(bits[i % CHANNELS])) << ((i - first) * 8u * SAMPLE_BYTES);
    }
    dst[p.dst + id.y * p.stride + id.x] = word;
}
