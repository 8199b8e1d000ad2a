// The operands of a correlation, and the register tile that its kernels share.
//
// Output rows STEP_Y apart meet the same row of `second` at neighbouring vertical shifts. So an invocation
// takes one column, one row of `second`, ROWS such output rows and SHIFTS horizontal shifts: ROWS + SHIFTS
// loads feed ROWS * SHIFTS multiply-adds, and neighbouring invocations load and store neighbouring pixels.
//
// Domain:    channel is the vertical shift; depth is the input channel.
// Constants: ROWS, SHIFTS, STEP_Y, STEP_X.
// Matches:   `reference::correlation`, through `op::correlation::Geometry`.

struct Params {
    piece: Piece,
    first: View,
    second: View,
    dst: View,
    // These four are signed; wrapping arithmetic gives the right coordinates.
    origin_y: u32,
    origin_x: u32,
    first_shift_y: u32,
    first_shift_x: u32,
    shifts_x: u32,
    scale: f32,
}

@group(0) @binding(1) var<storage, read> first: array<f32>;
@group(0) @binding(2) var<storage, read> second: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

// How far an invocation's last output row is below its first. Invocations start this far above the piece.
const REACH = (ROWS - 1u) * STEP_Y;

// Stores the sum for output row `y`, vertical shift `v` and horizontal shift `u`, if the piece has it.
fn store(n: u32, v: u32, u: u32, y: u32, x: u32, sum: f32) {
    if v - p.piece.channel >= p.piece.channels || u >= p.shifts_x || !holds(p.dst, y, x) {
        return;
    }
    let i = at(p.dst, n, v * p.shifts_x + u, y, x);
    var start = 0.0;
    if p.piece.depth > 0u {
        start = dst[i];
    }
    dst[i] = fma(sum, p.scale, start);
}
