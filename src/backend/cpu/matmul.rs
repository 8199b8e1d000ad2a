//! Matrix products. A task copies a narrow panel of the second matrix, and sweeps rows of the first over it.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{load, load_or_zero, prefetch, splat, store};

/// A register tile's rows. It is two vectors wide.
const TILE: usize = 6;
/// A task's rows and columns. The rows stay in the second cache, and repay the copying of each panel.
const ROWS: usize = 20 * TILE;
const COLUMNS: usize = 128;

struct MatMul {
    rows: usize,
    depth: usize,
    columns: usize,
    lanes: usize,
    /// Matrices, bands and strips.
    grid: [usize; 3],
}

pub(super) fn step(inputs: &[&[usize]], machine: Machine) -> Step {
    let (rows, depth, columns) = (inputs[0][1], inputs[0][2], inputs[1][2]);
    let grid = [inputs[0][0].max(inputs[1][0]), rows.div_ceil(ROWS), columns.div_ceil(COLUMNS)];
    machine.step(MatMul { rows, depth, columns, lanes: machine.lanes, grid })
}

// SAFETY: each task writes one strip of one band of one matrix; those cover the output.
unsafe impl Kernel for MatMul {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        2 * self.lanes * self.depth
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (&Self { rows, depth, columns, .. }, lanes) = (self, S::f32s::LEN);
        let [n, band, strip] = task.position(self.grid);
        // One matrix serves all.
        let [a, b] = [(0, rows), (1, columns)]
            .map(|(input, side)| &task.inputs[input][n * side * depth % task.inputs[input].len()..]);
        let (band, strip, panel) = (
            run_of(band, ROWS, rows),
            run_of(strip, COLUMNS, columns),
            &mut task.scratch[..2 * lanes * depth],
        );
        for left in strip.clone().step_by(2 * lanes) {
            for (k, line) in panel.chunks_exact_mut(2 * lanes).enumerate() {
                prefetch(b.as_ptr(), (k + 8) * columns + left);
                for half in [0, lanes] {
                    store::<S>(load_or_zero(simd, b, k * columns + left + half), line, half);
                }
            }
            for top in band.clone().step_by(TILE) {
                let lines: [&[f32]; TILE] =
                    std::array::from_fn(|row| &a[(top + row).min(rows - 1) * depth..][..depth]);
                let mut sums = [[splat(simd, 0.0); 2]; TILE];
                for (k, line) in (0..depth).zip(panel.chunks_exact(2 * lanes)) {
                    let [low, high] = [load(simd, line, 0), load(simd, line, lanes)];
                    for (sums, line) in sums.iter_mut().zip(lines) {
                        let factor = splat(simd, line[k]);
                        *sums = [low.mul_add(factor, sums[0]), high.mul_add(factor, sums[1])];
                    }
                }
                for (row, sums) in (top..band.end).zip(sums) {
                    for (x, sum) in (left..strip.end).step_by(lanes).zip(sums) {
                        task.outputs[0].store::<S>((n * rows + row) * columns + x, sum, strip.end - x);
                    }
                }
            }
        }
    }
}
