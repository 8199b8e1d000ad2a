// NaN and infinity, by their bits.
//
// WGSL lets a compiler assume that there are neither, and Metal's does. Sums and products pass them on all the same, but
// a comparison, `min`, `max`, `clamp` or a built-in function may give anything.

const SIGN_BIT = 0x80000000u;
const SIZE_BITS = 0x7fffffffu;
const ONE_BITS = 0x3f800000u;
const INFINITE_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;

// A compiler cannot know that this is 0, and so cannot carry what it assumes of a float over to its bits, or back.
fn hidden_zero() -> u32 {
    return max(p.dst.row, p.dst.height) - p.dst.height;
}

fn bits_of(x: f32) -> u32 {
    return bitcast<u32>(x) ^ hidden_zero();
}

fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits ^ hidden_zero());
}

// `x`, rounded as written: no compiler fuses or regroups arithmetic across this.
fn settled(x: f32) -> f32 {
    return bitcast<f32>(bits_of(x));
}

// The bits without the sign. They grow with the magnitude, and NaN's are the largest.
fn size_of(x: f32) -> u32 {
    return bits_of(x) & SIZE_BITS;
}

fn is_nan(x: f32) -> bool {
    return size_of(x) > INFINITE_BITS;
}

fn is_finite(x: f32) -> bool {
    return size_of(x) < INFINITE_BITS;
}

// `x < 0.0`
fn is_negative(x: f32) -> bool {
    return bits_of(x) - (SIGN_BIT + 1u) < INFINITE_BITS;
}

// An integer that compares as `x` does, unless that is NaN.
fn rank_of(x: f32) -> u32 {
    return select(SIGN_BIT + size_of(x), SIGN_BIT - size_of(x), bits_of(x) >= SIGN_BIT);
}

// These two are NaN if either operand is.
fn greatest(a: f32, b: f32) -> f32 {
    return select(a, b, is_nan(b) | (!is_nan(a) & (rank_of(b) > rank_of(a))));
}

fn least(a: f32, b: f32) -> f32 {
    return select(a, b, is_nan(b) | (!is_nan(a) & (rank_of(b) < rank_of(a))));
}

// `x` within 1e9 of zero. NaN counts as hugely negative.
fn tamed(x: f32) -> f32 {
    return bitcast<f32>(min(size_of(x), 0x4e6e6b28u) | select(bits_of(x) & SIGN_BIT, SIGN_BIT, is_nan(x)));
}

fn nan_if(is_spoiled: bool, x: f32) -> f32 {
    return select(x, from_bits(NAN_BITS), is_spoiled);
}

// `v[i]`. FXC makes a dot product of that, and so spreads NaN from one lane to all.
fn lane_of(v: vec4<f32>, i: u32) -> f32 {
    return select(select(v.x, v.y, i == 1u), select(v.z, v.w, i == 3u), i >= 2u);
}
