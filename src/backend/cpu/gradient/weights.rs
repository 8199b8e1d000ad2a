//! The gradient of a convolution's weight: a matrix product whose depth is the pixels.
//!
//! A task turns a run of the output's gradient into panels `[pixel][output channel]`. Each register tile is a few taps by two
//! vectors of those channels, and reads its taps straight from the image.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Output, Step, Task, part_of, run_of};
use crate::backend::cpu::vector::{MAX_LANES, load, load_or_zero, splat, store, transpose};
use crate::base::tensor::nchw;
use crate::op::weight_gradient::WeightGradient;

/// A register tile's taps.
const TILE: usize = 6;
/// The words of a panel, which stays in the first cache.
const PANEL: usize = 4096;
/// The most output channels and taps of a task, whose sums stay in the second cache.
const OUTPUTS: usize = 64;
const TAPS: usize = 96 * TILE;

struct Products {
    op: WeightGradient,
    input: [usize; 4],
    given: [usize; 4],
    /// Of each column of the result, filled up to whole tiles.
    offsets: Vec<usize>,
    depth: usize,
    /// Parts, groups, runs of tiles, and runs of output channels.
    grid: [usize; 4],
}

pub(in crate::backend::cpu) fn step(op: WeightGradient, inputs: &[&[usize]], machine: Machine) -> Step {
    let (input, given) = (nchw(inputs[0]), nchw(inputs[1]));
    let depth = input[1] / op.groups * op.kernel[0] * op.kernel[1];
    let offsets = (0..depth.next_multiple_of(TILE)).map(|at| op.offset(at.min(depth - 1), &input)).collect();
    let blocks = (given[1] / op.groups).div_ceil(OUTPUTS);
    let runs = machine.parts(op.parts * op.groups * blocks, depth / (16 * TILE)).max(depth.div_ceil(TAPS));
    machine.step(Products { op, input, given, offsets, depth, grid: [op.parts, op.groups, runs, blocks] })
}

// SAFETY: each task writes one run of columns of one run of a group's rows, in one part; those cover the output.
unsafe impl Kernel for Products {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        OUTPUTS * (TAPS + MAX_LANES) + 2 * PANEL
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, mut task: Task<'_>) {
        let ([part, group, run, block], lanes) = (task.position(self.grid), S::f32s::LEN);
        let ([_, channels, height, width], [_, all_outputs, rows, columns]) = (self.input, self.given);
        let (span, group_outputs) = (2 * lanes, all_outputs / self.op.groups);
        let outputs = run_of(block, OUTPUTS, group_outputs);
        let outputs = group * group_outputs + outputs.start..group * group_outputs + outputs.end;
        let tiles = part_of(run, self.grid[2], self.offsets.len() / TILE);
        let offsets = &self.offsets.as_chunks::<TILE>().0[tiles.clone()];
        let image = &task.inputs[0][group * (channels / self.op.groups) * height * width..];

        let (panel, rest) = std::mem::take(&mut task.scratch).split_at_mut(PANEL);
        let (corners, sums) = rest.split_at_mut(PANEL);
        let (corners, pitch) = (bytemuck::cast_slice_mut::<_, u32>(corners), (TAPS + MAX_LANES) * span);
        let sums = &mut sums[..outputs.len().div_ceil(span) * pitch];
        sums.chunks_exact_mut(pitch).for_each(|sums| sums[..tiles.len() * TILE * span].fill(0.0));

        let lines = self.op.lines(part, &self.given);
        let pixels = lines.start * columns..lines.end * columns;
        for first in pixels.clone().step_by(PANEL / span) {
            if (task.should_stop)() {
                return;
            }
            let pixels = first..pixels.end.min(first + PANEL / span);
            let corners = &mut corners[..pixels.len()];
            self.find_corners(first, corners);
            let reach = corners[corners.len() - 1] as usize + 1;
            for (top, sums) in outputs.clone().step_by(span).zip(sums.chunks_exact_mut(pitch)) {
                let own = top..outputs.end.min(top + span);
                pack::<S>(simd, task.inputs[1], [all_outputs, rows * columns], own, pixels.clone(), panel);
                for (offsets, sums) in offsets.iter().zip(sums.chunks_exact_mut(TILE * span)) {
                    multiply::<S>(
                        simd,
                        offsets.map(|offset| &image[offset..][..reach]),
                        corners,
                        panel,
                        sums,
                    );
                }
            }
        }

        let taps = tiles.start * TILE..self.depth.min(tiles.end * TILE);
        for (index, top) in outputs.clone().step_by(lanes).enumerate() {
            let sums = &sums[index / 2 * pitch + index % 2 * lanes..];
            let at = (part * all_outputs + top) * self.depth + taps.start;
            write_rows(simd, &task.outputs[0], [at, self.depth], sums, span, [outputs.end - top, taps.len()]);
        }
    }
}

impl Products {
    /// Where the windows of the pixels from `first` on start in the input, which has fewer than 2^32 elements.
    #[inline(always)]
    fn find_corners(&self, first: usize, corners: &mut [u32]) {
        let ([_, channels, height, width], [_, _, rows, columns]) = (self.input, self.given);
        let start = |line: usize| (line / rows * channels * height + line % rows * self.op.stride[0]) * width;
        let (mut line, mut x) = (first / columns, first % columns);
        let mut row = start(line);
        for corner in corners {
            *corner = (row + x * self.op.stride[1]) as u32;
            x += 1;
            if x == columns {
                (line, x, row) = (line + 1, 0, start(line + 1));
            }
        }
    }
}

/// Writes each lane of vectors that are `step` apart as a row. There are so many rows, if there are the lanes, and columns.
#[inline(always)]
pub(in crate::backend::cpu) fn write_rows<S: Simd>(
    simd: S,
    output: &Output,
    [start, pitch]: [usize; 2],
    sums: &[f32],
    step: usize,
    [rows, columns]: [usize; 2],
) {
    let lanes = S::f32s::LEN;
    for left in (0..columns).step_by(lanes) {
        let mut vectors = [splat(simd, 0.0); MAX_LANES];
        for (column, vector) in vectors[..lanes].iter_mut().enumerate() {
            *vector = load(simd, sums, (left + column) * step);
        }
        for (row, &vector) in (0..rows).zip(&transpose(simd, vectors)[..lanes]) {
            output.store::<S>(start + row * pitch + left, vector, columns - left);
        }
    }
}

/// `given` has so many channels and pixels in each image, and `pixels` count through all images.
#[inline(always)]
fn pack<S: Simd>(
    simd: S,
    given: &[f32],
    [channels, plane]: [usize; 2],
    outputs: Range<usize>,
    pixels: Range<usize>,
    panel: &mut [f32],
) {
    let (lanes, mut pixel) = (S::f32s::LEN, pixels.start);
    while pixel < pixels.end {
        let (image, within) = (pixel / plane, pixel % plane);
        let count = lanes.min(plane - within).min(pixels.end - pixel);
        for half in [0, lanes] {
            let mut vectors = [splat(simd, 0.0); MAX_LANES];
            for (lane, vector) in vectors[..lanes].iter_mut().enumerate() {
                let output = (outputs.start + half + lane).min(outputs.end - 1);
                *vector = load_or_zero(simd, given, (image * channels + output) * plane + within);
            }
            for (index, &vector) in transpose(simd, vectors)[..count].iter().enumerate() {
                store::<S>(vector, panel, (pixel - pixels.start + index) * 2 * lanes + half);
            }
        }
        pixel += count;
    }
}

/// The taps' slices are equally long, so one comparison checks a corner against all.
#[inline(always)]
fn multiply<S: Simd>(simd: S, taps: [&[f32]; TILE], corners: &[u32], panel: &[f32], totals: &mut [f32]) {
    let (lanes, mut sums) = (S::f32s::LEN, [[splat(simd, 0.0); 2]; TILE]);
    for (&corner, pixel) in corners.iter().zip(panel.chunks_exact(2 * lanes)) {
        let [low, high] = [load(simd, pixel, 0), load(simd, pixel, lanes)];
        for (sums, tap) in sums.iter_mut().zip(taps) {
            let factor = splat(simd, tap[corner as usize]);
            *sums = [low.mul_add(factor, sums[0]), high.mul_add(factor, sums[1])];
        }
    }
    for (index, &sum) in sums.as_flattened().iter().enumerate() {
        store::<S>(sum + load(simd, totals, index * lanes), totals, index * lanes);
    }
}
