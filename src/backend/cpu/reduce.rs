//! Sums, products, maxima and minima of floats along one axis.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{greatest, least, load, load_or_zero, splat};
use crate::op::tensor_ops::Reduction;

/// A task's inputs, unless one output has more.
const RUN: usize = 16 << 10;
/// Terms that are added in `f32` before their sum joins the total.
const BLOCK: usize = 1024;
/// The columns in a task: whole cache lines.
const STRIP: usize = 256;
/// The vectors of columns that are reduced side by side.
const VECTORS: usize = 4;

struct Reduce {
    reduction: Reduction,
    /// Outer, along the axis, and inner.
    sides: [usize; 3],
    run: usize,
    /// The output's rows in a task.
    rows: usize,
    /// Runs of rows, and strips.
    grid: [usize; 2],
}

pub(super) fn step(reduction: Reduction, run: usize, input: &[usize], machine: Machine) -> Step {
    let sides @ [outer, length, inner] = [input[0], input[1], input[2]];
    let rows = RUN.div_ceil(run * inner.min(STRIP));
    let grid = [(outer * length.div_ceil(run)).div_ceil(rows), inner.div_ceil(STRIP)];
    machine.step(Reduce { reduction, sides, run, rows, grid })
}

// SAFETY: each task writes one strip of one run of rows; those cover the output.
unsafe impl Kernel for Reduce {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        // Each gets loops with no choices in them.
        match self.reduction {
            Reduction::Sum => self.reduce(simd, &task, Reduction::Sum),
            Reduction::Product => self.reduce(simd, &task, Reduction::Product),
            Reduction::Max => self.reduce(simd, &task, Reduction::Max),
            Reduction::Min => self.reduce(simd, &task, Reduction::Min),
        }
    }
}

#[inline(always)]
fn combine<S: Simd>(reduction: Reduction, a: S::f32s, b: S::f32s) -> S::f32s {
    match reduction {
        Reduction::Sum => a + b,
        Reduction::Product => a * b,
        Reduction::Max => greatest::<S>(a, b),
        Reduction::Min => least::<S>(a, b),
    }
}

impl Reduce {
    #[inline(always)]
    fn reduce<S: Simd>(&self, simd: S, task: &Task<'_>, reduction: Reduction) {
        let ([outer, whole, inner], [rows, strip]) = (self.sides, task.position(self.grid));
        let (lanes, neutral) = (S::f32s::LEN, splat(simd, reduction.neutral() as f32));
        let runs = whole.div_ceil(self.run);
        for plane in run_of(rows, self.rows, outer * runs) {
            let (matrix, run) = if runs == 1 { (plane, 0) } else { (plane / runs, plane % runs) };
            let along = run_of(run, self.run, whole);
            let (values, length) = (&task.inputs[0][(matrix * whole + along.start) * inner..], along.len());
            if inner == 1 {
                let mut total = reduction.neutral();
                for block in values[..length].chunks(BLOCK) {
                    let (mut part, whole) = (neutral, block.len() - block.len() % lanes);
                    for at in (0..whole).step_by(lanes) {
                        part = combine::<S>(reduction, part, load(simd, block, at));
                    }
                    for &value in &part.as_slice()[..lanes.min(whole)] {
                        total = reduction.apply(total, value.into());
                    }
                    for &value in &block[whole..] {
                        total = reduction.apply(total, value.into());
                    }
                }
                task.outputs[0].write(plane, &[total as f32]);
                continue;
            }
            let columns = run_of(strip, STRIP, inner);
            for left in columns.clone().step_by(VECTORS * lanes) {
                let mut totals = [neutral; VECTORS];
                for first in (0..length).step_by(BLOCK) {
                    let mut parts = [neutral; VECTORS];
                    for row in first..length.min(first + BLOCK) {
                        for (index, part) in parts.iter_mut().enumerate() {
                            if left + index * lanes < columns.end {
                                let vector = load_or_zero(simd, values, row * inner + left + index * lanes);
                                *part = combine::<S>(reduction, *part, vector);
                            }
                        }
                    }
                    for (total, part) in totals.iter_mut().zip(parts) {
                        *total = combine::<S>(reduction, *total, part);
                    }
                }
                for (x, total) in (left..columns.end).step_by(lanes).zip(totals) {
                    task.outputs[0].store::<S>(plane * inner + x, total, columns.end - x);
                }
            }
        }
    }
}
