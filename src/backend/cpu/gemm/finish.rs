//! The end of a layer whose channels are last: its activations, its residual, and the store.

use fearless_simd::prelude::*;

use super::tile::Store;
use crate::backend::cpu::activation::{activate_all, bounds, clamp};
use crate::backend::cpu::kernel::{Output, Task};
use crate::backend::cpu::vector::{LINE, load, load_or_zero, prefetch, store};
use crate::op::function::Function;
use crate::op::fused::Epilogue;

pub(in crate::backend::cpu) struct Finish<'a> {
    /// What comes before the residual, and what comes last.
    first: Function,
    last: Function,
    residual: Option<&'a [f32]>,
    output: Output,
    /// Of the output's rows.
    pitch: usize,
}

impl<'a> Finish<'a> {
    /// A residual is the task's last input.
    #[inline(always)]
    pub fn new(Epilogue { activation, residual }: Epilogue, task: &Task<'a>, pitch: usize) -> Self {
        let (first, last) = residual.map_or((Function::Identity, activation), |after| (activation, after));
        Self {
            first,
            last,
            residual: residual.and(task.inputs.last().copied()),
            output: task.outputs[0],
            pitch,
        }
    }

    /// How a tile can do all this in its registers, if it can.
    #[inline(always)]
    pub fn in_registers(&self, at: usize) -> Option<Store<'a>> {
        let limits = bounds(self.last).filter(|_| self.first == Function::Identity)?;
        let bounds = Some(limits).filter(|_| self.last != Function::Identity);
        Some(Store { output: self.output, at, pitch: self.pitch, residual: self.residual, bounds })
    }

    /// Fetches the lines that a later store will need.
    #[inline(always)]
    pub fn prefetch(&self, at: usize, rows: usize, columns: usize) {
        for row in 0..rows {
            for column in (0..columns).step_by(LINE) {
                self.output.prefetch_line(at + row * self.pitch + column);
                if let Some(residual) = self.residual {
                    prefetch(residual.as_ptr(), at + row * self.pitch + column);
                }
            }
        }
    }

    /// Stores `sums`, which have their bias, from `at` on. Each of their rows is `columns` filled up to whole vectors.
    #[inline(always)]
    pub fn write<S: Simd>(&self, simd: S, sums: &mut [f32], columns: usize, at: usize) {
        let (lanes, mut residual) = (S::f32s::LEN, self.residual);
        let width = columns.next_multiple_of(lanes);
        if self.first != Function::Identity {
            activate_all(simd, self.first, sums);
        }
        let limits = bounds(self.last);
        if limits.is_none() {
            if let Some(residual) = residual.take() {
                for (row, sums) in sums.chunks_exact_mut(width).enumerate() {
                    for column in (0..width).step_by(lanes) {
                        let other = load_or_zero(simd, residual, at + row * self.pitch + column);
                        store::<S>(load(simd, sums, column) + other, sums, column);
                    }
                }
            }
            activate_all(simd, self.last, sums);
        }
        let limits = limits.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let (mut sums, mut start) = (&*sums, at);
        while let Some((row, rest)) = sums.split_at_checked(width) {
            for (index, vector) in row.chunks_exact(lanes).enumerate() {
                let (mut value, column) = (load(simd, vector, 0), index * lanes);
                if let Some(residual) = residual {
                    value += load_or_zero(simd, residual, start + column);
                }
                self.output.store::<S>(start + column, clamp(simd, value, limits), columns - column);
            }
            (sums, start) = (rest, start + self.pitch);
        }
    }
}
