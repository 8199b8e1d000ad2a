//! Multi-scale deformable attention and its gradients.
//!
//! A query's samples are found with vectors along the samples, and are then applied with vectors along a head's channels. A task
//! keeps to one head, so that the values it samples stay in the cache from query to query. Where the queries are a moving window, it
//! takes several heads instead, and so reads memory in order.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Output, Step, Task, run_of};
use super::vector::{
    MAX_LANES, bound, interleave, load, load_or_zero, prefetch_run, splat, store, transpose,
};
use crate::base::tensor::nchw;
use crate::op::attention::Level;

/// A task's queries.
const RUN: usize = 128;
/// The queries by which operands are fetched before they are needed.
const AHEAD: usize = 4;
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
    /// Those of one head.
    samples: usize,
    /// The heads in a task.
    together: usize,
    /// Images, runs of heads, and runs of queries. The value's gradient has all queries in one.
    grid: [usize; 3],
}

pub(super) fn step(pass: Pass, inputs: &[&[usize]], machine: Machine) -> Step {
    let (value, [n, queries, heads, samples]) = (nchw(inputs[0]), nchw(inputs[3]));
    let (together, runs) = match pass {
        _ if inputs[1][2] < samples => (1, queries.div_ceil(RUN)),
        Pass::Value => (heads.div_ceil(machine.threads.div_ceil(n)), 1),
        _ => (heads, queries.div_ceil(RUN)),
    };
    let grid = [n, heads.div_ceil(together), if pass == Pass::Value { 1 } else { runs }];
    machine.step(Attend { pass, value, queries, samples, together, grid })
}

/// The fields of each sample's [`Level`], as a row for each field.
struct Fields<'a> {
    rows: &'a [f32],
    pitch: usize,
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
}

/// A vector of samples.
struct Found<S: Simd> {
    /// Each corner's position in the value, row by row.
    corners: [S::u32s; 4],
    /// Across and down.
    fractions: [S::f32s; 2],
    is_finite: S::mask32s,
}

/// One query in a task's heads.
struct Query<'a> {
    /// Its column and row.
    place: [f32; 2],
    /// Among all images, queries and heads.
    rows: Range<usize>,
    fields: &'a Fields<'a>,
    inputs: &'a [&'a [f32]],
    /// From the image's first position, and the task's first head.
    value: &'a [f32],
}

impl Attend {
    fn pitch(&self) -> usize {
        (self.together * self.samples).next_multiple_of(MAX_LANES)
    }

    /// The words for one head at one position, in the sums of the value's gradient.
    fn padded(&self) -> usize {
        self.value[3].next_multiple_of(MAX_LANES)
    }

    /// A query's samples from `first` on.
    #[inline(always)]
    fn find<S: Simd>(
        &self,
        simd: S,
        Query { place, rows, fields, inputs, .. }: &Query<'_>,
        first: usize,
    ) -> Found<S> {
        let at = 2 * (rows.start * self.samples + first);
        let (x, y) =
            load_or_zero(simd, inputs[2], at).deinterleave(load_or_zero(simd, inputs[2], at + S::f32s::LEN));
        let (mut lows, mut fractions) = ([x; 2], [x; 2]);
        for (axis, given) in [x, y].into_iter().enumerate() {
            let rest = fields.of(simd, Fields::STRIDE + axis, first) * place[axis]
                + fields.of(simd, Fields::SHIFT + axis, first);
            let position =
                bound(simd, given * fields.of(simd, Fields::SCALE + axis, first) + rest, -1e9, 1e9);
            (lows[axis], fractions[axis]) = (position.floor(), position - position.floor());
        }
        let (width, height) =
            (fields.of(simd, Fields::SIZE, first), fields.of(simd, Fields::SIZE + 1, first));
        let mut corners = [S::u32s::splat(simd, OUTSIDE); 4];
        for (index, corner) in corners.iter_mut().enumerate() {
            let (x, y) = (lows[0] + (index % 2) as f32, lows[1] + (index / 2) as f32);
            let is_inside = x.simd_ge(0.0) & x.simd_lt(width) & y.simd_ge(0.0) & y.simd_lt(height);
            let position =
                is_inside.select(y * width + x + fields.of(simd, Fields::START, first), splat(simd, -1.0));
            *corner = position.to_int::<S::i32s>().bitcast();
        }
        Found {
            corners,
            fractions,
            is_finite: x.abs().simd_lt(f32::INFINITY) & y.abs().simd_lt(f32::INFINITY),
        }
    }

    /// Lists a query's corners sample by sample, each as its position and the bits of its weight.
    #[inline(always)]
    fn list<S: Simd>(&self, simd: S, query: &Query<'_>, into: &mut [f32]) {
        let lanes = S::f32s::LEN;
        for first in (0..query.rows.len() * self.samples).step_by(lanes) {
            let Found { mut corners, fractions: [across, down], is_finite } = self.find(simd, query, first);
            let mut weights = load_or_zero(simd, query.inputs[3], query.rows.start * self.samples + first);
            if self.pass == Pass::Output {
                // Even a sample that is outside gives NaN then.
                weights = is_finite.select(weights, splat(simd, f32::NAN));
                corners[0] = weights.is_nan().select(S::u32s::splat(simd, 0), corners[0]);
            }
            let (rows, columns) = ([weights * (-down + 1.0), weights * down], [-across + 1.0, across]);
            let mut vectors = [weights; MAX_LANES];
            for index in 0..4 {
                (vectors[2 * index], vectors[2 * index + 1]) =
                    (corners[index].bitcast(), rows[index / 2] * columns[index % 2]);
            }
            let turned = if lanes == 8 { transpose(simd, vectors) } else { interleave::<S>(vectors, 8) };
            for (index, &vector) in turned[..8].iter().enumerate() {
                store::<S>(vector, into, 8 * first + index * lanes);
            }
        }
    }

    /// The sum of `N` vectors of channels. Each corner of a sample has its own, so that additions do not wait for each other.
    #[inline(always)]
    fn blend<S: Simd, const N: usize>(
        &self,
        simd: S,
        value: &[f32],
        samples: &[[[u32; 2]; 4]],
    ) -> [S::f32s; N] {
        let (mut sums, pitch, lanes) =
            ([[splat(simd, 0.0); N]; 4], self.value[2] * self.value[3], S::f32s::LEN);
        for corners in samples {
            for (sums, &[position, weight]) in sums.iter_mut().zip(corners) {
                let (at, weight) =
                    ((position as usize).wrapping_mul(pitch), splat(simd, f32::from_bits(weight)));
                if position == OUTSIDE {
                } else if let Some(pixel) = value.get(at..at + N * lanes) {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = load(simd, pixel, index * lanes).mul_add(weight, *sum);
                    }
                } else {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = load_or_zero(simd, value, at + index * lanes).mul_add(weight, *sum);
                    }
                }
            }
        }
        let [mut total, b, c, d] = sums;
        for index in 0..N {
            total[index] = (total[index] + b[index]) + (c[index] + d[index]);
        }
        total
    }

    #[inline(always)]
    fn gather<S: Simd>(&self, simd: S, query: &Query<'_>, samples: &[[[u32; 2]; 4]], output: &Output) {
        let ([_, _, heads, channels], lanes) = (self.value, S::f32s::LEN);
        if self.together == 1 {
            for &[position, _] in samples[..self.samples].as_flattened() {
                prefetch_run(
                    query.value.as_ptr(),
                    (position as usize).wrapping_mul(heads * channels),
                    channels - 1,
                );
            }
        }
        for (head, (row, samples)) in query.rows.clone().zip(samples.chunks_exact(self.samples)).enumerate() {
            for c in (0..channels).step_by(2 * lanes) {
                let (value, at) = (&query.value[head * channels + c..], row * channels + c);
                if c + lanes < channels {
                    let [low, high] = self.blend::<S, 2>(simd, value, samples);
                    output.store::<S>(at, low, lanes);
                    output.store::<S>(at + lanes, high, channels - c - lanes);
                } else {
                    output.store::<S>(at, self.blend::<S, 1>(simd, value, samples)[0], channels - c);
                }
            }
        }
    }

    #[inline(always)]
    fn spread<S: Simd>(&self, simd: S, query: &Query<'_>, samples: &[[[u32; 2]; 4]], sums: &mut [f32]) {
        let (channels, lanes, pitch) = (self.value[3], S::f32s::LEN, self.together * self.padded());
        for (head, (row, samples)) in query.rows.clone().zip(samples.chunks_exact(self.samples)).enumerate() {
            for c in (0..channels).step_by(MAX_LANES) {
                let (sums, mut given) = (&mut sums[head * self.padded() + c..], [splat(simd, 0.0); 4]);
                for (index, vector) in given[..MAX_LANES / lanes].iter_mut().enumerate() {
                    *vector = load_or_zero(simd, query.inputs[4], row * channels + c + index * lanes);
                }
                for &[position, weight] in
                    samples.as_flattened().iter().filter(|[position, _]| *position != OUTSIDE)
                {
                    let (at, weight) = (position as usize * pitch, splat(simd, f32::from_bits(weight)));
                    for (into, given) in sums[at..at + MAX_LANES].chunks_exact_mut(lanes).zip(given) {
                        store::<S>(given.mul_add(weight, load(simd, into, 0)), into, 0);
                    }
                }
            }
        }
    }

    /// For each corner of a sample, a head's channels times `given`, not yet summed over the lanes.
    #[inline(always)]
    fn products<S: Simd>(&self, simd: S, value: &[f32], given: &[f32], corners: [u32; 4]) -> [S::f32s; 4] {
        let (mut sums, lanes, pitch) = ([splat(simd, 0.0); 4], S::f32s::LEN, self.value[2] * given.len());
        let pixel = |corner: usize| {
            &value[if corners[corner] == OUTSIDE { 0 } else { corners[corner] as usize * pitch }..]
                [..given.len()]
        };
        let (pixels, mut c) = ([pixel(0), pixel(1), pixel(2), pixel(3)], 0);
        while c + lanes <= given.len() {
            for (sum, pixel) in sums.iter_mut().zip(pixels) {
                *sum = load(simd, pixel, c).mul_add(load(simd, given, c), *sum);
            }
            c += lanes;
        }
        if c < given.len() {
            for (sum, pixel) in sums.iter_mut().zip(pixels) {
                *sum = load_or_zero(simd, pixel, c).mul_add(load_or_zero(simd, given, c), *sum);
            }
        }
        sums
    }

    /// `tiles` has room for four square tiles.
    #[inline(always)]
    fn slopes<S: Simd>(&self, simd: S, query: &Query<'_>, tiles: &mut [f32], outputs: &[Output]) {
        let (channels, lanes, count) = (self.value[3], S::f32s::LEN, query.rows.len() * self.samples);
        let (mut head, mut left) = (0, self.samples);
        for first in (0..count).step_by(lanes) {
            let (found, at, room) =
                (self.find(simd, query, first), query.rows.start * self.samples + first, count - first);
            let [a, b, c, d] = found.corners;
            for lane in 0..room.min(lanes) {
                let given = &query.inputs[4][(query.rows.start + head) * channels..][..channels];
                let products = self.products(
                    simd,
                    &query.value[head * channels..],
                    given,
                    [a[lane], b[lane], c[lane], d[lane]],
                );
                for (corner, sum) in products.into_iter().enumerate() {
                    store::<S>(sum, tiles, (corner * lanes + lane) * lanes);
                }
                (head, left) = if left == 1 { (head + 1, self.samples) } else { (head, left - 1) };
            }
            let mut sums = [splat(simd, 0.0); 4];
            for ((sum, tile), corners) in
                sums.iter_mut().zip(tiles.chunks_exact(lanes * lanes)).zip(found.corners)
            {
                let mut vectors = [splat(simd, 0.0); MAX_LANES];
                for (lane, vector) in vectors[..lanes].iter_mut().enumerate() {
                    *vector = load(simd, tile, lane * lanes);
                }
                for &vector in &transpose(simd, vectors)[..lanes] {
                    *sum += vector;
                }
                *sum = corners.simd_eq(OUTSIDE).select(splat(simd, 0.0), *sum);
            }
            let ([across, down], [a, b, c, d]) = (found.fractions, sums);
            let (top, bottom) = (a * (-across + 1.0) + b * across, c * (-across + 1.0) + d * across);
            let weights = load_or_zero(simd, query.inputs[3], at);
            let of_x = ((b - a) * (-down + 1.0) + (d - c) * down)
                * weights
                * query.fields.of(simd, Fields::SCALE, first);
            let (low, high) =
                of_x.interleave((bottom - top) * weights * query.fields.of(simd, Fields::SCALE + 1, first));
            outputs[0].store::<S>(2 * at, low, 2 * room);
            if 2 * room > lanes {
                outputs[0].store::<S>(2 * at + lanes, high, 2 * room - lanes);
            }
            outputs[1].store::<S>(at, top * (-down + 1.0) + bottom * down, room);
        }
    }
}

// SAFETY: each task writes what belongs to one run of heads, in one run of an image's queries or at all of its positions; those
// cover the outputs.
unsafe impl Kernel for Attend {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        let sums = if self.pass == Pass::Value {
            self.value[1] * self.together * self.padded()
        } else {
            4 * MAX_LANES * MAX_LANES
        };
        (Level::FIELDS + 8) * self.pitch() + sums
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([n, own, run], [_, positions, heads, channels], inputs) =
            (task.position(self.grid), self.value, task.inputs);
        let (own, levels) = (run_of(own, self.together, heads), inputs[1].as_chunks::<{ Level::FIELDS }>().0);
        let (rows, rest) = task.scratch[..self.scratch()].split_at_mut(Level::FIELDS * self.pitch());
        let (listed, sums) = rest.split_at_mut(8 * self.pitch());
        for (field, row) in rows.chunks_exact_mut(self.pitch()).enumerate() {
            for (points, level) in row.chunks_mut(self.samples / levels.len()).zip(levels.iter().cycle()) {
                points.fill(level[field]);
            }
        }
        let (fields, columns) =
            (&Fields { rows, pitch: self.pitch() }, cast_slice::<_, Level>(levels)[0].columns as usize);
        let start = (n * positions * heads + own.start) * channels;
        sums.fill(0.0);

        for query in if self.pass == Pass::Value { 0..self.queries } else { run_of(run, RUN, self.queries) } {
            let first = (n * self.queries + query) * heads + own.start;
            if own.len() < heads {
                // A part of each query is too short for the processor's own prefetching.
                let (ahead, samples) = (first + AHEAD * heads, own.len() * self.samples);
                prefetch_run(inputs[2].as_ptr(), 2 * ahead * self.samples, 2 * samples);
                prefetch_run(inputs[3].as_ptr(), ahead * self.samples, samples);
                inputs
                    .get(4)
                    .inspect(|given| prefetch_run(given.as_ptr(), ahead * channels, own.len() * channels));
            }
            let place = [query % columns, query / columns].map(|along| along as f32);
            let query =
                &Query { place, rows: first..first + own.len(), fields, inputs, value: &inputs[0][start..] };
            if self.pass == Pass::Positions {
                self.slopes(simd, query, sums, task.outputs);
                continue;
            }
            self.list(simd, query, listed);
            match self.pass {
                Pass::Output => self.gather(simd, query, cast_slice_mut(listed), &task.outputs[0]),
                _ => self.spread(simd, query, cast_slice_mut(listed), sums),
            }
        }
        for position in 0..if self.pass == Pass::Value { positions } else { 0 } {
            for head in 0..own.len() {
                let sums = &sums[(position * self.together + head) * self.padded()..][..channels];
                task.outputs[0].write(start + (position * heads + head) * channels, sums);
            }
        }
    }
}
