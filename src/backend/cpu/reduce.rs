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

impl Reduce {
    #[inline(always)]
    fn combine<S: Simd>(&self, a: S::f32s, b: S::f32s) -> S::f32s {
        match self.reduction {
            Reduction::Sum => a + b,
            Reduction::Product => a * b,
            Reduction::Max => greatest::<S>(a, b),
            Reduction::Min => least::<S>(a, b),
        }
    }
}

// SAFETY: each task writes one strip of one run of rows; those cover the output.
unsafe impl Kernel for Reduce {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([outer, whole, inner], [rows, strip]) = (self.sides, task.position(self.grid));
        let (lanes, neutral) = (S::f32s::LEN, splat(simd, self.reduction.neutral() as f32));
        let runs = whole.div_ceil(self.run);
        for plane in run_of(rows, self.rows, outer * runs) {
            let along = run_of(plane % runs, self.run, whole);
            let (values, length) =
                (&task.inputs[0][(plane / runs * whole + along.start) * inner..], along.len());
            if inner == 1 {
                let mut total = self.reduction.neutral();
                for block in values[..length].chunks(BLOCK) {
                    let (mut part, whole) = (neutral, block.len() - block.len() % lanes);
                    for at in (0..whole).step_by(lanes) {
                        part = self.combine::<S>(part, load(simd, block, at));
                    }
                    for &value in part.as_slice().iter().chain(&block[whole..]) {
                        total = self.reduction.apply(total, value.into());
                    }
                }
                task.outputs[0].write(plane, &[total as f32]);
                continue;
            }
            let columns = run_of(strip, STRIP, inner);
            for x in columns.clone().step_by(lanes) {
                let mut total = neutral;
                for first in (0..length).step_by(BLOCK) {
                    let mut part = neutral;
                    for row in first..length.min(first + BLOCK) {
                        part = self.combine::<S>(part, load_or_zero(simd, values, row * inner + x));
                    }
                    total = self.combine::<S>(total, part);
                }
                task.outputs[0].store::<S>(plane * inner + x, total, columns.end - x);
            }
        }
    }
}
