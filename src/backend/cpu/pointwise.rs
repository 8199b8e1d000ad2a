//! Pointwise arithmetic.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::{activate_all, bounds, clamp};
use super::function;
use super::kernel::{Kernel, Machine, Output, Step, Task, run_of};
use super::vector::{MAX_LANES, load_or_zero, splat};
use crate::op::function::Function;
use crate::op::pointwise::{Pointwise, runs};

/// A task's elements.
pub(super) const RUN: usize = 16 << 10;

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
        self.inputs_at(inputs, plane / self.output[1], plane % self.output[1])
    }

    #[inline(always)]
    fn inputs_at<'a>(&self, inputs: &[&'a [f32]], image: usize, channel: usize) -> [(&'a [f32], bool); 3] {
        let mut all = [(&[][..], false); 3];
        for (index, input) in all.iter_mut().enumerate() {
            let index = index.min(self.sizes.len() - 1);
            let [n, c, own] = self.sizes[index];
            *input =
                (&inputs[index][(image.min(n - 1) * c + channel.min(c - 1)) * own..], own < self.output[2]);
        }
        all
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

    fn scratch(&self) -> usize {
        RUN + MAX_LANES
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (planes, pixels, length) = self.runs.of(&task);
        let (start, count) = (planes.start * length + pixels.start, planes.len() * pixels.len());
        let share = (task.inputs, planes, pixels);
        let (limits, scratch) =
            (bounds(self.op.activation), &mut task.scratch[..count.next_multiple_of(S::f32s::LEN)]);
        let to = match limits {
            Some(_) => task.outputs[0].part(start..start + count),
            // SAFETY: the scratch memory is this task's own, and is not touched again until `to` has been used.
            None => unsafe { Output::new(scratch.as_mut_ptr(), count) },
        };
        let to = (to, limits.filter(|_| self.op.activation != Function::Identity));
        macro_rules! each {
            ($arity:literal, $operands:pat => $value:expr) => {
                self.compute::<S, $arity>(
                    simd,
                    share,
                    to,
                    #[inline(always)]
                    |$operands| $value,
                )
            };
        }
        // The common functions get loops with no choices in them.
        match self.op.function {
            Function::Identity => each!(1, [a] => a),
            Function::Affine(scale, shift) => each!(1, [a] => a * scale + shift),
            Function::Add => each!(2, [a, b] => a + b),
            Function::Subtract => each!(2, [a, b] => a - b),
            Function::Multiply => each!(2, [a, b] => a * b),
            Function::MultiplyAdd => each!(3, [a, b, c] => a.mul_add(b, c)),
            Function::Normalise => each!(3, [a, b, c] => (a - b) * c),
            other => each!(3, [a, b, c] => function::apply(simd, other, a, b, c)),
        }
        if limits.is_none() {
            activate_all(simd, self.op.activation, scratch);
            task.outputs[0].write(start, &scratch[..count]);
        }
    }
}

impl Elements {
    /// Writes a task's planes and pixels one after another.
    #[inline(always)]
    fn compute<S: Simd, const ARITY: usize>(
        &self,
        simd: S,
        (inputs, planes, pixels): (&[&[f32]], Range<usize>, Range<usize>),
        (to, limits): (Output, Option<[f32; 2]>),
        function: impl Fn([S::f32s; ARITY]) -> S::f32s,
    ) {
        let channels = self.runs.output[1];
        let (mut image, mut channel) = (planes.start / channels, planes.start % channels);
        for start in (0..planes.len()).map(|plane| plane * pixels.len()) {
            let inputs = self.runs.inputs_at(inputs, image, channel);
            let mut at = pixels.start;
            while at < pixels.end {
                let mut operands = [splat(simd, 0.0); ARITY];
                for (operand, (values, repeated)) in operands.iter_mut().zip(inputs) {
                    *operand = if repeated { splat(simd, values[0]) } else { load_or_zero(simd, values, at) };
                }
                let mut value = function(operands);
                if let Some(limits) = limits {
                    value = clamp(simd, value, limits);
                }
                to.store::<S>(start + at - pixels.start, value, pixels.end - at);
                at += S::f32s::LEN;
            }
            (image, channel) = if channel + 1 == channels { (image + 1, 0) } else { (image, channel + 1) };
        }
    }
}
