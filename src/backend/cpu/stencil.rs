//! Sampling a plane at a vector of positions, with zeros outside it.
//!
//! A stencil is worked out once for a vector of positions, and then applied to many channels.

use fearless_simd::prelude::*;

use super::vector::{bound, splat};

/// The part of a plane that may be sampled. `op::check` keeps its sides exact in `f32`, and its area in `i32`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub height: usize,
    pub width: usize,
    /// The plane's row length.
    pub pitch: usize,
}

impl Extent {
    /// From the first pixel to the last.
    #[inline(always)]
    pub fn words(self) -> usize {
        (self.height - 1) * self.pitch + self.width
    }
}

pub(super) trait Stencil<S: Simd>: Copy {
    /// One that gives zeros, to fill an array with.
    fn empty(simd: S) -> Self;

    fn sample(&self, simd: S, plane: &[f32]) -> S::f32s;

    /// The same, with each lane multiplied by its factor.
    fn scaled(self, factor: S::f32s) -> Self;

    /// An offset that its first lane reads.
    fn anchor(&self) -> usize;
}

/// `sum + value * weight`. A pixel that only stands in for an outside tap may be NaN, so where the
/// weight is zero it is dropped.
#[inline(always)]
fn weigh<S: Simd>(sum: S::f32s, value: S::f32s, weight: S::f32s) -> S::f32s {
    weight.simd_ne(0.0).select(value.mul_add(weight, sum), sum)
}

#[inline(always)]
pub(super) fn gather<S: Simd>(simd: S, plane: &[f32], offsets: S::u32s) -> S::f32s {
    S::f32s::from_fn(
        simd,
        #[inline(always)]
        |lane| plane[offsets[lane] as usize],
    )
}

/// A 2 x 2 block of pixels. At a border the block is moved inside and the weights follow, so that it
/// is always two pairs of neighbours, and a pair is one load.
#[derive(Clone, Copy)]
pub(super) struct Bilinear<S: Simd> {
    offsets: S::u32s,
    pub extent: Extent,
    /// Top left, top right, bottom left, bottom right.
    pub weights: [S::f32s; 4],
}

impl<S: Simd> Bilinear<S> {
    #[inline(always)]
    pub fn new(simd: S, position: [S::f32s; 2], extent: Extent) -> Self {
        Self::with_corner(simd, position, extent).0
    }

    /// Also gives the column and the row of the top left pixels.
    #[inline(always)]
    pub fn with_corner(simd: S, [x, y]: [S::f32s; 2], extent: Extent) -> (Self, [S::f32s; 2]) {
        let (column, [left, right]) = Self::pair(simd, x, extent.width);
        let (row, [top, bottom]) = Self::pair(simd, y, extent.height);
        let (across, down): (S::u32s, S::u32s) =
            (column.to_int::<S::i32s>().bitcast(), row.to_int::<S::i32s>().bitcast());
        let weights = [top * left, top * right, bottom * left, bottom * right];
        (Self { offsets: down * extent.pitch as u32 + across, extent, weights }, [column, row])
    }

    /// From the block's rows.
    #[inline(always)]
    pub fn blend(&self, simd: S, [[a, b], [c, d]]: [[S::f32s; 2]; 2]) -> S::f32s {
        let upper = weigh::<S>(weigh::<S>(splat(simd, 0.0), a, self.weights[0]), b, self.weights[1]);
        weigh::<S>(weigh::<S>(upper, c, self.weights[2]), d, self.weights[3])
    }

    #[inline(always)]
    fn pair(simd: S, position: S::f32s, size: usize) -> (S::f32s, [S::f32s; 2]) {
        let position = bound(simd, position, -1.0, size as f32);
        let first = position.floor().max(0.0).min(size.saturating_sub(2) as f32);
        let past = position - first;
        let near = (-past.abs() + 1.0).max(0.0);
        let far = if size > 1 { past.min(-past + 2.0).max(0.0) } else { splat(simd, 0.0) };
        (first, [near, far])
    }

    /// The steps from the top left pixel to its right and lower neighbours, in pixels. A side of one
    /// pixel has no neighbour, and a weight of zero for it.
    #[inline(always)]
    pub fn steps(extent: Extent) -> [usize; 2] {
        [usize::from(extent.width > 1), if extent.height > 1 { extent.pitch } else { 0 }]
    }

    /// Of the top left pixels.
    #[inline(always)]
    pub fn offsets(&self) -> &S::u32s {
        &self.offsets
    }
}

/// The pixels at `offsets`, and their right neighbours.
///
/// # Safety
///
/// Every offset, plus one, is an index into `plane`.
#[inline(always)]
unsafe fn gather_pairs<S: Simd>(simd: S, plane: &[f32], offsets: &S::u32s) -> (S::f32s, S::f32s) {
    let mut halves = [splat(simd, 0.0); 2];
    for (half, offsets) in halves.iter_mut().zip(offsets.as_slice().chunks_exact(S::u64s::LEN)) {
        // SAFETY: the caller vouches for both pixels, and any bits are a valid `u64`.
        let pair = |lane: usize| unsafe {
            plane.as_ptr().add(offsets[lane] as usize).cast::<u64>().read_unaligned()
        };
        *half = S::u64s::from_fn(simd, pair).bitcast();
    }
    halves[0].deinterleave(halves[1])
}

impl<S: Simd> Stencil<S> for Bilinear<S> {
    #[inline(always)]
    fn empty(simd: S) -> Self {
        let extent = Extent { height: 1, width: 1, pitch: 1 };
        Self { offsets: S::u32s::splat(simd, 0), weights: [splat(simd, 0.0); 4], extent }
    }

    #[inline(always)]
    fn scaled(self, factor: S::f32s) -> Self {
        let [a, b, c, d] = self.weights;
        Self { weights: [a * factor, b * factor, c * factor, d * factor], ..self }
    }

    #[inline(always)]
    fn anchor(&self) -> usize {
        self.offsets[0] as usize
    }

    #[inline(always)]
    fn sample(&self, simd: S, plane: &[f32]) -> S::f32s {
        let plane = &plane[..self.extent.words()];
        let [right, down] = Self::steps(self.extent);
        let mut block = [[splat(simd, 0.0); 2]; 2];
        for (row, start) in block.iter_mut().zip([0, down]) {
            (row[0], row[1]) = match right {
                0 => (gather(simd, &plane[start..], self.offsets), splat(simd, 0.0)),
                // SAFETY: `new` put the whole block inside `self.extent` whatever the positions were,
                // NaN included, and `plane` has just been checked to cover that extent.
                _ => unsafe { gather_pairs(simd, &plane[start..], &self.offsets) },
            };
        }
        self.blend(simd, block)
    }
}

/// `N` rows by `N` columns, which need not be neighbours.
#[derive(Clone, Copy)]
pub(super) struct Separable<S: Simd, const N: usize> {
    /// The offset and weight of each column, then those of each row.
    taps: [[(S::u32s, S::f32s); N]; 2],
}

impl<S: Simd, const N: usize> Separable<S, N> {
    /// From the whole-numbered position and the weight of each column, then of each row.
    #[inline(always)]
    pub fn new(simd: S, taps: [[(S::f32s, S::f32s); N]; 2], extent: Extent) -> Self {
        let mut stencil = Self::empty(simd);
        for (axis, (size, step)) in [(extent.width, 1), (extent.height, extent.pitch)].into_iter().enumerate()
        {
            for (tap, &(position, weight)) in stencil.taps[axis].iter_mut().zip(&taps[axis]) {
                let inside = bound(simd, position, 0.0, (size - 1) as f32);
                let index: S::u32s = inside.to_int::<S::i32s>().bitcast();
                *tap = (index * step as u32, inside.simd_eq(position).select(weight, splat(simd, 0.0)));
            }
        }
        stencil
    }
}

impl<S: Simd, const N: usize> Stencil<S> for Separable<S, N> {
    #[inline(always)]
    fn empty(simd: S) -> Self {
        Self { taps: [[(S::u32s::splat(simd, 0), splat(simd, 0.0)); N]; 2] }
    }

    #[inline(always)]
    fn scaled(mut self, factor: S::f32s) -> Self {
        for (_, weight) in &mut self.taps[1] {
            *weight *= factor;
        }
        self
    }

    #[inline(always)]
    fn anchor(&self) -> usize {
        (self.taps[0][0].0[0] + self.taps[1][N / 2].0[0]) as usize
    }

    #[inline(always)]
    fn sample(&self, simd: S, plane: &[f32]) -> S::f32s {
        let [columns, rows] = &self.taps;
        let mut sum = splat(simd, 0.0);
        for &(row, row_weight) in rows {
            let mut across = splat(simd, 0.0);
            for &(column, weight) in columns {
                across = weigh::<S>(across, gather(simd, plane, row + column), weight);
            }
            sum = weigh::<S>(sum, across, row_weight);
        }
        sum
    }
}
