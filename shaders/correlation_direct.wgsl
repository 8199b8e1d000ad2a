// Correlation for any kernel, stride and dilation, without workgroup memory.
//
// Constants: KERNEL_H, KERNEL_W, STRIDE_Y, STRIDE_X, DILATION_Y, DILATION_X. ROWS is 1 unless STRIDE_Y is.
// Cost:      bound by the cache's bandwidth.

const_assert ROWS == 1u || STRIDE_Y == 1u;

// With a one-pixel kernel a product is wholly inside or outside the images, so the mask can wait.
const MASK_LATE = KERNEL_H * KERNEL_W == 1u;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let across = div_ceil(p.shifts_x, SHIFTS);
    let blocks = across * div_ceil(p.piece.channels, ROWS);
    let s = site_in(unfold(id.group), THREADS, id.lane, p.piece.rows + REACH, p.dst.width, blocks);
    if !s.live {
        return;
    }
    let top = s.y - REACH;
    // The top row has the last of the invocation's vertical shifts.
    let v = p.piece.channel + s.block / across * ROWS + ROWS - 1u;
    let u = s.block % across * SHIFTS;

    var sums: array<f32, ROWS * SHIFTS>;
    var a_inside: array<bool, ROWS>;
    var b_inside: array<bool, SHIFTS>;
    for (var tap = 0u; tap < KERNEL_H * KERNEL_W; tap++) {
        let y = p.origin_y + top * STRIDE_Y + tap / KERNEL_W * DILATION_Y;
        let x = p.origin_x + s.x * STRIDE_X + tap % KERNEL_W * DILATION_X;
        let b_y = y + p.first_shift_y + v * STEP_Y;
        let b_x = x + p.first_shift_x + u * STEP_X;

        // A pixel outside the image is read from the first bound row instead, and masked.
        var a_pixel: array<u32, ROWS>;
        var b_pixel: array<u32, SHIFTS>;
        for (var r = 0u; r < ROWS; r++) {
            a_inside[r] = holds(p.first, y + r * STEP_Y, x);
            a_pixel[r] = select(p.first.row * p.first.width, (y + r * STEP_Y) * p.first.width + x, a_inside[r]);
        }
        for (var i = 0u; i < SHIFTS; i++) {
            b_inside[i] = holds(p.second, b_y, b_x + i * STEP_X);
            b_pixel[i] = select(p.second.row * p.second.width, b_y * p.second.width + b_x + i * STEP_X, b_inside[i]);
        }
        let depths = select(0u, p.piece.depths, holds(p.second, b_y, 0u));
        for (var c = p.piece.depth; c < p.piece.depth + depths; c++) {
            var a: array<f32, ROWS>;
            for (var r = 0u; r < ROWS; r++) {
                a[r] = select(0.0, first[at(p.first, s.n, c, 0u, a_pixel[r])], MASK_LATE || a_inside[r]);
            }
            for (var i = 0u; i < SHIFTS; i++) {
                let b = select(0.0, second[at(p.second, s.n, c, 0u, b_pixel[i])], MASK_LATE || b_inside[i]);
                for (var r = 0u; r < ROWS; r++) {
                    sums[r * SHIFTS + i] = fma(a[r], b, sums[r * SHIFTS + i]);
                }
            }
        }
    }

    for (var r = 0u; r < ROWS; r++) {
        for (var i = 0u; i < SHIFTS; i++) {
            let sum = select(0.0, sums[r * SHIFTS + i], !MASK_LATE || (a_inside[r] && b_inside[i]));
            store(s.n, v - r, u + i, top + r * STEP_Y, s.x, sum);
        }
    }
}
