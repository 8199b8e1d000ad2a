//! RAFT's pyramid and convex upsampling.

use fearless_simd::prelude::*;

use super::elementary::exp;
use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::row::Row;
use super::vector::{load_or_zero, splat};
use crate::base::tensor::nchw;
use crate::op::raft::{Level, levels};

struct Pyramid {
    planes: usize,
    levels: Vec<Level>,
}

pub(super) fn pyramid(count: usize, input: &[usize], machine: Machine) -> Step {
    machine.step(Pyramid { planes: input[0] * input[1], levels: levels(input, count) })
}

// SAFETY: each task writes one whole plane.
unsafe impl Kernel for Pyramid {
    fn tasks(&self) -> usize {
        self.planes
    }

    fn scratch(&self) -> usize {
        self.levels[self.levels.len() - 1].end()
    }

    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let (plane, pixels) = (&mut task.scratch[..self.scratch()], self.levels[0].end());
        plane[..pixels].copy_from_slice(&task.inputs[0][task.index * pixels..][..pixels]);
        for (larger, level) in self.levels.iter().zip(&self.levels[1..]) {
            let (from, to) = plane[larger.start..level.end()].split_at_mut(level.start - larger.start);
            for (rows, means) in from.chunks_exact(2 * larger.size[1]).zip(to.chunks_exact_mut(level.size[1]))
            {
                let (upper, lower) = rows.split_at(larger.size[1]);
                for (mean, ([a, b], [c, d])) in
                    means.iter_mut().zip(upper.as_chunks().0.iter().zip(lower.as_chunks().0))
                {
                    *mean = 0.25 * (a + b + c + d);
                }
            }
        }
        task.outputs[0].write(task.index * plane.len(), plane);
    }
}

struct Upsample {
    factor: usize,
    flow: [usize; 4],
}

pub(super) fn convex_upsample(factor: usize, flow: &[usize], machine: Machine) -> Step {
    machine.step(Upsample { factor, flow: nchw(flow) })
}

// SAFETY: each task writes one row of the output, in every channel of one image.
unsafe impl Kernel for Upsample {
    fn tasks(&self) -> usize {
        self.flow[0] * self.flow[2] * self.factor
    }

    fn scratch(&self) -> usize {
        self.flow[1] * self.flow[3] * self.factor
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([batch, channels, height, width], factor) = (self.flow, self.factor);
        let [n, y, j] = task.position([batch, height, factor]);
        for x in (0..width).step_by(S::f32s::LEN) {
            for i in 0..factor {
                let (mut weights, mut largest, mut total) =
                    ([splat(simd, 0.0); 9], splat(simd, f32::MIN), splat(simd, 0.0));
                for (tap, logit) in weights.iter_mut().enumerate() {
                    let plane = ((n * 9 + tap) * factor + j) * factor + i;
                    *logit = load_or_zero(simd, task.inputs[1], (plane * height + y) * width + x);
                    largest = largest.max(*logit);
                }
                for weight in &mut weights {
                    *weight = exp(simd, *weight - largest);
                    total += *weight;
                }
                for c in 0..channels {
                    let mut sum = splat(simd, 0.0);
                    for (tap, &weight) in weights.iter().enumerate() {
                        let row = (y + tap / 3).wrapping_sub(1);
                        let pixels = if row < height {
                            run_of((n * channels + c) * height + row, width, usize::MAX)
                        } else {
                            0..0
                        };
                        let row = Row { image: task.inputs[0], pixels, stride: 1 };
                        sum = row.load(simd, tap as isize % 3 - 1, x).mul_add(weight, sum);
                    }
                    for (x, &value) in (x..width).zip((sum * factor as f32 / total).as_slice()) {
                        task.scratch[(c * width + x) * factor + i] = value;
                    }
                }
            }
        }
        for (c, row) in task.scratch.chunks_exact(width * factor).take(channels).enumerate() {
            task.outputs[0].write((((n * channels + c) * height + y) * factor + j) * row.len(), row);
        }
    }
}
