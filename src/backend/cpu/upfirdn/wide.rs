//! Blurs or halves long rows straight from the input, two output rows at a time.
//!
//! For a halving, the even and the odd lanes of a sum take different taps, and neighbouring lanes are then added.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Output, Step, Task, run_of};
use crate::backend::cpu::row::Row;
use crate::backend::cpu::vector::{LINE, MAX_LANES, iota, load, prefetch, splat};
use crate::base::tensor::nchw;
use crate::op::upfirdn::Upfirdn2d;

/// The vectors of a row that are summed together.
const CHAINS: usize = 4;
/// The side of StyleGAN2's kernel.
const USUAL: usize = 4;
/// A task's output rows.
const BAND: usize = 128;

struct Filter {
    op: Upfirdn2d,
    planes: usize,
    /// Heights and widths.
    input: [usize; 2],
    output: [usize; 2],
    kernel: [usize; 2],
    /// The outputs of a row whose taps are all inside it.
    inside: Range<usize>,
}

/// `None` for any other filter.
pub(super) fn step(op: Upfirdn2d, inputs: &[&[usize]], output: &[usize], machine: Machine) -> Option<Step> {
    let ([n, c, height, width], [_, _, rows, columns]) = (nchw(inputs[0]), nchw(output));
    let (kernel, down, pad) = ([inputs[1][0], inputs[1][1]], op.down[1], op.pad_before[1]);
    let last = width.checked_add_signed(pad)?.checked_sub(kernel[1])? / down;
    let inside = (pad.max(0) as usize).div_ceil(down).next_multiple_of(machine.lanes)..columns.min(last + 1);
    let fits = op.up == [1, 1]
        && down <= 2
        && kernel[1].is_multiple_of(down)
        && inside.len() >= CHAINS * machine.lanes;
    fits.then(|| {
        machine.step(Filter {
            op,
            planes: n * c,
            input: [height, width],
            output: [rows, columns],
            kernel,
            inside,
        })
    })
}

/// Two neighbouring output rows.
struct Pair<'a> {
    filter: &'a Filter,
    input: &'a [f32],
    /// A vector for each tap that is read, row by row.
    weights: &'a [f32],
    /// The plane's first row among all, and where the upper output's window starts in that plane.
    first: usize,
    top: isize,
    is_usual: bool,
}

impl Pair<'_> {
    /// The sums for `N` vectors of the input from `left` on. Only with `PADDED` may they reach beyond the row.
    #[inline(always)]
    fn sums<S: Simd, const N: usize, const PADDED: bool>(&self, simd: S, left: isize) -> [[S::f32s; N]; 2] {
        let Filter { op: Upfirdn2d { down, .. }, input: [height, width], kernel, .. } = *self.filter;
        let (lanes, mut sums) = (S::f32s::LEN, [[splat(simd, 0.0); N]; 2]);
        let each = kernel[1] / down[1];
        for y in self.top.max(0)..(self.top + (kernel[0] + down[0]) as isize).min(height as isize) {
            let (start, upper) = ((self.first + y as usize) * width, (y - self.top) as usize);
            let (row, taps) = (
                Row { image: self.input, pixels: start..start + width, stride: 1 },
                [upper, upper.wrapping_sub(down[0])],
            );
            for column in 0..each {
                let (left, mut pixels) = (left + (column * down[1]) as isize, [splat(simd, 0.0); N]);
                let inside = if PADDED { &[] } else { &self.input[start + left as usize..][..N * lanes] };
                for (index, vector) in pixels.iter_mut().enumerate() {
                    *vector = if PADDED {
                        row.load(simd, left, index * lanes)
                    } else {
                        load(simd, inside, index * lanes)
                    };
                }
                for (sums, tap) in sums.iter_mut().zip(taps) {
                    if tap < kernel[0] {
                        let weight = load(simd, self.weights, (tap * each + column) * lanes);
                        for (sum, pixels) in sums.iter_mut().zip(pixels) {
                            *sum = pixels.mul_add(weight, *sum);
                        }
                    }
                }
            }
        }
        sums
    }

    /// The same for StyleGAN2's own sizes, where no window leaves the plane's rows. All its loops unroll.
    #[inline(always)]
    fn usual_sums<S: Simd, const N: usize, const DOWN: usize, const PADDED: bool>(
        &self,
        simd: S,
        left: isize,
    ) -> [[S::f32s; N]; 2] {
        let (lanes, width, mut sums) = (S::f32s::LEN, self.filter.input[1], [[splat(simd, 0.0); N]; 2]);
        let (start, weights) = (
            ((self.first + self.top as usize) * width).wrapping_add_signed(left),
            &self.weights[..USUAL * USUAL * lanes],
        );
        let row = |y: usize| &self.input[start + y * width..][..N * lanes + USUAL - DOWN];
        for column in 0..USUAL / DOWN {
            for y in 0..USUAL + DOWN {
                for index in 0..N {
                    let mut pixels = load(simd, row(y), column * DOWN + index * lanes);
                    if PADDED {
                        // What lies beyond the row belongs to its neighbours.
                        let x = iota(simd) + (left + (column * DOWN + index * lanes) as isize) as f32;
                        pixels = (x.simd_ge(0.0) & x.simd_lt(width as f32)).select(pixels, splat(simd, 0.0));
                    }
                    for (sums, tap) in sums.iter_mut().zip([y, y.wrapping_sub(DOWN)]) {
                        if tap < USUAL {
                            sums[index] = pixels.mul_add(
                                load(simd, weights, (tap * USUAL / DOWN + column) * lanes),
                                sums[index],
                            );
                        }
                    }
                }
            }
        }
        sums
    }

    /// Writes `N / DOWN` vectors from column `x` on, in each of the `rows` that start at `at`.
    #[inline(always)]
    fn write<S: Simd, const N: usize, const DOWN: usize, const PADDED: bool>(
        &self,
        simd: S,
        output: &Output,
        [at, rows, x]: [usize; 3],
    ) {
        let (columns, lanes) = (self.filter.output[1], S::f32s::LEN);
        let left = (x * DOWN) as isize - self.filter.op.pad_before[1];
        let sums = match self.is_usual {
            true => self.usual_sums::<S, N, DOWN, PADDED>(simd, left),
            false => self.sums::<S, N, PADDED>(simd, left),
        };
        for (row, sums) in sums.into_iter().enumerate() {
            for index in 0..if row < rows { N / DOWN } else { 0 } {
                let mut sum = sums[index * DOWN];
                if DOWN == 2 {
                    let (even, odd) = sum.deinterleave(sums[index * DOWN + DOWN - 1]);
                    sum = even + odd;
                }
                output.store::<S>(
                    at + row * columns + x + index * lanes,
                    sum,
                    if PADDED { columns - x } else { lanes },
                );
            }
        }
    }

    #[inline(always)]
    fn write_all<S: Simd, const DOWN: usize>(&self, simd: S, output: &Output, at: usize, rows: usize) {
        let Filter { op, input: [_, width], output: [_, columns], kernel, ref inside, .. } = *self.filter;
        let (lanes, span) = (S::f32s::LEN, CHAINS / DOWN * S::f32s::LEN);
        let mut ahead =
            (self.first + kernel[0] + 3 * op.down[0]).wrapping_add_signed(self.top).wrapping_mul(width);
        for x in (0..inside.start).step_by(lanes) {
            self.write::<S, DOWN, DOWN, true>(simd, output, [at, rows, x]);
        }
        for x in inside.clone().step_by(span) {
            for word in (0..2 * span).step_by(LINE) {
                output.prefetch_line(at + 2 * (columns + x - inside.start) + word);
                for _ in 0..DOWN * DOWN {
                    prefetch(self.input.as_ptr(), ahead);
                    ahead = ahead.wrapping_add(LINE);
                }
            }
            // The last block overlaps the one before.
            self.write::<S, CHAINS, DOWN, false>(simd, output, [at, rows, x.min(inside.end - span)]);
        }
        for x in (inside.end..columns).step_by(lanes) {
            self.write::<S, DOWN, DOWN, true>(simd, output, [at, rows, x]);
        }
    }
}

// SAFETY: each task writes one band of rows in one plane; those cover the output.
unsafe impl Kernel for Filter {
    fn tasks(&self) -> usize {
        self.planes * self.output[0].div_ceil(BAND)
    }

    fn scratch(&self) -> usize {
        self.kernel[0] * self.kernel[1] * MAX_LANES
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([plane, band], Upfirdn2d { down, pad_before, .. }) =
            (task.position([self.planes, self.output[0].div_ceil(BAND)]), self.op);
        for (taps, vector) in
            task.inputs[1].rchunks_exact(down[1]).zip(task.scratch.chunks_exact_mut(S::f32s::LEN))
        {
            vector.iter_mut().zip(taps.iter().rev().cycle()).for_each(|(lane, tap)| *lane = *tap);
        }
        for y in run_of(band, BAND, self.output[0]).step_by(2) {
            let (first, top) = (plane * self.input[0], (y * down[0]) as isize - pad_before[0]);
            // With a row to spare on both sides, which small paddings then read into.
            let is_inside = top > 0 && top as usize + USUAL + down[0] < self.input[0];
            let pads = [pad_before[1], self.op.pad_after[1]];
            let is_usual = is_inside
                && self.kernel == [USUAL; 2]
                && down[0] == down[1]
                && pads.iter().all(|&pad| pad <= USUAL as isize);
            let pair =
                Pair { filter: self, input: task.inputs[0], weights: task.scratch, first, top, is_usual };
            let (at, rows) = ((plane * self.output[0] + y) * self.output[1], self.output[0] - y);
            match down[1] {
                1 => pair.write_all::<S, 1>(simd, &task.outputs[0], at, rows),
                _ => pair.write_all::<S, 2>(simd, &task.outputs[0], at, rows),
            }
        }
    }
}
