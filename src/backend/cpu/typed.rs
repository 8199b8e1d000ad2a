//! The kernels of integers and booleans, and of the types that are only stored.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::pointwise::{RUN, Runs};
use crate::base::dtype::Dtype;
use crate::op::convert::convert;
use crate::op::function::Function;
use crate::op::tensor_ops::Reduction;

pub(super) fn words(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}

/// Equal parts of a task's scratch memory.
pub(super) fn parts<const N: usize>(scratch: &mut [f32], length: usize) -> [&mut [u32]; N] {
    let mut parts = bytemuck::cast_slice_mut(scratch).chunks_exact_mut(length);
    [(); N].map(|()| parts.next().expect("the kernel asked for this much"))
}

/// Writes results, and their faults if the node has an output for those.
pub(super) fn write(task: &Task<'_>, at: usize, both: [&[u32]; 2]) {
    task.outputs.iter().zip(both).for_each(|(output, words)| output.write(at, bytemuck::cast_slice(words)));
}

struct Typed {
    function: Function,
    /// Of the first input.
    dtype: Dtype,
    runs: Runs,
}

pub(super) fn pointwise(
    function: Function,
    dtype: Dtype,
    inputs: &[&[usize]],
    output: &[usize],
    machine: Machine,
) -> Step {
    machine.step(Typed { function, dtype, runs: Runs::new(inputs, output) })
}

/// A loop that the compiler can vectorise.
#[inline(always)]
fn each(results: &mut [u32], [a, b, c]: [&[u32]; 3], mut function: impl FnMut([u32; 3]) -> u32) {
    results
        .iter_mut()
        .zip(a)
        .zip(b)
        .zip(c)
        .for_each(|(((result, &a), &b), &c)| *result = function([a, b, c]));
}

// SAFETY: each task writes one run of pixels in one run of planes of each output; those cover them.
unsafe impl Kernel for Typed {
    fn tasks(&self) -> usize {
        self.runs.tasks()
    }

    fn scratch(&self) -> usize {
        5 * RUN
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, mut task: Task<'_>) {
        let ((planes, pixels, length), real) = (self.runs.of(&task), f32::from_bits);
        let [results, faults, mut repeats @ ..] = parts::<5>(std::mem::take(&mut task.scratch), pixels.len());
        for plane in planes {
            let mut operands: [&[u32]; 3] = [&[]; 3];
            for ((operand, room), (values, repeated)) in
                operands.iter_mut().zip(&mut repeats).zip(self.runs.inputs(task.inputs, plane))
            {
                *operand = if repeated {
                    room.fill(values[0].to_bits());
                    room
                } else {
                    &words(values)[pixels.clone()]
                };
            }
            // The first are those that run on whole feature maps.
            match (self.function, self.dtype) {
                (Function::Select, _) => each(results, operands, |[a, b, c]| if a == 0 { c } else { b }),
                (Function::Identity, _) => results.copy_from_slice(operands[0]),
                (Function::Cast(Dtype::F32), _) => {
                    each(results, operands, |[a, ..]| (a.cast_signed() as f32).to_bits())
                }
                (Function::Less, Dtype::F32) => {
                    each(results, operands, |[a, b, _]| (real(a) < real(b)).into())
                }
                (Function::LessOrEqual, Dtype::F32) => {
                    each(results, operands, |[a, b, _]| (real(a) <= real(b)).into())
                }
                (Function::Equal, Dtype::F32) => {
                    each(results, operands, |[a, b, _]| (real(a) == real(b)).into())
                }
                (Function::Equal, _) => each(results, operands, |[a, b, _]| (a == b).into()),
                (Function::Same, Dtype::F32) => each(results, operands, |[a, b, _]| {
                    ((real(a) == real(b)) | (real(a).is_nan() & real(b).is_nan())).into()
                }),
                (function, dtype) => {
                    for (at, (result, fault)) in results.iter_mut().zip(&mut *faults).enumerate() {
                        [*result, *fault] = function.of_words(dtype, operands.map(|words| words[at]));
                    }
                }
            }
            write(&task, plane * length + pixels.start, [results, faults]);
        }
    }
}

struct Reduce {
    reduction: Reduction,
    /// Outer, along the axis, and inner.
    sides: [usize; 3],
    run: usize,
    /// The output's rows in a task, and its columns.
    block: [usize; 2],
}

pub(super) fn reduce(reduction: Reduction, run: usize, input: &[usize], machine: Machine) -> Step {
    let strip = input[2].min(RUN / 16);
    machine.step(Reduce {
        reduction,
        sides: [input[0], input[1], input[2]],
        run,
        block: [RUN.div_ceil(run * strip), strip],
    })
}

impl Reduce {
    fn rows(&self) -> usize {
        self.sides[0] * self.sides[1].div_ceil(self.run)
    }

    fn grid(&self) -> [usize; 2] {
        [self.rows().div_ceil(self.block[0]), self.sides[2].div_ceil(self.block[1])]
    }
}

// SAFETY: each task writes one strip of one run of rows of each output; those cover them.
unsafe impl Kernel for Reduce {
    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn scratch(&self) -> usize {
        2 * self.block[1]
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, mut task: Task<'_>) {
        let ([_, length, inner], [rows, strip]) = (self.sides, task.position(self.grid()));
        let (columns, runs) = (run_of(strip, self.block[1], inner), length.div_ceil(self.run));
        let [results, faults] = parts(std::mem::take(&mut task.scratch), columns.len());
        for row in run_of(rows, self.block[0], self.rows()) {
            let line = |a| &words(task.inputs[0])[(row / runs * length + a) * inner..][columns.clone()];
            let along = run_of(row % runs, self.run, length);
            results.copy_from_slice(line(along.start));
            faults.fill(0);
            for a in along.skip(1) {
                let cells = results.iter_mut().zip(&mut *faults).zip(line(a));
                match self.reduction {
                    Reduction::Max => cells.for_each(|((all, _), next)| {
                        *all = all.cast_signed().max(next.cast_signed()).cast_unsigned()
                    }),
                    Reduction::Min => cells.for_each(|((all, _), next)| {
                        *all = all.cast_signed().min(next.cast_signed()).cast_unsigned()
                    }),
                    other => cells.for_each(|((all, fault), &next)| {
                        [*all, *fault] = other.of_words(Dtype::I32, [*all, *fault], next)
                    }),
                }
            }
            write(&task, row * inner + columns.start, [results, faults]);
        }
    }
}

struct Convert {
    /// From and to.
    dtypes: [Dtype; 2],
    count: usize,
}

pub(super) fn conversion(dtypes: [Dtype; 2], shape: &[usize], machine: Machine) -> Step {
    machine.step(Convert { dtypes, count: shape.iter().product() })
}

// SAFETY: each task writes the words of one run of elements in each output. All but the last run fill whole words.
unsafe impl Kernel for Convert {
    fn tasks(&self) -> usize {
        self.count.div_ceil(RUN)
    }

    fn scratch(&self) -> usize {
        4 * RUN
    }

    fn run<S: Simd>(&self, _: S, mut task: Task<'_>) {
        let (elements, [from, to]) =
            (run_of(task.index, RUN, self.count), self.dtypes.map(Dtype::device_bytes));
        let [results, faults] = parts(std::mem::take(&mut task.scratch), (elements.len() * to).div_ceil(4));
        convert(
            self.dtypes,
            &words(task.inputs[0])[elements.start * from / 4..],
            elements.len(),
            results,
            faults,
        );
        write(&task, elements.start * to / 4, [results, faults]);
    }
}
