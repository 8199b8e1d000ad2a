// The baseline for correlation: the mean over channels of first[y, x] * second[y + dy, x + dx].
//
// Layout:    NCHW, a batch of one.
// Work:      one invocation per output; x is the pixel and y the displacement.
// Constants: WORKGROUP, CHANNELS, HEIGHT, WIDTH, RADIUS and STEP, prepended by the host.

@group(0) @binding(0) var<storage, read> first: array<f32>;
@group(0) @binding(1) var<storage, read> second: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;

const PLANE = HEIGHT * WIDTH;
const SHIFTS = 2 * RADIUS + 1;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let pixel = i32(id.x);
    let shift = i32(id.y);
    if pixel >= PLANE {
        return;
    }
    let x = pixel % WIDTH + (shift % SHIFTS - RADIUS) * STEP;
    let y = pixel / WIDTH + (shift / SHIFTS - RADIUS) * STEP;
    var sum = 0.0;
    if x >= 0 && x < WIDTH && y >= 0 && y < HEIGHT {
        for (var channel = 0; channel < CHANNELS; channel++) {
            sum += first[channel * PLANE + pixel] * second[channel * PLANE + y * WIDTH + x];
        }
    }
    output[shift * PLANE + pixel] = sum / f32(CHANNELS);
}
