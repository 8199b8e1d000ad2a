//! The channel norm's gradient.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, run_of};
use crate::backend::cpu::vector::{load_or_zero, splat};
use crate::op::gradient::NORM_FLOOR;

/// A task's pixels.
const RUN: usize = 4096;

struct Norm {
    channels: usize,
    pixels: usize,
    /// Images, and runs of pixels.
    grid: [usize; 2],
}

pub(super) fn step(input: &[usize], machine: Machine) -> Step {
    let pixels = input[2] * input[3];
    machine.step(Norm { channels: input[1], pixels, grid: [input[0], pixels.div_ceil(RUN)] })
}

// SAFETY: each task writes all channels of one run of one image's pixels; those cover the output.
unsafe impl Kernel for Norm {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let [n, run] = task.position(self.grid);
        let pixels = run_of(run, RUN, self.pixels);
        for pixel in pixels.clone().step_by(S::f32s::LEN) {
            let places = (0..self.channels).map(|c| (n * self.channels + c) * self.pixels + pixel);
            let mut squares = splat(simd, 0.0);
            for at in places.clone() {
                let values = load_or_zero(simd, task.inputs[0], at);
                squares = values.mul_add(values, squares);
            }
            let (given, norm) =
                (load_or_zero(simd, task.inputs[1], n * self.pixels + pixel), squares.sqrt() + NORM_FLOOR);
            for at in places {
                task.outputs[0].store::<S>(
                    at,
                    given * load_or_zero(simd, task.inputs[0], at) / norm,
                    pixels.end - pixel,
                );
            }
        }
    }
}
