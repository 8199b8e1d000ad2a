//! Where the first matrix of a product comes from. A convolution's is never whole in memory: a task gathers a block at a time.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::tile::Matrix;
use super::{DEPTH, Product};
use crate::backend::cpu::deform::{extent, place_tap};
use crate::backend::cpu::stencil::{Bilinear, Stencil};
use crate::backend::cpu::vector::{MAX_LANES, load, load_or_zero, prefetch, splat, store};
use crate::op::conv::Gemm;
use crate::op::deform::Convolution;

/// The rows of the last two are the pixels of all images, and their depth is by tap and then channel.
pub(in crate::backend::cpu) enum Source {
    /// The first input as it is.
    Rows,
    Windows(Gemm),
    Samples(Convolution),
}

/// A matrix, with some of its rows and some of its depth.
type Block = (usize, Range<usize>, Range<usize>);

impl Source {
    /// The time of fetching an element, in multiply-adds.
    pub(super) fn cost(&self) -> f64 {
        match self {
            Self::Rows => 10.0,
            Self::Windows(_) => 14.0,
            Self::Samples(_) => 32.0,
        }
    }
}

impl Product {
    /// What must be gathered goes to `room`, in rows of this pitch. A vector that is written past the end of a run of
    /// channels is overwritten by the next run, or lies beyond the block.
    #[inline(always)]
    pub(super) fn block<'a, S: Simd>(
        &self,
        simd: S,
        inputs: &[&'a [f32]],
        block: Block,
        room: &'a mut [f32],
        pitch: usize,
    ) -> Matrix<'a> {
        match &self.source {
            Source::Rows => {
                let (matrix, rows, steps) = block;
                // One matrix may serve all.
                let start = matrix * self.rows * self.depth % inputs[0].len();
                let values = &inputs[0][start + rows.start * self.depth + steps.start..];
                return Matrix { values, pitch: self.depth };
            }
            Source::Windows(gemm) => windows(simd, gemm, inputs[0], block, room, pitch),
            Source::Samples(geometry) => samples(simd, geometry, inputs, block, room, pitch),
        }
        Matrix { values: room, pitch }
    }
}

#[inline(always)]
fn windows<S: Simd>(simd: S, gemm: &Gemm, image: &[f32], block: Block, room: &mut [f32], pitch: usize) {
    let ((group, pixels, steps), &Gemm { y, x, group_channels, op, .. }) = (block, gemm);
    let (lanes, channels, zero) = (S::f32s::LEN, group_channels * op.groups, splat(simd, 0.0));
    // A run is the taps that lie side by side in the image.
    let span = if op.groups == 1 && x.dilation == 1 { x.kernel } else { 1 };
    let length = span * group_channels;
    for run in steps.start / length..steps.end.div_ceil(length) {
        let (first, end) = (steps.start.saturating_sub(run * length), (steps.end - run * length).min(length));
        let (down, across) = (run * span / x.kernel * y.dilation, run * span % x.kernel * x.dilation);
        let (room, words) = (&mut room[run * length + first - steps.start..], end - first);
        // A row of outputs at a time.
        for line in pixels.start / x.out..pixels.end.div_ceil(x.out) {
            let own = (line * x.out).max(pixels.start)..((line + 1) * x.out).min(pixels.end);
            let top = (line % y.out * y.stride + down).wrapping_add_signed(y.origin);
            let size = if top < y.size { x.size as isize } else { 0 };
            let start = ((line / y.out * y.size).wrapping_add(top).wrapping_mul(x.size * channels))
                .wrapping_add(group * group_channels + first);
            let mut left = ((own.start - line * x.out) * x.stride + across) as isize + x.origin;
            let (mut pixel, step) = (own.start, x.stride * channels);
            while pixel < own.end {
                let to = &mut room[(pixel - pixels.start) * pitch..];
                let from = start.wrapping_add_signed(left * channels as isize);
                let spare = size - left - span as isize;
                let mut count = 1;
                if left >= 0 && spare >= 0 && from + words + lanes <= image.len() {
                    let readable = (image.len() - from - words - lanes) / step;
                    count = (own.end - pixel).min(1 + readable.min(spare as usize / x.stride));
                    let below = x.size * channels * y.stride;
                    copy_rows(simd, (&image[from..], step), (to, pitch), [count, words], below);
                } else {
                    let inside = |taps: isize| {
                        (taps.clamp(0, span as isize) as usize * group_channels).clamp(first, end) - first
                    };
                    let (low, high) = (inside(-left), inside(size - left).max(inside(-left)));
                    for at in (0..low).step_by(lanes) {
                        store::<S>(zero, to, at);
                    }
                    for at in (low..high).step_by(lanes) {
                        store::<S>(load_or_zero(simd, image, from.wrapping_add(at)), to, at);
                    }
                    for at in (high..words).step_by(lanes) {
                        store::<S>(zero, to, at);
                    }
                }
                (pixel, left) = (pixel + count, left + (count * x.stride) as isize);
            }
        }
    }
}

/// Copies rows in whole vectors, between matrices that come with their pitches. It fetches what lies `ahead` of each row.
#[inline(always)]
fn copy_rows<S: Simd>(
    simd: S,
    (from, step): (&[f32], usize),
    (to, pitch): (&mut [f32], usize),
    [rows, words]: [usize; 2],
    ahead: usize,
) {
    let (lanes, width) = (S::f32s::LEN, words.next_multiple_of(S::f32s::LEN));
    assert!((rows - 1) * step + width <= from.len() && (rows - 1) * pitch + width <= to.len());
    for at in (0..width).step_by(lanes) {
        for row in 0..rows {
            let (source, place) = (row * step + at, row * pitch + at);
            prefetch(from.as_ptr(), source + ahead);
            // SAFETY: asserted above for the last vector of the last row.
            unsafe {
                let vector = load(simd, from.get_unchecked(source..source + lanes), 0);
                store::<S>(vector, to.get_unchecked_mut(place..place + lanes), 0);
            }
        }
    }
}

#[inline(always)]
fn samples<S: Simd>(
    simd: S,
    geometry: &Convolution,
    inputs: &[&[f32]],
    (group, pixels, steps): Block,
    room: &mut [f32],
    pitch: usize,
) {
    /// What a corner of weight zero reads. Its pixel may only stand in for one outside the image, and be NaN.
    static ZEROS: [f32; DEPTH + MAX_LANES] = [0.0; DEPTH + MAX_LANES];
    let (sampling, length, lanes) = (&geometry.sampling, geometry.segment(), S::f32s::LEN);
    let (area, [right, down]) = (sampling.out_pixels(), Bilinear::<S>::steps(extent(sampling)));
    for run in steps.start / length..steps.end.div_ceil(length) {
        let own = (run * length).max(steps.start)..((run + 1) * length).min(steps.end);
        let tap = own.start / geometry.group_channels;
        let channel = group * geometry.group_channels + own.start % geometry.group_channels;
        let (mut pixel, mut lines) = (pixels.start, room.chunks_exact_mut(pitch));
        while pixel < pixels.end {
            let (n, first, mut stencil) = (pixel / area, pixel % area, [Bilinear::empty(simd)]);
            place_tap(
                simd,
                sampling,
                inputs,
                [n, channel / sampling.offset_group_channels(), tap, first],
                &mut stencil,
            );
            let image = &inputs[0][n * sampling.height * sampling.width * sampling.channels + channel..];
            let count = lanes.min(area - first).min(pixels.end - pixel);
            for (lane, line) in (0..count).zip(&mut lines) {
                let (mut corners, mut weights) = ([&ZEROS[..]; 4], [splat(simd, 0.0); 4]);
                for (index, step) in [0, right, down, down + right].into_iter().enumerate() {
                    let weight = stencil[0].weights[index][lane];
                    let values = &image[(stencil[0].offsets()[lane] as usize + step) * sampling.channels..];
                    (corners[index], weights[index]) =
                        (if weight == 0.0 { &ZEROS } else { values }, splat(simd, weight));
                }
                for at in (0..own.len()).step_by(lanes) {
                    let mut sum = load_or_zero(simd, corners[0], at) * weights[0];
                    for index in 1..4 {
                        sum = load_or_zero(simd, corners[index], at).mul_add(weights[index], sum);
                    }
                    store::<S>(sum, line, own.start - steps.start + at);
                }
            }
            pixel += count;
        }
    }
}
