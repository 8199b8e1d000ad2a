//! Reading a zero-padded row at a stride.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::vector::{iota, load, splat};

/// One row of an image, with zeros on both sides.
pub(super) struct Row<'a> {
    pub image: &'a [f32],
    pub pixels: Range<usize>,
    pub stride: usize,
}

impl Row<'_> {
    /// The pixels at `left + (first + lane) * stride`.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, left: isize, first: usize) -> S::f32s {
        let (x, width) = (left + (first * self.stride) as isize, self.pixels.len() as isize);
        if self.stride == 1 {
            let (start, end) = (self.pixels.start.wrapping_add_signed(x), x + S::f32s::LEN as isize);
            if x >= 0 && end <= width {
                return load(simd, self.image, start);
            }
            if x >= width || end <= 0 {
                return splat(simd, 0.0);
            }
            // Across an edge, read into the neighbouring row and mask that.
            if let Some(pixels) = self.image.get(start..start.wrapping_add(S::f32s::LEN)) {
                let column = iota(simd) + x as f32;
                let inside = column.simd_ge(0.0) & column.simd_lt(width as f32);
                return inside.select(S::f32s::from_slice(simd, pixels), splat(simd, 0.0));
            }
        }
        if self.stride == 2 && x >= 0 && x + 2 * S::f32s::LEN as isize <= width {
            let start = self.pixels.start + x as usize;
            return load(simd, self.image, start)
                .deinterleave(load(simd, self.image, start + S::f32s::LEN))
                .0;
        }
        let pixels = &self.image[self.pixels.clone()];
        let pixel =
            |lane: usize| pixels.get((lane * self.stride).wrapping_add_signed(x)).copied().unwrap_or(0.0);
        S::f32s::from_fn(simd, pixel)
    }
}
