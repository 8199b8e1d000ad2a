// The operands of a convolution, and the two ends of its GEMM. `op::conv::Gemm` has the terms.
//
// Domain:    rows are those of the grid.
// Constants: KERNEL_H, KERNEL_W, PHASES_Y, PHASES_X.
// Matches:   `reference::conv`.

const TAPS = KERNEL_H * KERNEL_W;

struct Params {
    piece: Piece,
    src: View,
    weight: View,
    bias: View,
    residual: View,
    dst: View,
    y: Axis,
    x: Axis,
    activation: Activation,
    after: Activation,
    has_residual: u32,
    grid_width: u32,
    group_channels: u32,
    group_tiles: u32,
    group_outputs: u32,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read> weight: array<vec4<f32>>;

// Taps that fall outside read element 0 and are masked.
fn sample_step(s: Site, tile: u32, k: u32) -> vec4<f32> {
    let depth = 4u * k + vec4(0u, 1u, 2u, 3u);
    let channel = depth / TAPS;
    let y = p.y.origin + s.y * p.y.stride + depth % TAPS / KERNEL_W * p.y.dilation;
    let x = p.x.origin + s.x * p.x.stride + depth % KERNEL_W * p.x.dilation;
    let inside = (y - p.src.row < vec4(p.src.rows)) & (x < vec4(p.src.width)) & (channel < vec4(p.group_channels));
    let first = at(p.src, s.n, tile / p.group_tiles * p.group_channels, 0u, 0u);
    let i = select(vec4(0u), first + channel * p.src.plane_stride + y * p.src.width + x, inside);
    return select(vec4(0.0), vec4(src[i.x], src[i.y], src[i.z], src[i.w]), inside);
}

fn store_result(s: Site, tile: u32, result_in_tile: u32, sum: f32) {
    let result = tile % p.group_tiles * TILE_QUADS * 4u + result_in_tile;
    let in_group = result / (PHASES_Y * PHASES_X);
    let y = s.y * PHASES_Y + result / PHASES_X % PHASES_Y - p.y.crop;
    let x = s.x * PHASES_X + result % PHASES_X - p.x.crop;
    if in_group >= p.group_outputs || !holds(p.dst, y, x) {
        return;
    }
    let channel = tile / p.group_tiles * p.group_outputs + in_group;
    let i = at(p.dst, s.n, channel, y, x);
    var value = sum;
    if p.piece.depth > 0u {
        value += dst[i];
    }
    if p.piece.depth + p.piece.depths == p.weight.height {
        value = finish(value, s.n, channel, y, x);
    }
    dst[i] = value;
}
