// PyTorch's grid_sample, in two dimensions.
//
// Work:      one invocation per output pixel and CHANNELS channels, which share one set of taps.
// Constants: NEAREST, BICUBIC (else bilinear); ZEROS, REFLECT (else border); ALIGN_CORNERS; CHANNELS.
// Cost:      memory-bound.
// Matches:   `reference::warp::grid_sample`.

struct Params {
    piece: Piece,
    src: View,
    grid: View,
    dst: View,
}

@group(0) @binding(1) var<storage, read> src: array<f32>;
@group(0) @binding(2) var<storage, read> grid: array<f32>;
@group(0) @binding(3) var<storage, read_write> dst: array<f32>;

const HUGE = 1e9;

// The clamp also stops a compiler from fusing the product into the subtraction, which would round
// differently and move ties to another pixel.
fn unnormalise(g: f32, size: f32) -> f32 {
    if ALIGN_CORNERS {
        return settled(g + 1.0) * 0.5 * (size - 1.0);
    }
    return (clamp(settled(g + 1.0) * size, -HUGE, HUGE) - 1.0) * 0.5;
}

fn pad(position: vec4<f32>, size: f32) -> vec4<f32> {
    if ZEROS {
        return clamp(position, vec4(-2.0), vec4(size + 1.0));
    }
    var folded = position;
    if REFLECT {
        let low = select(-0.5, 0.0, ALIGN_CORNERS);
        let period = 2.0 * max(size - f32(ALIGN_CORNERS), 1.0);
        let distance = abs(position - low);
        folded = abs(distance - period * round(distance / period)) + low;
    }
    return clamp(folded, vec4(0.0), vec4(size - 1.0));
}

// The nearest pixels, ties to even. Those outside the image come out as `size` or more.
fn pixels(position: vec4<f32>, size: u32) -> vec4<u32> {
    return vec4<u32>(vec4<i32>(round(pad(position, f32(size)))));
}

// Four taps along one axis.
struct Cubic {
    pixels: vec4<u32>,
    weights: vec4<f32>,
}

fn cubic(position: f32, size: u32) -> Cubic {
    const A = -0.75;
    let steps = vec4(-1.0, 0.0, 1.0, 2.0);
    // The clamp stops a compiler from adding `steps` to a huge floor first, which would lose them.
    let t = abs(clamp(position - floor(position), 0.0, 1.0) - steps);
    let near = ((A + 2.0) * t - (A + 3.0)) * t * t + 1.0;
    let far = A * (((t - 5.0) * t + 8.0) * t - 4.0);
    let index = pixels(floor(position) + steps, size);
    return Cubic(min(index, vec4(size - 1u)), select(vec4(0.0), vec4(far.x, near.yz, far.w), index < vec4(size)));
}

fn cubic_row(row: u32, across: Cubic) -> f32 {
    let i = across.pixels + row;
    return blend(vec4(src[i.x], src[i.y], src[i.z], src[i.w]), across.weights);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let s = locate(id, p.dst.width, div_ceil(p.piece.channels, CHANNELS));
    if !s.live {
        return;
    }
    let size = vec2(p.src.width, p.src.height);
    let extent = vec2<f32>(size);
    let g = at(p.grid, s.n, 0u, s.y, 2u * s.x);
    let given = vec2(grid[g], grid[g + 1u]);
    let x = unnormalise(tamed(given.x), extent.x);
    let y = unnormalise(tamed(given.y), extent.y);
    let is_spoiled = (BICUBIC || (ZEROS && !NEAREST)) && is_wild(given);

    // The constants leave only one of these three in use.
    let pixel = vec2(pixels(vec4(x), size.x).x, pixels(vec4(y), size.y).x);
    let taps = corners(vec2(pad(vec4(x), extent.x).x, pad(vec4(y), extent.y).x), size, size.x);
    let across = cubic(x, size.x);
    let down = cubic(y, size.y);

    let first = p.piece.channel + s.block * CHANNELS;
    for (var c = first; c < min(first + CHANNELS, p.piece.channel + p.piece.channels); c++) {
        var value = 0.0;
        if NEAREST {
            if all(pixel < size) {
                value = src[at(p.src, s.n, c, pixel.y, pixel.x)];
            }
        } else if BICUBIC {
            let rows = down.pixels * size.x + at(p.src, s.n, c, 0u, 0u);
            let top = vec2(cubic_row(rows.x, across), cubic_row(rows.y, across));
            let bottom = vec2(cubic_row(rows.z, across), cubic_row(rows.w, across));
            value = blend(vec4(top, bottom), down.weights);
        } else {
            value = sample_plane(s.n, c, taps);
        }
        dst[at(p.dst, s.n, c, s.y, s.x)] = nan_if(is_spoiled, value);
    }
}
