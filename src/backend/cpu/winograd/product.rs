//! The GEMM at one point, with vectors along the results.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::has_32_registers;
use crate::backend::cpu::vector::{LINE, load, prefetch, splat, store};

/// A register tile is this many vectors of results, by [`height`] tiles of the image.
pub(super) const VECTORS: usize = 2;

pub(super) const fn height(lanes: usize) -> usize {
    if has_32_registers(lanes) { 12 } else { 6 }
}

/// Fills `panel` with a weighted sum of `taps`, which are `pitch` apart.
#[inline(always)]
pub(super) fn blend<S: Simd>(simd: S, taps: &[f32], pitch: usize, terms: &[(usize, f32)], panel: &mut [f32]) {
    /// Vectors summed side by side. A block of weights has a multiple of them.
    const RUN: usize = 8;
    let lanes = S::f32s::LEN;
    for (at, panel) in (0..).step_by(RUN * lanes).zip(panel.chunks_exact_mut(RUN * lanes)) {
        let mut sums = [splat(simd, 0.0); RUN];
        for &(tap, factor) in terms {
            let values = &taps[tap * pitch + at..][..RUN * lanes];
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = load(simd, values, index * lanes).mul_add(splat(simd, factor), *sum);
            }
        }
        for (index, sum) in sums.into_iter().enumerate() {
            store::<S>(sum, panel, index * lanes);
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
    /// A multiple of [`height`].
    pub tiles: usize,
    /// The inputs that will be needed next.
    pub next: &'a [f32],
}

impl Product<'_> {
    /// Fills [`VECTORS`] blocks of `sums`. The `coming` weights will be needed next.
    #[inline(always)]
    pub fn multiply<S: Simd>(&mut self, simd: S, panel: &[f32], mut coming: &[f32], sums: &mut [f32]) {
        let (lanes, blocks) = (S::f32s::LEN, self.blocks.last().map_or(0, |last| last + 1));
        debug_assert!(self.blocks.is_sorted());
        assert!(self.tiles * lanes <= self.pitch && blocks * self.pitch <= self.inputs.len());
        assert!(blocks * lanes * VECTORS * lanes <= panel.len() && self.tiles.is_multiple_of(height(lanes)));
        coming = &coming[..coming.len().min(panel.len())];
        for first in (0..self.tiles).step_by(height(lanes)) {
            let (inputs, sums) = (&self.inputs[first * lanes..], &mut sums[first * lanes..]);
            let ahead = [coming.as_ptr(), self.next.as_ptr()];
            // SAFETY: asserted above for the last tile and the last block, and `step` lists the blocks in ascending order.
            unsafe {
                match height(lanes) {
                    6 => self.register_tile::<S, 6>(simd, inputs, panel, sums, ahead),
                    _ => self.register_tile::<S, 12>(simd, inputs, panel, sums, ahead),
                }
            }
            coming = &coming[coming.len().min(self.blocks.len() * lanes / 4 * LINE)..];
            self.next = &self.next[self.next.len().min(self.blocks.len() * LINE)..];
        }
    }

    /// On the way it fetches a part of the `coming` weights and inputs.
    ///
    /// # Safety
    ///
    /// For each of the blocks, `inputs` holds `HEIGHT` vectors and `panel` the weights.
    #[inline(always)]
    unsafe fn register_tile<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        inputs: &[f32],
        panel: &[f32],
        sums: &mut [f32],
        coming: [*const f32; 2],
    ) {
        let lanes = S::f32s::LEN;
        let block_words = lanes * VECTORS * lanes;
        let mut tile = [[splat(simd, 0.0); VECTORS]; HEIGHT];
        for (index, &block) in self.blocks.iter().enumerate() {
            // SAFETY: the caller vouches for both ranges.
            let (inputs, weights) = unsafe {
                (
                    inputs.get_unchecked(block * self.pitch..).get_unchecked(..HEIGHT * lanes),
                    panel.get_unchecked(block * block_words..).get_unchecked(..block_words),
                )
            };
            prefetch(coming[1], index * LINE);
            for lane in 0..lanes {
                if lane % 4 == 0 {
                    prefetch(coming[0], (index * lanes + lane) / 4 * LINE);
                }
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
        for vector in 0..VECTORS {
            let sums = &mut sums[vector * self.pitch..][..HEIGHT * lanes];
            for (row, vectors) in tile.iter().enumerate() {
                store::<S>(vectors[vector], sums, row * lanes);
            }
        }
    }
}
