// Raises `dst` to the largest motion in a flow field, or to infinity if any is NaN or 1e9 or more.
//
// Work: one invocation per pixel. Floats that are not negative compare as their bits do, and few invocations
//       find anything to store.

struct Params {
    width: u32,
    a: u32,
    b: u32,
}

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read> a: array<u32>;
@group(0) @binding(2) var<storage, read> b: array<u32>;
@group(0) @binding(3) var<storage, read_write> dst: array<atomic<u32>>;

const BILLION = 0x4e6e6b28u;
const INFINITY = 0x7f800000u;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= p.width {
        return;
    }
    let at = id.y * p.width + id.x;
    let sides = vec2(a[p.a + at], b[p.b + at]) & vec2(0x7fffffffu);
    let motion = select(bitcast<u32>(length(bitcast<vec2<f32>>(sides))), INFINITY, max(sides.x, sides.y) >= BILLION);
    if motion > atomicLoad(&dst[0]) {
        atomicMax(&dst[0], motion);
    }
}
