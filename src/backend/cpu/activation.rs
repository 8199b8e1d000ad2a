//! The activations that other kernels fuse.

use fearless_simd::prelude::*;

use super::elementary::{gelu, sigmoid, swish, tanh};
use super::vector::{load, splat, store};
use crate::op::function::Function;

/// Those of flow networks are inlined. The others would crowd every kernel's loop.
#[inline(always)]
pub(super) fn activate<S: Simd>(simd: S, activation: Function, x: S::f32s) -> S::f32s {
    match activation {
        Function::Identity => x,
        Function::Leaky(slope) => {
            let floor = if slope == 0.0 { 0.0 } else { f32::NEG_INFINITY };
            x.simd_lt(0.0).select(x.max(floor) * slope, x)
        }
        Function::Sigmoid => sigmoid(simd, x),
        Function::Tanh => tanh(simd, x),
        Function::AtLeast(threshold) => {
            x.simd_ge(threshold).select(splat(simd, 1.0), x.is_nan().select(x, splat(simd, 0.0)))
        }
        _ => {
            let mut spilled = x;
            activate_all(simd, activation, spilled.as_mut_slice());
            spilled
        }
    }
}

/// The limits, if an activation does no more than [`clamp`].
#[inline(always)]
pub(super) fn bounds(activation: Function) -> Option<[f32; 2]> {
    match activation {
        Function::Identity => Some([f32::NEG_INFINITY, f32::INFINITY]),
        Function::Leaky(0.0) => Some([0.0, f32::INFINITY]),
        Function::Capped(top) => Some([0.0, top]),
        _ => None,
    }
}

/// NaN stays NaN.
#[inline(always)]
pub(super) fn clamp<S: Simd>(simd: S, x: S::f32s, [low, high]: [f32; 2]) -> S::f32s {
    let x = x.simd_lt(low).select(splat(simd, low), x);
    x.simd_gt(high).select(splat(simd, high), x)
}

#[inline(always)]
fn hard_sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    clamp(simd, x + 3.0, [0.0, 6.0]) * (1.0 / 6.0)
}

/// In place, for whole vectors.
#[inline(never)]
pub(super) fn activate_all<S: Simd>(simd: S, activation: Function, values: &mut [f32]) {
    macro_rules! each {
        ($x:ident => $value:expr) => {
            for vector in values.chunks_exact_mut(S::f32s::LEN) {
                let $x = load(simd, vector, 0);
                store::<S>($value, vector, 0);
            }
        };
    }
    simd.vectorize(
        #[inline(always)]
        || match activation {
            Function::Identity => {}
            Function::Leaky(slope) => each!(x => activate(simd, Function::Leaky(slope), x)),
            Function::Sigmoid => each!(x => sigmoid(simd, x)),
            Function::Tanh => each!(x => tanh(simd, x)),
            Function::AtLeast(threshold) => each!(x => activate(simd, Function::AtLeast(threshold), x)),
            Function::Gelu => each!(x => gelu(simd, x)),
            Function::Swish(slope) => each!(x => swish(simd, x, slope)),
            Function::Capped(top) => each!(x => clamp(simd, x, [0.0, top])),
            Function::HardSigmoid => each!(x => hard_sigmoid(simd, x)),
            Function::HardSwish => each!(x => x * hard_sigmoid(simd, x)),
            other => unreachable!("{other:?} is no activation"),
        },
    );
}
