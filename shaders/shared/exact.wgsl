// Quotients, roots and remainders that are rounded as on a CPU.
//
// A GPU's own may be a few units in the last place off, so that `floor(41.0 / 41.0)` is 0. Here they are only a first
// guess, which integers correct. `fma` could not do that, since it need not be fused.

// `mantissa * 2^(exponent - 23)`, with a mantissa of 24 bits.
struct Parts {
    mantissa: u32,
    exponent: i32,
}

// Of a finite size above 0.
fn parts_of(size: u32) -> Parts {
    let is_subnormal = size < 0x800000u;
    let normal = select(size, bitcast<u32>(f32(size)), is_subnormal);
    return Parts((normal & 0x7fffffu) | 0x800000u, i32(normal >> 23u) - select(127, 276, is_subnormal));
}

// The size nearest to `digits * 2^(exponent - 25)`. The last of the 26 digits is set if anything follows.
fn nearest_size(digits: u32, exponent: i32) -> u32 {
    let dropped = u32(clamp(-124 - exponent, 2, 27));
    let kept = (digits + (1u << (dropped - 1u)) - 1u + ((digits >> dropped) & 1u)) >> dropped;
    return min((u32(clamp(exponent + 126, 0, 254)) << 23u) + kept, INFINITE_BITS);
}

// `x * 2^exponent`, for a finite `x` above 0.
fn scaled_size(x: f32, exponent: i32) -> u32 {
    let parts = parts_of(bitcast<u32>(x));
    return nearest_size(parts.mantissa << 2u, parts.exponent + exponent);
}

fn exact_quotient(a: f32, b: f32) -> f32 {
    let x = parts_of(size_of(a));
    let y = parts_of(size_of(b));
    let is_below = x.mantissa < y.mantissa;
    let top = x.mantissa << u32(is_below);
    // The guess is low by less than 128, so the rest fits in 32 bits although both of its terms wrap.
    let guess = u32(f32(top) * 16777216.0 / f32(y.mantissa)) - 64u;
    let rest = (top << 24u) - guess * y.mantissa;
    let more = rest / y.mantissa;
    var size = nearest_size(2u * (guess + more) + u32(rest != more * y.mantissa), x.exponent - y.exponent - i32(is_below));

    let vanishes = (size_of(a) == 0u) | !is_finite(b);
    let diverges = (size_of(b) == 0u) | !is_finite(a);
    size = select(select(size, 0u, vanishes), INFINITE_BITS, diverges);
    size = select(size, NAN_BITS, (vanishes & diverges) | is_nan(a) | is_nan(b));
    return from_bits(size | ((bits_of(a) ^ bits_of(b)) & SIGN_BIT));
}

fn exact_root(a: f32) -> f32 {
    let x = parts_of(size_of(a));
    let square = x.mantissa << u32(x.exponent & 1);
    let guess = u32(sqrt(f32(square) * 33554432.0));
    let miss = bitcast<i32>((square << 25u) - guess * guess);
    let whole = guess + bitcast<u32>(i32(round(f32(miss) / f32(2u * guess))));
    let rest = bitcast<i32>((square << 25u) - whole * whole);
    let size = nearest_size(2u * (whole - u32(rest < 0)) + u32(rest != 0), x.exponent >> 1u);
    return nan_if(is_negative(a), select(from_bits(size), a, (size_of(a) == 0u) | !is_finite(a)));
}

// It has the sign of `a`.
fn exact_remainder(a: f32, b: f32) -> f32 {
    let x = parts_of(size_of(a));
    let y = parts_of(size_of(b));
    // Long division, eight bits at a time. Exponents are at most 277 apart.
    let gap = u32(max(x.exponent - y.exponent, 0));
    var rest = x.mantissa;
    for (var done = 0u; done < 280u; done += 8u) {
        if done > gap {
            break;
        }
        rest = (rest << min(gap - done, 8u)) % y.mantissa;
    }
    let size = select(scaled_size(f32(rest), y.exponent - 23), 0u, rest == 0u);
    let value = select(from_bits(size | (bits_of(a) & SIGN_BIT)), a, size_of(a) < size_of(b));
    return nan_if(!is_finite(a) | is_nan(b) | (size_of(b) == 0u), value);
}
