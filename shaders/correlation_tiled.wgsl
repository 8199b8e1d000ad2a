// Correlation of single pixels at stride 1, staged through workgroup memory.
//
// Work:      a workgroup is WIDTH columns by LINES rows of `second` (STEP_Y apart) by GROUPS groups of
//            SHIFTS horizontal shifts. It stages STAGE quads of channels of both images at a time; the
//            next stage's loads are in flight while this one is multiplied.
// Constants: WIDTH, LINES, GROUPS, STAGE.
// Cost:      bound by workgroup memory's bandwidth when deep, and by writing the output when shallow.

const A_SLOTS = (LINES + ROWS - 1u) * WIDTH;
const B_WIDTH = WIDTH + (GROUPS * SHIFTS - 1u) * STEP_X;
const B_SLOTS = LINES * B_WIDTH;
const A_LOADS = (STAGE * A_SLOTS + THREADS - 1u) / THREADS;
const B_LOADS = (STAGE * B_SLOTS + THREADS - 1u) / THREADS;
const_assert THREADS == WIDTH * LINES * GROUPS;

var<workgroup> a_tile: array<vec4<f32>, STAGE * A_SLOTS>;
var<workgroup> b_tile: array<vec4<f32>, STAGE * B_SLOTS>;

// The four loads that fill one slot of a tile. Those that fall outside read element 0 and are masked.
struct Fetch {
    index: vec4<u32>,
    inside: vec4<bool>,
}

fn fetch(view: View, n: u32, channel: u32, corner: vec2<u32>, slot: u32, width: u32, slots: u32) -> Fetch {
    let y = corner.y + slot % slots / width * STEP_Y;
    let x = corner.x + slot % width;
    let channels = channel + slot / slots * 4u + vec4(0u, 1u, 2u, 3u);
    let end = select(0u, p.piece.depth + p.piece.depths, holds(view, y, x) && slot < STAGE * slots);
    let inside = channels < vec4(end);
    return Fetch(select(vec4(0u), channels * view.plane_stride + at(view, n, 0u, y, x), inside), inside);
}

fn load_a(n: u32, channel: u32, corner: vec2<u32>, slot: u32) -> vec4<f32> {
    let f = fetch(p.first, n, channel, corner, slot, WIDTH, A_SLOTS);
    return select(vec4(0.0), vec4(first[f.index.x], first[f.index.y], first[f.index.z], first[f.index.w]), f.inside);
}

fn load_b(n: u32, channel: u32, corner: vec2<u32>, slot: u32) -> vec4<f32> {
    let f = fetch(p.second, n, channel, corner, slot, B_WIDTH, B_SLOTS);
    return select(vec4(0.0), vec4(second[f.index.x], second[f.index.y], second[f.index.z], second[f.index.w]), f.inside);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    // Workgroups that share pixels are numbered together, to meet in the cache.
    var rest = unfold(group_id);
    let across = div_ceil(p.shifts_x, GROUPS * SHIFTS);
    let u = rest % across * GROUPS * SHIFTS;
    rest /= across;
    let down = div_ceil(p.piece.channels, ROWS);
    let v = p.piece.channel + rest % down * ROWS + ROWS - 1u;
    rest /= down;
    let columns = div_ceil(p.dst.width, WIDTH);
    let left = rest % columns * WIDTH;
    rest /= columns;
    let bands = STEP_Y * div_ceil(p.piece.rows + REACH, STEP_Y * LINES);
    let top = p.piece.row - REACH + rest % bands / STEP_Y * STEP_Y * LINES + rest % STEP_Y;
    rest /= bands;
    if rest >= p.piece.batches {
        return;
    }
    let n = p.piece.batch + rest;

    let a_corner = vec2(p.origin_x + left, p.origin_y + top);
    let b_corner = a_corner + vec2(p.first_shift_x + u * STEP_X, p.first_shift_y + v * STEP_Y);
    let column = lane % WIDTH;
    let line = lane / WIDTH % LINES;
    let shift = lane / (WIDTH * LINES) * SHIFTS;

    // Where `second` is all padding, there is nothing to multiply.
    let b_top = i32(b_corner.y - p.second.row);
    let padding = b_top >= i32(p.second.rows) || b_top + i32((LINES - 1u) * STEP_Y) < 0;
    let end = p.piece.depth + select(p.piece.depths, 0u, padding);

    var sums: array<f32, ROWS * SHIFTS>;
    var a_next: array<vec4<f32>, A_LOADS>;
    var b_next: array<vec4<f32>, B_LOADS>;
    for (var i = 0u; i < A_LOADS; i++) {
        a_next[i] = load_a(n, p.piece.depth, a_corner, i * THREADS + lane);
    }
    for (var i = 0u; i < B_LOADS; i++) {
        b_next[i] = load_b(n, p.piece.depth, b_corner, i * THREADS + lane);
    }
    for (var c = p.piece.depth; c < end; c += 4u * STAGE) {
        for (var i = 0u; i < A_LOADS; i++) {
            let slot = i * THREADS + lane;
            if slot < STAGE * A_SLOTS {
                a_tile[slot] = a_next[i];
            }
            a_next[i] = load_a(n, c + 4u * STAGE, a_corner, slot);
        }
        for (var i = 0u; i < B_LOADS; i++) {
            let slot = i * THREADS + lane;
            if slot < STAGE * B_SLOTS {
                b_tile[slot] = b_next[i];
            }
            b_next[i] = load_b(n, c + 4u * STAGE, b_corner, slot);
        }
        workgroupBarrier();

        for (var quad = 0u; quad < STAGE; quad++) {
            var a: array<vec4<f32>, ROWS>;
            for (var r = 0u; r < ROWS; r++) {
                a[r] = a_tile[quad * A_SLOTS + (line + r) * WIDTH + column];
            }
            for (var i = 0u; i < SHIFTS; i++) {
                let b = b_tile[quad * B_SLOTS + line * B_WIDTH + column + (shift + i) * STEP_X];
                for (var r = 0u; r < ROWS; r++) {
                    let half = fma(a[r].y, b.y, fma(a[r].x, b.x, sums[r * SHIFTS + i]));
                    sums[r * SHIFTS + i] = fma(a[r].w, b.w, fma(a[r].z, b.z, half));
                }
            }
        }
        workgroupBarrier();
    }

    for (var r = 0u; r < ROWS; r++) {
        for (var i = 0u; i < SHIFTS; i++) {
            store(n, v - r, u + shift + i, top + (line + r) * STEP_Y, left + column, sums[r * SHIFTS + i]);
        }
    }
}
