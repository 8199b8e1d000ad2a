//! The channel norm. It is bound by memory, so all that matters is to stream well.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{load, load_or_zero, splat, store};
use crate::base::tensor::nchw;

/// A task's pixels: long enough for the prefetcher, while their sums stay in the first cache.
const RUN: usize = 4096;
/// Channels read side by side.
const STREAMS: usize = 4;

struct Norm {
    batch: usize,
    channels: usize,
    pixels: usize,
}

pub(super) fn step(input: &[usize], machine: Machine) -> Step {
    let [batch, channels, height, width] = nchw(input);
    machine.step(Norm { batch, channels, pixels: height * width })
}

// SAFETY: each task writes its own run of one image's pixels, and the runs cover the output.
unsafe impl Kernel for Norm {
    fn tasks(&self) -> usize {
        self.batch * self.pixels.div_ceil(RUN)
    }

    fn scratch(&self) -> usize {
        RUN
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let [n, run] = task.position([self.batch, self.pixels.div_ceil(RUN)]);
        let pixels = run_of(run, RUN, self.pixels);
        for first in (0..self.channels).step_by(STREAMS) {
            let planes = &task.inputs[0][(n * self.channels + first) * self.pixels + pixels.start..];
            let streams = STREAMS.min(self.channels - first);
            for at in (0..pixels.len()).step_by(S::f32s::LEN) {
                let mut sum = if first == 0 { splat(simd, 0.0) } else { load(simd, task.scratch, at) };
                for c in 0..streams {
                    let value = load_or_zero(simd, planes, c * self.pixels + at);
                    sum = value.mul_add(value, sum);
                }
                if first + streams < self.channels {
                    store::<S>(sum, task.scratch, at);
                } else {
                    task.outputs[0].store::<S>(
                        n * self.pixels + pixels.start + at,
                        sum.sqrt(),
                        pixels.len() - at,
                    );
                }
            }
        }
    }
}
