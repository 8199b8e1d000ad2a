//! The end of every convolution: what was fused, and the way from results to their places in the output.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::activate;
use super::kernel::Task;
use super::vector::{load, load_or_zero, prefetch};
use crate::op::conv::{Gate, Gemm};
use crate::op::function::Function;

/// A rectangle of one image's and group's grid.
pub(super) struct Share {
    pub n: usize,
    pub group: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// Writes `results`, which start at an even one, from their `sums`. `pitches` lead to the next result's and the
/// next row's, and a whole vector can be read at each sum.
#[inline(always)]
pub(super) fn finish<S: Simd>(
    simd: S,
    gemm: &Gemm,
    task: &Task<'_>,
    share: &Share,
    results: Range<usize>,
    sums: &[f32],
    pitches: [usize; 2],
) {
    assert!(results.start.is_multiple_of(2));
    if let Some(gate) = gemm.op.gate {
        return finish_gate(simd, (gemm, gate), task, share, results, sums, pitches);
    }
    // The common case gets a loop with no choices in it.
    let slope = match gemm.op.activation {
        Function::Identity => Some(1.0),
        Function::Leaky(slope) => Some(slope),
        _ => None,
    };
    let simple = slope.filter(|_| gemm.op.residual.is_none() && gemm.x.phases == 1);
    let (Gemm { op, group_outputs, y, x, .. }, lanes, output) = (*gemm, S::f32s::LEN, task.outputs[0]);
    let Range { start: left, end: right } = share.columns;
    let (mut channel, mut phase) = (results.start / gemm.phases(), results.start % gemm.phases());
    // Two horizontal phases are taken together, and give whole vectors.
    let together = if x.phases == 2 { 2 } else { 1 };
    for index in (0..results.len()).step_by(together) {
        let bias = task.inputs[2][share.group * group_outputs + channel];
        let plane = (share.n * op.groups + share.group) * group_outputs + channel;
        let (down, across) = if phase == 0 { (0, 0) } else { (phase / x.phases, phase % x.phases) };
        for line in share.rows.clone() {
            let row = (line * y.phases + down).wrapping_sub(y.crop);
            if row >= y.out {
                continue;
            }
            let sums = &sums[index * pitches[0] + (line - share.rows.start) * pitches[1]..];
            let start = (plane * y.out + row) * x.out;
            let mut first = left;
            if let Some(slope) = simple {
                for sums in sums[..right - left].chunks_exact(lanes) {
                    output.prefetch(start + first + y.out * x.out, 1);
                    output.store::<S>(
                        start + first,
                        activate(simd, Function::Leaky(slope), load(simd, sums, 0) + bias),
                        lanes,
                    );
                    first += lanes;
                }
            }
            for point in (first..right).step_by(lanes) {
                let mut values = activate(simd, op.activation, load(simd, sums, point - left) + bias);
                if let Some(after) = op.residual {
                    values =
                        activate(simd, after, values + load_or_zero(simd, task.inputs[3], start + point));
                }
                if x.phases == 1 {
                    output.store::<S>(start + point, values, right - point);
                } else if x.phases == 2 {
                    let odd =
                        activate(simd, op.activation, load(simd, sums, pitches[0] + point - left) + bias);
                    let ((low, high), end) = (values.interleave(odd), (2 * right - x.crop).min(x.out));
                    match (2 * point).checked_sub(x.crop) {
                        Some(column) => output.store::<S>(start + column, low, end.saturating_sub(column)),
                        None => output.write(start, &low.as_slice()[1..lanes.min(end + 1)]),
                    }
                    let column = 2 * point + lanes - x.crop;
                    if column < end {
                        output.store::<S>(start + column, high, end - column);
                    }
                } else {
                    for (point, &value) in (point..right).zip(values.as_slice()) {
                        let column = (point * x.phases + across).wrapping_sub(x.crop);
                        if column < x.out {
                            output.write(start + column, &[value]);
                        }
                    }
                }
            }
        }
        phase += together;
        if phase == gemm.phases() {
            (channel, phase) = (channel + 1, 0);
        }
    }
}

/// As [`finish`], for a convolution with a gate. None is transposed.
#[inline(always)]
fn finish_gate<S: Simd>(
    simd: S,
    (gemm, gate): (&Gemm, Gate),
    task: &Task<'_>,
    share: &Share,
    results: Range<usize>,
    sums: &[f32],
    pitches: [usize; 2],
) {
    let (Gemm { op, batch, group_outputs, y, x, .. }, columns) = (*gemm, &share.columns);
    let [outputs, states] = [2, 3].map(|input| task.inputs[input].len() / (batch * y.out * x.out));
    for (index, result) in results.enumerate() {
        let channel = share.group * group_outputs + result;
        for row in share.rows.clone() {
            let sums = &sums[index * pitches[0] + (row - share.rows.start) * pitches[1]..];
            let [start, in_state] =
                [outputs, states].map(|channels| ((share.n * channels + channel) * y.out + row) * x.out);
            for point in columns.clone().step_by(S::f32s::LEN) {
                let below = start + point + y.out * x.out;
                task.outputs[0].prefetch_line(below);
                task.inputs[2..].iter().for_each(|input| prefetch(input.as_ptr(), below));
                let bias = load_or_zero(simd, task.inputs[2], start + point);
                let mut values =
                    activate(simd, op.activation, load(simd, sums, point - columns.start) + bias);
                if channel < states {
                    let state = load_or_zero(simd, task.inputs[3], in_state + point);
                    values = match gate {
                        Gate::Reset => values * state,
                        Gate::Update => {
                            let update = load_or_zero(simd, task.inputs[4], start + point);
                            values.mul_add(update, (-update + 1.0) * state)
                        }
                    };
                }
                task.outputs[0].store::<S>(start + point, values, columns.end - point);
            }
        }
    }
}
