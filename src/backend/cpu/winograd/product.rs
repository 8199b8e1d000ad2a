//! The GEMM at one point, with vectors along the results.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::has_32_registers;
use crate::backend::cpu::vector::{LINE, load, prefetch, splat, store};

/// A register tile is this many vectors of results, by [`height`] tiles of the image.
pub(super) const VECTORS: usize = 2;

pub(super) const fn height(lanes: usize) -> usize {
    3 * unit(lanes)
}

/// The last register tiles of a run may be only one or two of these high.
pub(super) const fn unit(lanes: usize) -> usize {
    if has_32_registers(lanes) { 4 } else { 2 }
}

/// Words that will soon be needed. They are fetched a few lines at a time, between the multiplications.
#[derive(Clone, Copy)]
pub(super) struct Coming {
    start: *const f32,
    words: usize,
}

impl Coming {
    #[inline(always)]
    pub fn new(words: &[f32]) -> Self {
        Self { start: words.as_ptr(), words: words.len() }
    }

    #[inline(always)]
    fn fetch(&mut self, lines: usize) {
        for _ in 0..lines {
            if self.words >= LINE {
                prefetch(self.start, 0);
                (self.start, self.words) = (self.start.wrapping_add(LINE), self.words - LINE);
            }
        }
    }
}

/// Inputs and sums are both `[block][tile of the image][lane]`.
pub(super) struct Product<'a> {
    pub inputs: &'a [f32],
    /// The blocks of depth whose weights are not all zero, in rising order.
    pub blocks: &'a [usize],
    /// The words of one block.
    pub pitch: usize,
    /// A multiple of [`unit`].
    pub tiles: usize,
    /// The inputs that will be needed next.
    pub next: Coming,
}

impl Product<'_> {
    /// Fills [`VECTORS`] blocks of `sums`. The `coming` weights will be needed next.
    #[inline(never)]
    pub fn multiply<S: Simd>(&mut self, simd: S, panel: &[f32], mut coming: Coming, sums: &mut [f32]) {
        let (lanes, blocks) = (S::f32s::LEN, self.blocks.last().map_or(0, |last| last + 1));
        debug_assert!(self.blocks.is_sorted());
        assert!(self.tiles * lanes <= self.pitch && blocks * self.pitch <= self.inputs.len());
        assert!(blocks * lanes * VECTORS * lanes <= panel.len() && self.tiles.is_multiple_of(unit(lanes)));
        let steps = (self.tiles.div_ceil(height(lanes)) * self.blocks.len() * lanes / 4).max(1);
        let (lines, mut first) = (coming.words.div_ceil(LINE * steps).min(crate::backend::cpu::gemm::LINES.load(std::sync::atomic::Ordering::Relaxed)), 0);
        while first < self.tiles {
            let (inputs, sums) = (&self.inputs[first * lanes..], &mut sums[first * lanes..]);
            let rows = unit(lanes) * [0, 1, 2, 3, 2, 3][((self.tiles - first) / unit(lanes)).min(5)];
            macro_rules! tile {
                ($rows:literal) => {
                    simd.vectorize(
                        #[inline(always)]
                        // SAFETY: asserted above for the last tile and the last block, and `step` lists the blocks in ascending order.
                        || unsafe { self.register_tile::<S, $rows>(simd, inputs, panel, sums, (&mut coming, lines)) },
                    )
                };
            }
            match rows {
                4 => tile!(4),
                8 if const { has_32_registers(S::f32s::LEN) } => tile!(8),
                _ if const { has_32_registers(S::f32s::LEN) } => tile!(12),
                2 => tile!(2),
                _ => tile!(6),
            }
            first += rows;
        }
    }

    /// On the way it fetches a part of the `coming` weights and inputs.
    ///
    /// # Safety
    ///
    /// For each of the blocks, `inputs` holds `HEIGHT` vectors and `panel` the weights.
    #[inline(always)]
    unsafe fn register_tile<S: Simd, const HEIGHT: usize>(
        &mut self,
        simd: S,
        inputs: &[f32],
        panel: &[f32],
        sums: &mut [f32],
        (coming, lines): (&mut Coming, usize),
    ) {
        let lanes = S::f32s::LEN;
        let block_words = lanes * VECTORS * lanes;
        let mut tile = [[splat(simd, 0.0); VECTORS]; HEIGHT];
        let (mut ahead, mut next) = (*coming, self.next);
        for &block in self.blocks {
            // SAFETY: the caller vouches for both ranges.
            let (inputs, weights) = unsafe {
                (
                    inputs.get_unchecked(block * self.pitch..).get_unchecked(..HEIGHT * lanes),
                    panel.get_unchecked(block * block_words..).get_unchecked(..block_words),
                )
            };
            next.fetch(1);
            for quad in 0..lanes / 4 {
                ahead.fetch(lines);
                for lane in [4 * quad, 4 * quad + 1, 4 * quad + 2, 4 * quad + 3] {
                    let at = lane * VECTORS * lanes;
                    let weights = [load(simd, weights, at), load(simd, weights, at + lanes)];
                    for (row, sums) in tile.iter_mut().enumerate() {
                        let input = splat(simd, inputs[row * lanes + lane]);
                        for (sum, weights) in sums.iter_mut().zip(weights) {
                            *sum = weights.mul_add(input, *sum);
                        }
                    }
                }
            }
        }
        (*coming, self.next) = (ahead, next);
        for vector in 0..VECTORS {
            let sums = &mut sums[vector * self.pitch..][..HEIGHT * lanes];
            for (row, vectors) in tile.iter().enumerate() {
                store::<S>(vectors[vector], sums, row * lanes);
            }
        }
    }
}
