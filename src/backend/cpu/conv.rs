//! Convolution as an implicit GEMM, with vectors along the pixels.
//!
//! A task takes a tile of the grid and some of the results. For each slice of channels it copies the tile's
//! *patch* of the input, padded and with the phases of the stride apart. Every tap is then the same run of
//! positions at another offset, so no column matrix is built, and a pixel is copied once instead of once for
//! each tap. Positions run on through a row's padding; those few sums are dropped.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::finish::{Share, finish};
use super::kernel::{Kernel, Machine, Step, Task, has_32_registers, part_of, run_of};
use super::row::Row;
use super::vector::{MAX_LANES, load, odd_lines, prefetch_run, splat, store};
use crate::op::conv::{Axis, Gemm};
use crate::op::packing::Packing;

/// The most words in a register tile's row.
const SPAN: usize = 4 * MAX_LANES;
/// A task's positions and results. Its sums, its patch and a slice of its weights share the second cache.
const POSITIONS: usize = 544;
const RESULTS: usize = 128;
const PATCH_WORDS: usize = 24 << 10;
/// The depth of a slice: enough to hide loading the sums, while a register tile's inputs stay in the first cache.
const DEPTH: usize = 288;

/// A register tile's results and vectors of positions. Each leaves a register to spare: with none, the compiler
/// spills a sum at the least change to the code around it, which halves the speed.
pub(super) fn register_tile(gemm: &Gemm, lanes: usize) -> [usize; 2] {
    match (gemm.results(), has_32_registers(lanes)) {
        (..=2, _) => [2, 4],
        (..=4, _) | (7..=8 | 13..=16, false) => [4, 2],
        (_, false) => [6, 2],
        (_, true) => [8, 3],
    }
}

pub(super) fn packing(gemm: &Gemm, machine: Machine) -> Packing {
    gemm.packing(register_tile(gemm, machine.lanes)[0])
}

/// One axis of a tile and its patch.
struct Side {
    /// The tile's points, and the patch's.
    points: usize,
    patch: usize,
    /// The remainders of the stride that some tap reads.
    remainders: Vec<usize>,
}

impl Side {
    fn new(axis: Axis, most: usize) -> Self {
        let points = axis.grid.div_ceil(axis.grid.div_ceil(most.max(1)));
        let mut remainders: Vec<usize> =
            (0..axis.kernel).map(|tap| tap * axis.dilation % axis.stride).collect();
        remainders.sort_unstable();
        remainders.dedup();
        Self { points, patch: points + Self::reach(axis), remainders }
    }

    fn reach(axis: Axis) -> usize {
        (axis.kernel - 1) * axis.dilation / axis.stride
    }

    /// Which remainder a tap reads, and how far into the patch.
    fn place(&self, axis: Axis, tap: usize) -> (usize, usize) {
        let distance = tap * axis.dilation;
        (
            self.remainders.partition_point(|&remainder| remainder < distance % axis.stride),
            distance / axis.stride,
        )
    }
}

struct Convolve {
    gemm: Gemm,
    y: Side,
    x: Side,
    /// The words of one channel's patch, and the channels in a slice.
    channel_words: usize,
    slice: usize,
    /// For each depth in a slice, where it starts in the patch.
    offsets: Vec<usize>,
    /// The words of one result's sums.
    pitch: usize,
    /// A group's tiles of results, and the sides of a register tile.
    tiles: usize,
    tile: usize,
    vectors: usize,
    /// Images, groups, bands, strips, and parts of the tiles.
    grid: [usize; 5],
}

pub(super) fn step(mut gemm: Gemm, machine: Machine) -> Step {
    let mut widest = 128.max(8 * Side::reach(gemm.x));
    // Where a pixel needs no neighbour, a plane is one long row, which streams best.
    if [gemm.y, gemm.x].iter().all(|axis| {
        [axis.kernel, axis.stride, axis.phases] == [1; 3] && axis.origin == 0 && axis.size == axis.out
    }) && gemm.y.size * gemm.x.size < 1 << f32::MANTISSA_DIGITS
    {
        let row = |axis: Axis, size| Axis { size, out: size, grid: size, ..axis };
        (gemm.y, gemm.x, widest) = (row(gemm.y, 1), row(gemm.x, gemm.y.size * gemm.x.size), POSITIONS);
    }
    let x = Side::new(gemm.x, widest);
    let y = Side::new(gemm.y, POSITIONS / x.points);
    let plane = y.patch.saturating_mul(x.patch);
    let channel_words = odd_lines(plane.saturating_mul(y.remainders.len() * x.remainders.len()));
    let most = (DEPTH / gemm.taps()).min(PATCH_WORDS / channel_words).max(1);
    let slice = gemm.group_channels.div_ceil(gemm.group_channels.div_ceil(most));
    let offset = |k: usize| {
        let (tap, across) = (k % gemm.taps(), gemm.x.kernel);
        let ((row_plane, row), (column_plane, column)) =
            (y.place(gemm.y, tap / across), x.place(gemm.x, tap % across));
        k / gemm.taps() * channel_words
            + (row_plane * x.remainders.len() + column_plane) * plane
            + row * x.patch
            + column
    };
    let offsets = (0..slice * gemm.taps()).map(offset).collect();

    let [tile, vectors] = register_tile(&gemm, machine.lanes);
    let tiles = gemm.results().div_ceil(tile);
    let mut grid =
        [gemm.batch, gemm.op.groups, gemm.y.grid.div_ceil(y.points), gemm.x.grid.div_ceil(x.points), 1];
    // Each part copies the patch again.
    grid[4] = machine.parts(grid.iter().product(), gemm.results() / 32).max(gemm.results().div_ceil(RESULTS));
    let pitch = odd_lines(y.points * x.patch + SPAN);
    machine.step(Convolve { gemm, y, x, channel_words, slice, offsets, pitch, tiles, tile, vectors, grid })
}

// SAFETY: an output is one result at one point of the grid. Each task writes one part of a group's results
// at the points of one tile, and those cover all pairs.
unsafe impl Kernel for Convolve {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        self.patch_words().saturating_add(self.tiles.div_ceil(self.grid[4]) * self.tile * self.pitch)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, mut task: Task<'_>) {
        let gemm = &self.gemm;
        let [n, group, band, strip, part] = task.position(self.grid);
        let (rows, columns) =
            (run_of(band, self.y.points, gemm.y.grid), run_of(strip, self.x.points, gemm.x.grid));
        let positions = (rows.len() - 1) * self.x.patch + columns.len();
        let (share, tiles) = (Share { n, group, rows, columns }, part_of(part, self.grid[4], self.tiles));
        let (patch, sums) = std::mem::take(&mut task.scratch).split_at_mut(self.patch_words());
        let tile_words = (gemm.group_channels * gemm.taps()).next_multiple_of(Packing::STEP) * self.tile;

        for first in (0..gemm.group_channels).step_by(self.slice) {
            let channels = first..(first + self.slice).min(gemm.group_channels);
            self.copy_patch(simd, task.inputs[0], &share, channels.clone(), patch);
            let offsets = &self.offsets[..channels.len() * gemm.taps()];
            let (span, slice_words) = (self.vectors * S::f32s::LEN, offsets.len() * self.tile);
            // On a small map the weights come from main memory, so each pass fetches a share of the next slice's.
            let due = slice_words.div_ceil(positions.div_ceil(span));
            for (pass, position) in (0..positions).step_by(span).enumerate() {
                let patch = &patch[position..];
                for (index, tile) in tiles.clone().enumerate() {
                    let weights = &task.inputs[1]
                        [(group * self.tiles + tile) * tile_words + first * gemm.taps() * self.tile..];
                    prefetch_run(weights.as_ptr(), slice_words + pass * due, due);
                    let (sums, start) = (&mut sums[index * self.tile * self.pitch + position..], first == 0);
                    // SAFETY: `position` is within one plane of the patch, so adding a tap's offset stays
                    // within the slice's channels, and `patch_words` has a register tile to spare beyond them.
                    unsafe {
                        match (self.tile, has_32_registers(S::f32s::LEN)) {
                            (2, _) => self.multiply::<S, 2, 4>(simd, patch, offsets, weights, sums, start),
                            (4, _) => self.multiply::<S, 4, 2>(simd, patch, offsets, weights, sums, start),
                            (_, false) => {
                                self.multiply::<S, 6, 2>(simd, patch, offsets, weights, sums, start)
                            }
                            (_, true) => self.multiply::<S, 8, 3>(simd, patch, offsets, weights, sums, start),
                        }
                    }
                }
            }
        }
        let results = tiles.start * self.tile..(tiles.end * self.tile).min(gemm.results());
        finish(simd, gemm, &task, &share, results, sums, [self.pitch, self.x.patch]);
    }
}

impl Convolve {
    fn patch_words(&self) -> usize {
        self.channel_words.saturating_mul(self.slice).saturating_add(SPAN)
    }

    /// A row's last vector runs into the next row, which is written after it.
    #[inline(always)]
    fn copy_patch<S: Simd>(
        &self,
        simd: S,
        image: &[f32],
        share: &Share,
        channels: Range<usize>,
        patch: &mut [f32],
    ) {
        let Gemm { op, group_channels, y, x, .. } = self.gemm;
        for (index, c) in channels.enumerate() {
            let plane = (share.n * op.groups + share.group) * group_channels + c;
            let mut at = index * self.channel_words;
            for &down in &self.y.remainders {
                for &across in &self.x.remainders {
                    let left = x.origin + (share.columns.start * x.stride + across) as isize;
                    for line in share.rows.start..share.rows.start + self.y.patch {
                        let row = (line * y.stride + down).wrapping_add_signed(y.origin);
                        let pixels = if row < y.size {
                            run_of(plane * y.size + row, x.size, usize::MAX)
                        } else {
                            0..0
                        };
                        if across == self.x.remainders[0] && row < y.size {
                            let below = (pixels.start + y.size * x.size).wrapping_add_signed(left);
                            prefetch_run(image.as_ptr(), below, self.x.patch * x.stride);
                        }
                        let row = Row { image, pixels, stride: x.stride };
                        row.copy(simd, left, &mut patch[at..][..self.x.patch.next_multiple_of(S::f32s::LEN)]);
                        at += self.x.patch;
                    }
                }
            }
        }
    }

    /// Adds one slice to a register tile of `sums`, or starts them.
    ///
    /// # Safety
    ///
    /// `patch` holds `VECTORS` vectors at each of `offsets`.
    #[inline(always)]
    unsafe fn multiply<S: Simd, const TILE: usize, const VECTORS: usize>(
        &self,
        simd: S,
        patch: &[f32],
        offsets: &[usize],
        weights: &[f32],
        sums: &mut [f32],
        start: bool,
    ) {
        let lanes = S::f32s::LEN;
        let mut tile = [[splat(simd, 0.0); VECTORS]; TILE];
        for (&offset, weights) in offsets.iter().zip(weights.as_chunks::<TILE>().0) {
            debug_assert!(offset + VECTORS * lanes <= patch.len());
            // SAFETY: the caller vouches for this range.
            let pixels = unsafe { patch.get_unchecked(offset..offset + VECTORS * lanes) };
            let mut vectors = [splat(simd, 0.0); VECTORS];
            for (index, vector) in vectors.iter_mut().enumerate() {
                *vector = load(simd, pixels, index * lanes);
            }
            for (sums, &weight) in tile.iter_mut().zip(weights) {
                for (sum, pixels) in sums.iter_mut().zip(vectors) {
                    *sum = pixels.mul_add(splat(simd, weight), *sum);
                }
            }
        }
        for (result, vectors) in tile.into_iter().enumerate() {
            let sums = &mut sums[result * self.pitch..][..VECTORS * lanes];
            for (index, vector) in vectors.into_iter().enumerate() {
                store::<S>(
                    if start { vector } else { vector + load(simd, sums, index * lanes) },
                    sums,
                    index * lanes,
                );
            }
        }
    }
}
