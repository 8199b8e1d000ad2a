// The other pointwise functions of floats. `op::function::Function` defines them.
//
// Constants: KIND.

// `rounded` stands for `x` only where a float has a fraction.
fn whole(x: f32, rounded: f32) -> f32 {
    return select(x, rounded, size_of(x) < 0x4b000000u);
}

// Below 2^-30, a function with slope 1 at zero is its argument, which may be subnormal or -0.
fn is_tiny(x: f32) -> bool {
    return size_of(x) < 0x30800000u;
}

fn combine(a: f32, b: f32, c: f32) -> f32 {
    let sign = bits_of(a) & SIGN_BIT;
    if KIND == FN_ABS { return from_bits(size_of(a)); }
    // A GPU may take a subnormal number for 0.
    if KIND == FN_FLOOR { return whole(a, select(floor(a), -1.0, is_negative(a) & (size_of(a) < ONE_BITS))); }
    if KIND == FN_ROUND { return whole(a, round(a)); }
    if KIND == FN_SQRT { return exact_root(a); }
    if KIND == FN_EXP { return exponential(a); }
    if KIND == FN_LOG { return logarithm(a); }
    if KIND == FN_ERF { return erf(a); }
    if KIND == FN_EXPM1 { return select(exp_m1(a), a, is_tiny(a)); }
    if KIND == FN_LOG1P { return select(log_1p(a), a, is_tiny(a)); }
    if KIND == FN_ATAN { return select(arctangent(a), a, is_tiny(a)); }
    if KIND == FN_SIN { return from_bits(bits_of(sine(a, 0u)) ^ sign); }
    if KIND == FN_COS { return sine(a, 1u); }
    if KIND == FN_SIGN { return nan_if(is_nan(a), from_bits(select(sign | ONE_BITS, 0u, size_of(a) == 0u))); }
    if KIND == FN_SOFTPLUS { return softplus(a); }
    if KIND == FN_DIVIDE { return exact_quotient(a, b); }
    if KIND == FN_REMAINDER { return exact_remainder(a, b); }
    if KIND == FN_POWER { return raised(a, b); }
    if KIND == FN_MAX { return greatest(a, b); }
    if KIND == FN_MIN { return least(a, b); }
    if KIND == FN_PRELU { return select(a, a * b, is_negative(a)); }
    if KIND == FN_LEAKY_GRADIENT { return select(a, select(a * c, 0.0, size_of(c) == 0u), is_negative(b) | (size_of(b) == 0u)); }
    if KIND == FN_CLIP { return least(greatest(a, b), c); }
    return c * select(a, b * settled(exp_m1(a)), is_negative(a));
}
