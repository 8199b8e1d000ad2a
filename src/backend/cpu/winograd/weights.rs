//! The gradient of a convolution's weight in [Winograd's form](crate::op::winograd).
//!
//! The input and the output's gradient, both in blocks of channels, are taken to the points a few tiles at a time. Their
//! products are summed over all tiles, and only those sums are taken back to the taps.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::transform::{evaluate, extend, weigh};
use crate::backend::cpu::gradient::weights::write_rows;
use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, part_of};
use crate::backend::cpu::vector::{MAX_LANES, load, odd_lines, splat, store};
use crate::base::tensor::nchw;
use crate::op::layout::{Blocks, Layout};
use crate::op::weight_gradient::WeightGradient;
use crate::op::winograd_line::{Line, POINTS};

/// A task's output channels, and its input channels times their remainders.
const SIDE: usize = 96;
/// The tiles that are at the points at once.
const TILES: usize = 48;
/// A register tile's input channels.
const ROWS: usize = 4;

#[derive(Clone, Copy)]
pub(in crate::backend::cpu) struct Form {
    op: WeightGradient,
    lines: [Line; 2],
    input: [usize; 4],
    given: [usize; 4],
}

struct Products {
    form: Form,
    /// Of a group's input and output channels.
    blocks: [usize; 2],
    /// Parts, groups, runs of input blocks, and runs of output blocks.
    grid: [usize; 4],
}

/// The first pixel of a tile of the output's gradient, and the end of its part's rows in that image.
#[derive(Clone, Copy, Default)]
struct Tile {
    n: usize,
    y: usize,
    x: usize,
    end: usize,
}

impl Form {
    pub fn of(op: WeightGradient, inputs: &[&[usize]]) -> Option<Self> {
        let lines = [0, 1].map(|axis| Line { kernel: op.kernel[axis], stride: op.stride[axis] });
        let fits = |line: &Line| line.stride <= 2 && (2..=4).contains(&line.taps(0));
        (op.dilation == [1, 1] && lines.iter().all(fits)).then(|| Self {
            op,
            lines,
            input: nchw(inputs[0]),
            given: nchw(inputs[1]),
        })
    }

    fn channels(&self) -> [usize; 2] {
        [self.input[1], self.given[1]].map(|all| all / self.op.groups)
    }

    fn remainders(&self) -> usize {
        self.lines[0].remainders() * self.lines[1].remainders()
    }

    fn tiles(&self, part: usize) -> impl Iterator<Item = Tile> + use<> {
        let (lines, [_, _, rows, columns], [y, x]) =
            (self.op.lines(part, &self.given), self.given, self.lines);
        (lines.start / rows..lines.end.div_ceil(rows)).flat_map(move |n| {
            let (start, end) = (lines.start.saturating_sub(n * rows), (lines.end - n * rows).min(rows));
            (start..end)
                .step_by(y.outputs())
                .flat_map(move |y| (0..columns).step_by(x.outputs()).map(move |x| Tile { n, y, x, end }))
        })
    }

    /// Whether it should be faster than the direct kernel.
    pub fn pays(&self, Machine { lanes, .. }: Machine) -> bool {
        /// In multiply-adds: moving a value to a point, and a sum back from one.
        const THERE: f64 = 50.0;
        const BACK: f64 = 8.0;
        let [channels, outputs] = self.channels().map(|count| count.next_multiple_of(lanes) as f64);
        let (rows, points) = (channels * self.remainders() as f64, (POINTS * POINTS) as f64);
        let each = 1.0 + THERE / rows.min(SIDE as f64) + THERE / outputs.min(SIDE as f64);
        let pixels = self.op.lines(0, &self.given).len() * self.given[3];
        let direct = pixels * self.channels()[0] * self.op.kernel[0] * self.op.kernel[1];
        points * rows * (0.7 * each * self.tiles(0).count() as f64 + BACK) < direct as f64
    }

    pub fn layouts(&self, Machine { lanes, .. }: Machine) -> Vec<(usize, Layout)> {
        self.channels()
            .map(|segment| Layout::Channels(Blocks { segment, lanes }))
            .into_iter()
            .enumerate()
            .collect()
    }

    pub fn step(self, machine: Machine) -> Step {
        let blocks = self.channels().map(|count| count.div_ceil(machine.lanes));
        let most = [SIDE / self.remainders(), SIDE].map(|side| side / machine.lanes);
        let grid = [self.op.parts, self.op.groups, blocks[0].div_ceil(most[0]), blocks[1].div_ceil(most[1])];
        machine.step(Products { form: self, blocks, grid })
    }
}

/// The words of one point's operands, and of its sums.
fn slots() -> [usize; 2] {
    [odd_lines(SIDE * TILES), odd_lines(SIDE * SIDE)]
}

// SAFETY: each task writes the taps of one run of a group's input channels, for one run of its output channels, in one part;
// those cover the output.
unsafe impl Kernel for Products {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        let taps = self.form.op.kernel[0] * self.form.op.kernel[1];
        POINTS * POINTS * (2 * slots()[0] + slots()[1]) + MAX_LANES * MAX_LANES * (taps + 1)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, mut task: Task<'_>) {
        let ([part, group, run, other], form, lanes) = (task.position(self.grid), &self.form, S::f32s::LEN);
        let own = [part_of(run, self.grid[2], self.blocks[0]), part_of(other, self.grid[3], self.blocks[1])];
        let ([slot, sum_slot], [y, x]) = (slots(), form.lines);
        let (inputs, rest) = std::mem::take(&mut task.scratch).split_at_mut(POINTS * POINTS * slot);
        let (given, rest) = rest.split_at_mut(POINTS * POINTS * slot);
        let (sums, taps) = rest.split_at_mut(POINTS * POINTS * sum_slot);

        let (mut all, mut is_first) = (form.tiles(part).peekable(), true);
        while all.peek().is_some() {
            if (task.should_stop)() {
                return;
            }
            let mut tiles = [Tile::default(); TILES];
            let count = tiles.iter_mut().zip(all.by_ref()).map(|(place, tile)| *place = tile).count();
            self.move_inputs(simd, task.inputs[0], group, &own[0], &tiles[..count], inputs);
            self.move_given(simd, task.inputs[1], group, &own[1], &tiles[..count], given);
            for point in 0..POINTS * POINTS {
                let (given, sums) = (&given[point * slot..], &mut sums[point * sum_slot..]);
                for first in (0..own[1].len()).step_by(3) {
                    for block in 0..own[0].len() * form.remainders() {
                        let remainder = block % form.remainders();
                        if y.is_zero(point / POINTS, remainder / x.remainders())
                            || x.is_zero(point % POINTS, remainder % x.remainders())
                        {
                            continue;
                        }
                        let inputs = &inputs[point * slot + block * TILES * lanes..][..count * lanes];
                        let (given, sums) =
                            (&given[first * TILES * lanes..], &mut sums[(block * SIDE + first) * lanes..]);
                        match own[1].len() - first {
                            1 => multiply::<S, 1>(simd, inputs, given, sums, is_first),
                            2 => multiply::<S, 2>(simd, inputs, given, sums, is_first),
                            _ => multiply::<S, 3>(simd, inputs, given, sums, is_first),
                        }
                    }
                }
            }
            is_first = false;
        }

        let ([channels, outputs], area) = (form.channels(), y.kernel * x.kernel);
        for (index, block) in own[0].clone().enumerate() {
            let count = lanes.min(channels - block * lanes);
            for (column, top) in own[1].clone().map(|block| block * lanes).enumerate() {
                self.move_back(
                    simd,
                    &sums[(index * form.remainders() * SIDE + column) * lanes..],
                    count,
                    taps,
                );
                let at = ((part * form.given[1] + group * outputs + top) * channels + block * lanes) * area;
                write_rows(
                    simd,
                    &task.outputs[0],
                    [at, channels * area],
                    taps,
                    lanes,
                    [outputs - top, count * area],
                );
            }
        }
    }
}

/// Applies a transform down and then across, and stores each point in its slot.
#[inline(always)]
fn transform<S: Simd>(
    simd: S,
    slots: &mut [f32],
    pixel: impl Fn(usize, usize) -> S::f32s,
    along: impl Fn(usize, [S::f32s; POINTS]) -> [S::f32s; POINTS],
) {
    let (mut rows, slot) = ([[splat(simd, 0.0); POINTS]; POINTS], self::slots()[0]);
    for x in 0..POINTS {
        let column = [pixel(0, x), pixel(1, x), pixel(2, x), pixel(3, x), pixel(4, x), pixel(5, x)];
        rows.iter_mut().zip(along(0, column)).for_each(|(row, value)| row[x] = value);
    }
    for (y, row) in rows.into_iter().enumerate() {
        for (x, value) in along(1, row).into_iter().enumerate() {
            store::<S>(value, slots, (y * POINTS + x) * slot);
        }
    }
}

impl Products {
    /// A slot gets `[block][remainder][tile][lane]`.
    #[inline(always)]
    fn move_inputs<S: Simd>(
        &self,
        simd: S,
        image: &[f32],
        group: usize,
        blocks: &Range<usize>,
        tiles: &[Tile],
        slots: &mut [f32],
    ) {
        let (Form { op, lines: [down, across], input: [_, _, height, width], .. }, lanes) =
            (self.form, S::f32s::LEN);
        for (index, block) in blocks.clone().enumerate() {
            for (place, tile) in tiles.iter().enumerate() {
                let plane = &image
                    [((tile.n * op.groups + group) * self.blocks[0] + block) * height * width * lanes..];
                for remainder in 0..self.form.remainders() {
                    let top = tile.y * down.stride + remainder / across.remainders();
                    let left = tile.x * across.stride + remainder % across.remainders();
                    transform(
                        simd,
                        &mut slots[((index * self.form.remainders() + remainder) * TILES + place) * lanes..],
                        #[inline(always)]
                        |y, x| match (top + y * down.stride, left + x * across.stride) {
                            (y, x) if y < height && x < width => load(simd, plane, (y * width + x) * lanes),
                            _ => splat(simd, 0.0),
                        },
                        #[inline(always)]
                        |_, pixels| evaluate(simd, pixels),
                    );
                }
            }
        }
    }

    /// A slot gets `[block][tile][lane]`.
    #[inline(always)]
    fn move_given<S: Simd>(
        &self,
        simd: S,
        given: &[f32],
        group: usize,
        blocks: &Range<usize>,
        tiles: &[Tile],
        slots: &mut [f32],
    ) {
        let (Form { op, lines, given: [_, _, height, width], .. }, lanes) = (self.form, S::f32s::LEN);
        let sides = lines.map(Line::outputs);
        for (index, block) in blocks.clone().enumerate() {
            for (place, tile) in tiles.iter().enumerate() {
                let plane = (tile.n * op.groups + group) * self.blocks[1] + block;
                let corner = &given[((plane * height + tile.y) * width + tile.x) * lanes..];
                let (rows, columns) = (sides[0].min(tile.end - tile.y), sides[1].min(width - tile.x));
                transform(
                    simd,
                    &mut slots[(index * TILES + place) * lanes..],
                    #[inline(always)]
                    |y, x| {
                        if y < rows && x < columns {
                            load(simd, corner, (y * width + x) * lanes)
                        } else {
                            splat(simd, 0.0)
                        }
                    },
                    #[inline(always)]
                    |axis, pixels| extend(simd, pixels, sides[axis]),
                );
            }
        }
    }

    /// From the sums of one block of inputs and one of outputs, to `[input channel][tap][lane]`.
    #[inline(always)]
    fn move_back<S: Simd>(&self, simd: S, sums: &[f32], channels: usize, taps: &mut [f32]) {
        let ([y, x], lanes, slot, zero) = (self.form.lines, S::f32s::LEN, slots()[1], splat(simd, 0.0));
        for remainder in 0..self.form.remainders() {
            let (down, across) = (remainder / x.remainders(), remainder % x.remainders());
            // The sums at the points where the weights are zero have not been written.
            let live = [
                POINTS - usize::from(y.is_zero(POINTS - 1, down)),
                POINTS - usize::from(x.is_zero(POINTS - 1, across)),
            ];
            for channel in 0..channels {
                let (sums, mut rows) = (&sums[(remainder * lanes + channel) * SIDE..], [[zero; POINTS]; 4]);
                for column in 0..live[1] {
                    let mut points = [zero; POINTS];
                    for (row, point) in points.iter_mut().enumerate() {
                        *point = if row < live[0] {
                            load(simd, sums, (row * POINTS + column) * slot)
                        } else {
                            zero
                        };
                    }
                    rows.iter_mut()
                        .zip(weigh(simd, points, y.taps(0)))
                        .for_each(|(row, tap)| row[column] = tap);
                }
                for (row, points) in rows.into_iter().enumerate().take(y.taps(down)) {
                    for (column, tap) in
                        weigh(simd, points, x.taps(0)).into_iter().enumerate().take(x.taps(across))
                    {
                        let at = (channel * y.kernel + row * y.stride + down) * x.kernel
                            + column * x.stride
                            + across;
                        store::<S>(tap, taps, at * lanes);
                    }
                }
            }
        }
    }
}

/// One block of inputs by some of outputs, at one point. The sums have a row of [`SIDE`] for each input channel.
#[inline(always)]
fn multiply<S: Simd, const VECTORS: usize>(
    simd: S,
    inputs: &[f32],
    given: &[f32],
    sums: &mut [f32],
    is_first: bool,
) {
    let lanes = S::f32s::LEN;
    let given = &given[..VECTORS * TILES * lanes];
    for top in (0..lanes).step_by(ROWS) {
        let (mut tile, sums) = (
            [[splat(simd, 0.0); VECTORS]; ROWS],
            &mut sums[top * SIDE..][..(ROWS - 1) * SIDE + VECTORS * lanes],
        );
        for (place, channels) in (0..TILES).zip(inputs.chunks_exact(lanes)) {
            let mut vectors = [splat(simd, 0.0); VECTORS];
            for (index, vector) in vectors.iter_mut().enumerate() {
                *vector = load(simd, given, (index * TILES + place) * lanes);
            }
            for (row, &channel) in tile.iter_mut().zip(&channels[top..top + ROWS]) {
                for (sum, vector) in row.iter_mut().zip(vectors) {
                    *sum = vector.mul_add(splat(simd, channel), *sum);
                }
            }
        }
        for (row, vectors) in tile.into_iter().enumerate() {
            for (index, sum) in vectors.into_iter().enumerate() {
                let at = row * SIDE + index * lanes;
                store::<S>(if is_first { sum } else { sum + load(simd, sums, at) }, sums, at);
            }
        }
    }
}
