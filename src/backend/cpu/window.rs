//! Bilinear sampling along smooth motion.
//!
//! There, the pixels that a vector reads lie in a few short runs of neighbouring rows. Loading those whole and picking lanes is
//! cheaper than loading each pair by itself. The results are the same, bit for bit. Only AVX-512 can pick quickly enough.

use fearless_simd::prelude::*;

use super::stencil::{Bilinear, Extent, Stencil};
use super::vector::splat;

/// The columns that one permutation picks from, and the most rows.
const COLUMNS: usize = 32;
const ROWS: usize = 4;
const LANES: usize = 16;

#[inline(always)]
pub(super) fn has_windows<S: Simd>(simd: S) -> bool {
    let _ = simd;
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx512().is_some() {
        return S::f32s::LEN == LANES;
    }
    false
}

/// A [`Bilinear`] stencil, and the window that holds all of its pixels if there is one.
#[derive(Clone, Copy)]
pub(super) struct Windowed<S: Simd> {
    bilinear: Bilinear<S>,
    /// Each lane's top left pixel within the window.
    columns: S::f32s,
    rows: S::f32s,
    /// Where the window starts in a plane, and its rows. With no rows, there is none.
    start: usize,
    height: usize,
}

impl<S: Simd> Windowed<S> {
    #[inline(always)]
    pub fn new(simd: S, position: [S::f32s; 2], extent: Extent) -> Self {
        let (bilinear, [column, row]) = Bilinear::with_corner(simd, position, extent);
        if !has_windows(simd) {
            return Self { bilinear, ..Self::empty(simd) };
        }
        let (left, top) =
            (column[0] - ((COLUMNS - LANES) / 2) as f32, row[0].min(row[LANES - 1]).min(row[LANES / 2]));
        let (columns, rows) = (column - left, row - top);
        let height = if rows.simd_le(1.0).all_true() { 3 } else { ROWS };
        let is_inside = columns.simd_ge(0.0)
            & columns.simd_le((COLUMNS - 2) as f32)
            & rows.simd_ge(0.0)
            & rows.simd_le((height - 2) as f32);
        let start = (top as i32 as usize * extent.pitch).wrapping_add_signed(left as i32 as isize);
        let fits = start.saturating_add((height - 1) * extent.pitch + COLUMNS) <= extent.words();
        let has_window = extent.width > 1 && fits && is_inside.all_true();
        Self { bilinear, columns, rows, start, height: if has_window { height } else { 0 } }
    }

    /// Each lane's pixel and its right neighbour, from one row of the window.
    #[inline(always)]
    fn pick(&self, simd: S, row: &[f32]) -> [S::f32s; 2] {
        #[cfg(target_arch = "x86_64")]
        if has_windows(simd) {
            use std::arch::x86_64::*;
            let (row, mut picked) = (&row[..COLUMNS], [splat(simd, 0.0); 2]);
            // SAFETY: the level has AVX-512, its vector of 16 lanes has the bits of an `__m512`, and `row` holds two of those.
            unsafe {
                let (low, high) = (_mm512_loadu_ps(row.as_ptr()), _mm512_loadu_ps(row.as_ptr().add(16)));
                let own = _mm512_cvttps_epi32(_mm512_loadu_ps(self.columns.as_slice().as_ptr()));
                for (values, columns) in
                    picked.iter_mut().zip([own, _mm512_add_epi32(own, _mm512_set1_epi32(1))])
                {
                    _mm512_storeu_ps(
                        values.as_mut_slice().as_mut_ptr(),
                        _mm512_permutex2var_ps(low, columns, high),
                    );
                }
            }
            return picked;
        }
        let mut picked = [splat(simd, 0.0); 2];
        for (side, values) in picked.iter_mut().enumerate() {
            for (value, &column) in values.as_mut_slice().iter_mut().zip(self.columns.as_slice()) {
                *value = row[column as usize + side];
            }
        }
        picked
    }
}

impl<S: Simd> Stencil<S> for Windowed<S> {
    #[inline(always)]
    fn empty(simd: S) -> Self {
        Self {
            bilinear: Bilinear::empty(simd),
            columns: splat(simd, 0.0),
            rows: splat(simd, 0.0),
            start: 0,
            height: 0,
        }
    }

    #[inline(always)]
    fn scaled(self, factor: S::f32s) -> Self {
        Self { bilinear: self.bilinear.scaled(factor), ..self }
    }

    #[inline(always)]
    fn anchor(&self) -> usize {
        self.bilinear.anchor()
    }

    #[inline(always)]
    fn sample(&self, simd: S, plane: &[f32]) -> S::f32s {
        if !has_windows(simd) || self.height == 0 {
            return self.bilinear.sample(simd, plane);
        }
        let (window, pitch) = (&plane[self.start..], self.bilinear.extent.pitch);
        let (mut upper, mut lower) = (self.pick(simd, window), self.pick(simd, &window[pitch..]));
        for row in 2..ROWS {
            if row < self.height {
                let (next, is_further) =
                    (self.pick(simd, &window[row * pitch..]), self.rows.simd_ge((row - 1) as f32));
                for side in 0..2 {
                    upper[side] = is_further.select(lower[side], upper[side]);
                    lower[side] = is_further.select(next[side], lower[side]);
                }
            }
        }
        self.bilinear.blend(simd, [upper, lower])
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;
    use crate::backend::cpu::vector::iota;

    fn compare<S: Simd>(simd: S) {
        let extent = Extent { height: 9, width: 70, pitch: 75 };
        let plane: Vec<f32> = (0..extent.words()).map(|index| (index as f32).sin()).collect();
        let mut windows = 0;
        for [across, down] in
            [[1.0, 0.0], [1.4, 0.15], [0.6, -0.1], [-0.5, 0.05], [2.5, 0.5], [f32::NAN, 0.0]]
        {
            for (x, y) in (-30..110).flat_map(|x| (-4..16).map(move |y| (x as f32 * 0.7, y as f32 * 0.7))) {
                let position = [iota(simd) * across + x, iota(simd) * down + y];
                let windowed = Windowed::new(simd, position, extent);
                windows += usize::from(windowed.height > 0);
                let expected = Bilinear::new(simd, position, extent).sample(simd, &plane);
                assert_eq!(windowed.sample(simd, &plane).as_slice(), expected.as_slice(), "{x}, {y}");
            }
        }
        assert_eq!(windows > 1000, has_windows(simd));
    }

    #[test]
    fn a_window_gives_what_gathering_does() {
        dispatch!(Level::new(), simd => compare(simd));
    }
}
