//! Deformable sampling from planes, and the convolution for groups too narrow for a GEMM.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, part_of, run_of};
use super::stencil::{Bilinear, Extent, Stencil};
use super::vector::{Cursor, load, load_or_zero, splat, store};
use crate::op::deform::{Convolution, Deform, Sampling};

/// The vectors of pixels in a task.
const VECTORS: usize = 16;

pub(super) fn extent(sampling: &Sampling) -> Extent {
    Extent { height: sampling.height, width: sampling.width, pitch: sampling.width }
}

/// Where one tap of one offset group lands, for the vectors of output pixels from `first` on.
#[inline(always)]
pub(super) fn place_tap<S: Simd>(
    simd: S,
    sampling: &Sampling,
    inputs: &[&[f32]],
    [n, offset_group, tap, first]: [usize; 4],
    stencils: &mut [Bilinear<S>],
) {
    let Deform { stride, padding, dilation } = sampling.op.taps;
    let pixels = sampling.out_pixels();
    let plane = (n * sampling.offset_groups + offset_group) * sampling.taps() + tap;
    let rest = |axis: usize, tap: usize| (tap * dilation[axis]) as f32 - padding[axis] as f32;
    let (rest_y, rest_x) = (rest(0, tap / sampling.op.kernel[1]), rest(1, tap % sampling.op.kernel[1]));
    let mut cursor = Cursor::new(first, sampling.out_width);
    for (index, stencil) in stencils.iter_mut().enumerate() {
        let at = first + index * S::f32s::LEN;
        let [x, y] = cursor.advance(simd);
        let y = y * stride[0] as f32 + rest_y + load_or_zero(simd, inputs[1], 2 * plane * pixels + at);
        let x = x * stride[1] as f32 + rest_x + load_or_zero(simd, inputs[1], (2 * plane + 1) * pixels + at);
        let mask = if sampling.op.masked {
            load_or_zero(simd, inputs[2], plane * pixels + at)
        } else {
            splat(simd, 1.0)
        };
        let mask = (x.is_nan() | y.is_nan()).select(splat(simd, f32::NAN), mask);
        *stencil = Bilinear::new(simd, [x, y], extent(sampling)).scaled(mask);
    }
}

/// Calls `use_samples(channel, tap, samples)` with the vectors of `pixels` for every channel and tap.
#[inline(always)]
fn for_each_column<S: Simd>(
    simd: S,
    sampling: &Sampling,
    inputs: &[&[f32]],
    (n, channels, pixels): (usize, Range<usize>, Range<usize>),
    mut use_samples: impl FnMut(usize, usize, &[S::f32s]),
) {
    let (extent, group_channels) = (extent(sampling), sampling.offset_group_channels());
    let vectors = pixels.len().div_ceil(S::f32s::LEN);
    let stencils = &mut [Bilinear::empty(simd); VECTORS][..vectors];
    let samples = &mut [splat(simd, 0.0); VECTORS][..vectors];
    for group in channels.start / group_channels..channels.end.div_ceil(group_channels) {
        for tap in 0..sampling.taps() {
            place_tap(simd, sampling, inputs, [n, group, tap, pixels.start], stencils);
            for c in
                channels.start.max(group * group_channels)..channels.end.min((group + 1) * group_channels)
            {
                let plane = &inputs[0][(n * sampling.channels + c) * extent.words()..];
                for (sample, stencil) in samples.iter_mut().zip(&*stencils) {
                    *sample = stencil.sample(simd, plane);
                }
                use_samples(c, tap, samples);
            }
        }
    }
}

/// Images, parts of at most `most_parts`, and runs of pixels.
fn task_grid(sampling: &Sampling, most_parts: usize, machine: Machine) -> [usize; 3] {
    let runs = sampling.out_pixels().div_ceil(VECTORS * machine.lanes);
    [sampling.batch, machine.parts(sampling.batch * runs, most_parts), runs]
}

struct Sample {
    sampling: Sampling,
    grid: [usize; 3],
}

pub(super) fn sample(sampling: Sampling, machine: Machine) -> Step {
    machine.step(Sample { sampling, grid: task_grid(&sampling, sampling.channels / 4, machine) })
}

// SAFETY: each task writes one run of pixels for every tap of one part of one image's channels; those
// cover the output.
unsafe impl Kernel for Sample {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let (sampling, lanes) = (&self.sampling, S::f32s::LEN);
        let [n, part, run] = task.position(self.grid);
        let pixels = run_of(run, VECTORS * lanes, sampling.out_pixels());
        let share = (n, part_of(part, self.grid[1], sampling.channels), pixels.clone());
        for_each_column(
            simd,
            sampling,
            task.inputs,
            share,
            #[inline(always)]
            |c, tap, samples| {
                let start = ((n * sampling.channels + c) * sampling.taps() + tap) * sampling.out_pixels()
                    + pixels.start;
                for (index, &sample) in samples.iter().enumerate() {
                    task.outputs[0].store::<S>(start + index * lanes, sample, pixels.len() - index * lanes);
                }
            },
        );
    }
}

struct Planar {
    geometry: Convolution,
    grid: [usize; 3],
    run: usize,
}

pub(super) fn convolve(geometry: Convolution, machine: Machine) -> Step {
    let grid = task_grid(&geometry.sampling, geometry.groups, machine);
    machine.step(Planar { geometry, grid, run: VECTORS * machine.lanes })
}

// SAFETY: each task writes one run of pixels for every output of one part of one image's groups; those
// cover the output.
unsafe impl Kernel for Planar {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        self.geometry.groups.div_ceil(self.grid[1]) * self.geometry.group_outputs * self.run
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let Convolution { op, ref sampling, groups, group_channels, group_outputs } = self.geometry;
        let [n, part, run] = task.position(self.grid);
        let pixels = run_of(run, self.run, sampling.out_pixels());
        let own = part_of(part, self.grid[1], groups);
        let outputs = own.start * group_outputs..own.end * group_outputs;
        let (weight, sums) = (task.inputs[op.weight_index()], task.scratch);
        for (o, row) in outputs.clone().zip(sums.chunks_exact_mut(self.run)) {
            row.fill(if op.biased { task.inputs[op.weight_index() + 1][o] } else { 0.0 });
        }

        let share = (n, own.start * group_channels..own.end * group_channels, pixels.clone());
        for_each_column(
            simd,
            sampling,
            task.inputs,
            share,
            #[inline(always)]
            |c, tap, samples| {
                for o in run_of(c / group_channels, group_outputs, outputs.end) {
                    let factor = weight[(o * group_channels + c % group_channels) * sampling.taps() + tap];
                    let row = &mut sums[(o - outputs.start) * self.run..];
                    for (index, sample) in samples.iter().enumerate() {
                        let at = index * S::f32s::LEN;
                        store::<S>(sample.mul_add(factor, load(simd, row, at)), row, at);
                    }
                }
            },
        );
        for (o, row) in outputs.zip(sums.chunks_exact(self.run)) {
            let plane = n * groups * group_outputs + o;
            task.outputs[0].write(plane * sampling.out_pixels() + pixels.start, &row[..pixels.len()]);
        }
    }
}
