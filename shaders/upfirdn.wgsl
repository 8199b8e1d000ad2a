// StyleGAN2's resampling filter. Only the taps that meet a pixel, rather than an inserted zero, are visited.
//
// Work:      one invocation per element.
// Constants: UP_Y, UP_X, DOWN_Y and DOWN_X; the kernel's sides TAPS_Y and TAPS_X.
// Matches:   `reference::filters::upfirdn2d`.

struct Params {
    piece: Piece,
    src: View,
    weights: View,
    dst: View,
    // The padding before, as whole pixels of the input, rounded up, and what that adds.
    pad_y: u32,
    pad_x: u32,
    excess_y: u32,
    excess_x: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read> weights: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = element(id, p.dst.width);
    if !s.live {
        return;
    }
    let c = p.piece.channel + s.block;
    let start_y = s.y * DOWN_Y + p.excess_y;
    let start_x = s.x * DOWN_X + p.excess_x;
    var sum = 0.0;
    for (var j = 0u; j < (TAPS_Y + UP_Y - 1u) / UP_Y; j++) {
        let y = div_ceil(start_y, UP_Y) + j;
        let row = TAPS_Y - 1u - (y * UP_Y - start_y);
        for (var i = 0u; i < (TAPS_X + UP_X - 1u) / UP_X; i++) {
            let x = div_ceil(start_x, UP_X) + i;
            let column = TAPS_X - 1u - (x * UP_X - start_x);
            if row < TAPS_Y && column < TAPS_X && holds(p.src, y - p.pad_y, x - p.pad_x) {
                sum += weights[at(p.weights, 0u, 0u, row, column)] * src[at(p.src, s.n, c, y - p.pad_y, x - p.pad_x)];
            }
        }
    }
    dst[at(p.dst, s.n, c, s.y, s.x)] = sum;
}
