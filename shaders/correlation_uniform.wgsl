// Correlation of single pixels at stride 1, in which a whole workgroup reads the same pixels of `first`.
//
// Work:      a workgroup takes ROWS by COLUMNS pixels of `first`, a step apart, and LINES rows of the window that they
//            meet in `second`. An invocation takes RUN pixels of one row, LANES apart, and multiplies each by all of the
//            workgroup's. Pairs beyond the shifts are dropped.
// Constants: COLUMNS, LANES, RUN.
// Cost:      it wastes arithmetic and scatters its stores, so it is for software drivers. There a load that differs
//            between invocations takes ten times as long as one that does not.

const LINES = THREADS / LANES;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    var rest = unfold(id.group);
    let across = div_ceil(p.shifts_x + COLUMNS - 1u, LANES * RUN);
    let u = rest % across * LANES * RUN + id.lane % LANES;
    rest /= across;
    let down = div_ceil(p.piece.channels + ROWS - 1u, LINES);
    let line = rest % down * LINES + id.lane / LANES;
    rest /= down;
    let strips = STEP_X * div_ceil(p.dst.width, STEP_X * COLUMNS);
    let left = rest % strips / STEP_X * STEP_X * COLUMNS + rest % STEP_X;
    rest /= strips;
    let bands = STEP_Y * div_ceil(p.piece.rows, STEP_Y * ROWS);
    let top = p.piece.row + rest % bands / STEP_Y * STEP_Y * ROWS + rest % STEP_Y;
    rest /= bands;
    if rest >= p.piece.batches || line >= p.piece.channels + ROWS - 1u {
        return;
    }
    let n = p.piece.batch + rest;
    let v = p.piece.channel + line;
    let a = vec2(p.origin_x + left, p.origin_y + top);
    let b = a + vec2(p.first_shift_x + u * STEP_X, p.first_shift_y + v * STEP_Y);

    // A pixel outside the image is read from wherever its index leads within the binding. Its sums are masked.
    let lasts = vec2(arrayLength(&first), arrayLength(&second)) - 1u;
    let corners = vec2(at(p.first, n, 0u, a.y, a.x), at(p.second, n, 0u, b.y, b.x));
    let pitches = vec2(p.first.plane_stride, p.second.plane_stride);
    let row_pitch = STEP_Y * p.first.width;
    let end = p.piece.depth + p.piece.depths;
    var sums: array<f32, ROWS * COLUMNS * RUN>;
    if holds(p.second, b.y, 0u) {
        for (var c = p.piece.depth; c < end; c++) {
            let index = corners + c * pitches;
            var own: array<f32, RUN>;
            for (var i = 0u; i < RUN; i++) { // unroll
                own[i] = second[min(index.y + i * LANES * STEP_X, lasts.y)];
            }
            for (var r = 0u; r < ROWS; r++) { // unroll
                for (var k = 0u; k < COLUMNS; k++) { // unroll
                    let value = first[min(index.x + r * row_pitch + k * STEP_X, lasts.x)];
                    let row = (r * COLUMNS + k) * RUN;
                    for (var i = 0u; i < RUN; i++) { // unroll
                        sums[row + i] = fma(own[i], value, sums[row + i]);
                    }
                }
            }
        }
    }

    for (var r = 0u; r < ROWS; r++) { // unroll
        for (var k = 0u; k < COLUMNS; k++) { // unroll
            let is_inside = holds(p.first, a.y + r * STEP_Y, a.x + k * STEP_X);
            for (var i = 0u; i < RUN; i++) { // unroll
                let inside = is_inside && holds(p.second, b.y, b.x + i * LANES * STEP_X);
                let sum = select(0.0, sums[(r * COLUMNS + k) * RUN + i], inside);
                store(n, v - r, u + i * LANES - k, top + r * STEP_Y, left + k * STEP_X, sum);
            }
        }
    }
}
