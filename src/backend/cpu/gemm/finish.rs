//! The end of a layer whose channels are last: its activations, its residual, and the store.

use fearless_simd::prelude::*;

use super::tile::{Store, read};
use crate::backend::cpu::activation::{activate_all, bounds, clamp};
use crate::backend::cpu::kernel::{Output, Task};
use crate::backend::cpu::vector::{LINE, load, load_or_zero, prefetch, store, store_first};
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
    pub fn write<S: Simd>(&self, simd: S, sums: &mut [f32], [rows, columns]: [usize; 2], at: usize) {
        let (lanes, mut residual) = (S::f32s::LEN, self.residual);
        let width = columns.next_multiple_of(lanes);
        let sums = &mut sums[..rows * width];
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
        let words = at..at + (rows - 1) * self.pitch + columns;
        let (mut to, whole) = (self.output.pointer(words.clone()), columns - columns % lanes);
        assert!(residual.is_none_or(|all| words.end <= all.len()));
        let residual = residual.map(|all| &all[at..]);
        for row in 0..rows {
            // SAFETY: there are `rows` rows of `width` sums, and the output and the residual have been checked for `columns` words in
            // each. Only the task's own part of the output is written, as by `Output::write`.
            unsafe {
                let sums = sums.as_ptr().add(row * width);
                let mut column = 0;
                while column < whole {
                    let mut value = read(simd, sums, column);
                    if let Some(residual) = residual {
                        value += read(simd, residual.as_ptr(), row * self.pitch + column);
                    }
                    to.add(column)
                        .copy_from_nonoverlapping(clamp(simd, value, limits).as_slice().as_ptr(), lanes);
                    column += lanes;
                }
                if whole < columns {
                    let mut value = read(simd, sums, whole);
                    if let Some(residual) = residual {
                        value += load_or_zero(simd, residual, row * self.pitch + whole);
                    }
                    store_first::<S>(clamp(simd, value, limits), to.add(whole), columns - whole);
                }
            }
            to = to.wrapping_add(self.pitch);
        }
    }
}
