//! The way into and out of a patch for images whose channels are last. A block of a pixel's channels is a vector as it lies.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Convolve, Segment};
use crate::backend::cpu::gemm::finish::Finish;
use crate::backend::cpu::kernel::{Task, run_of};
use crate::backend::cpu::vector::{LINE, iota, load, load_or_zero, prefetch, splat, store};
use crate::op::winograd::Winograd;

impl Convolve {
    /// As [`Convolve::read_patch`].
    #[inline(always)]
    pub(super) fn read_pixels<S: Simd>(
        &self,
        simd: S,
        image: &[f32],
        segment: &Segment,
        block: usize,
        patch: &mut [f32],
    ) {
        let (Winograd { gemm, y, x }, lanes, zero) = (&self.form, S::f32s::LEN, splat(simd, 0.0));
        let (channels, reach) = (gemm.group_channels * gemm.op.groups, x.reach(segment.columns.len()));
        let is_channel = iota(simd).simd_lt((gemm.group_channels - block * lanes) as f32);
        let left = (segment.columns.start * x.outputs() * x.stride).wrapping_add_signed(gemm.x.origin);
        let lines = patch.chunks_exact_mut(self.patch_width(segment, lanes) * lanes);
        for (line, patch) in lines.take(y.reach(1)).enumerate() {
            let row = (segment.row * y.outputs() * y.stride + line).wrapping_add_signed(gemm.y.origin);
            if row >= gemm.y.size {
                patch[..reach * lanes].fill(0.0);
                continue;
            }
            let start = (segment.n * gemm.y.size + row) * gemm.x.size * channels;
            let pixels = &image[start + segment.group * gemm.group_channels + block * lanes..];
            for (index, place) in patch.chunks_exact_mut(lanes).take(reach).enumerate() {
                let (column, mut vector) = (left.wrapping_add(index), zero);
                if column < gemm.x.size {
                    prefetch(pixels.as_ptr(), column * channels + LINE);
                    vector = is_channel.select(load_or_zero(simd, pixels, column * channels), zero);
                }
                store::<S>(vector, place, 0);
            }
        }
    }

    /// As [`Convolve::write_patch`].
    #[inline(always)]
    pub(super) fn write_pixels<S: Simd>(
        &self,
        simd: S,
        task: &Task<'_>,
        segment: &Segment,
        results: Range<usize>,
        patch: &mut [f32],
    ) {
        let (Winograd { gemm, y, x }, lanes) = (&self.form, S::f32s::LEN);
        let (channels, first) =
            (gemm.group_outputs * gemm.op.groups, segment.group * gemm.group_outputs + results.start);
        let (finish, bias) =
            (Finish::new(gemm.op.epilogue(), task, channels), load_or_zero(simd, task.inputs[2], first));
        let left = segment.columns.start * x.outputs();
        let columns = (segment.columns.end * x.outputs()).min(gemm.x.out) - left;
        let lines = patch.chunks_exact_mut(self.patch_width(segment, lanes) * lanes);
        for (row, line) in run_of(segment.row, y.outputs(), gemm.y.out).zip(lines) {
            let (sums, at) = (
                &mut line[..columns * lanes],
                ((segment.n * gemm.y.out + row) * gemm.x.out + left) * channels + first,
            );
            for vector in sums.chunks_exact_mut(lanes) {
                store::<S>(load(simd, vector, 0) + bias, vector, 0);
            }
            finish.prefetch(at + LINE, columns, 1);
            finish.write(simd, sums, [columns, results.len()], at);
        }
    }
}
