//! The [formulas](Formula) on vectors. Those that no network spends its time in go lane by lane.

use fearless_simd::prelude::*;

use super::pointwise::exp;
use super::vector::splat;
use crate::op::formula::Formula;

#[inline(always)]
pub(super) fn apply<S: Simd>(simd: S, formula: Formula, a: S::f32s, b: S::f32s, c: S::f32s) -> S::f32s {
    let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
    match formula {
        Formula::Abs => a.abs(),
        Formula::Floor => a.floor(),
        Formula::Round => a.round_ties_even(),
        Formula::Sqrt => a.sqrt(),
        // Squaring reaches 0 and infinity, which `exp` stops short of.
        Formula::Exp => {
            let root = exp(simd, a * 0.5);
            a.simd_eq(a).select(root * root, a)
        }
        // Abramowitz and Stegun's 7.1.26, within 1.5e-7.
        Formula::Erf => {
            let t = one / (a.abs() * 0.327_591_1 + 1.0);
            let mut series = splat(simd, 1.061_405_4);
            for coefficient in [-1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6] {
                series = series.mul_add(t, splat(simd, coefficient));
            }
            let size = one - series * t * exp(simd, -a * a);
            a.simd_lt(0.0).select(-size, size)
        }
        Formula::Divide => a / b,
        Formula::Max => a.max(b),
        Formula::Min => a.min(b),
        Formula::Equal => a.simd_eq(b).select(one, zero),
        Formula::Less => a.simd_lt(b).select(one, zero),
        Formula::LessOrEqual => a.simd_le(b).select(one, zero),
        Formula::Prelu => a.simd_lt(0.0).select(a * b, a),
        Formula::Select => a.simd_eq(0.0).select(c, b),
        Formula::Clip => a.max(b).min(c),
        Formula::Elu => c * a.simd_gt(0.0).select(a, b * (exp(simd, a) - 1.0)),
        _ => {
            let mut result = a;
            for (value, &b) in result.as_mut_slice().iter_mut().zip(b.as_slice()) {
                *value = formula.apply((*value).into(), b.into(), 0.0) as f32;
            }
            result
        }
    }
}
