//! The gradients of a bilinear warp, whose samples are found on vectors.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, part_of, run_of};
use crate::backend::cpu::stencil::gather;
use crate::backend::cpu::vector::{
    Cursor, MAX_LANES, bound, load, load_or_zero, prefetch, splat, store, transpose,
};
use crate::op::deform::DeformSample;
use crate::op::gradient::Sampler;
use crate::op::grid_sample::{Interpolation, Padding};
use crate::op::samples::Samples;

/// The output pixels in a task of the positions' gradient.
const RUN: usize = 4096;
/// The vectors of pixels that are swept over the channels together.
const SWEEP: usize = 16;
/// Up to so many channels are spread one by one, and more as vectors.
const FEW: usize = 4;

struct Warp {
    samples: Samples,
    of_image: bool,
    lanes: usize,
    /// Images, and parts of their channels or runs of their pixels.
    grid: [usize; 2],
}

/// [`Pair`](crate::op::samples::Pair) for a vector of positions.
#[derive(Clone, Copy)]
struct Pairs<S: Simd> {
    pixels: [S::u32s; 2],
    weights: [S::f32s; 2],
    slopes: [S::f32s; 2],
}

/// `None` for any other sampler.
pub(super) fn step(samples: Samples, of_image: bool, machine: Machine) -> Option<Step> {
    let is_bilinear = match samples.sampler {
        Sampler::Resample(op) => op.bilinear,
        Sampler::Grid(op) => op.mode == Interpolation::Bilinear && op.padding_mode != Padding::Reflection,
        Sampler::Deform(op) => op == DeformSample::warp(),
        _ => false,
    };
    let parts = if of_image { samples.channels } else { samples.units.div_ceil(RUN) };
    let parts = if of_image && samples.groups >= machine.threads { 1 } else { parts };
    let parts =
        if of_image && samples.channels > FEW { samples.channels.div_ceil(machine.lanes) } else { parts };
    is_bilinear.then(|| {
        machine.step(Warp { samples, of_image, lanes: machine.lanes, grid: [samples.groups, parts] })
    })
}

impl<S: Simd> Pairs<S> {
    /// With zeros outside, for a position that moves so fast with its input.
    #[inline(always)]
    fn new(simd: S, position: S::f32s, size: usize, speed: S::f32s) -> Self {
        let (low, last, zero) = (position.floor(), (size - 1) as f32, splat(simd, 0.0));
        let mut pairs = Self { pixels: [S::u32s::splat(simd, 0); 2], weights: [zero; 2], slopes: [zero; 2] };
        let taps = [(low, -(position - low) + 1.0, -speed), (low + 1.0, position - low, speed)];
        for (index, (pixel, weight, slope)) in taps.into_iter().enumerate() {
            let is_inside = pixel.simd_ge(0.0) & pixel.simd_le(last);
            pairs.pixels[index] = pixel.max(0.0).min(last).to_int::<S::i32s>().bitcast();
            pairs.weights[index] = is_inside.select(weight, zero);
            pairs.slopes[index] = is_inside.select(slope, zero);
        }
        pairs
    }
}

impl Warp {
    /// Where a flow's x and y start.
    #[inline(always)]
    fn planes(&self) -> [usize; 2] {
        if let Sampler::Deform(_) = self.samples.sampler {
            [self.samples.units, 0]
        } else {
            [0, self.samples.units]
        }
    }

    /// `given` is a grid's value, or a pixel plus its flow.
    #[inline(always)]
    fn along<S: Simd>(&self, simd: S, given: S::f32s, axis: usize) -> Pairs<S> {
        let (zero, Samples { sampler, image, output, .. }) = (splat(simd, 0.0), self.samples);
        if let Sampler::Deform(_) = sampler {
            return Pairs::new(simd, bound(simd, given, -1e9, 1e9), image[2 + axis], splat(simd, 1.0));
        }
        let Sampler::Grid(op) = sampler else {
            let last = (output[2 + axis] - 1) as f32;
            let speed = (given.simd_ge(0.0) & given.simd_lt(last)).select(splat(simd, 1.0), zero);
            return Pairs::new(simd, bound(simd, given, 0.0, last), output[2 + axis], speed);
        };
        let (size, last) = (image[2 + axis] as f32, (image[2 + axis] - 1) as f32);
        let (position, speed) = match op.align_corners {
            true => ((given + 1.0) * 0.5 * last, splat(simd, 0.5 * last)),
            false => (((given + 1.0) * size - 1.0) * 0.5, splat(simd, 0.5 * size)),
        };
        if op.padding_mode == Padding::Zeros {
            return Pairs::new(simd, bound(simd, position, -1e9, 1e9), image[2 + axis], speed);
        }
        let speed = (position.simd_gt(0.0) & position.simd_lt(last)).select(speed, zero);
        Pairs::new(simd, bound(simd, position, 0.0, last), image[2 + axis], speed)
    }

    /// Down and across, and the four corners' offsets, for the vector of output pixels that the cursor is at.
    #[inline(always)]
    fn find<S: Simd>(
        &self,
        simd: S,
        motion: &[f32],
        pixel: usize,
        cursor: &mut Cursor,
    ) -> ([Pairs<S>; 2], [S::u32s; 4]) {
        let (x, y) = if let Sampler::Grid(_) = self.samples.sampler {
            let second = load_or_zero(simd, motion, 2 * pixel + S::f32s::LEN);
            load_or_zero(simd, motion, 2 * pixel).deinterleave(second)
        } else {
            let ([x, y], [across, down]) = (cursor.advance(simd), self.planes());
            (x + load_or_zero(simd, motion, across + pixel), y + load_or_zero(simd, motion, down + pixel))
        };
        let (y, x, width) = (self.along(simd, y, 0), self.along(simd, x, 1), self.samples.image[3] as u32);
        let (top, bottom) = (y.pixels[0] * width, y.pixels[1] * width);
        ([y, x], [top + x.pixels[0], top + x.pixels[1], bottom + x.pixels[0], bottom + x.pixels[1]])
    }

    /// Each corner's offsets and weights. One that is outside goes to a spare pixel, since its weight of 0 would not cancel a NaN.
    #[inline(always)]
    fn targets<S: Simd>(
        &self,
        simd: S,
        motion: &[f32],
        pixel: usize,
        cursor: &mut Cursor,
    ) -> [(S::u32s, S::f32s); 4] {
        let ([y, x], corners) = self.find(simd, motion, pixel, cursor);
        let (spare, mut targets) =
            (S::u32s::splat(simd, self.samples.pixels as u32), [(corners[0], x.weights[0]); 4]);
        for (corner, target) in targets.iter_mut().enumerate() {
            let weights = y.weights[corner / 2] * x.weights[corner % 2];
            *target = (weights.simd_eq(0.0).select(spare, corners[corner]), weights);
        }
        targets
    }

    /// For one vector of channels, which it holds side by side.
    #[inline(always)]
    fn spread_together<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([n, block], Samples { channels: all, units, pixels, output, .. }) =
            (task.position(self.grid), self.samples);
        let (lanes, motion, given) = (S::f32s::LEN, &task.inputs[1][2 * n * units..], task.inputs[2]);
        let (channels, mut cursor) = (run_of(block, lanes, all), Cursor::new(0, output[3]));
        let sums = &mut task.scratch[..(pixels + lanes) * lanes];
        sums.fill(0.0);
        for pixel in (0..units).step_by(lanes) {
            let (targets, mut planes) =
                (self.targets(simd, motion, pixel, &mut cursor), [splat(simd, 0.0); MAX_LANES]);
            for (plane, c) in planes[..lanes].iter_mut().zip(channels.clone()) {
                prefetch(given.as_ptr(), (n * all + c) * units + pixel + 128);
                *plane = load_or_zero(simd, given, (n * all + c) * units + pixel);
            }
            let values = transpose(simd, planes);
            for (offsets, weights) in &targets {
                let each = offsets.as_slice().iter().zip(weights.as_slice()).zip(&values);
                for ((&offset, &weight), values) in each.take(units - pixel) {
                    let into = &mut sums[offset as usize * lanes..][..lanes];
                    store::<S>(values.mul_add(splat(simd, weight), load(simd, into, 0)), into, 0);
                }
            }
        }
        for pixel in (0..pixels).step_by(lanes) {
            let mut tile = [splat(simd, 0.0); MAX_LANES];
            for (vector, sums) in
                tile.iter_mut().zip(sums[pixel * lanes..][..lanes * lanes].chunks_exact(lanes))
            {
                *vector = load(simd, sums, 0);
            }
            for (c, &plane) in channels.clone().zip(&transpose(simd, tile)[..lanes]) {
                task.outputs[0].prefetch_line((n * all + c) * pixels + pixel + 128);
                task.outputs[0].store::<S>((n * all + c) * pixels + pixel, plane, pixels - pixel);
            }
        }
    }

    #[inline(always)]
    fn spread<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([n, part], Samples { channels: all, units, pixels, output, .. }) =
            (task.position(self.grid), self.samples);
        let (channels, motion) = (part_of(part, self.grid[1], all), &task.inputs[1][2 * n * units..]);
        let (planes, mut cursor) =
            (&mut task.scratch[..channels.len() * (pixels + 1)], Cursor::new(0, output[3]));
        planes.fill(0.0);
        for pixel in (0..units).step_by(S::f32s::LEN) {
            let targets = self.targets(simd, motion, pixel, &mut cursor);
            for (c, plane) in channels.clone().zip(planes.chunks_exact_mut(pixels + 1)) {
                let given = load_or_zero(simd, task.inputs[2], (n * all + c) * units + pixel);
                for &(offsets, weights) in &targets {
                    let shares = given * weights;
                    for (&offset, share) in
                        offsets.as_slice().iter().zip(shares.as_slice()).take(units - pixel)
                    {
                        plane[offset as usize] += share;
                    }
                }
            }
        }
        for (c, plane) in channels.zip(planes.chunks_exact(pixels + 1)) {
            task.outputs[0].write((n * all + c) * pixels, &plane[..pixels]);
        }
    }

    #[inline(always)]
    fn slopes<S: Simd>(&self, simd: S, task: &Task<'_>) {
        let ([n, run], Samples { channels, units, pixels, output, .. }) =
            (task.position(self.grid), self.samples);
        let (run, motion, lanes) = (run_of(run, RUN, units), &task.inputs[1][2 * n * units..], S::f32s::LEN);
        let (mut cursor, zero) = (Cursor::new(run.start, output[3]), splat(simd, 0.0));
        let first = self.find(simd, motion, run.start, &mut cursor.clone());
        let mut found = [(first, [zero; 4]); SWEEP];
        for (index, pixel) in run.clone().step_by(lanes).enumerate() {
            if index % SWEEP == 0 {
                let found = &mut found[..SWEEP.min((run.end - pixel).div_ceil(lanes))];
                for (each, pixel) in found.iter_mut().zip((pixel..).step_by(lanes)) {
                    *each = (self.find(simd, motion, pixel, &mut cursor), [zero; 4]);
                }
                for plane in n * channels..(n + 1) * channels {
                    let image = &task.inputs[0][plane * pixels..];
                    for (((_, corners), sums), at) in
                        found.iter_mut().zip((plane * units + pixel..).step_by(lanes))
                    {
                        prefetch(task.inputs[2].as_ptr(), at + SWEEP * lanes);
                        prefetch(image.as_ptr(), corners[2].as_slice()[0] as usize + SWEEP * lanes);
                        let given = load_or_zero(simd, task.inputs[2], at);
                        for (sum, &offsets) in sums.iter_mut().zip(&*corners) {
                            *sum = gather(simd, image, offsets).mul_add(given, *sum);
                        }
                    }
                }
            }
            let (([y, x], _), mut sums) = found[index % SWEEP];
            // A pixel that only stands in for one outside may be NaN.
            for (corner, sum) in sums.iter_mut().enumerate() {
                for (pairs, tap) in [(&y, corner / 2), (&x, corner % 2)] {
                    *sum =
                        (pairs.weights[tap].simd_eq(0.0) & pairs.slopes[tap].simd_eq(0.0)).select(zero, *sum);
                }
            }
            let (down, across) =
                (blend::<S>(y.slopes, x.weights, sums), blend::<S>(y.weights, x.slopes, sums));
            let (room, start) = (run.end - pixel, 2 * n * units);
            if let Sampler::Grid(_) = self.samples.sampler {
                let (low, high) = across.interleave(down);
                task.outputs[0].store::<S>(start + 2 * pixel, low, 2 * room);
                if 2 * room > lanes {
                    task.outputs[0].store::<S>(start + 2 * pixel + lanes, high, 2 * room - lanes);
                }
            } else {
                task.outputs[0].store::<S>(start + self.planes()[0] + pixel, across, room);
                task.outputs[0].store::<S>(start + self.planes()[1] + pixel, down, room);
            }
        }
    }
}

/// Along one axis first, so that equal pixels cancel exactly.
#[inline(always)]
fn blend<S: Simd>(y: [S::f32s; 2], x: [S::f32s; 2], sums: [S::f32s; 4]) -> S::f32s {
    y[0] * (x[0] * sums[0] + x[1] * sums[1]) + y[1] * (x[0] * sums[2] + x[1] * sums[3])
}

// SAFETY: each task writes all pixels of one part of an image's channels, or else both positions of one run of an image's
// output pixels; those cover the output.
unsafe impl Kernel for Warp {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        let held = self.samples.channels.div_ceil(self.grid[1]);
        usize::from(self.of_image)
            * (self.samples.pixels + MAX_LANES)
            * if self.samples.channels > FEW { self.lanes } else { held }
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        match self.of_image {
            true if self.samples.channels > FEW => self.spread_together(simd, task),
            true => self.spread(simd, task),
            false => self.slopes(simd, &task),
        }
    }
}
