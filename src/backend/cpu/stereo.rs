//! RAFT-Stereo's lookup and its gradients. A pixel's samples are neighbours in memory, so they are one vector.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::row::Row;
use super::vector::{MAX_LANES, bound, load, load_or_zero, prefetch_run, splat, store, transpose};
use crate::base::tensor::nchw;
use crate::op::GradientOf;

/// A task's pixels.
const RUN: usize = 512;
/// The pixels whose rows of the volume's gradient are cleared at once.
const CLEARED: usize = 128;

struct Lookup {
    radius: usize,
    of: GradientOf,
    pixels: usize,
    length: usize,
    /// Images, and runs of their pixels.
    grid: [usize; 2],
}

pub(super) fn step(radius: usize, of: GradientOf, volume: &[usize], machine: Machine) -> Step {
    let [n, height, width, length] = nchw(volume);
    let pixels = height * width;
    machine.step(Lookup { radius, of, pixels, length, grid: [n, pixels.div_ceil(RUN)] })
}

impl Lookup {
    fn taps(&self) -> usize {
        2 * self.radius + 1
    }

    /// The first element that a pixel reads, and the weight of each next one. That is NaN unless the position is finite.
    #[inline(always)]
    fn window(&self, position: f32) -> (isize, f32) {
        let low = if position.is_nan() { -1e9 } else { position.floor().clamp(-1e9, 1e9) };
        (low as isize - self.radius as isize, position - position.floor())
    }

    #[inline(always)]
    fn row<'a>(&self, volume: &'a [f32], pixel: usize) -> Row<'a> {
        Row { image: volume, pixels: pixel * self.length..(pixel + 1) * self.length, stride: 1 }
    }

    #[inline(always)]
    fn sample<S: Simd>(&self, simd: S, task: &Task<'_>) {
        let ([n, run], lanes) = (task.position(self.grid), S::f32s::LEN);
        let (run, first) = (run_of(run, RUN, self.pixels), n * self.pixels);
        for start in run.clone().step_by(lanes) {
            for pixel in (first + start + 4 * lanes..task.inputs[1].len()).take(lanes) {
                let at = (pixel * self.length).wrapping_add_signed(self.window(task.inputs[1][pixel]).0);
                prefetch_run(task.inputs[0].as_ptr(), at, self.taps());
            }
            let positions = load_or_zero(simd, task.inputs[1], first + start);
            let (fractions, lows) =
                (positions - positions.floor(), bound(simd, positions, -1e9, 1e9).floor());
            let mut before = fractions;
            for tap in (0..=self.taps()).step_by(lanes) {
                let mut windows = [splat(simd, 0.0); MAX_LANES];
                for ((window, &low), pixel) in
                    windows.iter_mut().zip(lows.as_slice()).zip(first + start..first + run.end)
                {
                    *window =
                        self.row(task.inputs[0], pixel).load(simd, low as isize - self.radius as isize, tap);
                }
                for (tap, &after) in (tap..=self.taps()).zip(&transpose(simd, windows)[..lanes]) {
                    if tap > 0 {
                        let at = (n * self.taps() + tap - 1) * self.pixels + start;
                        task.outputs[0].store::<S>(
                            at,
                            before * (-fractions + 1.0) + after * fractions,
                            run.end - start,
                        );
                    }
                    before = after;
                }
            }
        }
    }

    #[inline(always)]
    fn go_back<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([n, run], lanes, taps) = (task.position(self.grid), S::f32s::LEN, self.taps());
        let (run, first, pitch) = (run_of(run, RUN, self.pixels), n * self.pixels, self.pitch());
        // Each pixel's gradients with a zero on both sides, and its window of the volume's.
        let (given, window) = task.scratch[..self.scratch()].split_at_mut(MAX_LANES * pitch);
        given.fill(0.0);
        for start in run.clone().step_by(lanes) {
            if self.of == Some(0) && (start - run.start).is_multiple_of(CLEARED) {
                task.outputs[0].clear(
                    (first + start) * self.length..(first + run.end.min(start + CLEARED)) * self.length,
                );
            }
            for tap in (0..taps).step_by(lanes) {
                let mut planes = [splat(simd, 0.0); MAX_LANES];
                for (plane, tap) in planes[..lanes].iter_mut().zip(tap..taps) {
                    *plane = load_or_zero(simd, task.inputs[2], (n * taps + tap) * self.pixels + start);
                }
                for (own, &vector) in given.chunks_exact_mut(pitch).zip(&transpose(simd, planes)[..lanes]) {
                    store::<S>(vector, own, 1 + tap);
                }
            }
            for (pixel, given) in (first + start..first + run.end).zip(given.chunks_exact(pitch).take(lanes))
            {
                let (left, fraction) = self.window(task.inputs[1][pixel]);
                if self.of == Some(1) {
                    let (row, mut sum) = (&task.inputs[0][pixel * self.length..][..self.length], 0.0);
                    for (x, pair) in (left..).zip(given[..taps + 2].windows(2)) {
                        sum += row.get(x as usize).map_or(0.0, |value| value * (pair[0] - pair[1]));
                    }
                    task.outputs[0].write(pixel, &[sum]);
                    continue;
                }
                for tap in (0..=taps).step_by(lanes) {
                    store::<S>(
                        load(simd, given, tap) * fraction + load(simd, given, tap + 1) * (1.0 - fraction),
                        window,
                        tap,
                    );
                }
                let [from, to] =
                    [left, left + taps as isize + 1].map(|end| end.clamp(0, self.length as isize));
                if from < to {
                    task.outputs[0].write(
                        pixel * self.length + from as usize,
                        &window[(from - left) as usize..(to - left) as usize],
                    );
                }
            }
        }
    }

    fn pitch(&self) -> usize {
        self.taps() + 2 + MAX_LANES
    }
}

// SAFETY: each task writes all that belongs to one run of one image's pixels; those cover the output.
unsafe impl Kernel for Lookup {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        (MAX_LANES + 1) * self.pitch()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        if self.of.is_none() { self.sample(simd, &task) } else { self.go_back(simd, task) }
    }
}
