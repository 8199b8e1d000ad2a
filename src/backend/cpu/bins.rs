//! The means of bins and their gradients, with vectors along the channels.
//!
//! A bin's samples are first added up along each axis, so that a pixel is read once however many samples touch it.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{MAX_LANES, load, load_or_zero, splat, store};
use crate::base::tensor::nchw;
use crate::op::bins::{Bins, Pass};

/// A task's bins.
const RUN: usize = 64;
/// The vectors of channels that are summed together.
const CHAINS: usize = 4;
/// The most words of a task's part of a map, unless a vector for each pixel is more.
const PART_WORDS: usize = 1 << 20;

/// A pixel along one axis, with its weight, and the slope of that.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tap {
    pixel: u32,
    shares: [f32; 2],
}

struct Pool {
    op: Bins,
    maps: [usize; 4],
    bins: usize,
    /// The channels in a task of the maps' gradient.
    part: usize,
}

pub(super) fn step(op: Bins, inputs: &[&[usize]], machine: Machine) -> Step {
    let maps @ [count, height, width, channels] = nchw(inputs[0]);
    let shared = channels.div_ceil(machine.threads.div_ceil(count));
    let part = shared.min((PART_WORDS / (height * width)).max(1)).next_multiple_of(MAX_LANES);
    machine.step(Pool { op, maps, bins: inputs[1][3], part })
}

impl Pool {
    /// The taps that an axis can have.
    fn room(&self) -> usize {
        2 * self.op.most_samples(self.maps[1].max(self.maps[2]))
    }

    /// A bin's columns and rows, and what their sum is multiplied by.
    #[inline(always)]
    fn taps<'a>(&self, table: &[f32], bin: usize, room: &'a mut [f32]) -> ([&'a [Tap]; 2], f32) {
        let (columns, rows) =
            cast_slice_mut::<f32, Tap>(&mut room[..6 * self.room()]).split_at_mut(self.room());
        let (mut found, mut samples): ([&[Tap]; 2], f32) = ([&[]; 2], 1.0);
        for (axis, taps) in [columns, rows].into_iter().enumerate() {
            let (fields, last) =
                ([1, 3, 5].map(|first| table[(first + axis) * self.bins + bin]), self.maps[2 - axis] - 1);
            let (mut count, mut inside) = (0_usize, 0.0);
            for position in self.op.samples(fields, last + 1) {
                let (slope, position) =
                    (f32::from((0.0..last as f32).contains(&position)), position.clamp(0.0, last as f32));
                let (low, fraction) = (position as u32, position - position.floor());
                for (pixel, shares) in
                    [(low, [1.0 - fraction, -slope]), ((low + 1).min(last as u32), [fraction, slope])]
                {
                    if let Some(same) =
                        taps[count.saturating_sub(2)..count].iter_mut().find(|tap| tap.pixel == pixel)
                    {
                        same.shares = [same.shares[0] + shares[0], same.shares[1] + shares[1]];
                    } else {
                        taps[count] = Tap { pixel, shares };
                        count += 1;
                    }
                }
                inside += 1.0;
            }
            (found[axis], samples) =
                (&taps[..count], samples * if self.op.drops_outside { inside } else { fields[2] });
        }
        (found, samples.max(1.0).recip())
    }

    #[inline(always)]
    fn gather<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([maps, height, width, channels], table, lanes) = (self.maps, task.inputs[1], S::f32s::LEN);
        for bin in run_of(task.index, RUN, self.bins) {
            let ([columns, rows], gain) = self.taps(table, bin, task.scratch);
            let map = &task.inputs[0][(table[bin] as usize).min(maps - 1) * height * width * channels..];
            let is_spoiled = !(table[self.bins + bin].is_finite() && table[2 * self.bins + bin].is_finite());
            // Along each axis, whether the weights or the slopes apply.
            let (planes, gain): (&[[usize; 2]], _) = match self.op.pass {
                Pass::Means => (&[[0, 0]], if is_spoiled { f32::NAN } else { gain }),
                _ => (&[[1, 0], [0, 1]], gain),
            };
            for (plane, &[across, down]) in planes.iter().enumerate() {
                for first in (0..channels).step_by(CHAINS * lanes) {
                    let (mut sums, vectors) =
                        ([splat(simd, 0.0); CHAINS], (channels - first).div_ceil(lanes));
                    for row in rows {
                        for column in columns {
                            let at = (row.pixel as usize * width + column.pixel as usize) * channels + first;
                            let weight = splat(simd, row.shares[down] * column.shares[across]);
                            for (index, sum) in sums.iter_mut().enumerate() {
                                if index < vectors {
                                    *sum = load_or_zero(simd, map, at + index * lanes).mul_add(weight, *sum);
                                }
                            }
                        }
                    }
                    for (c, mut sum) in (first..channels).step_by(lanes).zip(sums) {
                        if let Some(given) = task.inputs.get(2) {
                            sum *= load_or_zero(simd, given, bin * channels + c);
                        }
                        task.outputs[0].store::<S>(
                            (plane * self.bins + bin) * channels + c,
                            sum * gain,
                            channels - c,
                        );
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn spread<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([maps, height, width, all], table, lanes) = (self.maps, task.inputs[1], S::f32s::LEN);
        let [map, part] = task.position([maps, all.div_ceil(self.part)]);
        let (channels, (sums, room)) =
            (run_of(part, self.part, all), task.scratch.split_at_mut(height * width * self.part));
        sums.fill(0.0);
        for bin in (0..self.bins).filter(|&bin| table[bin] == map as f32) {
            let ([columns, rows], gain) = self.taps(table, bin, room);
            let given = &task.inputs[2][bin * all + channels.start..];
            for row in rows {
                for column in columns {
                    let into = &mut sums[(row.pixel as usize * width + column.pixel as usize) * self.part..]
                        [..self.part];
                    let weight = splat(simd, gain * row.shares[0] * column.shares[0]);
                    for c in (0..channels.len()).step_by(lanes) {
                        store::<S>(
                            load_or_zero(simd, given, c).mul_add(weight, load(simd, into, c)),
                            into,
                            c,
                        );
                    }
                }
            }
        }
        for (pixel, sums) in (map * height * width..).zip(sums.chunks_exact(self.part)) {
            task.outputs[0].write(pixel * all + channels.start, &sums[..channels.len()]);
        }
    }
}

// SAFETY: each task writes all channels of one run of bins, or else one part of the channels of one map; those cover the output.
unsafe impl Kernel for Pool {
    fn tasks(&self) -> usize {
        match self.op.pass {
            Pass::Maps => self.maps[0] * self.maps[3].div_ceil(self.part),
            _ => self.bins.div_ceil(RUN),
        }
    }

    fn scratch(&self) -> usize {
        6 * self.room() + if self.op.pass == Pass::Maps { self.maps[1] * self.maps[2] * self.part } else { 0 }
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        if self.op.pass == Pass::Maps { self.spread(simd, task) } else { self.gather(simd, task) }
    }
}
