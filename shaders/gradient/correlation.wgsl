// The gradient of one input of a correlation. Each pixel gathers from the outputs that it took part in.
//
// Domain:    depth is the vertical shift. One invocation takes four channels of a pixel.
// Constants: SECOND, for that input's gradient; the strides and the sides of the kernel.
// Matches:   `reference::gradient::correlation`.

struct Params {
    piece: Piece,
    other: View,
    given: View,
    dst: View,
    scale: f32,
    shifts_x: u32,
    origin_y: u32,
    origin_x: u32,
    first_shift_y: u32,
    first_shift_x: u32,
    step_y: u32,
    step_x: u32,
    dilation_y: u32,
    dilation_x: u32,
}

@group(0) @binding(1) var<storage, read> other: array<f32>;
@group(0) @binding(2) var<storage, read> given: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, div_ceil(p.piece.channels, 4u));
    if !s.live {
        return;
    }
    let planes = four_channels(s) * p.other.plane_stride;
    let own = vec2(s.y, s.x);
    let strides = vec2(STRIDE_Y, STRIDE_X);

    var sum = vec4(0.0);
    for (var down = p.piece.depth; down < p.piece.depth + p.piece.depths; down++) {
        for (var across = 0u; across < p.shifts_x; across++) {
            // Negative coordinates wrap, and so lie outside.
            let shift = vec2(p.first_shift_y + down * p.step_y, p.first_shift_x + across * p.step_x);
            let partner = select(own + shift, own - shift, SECOND);
            let in_first = select(own, partner, SECOND) - vec2(p.origin_y, p.origin_x);
            if holds(p.other, partner.x, partner.y) {
                var factor = 0.0;
                for (var tap = 0u; tap < KERNEL_Y * KERNEL_X; tap++) {
                    let corner = in_first - vec2(tap / KERNEL_X * p.dilation_y, tap % KERNEL_X * p.dilation_x);
                    let output = corner / strides;
                    if all(output * strides == corner) & holds(p.given, output.x, output.y) {
                        factor += given[at(p.given, s.n, down * p.shifts_x + across, output.x, output.y)];
                    }
                }
                // A pixel that met no other here may be NaN.
                if size_of(factor) != 0u {
                    let i = at(p.other, s.n, 0u, partner.x, partner.y) + planes;
                    sum += factor * vec4(other[i.x], other[i.y], other[i.z], other[i.w]);
                }
            }
        }
    }
    store_channels(s, sum * p.scale);
}
