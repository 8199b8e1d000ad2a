//! The measure of the processor's peak.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, has_32_registers, run_of};
use super::vector::{load, splat};
use crate::op::probe::Probe;

struct Spin {
    rounds: usize,
    words: usize,
    /// A task's words.
    run: usize,
}

pub(super) fn step(Probe { rounds }: Probe, shape: &[usize], machine: Machine) -> Step {
    machine.step(Spin {
        rounds,
        words: shape.iter().product(),
        run: Probe::WIDTH * (32 / (rounds + 1)).max(1),
    })
}

// SAFETY: each task writes its own run, and the runs cover the output.
unsafe impl Kernel for Spin {
    fn tasks(&self) -> usize {
        self.words.div_ceil(self.run)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        const HALF: usize = Probe::CHAINS / 2;
        for at in run_of(task.index, self.run, self.words).step_by(S::f32s::LEN) {
            let x = load(simd, task.inputs[0], at);
            let sum = match (self.rounds, has_32_registers(S::f32s::LEN)) {
                (0, _) => x,
                (_, true) => self.chains::<S, { Probe::CHAINS }>(simd, x, 0),
                (_, false) => self.chains::<S, HALF>(simd, x, 0) + self.chains::<S, HALF>(simd, x, HALF),
            };
            task.outputs[0].store::<S>(at, sum, S::f32s::LEN);
        }
    }
}

impl Spin {
    #[inline(always)]
    fn chains<S: Simd, const COUNT: usize>(&self, simd: S, x: S::f32s, first: usize) -> S::f32s {
        let mut values = [x; COUNT];
        for (index, value) in values.iter_mut().enumerate() {
            *value += (first + index) as f32;
        }
        for _ in 0..self.rounds {
            for value in &mut values {
                *value = value.mul_add(x, x);
            }
        }
        let mut sum = splat(simd, 0.0);
        for value in values {
            sum += value;
        }
        sum
    }
}
