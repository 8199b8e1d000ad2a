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
    machine
        .step(Spread { sizes, band: height.div_ceil(height.div_ceil(48).next_multiple_of(machine.threads)) })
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
    // Three taps at a time, which share the work on addresses.
    let grouped = if is_whole { weights.len() / lanes / 3 * 3 } else { 0 };
    for (tap, three) in (0..grouped).step_by(3).zip(weights.chunks_exact(3 * lanes)) {
        let (part, three) = (
            &window[tap * inner..][..2 * inner + reach],
            [load(simd, three, 0), load(simd, three, lanes), load(simd, three, 2 * lanes)],
        );
        for (line, sum) in sums.iter_mut().enumerate() {
            for (index, &weight) in three.iter().enumerate() {
                let at = line * outer + index * inner;
                // SAFETY: the last line's vector for the last tap ends where the part does.
                *sum = S::f32s::from_slice(simd, unsafe { part.get_unchecked(at..at + lanes) })
                    .mul_add(weight, *sum);
            }
        }
    }
    for (tap, weight) in weights.chunks_exact(lanes).enumerate().skip(grouped) {
        let weight = load(simd, weight, 0);
        for (line, sum) in sums.iter_mut().enumerate() {
            *sum =
                load_or_zero(simd, window, tap * inner + line.min(lines - 1) * outer).mul_add(weight, *sum);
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
        let at = |plane: usize| (plane * rows + y) * columns;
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
                    let sums = match own {
                        0 => filter(simd, &window[first * width..], weights, [width, 1], taps[own] - first),
                        _ => filter(simd, &window[first..], weights, [1, width], taps[own] - first),
                    };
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

/// The input's gradient. For a vector of output columns, what each horizontal tap adds to each row of the input is a sum over the
/// output's rows. That is a matrix product, and only its results are moved along to the pixels that the taps read.
struct Spread {
    sizes: Sizes,
    /// The rows in a task.
    band: usize,
}

impl Spread {
    /// The channels in a task, which share the copy of the horizontal kernels.
    const CHANNELS: usize = 4;
    /// The rows and the taps of a tile in registers.
    const TILE: [usize; 2] = [3, 4];

    /// Images, runs of channels, and bands.
    fn grid(&self) -> [usize; 3] {
        [
            self.sizes.batch,
            self.sizes.channels.div_ceil(Self::CHANNELS),
            self.sizes.input[0].div_ceil(self.band),
        ]
    }

    /// The words in a row of sums, the output's rows that reach a band, and the tiles' columns.
    fn sides(&self) -> [usize; 3] {
        let Sizes { input, taps, .. } = self.sizes;
        [input[1] + MAX_LANES + Self::TILE[1], self.band + taps[0], taps[1].div_ceil(Self::TILE[1])]
    }

    /// The words of the sums, of the horizontal kernels, and of one tile's shares.
    fn parts(&self) -> [usize; 3] {
        let ([pitch, reach, columns], [rows, taps]) = (self.sides(), Self::TILE);
        [
            Self::CHANNELS * (self.band + rows) * pitch,
            columns * reach * taps * MAX_LANES,
            (reach + rows) * rows * MAX_LANES,
        ]
    }
}

// SAFETY: each task writes one band of rows in one run of an image's channels; those cover the output.
unsafe impl Kernel for Spread {
    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn scratch(&self) -> usize {
        self.parts().iter().sum::<usize>() + self.parts()[2] + self.sides()[1] * Self::CHANNELS * MAX_LANES
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        const ROWS: usize = Spread::TILE[0];
        const TAPS: usize = Spread::TILE[1];
        let Sizes {
            channels: all,
            input: [height, width],
            output: [rows, columns],
            taps: [down, across],
            ..
        } = self.sizes;
        let ([n, channels, band], [pitch, reach, _], lanes) =
            (task.position(self.grid()), self.sides(), S::f32s::LEN);
        let (channels, band) = (run_of(channels, Self::CHANNELS, all), run_of(band, self.band, height));
        let (kernels, rest) = task.scratch.split_at_mut(self.parts()[1]);
        let (verticals, rest) = rest.split_at_mut(self.parts()[2]);
        let (shares, rest) = rest.split_at_mut(self.parts()[2]);
        let (givens, sums) = rest.split_at_mut(reach * Self::CHANNELS * MAX_LANES);
        let (sums, top) = (&mut sums[..self.parts()[0]], (band.start + 1).saturating_sub(down));
        let row = |input: usize, plane: usize, y: usize| {
            let start = (plane * rows + y) * columns;
            Row { image: task.inputs[input], pixels: start..start + columns, stride: 1 }
        };
        sums.fill(0.0);
        for x in (0..columns).step_by(lanes) {
            for (index, y) in (top..band.end.min(rows)).enumerate() {
                for tap in 0..across.next_multiple_of(TAPS) {
                    let vector = if tap < across {
                        row(2, n * across + tap, y).load(simd, 0, x)
                    } else {
                        splat(simd, 0.0)
                    };
                    store::<S>(vector, kernels, ((tap / TAPS * reach + index) * TAPS + tap % TAPS) * lanes);
                }
                for (own, c) in channels.clone().enumerate() {
                    store::<S>(
                        row(3, n * all + c, y).load(simd, 0, x),
                        givens,
                        (own * reach + index) * lanes,
                    );
                }
            }
            for first in band.clone().step_by(ROWS) {
                let sources = (first + 1).saturating_sub(down)..(first + ROWS).min(band.end).min(rows);
                for (y, into) in sources.clone().zip(verticals.chunks_exact_mut(ROWS * lanes)) {
                    for own in 0..ROWS {
                        let tap = (first + own).wrapping_sub(y);
                        let vector = if tap < down {
                            row(1, n * down + tap, y).load(simd, 0, x)
                        } else {
                            splat(simd, 0.0)
                        };
                        store::<S>(vector, into, own * lanes);
                    }
                }
                for (c, sums) in
                    sums.chunks_exact_mut((self.band + ROWS) * pitch).take(channels.len()).enumerate()
                {
                    let givens = &givens[(c * reach + sources.start - top) * lanes..];
                    for index in 0..sources.len() * ROWS {
                        let share =
                            load(simd, verticals, index * lanes) * load(simd, givens, index / ROWS * lanes);
                        store::<S>(share, shares, index * lanes);
                    }
                    for tap in (0..across).step_by(TAPS) {
                        let weights = &kernels[(tap * reach + (sources.start - top) * TAPS) * lanes..]
                            [..sources.len() * TAPS * lanes];
                        let mut tile = [[splat(simd, 0.0); TAPS]; ROWS];
                        for (weights, shares) in
                            weights.chunks_exact(TAPS * lanes).zip(shares.chunks_exact(ROWS * lanes))
                        {
                            for index in 0..TAPS {
                                for (own, line) in tile.iter_mut().enumerate() {
                                    line[index] = load(simd, shares, own * lanes)
                                        .mul_add(load(simd, weights, index * lanes), line[index]);
                                }
                            }
                        }
                        for index in 0..TAPS {
                            for (own, line) in tile.iter().enumerate() {
                                let at = (first - band.start + own) * pitch + x + tap + index;
                                store::<S>(line[index] + load(simd, sums, at), sums, at);
                            }
                        }
                    }
                }
            }
        }
        for (c, sums) in channels.zip(sums.chunks_exact((self.band + ROWS) * pitch)) {
            for (y, sums) in band.clone().zip(sums.chunks_exact(pitch)) {
                task.outputs[0].write(((n * all + c) * height + y) * width, &sums[..width]);
            }
        }
    }
}
