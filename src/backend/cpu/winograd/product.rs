//! The GEMM at one point, with vectors along the results.

use fearless_simd::prelude::*;

use super::upcoming::Upcoming;
use crate::backend::cpu::gemm::tile::step;
use crate::backend::cpu::kernel::has_32_registers;
use crate::backend::cpu::vector::{LINE, prefetch, splat, store};

/// A register tile is this many vectors of results, by [`height`] tiles of the image.
pub(super) const VECTORS: usize = 2;

pub(super) const fn height(lanes: usize) -> usize {
    3 * unit(lanes)
}

/// The last register tiles of a run may be only one or two of these high.
pub(super) const fn unit(lanes: usize) -> usize {
    if has_32_registers(lanes) { 4 } else { 2 }
}

/// Words that will soon be needed. They are fetched bit by bit, between the multiplications.
#[derive(Clone, Copy)]
pub(super) struct Coming {
    start: *const f32,
    step: usize,
}

impl Coming {
    /// As many of them as so many fetches reach.
    #[inline(always)]
    pub fn new(words: &[f32], fetches: usize) -> Self {
        Self { start: words.as_ptr(), step: (words.len() / fetches.max(1)).min(LINE) }
    }

    #[inline(always)]
    fn fetch(&mut self) {
        prefetch(self.start, 0);
        self.start = self.start.wrapping_add(self.step);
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
    /// The inputs that will be needed next. There is a fetch for every four steps of depth in each register tile.
    pub next: Coming,
}

impl Product<'_> {
    /// Fills [`VECTORS`] blocks of `sums`. The `coming` weights will be needed next.
    #[inline(never)]
    pub fn multiply<S: Simd>(
        &mut self,
        simd: S,
        panel: &[f32],
        coming: &[f32],
        sums: &mut [f32],
        upcoming: &mut Upcoming,
    ) {
        let (lanes, blocks) = (S::f32s::LEN, self.blocks.last().map_or(0, |last| last + 1));
        debug_assert!(self.blocks.is_sorted());
        assert!(self.tiles * lanes <= self.pitch && blocks * self.pitch <= self.inputs.len());
        assert!(blocks * lanes * VECTORS * lanes <= panel.len() && self.tiles.is_multiple_of(unit(lanes)));
        let quads = self.tiles.div_ceil(height(lanes)) * self.blocks.len() * lanes / 4;
        let (coming, mut first) = (&mut Coming::new(coming, quads * lanes / 4), 0);
        while first < self.tiles {
            upcoming.fetch();
            let (inputs, sums) = (&self.inputs[first * lanes..], &mut sums[first * lanes..]);
            let rows = unit(lanes) * [0, 1, 2, 3, 2, 3][((self.tiles - first) / unit(lanes)).min(5)];
            // SAFETY: asserted above for the last tile and the last block, and `step` lists the blocks in ascending order.
            unsafe {
                match rows {
                    4 => self.register_tile::<S, 4>(simd, inputs, panel, sums, coming),
                    8 if const { has_32_registers(S::f32s::LEN) } => {
                        self.register_tile::<S, 8>(simd, inputs, panel, sums, coming)
                    }
                    _ if const { has_32_registers(S::f32s::LEN) } => {
                        self.register_tile::<S, 12>(simd, inputs, panel, sums, coming)
                    }
                    2 => self.register_tile::<S, 2>(simd, inputs, panel, sums, coming),
                    _ => self.register_tile::<S, 6>(simd, inputs, panel, sums, coming),
                }
            }
            first += rows;
        }
    }

    /// On the way it fetches a part of the `coming` weights and of the next inputs.
    ///
    /// # Safety
    ///
    /// For each of the blocks, `inputs` holds `HEIGHT` vectors and `panel` the weights.
    #[inline(never)]
    unsafe fn register_tile<S: Simd, const HEIGHT: usize>(
        &mut self,
        simd: S,
        inputs: &[f32],
        panel: &[f32],
        sums: &mut [f32],
        coming: &mut Coming,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                let (lanes, width) = (S::f32s::LEN, VECTORS * S::f32s::LEN);
                let (mut tile, mut ahead, mut next) =
                    ([[splat(simd, 0.0); VECTORS]; HEIGHT], *coming, self.next);
                for &block in self.blocks {
                    let (mut a, mut b) = (
                        inputs.as_ptr().wrapping_add(block * self.pitch),
                        panel.as_ptr().wrapping_add(block * lanes * width),
                    );
                    for _ in 0..lanes / 4 {
                        let rows = std::array::from_fn(|row| a.wrapping_add(row * lanes));
                        next.fetch();
                        macro_rules! steps {
                            ($($k:literal)*) => {$(
                                if $k < lanes / 4 {
                                    ahead.fetch();
                                }
                                // SAFETY: the caller vouches for the block, and this is one of its steps.
                                unsafe { step(simd, &mut tile, (&rows, $k), b.add($k * width)) };
                            )*};
                        }
                        steps!(0 1 2 3);
                        (a, b) = (a.wrapping_add(4), b.wrapping_add(4 * width));
                    }
                }
                (*coming, self.next) = (ahead, next);
                for vector in 0..VECTORS {
                    let sums = &mut sums[vector * self.pitch..][..HEIGHT * lanes];
                    for (row, vectors) in tile.iter().enumerate() {
                        store::<S>(vectors[vector], sums, row * lanes);
                    }
                }
            },
        );
    }
}
