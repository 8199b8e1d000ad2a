// The rarer pointwise functions. `op::formula::Formula` defines them.
//
// Constants: FORMULA, its number there.

// `rounded` stands for `x` only where a float has a fraction.
fn whole(x: f32, rounded: f32) -> f32 {
    return select(x, rounded, size_of(x) < 0x4b000000u);
}

fn ordered(a: f32, b: f32, holds: bool) -> f32 {
    return f32(holds & !is_nan(a) & !is_nan(b));
}

fn combine(a: f32, b: f32, c: f32) -> f32 {
    let sign = bits_of(a) & SIGN_BIT;
    if FORMULA == 0u { return from_bits(size_of(a)); }
    // A GPU may take a subnormal number for 0.
    if FORMULA == 1u { return whole(a, select(floor(a), -1.0, is_negative(a) & (size_of(a) < ONE_BITS))); }
    if FORMULA == 2u { return whole(a, round(a)); }
    if FORMULA == 3u { return whole(a, trunc(a)); }
    if FORMULA == 4u { return exact_root(a); }
    if FORMULA == 5u { return exponential(a); }
    if FORMULA == 6u { return logarithm(a); }
    if FORMULA == 7u { return erf(a); }
    if FORMULA == 8u { return from_bits(bits_of(sine(a, 0u)) ^ sign); }
    if FORMULA == 9u { return sine(a, 1u); }
    if FORMULA == 10u { return nan_if(is_nan(a), from_bits(select(sign | ONE_BITS, 0u, size_of(a) == 0u))); }
    if FORMULA == 11u { return softplus(a); }
    if FORMULA == 12u { return gelu(a); }
    if FORMULA == 13u { return exact_quotient(a, b); }
    if FORMULA == 14u { return f32(i32(tamed(a)) / select(i32(tamed(b)), 1, size_of(b) == 0u)); }
    if FORMULA == 15u { return exact_remainder(a, b); }
    if FORMULA == 16u { return raised(a, b); }
    if FORMULA == 17u { return greatest(a, b); }
    if FORMULA == 18u { return least(a, b); }
    if FORMULA == 19u { return ordered(a, b, rank_of(a) == rank_of(b)); }
    if FORMULA == 20u { return f32((rank_of(a) == rank_of(b)) | (is_nan(a) & is_nan(b))); }
    if FORMULA == 21u { return ordered(a, b, rank_of(a) < rank_of(b)); }
    if FORMULA == 22u { return ordered(a, b, rank_of(a) <= rank_of(b)); }
    if FORMULA == 23u { return select(a, a * b, is_negative(a)); }
    if FORMULA == 24u { return select(b, c, size_of(a) == 0u); }
    if FORMULA == 25u { return least(greatest(a, b), c); }
    return c * select(a, b * settled(exp_m1(a)), is_negative(a));
}
