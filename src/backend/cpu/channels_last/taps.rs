//! Resizing, pooling and padding by tables of taps. Each pair of taps reads the channels of one pixel.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, run_of};
use crate::backend::cpu::vector::{greatest, load_or_zero, splat};
use crate::base::tensor::nchw;
use crate::op::taps::{Taps, pixel};

/// The elements that a task reads, unless a row needs more.
const RUN: usize = 64 << 10;
/// The vectors that share one walk through the taps.
const VECTORS: usize = 4;

struct Pixels {
    op: Taps,
    input: [usize; 4],
    /// Height and width, and the taps along each.
    output: [usize; 2],
    taps: [usize; 2],
    /// In a task.
    rows: usize,
}

/// The shapes have their channels second.
pub(super) fn step(op: Taps, inputs: &[&[usize]], machine: Machine) -> Step {
    let (input, [down, across]) = (nchw(inputs[0]), [inputs[1], inputs[2]]);
    let rows = RUN.div_ceil(across[0] * input[1] * (down[1] * across[1]).max(4));
    machine.step(Pixels { op, input, output: [down[0], across[0]], taps: [down[1], across[1]], rows })
}

impl Pixels {
    #[inline(always)]
    fn apply<S: Simd, const MAX: bool>(&self, simd: S, task: &Task<'_>) {
        let ([batch, channels, height, width], [rows, columns], lanes) =
            (self.input, self.output, S::f32s::LEN);
        let counts = |taps: &[[f32; 2]]| taps.iter().any(|&[_, weight]| weight != 0.0);
        for index in run_of(task.index, self.rows, batch * rows) {
            let image = &task.inputs[0][index / rows * height * width * channels..];
            let down = &task.inputs[1].as_chunks::<2>().0[index % rows * self.taps[0]..][..self.taps[0]];
            for (x, across) in task.inputs[2].as_chunks::<2>().0.chunks_exact(self.taps[1]).enumerate() {
                // Adding to 0 would take the sign off -0.
                let neutral = if MAX { f32::NEG_INFINITY } else { -0.0 };
                let neutral = if counts(down) && counts(across) { neutral } else { self.op.fill };
                for first in (0..channels).step_by(VECTORS * lanes) {
                    let (mut all, left) = ([splat(simd, neutral); VECTORS], channels - first);
                    for &[row, upper] in down.iter().filter(|[_, weight]| *weight != 0.0) {
                        let row = pixel(row, height) * width;
                        for &[column, weight] in across.iter().filter(|[_, weight]| *weight != 0.0) {
                            let (at, weight) =
                                ((row + pixel(column, width)) * channels + first, upper * weight);
                            for (vector, all) in all.iter_mut().enumerate() {
                                if vector * lanes < left {
                                    let value = load_or_zero(simd, image, at + vector * lanes);
                                    *all = if MAX {
                                        greatest::<S>(*all, value)
                                    } else {
                                        value.mul_add(weight, *all)
                                    };
                                }
                            }
                        }
                    }
                    for (vector, all) in all.into_iter().enumerate() {
                        if vector * lanes < left {
                            let at = (index * columns + x) * channels + first + vector * lanes;
                            task.outputs[0].store::<S>(at, all, left - vector * lanes);
                        }
                    }
                }
            }
        }
    }
}

// SAFETY: each task writes its own run of whole rows, and the runs cover the output.
unsafe impl Kernel for Pixels {
    fn tasks(&self) -> usize {
        (self.input[0] * self.output[0]).div_ceil(self.rows)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        match self.op.max {
            true => self.apply::<S, true>(simd, &task),
            false => self.apply::<S, false>(simd, &task),
        }
    }
}
