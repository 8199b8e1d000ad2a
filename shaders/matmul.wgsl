// Matrix products.
//
// Work:      a workgroup takes ROWS x 64 results, and an invocation 4 x 4 of them, whose columns are 16 apart so that
//            neighbours read and store neighbouring addresses.
// Constants: STAGED, whether 16 steps of depth at a time go through workgroup memory.

const ROWS = THREADS / 4u;
const SLOTS = select(1u, 256u, STAGED);
const_assert !STAGED || THREADS == 256u;

var<workgroup> left_tile: array<vec4<f32>, SLOTS>;
var<workgroup> right_tile: array<vec4<f32>, SLOTS>;

// Four rows of the first matrix at one depth. Beyond the edges, these read the last row or column.
fn left(n: u32, top: u32, k: u32) -> vec4<f32> {
    let rows = min(top + vec4(0u, 1u, 2u, 3u), vec4(p.piece.row + p.piece.rows - 1u));
    let i = at(p.src, n * p.src_batched, 0u, 0u, k) + rows * p.src.width;
    return vec4(src[i.x], src[i.y], src[i.z], src[i.w]);
}

fn right(n: u32, first: u32, k: u32) -> vec4<f32> {
    let i = at(p.second, n * p.second_batched, 0u, k, 0u) + min(first + vec4(0u, 16u, 32u, 48u), vec4(p.dst.width - 1u));
    return vec4(second[i.x], second[i.y], second[i.z], second[i.w]);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = unfold(group_id);
    let strips = div_ceil(p.dst.width, 64u);
    let bands = div_ceil(p.piece.rows, ROWS);
    if group / strips / bands >= p.piece.batches {
        return;
    }
    let n = p.piece.batch + group / strips / bands;
    let top = p.piece.row + group / strips % bands * ROWS + lane / 16u * 4u;
    let first = group % strips * 64u + lane % 16u;
    let depth = p.src.width;

    var sums: mat4x4<f32>;
    if STAGED {
        for (var stage = 0u; stage < depth; stage += 16u) {
            let k = stage + vec2(lane % 16u, lane / 16u);
            left_tile[lane] = select(vec4(0.0), left(n, top, min(k.x, depth - 1u)), k.x < depth);
            right_tile[lane] = select(vec4(0.0), right(n, first, min(k.y, depth - 1u)), k.y < depth);
            workgroupBarrier();
            for (var step = 0u; step < 16u; step++) {
                sums = add_outer(sums, left_tile[lane / 16u * 16u + step], right_tile[step * 16u + lane % 16u]);
            }
            workgroupBarrier();
        }
    } else {
        for (var k = 0u; k < depth; k++) {
            sums = add_outer(sums, left(n, top, k), right(n, first, k));
        }
    }
    // One copy of the store serves all rows. They are selected, since an index would move them to memory.
    for (var y = 0u; y < 4u; y++) {
        let row = select(select(sums[0], sums[1], y == 1u), select(sums[2], sums[3], y == 3u), y >= 2u);
        for (var i = 0u; i < 4u; i++) {
            store_sum(n, top + y, first + 16u * i, lane_of(row, i));
        }
    }
}
