//! The [formulas](Formula) on vectors. Those that no network spends its time in go lane by lane.

use fearless_simd::prelude::*;

use super::elementary::{erf, exp, exp_m1, gelu, softplus};
use super::vector::{greatest, least, splat};
use crate::op::formula::Formula;

#[inline(always)]
pub(super) fn apply<S: Simd>(simd: S, formula: Formula, a: S::f32s, b: S::f32s, c: S::f32s) -> S::f32s {
    let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
    match formula {
        Formula::Abs => a.abs(),
        Formula::Floor => a.floor(),
        Formula::Round => a.round_ties_even(),
        Formula::Sqrt => a.sqrt(),
        Formula::Exp => exp(simd, a),
        Formula::Erf => erf(simd, a),
        Formula::Sign => a.simd_gt(0.0).select(one, a.simd_lt(0.0).select(-one, a.abs())),
        Formula::Softplus => softplus(simd, a),
        Formula::Gelu => gelu(simd, a),
        Formula::Divide => a / b,
        Formula::Max => greatest::<S>(a, b),
        Formula::Min => least::<S>(a, b),
        Formula::Same => (a.simd_eq(b) | (a.is_nan() & b.is_nan())).select(one, zero),
        Formula::Equal => a.simd_eq(b).select(one, zero),
        Formula::Less => a.simd_lt(b).select(one, zero),
        Formula::LessOrEqual => a.simd_le(b).select(one, zero),
        Formula::Prelu => a.simd_lt(0.0).select(a * b, a),
        Formula::Select => a.simd_eq(0.0).select(c, b),
        Formula::Clip => least::<S>(greatest::<S>(a, b), c),
        Formula::Elu => c * a.simd_gt(0.0).select(a, b * exp_m1(simd, a)),
        _ => {
            let mut result = a;
            for (value, &b) in result.as_mut_slice().iter_mut().zip(b.as_slice()) {
                *value = formula.apply((*value).into(), b.into(), 0.0) as f32;
            }
            result
        }
    }
}
