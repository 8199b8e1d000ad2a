//! Layer norm and softmax, which work on one row at a time while it is in the first cache.

use fearless_simd::prelude::*;

use super::elementary::{exp, exp_of_negative};
use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{MAX_LANES, iota, load, load_or_zero, prefetch, splat, store};
use crate::op::fused::{Fused, Undefined};

/// A task's elements, unless a row has more.
const RUN: usize = 8192;

struct Rows {
    op: Fused,
    rows: usize,
    length: usize,
}

pub(super) fn step(op: Fused, length: usize, input: &[usize], machine: Machine) -> Step {
    machine.step(Rows { op, rows: input.iter().product::<usize>() / length, length })
}

/// The vector at `at` in a row of this length, with `filling` past its end.
#[inline(always)]
fn within<S: Simd>(simd: S, values: &[f32], at: usize, length: usize, filling: f32) -> S::f32s {
    if at + S::f32s::LEN <= length {
        return load(simd, values, at);
    }
    iota(simd).simd_lt((length - at) as f32).select(load_or_zero(simd, values, at), splat(simd, filling))
}

/// Replaces logits, in whole vectors, by their softmax over the factor that it gives. Unless `EXACT`, what would be a subnormal
/// number, and slow to multiply by, is zero.
#[inline(always)]
pub(super) fn exponentials<S: Simd, const EXACT: bool>(
    simd: S,
    row: &mut [f32],
    undefined: Undefined,
) -> f32 {
    let lanes = S::f32s::LEN;
    // Two chains hide the latency. What `max` makes of NaN does not matter, since NaN reaches the sum.
    let (mut largest, mut pairs) = ([splat(simd, f32::NEG_INFINITY); 2], row.chunks_exact(2 * lanes));
    for pair in &mut pairs {
        largest = [largest[0].max(load(simd, pair, 0)), largest[1].max(load(simd, pair, lanes))];
    }
    if !pairs.remainder().is_empty() {
        largest[0] = largest[0].max(load(simd, pairs.remainder(), 0));
    }
    let largest = largest[0].max(largest[1]).reduce_max();
    let is_masked = largest == f32::NEG_INFINITY && row.iter().all(|&logit| logit == largest);
    let mut sums = splat(simd, 0.0);
    for vector in row.chunks_exact_mut(lanes) {
        let below = load(simd, vector, 0) - largest;
        let weights = if EXACT { exp(simd, below) } else { exp_of_negative(simd, below) };
        store::<S>(weights, vector, 0);
        sums += weights;
    }
    let sum = sums.reduce_sum();
    if sum.is_nan() && (undefined == Undefined::Zero || (undefined == Undefined::ZeroIfMasked && is_masked)) {
        row.fill(0.0);
        return 1.0;
    }
    sum.recip()
}

// SAFETY: each task writes its own run of whole rows, and the runs cover the output.
unsafe impl Kernel for Rows {
    fn tasks(&self) -> usize {
        self.rows.div_ceil(RUN.div_ceil(self.length))
    }

    fn scratch(&self) -> usize {
        self.length + MAX_LANES
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (length, lanes, output) = (self.length, S::f32s::LEN, task.outputs[0]);
        let line = &mut task.scratch[..length.next_multiple_of(lanes)];
        for row in run_of(task.index, RUN.div_ceil(length), self.rows) {
            let (start, values) = (row * length, &task.inputs[0][row * length..]);
            match self.op {
                Fused::LayerNorm(_, epsilon) => {
                    let (mut sums, mut squares) = (splat(simd, 0.0), splat(simd, 0.0));
                    for at in (0..length).step_by(lanes) {
                        prefetch(values.as_ptr(), at + 512);
                        output.prefetch_line(start + at + 512);
                        sums += within(simd, values, at, length, 0.0);
                    }
                    let mean = sums.reduce_sum() / length as f32;
                    // The second pass also sums what the first one's rounding left.
                    sums = splat(simd, 0.0);
                    for at in (0..length).step_by(lanes) {
                        let deviation = within(simd, values, at, length, mean) - mean;
                        (sums, squares) = (sums + deviation, deviation.mul_add(deviation, squares));
                    }
                    let [rest, square] =
                        [sums.reduce_sum(), squares.reduce_sum()].map(|sum| sum / length as f32);
                    let factor = (square - square.min(rest * rest) + epsilon).sqrt().recip();
                    for at in (0..length).step_by(lanes) {
                        let mut value = (load_or_zero(simd, values, at) - mean - rest) * factor;
                        if let [_, scale, shift] = task.inputs {
                            value =
                                value.mul_add(load_or_zero(simd, scale, at), load_or_zero(simd, shift, at));
                        }
                        output.store::<S>(start + at, value, length - at);
                    }
                }
                Fused::Softmax(_, undefined) => {
                    for at in (0..length).step_by(lanes) {
                        store::<S>(within(simd, values, at, length, f32::NEG_INFINITY), line, at);
                    }
                    let factor = exponentials::<S, true>(simd, line, undefined);
                    for at in (0..length).step_by(lanes) {
                        output.store::<S>(start + at, load(simd, line, at) * factor, length - at);
                    }
                }
                _ => unreachable!("no other layer works on rows"),
            }
        }
    }
}
