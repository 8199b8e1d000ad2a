//! Pointwise arithmetic, and the activations that other kernels fuse.

use fearless_simd::prelude::*;

use super::elementary::{sigmoid, tanh};
use super::formula;
use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{load_or_zero, splat};
use crate::base::tensor::nchw;
use crate::op::pointwise::{Activation, Function, Pointwise};

/// A task's elements.
const RUN: usize = 16 << 10;

#[inline(always)]
pub(super) fn activate<S: Simd>(simd: S, activation: Activation, x: S::f32s) -> S::f32s {
    match activation {
        Activation::None => x,
        Activation::Leaky(slope) => {
            let floor = if slope == 0.0 { 0.0 } else { f32::NEG_INFINITY };
            x.simd_lt(0.0).select(x.max(floor) * slope, x)
        }
        Activation::Sigmoid => sigmoid(simd, x),
        Activation::Tanh => tanh(simd, x),
        Activation::AtLeast(threshold) => {
            x.simd_ge(threshold).select(splat(simd, 1.0), x.is_nan().select(x, splat(simd, 0.0)))
        }
    }
}

struct Elements {
    op: Pointwise,
    /// The images, channels and pixels of each input, and of the output.
    sizes: Vec<[usize; 3]>,
    output: [usize; 3],
    /// The planes in a task; above one only if they are short.
    planes: usize,
    /// Runs of planes, and runs of pixels.
    grid: [usize; 2],
}

pub(super) fn step(op: Pointwise, inputs: &[&[usize]], output: &[usize], machine: Machine) -> Step {
    let sizes: Vec<_> = inputs.iter().map(|shape| nchw(shape)).map(|[n, c, h, w]| [n, c, h * w]).collect();
    let output @ [batch, channels, pixels] = [output[0], output[1], output[2] * output[3]];
    let planes = (RUN / pixels).max(1);
    machine.step(Elements {
        op,
        sizes,
        output,
        planes,
        grid: [(batch * channels).div_ceil(planes), pixels.div_ceil(RUN)],
    })
}

// SAFETY: each task writes one run of pixels in one run of planes; those cover the output.
unsafe impl Kernel for Elements {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        // Compiled apart, so that the formulas' calls and constants do not crowd the common loop's registers.
        match self.op.function {
            Function::Formula(_) => self.compute::<S, true>(simd, task),
            _ => self.compute::<S, false>(simd, task),
        }
    }
}

impl Elements {
    #[inline(always)]
    fn compute<S: Simd, const FORMULA: bool>(&self, simd: S, task: Task<'_>) {
        let ([planes, run], [batch, channels, length]) = (task.position(self.grid), self.output);
        let pixels = run_of(run, RUN, length);
        for plane in run_of(planes, self.planes, batch * channels) {
            // Each input's plane, and whether it is one repeated value. Absent inputs repeat the last.
            let inputs = [0, 1, 2].map(|index| {
                let index = index.min(self.sizes.len() - 1);
                let [n, c, own] = self.sizes[index];
                (&task.inputs[index][(plane / channels % n * c + plane % c) * own..], own < length)
            });
            for at in pixels.clone().step_by(S::f32s::LEN) {
                let mut operands = [splat(simd, 0.0); 3];
                for (operand, (values, repeated)) in operands.iter_mut().zip(inputs) {
                    *operand = if repeated { splat(simd, values[0]) } else { load_or_zero(simd, values, at) };
                }
                let [a, b, c] = operands;
                let value = match self.op.function {
                    Function::Formula(formula) if FORMULA => formula::apply(simd, formula, a, b, c),
                    Function::Copy | Function::Formula(_) => a,
                    Function::Affine(scale, shift) => a * scale + shift,
                    Function::Add => a + b,
                    Function::Subtract => a - b,
                    Function::Multiply => a * b,
                    Function::MultiplyAdd => a.mul_add(b, c),
                    Function::Normalise => (a - b) * c,
                    Function::Mix => (b - a).mul_add(c, a),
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
