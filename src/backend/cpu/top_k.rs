//! The largest or smallest elements of each row. Only those that beat the `k`th best so far are looked at twice.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::typed::words;
use crate::base::dtype::Dtype;
use crate::op::top_k::{TopK, rank};

/// A task's elements, unless one row has more.
const RUN: usize = 8192;
/// The elements that are tested together against the `k`th best.
const BLOCK: usize = 32;

struct Select {
    op: TopK,
    dtype: Dtype,
    rows: usize,
    length: usize,
}

pub(super) fn step(op: TopK, dtype: Dtype, input: &[usize], machine: Machine) -> Step {
    machine.step(Select { op, dtype, rows: input[0], length: input[1] })
}

impl Select {
    /// The candidates that are held before the worse ones are dropped.
    fn room(&self) -> usize {
        (2 * self.op.k + BLOCK).min(self.length) + BLOCK
    }
}

// SAFETY: each task writes its own run of whole rows, and the runs cover the output.
unsafe impl Kernel for Select {
    fn tasks(&self) -> usize {
        self.rows.div_ceil(RUN.div_ceil(self.length))
    }

    fn scratch(&self) -> usize {
        2 * self.room() + self.op.k
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let (&Self { op: TopK { k, largest }, dtype, rows, length }, room) = (self, self.room());
        let (held, indices) = task.scratch.split_at_mut(2 * room);
        // Each is a rank above an index, so the least is the best.
        let held: &mut [u64] = bytemuck::cast_slice_mut(held);
        let flip = if largest { u32::MAX } else { 0 };
        for row in run_of(task.index, RUN.div_ceil(length), rows) {
            let (mut count, mut worst) = (0, u32::MAX);
            for (number, block) in words(task.inputs[0])[row * length..][..length].chunks(BLOCK).enumerate() {
                if !block.iter().fold(false, |any, &word| any | (rank(dtype, word) ^ flip <= worst)) {
                    continue;
                }
                if count + BLOCK > room {
                    (worst, count) = ((*held[..count].select_nth_unstable(k - 1).1 >> 32) as u32, k);
                }
                for (index, &word) in (number * BLOCK..).zip(block) {
                    let own = rank(dtype, word) ^ flip;
                    held[count] = u64::from(own) << 32 | index as u64;
                    count += usize::from(own <= worst);
                }
            }
            held[..count].select_nth_unstable(k - 1).0.sort_unstable();
            indices
                .iter_mut()
                .zip(&held[..k])
                .for_each(|(index, &best)| *index = f32::from_bits(best as u32));
            task.outputs[0].write(row * k, &indices[..k]);
        }
    }
}
