//! Pointwise arithmetic, and the activations that other kernels fuse.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::elementary::{sigmoid, tanh};
use super::function;
use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{load_or_zero, splat};
use crate::op::function::Function;
use crate::op::pointwise::{Pointwise, runs};

/// A task's elements.
pub(super) const RUN: usize = 16 << 10;

#[inline(always)]
pub(super) fn activate<S: Simd>(simd: S, activation: Function, x: S::f32s) -> S::f32s {
    match activation {
        Function::Leaky(slope) => {
            let floor = if slope == 0.0 { 0.0 } else { f32::NEG_INFINITY };
            x.simd_lt(0.0).select(x.max(floor) * slope, x)
        }
        Function::Sigmoid => sigmoid(simd, x),
        Function::Tanh => tanh(simd, x),
        Function::AtLeast(threshold) => {
            x.simd_ge(threshold).select(splat(simd, 1.0), x.is_nan().select(x, splat(simd, 0.0)))
        }
        _ => x,
    }
}

/// How a node's elements are shared among tasks.
pub(super) struct Runs {
    /// The [images, channels and pixels](runs) of each input, and of the output.
    sizes: Vec<[usize; 3]>,
    output: [usize; 3],
    /// The planes in a task; above one only if they are short.
    planes: usize,
    /// Runs of planes, and runs of pixels.
    grid: [usize; 2],
}

impl Runs {
    pub fn new(inputs: &[&[usize]], output: &[usize]) -> Self {
        let mut sizes = runs(inputs, output).expect("the node was checked");
        let output @ [batch, channels, pixels] = sizes.remove(inputs.len());
        let planes = (RUN / pixels).max(1);
        Self { sizes, output, planes, grid: [(batch * channels).div_ceil(planes), pixels.div_ceil(RUN)] }
    }

    pub fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    /// A task's planes and pixels, and the length of a plane.
    #[inline(always)]
    pub fn of(&self, task: &Task<'_>) -> (Range<usize>, Range<usize>, usize) {
        let ([planes, run], [batch, channels, length]) = (task.position(self.grid), self.output);
        (run_of(planes, self.planes, batch * channels), run_of(run, RUN, length), length)
    }

    /// Each input from a plane on, and whether that is one repeated value. Absent inputs repeat the last.
    #[inline(always)]
    pub fn inputs<'a>(&self, inputs: &[&'a [f32]], plane: usize) -> [(&'a [f32], bool); 3] {
        let [_, channels, length] = self.output;
        [0, 1, 2].map(|index| {
            let index = index.min(self.sizes.len() - 1);
            let [n, c, own] = self.sizes[index];
            (&inputs[index][(plane / channels % n * c + plane % c) * own..], own < length)
        })
    }
}

struct Elements {
    op: Pointwise,
    runs: Runs,
}

pub(super) fn step(op: Pointwise, inputs: &[&[usize]], output: &[usize], machine: Machine) -> Step {
    machine.step(Elements { op, runs: Runs::new(inputs, output) })
}

// SAFETY: each task writes one run of pixels in one run of planes; those cover the output.
unsafe impl Kernel for Elements {
    fn tasks(&self) -> usize {
        self.runs.tasks()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        // Compiled apart, so that the other functions' calls and constants do not crowd the common loop's registers.
        match self.op.function.is_polynomial() {
            true => self.compute::<S, true>(simd, task),
            false => self.compute::<S, false>(simd, task),
        }
    }
}

impl Elements {
    #[inline(always)]
    fn compute<S: Simd, const POLYNOMIAL: bool>(&self, simd: S, task: Task<'_>) {
        let (planes, pixels, length) = self.runs.of(&task);
        for plane in planes {
            let inputs = self.runs.inputs(task.inputs, plane);
            for at in pixels.clone().step_by(S::f32s::LEN) {
                let mut operands = [splat(simd, 0.0); 3];
                for (operand, (values, repeated)) in operands.iter_mut().zip(inputs) {
                    *operand = if repeated { splat(simd, values[0]) } else { load_or_zero(simd, values, at) };
                }
                let [a, b, c] = operands;
                let value = match self.op.function {
                    other if !POLYNOMIAL => function::apply(simd, other, a, b, c),

                    Function::Affine(scale, shift) => a * scale + shift,
                    Function::Add => a + b,
                    Function::Subtract => a - b,
                    Function::Multiply => a * b,
                    Function::MultiplyAdd => a.mul_add(b, c),
                    Function::Normalise => (a - b) * c,
                    _ => a,
                };
                task.outputs[0].store::<S>(
                    plane * length + at,
                    activate(simd, self.op.activation, value),
                    pixels.end - at,
                );
            }
        }
    }
}
