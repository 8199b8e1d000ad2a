//! Each plane's mean and deviation.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task};
use super::vector::{load, splat};
use crate::op::function::greatest;

struct Moments {
    epsilon: f32,
    planes: usize,
    pixels: usize,
}

pub(super) fn step(epsilon: f32, input: &[usize], machine: Machine) -> Step {
    machine.step(Moments { epsilon, planes: input[0] * input[1], pixels: input[2..].iter().product() })
}

// SAFETY: each task writes its own plane's element of both outputs.
unsafe impl Kernel for Moments {
    fn tasks(&self) -> usize {
        self.planes
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        // Blocks are summed in `f32` about their own first pixel, and merged in `f64`: one pass, and no
        // cancellation where the mean is far above the deviation.
        let (mut total, mut squares) = (0.0, 0.0);
        for block in task.inputs[0][task.index * self.pixels..][..self.pixels].chunks(512) {
            let (mut sums, whole) = ([splat(simd, 0.0); 2], block.len() - block.len() % S::f32s::LEN);
            for at in (0..whole).step_by(S::f32s::LEN) {
                let value = load(simd, block, at) - block[0];
                sums = [sums[0] + value, value.mul_add(value, sums[1])];
            }
            let [mut sum, mut square] =
                [sums[0].as_slice(), sums[1].as_slice()].map(|lanes| f64::from(lanes.iter().sum::<f32>()));
            for value in block[whole..].iter().map(|value| f64::from(value - block[0])) {
                (sum, square) = (sum + value, square + value * value);
            }
            let (first, count) = (f64::from(block[0]), block.len() as f64);
            total += sum + count * first;
            squares += square + first * (2.0 * sum + count * first);
        }
        let mean = total / self.pixels as f64;
        let variance = greatest(squares / self.pixels as f64 - mean * mean, 0.0);
        task.outputs[0].write(task.index, &[mean as f32]);
        task.outputs[1].write(task.index, &[(variance + f64::from(self.epsilon)).powf(-0.5) as f32]);
    }
}
