// Scaled dot-product attention: softmax(scale * queries @ keys^T + masks) @ values, with no scores in memory.
//
// Work:      a workgroup takes 64 queries and 32 * QUADS channels of the result through all keys, 32 at a time. It keeps each
//            query's largest score so far, and scales the sums down when that rises. Eight neighbouring invocations share
//            four queries, and each takes every eighth key and channel.
// Domain:    batch is the first two axes of `op::fused::Attention::batch`, channel is the third, and row is the query.
// Layout:    each operand is a column of elements, in which its `Steps` find a matrix.
// Constants: QUADS; FIRST_MASK and SECOND_MASK.
// Matches:   `reference::fused`.

struct Steps {
    @align(16) start: u32,
    outer: u32,
    middle: u32,
    inner: u32,
    row: u32,
    column: u32,
    // Rows that are queries end with the piece.
    rows: u32,
    columns: u32,
}

struct Params {
    piece: Piece,
    queries: View,
    keys: View,
    values: View,
    first_mask: View, // if FIRST_MASK
    second_mask: View, // if SECOND_MASK
    dst: View,
    in_queries: Steps,
    in_keys: Steps,
    in_values: Steps,
    in_first_mask: Steps, // if FIRST_MASK
    in_second_mask: Steps, // if SECOND_MASK
    in_dst: Steps,
    middle: u32,
    scale: f32,
    fills: u32,
    zero_if_masked: u32,
    zero_if_spoiled: u32,
}

@group(0) @binding(1) var<storage, read> queries: array<f32>;
@group(0) @binding(2) var<storage, read> keys: array<f32>;
@group(0) @binding(3) var<storage, read> values: array<f32>;
@group(0) @binding(4) var<storage, read_write> dst: array<f32>;
@group(0) @binding(5) var<storage, read> first_mask: array<f32>; // if FIRST_MASK
@group(0) @binding(6) var<storage, read> second_mask: array<f32>; // if SECOND_MASK

const_assert THREADS == 128u;
const EIGHTHS = vec4(0u, 8u, 16u, 24u);
// One more than a stage's depth, which spreads the keys over the banks of workgroup memory.
const KEY_PITCH = 17u;

// Quads of queries at 16 depths, and later quads of channels for 32 keys.
var<workgroup> wide_tile: array<vec4<f32>, 256>;
// Quads of keys at 16 depths, and later one quad from each invocation.
var<workgroup> narrow_tile: array<vec4<f32>, 8u * KEY_PITCH>;
// Quads of queries for 32 keys.
var<workgroup> weight_tile: array<vec4<f32>, 512>;

// The matrix of the batch that this workgroup has.
var<private> in_batch: vec3<u32>;

// Beyond the edges, these are the last row or column.
fn places(view: View, steps: Steps, rows: vec4<u32>, columns: vec4<u32>) -> vec4<u32> {
    let corner = view.base + steps.start + in_batch.x * steps.outer + in_batch.y * steps.middle + in_batch.z * steps.inner;
    return corner + min(rows, vec4(steps.rows - 1u)) * steps.row + min(columns, vec4(steps.columns - 1u)) * steps.column;
}

fn four_queries(top: u32, quad: u32) -> vec4<u32> {
    return top + 4u * quad + vec4(0u, 1u, 2u, 3u);
}

// The products of this invocation's four keys, each with its four queries.
fn products(lane: u32, top: u32, first_key: u32) -> mat4x4<f32> {
    var sums: mat4x4<f32>;
    for (var stage = 0u; stage < p.in_keys.columns; stage += 16u) {
        let k = stage + lane % 16u;
        // Written out, this would keep eight addresses in registers.
        for (var item = lane; item < 256u; item += THREADS) {
            let i = places(p.queries, p.in_queries, four_queries(top, item / 16u), vec4(k));
            wide_tile[item] = vec4(queries[i.x], queries[i.y], queries[i.z], queries[i.w]);
        }
        let i = places(p.keys, p.in_keys, first_key + lane / 16u + EIGHTHS, vec4(k));
        narrow_tile[lane / 16u * KEY_PITCH + lane % 16u] = vec4(keys[i.x], keys[i.y], keys[i.z], keys[i.w]);
        workgroupBarrier();
        let steps = min(p.in_keys.columns - stage, 16u);
        for (var step = 0u; step < steps; step++) {
            sums = add_outer(sums, narrow_tile[lane % 8u * KEY_PITCH + step], wide_tile[lane / 8u * 16u + step]);
        }
        workgroupBarrier();
    }
    return sums;
}

fn masked(scores: vec4<f32>, mask: vec4<f32>, is_last: bool) -> vec4<f32> {
    let is_filled = vec4(size_of(mask.x), size_of(mask.y), size_of(mask.z), size_of(mask.w)) != vec4(0u);
    return select(scores + mask, select(scores, mask, is_filled), is_last & (p.fills != 0u));
}

// A key beyond the last is masked.
fn scores_of(product: vec4<f32>, rows: vec4<u32>, key: u32) -> vec4<f32> {
    var scores = product * p.scale;
    let i = places(p.first_mask, p.in_first_mask, rows, vec4(key)); // if FIRST_MASK
    scores = masked(scores, vec4(first_mask[i.x], first_mask[i.y], first_mask[i.z], first_mask[i.w]), !SECOND_MASK); // if FIRST_MASK
    let j = places(p.second_mask, p.in_second_mask, rows, vec4(key)); // if SECOND_MASK
    scores = masked(scores, vec4(second_mask[j.x], second_mask[j.y], second_mask[j.z], second_mask[j.w]), true); // if SECOND_MASK
    return select(vec4(from_bits(SIGN_BIT | INFINITE_BITS)), scores, key < p.in_keys.rows);
}

fn weights_of(s: vec4<f32>, largest: vec4<f32>) -> vec4<f32> {
    return vec4(weight_of(s.x, largest.x), weight_of(s.y, largest.y), weight_of(s.z, largest.z), weight_of(s.w, largest.w));
}

// Gives each of eight neighbours the sum of their values, or the largest.
fn across(lane: u32, own: vec4<f32>, takes_largest: bool) -> vec4<f32> {
    narrow_tile[lane] = own;
    workgroupBarrier();
    // Written out, this loop would load all eight into registers at once.
    var result = narrow_tile[lane & ~7u];
    for (var i = (lane & ~7u) + 1u; i < (lane | 7u) + 1u; i++) {
        let other = narrow_tile[i];
        result = select(result + other, max(result, other), takes_largest);
    }
    return result;
}

// Adds up to 32 keys' values to four of this invocation's channels, each for its four queries.
fn add_values(before: mat4x4<f32>, lane: u32, first_key: u32, first_channel: u32) -> mat4x4<f32> {
    for (var item = lane; item < 256u; item += THREADS) {
        let i = places(p.values, p.in_values, vec4(first_key + item / 8u), first_channel + item % 8u + EIGHTHS);
        wide_tile[item] = vec4(values[i.x], values[i.y], values[i.z], values[i.w]);
    }
    workgroupBarrier();
    var sums = before;
    let count = min(p.in_values.rows - first_key, 32u);
    for (var key = 0u; key < count; key++) {
        sums = add_outer(sums, wide_tile[key * 8u + lane % 8u], weight_tile[lane / 8u * 32u + key]);
    }
    workgroupBarrier();
    return sums;
}

fn store_channel(rows: vec4<u32>, channel: u32, results: vec4<f32>) {
    let at_rows = places(p.dst, p.in_dst, rows, vec4(channel));
    for (var i = 0u; i < 4u; i++) { // unroll
        if (rows[i] < p.in_dst.rows) & (channel < p.in_dst.columns) {
            dst[at_rows[i]] = results[i];
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let bands = div_ceil(p.piece.rows, 64u);
    let strips = div_ceil(p.in_dst.columns, 32u * QUADS);
    let group = unfold(group_id);
    let index = group / bands / strips;
    if index / p.piece.channels >= p.piece.batches {
        return;
    }
    let n = p.piece.batch + index / p.piece.channels;
    in_batch = vec3(n / p.middle, n % p.middle, p.piece.channel + index % p.piece.channels);
    let top = p.piece.row + group % bands * 64u;
    let left = group / bands % strips * 32u * QUADS;
    let rows = four_queries(top, lane / 8u);

    // The lanes of each vector are the queries. The total is that of this invocation's keys alone.
    var largest = vec4(LOWEST);
    var total = vec4(0.0);
    var sums: array<mat4x4<f32>, QUADS>;
    for (var first_key = 0u; first_key < p.in_keys.rows; first_key += 32u) {
        var scores = products(lane, top, first_key);
        var best = largest;
        for (var k = 0u; k < 4u; k++) { // unroll
            let s = scores_of(scores[k], rows, first_key + lane % 8u + 8u * k);
            scores[k] = s;
            best = max(best, vec4(candidate(s.x), candidate(s.y), candidate(s.z), candidate(s.w)));
        }
        best = across(lane, best, true);
        let fading = weights_of(largest, best);
        largest = best;
        total *= fading;
        for (var k = 0u; k < 4u; k++) { // unroll
            let s = scores[k];
            let w = weights_of(s, largest);
            total += vec4(term_of(s.x, w.x), term_of(s.y, w.y), term_of(s.z, w.z), term_of(s.w, w.w));
            weight_tile[lane / 8u * 32u + lane % 8u + 8u * k] = w;
        }
        for (var q = 0u; q < QUADS; q++) { // unroll
            let faded = mat4x4(sums[q][0] * fading, sums[q][1] * fading, sums[q][2] * fading, sums[q][3] * fading);
            sums[q] = add_values(faded, lane, first_key, left + 32u * q);
        }
    }

    total = across(lane, total, false);
    let inverse = vec4(inverse_of(total.x), inverse_of(total.y), inverse_of(total.z), inverse_of(total.w));
    for (var q = 0u; q < QUADS; q++) { // unroll
        for (var c = 0u; c < 4u; c++) { // unroll
            store_channel(rows, left + 32u * q + 8u * c + lane % 8u, sums[q][c] * inverse);
        }
    }
}
