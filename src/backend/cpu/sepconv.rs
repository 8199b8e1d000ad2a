//! Adaptive separable convolution and its gradients, with vectors along a row.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::row::Row;
use super::vector::{MAX_LANES, load, load_or_zero, splat, store};
use crate::base::tensor::nchw;
use crate::op::GradientOf;

/// The lines that are filtered together, each for two output rows.
const LINES: usize = 6;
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
/// Two output rows share each pixel that is loaded, so their common window is one row taller.
struct Lines {
    sizes: Sizes,
    of: GradientOf,
}

impl Lines {
    /// Images, runs of a row, and pairs of rows.
    fn grid(&self) -> [usize; 3] {
        [self.sizes.batch, self.sizes.output[1].div_ceil(RUN), self.sizes.output[0].div_ceil(2)]
    }

    /// Of the common window.
    fn sides(&self) -> [usize; 2] {
        [self.sizes.taps[0] + 1, self.sizes.taps[1]]
    }

    /// The tap that one of the two rows has at this place along an axis of the window.
    #[inline(always)]
    fn tap(&self, axis: usize, place: usize, row: usize) -> Option<usize> {
        Some(place.wrapping_sub(if axis == 0 { row } else { 0 })).filter(|&tap| tap < self.sizes.taps[axis])
    }

    /// Filters the window's first lines along `AXIS`. `weights` has a vector for each place and row.
    #[inline(always)]
    fn filter<S: Simd, const AXIS: usize>(
        &self,
        simd: S,
        window: &[f32],
        weights: &[f32],
    ) -> [[S::f32s; 2]; LINES] {
        let (lanes, steps, places) = (S::f32s::LEN, [self.sizes.input[1], 1], self.sides()[AXIS]);
        let (inner, outer, mut sums) = (steps[AXIS], steps[1 - AXIS], [[splat(simd, 0.0); 2]; LINES]);
        let reach = (LINES - 1) * outer + lanes;
        // The places that both rows have a tap at, unless the lines run past the input's end.
        let shared = match window.len() >= (places - 1) * inner + reach {
            true => 1 - AXIS..places + AXIS - 1,
            false => 0..0,
        };
        let pairs = weights[2 * shared.start * lanes..2 * shared.end * lanes].chunks_exact(2 * lanes);
        for (part, pair) in window[shared.start * inner..].windows(reach).step_by(inner).zip(pairs) {
            let pair = [load(simd, pair, 0), load(simd, pair, lanes)];
            for (line, sums) in sums.iter_mut().enumerate() {
                // SAFETY: the last line's vector ends at `reach`, which is the part's length.
                let pixels = S::f32s::from_slice(simd, unsafe {
                    part.get_unchecked(line * outer..line * outer + lanes)
                });
                *sums = [pixels.mul_add(pair[0], sums[0]), pixels.mul_add(pair[1], sums[1])];
            }
        }
        for place in (0..shared.start).chain(shared.end..places) {
            for (line, sums) in sums.iter_mut().enumerate() {
                let pixels = load_or_zero(simd, window, place * inner + line * outer);
                for (row, sum) in sums.iter_mut().enumerate() {
                    if self.tap(AXIS, place, row).is_some() {
                        *sum = pixels.mul_add(load(simd, weights, (2 * place + row) * lanes), *sum);
                    }
                }
            }
        }
        sums
    }
}

// SAFETY: each task writes one run of one pair of rows, in all of an image's planes; those cover the output.
unsafe impl Kernel for Lines {
    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn scratch(&self) -> usize {
        2 * (self.sides()[0] + self.sides()[1]) * RUN
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let Sizes { channels, input: [height, width], output: [rows, columns], taps, .. } = self.sizes;
        let ([n, run, pair], lanes, sides, zero) =
            (task.position(self.grid()), S::f32s::LEN, self.sides(), splat(simd, 0.0));
        let (run, [own, other]) =
            (run_of(run, RUN, columns), if self.of == Some(2) { [1, 0] } else { [0, 1] });
        let (count, at) = (run_of(pair, 2, rows).len(), |plane: usize, row: usize| {
            (plane * rows + 2 * pair + row) * columns
        });
        // For each vector of pixels, the kernel that filters the lines, and then the other kernel or its gradient.
        let (filters, owns) = task.scratch.split_at_mut(2 * sides[other] * RUN);
        for (axis, staged) in [(other, &mut *filters), (own, &mut *owns)] {
            for entry in 0..2 * sides[axis] {
                let tap = self
                    .tap(axis, entry / 2, entry % 2)
                    .filter(|_| entry % 2 < count && self.of != Some(1 + axis));
                let source = tap.map(|tap| &task.inputs[1 + axis][at(n * taps[axis] + tap, entry % 2)..]);
                for (index, x) in run.clone().step_by(lanes).enumerate() {
                    let vector = if let Some(source) = source { load_or_zero(simd, source, x) } else { zero };
                    store::<S>(vector, staged, (2 * index * sides[axis] + entry) * lanes);
                }
            }
        }
        for plane in n * channels..(n + 1) * channels {
            let both = filters
                .chunks_exact(2 * sides[other] * lanes)
                .zip(owns.chunks_exact_mut(2 * sides[own] * lanes));
            for (x, (weights, owns)) in run.clone().step_by(lanes).zip(both) {
                let window = &task.inputs[0][(plane * height + 2 * pair) * width + x..];
                // The output's gradient, or else the output.
                let mut pixels = [zero; 2];
                if let Some(given) = task.inputs.get(3) {
                    pixels = [
                        load_or_zero(simd, given, at(plane, 0) + x),
                        load_or_zero(simd, given, at(plane, 1) + x),
                    ];
                }
                for first in (0..sides[own]).step_by(LINES) {
                    let sums = match own {
                        0 => self.filter::<S, 1>(
                            simd,
                            window.get(first * width..).unwrap_or_default(),
                            weights,
                        ),
                        _ => self.filter::<S, 0>(simd, &window[first..], weights),
                    };
                    for (place, (pair, sums)) in
                        (first..).zip(owns[2 * first * lanes..].chunks_exact_mut(2 * lanes).zip(&sums))
                    {
                        for (row, (sum, pixels)) in sums.iter().zip(&mut pixels).enumerate() {
                            if self.of.is_some() {
                                store::<S>(
                                    sum.mul_add(*pixels, load(simd, pair, row * lanes)),
                                    pair,
                                    row * lanes,
                                );
                            } else if self.tap(own, place, row).is_some() {
                                *pixels = sum.mul_add(load(simd, pair, row * lanes), *pixels);
                            }
                        }
                    }
                }
                for (row, &total) in pixels[..count].iter().enumerate().filter(|_| self.of.is_none()) {
                    task.outputs[0].store::<S>(at(plane, row) + x, total, run.end - x);
                }
            }
        }
        for entry in (0..2 * sides[own]).filter(|entry| self.of.is_some() && entry % 2 < count) {
            let Some(tap) = self.tap(own, entry / 2, entry % 2) else { continue };
            for (index, x) in run.clone().step_by(lanes).enumerate() {
                let found = load(simd, owns, (2 * index * sides[own] + entry) * lanes);
                task.outputs[0].store::<S>(at(n * taps[own] + tap, entry % 2) + x, found, run.end - x);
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
