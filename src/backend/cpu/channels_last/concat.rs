//! Joins the channels of each pixel.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, run_of};
use crate::backend::cpu::vector::load_or_zero;

/// A task's elements, unless a pixel has more.
const RUN: usize = 8192;

struct Concat {
    /// Of each part, and of the whole.
    channels: Vec<usize>,
    total: usize,
    pixels: usize,
}

/// The shapes have their channels second.
pub(super) fn step(inputs: &[&[usize]], machine: Machine) -> Step {
    let channels: Vec<usize> = inputs.iter().map(|shape| shape[1]).collect();
    let pixels = inputs[0].iter().product::<usize>() / channels[0];
    machine.step(Concat { total: channels.iter().sum(), channels, pixels })
}

// SAFETY: each task writes all channels of its own run of pixels, and the runs cover the output.
unsafe impl Kernel for Concat {
    fn tasks(&self) -> usize {
        self.pixels.div_ceil(RUN.div_ceil(self.total))
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        for pixel in run_of(task.index, RUN.div_ceil(self.total), self.pixels) {
            let mut start = pixel * self.total;
            for (part, &channels) in task.inputs.iter().zip(&self.channels) {
                for at in (0..channels).step_by(S::f32s::LEN) {
                    let vector = load_or_zero(simd, part, pixel * channels + at);
                    task.outputs[0].store::<S>(start + at, vector, channels - at);
                }
                start += channels;
            }
        }
    }
}
