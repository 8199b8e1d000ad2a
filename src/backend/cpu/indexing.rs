//! The kernels that only move elements: strided copies, gathers and scatters.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::typed::{parts, words, write};
use crate::base::dtype::Dtype;
use crate::base::tensor::offset;
use crate::op::tensor_ops::{AXES, Reduction, Strided, place};

/// A task's elements.
const RUN: usize = 8192;
/// A last axis below this length is not worth a loop of its own.
const SHORT: usize = 32;

/// The output is rows: either the last axis, or several short axes whose offsets are in a table.
struct Walk {
    start: usize,
    outer: Vec<(usize, isize)>,
    length: usize,
    step: isize,
    table: Vec<isize>,
    /// Runs of rows, and runs within a row.
    grid: [usize; 2],
}

pub(super) fn strided(walk: Strided, machine: Machine) -> Step {
    let elements = |first: usize| walk.axes[first..].iter().map(|(length, _)| length).product::<usize>();
    let is_short = elements(AXES - 1) < SHORT;
    let first = (0..AXES - 1).find(|&first| is_short && elements(first) <= RUN).unwrap_or(AXES - 1);
    let ((outer, inner), length) = (walk.axes.split_at(first), elements(first));
    machine.step(Walk {
        start: walk.start,
        outer: outer.to_vec(),
        length,
        step: walk.axes[AXES - 1].1,
        table: (0..if is_short { length } else { 0 }).map(|index| offset(inner, index)).collect(),
        grid: [(elements(0) / length).div_ceil(RUN.div_ceil(length)), length.div_ceil(RUN)],
    })
}

// SAFETY: each task writes one run of each row in one run of rows; those cover the output.
unsafe impl Kernel for Walk {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        RUN
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let ([rows, run], input) = (task.position(self.grid), task.inputs[0]);
        let columns = run_of(run, RUN, self.length);
        let line = &mut task.scratch[..columns.len()];
        for row in
            run_of(rows, RUN.div_ceil(self.length), self.outer.iter().map(|(length, _)| length).product())
        {
            let start =
                self.start.wrapping_add_signed(offset(&self.outer, row) + columns.start as isize * self.step);
            let values = if !self.table.is_empty() {
                line.iter_mut()
                    .zip(&self.table)
                    .for_each(|(out, &at)| *out = input[start.wrapping_add_signed(at)]);
                &*line
            } else if self.step == 1 {
                &input[start..][..columns.len()]
            } else {
                line.iter_mut()
                    .zip(0..)
                    .for_each(|(out, x)| *out = input[start.wrapping_add_signed(x * self.step)]);
                &*line
            };
            task.outputs[0].write(row * self.length + columns.start, values);
        }
    }
}

/// The sides of `[outer, length, inner]` and of its `picks` indices.
#[derive(Clone, Copy)]
struct Sides {
    outer: usize,
    length: usize,
    inner: usize,
    picks: usize,
}

impl Sides {
    fn of(inputs: &[&[usize]]) -> Self {
        Self { outer: inputs[0][0], length: inputs[0][1], inner: inputs[0][2], picks: inputs[1][1] }
    }
}

struct Gather(Sides);

pub(super) fn gather(inputs: &[&[usize]], machine: Machine) -> Step {
    machine.step(Gather(Sides::of(inputs)))
}

// SAFETY: each task writes its own run of whole rows, and the runs cover the output.
unsafe impl Kernel for Gather {
    fn tasks(&self) -> usize {
        (self.0.outer * self.0.picks).div_ceil(RUN.div_ceil(self.0.inner))
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let (Sides { outer, length, inner, picks }, data, indices) =
            (self.0, task.inputs[0], words(task.inputs[1]));
        for row in run_of(task.index, RUN.div_ceil(inner), outer * picks) {
            let start =
                |index: u32| (row / picks * length + place(index.cast_signed().into(), length)) * inner;
            if indices.len() == picks {
                task.outputs[0].write(row * inner, &data[start(indices[row % picks])..][..inner]);
                continue;
            }
            for (x, &index) in indices[row * inner..][..inner].iter().enumerate() {
                task.outputs[0].write(row * inner + x, &[data[start(index) + x]]);
            }
        }
    }
}

struct Scatter {
    sides: Sides,
    reduction: Option<Reduction>,
    dtype: Dtype,
    /// The columns in a task.
    strip: usize,
}

pub(super) fn scatter(
    reduction: Option<Reduction>,
    dtype: Dtype,
    inputs: &[&[usize]],
    machine: Machine,
) -> Step {
    let sides = Sides::of(inputs);
    machine.step(Scatter {
        sides,
        reduction,
        dtype,
        strip: (2 * RUN).div_ceil(sides.length).min(sides.inner),
    })
}

// SAFETY: each task writes all rows of one strip of one plane of each output; those cover them.
unsafe impl Kernel for Scatter {
    fn tasks(&self) -> usize {
        self.sides.outer * self.sides.inner.div_ceil(self.strip)
    }

    fn scratch(&self) -> usize {
        2 * self.sides.length * self.strip
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, mut task: Task<'_>) {
        let Sides { outer, length, inner, picks } = self.sides;
        let [plane, strip] = task.position([outer, inner.div_ceil(self.strip)]);
        let columns = run_of(strip, self.strip, inner);
        let (width, start) =
            (columns.len(), |rows: usize, row: usize| (plane * rows + row) * inner + columns.start);
        let [block, faults] = parts(std::mem::take(&mut task.scratch), length * width);
        faults.fill(0);
        for (row, line) in block.chunks_exact_mut(width).enumerate() {
            line.copy_from_slice(&words(task.inputs[0])[start(length, row)..][..width]);
        }
        for pick in 0..picks {
            let [indices, updates] =
                [1, 2].map(|input| &words(task.inputs[input])[start(picks, pick)..][..width]);
            for (x, (&index, &new)) in indices.iter().zip(updates).enumerate() {
                let at = place(index.cast_signed().into(), length) * width + x;
                [block[at], faults[at]] = self.reduction.map_or([new, 0], |reduction| {
                    reduction.of_words(self.dtype, [block[at], faults[at]], new)
                });
            }
        }
        for (row, (line, faults)) in block.chunks_exact(width).zip(faults.chunks_exact(width)).enumerate() {
            write(&task, start(length, row), [line, faults]);
        }
    }
}
