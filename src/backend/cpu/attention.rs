//! Multi-scale deformable attention, with vectors along a head's channels.
//!
//! A task keeps to one head, so that the values it samples stay in the cache from query to query.

use bytemuck::cast_slice_mut;
use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{load_or_zero, prefetch_run, splat};
use crate::base::tensor::nchw;

/// A task's queries.
const RUN: usize = 128;

struct Attend {
    value: [usize; 4],
    queries: usize,
    samples: usize,
    /// Images, heads, and runs of queries.
    grid: [usize; 3],
}

pub(super) fn step(inputs: &[&[usize]], machine: Machine) -> Step {
    let (value, [n, queries, heads, samples]) = (nchw(inputs[0]), nchw(inputs[3]));
    machine.step(Attend { value, queries, samples, grid: [n, heads, queries.div_ceil(RUN)] })
}

// SAFETY: each task writes one head's channels for one run of one image's queries; those cover the output.
unsafe impl Kernel for Attend {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        8 * self.samples
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([n, head, run], [_, positions, heads, channels]) = (task.position(self.grid), self.value);
        let (lanes, pitch, levels) = (S::f32s::LEN, heads * channels, task.inputs[1].as_chunks::<3>().0);
        let (value, points) =
            (&task.inputs[0][n * positions * pitch + head * channels..], self.samples / levels.len());
        // The corners that are inside: each one's position, and the bits of its weight.
        let corners = cast_slice_mut::<f32, [u32; 2]>(&mut task.scratch[..self.scratch()]);

        for query in run_of(run, RUN, self.queries) {
            let (row, mut count) = ((n * self.queries + query) * heads + head, 0);
            let locations = task.inputs[2].as_chunks::<2>().0[row * self.samples..].chunks_exact(points);
            let weights = task.inputs[3][row * self.samples..].chunks_exact(points);
            for ((&[height, width, start], locations), weights) in levels.iter().zip(locations).zip(weights) {
                let [rows, columns, start] = [height, width, start].map(|number| number as u32);
                for (&[x, y], &weight) in locations.iter().zip(weights) {
                    if !(x.is_finite() && y.is_finite()) || weight.is_nan() {
                        // Even a sample that is outside gives NaN then.
                        corners[count] = [start, f32::NAN.to_bits()];
                        count += 1;
                        continue;
                    }
                    let [x, y] =
                        [(x, width), (y, height)].map(|(at, side)| (at * side - 0.5).max(-2.0).min(side));
                    let ([left, top], [across, down]) =
                        ([x, y].map(|at| at.floor() as i32 as u32), [x, y].map(|at| at - at.floor()));
                    for (y, share) in [(top, 1.0 - down), (top.wrapping_add(1), down)] {
                        for (x, part) in [(left, 1.0 - across), (left.wrapping_add(1), across)] {
                            if y < rows && x < columns {
                                let position = start + y * columns + x;
                                prefetch_run(value.as_ptr(), position as usize * pitch, channels);
                                corners[count] = [position, (weight * share * part).to_bits()];
                                count += 1;
                            }
                        }
                    }
                }
            }
            // Four vectors at a time, so that the additions do not wait for each other.
            for first in (0..channels).step_by(4 * lanes) {
                let (mut sums, vectors) = ([splat(simd, 0.0); 4], (channels - first).div_ceil(lanes));
                for &[position, weight] in &corners[..count] {
                    let (at, weight) =
                        (position as usize * pitch + first, splat(simd, f32::from_bits(weight)));
                    for (index, sum) in sums.iter_mut().enumerate() {
                        if index < vectors {
                            *sum = load_or_zero(simd, value, at + index * lanes).mul_add(weight, *sum);
                        }
                    }
                }
                for (d, sum) in (first..channels).step_by(lanes).zip(sums) {
                    task.outputs[0].store::<S>(row * channels + d, sum, channels - d);
                }
            }
        }
    }
}
