//! Deformable convolution as a GEMM that samples straight into its panel: no column buffer.
//!
//! The input is in [`Layout::Channels`](crate::op::layout::Layout::Channels), so a corner of a block of
//! channels is one load. A task takes a run of pixels. For each slice of depth it samples a panel
//! `[pixel][depth]`, and multiplies it by each tile of the filter, whose vectors lie along the outputs.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8, f32x16};

use super::deform::{extent, place_tap};
use super::kernel::{Kernel, Machine, Step, Task, has_32_registers, part_of};
use super::stencil::{Bilinear, Stencil};
use super::vector::{MAX_LANES, interleave, load, prefetch_run, splat, store};
use crate::op::deform::Convolution;
use crate::op::layout::{Blocks, Filter};

/// The most pixels of a task: a multiple of every vector length and register tile.
const RUN: usize = 96;
/// A panel's depth. A filter tile this deep takes at most half of a 32 KiB first cache.
const DEPTH: usize = 128;
/// A panel's row length. The spare line spreads its rows over the cache's sets.
const PITCH: usize = DEPTH + 16;

/// The layout that wastes the least depth on padding, with tiles of two vectors.
pub(super) fn filter(geometry: &Convolution, machine: Machine) -> Filter {
    let segment = geometry.segment();
    let widths = [16, 8, 4].into_iter().filter(|&lanes| lanes <= machine.lanes);
    let lanes = widths.min_by_key(|&lanes| segment.next_multiple_of(lanes)).unwrap_or(4);
    Filter { blocks: Blocks { segment, lanes }, groups: geometry.groups, tile: 2 * machine.lanes }
}

struct Gemm {
    geometry: Convolution,
    filter: Filter,
    /// A group's tiles of outputs, and its steps of depth.
    tiles: usize,
    steps: usize,
    /// Images, groups, parts of a group's tiles, and runs of pixels.
    grid: [usize; 4],
}

/// Runs are multiples of this, so that only the last has a partial vector or register tile.
const fn unit(lanes: usize) -> usize {
    if lanes == 16 { 48 } else { 24 }
}

pub(super) fn step(geometry: Convolution, filter: Filter, machine: Machine) -> Step {
    let Convolution { sampling, groups, .. } = geometry;
    let tiles = geometry.group_outputs.div_ceil(filter.tile);
    let steps = filter.blocks.count(geometry.group_channels) * sampling.taps();
    let units = sampling.out_pixels().div_ceil(unit(machine.lanes));
    // Equal runs let the threads finish together.
    let runs = sampling.out_pixels().div_ceil(RUN);
    let runs = if runs > machine.threads { runs.next_multiple_of(machine.threads).min(units) } else { runs };
    // Each part samples again, so a part keeps at least 64 outputs.
    let parts = machine.parts(sampling.batch * groups * runs, geometry.group_outputs / 64);
    machine.step(Gemm { geometry, filter, tiles, steps, grid: [sampling.batch, groups, parts, runs] })
}

/// What one task computes.
struct Share {
    n: usize,
    group: usize,
    pixels: Range<usize>,
}

// SAFETY: each task writes one run of pixels for the outputs in one part of one group's tiles, in one
// image; those cover the output.
unsafe impl Kernel for Gemm {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        RUN * (PITCH + self.tiles.div_ceil(self.grid[2]) * self.filter.tile)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let [n, group, part, run] = task.position(self.grid);
        let (pixels, unit) = (self.geometry.sampling.out_pixels(), unit(S::f32s::LEN));
        let units = part_of(run, self.grid[3], pixels.div_ceil(unit));
        let share = Share { n, group, pixels: units.start * unit..(units.end * unit).min(pixels) };
        let tiles = part_of(part, self.grid[2], self.tiles);
        let (lanes, width) = (self.filter.blocks.lanes, 2 * S::f32s::LEN);
        let weights = task.inputs[self.geometry.op.weight_index()];
        let Task { inputs, scratch, outputs, .. } = task;
        let (panel, sums) = scratch.split_at_mut(RUN * PITCH);
        let sums = &mut sums[..tiles.len() * RUN * width];
        sums.fill(0.0);

        // Equal slices, so that the last is not too short to pay for loading its sums.
        let slices = (self.steps * lanes).div_ceil(DEPTH);
        for slice in 0..slices {
            let steps = part_of(slice, slices, self.steps);
            match lanes {
                4 => self.sample::<S, f32x4<S>>(simd, inputs, &share, steps.clone(), panel),
                8 => self.sample::<S, f32x8<S>>(simd, inputs, &share, steps.clone(), panel),
                _ => self.sample::<S, f32x16<S>>(simd, inputs, &share, steps.clone(), panel),
            }
            for (tile, sums) in tiles.clone().zip(sums.chunks_exact_mut(RUN * width)) {
                let first = (group * self.tiles + tile) * self.steps + steps.start;
                let weights = &weights[first * lanes * width..][..steps.len() * lanes * width];
                let (pixels, next) = (share.pixels.len(), self.steps * lanes * width);
                match has_32_registers(S::f32s::LEN) {
                    true => multiply::<S, 12>(simd, panel, weights, sums, pixels, next),
                    false => multiply::<S, 6>(simd, panel, weights, sums, pixels, next),
                }
            }
        }

        let Convolution { op, sampling, groups, group_outputs, .. } = self.geometry;
        for (tile, sums) in tiles.zip(sums.chunks_exact(RUN * width)) {
            let channels = self.filter.outputs(group * self.tiles + tile, group_outputs);
            for first in (0..channels.len()).step_by(S::f32s::LEN) {
                for pixel in (0..share.pixels.len()).step_by(S::f32s::LEN) {
                    let mut block = [splat(simd, 0.0); MAX_LANES];
                    for (row, vector) in block[..S::f32s::LEN].iter_mut().enumerate() {
                        *vector = load(simd, sums, (pixel + row) * width + first);
                    }
                    let block = interleave::<S>(block, S::f32s::LEN);
                    for (o, &vector) in (channels.start + first..channels.end).zip(&block[..S::f32s::LEN]) {
                        let bias = if op.biased { inputs[op.weight_index() + 1][o] } else { 0.0 };
                        let at =
                            (n * groups * group_outputs + o) * sampling.out_pixels() + share.pixels.start;
                        outputs[0].store::<S>(at + pixel, vector + bias, share.pixels.len() - pixel);
                    }
                }
            }
        }
    }
}

impl Gemm {
    /// Fills the panel for `steps`. `V` is a block of channels.
    #[inline(always)]
    fn sample<S: Simd, V: SimdFloat<S, Element = f32>>(
        &self,
        simd: S,
        inputs: &[&[f32]],
        share: &Share,
        steps: Range<usize>,
        panel: &mut [f32],
    ) {
        let (sampling, blocks) = (&self.geometry.sampling, self.filter.blocks);
        let extent = extent(sampling);
        let [right, down] = Bilinear::<S>::steps(extent).map(|step| step * V::LEN);
        let stencils = &mut [Bilinear::empty(simd); RUN / 4][..share.pixels.len().div_ceil(S::f32s::LEN)];
        let mut step = steps.start;
        while step < steps.end {
            // The blocks of a segment share their stencils.
            let (tap, block) = self.filter.step(step, sampling.taps());
            let count = (blocks.per_segment() - block % blocks.per_segment()).min(steps.end - step);
            let block = share.group * blocks.count(self.geometry.group_channels) + block;
            let offset_group = blocks.channels(block).start / sampling.offset_group_channels();
            place_tap(simd, sampling, inputs, [share.n, offset_group, tap, share.pixels.start], stencils);

            let words = extent.words() * V::LEN;
            let planes = &inputs[0][(share.n * blocks.count(sampling.channels) + block) * words..];
            for (index, plane) in planes.chunks_exact(words).take(count).enumerate() {
                let column = (step - steps.start + index) * V::LEN;
                for (stencil, rows) in stencils.iter().zip(panel.chunks_exact_mut(S::f32s::LEN * PITCH)) {
                    // One test for all lanes keeps the branch out of their loop.
                    let mut total = V::splat(simd, 0.0);
                    for (lane, row) in rows.chunks_exact_mut(PITCH).enumerate() {
                        let corners =
                            &plane[stencil.offsets()[lane] as usize * V::LEN..][..down + right + V::LEN];
                        let mut sum = V::from_slice(simd, &corners[..V::LEN]) * stencil.weights[0][lane];
                        for (at, weights) in
                            [right, down, down + right].into_iter().zip(&stencil.weights[1..])
                        {
                            sum = V::from_slice(simd, &corners[at..at + V::LEN]).mul_add(weights[lane], sum);
                        }
                        sum.store_slice(&mut row[column..column + V::LEN]);
                        total += sum;
                    }
                    if total.is_nan().any_true() {
                        let lanes = rows.chunks_exact_mut(PITCH).map(|row| &mut row[column..column + V::LEN]);
                        for (lane, sums) in lanes.enumerate() {
                            let corners = &plane[stencil.offsets()[lane] as usize * V::LEN..];
                            let weights = stencil.weights.map(|weights| weights[lane]);
                            blend_inside(corners, [0, right, down, down + right], weights, sums);
                        }
                    }
                }
            }
            step += count;
        }
    }
}

/// Redoes the sums that are NaN without the corners of weight zero, which may only stand in for pixels outside the image, and be NaN.
#[cold]
fn blend_inside(corners: &[f32], starts: [usize; 4], weights: [f32; 4], sums: &mut [f32]) {
    for (channel, sum) in sums.iter_mut().enumerate().filter(|(_, sum)| sum.is_nan()) {
        let inside = starts.into_iter().zip(weights).filter(|(_, weight)| *weight != 0.0);
        *sum = inside.map(|(start, weight)| corners[start + channel] * weight).sum();
    }
}

/// `sums[pixel][output] += panel[pixel][k] * weights[k][output]`, in register tiles of `ROWS` pixels by
/// two vectors. Rows past `pixels` are never stored, whatever they hold. The next tile's weights are `next`
/// words further on.
#[inline(always)]
fn multiply<S: Simd, const ROWS: usize>(
    simd: S,
    panel: &[f32],
    weights: &[f32],
    sums: &mut [f32],
    pixels: usize,
    next: usize,
) {
    let (lanes, width) = (S::f32s::LEN, 2 * S::f32s::LEN);
    let tiles = panel.chunks_exact(ROWS * PITCH).zip(sums.chunks_exact_mut(ROWS * width));
    for (index, (panel, sums)) in tiles.take(pixels.div_ceil(ROWS)).enumerate() {
        // Each register tile fetches its share of the next weights, which are far away.
        let share = weights.len().div_ceil(pixels.div_ceil(ROWS));
        prefetch_run(weights.as_ptr(), next + index * share, share);
        let mut tile = [[splat(simd, 0.0); 2]; ROWS];
        // Depth is a multiple of four. Fewer instructions matter where another thread shares the core.
        for first in (0..(weights.len() / width).min(DEPTH) / 4).map(|quad| 4 * quad) {
            // SAFETY: the last of the four is below the number of whole steps in `weights`.
            let steps = unsafe { weights.get_unchecked(first * width..(first + 4) * width) };
            for k in 0..4 {
                let (low, high) = (load(simd, steps, k * width), load(simd, steps, k * width + lanes));
                for (row, sums) in tile.iter_mut().enumerate() {
                    let sample = splat(simd, panel[row * PITCH + first + k]);
                    *sums = [low.mul_add(sample, sums[0]), high.mul_add(sample, sums[1])];
                }
            }
        }
        for (index, &vector) in tile.as_flattened().iter().enumerate() {
            store::<S>(load(simd, sums, index * lanes) + vector, sums, index * lanes);
        }
    }
}
