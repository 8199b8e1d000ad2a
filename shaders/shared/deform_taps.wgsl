// Where a deformable kernel's taps land.
//
// Constants: KERNEL_H, KERNEL_W, MASKED. Without a mask, the host binds the offsets in its place.

const TAPS = KERNEL_H * KERNEL_W;

// Padding, stride and dilation are uniforms: they cost nothing here, and layers then share a pipeline.
struct Window {
    @align(16) stride_y: u32,
    stride_x: u32,
    padding_y: u32,
    padding_x: u32,
    dilation_y: u32,
    dilation_x: u32,
}

@group(0) @binding(1) var<storage, read> offset: array<f32>;
@group(0) @binding(2) var<storage, read> mask: array<f32>;

// A tap's offset (x, y) and mask.
fn tap_motion(s: Site, offset_group: u32, tap: u32) -> vec3<f32> {
    let plane = offset_group * TAPS + tap;
    let i = at(p.offset, s.n, 2u * plane, s.y, s.x);
    var motion = vec3(offset[i + p.offset.plane_stride], offset[i], 1.0);
    if MASKED {
        motion.z = mask[at(p.mask, s.n, plane, s.y, s.x)];
    }
    return motion;
}

// The corners of a moved tap, with the mask folded into their weights.
fn tap_corners(s: Site, tap: u32, motion: vec3<f32>) -> Corners {
    let w = p.window;
    let rest = vec2(s.x * w.stride_x + tap % KERNEL_W * w.dilation_x, s.y * w.stride_y + tap / KERNEL_W * w.dilation_y);
    let position = vec2<f32>(vec2<i32>(rest) - vec2(i32(w.padding_x), i32(w.padding_y))) + tame(motion.xy);
    let taps = corners(position, vec2(p.src.width, p.src.height), p.src.width);
    return Corners(taps.offsets, taps.weights * nan_if(is_nan(motion.x) | is_nan(motion.y), motion.z));
}
