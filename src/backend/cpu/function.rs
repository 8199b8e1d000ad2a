//! The [functions](Function) that are no polynomials, on vectors. Those that no network spends its time in go lane by lane.

use fearless_simd::prelude::*;

use super::elementary::{erf, exp, exp_m1, softplus};
use super::vector::{greatest, least, splat};
use crate::op::function::Function;

#[inline(always)]
pub(super) fn apply<S: Simd>(simd: S, function: Function, a: S::f32s, b: S::f32s, c: S::f32s) -> S::f32s {
    let one = splat(simd, 1.0);
    match function {
        Function::Abs => a.abs(),
        Function::Floor => a.floor(),
        Function::Round => a.round_ties_even(),
        Function::Sqrt => a.sqrt(),
        Function::Exp => exp(simd, a),
        Function::Erf => erf(simd, a),
        Function::Sign => a.simd_gt(0.0).select(one, a.simd_lt(0.0).select(-one, a.abs())),
        Function::Softplus => softplus(simd, a),
        Function::Divide => a / b,
        Function::Max => greatest::<S>(a, b),
        Function::Min => least::<S>(a, b),
        Function::Prelu => a.simd_lt(0.0).select(a * b, a),
        Function::LeakyGradient => b.simd_le(0.0).select(c.simd_eq(0.0).select(splat(simd, 0.0), a * c), a),
        Function::Clip => least::<S>(greatest::<S>(a, b), c),
        Function::Elu => c * a.simd_gt(0.0).select(a, b * exp_m1(simd, a)),
        _ => {
            let mut result = a;
            for (value, &b) in result.as_mut_slice().iter_mut().zip(b.as_slice()) {
                *value = function.of_reals([(*value).into(), b.into(), 0.0]) as f32;
            }
            result
        }
    }
}
