//! RAFT's pyramid, lookup and convex upsampling.

use fearless_simd::prelude::*;

use super::elementary::exp;
use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::row::Row;
use super::vector::{MAX_LANES, load, load_or_zero, splat, store};
use crate::base::tensor::nchw;
use crate::op::layout::{Blocks, Layout};
use crate::op::raft::{Level, Lookup, levels};

/// A lookup task's pixels.
const RUN: usize = 64;
/// The dot products summed side by side: two rows of this many columns.
const COLUMNS: usize = 5;

/// Both feature maps in blocks of one vector, so that a dot product runs along the lanes.
pub(super) fn lookup_layouts(channels: usize, machine: Machine) -> Vec<(usize, Layout)> {
    let layout = Layout::Channels(Blocks { segment: channels, lanes: machine.lanes });
    vec![(0, layout), (1, layout)]
}

struct Pyramid {
    planes: usize,
    levels: Vec<Level>,
}

pub(super) fn pyramid(count: usize, input: &[usize], machine: Machine) -> Step {
    machine.step(Pyramid { planes: input[0] * input[1], levels: levels(input, count) })
}

// SAFETY: each task writes one whole plane.
unsafe impl Kernel for Pyramid {
    fn tasks(&self) -> usize {
        self.planes
    }

    fn scratch(&self) -> usize {
        self.levels[self.levels.len() - 1].end()
    }

    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let (plane, pixels) = (&mut task.scratch[..self.scratch()], self.levels[0].end());
        plane[..pixels].copy_from_slice(&task.inputs[0][task.index * pixels..][..pixels]);
        for (larger, level) in self.levels.iter().zip(&self.levels[1..]) {
            let (from, to) = plane[larger.start..level.end()].split_at_mut(level.start - larger.start);
            for (rows, means) in from.chunks_exact(2 * larger.size[1]).zip(to.chunks_exact_mut(level.size[1]))
            {
                let (upper, lower) = rows.split_at(larger.size[1]);
                for (mean, ([a, b], [c, d])) in
                    means.iter_mut().zip(upper.as_chunks().0.iter().zip(lower.as_chunks().0))
                {
                    *mean = 0.25 * (a + b + c + d);
                }
            }
        }
        task.outputs[0].write(task.index * plane.len(), plane);
    }
}

struct Windows {
    op: Lookup,
    first: [usize; 4],
    levels: Vec<Level>,
}

pub(super) fn lookup(op: Lookup, inputs: &[&[usize]], machine: Machine) -> Step {
    machine.step(Windows { op, first: nchw(inputs[0]), levels: op.levels_of(inputs[0], inputs[1]) })
}

// SAFETY: each task writes one level's channels at one run of one image's pixels; those cover the output.
unsafe impl Kernel for Windows {
    fn tasks(&self) -> usize {
        self.first[0] * self.levels.len() * (self.first[2] * self.first[3]).div_ceil(RUN)
    }

    fn scratch(&self) -> usize {
        let side = self.op.side();
        self.first[1].next_multiple_of(MAX_LANES) + side * side * RUN + (side + 1) * (side + 1)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([batch, channels, height, width], lanes, side) = (self.first, S::f32s::LEN, self.op.side());
        let (length, blocks) = (height * width, channels.div_ceil(lanes));
        let [n, depth, run] = task.position([batch, self.levels.len(), length.div_ceil(RUN)]);
        let pixels = run_of(run, RUN, length);
        let (level, image_words) = (self.levels[depth], task.inputs[1].len() / batch);
        let (second, shrink) =
            (&task.inputs[1][n * image_words..][..image_words], (level.block as f32).recip());
        let (own, rest) = task.scratch.split_at_mut(blocks * lanes);
        let (results, dots) = rest.split_at_mut(side * side * RUN);
        let dots = &mut dots[..(side + 1) * (side + 1)];

        for pixel in pixels.clone() {
            for block in 0..blocks {
                store::<S>(
                    load(simd, task.inputs[0], ((n * blocks + block) * length + pixel) * lanes),
                    own,
                    block * lanes,
                );
            }
            let [(left, across), (top, down)] =
                [(0, pixel % width), (1, pixel / width)].map(|(axis, here)| {
                    let origin = if self.op.relative { here as f32 } else { 0.0 };
                    let position = (task.inputs[2][(2 * n + axis) * length + pixel] + origin) * shrink;
                    // The fraction is NaN unless the position is finite.
                    let pixel = position.floor().clamp(-1e8, 1e8) as isize;
                    (pixel - self.op.radius as isize, position - position.floor())
                });
            self.correlate(simd, own, (second, level), [top, left], dots);
            let scale = (channels as f32).sqrt().recip();
            for (j, rows) in dots.windows(2 * (side + 1)).step_by(side + 1).enumerate() {
                let column = |i: usize| rows[i] + (rows[side + 1 + i] - rows[i]) * down;
                for i in 0..side {
                    results[(i * side + j) * RUN + pixel - pixels.start] =
                        (column(i) + (column(i + 1) - column(i)) * across) * scale;
                }
            }
        }
        for (tap, results) in results.chunks_exact(RUN).enumerate() {
            let plane = (n * self.levels.len() + depth) * side * side + tap;
            task.outputs[0].write(plane * length + pixels.start, &results[..pixels.len()]);
        }
    }
}

impl Windows {
    /// The dot products of `own` with a square of a level from `[top, left]` on, and zeros outside it.
    #[inline(always)]
    fn correlate<S: Simd>(
        &self,
        simd: S,
        own: &[f32],
        (second, level): (&[f32], Level),
        [top, left]: [isize; 2],
        dots: &mut [f32],
    ) {
        let ([height, width], lanes, side) = (level.size, S::f32s::LEN, self.op.side() + 1);
        let inside = |start: isize, size: usize| {
            start.max(0) as usize..((start + side as isize).max(0) as usize).min(size)
        };
        let (rows, columns) = (inside(top, height), inside(left, width));
        let plane_words = self.levels[self.levels.len() - 1].end() * lanes;
        dots.fill(0.0);
        for y in rows.clone().step_by(2) {
            for x in columns.clone().step_by(COLUMNS) {
                // Past the window's edge, the last pixel is simply taken again.
                let pixels: [[usize; 2]; 2 * COLUMNS] = std::array::from_fn(|i| {
                    [(y + i / COLUMNS).min(rows.end - 1), (x + i % COLUMNS).min(columns.end - 1)]
                });
                let offsets = pixels.map(|[y, x]| (level.start + y * width + x) * lanes);
                let mut sums = [splat(simd, 0.0); 2 * COLUMNS];
                for (own, plane) in own.chunks_exact(lanes).zip(second.chunks_exact(plane_words)) {
                    for (sum, at) in sums.iter_mut().zip(offsets) {
                        // SAFETY: `rows` and `columns` lie within the level, and `plane` has a vector for each pixel of all levels.
                        let other = unsafe { plane.get_unchecked(at..at + lanes) };
                        *sum = load(simd, other, 0).mul_add(load(simd, own, 0), *sum);
                    }
                }
                for (sum, [y, x]) in sums.into_iter().zip(pixels) {
                    dots[(y as isize - top) as usize * side + (x as isize - left) as usize] =
                        sum.reduce_sum();
                }
            }
        }
    }
}

struct Upsample {
    factor: usize,
    flow: [usize; 4],
}

pub(super) fn convex_upsample(factor: usize, flow: &[usize], machine: Machine) -> Step {
    machine.step(Upsample { factor, flow: nchw(flow) })
}

// SAFETY: each task writes one row of the output, in every channel of one image.
unsafe impl Kernel for Upsample {
    fn tasks(&self) -> usize {
        self.flow[0] * self.flow[2] * self.factor
    }

    fn scratch(&self) -> usize {
        self.flow[1] * self.flow[3] * self.factor
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([batch, channels, height, width], factor) = (self.flow, self.factor);
        let [n, y, j] = task.position([batch, height, factor]);
        for x in (0..width).step_by(S::f32s::LEN) {
            for i in 0..factor {
                let (mut weights, mut largest, mut total) =
                    ([splat(simd, 0.0); 9], splat(simd, f32::MIN), splat(simd, 0.0));
                for (tap, logit) in weights.iter_mut().enumerate() {
                    let plane = ((n * 9 + tap) * factor + j) * factor + i;
                    *logit = load_or_zero(simd, task.inputs[1], (plane * height + y) * width + x);
                    largest = largest.max(*logit);
                }
                for weight in &mut weights {
                    *weight = exp(simd, *weight - largest);
                    total += *weight;
                }
                for c in 0..channels {
                    let mut sum = splat(simd, 0.0);
                    for (tap, &weight) in weights.iter().enumerate() {
                        let row = (y + tap / 3).wrapping_sub(1);
                        let pixels = if row < height {
                            run_of((n * channels + c) * height + row, width, usize::MAX)
                        } else {
                            0..0
                        };
                        let row = Row { image: task.inputs[0], pixels, stride: 1 };
                        sum = row.load(simd, tap as isize % 3 - 1, x).mul_add(weight, sum);
                    }
                    for (x, &value) in (x..width).zip((sum * factor as f32 / total).as_slice()) {
                        task.scratch[(c * width + x) * factor + i] = value;
                    }
                }
            }
        }
        for (c, row) in task.scratch.chunks_exact(width * factor).take(channels).enumerate() {
            task.outputs[0].write((((n * channels + c) * height + y) * factor + j) * row.len(), row);
        }
    }
}
