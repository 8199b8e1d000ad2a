//! Adaptive separable convolution and its gradients, with vectors along a row.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::row::Row;
use super::vector::{MAX_LANES, load, load_or_zero, splat, store};
use crate::base::tensor::nchw;
use crate::op::GradientOf;

/// The sums that are made together, so that the additions do not wait for each other.
const CHAINS: usize = 8;
/// The pixels of a row in a task, so that its part of the input stays in the cache.
const RUN: usize = 128;

#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    channels: usize,
    /// Heights and widths.
    input: [usize; 2],
    output: [usize; 2],
    taps: [usize; 2],
}

pub(super) fn step(of: GradientOf, inputs: &[&[usize]], machine: Machine) -> Step {
    let ([batch, channels, height, width], [_, down, rows, columns]) = (nchw(inputs[0]), nchw(inputs[1]));
    let sizes = Sizes {
        batch,
        channels,
        input: [height, width],
        output: [rows, columns],
        taps: [down, inputs[2][1]],
    };
    if of != Some(0) {
        return machine.step(Lines { sizes, of });
    }
    machine.step(Spread { sizes, band: height.div_ceil(machine.parts(batch * channels, height)).min(64) })
}

/// The output, or either kernel's gradient. Each filters the window's lines with one kernel, and then weights or keeps the results.
struct Lines {
    sizes: Sizes,
    of: GradientOf,
}

impl Lines {
    /// Images, runs of a row, and rows.
    fn grid(&self) -> [usize; 3] {
        [self.sizes.batch, self.sizes.output[1].div_ceil(RUN), self.sizes.output[0]]
    }
}

/// For so many lines that start `outer` apart: the sum of `weights` times the pixels that are `inner` apart.
#[inline(always)]
fn filter<S: Simd>(
    simd: S,
    window: &[f32],
    weights: &[f32],
    [outer, inner]: [usize; 2],
    lines: usize,
) -> [S::f32s; CHAINS] {
    let (lanes, mut sums) = (S::f32s::LEN, [splat(simd, 0.0); CHAINS]);
    let reach = (CHAINS - 1) * outer + lanes;
    let is_whole = window.len() >= (weights.len() / lanes - 1) * inner + reach;
    for (tap, weight) in weights.chunks_exact(lanes).enumerate() {
        let weight = load(simd, weight, 0);
        if is_whole {
            let part = &window[tap * inner..][..reach];
            for (line, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the last line's vector ends at `reach`, which is the part's length.
                let pixels = unsafe { part.get_unchecked(line * outer..line * outer + lanes) };
                *sum = S::f32s::from_slice(simd, pixels).mul_add(weight, *sum);
            }
        } else {
            for (line, sum) in sums.iter_mut().enumerate() {
                *sum = load_or_zero(simd, window, tap * inner + line.min(lines - 1) * outer)
                    .mul_add(weight, *sum);
            }
        }
    }
    sums
}

// SAFETY: each task writes one run of one row, in all of an image's planes; those cover the output.
unsafe impl Kernel for Lines {
    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn scratch(&self) -> usize {
        (self.sizes.taps[0] + self.sizes.taps[1]) * (RUN + MAX_LANES)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let Sizes { channels, input: [height, width], output: [rows, columns], taps, .. } = self.sizes;
        let ([n, run, y], lanes) = (task.position(self.grid()), S::f32s::LEN);
        let (run, [own, other]) =
            (run_of(run, RUN, columns), if self.of == Some(2) { [1, 0] } else { [0, 1] });
        let (steps, at) = ([[width, 1][own], [width, 1][other]], |plane: usize| (plane * rows + y) * columns);
        // For each vector of pixels, the kernel that filters the lines, and then the other kernel or its gradient.
        let (filters, owns) = task.scratch.split_at_mut(taps[other] * RUN);
        for (axis, staged) in [(other, &mut *filters), (own, &mut *owns)] {
            for tap in 0..taps[axis] {
                for (index, x) in run.clone().step_by(lanes).enumerate() {
                    let vector = match self.of == Some(1 + axis) {
                        true => splat(simd, 0.0),
                        false => load_or_zero(simd, task.inputs[1 + axis], at(n * taps[axis] + tap) + x),
                    };
                    store::<S>(vector, staged, (index * taps[axis] + tap) * lanes);
                }
            }
        }
        for plane in n * channels..(n + 1) * channels {
            let both =
                filters.chunks_exact(taps[other] * lanes).zip(owns.chunks_exact_mut(taps[own] * lanes));
            for (x, (weights, owns)) in run.clone().step_by(lanes).zip(both) {
                let window = &task.inputs[0][(plane * height + y) * width + x..];
                let given = task.inputs.get(3).map(|given| &given[at(plane) + x..]);
                let mut total = splat(simd, 0.0);
                for first in (0..taps[own]).step_by(CHAINS) {
                    let sums = filter(simd, &window[first * steps[0]..], weights, steps, taps[own] - first);
                    for (own, sum) in owns[first * lanes..].chunks_exact_mut(lanes).zip(sums) {
                        match given {
                            Some(given) => store::<S>(
                                sum.mul_add(load_or_zero(simd, given, 0), load(simd, own, 0)),
                                own,
                                0,
                            ),
                            None => total = sum.mul_add(load(simd, own, 0), total),
                        }
                    }
                }
                if given.is_none() {
                    task.outputs[0].store::<S>(at(plane) + x, total, run.end - x);
                }
            }
        }
        for tap in 0..if self.of.is_some() { taps[own] } else { 0 } {
            for (index, x) in run.clone().step_by(lanes).enumerate() {
                let found = load(simd, owns, (index * taps[own] + tap) * lanes);
                task.outputs[0].store::<S>(at(n * taps[own] + tap) + x, found, run.end - x);
            }
        }
    }
}

/// The input's gradient. Each row of the horizontal kernels is shifted so that its taps lie over the pixels that they read.
struct Spread {
    sizes: Sizes,
    /// The rows in a task.
    band: usize,
}

impl Spread {
    /// Planes, bands, and runs of a row.
    fn grid(&self) -> [usize; 3] {
        let Sizes { batch, channels, input, .. } = self.sizes;
        [batch * channels, input[0].div_ceil(self.band), input[1].div_ceil(RUN)]
    }

    /// The words that a run's pixels are read by, along a row of the output.
    fn reach(&self) -> usize {
        (RUN + self.sizes.taps[1]).next_multiple_of(MAX_LANES)
    }
}

// SAFETY: each task writes one run of the rows in one band of one plane; those cover the output.
unsafe impl Kernel for Spread {
    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn scratch(&self) -> usize {
        (self.band + self.sizes.taps[1]) * RUN + 2 * self.reach()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let Sizes { channels, input: [height, width], output: [rows, columns], taps: [down, across], .. } =
            self.sizes;
        let ([plane, band, run], lanes) = (task.position(self.grid()), S::f32s::LEN);
        let (n, band, run) = (plane / channels, run_of(band, self.band, height), run_of(run, RUN, width));
        let (sums, rest) = task.scratch.split_at_mut(self.band * RUN);
        let (shifted, rest) = rest.split_at_mut(across * RUN);
        let (given, shares) = rest[..2 * self.reach()].split_at_mut(self.reach());
        let left = run.start as isize - (across - 1) as isize;
        sums.fill(0.0);
        for y in (band.start + 1).saturating_sub(down)..band.end.min(rows) {
            let row = |input: usize, plane: usize| {
                let start = (plane * rows + y) * columns;
                Row { image: task.inputs[input], pixels: start..start + columns, stride: 1 }
            };
            for (tap, into) in shifted.chunks_exact_mut(RUN).rev().enumerate() {
                row(2, n * across + tap).copy(simd, run.start as isize - tap as isize, into);
            }
            row(3, plane).copy(simd, left, given);
            for target in y.max(band.start)..band.end.min(y + down) {
                row(1, n * down + target - y).copy(simd, left, shares);
                shares.iter_mut().zip(&*given).for_each(|(share, given)| *share *= given);
                for x in (0..run.len()).step_by(4 * lanes) {
                    let into = &mut sums[(target - band.start) * RUN + x..][..4 * lanes];
                    let mut totals = [splat(simd, 0.0); 4];
                    for (weights, shares) in shifted.chunks_exact(RUN).zip(shares[x..].windows(4 * lanes)) {
                        let weights = &weights[x..][..4 * lanes];
                        for (at, total) in (0..).step_by(lanes).zip(&mut totals) {
                            *total = load(simd, shares, at).mul_add(load(simd, weights, at), *total);
                        }
                    }
                    for (at, total) in (0..).step_by(lanes).zip(totals) {
                        store::<S>(total + load(simd, into, at), into, at);
                    }
                }
            }
        }
        for (y, sums) in band.zip(sums.chunks_exact(RUN)) {
            task.outputs[0].write((plane * height + y) * width + run.start, &sums[..run.len()]);
        }
    }
}
