// The baseline for deformable convolution: 3x3, padding 1, with a mask.
//
// Layout:    NCHW, a batch of one.
// Work:      one invocation per output; x is the pixel and y the output channel. A tap's corners and their shares
//            are found once for all the channels of its offset group.
// Constants: WORKGROUP, CHANNELS, HEIGHT, WIDTH and OFFSET_GROUPS, prepended by the host.

@group(0) @binding(0) var<storage, read> image: array<f32>;
@group(0) @binding(1) var<storage, read> offset: array<f32>;
@group(0) @binding(2) var<storage, read> mask: array<f32>;
@group(0) @binding(3) var<storage, read> weight: array<f32>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;
@group(0) @binding(5) var<storage, read_write> output: array<f32>;

const PLANE = HEIGHT * WIDTH;
const PER_GROUP = CHANNELS / OFFSET_GROUPS;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let pixel = i32(id.x);
    let out_channel = i32(id.y);
    if pixel >= PLANE {
        return;
    }
    var sum = bias[out_channel];
    for (var moved = 0; moved < 9 * OFFSET_GROUPS; moved++) {
        let tap = moved % 9;
        let y = f32(pixel / WIDTH + tap / 3 - 1) + offset[2 * moved * PLANE + pixel];
        let x = f32(pixel % WIDTH + tap % 3 - 1) + offset[(2 * moved + 1) * PLANE + pixel];
        let rows = i32(floor(y)) + vec4(0, 0, 1, 1);
        let columns = i32(floor(x)) + vec4(0, 1, 0, 1);
        let inside = (rows >= vec4(0)) & (rows < vec4(HEIGHT)) & (columns >= vec4(0)) & (columns < vec4(WIDTH));
        let bilinear = (1.0 - abs(y - vec4<f32>(rows))) * (1.0 - abs(x - vec4<f32>(columns)));
        let shares = select(vec4(0.0), bilinear * mask[moved * PLANE + pixel], inside);
        let corners = select(vec4(0), rows * WIDTH + columns, inside);

        let start = moved / 9 * PER_GROUP;
        for (var channel = start; channel < start + PER_GROUP; channel++) {
            let at = channel * PLANE + corners;
            let sampled = dot(shares, vec4(image[at.x], image[at.y], image[at.z], image[at.w]));
            sum += weight[(out_channel * CHANNELS + channel) * 9 + tap] * sampled;
        }
    }
    output[out_channel * PLANE + pixel] = sum;
}
