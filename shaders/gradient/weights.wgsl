// The gradient of a convolution's weight: a matrix product whose depth is the pixels.
//
// Domain:    batch is the part, channel the group, row the output channel, and depth the line within the part.
// Work:      a workgroup takes ROWS outputs by 64 taps of channels, and an invocation 4 x 4 of them.
// Constants: STAGED, whether 16 pixels at a time go through workgroup memory.
// Matches:   `reference::gradient::weights`.

struct Params {
    piece: Piece,
    src: View,
    given: View,
    dst: View,
    group_channels: u32,
    part_lines: u32,
    all_lines: u32,
    kernel_y: u32,
    kernel_x: u32,
    stride_y: u32,
    stride_x: u32,
    dilation_y: u32,
    dilation_x: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read> given: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

const ROWS = THREADS / 4u;
const SLOTS = select(1u, 256u, STAGED);
const_assert !STAGED || THREADS == 256u;

var<workgroup> given_tile: array<vec4<f32>, SLOTS>;
var<workgroup> image_tile: array<vec4<f32>, SLOTS>;

// Where four columns of the result read, from a window's corner. Beyond the edge, they repeat the last one.
fn taps_from(first: u32, group: u32) -> vec4<u32> {
    let columns = min(first + vec4(0u, 1u, 2u, 3u), vec4(p.dst.width - 1u));
    let rows = columns / p.kernel_x;
    let planes = group * p.group_channels + rows / p.kernel_y;
    return planes * p.src.plane_stride + rows % p.kernel_y * p.dilation_y * p.src.width + columns % p.kernel_x * p.dilation_x;
}

fn given_at(line: u32, x: u32, planes: vec4<u32>) -> vec4<f32> {
    let i = at(p.given, line / p.given.height, 0u, line % p.given.height, x) + planes;
    return vec4(given[i.x], given[i.y], given[i.z], given[i.w]);
}

fn image_at(line: u32, x: u32, taps: vec4<u32>) -> vec4<f32> {
    let i = at(p.src, line / p.given.height, 0u, line % p.given.height * p.stride_y, x * p.stride_x) + taps;
    return vec4(src[i.x], src[i.y], src[i.z], src[i.w]);
}

fn store_row(part: u32, group: u32, row: u32, first: u32, sums: vec4<f32>) {
    for (var i = 0u; i < 4u; i++) {
        if row < p.piece.row + p.piece.rows && first + i < p.dst.width {
            let index = at(p.dst, part, group, row, first + i);
            var value = lane_of(sums, i);
            if p.piece.depth > 0u {
                value += dst[index];
            }
            dst[index] = value;
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group_id: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let strips = div_ceil(p.dst.width, 64u);
    let bands = div_ceil(p.piece.rows, ROWS);
    let tile = unfold(group_id);
    let matrix = tile / strips / bands;
    if matrix / p.piece.channels >= p.piece.batches {
        return;
    }
    let part = p.piece.batch + matrix / p.piece.channels;
    let group = p.piece.channel + matrix % p.piece.channels;
    let top = p.piece.row + tile / strips % bands * ROWS + lane / 16u * 4u;
    let left = tile % strips * 64u;
    let rows = min(top + vec4(0u, 1u, 2u, 3u), vec4(p.piece.row + p.piece.rows - 1u));
    let planes = (group * p.dst.height + rows) * p.given.plane_stride;
    let start = min(part * p.part_lines + p.piece.depth, p.all_lines);
    let end = min(start + p.piece.depths, p.all_lines);

    var sums: mat4x4<f32>;
    if STAGED {
        // Neighbours fetch neighbouring pixels.
        let taps = taps_from(left + lane / 16u * 4u, group);
        let pixels = (end - start) * p.given.width;
        for (var stage = 0u; stage < pixels; stage += 16u) {
            let is_inside = stage + lane % 16u < pixels;
            let pixel = min(stage + lane % 16u, pixels - 1u);
            let line = start + pixel / p.given.width;
            given_tile[lane] = select(vec4(0.0), given_at(line, pixel % p.given.width, planes), is_inside);
            image_tile[lane % 16u * 16u + lane / 16u] = select(vec4(0.0), image_at(line, pixel % p.given.width, taps), is_inside);
            workgroupBarrier();
            for (var step = 0u; step < 16u; step++) {
                sums = add_outer(sums, given_tile[lane / 16u * 16u + step], image_tile[step * 16u + lane % 16u]);
            }
            workgroupBarrier();
        }
    } else {
        let taps = taps_from(left + lane % 16u * 4u, group);
        for (var line = start; line < end; line++) {
            for (var x = 0u; x < p.given.width; x++) {
                sums = add_outer(sums, given_at(line, x, planes), image_at(line, x, taps));
            }
        }
    }
    let first = left + lane % 16u * 4u;
    store_row(part, group, top, first, sums[0]);
    store_row(part, group, top + 1u, first, sums[1]);
    store_row(part, group, top + 2u, first, sums[2]);
    store_row(part, group, top + 3u, first, sums[3]);
}
