// Exponentials, logarithms, the error function, sines and the arctangent, each within a few units in the last place of its result.
//
// WGSL promises far less of its own: `log` may miss by 5e-7 and `sin` by 5e-4, however small the result is.

// A number with about 44 bits, as the sum of a float and a far smaller one.
alias Wide = vec2<f32>;

const LN_2 = Wide(0.6931471824645996, -1.9046542e-9);
const THIRD = Wide(0.3333333432674408, -9.934108e-9);

fn wide_sum(a: Wide, b: Wide) -> Wide {
    let sum = settled(a.x + b.x);
    let of_b = settled(sum - a.x);
    let lost = settled(a.x - settled(sum - of_b)) + settled(b.x - of_b);
    let low = settled(lost + a.y + b.y);
    let high = settled(sum + low);
    return Wide(high, settled(low - settled(high - sum)));
}

// Two floats of 12 bits each, whose products are exact.
fn halves(x: f32) -> vec2<f32> {
    let upper = from_bits(bitcast<u32>(x) & 0xfffff000u);
    return vec2(upper, settled(x - upper));
}

fn wide_product(a: Wide, b: Wide) -> Wide {
    let high = settled(a.x * b.x);
    let u = halves(a.x);
    let v = halves(b.x);
    let lost = settled(settled(settled(u.x * v.x - high) + u.x * v.y) + u.y * v.x) + u.y * v.y;
    return Wide(high, settled(lost + a.x * b.y + a.y * b.x));
}

// `(exp(r) - 1 - r - r^2 / 2) / r^3`, for `r` within ln(2) / 2 of zero.
fn exp_tail(r: f32) -> f32 {
    return 1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0 + r * (1.0 / 40320.0)))));
}

fn small_exp_m1(r: f32) -> f32 {
    return settled(r + r * r * (0.5 + r * exp_tail(r)));
}

fn exponential(a: f32) -> f32 {
    let x = clamp(tamed(a), -110.0, 110.0);
    let power = round(x * 1.44269504);
    // ln(2) in two parts, of which the first multiplies exactly.
    let r = settled(settled(x - power * 0.693359375) + power * 2.12194440e-4);
    return nan_if(is_nan(a), from_bits(scaled_size(1.0 + small_exp_m1(r), i32(power))));
}

fn exp_m1(a: f32) -> f32 {
    return select(exponential(a) - 1.0, small_exp_m1(clamp(tamed(a), -1.0, 1.0)), abs(tamed(a)) < 0.34);
}

// Of a finite size above 0. With `s = (m - 1) / (m + 1)`, the logarithm of `m` is `2 (s + s^3 / 3 + s^5 / 5 + ...)`.
fn wide_log(size: u32) -> Wide {
    let parts = parts_of(size);
    let is_halved = parts.mantissa > 0xb504f3u;
    let m = settled(f32(parts.mantissa) * select(0x1p-23f, 0x1p-24f, is_halved));
    let top = settled(m - 1.0);
    let bottom = wide_sum(Wide(m, 0.0), Wide(1.0, 0.0));
    let guess = settled(top / bottom.x);
    let back = wide_product(Wide(guess, 0.0), bottom);
    let s = Wide(guess, (settled(top - back.x) - back.y) / bottom.x);
    let z = wide_product(s, s);
    let tail = z.x * (1.0 / 5.0 + z.x * (1.0 / 7.0 + z.x * (1.0 / 9.0 + z.x * (1.0 / 11.0 + z.x * (1.0 / 13.0)))));
    let series = wide_sum(Wide(1.0, 0.0), wide_product(z, wide_sum(THIRD, Wide(settled(tail), 0.0))));
    return wide_sum(wide_product(2.0 * s, series), wide_product(LN_2, Wide(f32(parts.exponent + i32(is_halved)), 0.0)));
}

fn logarithm(a: f32) -> f32 {
    let value = select(wide_log(size_of(a)).x, from_bits(SIGN_BIT | INFINITE_BITS), size_of(a) == 0u);
    return nan_if(is_negative(a), select(a, value, is_finite(a)));
}

// What rounding takes from `1 + a` is put back, times the logarithm's slope.
fn log_1p(a: f32) -> f32 {
    let sum = settled(1.0 + a);
    let value = logarithm(sum);
    let x = tamed(a);
    let near = settled(1.0 + x);
    return select(value, value + settled(x - settled(near - 1.0)) / max(near, 1e-9), is_finite(value));
}

// Taylor's series, about the nearest multiple of an eighth of a turn.
fn arctangent(a: f32) -> f32 {
    let x = abs(tamed(a));
    let eighths = f32(u32(x > 0.41421356) + u32(x > 2.4142136));
    let r = select(select(x, (x - 1.0) / (x + 1.0), x > 0.41421356), -1.0 / max(x, 1.0), x > 2.4142136);
    let q = r * r;
    let tail = 1.0 / 9.0 + q * (-1.0 / 11.0 + q * (1.0 / 13.0 + q * (-1.0 / 15.0 + q * (1.0 / 17.0))));
    let angle = settled(r + r * q * (-1.0 / 3.0 + q * (1.0 / 5.0 + q * (-1.0 / 7.0 + q * tail))));
    return nan_if(is_nan(a), from_bits(size_of(eighths * 0.78539816 + angle) | (bits_of(a) & SIGN_BIT)));
}

// As C's `pow`. It is computed to about 30 bits, so a power that a float can hold comes out exactly.
fn raised(a: f32, b: f32) -> f32 {
    // From 2^40 on, every exponent does what infinity does.
    let exponent = from_bits(min(size_of(b), 0x53800000u) | (bits_of(b) & SIGN_BIT));
    var x = wide_product(wide_log(size_of(a)), Wide(exponent, 0.0));
    x = select(Wide(clamp(x.x, -110.0, 110.0), 0.0), x, abs(x.x) < 110.0);
    let power = round(x.x * 1.44269504);
    let r = wide_sum(x, wide_product(LN_2, Wide(-power, 0.0)));
    let rest = wide_product(wide_product(r, r), wide_sum(Wide(0.5, 0.0), Wide(settled(r.x * exp_tail(r.x)), 0.0)));
    var size = scaled_size(wide_sum(Wide(1.0, 0.0), wide_sum(r, rest)).x, i32(power));

    size = select(size, select(0u, INFINITE_BITS, is_finite(a) == is_negative(b)), (size_of(a) == 0u) | !is_finite(a));
    let is_whole = floor(exponent) == exponent;
    let is_odd = is_whole & ((u32(min(abs(exponent), 16777216.0)) & 1u) == 1u);
    let value = from_bits(size | select(0u, bits_of(a) & SIGN_BIT, is_odd));
    let is_undefined = is_nan(a) | is_nan(b) | (is_negative(a) & is_finite(a) & !is_whole);
    return select(nan_if(is_undefined, value), 1.0, (size_of(b) == 0u) | (bits_of(a) == ONE_BITS));
}

// `log(1 + exp(a))`, by the series of `wide_log`.
fn softplus(a: f32) -> f32 {
    let e = exponential(-abs(tamed(a)));
    let factor = 2.0 / (2.0 + e);
    let z = 0.25 * e * e * factor * factor;
    let tail = 1.0 / 9.0 + z * (1.0 / 11.0 + z * (1.0 / 13.0 + z * (1.0 / 15.0)));
    return greatest(a, 0.0) + e * factor * (1.0 + z * (1.0 / 3.0 + z * (1.0 / 5.0 + z * (1.0 / 7.0 + z * tail))));
}

// The polynomial is that of `backend::cpu::elementary`.
fn erf(a: f32) -> f32 {
    let x = min(abs(tamed(a)), 11.0);
    let q = x * x;
    let near = x * (1.1283791 + q * (-0.3761262 + q * (0.11283377 + q * (-0.026834624 + q * (0.0051143453 + q * -0.0006749509)))));
    return nan_if(is_nan(a), from_bits(size_of(select(1.0 - exponential(-q) * scaled_erfc(x), near, x < 0.75)) | (bits_of(a) & SIGN_BIT)));
}

// The bits of 1 / (2 pi), after a word of zeros.
const TURNS = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau);

fn turns_from(bit: u32) -> u32 {
    return (TURNS[bit / 32u] << (bit % 32u)) | ((TURNS[bit / 32u + 1u] >> 1u) >> (31u - bit % 32u));
}

// The upper word of a product.
fn upper_word(mantissa: u32, word: u32) -> u32 {
    let m = vec2(mantissa & 0xffffu, mantissa >> 16u);
    let w = vec2(word & 0xffffu, word >> 16u);
    let middle = m.x * w.y + ((m.x * w.x) >> 16u);
    return m.y * w.y + (middle >> 16u) + (((middle & 0xffffu) + m.y * w.x) >> 16u);
}

// The sine of `abs(a)` after `quarters` more quarter turns.
fn sine(a: f32, quarters: u32) -> f32 {
    // Payne and Hanek's reduction: the fraction of a turn, in 64 bits, from only those bits of 1 / (2 pi) that bear on it.
    let parts = parts_of(size_of(a));
    let first = u32(max(parts.exponent, -1) + 9);
    let middle = turns_from(first + 32u);
    let carried = upper_word(parts.mantissa, turns_from(first + 64u));
    let low = parts.mantissa * middle + carried;
    let high = parts.mantissa * turns_from(first) + upper_word(parts.mantissa, middle) + u32(low < carried);
    let is_small = parts.exponent < -1;
    let quadrant = select((high + 0x20000000u) >> 30u, 0u, is_small);
    let past = high - (quadrant << 30u);
    let flip = select(0u, 0xffffffffu, past >= SIGN_BIT);
    let angle = settled(f32(past ^ flip) + f32(low ^ flip) * 0x1p-32f) * 1.4629180792671596e-9;
    let r = select(select(angle, -angle, flip != 0u), abs(tamed(a)), is_small);

    let q = r * r;
    let odd = r + r * q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q * (1.0 / 362880.0))));
    let even = 1.0 + settled(q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q * (1.0 / 40320.0)))));
    let size = select(odd, even, ((quadrant + quarters) & 1u) == 1u);
    return nan_if(!is_finite(a), select(size, -size, ((quadrant + quarters) & 2u) == 2u));
}
