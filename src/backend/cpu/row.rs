//! Reading a zero-padded row at a stride.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::vector::{iota, load, splat, store};

/// One row of an image, with zeros on both sides.
pub(super) struct Row<'a> {
    pub image: &'a [f32],
    pub pixels: Range<usize>,
    pub stride: usize,
}

impl Row<'_> {
    /// Fills whole vectors with the pixels from `left` on. Those that are inside the row take a short way.
    #[inline(always)]
    pub fn copy<S: Simd>(&self, simd: S, left: isize, into: &mut [f32]) {
        let (lanes, pixels) = (S::f32s::LEN, &self.image[self.pixels.clone()]);
        let mut at = 0;
        while at < into.len() {
            let inside = pixels.get((at * self.stride).wrapping_add_signed(left)..).unwrap_or_default();
            let (vectors, before) = (into[at..].chunks_exact_mut(lanes), at);
            if self.stride == 1 {
                for (into, pixels) in vectors.zip(inside.chunks_exact(lanes)) {
                    store::<S>(load(simd, pixels, 0), into, 0);
                    at += lanes;
                }
            } else if self.stride == 2 {
                for (into, pixels) in vectors.zip(inside.chunks_exact(2 * lanes)) {
                    store::<S>(load(simd, pixels, 0).deinterleave(load(simd, pixels, lanes)).0, into, 0);
                    at += lanes;
                }
            }
            if at == before {
                store::<S>(self.load(simd, left, at), into, at);
                at += lanes;
            }
        }
    }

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
        if self.stride == 2 {
            let start = self.pixels.start.wrapping_add_signed(x);
            if let Some(pixels) = self.image.get(start..start.wrapping_add(2 * S::f32s::LEN)) {
                let column = iota(simd) * 2.0 + x as f32;
                let inside = column.simd_ge(0.0) & column.simd_lt(width as f32);
                let even = load(simd, pixels, 0).deinterleave(load(simd, pixels, S::f32s::LEN)).0;
                return inside.select(even, splat(simd, 0.0));
            }
        }
        let pixels = &self.image[self.pixels.clone()];
        let pixel =
            |lane: usize| pixels.get((lane * self.stride).wrapping_add_signed(x)).copied().unwrap_or(0.0);
        S::f32s::from_fn(simd, pixel)
    }
}
