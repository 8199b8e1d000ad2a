// The sampling operators as lists of bilinear samples. `op::samples` has the terms, and the same arithmetic.
//
// Domain:    batch is the group.
// Constants: RESAMPLE, GRID, DEFORM or ATTENTION; MASKED; NEAREST, BICUBIC; ZEROS, REFLECT, ALIGN_CORNERS; SAMPLES of a unit;
//            SLOPES and GAIN_SLOPES, for the kernel that also reads the image and the output's gradient.

struct Params {
    piece: Piece,
    positions: View,
    gains: View, // if MASKED
    levels: View, // if ATTENTION
    src: View, // if SLOPES
    given: View, // if SLOPES
    dst: View,
    of_gains: View, // if GAIN_SLOPES
    heads: u32,
    channels: u32,
    units: u32,
    height: u32,
    width: u32,
    // The pixels of the output, and its columns.
    plane: u32,
    columns: u32,
    // The units of an output, and those of one level.
    each: u32,
    points: u32,
    kernel_x: u32,
    stride_y: u32,
    stride_x: u32,
    dilation_y: u32,
    dilation_x: u32,
    padding_y: u32,
    padding_x: u32,
}

@group(0) @binding(1) var<storage, read> positions: array<f32>;
@group(0) @binding(2) var<storage, read> gains: array<f32>; // if MASKED
@group(0) @binding(3) var<storage, read> levels: array<f32>; // if ATTENTION

struct Pair {
    pixels: vec2<u32>,
    weights: vec2<f32>,
    slopes: vec2<f32>,
}

struct Sample {
    y: Pair,
    x: Pair,
    gain: f32,
    // In a plane of the output.
    output: u32,
}

fn pair_of(pixels: vec2<f32>, weights: vec2<f32>, slopes: vec2<f32>, size: u32) -> Pair {
    let last = f32(size - 1u);
    let is_inside = (pixels >= vec2(0.0)) & (pixels <= vec2(last));
    let nearest = vec2<u32>(clamp(pixels, vec2(0.0), vec2(last)));
    return Pair(nearest, select(vec2(0.0), weights, is_inside), select(vec2(0.0), slopes, is_inside));
}

// With zeros outside, for a position that moves so fast with its input.
fn zeroed(given: f32, size: u32, speed: f32) -> Pair {
    let position = tamed(given);
    let low = floor(position);
    let fraction = settled(position - low);
    return pair_of(vec2(low, low + 1.0), vec2(1.0 - fraction, fraction), vec2(-speed, speed), size);
}

fn on_flow(position: f32, size: u32) -> Pair {
    let last = f32(size - 1u);
    if NEAREST {
        return zeroed(clamp(floor(position) + f32(position - floor(position) >= 0.5), 0.0, last), size, 0.0);
    }
    return zeroed(clamp(position, 0.0, last), size, f32((position >= 0.0) & (position < last)));
}

// The padded position, and how it moves with the position.
fn padded(position: f32, size: f32) -> vec2<f32> {
    if ZEROS {
        return vec2(position, 1.0);
    }
    var folded = position;
    var direction = 1.0;
    let low = select(-0.5, 0.0, ALIGN_CORNERS);
    let span = size - f32(ALIGN_CORNERS);
    if REFLECT && span > 0.0 {
        let along = exact_remainder(abs(position - low), 2.0 * span);
        folded = min(along, 2.0 * span - along) + low;
        direction = select(-1.0, 1.0, (along < span) == (position > low));
    }
    return vec2(clamp(folded, 0.0, size - 1.0), select(0.0, direction, (folded > 0.0) & (folded < size - 1.0)));
}

// A cubic filter has two pairs, of which this is the first or the second.
fn on_grid(value: f32, pixels: u32, which: u32) -> Pair {
    let size = f32(pixels);
    let speed = 0.5 * (size - f32(ALIGN_CORNERS));
    let moved = settled(value + 1.0);
    let position = tamed(select((settled(moved * size) - 1.0) * 0.5, moved * speed, ALIGN_CORNERS));
    if BICUBIC {
        const A = -0.75;
        let taps = select(vec2(-1.0, 0.0), vec2(1.0, 2.0), which == 1u);
        let t = abs(settled(position - floor(position)) - taps);
        let is_near = t <= vec2(1.0);
        let weights = select(A * (((t - 5.0) * t + 8.0) * t - 4.0), ((A + 2.0) * t - (A + 3.0)) * t * t + 1.0, is_near);
        let slopes = select(A * ((3.0 * t - 10.0) * t + 8.0), (3.0 * (A + 2.0) * t - 2.0 * (A + 3.0)) * t, is_near);
        let both = vec2(padded(settled(floor(position) + taps.x), size).x, padded(settled(floor(position) + taps.y), size).x);
        return pair_of(round(both), weights, slopes * select(speed, -speed, which == 1u), pixels);
    }
    let inside = padded(position, size);
    if NEAREST {
        return zeroed(round(inside.x), pixels, 0.0);
    }
    return zeroed(inside.x, pixels, inside.y * speed);
}

// Where a unit's y and x are among its image's or group's positions, and its gain among the gains.
fn places(group: u32, unit: u32) -> vec3<u32> {
    if RESAMPLE {
        return vec3(p.units + unit, unit, 0u);
    }
    if DEFORM {
        return vec3(2u * unit - unit % p.plane, 2u * unit - unit % p.plane + p.plane, unit);
    }
    let index = select(unit, (unit / p.each * p.heads + group % p.heads) * p.each + unit % p.each, ATTENTION);
    return vec3(2u * index + 1u, 2u * index, index);
}

// The sample's rows are already multiplied by the width.
fn sample_of(group: u32, unit: u32, which: u32) -> Sample {
    let n = group / p.heads;
    let place = places(group, unit);
    let y = positions[at(p.positions, n, 0u, 0u, place.x)];
    let x = positions[at(p.positions, n, 0u, 0u, place.y)];
    var level = vec3(p.height, p.width, 0u);
    let own = level_for(unit / p.each, unit % p.each / p.points);
    level = vec3(own.size.yx, own.start); // if ATTENTION
    var s: Sample;
    s.gain = 1.0;
    s.gain = gains[at(p.gains, n, 0u, 0u, place.z)]; // if MASKED
    s.output = unit / p.each;
    let pixel = vec2(unit % p.plane / p.columns, unit % p.plane % p.columns);
    if RESAMPLE {
        s.y = on_flow(settled(f32(pixel.x) + tamed(y)), p.plane / p.columns);
        s.x = on_flow(settled(f32(pixel.y) + tamed(x)), p.columns);
    } else if GRID {
        s.y = on_grid(y, level.x, which / 2u);
        s.x = on_grid(x, level.y, which % 2u);
    } else if DEFORM {
        let tap = vec2(unit / p.plane / p.kernel_x, unit / p.plane % p.kernel_x);
        let rest = pixel * vec2(p.stride_y, p.stride_x) + tap * vec2(p.dilation_y, p.dilation_x);
        let start = vec2<f32>(vec2<i32>(rest - vec2(p.padding_y, p.padding_x)));
        s.y = zeroed(start.x + y, level.x, 1.0);
        s.x = zeroed(start.y + x, level.y, 1.0);
    } else {
        s.y = zeroed(settled(y * own.scale.y) + settled(own.rest.y), level.x, own.scale.y);
        s.x = zeroed(settled(x * own.scale.x) + settled(own.rest.x), level.y, own.scale.x);
    }
    s.y.pixels = level.z + s.y.pixels * level.y;
    return s;
}

fn corners_of(s: Sample) -> vec4<u32> {
    return s.y.pixels.xxyy + s.x.pixels.xyxy;
}
