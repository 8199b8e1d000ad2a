// Correlation of single pixels at stride 1, with the fewest loads and no workgroup memory.
//
// Work:      an invocation takes COLUMNS columns, STEP_X apart, which share most of their pixels of `second`.
//            That needs more registers than a GPU likes, but suits drivers on which a load is slow.
// Constants: COLUMNS; WINDOW, which is COLUMNS + SHIFTS - 1.

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let across = div_ceil(p.shifts_x, SHIFTS);
    let blocks = across * div_ceil(p.piece.channels, ROWS);
    let width = div_ceil(p.dst.width, COLUMNS * STEP_X) * STEP_X;
    let s = site_in(unfold(id.group), THREADS, id.lane, p.piece.rows + REACH, width, blocks);
    if !s.live {
        return;
    }
    let corner = vec2(s.x / STEP_X * COLUMNS * STEP_X + s.x % STEP_X, s.y - REACH);
    // The top row has the last of the invocation's vertical shifts.
    let v = p.piece.channel + s.block / across * ROWS + ROWS - 1u;
    let u = s.block % across * SHIFTS;
    let a = corner + vec2(p.origin_x, p.origin_y);
    let b = a + vec2(p.first_shift_x + u * STEP_X, p.first_shift_y + v * STEP_Y);

    // A pixel outside the image is read from wherever its index leads within the binding. Its sums are masked.
    let a_last = arrayLength(&first) - 1u;
    let b_last = arrayLength(&second) - 1u;
    var sums: array<f32, ROWS * COLUMNS * SHIFTS>;
    let pitches = vec2(p.first.plane_stride, p.second.plane_stride);
    let corners = vec2(at(p.first, s.n, 0u, a.y, a.x), at(p.second, s.n, 0u, b.y, b.x));
    let row_pitch = STEP_Y * p.first.width;
    let end = p.piece.depth + select(0u, p.piece.depths, holds(p.second, b.y, 0u));
    for (var c = p.piece.depth; c < end; c++) {
        let index = corners + c * pitches;
        var window: array<f32, WINDOW>;
        for (var i = 0u; i < WINDOW; i++) { // unroll
            window[i] = second[min(index.y + i * STEP_X, b_last)];
        }
        for (var r = 0u; r < ROWS; r++) { // unroll
            for (var k = 0u; k < COLUMNS; k++) { // unroll
                let own = first[min(index.x + r * row_pitch + k * STEP_X, a_last)];
                let row = (r * COLUMNS + k) * SHIFTS;
                for (var i = 0u; i < SHIFTS; i++) { // unroll
                    sums[row + i] = fma(own, window[k + i], sums[row + i]);
                }
            }
        }
    }

    for (var r = 0u; r < ROWS; r++) { // unroll
        for (var k = 0u; k < COLUMNS; k++) { // unroll
            let own_inside = holds(p.first, a.y + r * STEP_Y, a.x + k * STEP_X);
            for (var i = 0u; i < SHIFTS; i++) { // unroll
                let inside = own_inside && holds(p.second, b.y, b.x + (k + i) * STEP_X);
                let sum = select(0.0, sums[(r * COLUMNS + k) * SHIFTS + i], inside);
                store(s.n, v - r, u + i, corner.y + r * STEP_Y, corner.x + k * STEP_X, sum);
            }
        }
    }
}
