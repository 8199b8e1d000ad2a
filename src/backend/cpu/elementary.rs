//! Exponentials and their kin on vectors. Each is within a few units in the last place of its result, however small that
//! is, and passes NaN on. The polynomials that are not Taylor's are minimax fits of the relative error.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::prelude::*;

use super::vector::{greatest, splat};

/// `coefficients` start with the highest power's.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::f32s, coefficients: [f32; N]) -> S::f32s {
    let mut sum = splat(simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, splat(simd, coefficient));
    }
    sum
}

/// Unlike `min`, it keeps NaN on every processor.
#[inline(always)]
fn at_most<S: Simd>(simd: S, x: S::f32s, limit: f32) -> S::f32s {
    x.simd_gt(limit).select(splat(simd, limit), x)
}

/// `(exp(r) - 1) / r`, for `r` within ln(2) / 2 of zero.
#[inline(always)]
fn exp_slope<S: Simd>(simd: S, r: S::f32s) -> S::f32s {
    polynomial(simd, r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0])
}

#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // Processors are slow to underflow, and masked logits are common, so those do not take part.
    let (zero, vanishes) = (splat(simd, 0.0), x.simd_lt(-104.0));
    let x = vanishes.select(zero, at_most(simd, x, 89.0));
    let power = (x * LOG2_E).round_ties_even();
    // ln 2 in two parts, of which the first multiplies exactly.
    let rest = x - power * (355.0 / 512.0) + power * 2.121_944_4e-4;
    let (mut value, half) =
        (exp_slope(simd, rest).mul_add(rest, splat(simd, 1.0)), (power * 0.5).round_ties_even());
    // In two steps, which reach subnormal numbers and infinity.
    for step in [half, power - half] {
        let scale: S::f32s = ((step + 127.0) * 8_388_608.0).to_int::<S::i32s>().bitcast();
        value *= scale;
    }
    vanishes.select(zero, value)
}

/// [`exp`] in half the time, for `x` up to 0. It gives 0 in place of a subnormal number.
#[inline(always)]
pub(super) fn exp_of_negative<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // Adding this rounds to a whole number, and leaves the exponent field of two to that power in the lowest bits.
    const ROUNDING: f32 = 12_582_912.0 + 127.0;
    let field = x.mul_add(splat(simd, LOG2_E), splat(simd, ROUNDING));
    let power = field - ROUNDING;
    let rest = power.mul_add(splat(simd, 2.121_944_4e-4), power.mul_add(splat(simd, -355.0 / 512.0), x));
    let value = polynomial(simd, rest, [0.008290283, 0.041898098, 0.16667637, 0.49999148, 0.9999997, 1.0]);
    let scale: S::f32s = (field.bitcast::<S::u32s>() << 23).bitcast();
    x.simd_lt(-86.9).select(splat(simd, 0.0), value * scale)
}

#[inline(always)]
pub(super) fn exp_m1<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    x.abs().simd_lt(0.34).select(exp_slope(simd, x) * x, exp(simd, x) - 1.0)
}

#[inline(always)]
pub(super) fn sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let e = exp(simd, -x.abs());
    x.simd_lt(0.0).select(e, splat(simd, 1.0)) / (e + 1.0)
}

#[inline(always)]
pub(super) fn swish<S: Simd>(simd: S, x: S::f32s, slope: f32) -> S::f32s {
    let steep = x * slope;
    let e = exp_of_negative(simd, -steep.abs());
    steep.simd_lt(0.0).select(e * x, x) / (e + 1.0)
}

#[inline(always)]
pub(super) fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let size = at_most(simd, x.abs(), 10.0);
    let square = size * size;
    let near =
        polynomial(simd, square, [0.017_267_61, -0.053_058_4, 0.133_260_74, -0.333_331_53, 1.0]) * size;
    let far = splat(simd, -2.0) / (exp(simd, size * 2.0) + 1.0) + 1.0;
    size.simd_lt(0.5).select(near, far).copysign(x)
}

/// With `s = e / (2 + e)`, the logarithm of `1 + e` is `2 (s + s^3 / 3 + s^5 / 5 + ...)`.
#[inline(always)]
pub(super) fn softplus<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let e = exp(simd, -x.abs());
    let twice = e / (e * 0.5 + 1.0);
    let odd = [1.0 / 15.0, 1.0 / 13.0, 1.0 / 11.0, 1.0 / 9.0, 1.0 / 7.0, 1.0 / 5.0, 1.0 / 3.0, 1.0];
    polynomial(simd, twice * twice * 0.25, odd).mul_add(twice, greatest::<S>(x, splat(simd, 0.0)))
}

/// `1 - erf(x)`, for `x` from 0 on.
#[inline(always)]
fn erfc<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    const FIT: [f32; 9] = [
        -0.059_194_144,
        0.285_186_74,
        -0.488_468_8,
        0.279_521_38,
        -0.027_629_253,
        0.203_112_26,
        0.242_996_07,
        0.282_390_15,
        0.282_085_57,
    ];
    let t = splat(simd, 2.0) / (x + 2.0);
    polynomial(simd, t, FIT) * t * exp_of_negative(simd, -x * x)
}

#[inline(always)]
pub(super) fn erf<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    const FIT: [f32; 6] = [
        -6.749_509e-4,
        5.114_345_3e-3,
        -0.026_834_624,
        0.112_833_77,
        -0.376_126_2,
        std::f32::consts::FRAC_2_SQRT_PI,
    ];
    let size = at_most(simd, x.abs(), 5.0);
    size.simd_lt(0.75).select(polynomial(simd, size * size, FIT) * size, -erfc(simd, size) + 1.0).copysign(x)
}

#[inline(always)]
pub(super) fn gelu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let beyond = erfc(simd, x.abs() * FRAC_1_SQRT_2) * 0.5;
    x * x.simd_lt(0.0).select(beyond, -beyond + 1.0)
}
