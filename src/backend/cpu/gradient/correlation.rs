//! A correlation's gradient.
//!
//! A pixel's gradient is a sum over the shifts, of the other input's pixel that it met times the gradient of the outputs
//! whose windows hold that meeting. The second factor is the same for all channels. For each vertical shift, a task gathers
//! it into a row for each horizontal one, and sweeps those over register tiles of channels.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, run_of};
use crate::backend::cpu::row::Row;
use crate::backend::cpu::vector::{MAX_LANES, load, odd_lines, splat, store};
use crate::op::correlation::{Axis, Geometry};

/// A register tile's channels. It is two vectors wide.
const TILE: usize = 4;
/// A task's channels and columns.
const CHANNELS: usize = 16 * TILE;
const COLUMNS: usize = 128;

struct Backward {
    geometry: Geometry,
    second: bool,
    /// The words of a row of sums or factors, and of one of the other input.
    pitch: usize,
    padded: usize,
    /// Images, runs of channels, rows, and runs of columns.
    grid: [usize; 4],
}

pub(super) fn step(geometry: Geometry, second: bool, machine: Machine) -> Step {
    let Geometry { batch, channels, y, x, .. } = geometry;
    let grid = [batch, channels.div_ceil(CHANNELS), y.size, x.size.div_ceil(COLUMNS)];
    let padded = odd_lines(COLUMNS + (x.shifts - 1) * x.step + MAX_LANES);
    machine.step(Backward { geometry, second, pitch: odd_lines(COLUMNS), padded, grid })
}

// SAFETY: each task writes one run of columns of one row, in one run of an image's channels; those cover the output.
unsafe impl Kernel for Backward {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        (CHANNELS + self.geometry.x.shifts) * self.pitch + TILE * self.padded
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (Geometry { channels: all_channels, y, x, scale, .. }, lanes) = (self.geometry, S::f32s::LEN);
        let [n, run, row, strip] = task.position(self.grid);
        let (channels, columns) = (run_of(run, CHANNELS, all_channels), run_of(strip, COLUMNS, x.size));
        let (width, image) =
            (columns.len().next_multiple_of(2 * lanes), task.inputs[usize::from(!self.second)]);
        let (sums, rest) = task.scratch.split_at_mut(CHANNELS * self.pitch);
        let (factors, others) = rest.split_at_mut(x.shifts * self.pitch);
        sums[..channels.len().next_multiple_of(TILE) * self.pitch].fill(0.0);
        // How far the other input's pixel is from this one's, and how far the first input's is.
        let distances = |axis: Axis, shift: usize| match axis.first_shift() + (shift * axis.step) as isize {
            distance if self.second => [-distance, -distance],
            distance => [distance, 0],
        };
        let least = distances(x, 0)[0].min(distances(x, x.shifts - 1)[0]);

        for v in 0..y.shifts {
            let [other_row, first_row] = distances(y, v).map(|distance| row.wrapping_add_signed(distance));
            if other_row >= y.size {
                continue;
            }
            for (u, factors) in factors.chunks_exact_mut(self.pitch).enumerate() {
                let plane = &task.inputs[2][((n * y.shifts + v) * x.shifts + u) * y.out * x.out..];
                self.gather(
                    simd,
                    plane,
                    first_row,
                    columns.start as isize + distances(x, u)[1],
                    &mut factors[..width],
                );
            }
            for (first, sums) in channels.clone().step_by(TILE).zip(sums.chunks_exact_mut(TILE * self.pitch))
            {
                for (c, into) in (first..channels.end).zip(others.chunks_exact_mut(self.padded)) {
                    let pixels = run_of((n * all_channels + c) * y.size + other_row, x.size, usize::MAX);
                    let into = &mut into[..(width + (x.shifts - 1) * x.step).next_multiple_of(lanes)];
                    Row { image, pixels, stride: 1 }.copy(simd, columns.start as isize + least, into);
                }
                for left in (0..width).step_by(2 * lanes) {
                    let mut tile = [[splat(simd, 0.0); 2]; TILE];
                    for (u, factors) in factors.chunks_exact(self.pitch).enumerate() {
                        let (factors, at) =
                            (&factors[left..][..2 * lanes], left + (distances(x, u)[0] - least) as usize);
                        for (c, sums) in tile.iter_mut().enumerate() {
                            let pixels = &others[c * self.padded + at..][..2 * lanes];
                            for (half, sum) in [0, lanes].into_iter().zip(sums) {
                                *sum = load(simd, pixels, half).mul_add(load(simd, factors, half), *sum);
                            }
                        }
                    }
                    for (index, &vector) in tile.as_flattened().iter().enumerate() {
                        let at = index / 2 * self.pitch + left + index % 2 * lanes;
                        store::<S>(load(simd, sums, at) + vector, sums, at);
                    }
                }
            }
        }
        for (c, sums) in channels.zip(sums.chunks_exact(self.pitch)) {
            let start = ((n * all_channels + c) * y.size + row) * x.size + columns.start;
            for at in (0..columns.len()).step_by(lanes) {
                task.outputs[0].store::<S>(start + at, load(simd, sums, at) * scale, columns.len() - at);
            }
        }
    }
}

impl Backward {
    /// For the first input's pixels from `left` on in a row, the sum of one shift's gradients over the windows that hold them.
    #[inline(always)]
    fn gather<S: Simd>(&self, simd: S, plane: &[f32], row: usize, left: isize, into: &mut [f32]) {
        let Geometry { y, x, .. } = self.geometry;
        // The output whose window has this tap on this pixel.
        let output = |axis: Axis, pixel: isize, tap: usize| {
            let distance = usize::try_from(pixel - axis.origin - (tap * axis.dilation) as isize).ok()?;
            (distance.is_multiple_of(axis.stride) && distance / axis.stride < axis.out)
                .then_some(distance / axis.stride)
        };
        let rows = (0..y.kernel).filter_map(|tap| output(y, row as isize, tap));
        if [y.kernel, x.kernel, x.stride] == [1; 3] {
            let pixels = rows.map(|row| run_of(row, x.out, usize::MAX)).next().unwrap_or(0..0);
            return Row { image: plane, pixels, stride: 1 }.copy(simd, left - x.origin, into);
        }
        into.fill(0.0);
        for row in rows {
            for (pixel, sum) in (left..).zip(&mut *into) {
                *sum += (0..x.kernel)
                    .filter_map(|tap| output(x, pixel, tap))
                    .map(|column| plane[row * x.out + column])
                    .sum::<f32>();
            }
        }
    }
}
