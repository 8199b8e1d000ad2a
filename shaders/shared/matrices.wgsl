// A tile of 64 rows and COLUMNS columns of a matrix product, on a GPU's matrix units.
//
// Work:      four subgroups take a quarter each, as ROW_BLOCKS x COLUMN_BLOCKS matrices of SIDE x SIDE. WGSL cannot fix a
//            subgroup's size, so a workgroup has room for four of the largest, and any further ones only help to load.
// Layout:    a matrix's elements cannot be addressed, so operands and sums pass through workgroup memory. Rows are padded
//            by 16 bytes, which spreads them over its banks.
// Constants: HALF_MATRICES or SINGLE_MATRICES; ROUNDS, whether an operand may be too large for f16.
// Hooks:     `store_sums(group, row, column, sums of four columns)`.

enable wgpu_cooperative_matrix;

alias Element = f32; // if SINGLE_MATRICES
alias Left = coop_mat8x8<f32, A>; // if SINGLE_MATRICES
alias Right = coop_mat8x8<f32, B>; // if SINGLE_MATRICES
alias Sums = coop_mat8x8<f32, C>; // if SINGLE_MATRICES
alias Element = f16; // if HALF_MATRICES
alias Left = coop_mat16x16<f16, A>; // if HALF_MATRICES
alias Right = coop_mat16x16<f16, B>; // if HALF_MATRICES
alias Sums = coop_mat16x16<f32, C>; // if HALF_MATRICES

// The depth that is in workgroup memory at a time.
const DEPTH = 2u * SIDE;
const COLUMNS = 2u * COLUMN_BLOCKS * SIDE;
const LEFT_PITCH = DEPTH + SIDE / 2u;
const RIGHT_PITCH = COLUMNS + SIDE / 2u;
const SUM_PITCH = 2u * SIDE + 4u;

var<workgroup> left_tile: array<Element, 64u * LEFT_PITCH>;
var<workgroup> right_tile: array<Element, DEPTH * RIGHT_PITCH>;
var<workgroup> sum_tile: array<f32, 64u * SUM_PITCH>;

// By column block, and then by row block.
var<private> tile_sums: array<Sums, COLUMN_BLOCKS * ROW_BLOCKS>;

// The size of the largest finite operand. It is held against f16's range once, at the end.
var<private> largest: u32;

fn element_of(x: f32) -> Element {
    largest = max(largest, select(0u, size_of(x), is_finite(x))); // if ROUNDS
    return Element(x);
}

// One row at four depths.
fn share_left(row: u32, k: u32, values: vec4<f32>) {
    for (var i = 0u; i < 4u; i++) { // unroll
        left_tile[row * LEFT_PITCH + k + i] = element_of(values[i]);
    }
}

// Four columns at one depth.
fn share_right(k: u32, column: u32, values: vec4<f32>) {
    for (var i = 0u; i < 4u; i++) { // unroll
        right_tile[k * RIGHT_PITCH + column + i] = element_of(values[i]);
    }
}

fn multiply_quarter(quarter: u32) {
    let top = quarter % 2u * (32u * LEFT_PITCH);
    let first_column = quarter / 2u * (COLUMNS / 2u);
    for (var k = 0u; k < 2u; k++) { // unroll
        var lefts: array<Left, ROW_BLOCKS>;
        for (var r = 0u; r < ROW_BLOCKS; r++) { // unroll
            lefts[r] = coopLoadT<Left>(&left_tile[top + (r * LEFT_PITCH + k) * SIDE], LEFT_PITCH);
        }
        for (var c = 0u; c < COLUMN_BLOCKS; c++) { // unroll
            let right = coopLoadT<Right>(&right_tile[first_column + (k * RIGHT_PITCH + c) * SIDE], RIGHT_PITCH);
            for (var r = 0u; r < ROW_BLOCKS; r++) { // unroll
                tile_sums[c * ROW_BLOCKS + r] = coopMultiplyAdd(lefts[r], right, tile_sums[c * ROW_BLOCKS + r]);
            }
        }
    }
}

// Adds the product of what has been shared before the last barrier, and ends with another.
fn multiply_tiles(subgroup: u32) {
    if subgroup < 4u {
        multiply_quarter(subgroup % 4u);
    }
    workgroupBarrier();
}

// Shares the first block of columns, and moves the others up. An index that varied would move the sums to memory.
fn share_sums(quarter: u32) {
    let corner = quarter % 2u * (32u * SUM_PITCH) + quarter / 2u * SIDE;
    for (var r = 0u; r < ROW_BLOCKS; r++) { // unroll
        coopStoreT(tile_sums[r], &sum_tile[corner + r * SIDE * SUM_PITCH], SUM_PITCH);
        for (var c = 0u; c < COLUMN_BLOCKS; c++) { // unroll
            tile_sums[c * ROW_BLOCKS + r] = tile_sums[min(c + 1u, COLUMN_BLOCKS - 1u) * ROW_BLOCKS + r];
        }
    }
}

fn store_tile(group: u32, lane: u32, subgroup: u32) {
    _ = narrowed(bitcast<f32>(largest)); // if ROUNDS
    for (var block = 0u; block < COLUMN_BLOCKS; block++) {
        if subgroup < 4u {
            share_sums(subgroup % 4u);
        }
        workgroupBarrier();
        for (var j = lane / 64u * 4u; j < 2u * SIDE; j += THREADS / 16u) {
            let i = lane % 64u * SUM_PITCH + j;
            let column = j / SIDE * (COLUMNS / 2u) + block * SIDE + j % SIDE;
            store_sums(group, lane % 64u, column, vec4(sum_tile[i], sum_tile[i + 1u], sum_tile[i + 2u], sum_tile[i + 3u]));
        }
        workgroupBarrier();
    }
}
