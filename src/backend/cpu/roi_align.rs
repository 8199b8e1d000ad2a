//! RoIAlign, with vectors along the channels. A box's samples are worked out once for all of them.

use bytemuck::cast_slice_mut;
use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, part_of};
use super::vector::{MAX_LANES, greatest, load, splat, transpose};
use crate::base::tensor::nchw;
use crate::op::roi_align::{Pooling, RoiAlign};

/// Along one axis: the offsets of the pixels on either side, and the bits of their weights.
type Sample = [u32; 4];

struct Align {
    op: RoiAlign,
    input: [usize; 4],
    /// The entries that a bin has along each axis: its count, and then its samples that are inside.
    room: [usize; 2],
    /// Boxes, and parts of the blocks of channels.
    grid: [usize; 2],
}

pub(super) fn step(op: RoiAlign, input: &[usize], output: &[usize], machine: Machine) -> Step {
    let grid = [output[0], machine.parts(output[0], input[1].div_ceil(machine.lanes))];
    machine.step(Align {
        op,
        input: nchw(input),
        room: [2, 3].map(|axis| 1 + op.most_samples(input[axis])),
        grid,
    })
}

impl Align {
    /// Fills an axis's table, whose offsets count `pitch` for a pixel, and gives all the samples that a bin has.
    #[inline(always)]
    fn plan(&self, axis: usize, roi: &[f32], pitch: usize, table: &mut [Sample]) -> f32 {
        let ([start, bin, samples], side) = (self.op.bins(axis, roi), self.input[2 + axis]);
        for (number, entries) in table.chunks_exact_mut(self.room[axis]).enumerate() {
            let origin = start + number as f32 * bin;
            // A huge box costs no more than its part of the image.
            let first = if self.op.sampling_ratio > 0 {
                0.0
            } else {
                ((-1.0 - origin) * samples / bin - 1.5).floor().max(0.0)
            };
            let mut count = 0;
            for i in (0..self.room[axis] - 1).map(|i| first + i as f32).take_while(|&i| i < samples) {
                let position = origin + (i + 0.5) * bin / samples;
                if (-1.0..=side as f32).contains(&position) {
                    let position = position.clamp(0.0, (side - 1) as f32);
                    let (low, fraction) = (position as usize, position.fract());
                    let [low, high] = [low, (low + 1).min(side - 1)].map(|pixel| (pixel * pitch) as u32);
                    count += 1;
                    entries[count] = [low, high, (1.0 - fraction).to_bits(), fraction.to_bits()];
                }
            }
            entries[0][0] = count as u32;
        }
        samples
    }

    #[inline(always)]
    fn pool<S: Simd>(
        &self,
        simd: S,
        image: &[f32],
        [rows, columns]: [&[Sample]; 2],
        samples: f32,
    ) -> S::f32s {
        let lanes = S::f32s::LEN;
        let are_all_inside = samples > 0.0 && (rows.len() * columns.len()) as f32 == samples;
        let mut result =
            splat(simd, if self.op.mode == Pooling::Max && are_all_inside { f32::NEG_INFINITY } else { 0.0 });
        for &[top, bottom, upper, lower] in rows {
            let [upper, lower] = [upper, lower].map(f32::from_bits);
            for &[left, right, near, far] in columns {
                let (near, far) = (splat(simd, f32::from_bits(near)), splat(simd, f32::from_bits(far)));
                let (a, b) = (
                    load(simd, image, (top + left) as usize * lanes),
                    load(simd, image, (top + right) as usize * lanes),
                );
                let (c, d) = (
                    load(simd, image, (bottom + left) as usize * lanes),
                    load(simd, image, (bottom + right) as usize * lanes),
                );
                let (above, below) = (a.mul_add(near, b * far), c.mul_add(near, d * far));
                result = match self.op.mode {
                    Pooling::Average => {
                        above.mul_add(splat(simd, upper), below.mul_add(splat(simd, lower), result))
                    }
                    Pooling::Max if !self.op.by_corner => {
                        greatest::<S>(result, above * upper + below * lower)
                    }
                    Pooling::Max => {
                        let (above, below) =
                            (greatest::<S>(a * near, b * far), greatest::<S>(c * near, d * far));
                        greatest::<S>(result, greatest::<S>(above * upper, below * lower))
                    }
                };
            }
        }
        if self.op.mode == Pooling::Average { result * (1.0 / samples.max(1.0)) } else { result }
    }
}

// SAFETY: each task writes every bin of one box, for one part of the channels; those cover the output.
unsafe impl Kernel for Align {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        4 * (self.room[0] * self.op.output_size[0] + self.room[1] * self.op.output_size[1])
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([index, part], [batch, channels, height, width]) = (task.position(self.grid), self.input);
        let (lanes, [down, across]) = (S::f32s::LEN, self.op.output_size);
        let (roi, blocks, bins) =
            (&task.inputs[1][5 * index..][..5], channels.div_ceil(lanes), down * across);
        let (rows, columns) = cast_slice_mut::<f32, Sample>(&mut task.scratch[..self.scratch()])
            .split_at_mut(self.room[0] * down);
        let samples = self.plan(0, roi, width, rows) * self.plan(1, roi, 1, columns);
        let is_spoiled = roi[1..].iter().any(|edge| edge.is_nan());
        let is_sampled = !is_spoiled && (0.0..batch as f32).contains(&roi[0]);

        for block in part_of(part, self.grid[1], blocks) {
            // One box with a large `sampling_ratio` can take seconds.
            if (task.should_stop)() {
                return;
            }
            let image = &task.inputs[0]
                [((roi[0] as usize).min(batch - 1) * blocks + block) * height * width * lanes..];
            let (mut row, mut column) = (0, 0);
            for first in (0..bins).step_by(lanes) {
                let mut results = [splat(simd, if is_spoiled { f32::NAN } else { 0.0 }); MAX_LANES];
                for result in results[..lanes.min(bins - first)].iter_mut().filter(|_| is_sampled) {
                    let entries = [&rows[row * self.room[0]..], &columns[column * self.room[1]..]];
                    *result =
                        self.pool(simd, image, entries.map(|all| &all[1..=all[0][0] as usize]), samples);
                    (row, column) = if column + 1 == across { (row + 1, 0) } else { (row, column + 1) };
                }
                for (c, &result) in (block * lanes..channels).zip(&transpose(simd, results)[..lanes]) {
                    task.outputs[0].store::<S>((index * channels + c) * bins + first, result, bins - first);
                }
            }
        }
    }
}
