// The rarer pointwise functions. `op::formula::Formula` defines them.
//
// Constants: FORMULA, its number there.

// WGSL has no NaN or infinity to write down. `p.formula` is 0, and keeps this from being a constant.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits | p.formula);
}

// Abramowitz and Stegun's 7.1.26.
fn erf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 10.0));
    let series = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t;
    let size = 1.0 - series * exp(-min(x * x, 80.0));
    return select(size, -size, x < 0.0);
}

// The sine after `quarters` more quarter turns. WGSL's own may be off by 5e-4.
fn sine(x: f32, quarters: i32) -> f32 {
    let turns = round(x * 0.63661977);
    // A quarter turn in three parts. `min` changes nothing, but stops a compiler from adding the parts up.
    let r = min(min(x - turns * 1.5703125, 1e30) - turns * 4.837513e-4, 1e30) - turns * 7.54979e-8;
    let q = r * r;
    let odd = r + r * q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q / 362880.0)));
    let even = 1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q / 40320.0)));
    let quadrant = i32(turns) + quarters;
    let size = select(odd, even, (quadrant & 1) == 1);
    return select(size, -size, (quadrant & 2) == 2);
}

fn logarithm(x: f32) -> f32 {
    return select(select(log(x), from_bits(0xff800000u), x == 0.0), from_bits(0x7fc00000u), x < 0.0);
}

// The nearest multiple is taken off, since an inexact quotient could be truncated to the wrong side.
fn remainder(a: f32, b: f32) -> f32 {
    let rest = fma(-round(abs(a) / abs(b)), abs(b), abs(a));
    let size = select(rest, rest + abs(b), rest < 0.0);
    return select(select(size, -size, a < 0.0), a, abs(a) < abs(b));
}

fn power(a: f32, b: f32) -> f32 {
    let of_zero = select(0.0, from_bits(0x7f800000u), b < 0.0);
    let size = select(select(exp2(b * log2(abs(a))), of_zero, a == 0.0), 1.0, b == 0.0);
    let of_negative = select(select(-size, size, floor(0.5 * b) == 0.5 * b), from_bits(0x7fc00000u), floor(b) != b);
    return select(size, of_negative, a < 0.0);
}

fn combine(a: f32, b: f32, c: f32) -> f32 {
    if FORMULA == 0u { return abs(a); }
    if FORMULA == 1u { return floor(a); }
    if FORMULA == 2u { return round(a); }
    if FORMULA == 3u { return trunc(a); }
    if FORMULA == 4u { return sqrt(a); }
    if FORMULA == 5u { return exp(a); }
    if FORMULA == 6u { return logarithm(a); }
    if FORMULA == 7u { return erf(a); }
    if FORMULA == 8u { return sine(a, 0); }
    if FORMULA == 9u { return sine(a, 1); }
    if FORMULA == 10u { return a / b; }
    if FORMULA == 11u { return f32(i32(a) / select(i32(b), 1, b == 0.0)); }
    if FORMULA == 12u { return remainder(a, b); }
    if FORMULA == 13u { return power(a, b); }
    if FORMULA == 14u { return max(a, b); }
    if FORMULA == 15u { return min(a, b); }
    if FORMULA == 16u { return f32(a == b); }
    if FORMULA == 17u { return f32(a < b); }
    if FORMULA == 18u { return f32(a <= b); }
    if FORMULA == 19u { return select(a, a * b, a < 0.0); }
    if FORMULA == 20u { return select(b, c, a == 0.0); }
    if FORMULA == 21u { return min(max(a, b), c); }
    return c * select(b * (exp(min(a, 0.0)) - 1.0), a, a > 0.0);
}
