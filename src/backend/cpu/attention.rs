//! Multi-scale deformable attention and its gradients.
//!
//! A query's samples are found with vectors along the samples, and are then applied with vectors along a head's channels. A task
//! keeps to one head, so that the values it samples stay in the cache from query to query.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{MAX_LANES, bound, load, load_or_zero, prefetch_run, splat, store, transpose};
use crate::base::tensor::nchw;
use crate::op::attention::Level;

/// A task's queries.
const RUN: usize = 128;
/// The vectors of channels that are summed together, so that the additions do not wait for each other.
const CHAINS: usize = 4;
/// Marks a corner that is outside.
const OUTSIDE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Output,
    /// The gradient of the value.
    Value,
    /// Those of the locations and the weights.
    Positions,
}

struct Attend {
    pass: Pass,
    value: [usize; 4],
    queries: usize,
    samples: usize,
    /// The channels in a task of the value's gradient.
    part: usize,
    /// Images, heads, and runs of queries or parts of the channels.
    grid: [usize; 3],
}

pub(super) fn step(pass: Pass, inputs: &[&[usize]], machine: Machine) -> Step {
    let (value, [n, queries, heads, samples]) = (nchw(inputs[0]), nchw(inputs[3]));
    let part = value[3].div_ceil(machine.threads.div_ceil(n * heads)).next_multiple_of(machine.lanes);
    let last = if pass == Pass::Value { value[3].div_ceil(part) } else { queries.div_ceil(RUN) };
    machine.step(Attend { pass, value, queries, samples, part, grid: [n, heads, last] })
}

/// A vector of samples.
struct Found<S: Simd> {
    /// Each corner's position in the value, row by row.
    corners: [S::u32s; 4],
    /// Across and down.
    fractions: [S::f32s; 2],
    is_finite: S::mask32s,
}

impl<S: Simd> Found<S> {
    #[inline(always)]
    fn share(&self, corner: usize) -> S::f32s {
        let [across, down] = self.fractions;
        (if corner % 2 == 1 { across } else { -across + 1.0 })
            * if corner / 2 == 1 { down } else { -down + 1.0 }
    }
}

/// The fields of each sample's [`Level`], as a row for each field.
struct Fields<'a> {
    rows: &'a [f32],
    pitch: usize,
    columns: usize,
}

impl Fields<'_> {
    const SIZE: usize = 0;
    const START: usize = 2;
    const SCALE: usize = 4;
    const SHIFT: usize = 6;
    const STRIDE: usize = 8;

    #[inline(always)]
    fn of<S: Simd>(&self, simd: S, field: usize, first: usize) -> S::f32s {
        load(simd, self.rows, field * self.pitch + first)
    }

    /// A query's samples from `first` on. `locations` starts with the query's.
    #[inline(always)]
    fn find<S: Simd>(&self, simd: S, query: usize, locations: &[f32], first: usize) -> Found<S> {
        let (x, y) = load_or_zero(simd, locations, 2 * first).deinterleave(load_or_zero(
            simd,
            locations,
            2 * first + S::f32s::LEN,
        ));
        let (mut lows, mut fractions) = ([x; 2], [x; 2]);
        for (axis, (given, own)) in
            [(x, query % self.columns), (y, query / self.columns)].into_iter().enumerate()
        {
            let rest = self.of(simd, Self::STRIDE + axis, first) * own as f32
                + self.of(simd, Self::SHIFT + axis, first);
            let position = bound(simd, given * self.of(simd, Self::SCALE + axis, first) + rest, -1e9, 1e9);
            (lows[axis], fractions[axis]) = (position.floor(), position - position.floor());
        }
        let (width, height) = (self.of(simd, Self::SIZE, first), self.of(simd, Self::SIZE + 1, first));
        let mut corners = [S::u32s::splat(simd, OUTSIDE); 4];
        for (index, corner) in corners.iter_mut().enumerate() {
            let (x, y) = (lows[0] + (index % 2) as f32, lows[1] + (index / 2) as f32);
            let is_inside = x.simd_ge(0.0) & x.simd_lt(width) & y.simd_ge(0.0) & y.simd_lt(height);
            let position =
                is_inside.select(y * width + x + self.of(simd, Self::START, first), splat(simd, -1.0));
            *corner = position.to_int::<S::i32s>().bitcast();
        }
        Found {
            corners,
            fractions,
            is_finite: x.abs().simd_lt(f32::INFINITY) & y.abs().simd_lt(f32::INFINITY),
        }
    }
}

impl Attend {
    fn pitch(&self) -> usize {
        self.samples.next_multiple_of(MAX_LANES)
    }

    /// Lists a query's corners that are inside, each with the bits of its weight, and gives their count.
    #[inline(always)]
    fn corners<S: Simd>(
        &self,
        simd: S,
        fields: &Fields<'_>,
        inputs: &[&[f32]],
        [query, row]: [usize; 2],
        into: &mut [[u32; 2]],
    ) -> usize {
        let mut count = 0;
        for first in (0..self.samples).step_by(S::f32s::LEN) {
            let mut found = fields.find(simd, query, &inputs[2][2 * row * self.samples..], first);
            let mut weights = load_or_zero(simd, inputs[3], row * self.samples + first);
            if self.pass == Pass::Output {
                // Even a sample that is outside gives NaN then.
                weights = found.is_finite.select(weights, splat(simd, f32::NAN));
                found.corners[0] = weights.is_nan().select(S::u32s::splat(simd, 0), found.corners[0]);
            }
            for (index, positions) in found.corners.iter().enumerate() {
                let shares = weights * found.share(index);
                for (&position, share) in
                    positions.as_slice().iter().zip(shares.as_slice()).take(self.samples - first)
                {
                    into[count] = [position, share.to_bits()];
                    count += usize::from(position != OUTSIDE);
                }
            }
        }
        count
    }

    /// The sum of `N` vectors of channels.
    #[inline(always)]
    fn blend<S: Simd, const N: usize>(&self, simd: S, value: &[f32], corners: &[[u32; 2]]) -> [S::f32s; N] {
        let (mut sums, pitch, lanes) = ([splat(simd, 0.0); N], self.value[2] * self.value[3], S::f32s::LEN);
        for &[position, weight] in corners {
            let (at, weight) = (position as usize * pitch, splat(simd, f32::from_bits(weight)));
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = load_or_zero(simd, value, at + index * lanes).mul_add(weight, *sum);
            }
        }
        sums
    }

    /// For each corner of some samples, its channels times `given`.
    #[inline(always)]
    fn products<S: Simd>(&self, simd: S, value: &[f32], given: &[f32], corners: &[u32]) -> S::f32s {
        let (mut sums, lanes) = ([splat(simd, 0.0); MAX_LANES], S::f32s::LEN);
        let (pitch, whole) = (self.value[2] * given.len(), given.len() / lanes * lanes);
        for (sum, &position) in sums.iter_mut().zip(corners).filter(|(_, position)| **position != OUTSIDE) {
            let pixel = &value[position as usize * pitch..][..given.len()];
            for (pixel, given) in pixel.chunks_exact(lanes).zip(given.chunks_exact(lanes)) {
                *sum = load(simd, pixel, 0).mul_add(load(simd, given, 0), *sum);
            }
            if whole < given.len() {
                sum.as_mut_slice()[0] +=
                    pixel[whole..].iter().zip(&given[whole..]).map(|(a, b)| a * b).sum::<f32>();
            }
        }
        let columns = transpose(simd, sums);
        columns[1..lanes].iter().fold(
            columns[0],
            #[inline(always)]
            |all, &each| all + each,
        )
    }

    #[inline(always)]
    fn slopes<S: Simd>(
        &self,
        simd: S,
        fields: &Fields<'_>,
        value: &[f32],
        task: &Task<'_>,
        [query, row]: [usize; 2],
    ) {
        let (given, lanes) = (&task.inputs[4][row * self.value[3]..][..self.value[3]], S::f32s::LEN);
        for first in (0..self.samples).step_by(lanes) {
            let found = fields.find(simd, query, &task.inputs[2][2 * row * self.samples..], first);
            let (at, room, mut sums) =
                (row * self.samples + first, self.samples - first, [splat(simd, 0.0); 4]);
            for (sum, corners) in sums.iter_mut().zip(&found.corners) {
                *sum = self.products(simd, value, given, &corners.as_slice()[..room.min(lanes)]);
            }
            let ([across, down], [a, b, c, d]) = (found.fractions, sums);
            let (top, bottom) = (a * (-across + 1.0) + b * across, c * (-across + 1.0) + d * across);
            let weights = load_or_zero(simd, task.inputs[3], at);
            let of_x =
                ((b - a) * (-down + 1.0) + (d - c) * down) * weights * fields.of(simd, Fields::SCALE, first);
            let (low, high) =
                of_x.interleave((bottom - top) * weights * fields.of(simd, Fields::SCALE + 1, first));
            task.outputs[0].store::<S>(2 * at, low, 2 * room);
            if 2 * room > lanes {
                task.outputs[0].store::<S>(2 * at + lanes, high, 2 * room - lanes);
            }
            task.outputs[1].store::<S>(at, top * (-down + 1.0) + bottom * down, room);
        }
    }
}

// SAFETY: each task writes what belongs to one head and one run of one image's queries, or else one part of one head's channels
// at all of one image's positions; those cover the outputs.
unsafe impl Kernel for Attend {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        (Level::FIELDS + 8) * self.pitch()
            + if self.pass == Pass::Value { self.value[1] * self.part } else { 0 }
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([n, head, run], [_, positions, heads, channels]) = (task.position(self.grid), self.value);
        let (lanes, pitch, levels) =
            (S::f32s::LEN, heads * channels, task.inputs[1].as_chunks::<{ Level::FIELDS }>().0);
        let (rows, rest) = task.scratch[..self.scratch()].split_at_mut(Level::FIELDS * self.pitch());
        let (corners, sums) = rest.split_at_mut(8 * self.pitch());
        for (field, row) in rows.chunks_exact_mut(self.pitch()).enumerate() {
            for (points, level) in row.chunks_mut(self.samples / levels.len()).zip(levels.iter().cycle()) {
                points.fill(level[field]);
            }
        }
        let fields = &Fields {
            rows,
            pitch: self.pitch(),
            columns: cast_slice::<_, Level>(levels)[0].columns as usize,
        };
        let (corners, start) =
            (cast_slice_mut::<f32, [u32; 2]>(corners), n * positions * pitch + head * channels);
        let (value, both) =
            (&task.inputs[0][start..], |query: usize| [query, (n * self.queries + query) * heads + head]);
        let task = &Task { scratch: &mut [], ..task };

        if self.pass == Pass::Value {
            let part = run_of(run, self.part, channels);
            sums.fill(0.0);
            for both @ [_, row] in (0..self.queries).map(both) {
                let count = self.corners(simd, fields, task.inputs, both, corners);
                for c in (0..part.len()).step_by(lanes) {
                    let given = load_or_zero(simd, task.inputs[4], row * channels + part.start + c);
                    for &[position, weight] in &corners[..count] {
                        let into = &mut sums[position as usize * self.part + c..][..lanes];
                        store::<S>(
                            given.mul_add(splat(simd, f32::from_bits(weight)), load(simd, into, 0)),
                            into,
                            0,
                        );
                    }
                }
            }
            for (position, sums) in sums.chunks_exact(self.part).enumerate() {
                task.outputs[0].write(start + position * pitch + part.start, &sums[..part.len()]);
            }
            return;
        }
        for both @ [_, row] in run_of(run, RUN, self.queries).map(both) {
            if self.pass == Pass::Positions {
                self.slopes(simd, fields, value, task, both);
                continue;
            }
            let count = self.corners(simd, fields, task.inputs, both, corners);
            if levels.len() < self.samples {
                // Attention's samples are far apart, unlike a window's taps.
                corners[..count]
                    .iter()
                    .for_each(|&[at, _]| prefetch_run(value.as_ptr(), at as usize * pitch, channels));
            }
            for first in (0..channels).step_by(CHAINS * lanes) {
                let (value, corners) = (&value[first..], &corners[..count]);
                let sums: &[S::f32s] = match (channels - first).div_ceil(lanes) {
                    1 => &self.blend::<S, 1>(simd, value, corners),
                    2 => &self.blend::<S, 2>(simd, value, corners),
                    _ => &self.blend::<S, CHAINS>(simd, value, corners),
                };
                for (c, &sum) in (first..channels).step_by(lanes).zip(sums) {
                    task.outputs[0].store::<S>(row * channels + c, sum, channels - c);
                }
            }
        }
    }
}
