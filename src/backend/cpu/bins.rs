//! The means of bins and their gradients, with vectors along the channels.
//!
//! A bin's samples are first added up along each axis, so that a pixel is read once however many samples touch it.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{MAX_LANES, load, load_or_zero, odd_lines, prefetch_run, splat, store, transpose};
use crate::base::tensor::nchw;
use crate::op::bins::{Bins, Pass};

/// The vectors of channels that are summed together.
const CHAINS: usize = 8;
/// The most words of a task's part of a map, unless a vector for each pixel is more.
const PART_WORDS: usize = 1 << 23;

/// A pixel along one axis, with its weight, and the slope of that.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tap {
    pixel: u32,
    shares: [f32; 2],
}

struct Pool {
    op: Bins,
    maps: [usize; 4],
    /// In all, and in a run.
    bins: usize,
    each: usize,
    /// The channels in a task of the maps' gradient.
    part: usize,
}

pub(super) fn step(op: Bins, inputs: &[&[usize]], machine: Machine) -> Step {
    let maps @ [count, height, width, channels] = nchw(inputs[0]);
    let shared = channels.div_ceil(machine.threads.div_ceil(count));
    let part = shared.min((PART_WORDS / (height * width)).max(1)).next_multiple_of(MAX_LANES);
    machine.step(Pool { op, maps, bins: inputs[1][2] * inputs[1][3], each: inputs[1][3], part })
}

impl Pool {
    /// From one bin's channels to the next one's, while a run is held with channels last.
    fn pitch(&self) -> usize {
        odd_lines(self.maps[3])
    }

    fn turned_words(&self) -> usize {
        self.each.next_multiple_of(MAX_LANES) * self.pitch()
    }

    /// The taps that an axis can have.
    fn room(&self) -> usize {
        2 * self.op.most_samples(self.maps[1].max(self.maps[2]))
    }

    /// A bin's columns and rows, and what their sum is multiplied by.
    #[inline(always)]
    fn taps<'a>(&self, table: &[f32], bin: usize, room: &'a mut [f32]) -> ([&'a [Tap]; 2], f32) {
        let (columns, rows) =
            cast_slice_mut::<f32, Tap>(&mut room[..6 * self.room()]).split_at_mut(self.room());
        let (mut found, mut samples): ([&[Tap]; 2], f32) = ([&[]; 2], 1.0);
        for (axis, taps) in [columns, rows].into_iter().enumerate() {
            let (fields, last) =
                ([1, 3, 5].map(|first| table[(first + axis) * self.bins + bin]), self.maps[2 - axis] - 1);
            let (mut count, mut inside) = (0_usize, 0.0);
            for position in self.op.samples(fields, last + 1) {
                let (slope, position) =
                    (f32::from((0.0..last as f32).contains(&position)), position.clamp(0.0, last as f32));
                let (low, fraction) = (position as u32, position - position.floor());
                for (pixel, shares) in
                    [(low, [1.0 - fraction, -slope]), ((low + 1).min(last as u32), [fraction, slope])]
                {
                    if let Some(same) =
                        taps[count.saturating_sub(2)..count].iter_mut().find(|tap| tap.pixel == pixel)
                    {
                        same.shares = [same.shares[0] + shares[0], same.shares[1] + shares[1]];
                    } else {
                        taps[count] = Tap { pixel, shares };
                        count += 1;
                    }
                }
                inside += 1.0;
            }
            (found[axis], samples) =
                (&taps[..count], samples * if self.op.drops_outside { inside } else { fields[2] });
        }
        (found, samples.max(1.0).recip())
    }

    /// Copies some channels of a run's gradients, so that each bin's lie together, `pitch` apart.
    #[inline(always)]
    fn turn<S: Simd>(
        &self,
        simd: S,
        given: &[f32],
        run: usize,
        channels: Range<usize>,
        pitch: usize,
        into: &mut [f32],
    ) {
        let (lanes, given) = (S::f32s::LEN, &given[run * self.maps[3] * self.each..]);
        for first in channels.clone().step_by(lanes) {
            for bin in (0..self.each).step_by(lanes) {
                let mut tile = [splat(simd, 0.0); MAX_LANES];
                for (vector, c) in tile[..lanes].iter_mut().zip(first..channels.end) {
                    *vector = load_or_zero(simd, given, c * self.each + bin);
                }
                for (bin, &vector) in (bin..self.each).zip(&transpose(simd, tile)[..lanes]) {
                    store::<S>(vector, into, bin * pitch + first - channels.start);
                }
            }
        }
    }

    #[inline(always)]
    fn map<'a>(&self, inputs: &[&'a [f32]], bin: usize) -> &'a [f32] {
        let [maps, height, width, channels] = self.maps;
        &inputs[0][(inputs[1][bin] as usize).min(maps - 1) * height * width * channels..]
    }

    #[inline(always)]
    fn place(&self, row: &Tap, column: &Tap) -> usize {
        row.pixel as usize * self.maps[2] + column.pixel as usize
    }

    /// `N` vectors of a bin's channels, from the start of `map`.
    #[inline(always)]
    fn blend<S: Simd, const N: usize>(
        &self,
        simd: S,
        map: &[f32],
        [columns, rows]: [&[Tap]; 2],
        gain: f32,
        into: &mut [f32],
    ) {
        let (lanes, mut sums) = (S::f32s::LEN, [splat(simd, 0.0); N]);
        for row in rows {
            for column in columns {
                let (at, weight) =
                    (self.place(row, column) * self.maps[3], splat(simd, row.shares[0] * column.shares[0]));
                let pixel = if N > 1 { &map[at..at + N * lanes] } else { &map[at..] };
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = load_or_zero(simd, pixel, index * lanes).mul_add(weight, *sum);
                }
            }
        }
        for (index, sum) in sums.into_iter().enumerate() {
            store::<S>(sum * gain, into, index * lanes);
        }
    }

    #[inline(always)]
    fn means<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (channels, table, lanes, pitch) = (self.maps[3], task.inputs[1], S::f32s::LEN, self.pitch());
        let (turned, room) = task.scratch.split_at_mut(self.turned_words());
        let (start, whole) = (task.index * channels * self.each, channels - channels % (CHAINS * lanes));
        for (own, bin) in run_of(task.index, self.each, self.bins).enumerate() {
            let ((taps, gain), map) = (self.taps(table, bin, room), self.map(task.inputs, bin));
            let is_spoiled = !(table[self.bins + bin].is_finite() && table[2 * self.bins + bin].is_finite());
            let (gain, into) = (if is_spoiled { f32::NAN } else { gain }, &mut turned[own * pitch..]);
            task.outputs[0].prefetch(start + own * channels, channels);
            for c in (0..whole).step_by(CHAINS * lanes) {
                self.blend::<S, CHAINS>(simd, &map[c..], taps, gain, &mut into[c..]);
            }
            for c in (whole..channels).step_by(lanes) {
                self.blend::<S, 1>(simd, &map[c..], taps, gain, &mut into[c..]);
            }
        }
        for first in (0..channels).step_by(lanes) {
            for bin in (0..self.each).step_by(lanes) {
                let mut tile = [splat(simd, 0.0); MAX_LANES];
                for (vector, bin) in tile[..lanes].iter_mut().zip(bin..) {
                    *vector = load(simd, turned, bin * pitch + first);
                }
                for (c, &vector) in (first..channels).zip(&transpose(simd, tile)[..lanes]) {
                    task.outputs[0].store::<S>(start + c * self.each + bin, vector, self.each - bin);
                }
            }
        }
    }

    #[inline(always)]
    fn slopes<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (channels, lanes, zero) = (self.maps[3], S::f32s::LEN, splat(simd, 0.0));
        let (turned, room) = task.scratch.split_at_mut(self.turned_words());
        self.turn(simd, task.inputs[2], task.index, 0..channels, self.pitch(), turned);
        for (own, bin) in run_of(task.index, self.each, self.bins).enumerate() {
            let (([columns, rows], gain), map) =
                (self.taps(task.inputs[1], bin, room), self.map(task.inputs, bin));
            let (given, mut slopes) = (&turned[own * self.pitch()..][..channels], [zero; 2]);
            prefetch_run(task.inputs[2].as_ptr(), (bin + self.each) * channels, channels);
            for row in rows {
                for column in columns {
                    let (pixel, mut dots) =
                        (&map[self.place(row, column) * channels..][..channels], [zero; 4]);
                    let (pixels, givens) = (pixel.chunks_exact(4 * lanes), given.chunks_exact(4 * lanes));
                    for c in (0..pixels.remainder().len()).step_by(lanes) {
                        dots[0] += load_or_zero(simd, pixels.remainder(), c)
                            * load_or_zero(simd, givens.remainder(), c);
                    }
                    for (pixel, given) in pixels.zip(givens) {
                        for (index, dot) in dots.iter_mut().enumerate() {
                            *dot = load(simd, pixel, index * lanes)
                                .mul_add(load(simd, given, index * lanes), *dot);
                        }
                    }
                    let dot = (dots[0] + dots[1]) + (dots[2] + dots[3]);
                    slopes[0] += dot * (row.shares[0] * column.shares[1]);
                    slopes[1] += dot * (row.shares[1] * column.shares[0]);
                }
            }
            for (axis, slope) in slopes.iter().enumerate() {
                task.outputs[0].write(axis * self.bins + bin, &[gain * slope.as_slice().iter().sum::<f32>()]);
            }
        }
    }

    #[inline(always)]
    fn spread<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([maps, height, width, all], table, lanes) = (self.maps, task.inputs[1], S::f32s::LEN);
        let [map, part] = task.position([maps, all.div_ceil(self.part)]);
        let (channels, (sums, rest)) =
            (run_of(part, self.part, all), task.scratch.split_at_mut(height * width * self.part));
        let ((turned, room), mut held) = (rest.split_at_mut(self.turned_words()), usize::MAX);
        sums.fill(0.0);
        for bin in (0..self.bins).filter(|&bin| table[bin] == map as f32) {
            let (run, own) = (bin / self.each, bin % self.each);
            if std::mem::replace(&mut held, run) != run {
                self.turn(simd, task.inputs[2], run, channels.clone(), self.part, turned);
            }
            let next = ((run + 1) * all + channels.start) * self.each;
            prefetch_run(task.inputs[2].as_ptr(), next + own * channels.len(), channels.len());
            let (([columns, rows], gain), given) =
                (self.taps(table, bin, room), &turned[own * self.part..][..self.part]);
            for row in rows {
                for column in columns {
                    let into = &mut sums[self.place(row, column) * self.part..][..self.part];
                    let weight = splat(simd, gain * row.shares[0] * column.shares[0]);
                    for (into, given) in into.chunks_exact_mut(lanes).zip(given.chunks_exact(lanes)) {
                        store::<S>(load(simd, given, 0).mul_add(weight, load(simd, into, 0)), into, 0);
                    }
                }
            }
        }
        for (pixel, sums) in (map * height * width..).zip(sums.chunks_exact(self.part)) {
            task.outputs[0].write(pixel * all + channels.start, &sums[..channels.len()]);
        }
    }
}

// SAFETY: each task writes all that belongs to one run of bins, or else one part of the channels of one map; those cover the output.
unsafe impl Kernel for Pool {
    fn tasks(&self) -> usize {
        match self.op.pass {
            Pass::Maps => self.maps[0] * self.maps[3].div_ceil(self.part),
            _ => self.bins / self.each,
        }
    }

    fn scratch(&self) -> usize {
        6 * self.room()
            + self.turned_words()
            + if self.op.pass == Pass::Maps { self.maps[1] * self.maps[2] * self.part } else { 0 }
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        match self.op.pass {
            Pass::Means => self.means(simd, task),
            Pass::Slopes => self.slopes(simd, task),
            Pass::Maps => self.spread(simd, task),
            Pass::Terms => unreachable!("only a GPU's planner inserts it"),
        }
    }
}
