//! A 1x1 convolution, which is a plain GEMM with little arithmetic for each word that it moves.
//!
//! A task copies a block of pixels, at its whole depth, into panels `[span of pixels][channel][pixel]`. Each register
//! tile then runs through all channels and is stored from its registers. While it multiplies, it fetches what is needed
//! next: the following tile's weights, outputs and residual, and the following block's input.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::activation::activate;
use super::conv::register_tile;
use super::kernel::{Kernel, Machine, Step, Task, has_32_registers, part_of, run_of};
use super::row::Row;
use super::vector::{LINE, MAX_LANES, load, load_or_zero, prefetch, prefetch_run, splat, store};
use crate::op::conv::Gemm;
use crate::op::function::Function;
use crate::op::packing::Packing;

/// A block's words, unless it would be under four spans. It shares the second cache with the next block's input.
const BLOCK_WORDS: usize = 32 << 10;

struct Mix {
    gemm: Gemm,
    /// The channels, filled up with zeros as the weights are.
    depth: usize,
    /// A register tile's results and pixels.
    tile: usize,
    span: usize,
    /// The spans in a block, and the blocks in an image.
    spans: usize,
    blocks: usize,
    /// Images, groups, runs of blocks, and parts of a group's tiles.
    grid: [usize; 4],
}

/// `None` if the layer is not of this kind, or has too few channels or results to gain.
pub(super) fn step(gemm: Gemm, machine: Machine) -> Option<Step> {
    let is_unpadded = [gemm.y, gemm.x].iter().all(|axis| {
        [axis.kernel, axis.phases] == [1, 1] && axis.origin == 0 && (axis.out - 1) * axis.stride < axis.size
    });
    if !is_unpadded || gemm.op.gate.is_some() || gemm.group_channels < 8 || gemm.results() <= 16 {
        return None;
    }
    let [tile, vectors] = register_tile(&gemm, machine.lanes);
    let span = vectors * machine.lanes;
    let depth = gemm.group_channels.next_multiple_of(Packing::STEP);
    let all_spans = (gemm.y.out * gemm.x.out).div_ceil(span);
    let blocks = all_spans.div_ceil((BLOCK_WORDS / (span * depth)).max(4));
    let images = gemm.batch * gemm.op.groups;
    // Only a run's first block waits for its input. Equal runs let the threads finish together.
    let runs = machine
        .parts(images, blocks)
        .max(blocks.div_ceil(4))
        .next_multiple_of(machine.threads)
        .min(all_spans);
    let blocks = blocks.next_multiple_of(runs).min(all_spans);
    let grid = [gemm.batch, gemm.op.groups, runs, machine.parts(images * runs, gemm.results() / 96)];
    Some(machine.step(Mix { gemm, depth, tile, span, spans: all_spans.div_ceil(blocks), blocks, grid }))
}

/// Cache lines to fetch a few at a time: `words` at the start of each of some planes.
struct Coming<'a> {
    planes: &'a [f32],
    pitch: usize,
    words: usize,
    done: usize,
}

impl Coming<'_> {
    #[inline(always)]
    fn fetch(&mut self, lines: usize) {
        for _ in 0..if self.planes.is_empty() { 0 } else { lines } {
            prefetch(self.planes.as_ptr(), self.done);
            self.done += LINE;
            if self.done >= self.words + LINE {
                (self.planes, self.done) = (self.planes.get(self.pitch..).unwrap_or_default(), 0);
            }
        }
    }
}

// SAFETY: each task writes one part of a group's results at the pixels of one run of blocks, and those cover all pairs.
unsafe impl Kernel for Mix {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        self.spans * self.span * (self.depth + 1) + MAX_LANES
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        match has_32_registers(S::f32s::LEN) {
            true => self.run_blocks::<S, 8, 3>(simd, task),
            false => self.run_blocks::<S, 6, 2>(simd, task),
        }
    }
}

impl Mix {
    /// The output pixels of a block.
    fn pixels(&self, block: usize) -> Range<usize> {
        let pixels = self.gemm.y.out * self.gemm.x.out;
        let spans = part_of(block, self.blocks, pixels.div_ceil(self.span));
        spans.start * self.span..(spans.end * self.span).min(pixels)
    }

    /// Where an output pixel reads in a plane.
    fn source(&self, pixel: usize) -> usize {
        let Gemm { y, x, .. } = self.gemm;
        pixel / x.out * y.stride * x.size + pixel % x.out * x.stride
    }

    #[inline(always)]
    fn run_blocks<S: Simd, const TILE: usize, const VECTORS: usize>(&self, simd: S, mut task: Task<'_>) {
        let Gemm { op, group_channels: channels, group_outputs, y, x, .. } = self.gemm;
        let (depth, span) = (self.depth, VECTORS * S::f32s::LEN);
        assert_eq!([self.tile, self.span], [TILE, span]);
        let [n, group, run, part] = task.position(self.grid);
        let (all_tiles, tile_words) = (group_outputs.div_ceil(TILE), depth * TILE);
        let (blocks, tiles) =
            (part_of(run, self.grid[2], self.blocks), part_of(part, self.grid[3], all_tiles));
        let (plane, out_plane) = (y.size * x.size, y.out * x.out);
        let image = &task.inputs[0][(n * op.groups + group) * channels * plane..][..channels * plane];
        let (panels, line) = std::mem::take(&mut task.scratch).split_at_mut(self.spans * span * depth);
        panels.chunks_exact_mut(span * depth).for_each(|panel| panel[span * channels..].fill(0.0));

        for block in blocks.clone() {
            let pixels = self.pixels(block);
            self.copy_block::<S, VECTORS>(simd, image, pixels.clone(), panels, line);
            let spans = pixels.len().div_ceil(span);
            let is_last = block + 1 == blocks.end || x.stride > 1;
            let planes = if is_last { &[] } else { &image[self.source(pixels.end)..] };
            let mut coming = Coming { planes, pitch: plane, words: self.spans * span, done: 0 };
            let due_lines = (depth * (coming.words.div_ceil(LINE) + 1)).div_ceil(tiles.len() * spans);
            let due_weights = tile_words.div_ceil(spans);
            for tile in tiles.clone() {
                let weights = &task.inputs[1][(group * all_tiles + tile) * tile_words..][..tile_words];
                let results = run_of(tile, TILE, group_outputs);
                let biases = &task.inputs[2][group * group_outputs..][results.clone()];
                let first = ((n * op.groups + group) * group_outputs + results.start) * out_plane;
                for (index, panel) in panels.chunks_exact(span * depth).take(spans).enumerate() {
                    let pixel = pixels.start + index * span;
                    coming.fetch(due_lines);
                    prefetch_run(weights.as_ptr(), tile_words + index * due_weights, due_weights);
                    for result in TILE..2 * TILE {
                        for word in (0..span).step_by(LINE) {
                            let at = first + result * out_plane + pixel + word;
                            task.outputs[0].prefetch_line(at);
                            task.inputs.get(3).inspect(|residual| prefetch(residual.as_ptr(), at));
                        }
                    }
                    let sums = multiply::<S, TILE, VECTORS>(simd, panel, weights);
                    self.finish(simd, &task, sums, biases, first + pixel, pixels.end - pixel);
                }
            }
        }
    }

    /// Past the last pixel, a panel holds whatever follows it.
    #[inline(always)]
    fn copy_block<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        image: &[f32],
        pixels: Range<usize>,
        panels: &mut [f32],
        line: &mut [f32],
    ) {
        let (Gemm { group_channels, y, x, .. }, depth, lanes) = (self.gemm, self.depth, S::f32s::LEN);
        let (plane, span, first) = (y.size * x.size, VECTORS * lanes, self.source(pixels.start));
        let is_dense = [y.stride, x.stride] == [1, 1] && x.size == x.out;
        let reach = self.source(pixels.end - 1) + 1 - first;
        for channel in 0..group_channels {
            prefetch_run(image.as_ptr(), (channel + 4) * plane + first, if is_dense { reach } else { 1 });
            for row in if is_dense { 0..0 } else { pixels.start / x.out..pixels.end.div_ceil(x.out) } {
                let (start, end) = (pixels.start.max(row * x.out), pixels.end.min((row + 1) * x.out));
                let (at, left) =
                    (channel * plane + row * y.stride * x.size, (start - row * x.out) * x.stride);
                prefetch_run(image.as_ptr(), at + 4 * plane + left, (end - start) * x.stride);
                // A row's last vector runs into the next row, which is written after it.
                let into = &mut line[start - pixels.start..][..(end - start).next_multiple_of(lanes)];
                Row { image, pixels: at..at + x.size, stride: x.stride }.copy(simd, left as isize, into);
            }
            let values = if is_dense { &image[channel * plane + first..] } else { &*line };
            for (index, panel) in
                panels.chunks_exact_mut(span * depth).take(pixels.len().div_ceil(span)).enumerate()
            {
                for at in (0..VECTORS).map(|vector| vector * lanes) {
                    store::<S>(load_or_zero(simd, values, index * span + at), panel, channel * span + at);
                }
            }
        }
    }

    /// Writes a result for each of `biases`, from `first` on, and no more than `room` pixels of it.
    #[inline(always)]
    fn finish<S: Simd, const TILE: usize, const VECTORS: usize>(
        &self,
        simd: S,
        task: &Task<'_>,
        sums: [[S::f32s; VECTORS]; TILE],
        biases: &[f32],
        first: usize,
        room: usize,
    ) {
        let (Gemm { op, y, x, .. }, lanes) = (self.gemm, S::f32s::LEN);
        let rows = sums.iter().zip(biases).zip((first..).step_by(y.out * x.out));
        // The common cases get loops with no choices in them.
        match (op.activation, op.residual) {
            (leaky @ Function::Leaky(_), None) if room >= VECTORS * lanes => {
                for ((sums, &bias), at) in rows {
                    for (index, &sum) in sums.iter().enumerate() {
                        task.outputs[0].store::<S>(
                            at + index * lanes,
                            activate(simd, leaky, sum + bias),
                            lanes,
                        );
                    }
                }
            }
            (Function::Identity, Some(leaky @ Function::Leaky(_))) if room >= VECTORS * lanes => {
                for ((sums, &bias), at) in rows {
                    let residual = &task.inputs[3][at..][..VECTORS * lanes];
                    for (index, &sum) in sums.iter().enumerate() {
                        let values = activate(simd, leaky, sum + bias + load(simd, residual, index * lanes));
                        task.outputs[0].store::<S>(at + index * lanes, values, lanes);
                    }
                }
            }
            _ => {
                for ((sums, &bias), at) in rows {
                    for (pixel, &sum) in (0..room).step_by(lanes).zip(sums) {
                        let mut values = activate(simd, op.activation, sum + bias);
                        if let Some(after) = op.residual {
                            values = activate(
                                simd,
                                after,
                                values + load_or_zero(simd, task.inputs[3], at + pixel),
                            );
                        }
                        task.outputs[0].store::<S>(at + pixel, values, room - pixel);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn multiply<S: Simd, const TILE: usize, const VECTORS: usize>(
    simd: S,
    panel: &[f32],
    weights: &[f32],
) -> [[S::f32s; VECTORS]; TILE] {
    let mut tile = [[splat(simd, 0.0); VECTORS]; TILE];
    let (lanes, steps) = (S::f32s::LEN, weights.as_chunks::<TILE>().0.as_chunks::<{ Packing::STEP }>().0);
    // Fewer instructions matter where another thread shares the core.
    for (pixels, step) in panel.chunks_exact(Packing::STEP * VECTORS * lanes).zip(steps) {
        for (k, weights) in step.iter().enumerate() {
            let mut vectors = [splat(simd, 0.0); VECTORS];
            for (index, vector) in vectors.iter_mut().enumerate() {
                *vector = load(simd, pixels, (k * VECTORS + index) * lanes);
            }
            for (sums, &weight) in tile.iter_mut().zip(weights) {
                for (sum, pixels) in sums.iter_mut().zip(vectors) {
                    *sum = pixels.mul_add(splat(simd, weight), *sum);
                }
            }
        }
    }
    tile
}
