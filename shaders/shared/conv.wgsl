// The operands of a convolution, and the two ends of its GEMM. `op::conv::Gemm` has the terms.
//
// Domain:    rows are those of the grid.
// Constants: KERNEL_H, KERNEL_W, PHASES_Y, PHASES_X; BY_QUADS, whether a step is four channels at one tap, or else the next
//            four of all channels' taps; RAGGED, whether the last quad is short.
// Matches:   `reference::conv`.

const TAPS = KERNEL_H * KERNEL_W;

struct Params {
    piece: Piece,
    src: View,
    weight: View,
    bias: View,
    residual: View,
    update: View, // if UPDATES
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

// What a site's loads share. Not every compiler moves this out of a loop by itself.
struct Sampler {
    // Of the first row that is bound, in the group's first channel.
    index: u32,
    quad_stride: u32,
    // The window's first tap, from that row.
    y: u32,
    x: u32,
}

fn sampler_at(s: Site, tile: u32) -> Sampler {
    let y = p.y.origin + s.y * p.y.stride;
    let x = p.x.origin + s.x * p.x.stride;
    let index = at(p.src, s.n, tile / p.group_tiles * p.group_channels, p.src.row, 0u);
    // NVIDIA's compiler would otherwise multiply again in each turn.
    return Sampler(index, 4u * p.src.plane_stride + hidden_zero(), y - p.src.row, x);
}

// Zeros past the piece's last step.
fn sample_step(first: Sampler, k: u32) -> vec4<f32> {
    if BY_QUADS {
        return sample_quad(first, k);
    }
    return sample_taps(first, k);
}

// One division and one test serve four loads, and nothing waits for them here.
fn sample_quad(first: Sampler, k: u32) -> vec4<f32> {
    let quad = k / TAPS;
    let y = first.y + k % TAPS / KERNEL_W * p.y.dilation;
    let x = first.x + k % TAPS % KERNEL_W * p.x.dilation;
    var samples = vec4(0.0);
    if (y < p.src.rows) & (x < p.src.width) & (k < p.piece.depth + p.piece.depths) {
        var i = first.index + quad * first.quad_stride + (y * p.src.width + x);
        for (var c = 0u; c < 4u; c++) { // unroll
            if !RAGGED | (c == 0u) | (4u * quad + c < p.group_channels) {
                samples[c] = src[i];
            }
            i += p.src.plane_stride;
        }
    }
    return samples;
}

// Taps that fall outside read element 0 and are masked.
fn sample_taps(first: Sampler, k: u32) -> vec4<f32> {
    let depth = 4u * k + vec4(0u, 1u, 2u, 3u);
    let channel = depth / TAPS;
    let y = first.y + depth % TAPS / KERNEL_W * p.y.dilation;
    let x = first.x + depth % KERNEL_W * p.x.dilation;
    let channels = select(0u, p.group_channels, k < p.piece.depth + p.piece.depths);
    let inside = (y < vec4(p.src.rows)) & (x < vec4(p.src.width)) & (channel < vec4(channels));
    let i = select(vec4(0u), first.index + channel * p.src.plane_stride + y * p.src.width + x, inside);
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
