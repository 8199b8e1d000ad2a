//! Scaled dot-product attention. A task copies the keys and the values of one head, and takes a few queries at a time through both
//! products, so that their scores never leave the cache.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::gemm::panel_width;
use super::gemm::tile::{HEIGHT, Matrix, Tile, tiles};
use super::kernel::{Kernel, Machine, Step, Task, part_of, run_of};
use super::rows::exponentials;
use super::vector::{LINE, MAX_LANES, load, load_or_zero, odd_lines, prefetch_run, splat, store, transpose};
use crate::op::fused::Attention;

/// The queries that go through together.
const QUERIES: usize = 2 * HEIGHT;
/// More words of keys and values than this leave the second cache. More queries then go through together, and take them in
/// blocks that fit the first.
const CACHED_WORDS: usize = 128 << 10;
const MOST_QUERIES: usize = 8 * HEIGHT;
const BLOCK: usize = 128;
/// The multiply-adds that are worth a task.
const LEAST_WORK: usize = 1 << 19;
const ZEROS: [f32; 4 * MAX_LANES] = [0.0; 4 * MAX_LANES];

struct Heads {
    op: Attention,
    /// Of a panel of keys, and of one of the values' channels.
    widths: [usize; 2],
    /// The queries that go through together, and the greatest depth of a block.
    queries: usize,
    block: usize,
    /// The matrices in a task.
    run: usize,
    /// Runs of matrices, and bands of queries.
    grid: [usize; 2],
}

pub(super) fn step(op: Attention, machine: Machine) -> Step {
    let ([queries, depth], [keys, value_depth]) = (op.sides(0), op.sides(2));
    let run = (LEAST_WORK / (queries * keys * (depth + value_depth))).max(1);
    let runs = op.matrices().div_ceil(run);
    // Each band copies the keys and the values again.
    let bands = machine.parts(runs, queries / 48).max(queries.div_ceil(1024));
    let widths = [keys, value_depth].map(|columns| panel_width(columns, machine.lanes));
    let (queries, block) = if keys * (depth + value_depth) > CACHED_WORDS {
        (MOST_QUERIES, BLOCK)
    } else {
        (QUERIES, usize::MAX)
    };
    machine.step(Heads { op, widths, queries, block, run, grid: [runs, bands] })
}

/// One matrix of an input.
#[derive(Clone, Copy)]
struct Operand<'a> {
    values: &'a [f32],
    row: usize,
    column: usize,
    sides: [usize; 2],
}

impl Operand<'_> {
    /// A vector of a row, from this column on. What lies past the row's end is arbitrary.
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, row: usize, column: usize) -> S::f32s {
        let start = row * self.row + column * self.column;
        match self.column {
            0 => splat(simd, self.values[start]),
            1 => load_or_zero(simd, self.values, start),
            step => {
                let mut vector = [0.0; MAX_LANES];
                for (lane, value) in
                    vector.iter_mut().take(self.sides[1] - column).take(S::f32s::LEN).enumerate()
                {
                    *value = self.values[start + lane * step];
                }
                load(simd, &vector, 0)
            }
        }
    }

    fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, sides: [self.sides[1], self.sides[0]], ..self }
    }

    /// Copies it as `[panel][row][column]`, with the rows filled up to a multiple of [`MAX_LANES`].
    #[inline(always)]
    fn pack<S: Simd>(&self, simd: S, width: usize, panels: &mut [f32]) {
        let ([rows, columns], lanes) = (self.sides, S::f32s::LEN);
        let words = rows.next_multiple_of(MAX_LANES) * width;
        if self.row != 1 || self.column == 1 {
            for row in 0..rows {
                prefetch_run(self.values.as_ptr(), (row + 8) * self.row, columns);
                for (left, panel) in (0..columns).step_by(width).zip(panels.chunks_exact_mut(words)) {
                    for at in (0..width.min(columns - left)).step_by(lanes) {
                        store::<S>(self.load(simd, row, left + at), panel, row * width + at);
                    }
                }
            }
            return;
        }
        for left in (0..columns).step_by(lanes) {
            let panel = &mut panels[left / width * words + left % width..];
            for ahead in left + lanes..columns.min(left + 2 * lanes) {
                prefetch_run(self.values.as_ptr(), ahead * self.column, rows);
            }
            for top in (0..rows).step_by(lanes) {
                let mut square = [splat(simd, 0.0); MAX_LANES];
                for (lane, vector) in square[..lanes].iter_mut().enumerate() {
                    *vector =
                        load_or_zero(simd, self.values, (left + lane).min(columns - 1) * self.column + top);
                }
                for (row, &vector) in transpose(simd, square)[..lanes].iter().enumerate() {
                    store::<S>(vector, panel, (top + row) * width);
                }
            }
        }
    }
}

/// Fills `sums` with `a` times a matrix of these sides that has been [packed](Operand::pack). If the `longest` block of
/// depth has a limit, each block is fetched during the one before.
#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    (a, rows): (Matrix<'_>, usize),
    (panels, [depth, columns], width): (&[f32], [usize; 2], usize),
    (sums, pitch): (&mut [f32], usize),
    longest: usize,
) {
    let (words, block) = (depth.next_multiple_of(MAX_LANES) * width, depth.div_ceil(depth.div_ceil(longest)));
    let (lines, fetched) = Tile::share_of(block * width, rows.div_ceil(HEIGHT), block);
    for (left, panel) in (0..columns).step_by(width).zip(panels.chunks_exact(words)) {
        let vectors = width.min(columns - left).div_ceil(S::f32s::LEN);
        for first in (0..depth).step_by(block) {
            let (values, depth) = (&panel[first * width..], block.min(depth - first));
            let (a, b) = (Matrix { values: &a.values[first..], ..a }, Matrix { values, pitch: width });
            let mut ahead = match longest {
                usize::MAX => Tile::NOTHING_AHEAD,
                _ => (values.as_ptr().wrapping_add(depth * width), lines),
            };
            for (top, rows) in tiles(rows) {
                let tile = Tile { a: a.below(top), b, rows, depth, vectors, ahead };
                tile.sum(simd, (first == 0).then_some(&ZEROS), &mut sums[top * pitch + left..], pitch);
                ahead.0 = ahead.0.wrapping_add(fetched);
            }
        }
    }
}

impl Heads {
    /// The words of the keys' and the values' panels, and of a row of the queries, the scores and the results.
    fn rooms(&self) -> [usize; 5] {
        let ([keys, depth], value_depth) = (self.op.sides(1), self.op.sides(2)[1]);
        let packed = |rows: usize, columns: usize, width| {
            rows.next_multiple_of(MAX_LANES) * columns.next_multiple_of(width)
        };
        [
            packed(depth, keys, self.widths[0]),
            packed(keys, value_depth, self.widths[1]),
            depth.next_multiple_of(LINE),
            odd_lines(keys),
            value_depth.next_multiple_of(LINE),
        ]
    }

    #[inline(always)]
    fn attend<S: Simd>(&self, simd: S, task: &mut Task<'_>, matrix: usize, band: Range<usize>) {
        let (op, lanes, inputs) = (&self.op, S::f32s::LEN, task.inputs);
        let ([keys, depth], value_depth) = (op.sides(1), op.sides(2)[1]);
        let operand = |input: usize| {
            let steps = op.inputs[input];
            let values = &inputs[input][op.start(steps, matrix)..];
            Operand { values, row: steps.row as usize, column: steps.column as usize, sides: op.sides(input) }
        };
        let [key_words, value_words, query_pitch, score_pitch, result_pitch] = self.rooms();
        let (key_panels, rest) = task.scratch.split_at_mut(key_words);
        let (value_panels, rest) = rest.split_at_mut(value_words);
        let (queries, rest) = rest.split_at_mut(self.queries * query_pitch);
        let (scores, results) = rest.split_at_mut(self.queries * score_pitch);
        operand(1).transposed().pack(simd, self.widths[0], key_panels);
        operand(2).pack(simd, self.widths[1], value_panels);
        let (asked, start) = (operand(0), op.start(op.output, matrix));
        let masks = [3, 4].map(|input| (input < inputs.len()).then(|| operand(input)));

        let parts = band.len().div_ceil(self.queries);
        for part in 0..parts {
            let rows = part_of(part, parts, band.len());
            let rows = band.start + rows.start..band.start + rows.end;
            for (row, line) in rows.clone().zip(queries.chunks_exact_mut(query_pitch)) {
                prefetch_run(asked.values.as_ptr(), (row + self.queries) * asked.row, depth);
                task.outputs[0].prefetch(start + row * op.output.row as usize, value_depth);
                for at in (0..depth).step_by(lanes) {
                    store::<S>(asked.load(simd, row, at) * op.scale, line, at);
                }
            }
            let a = (Matrix { values: queries, pitch: query_pitch }, rows.len());
            multiply(simd, a, (key_panels, [depth, keys], self.widths[0]), (scores, score_pitch), self.block);

            let mut factors = [0.0; MOST_QUERIES];
            let width = keys.next_multiple_of(lanes);
            for (row, line) in rows.clone().zip(scores.chunks_exact_mut(score_pitch)) {
                for (mask, input) in masks.iter().flatten().zip(3..) {
                    let fills = op.fills && input + 1 == inputs.len();
                    for at in (0..keys).step_by(lanes) {
                        let (score, mask) = (load(simd, line, at), mask.load(simd, row, at));
                        store::<S>(
                            if fills { mask.simd_eq(0.0).select(score, mask) } else { score + mask },
                            line,
                            at,
                        );
                    }
                }
                line[keys..width].fill(f32::NEG_INFINITY);
            }
            for (factor, line) in factors[..rows.len()].iter_mut().zip(scores.chunks_exact_mut(score_pitch)) {
                *factor = exponentials::<S, false>(simd, &mut line[..width], op.undefined);
            }

            let a = (Matrix { values: scores, pitch: score_pitch }, rows.len());
            multiply(
                simd,
                a,
                (value_panels, [keys, value_depth], self.widths[1]),
                (results, result_pitch),
                self.block,
            );
            for ((row, line), factor) in rows.zip(results.chunks_exact(result_pitch)).zip(factors) {
                for at in (0..value_depth).step_by(lanes) {
                    let place = start + row * op.output.row as usize + at;
                    task.outputs[0].store::<S>(place, load(simd, line, at) * factor, value_depth - at);
                }
            }
        }
    }
}

// SAFETY: each task writes all channels of one band of queries in one run of matrices. `Attention::output_shape` saw that the
// output's steps give each of those a place of its own, and leave none out.
unsafe impl Kernel for Heads {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        let [keys, values, rows @ ..] = self.rooms();
        keys + values + self.queries * rows.iter().sum::<usize>()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, mut task: Task<'_>) {
        let [run, band] = task.position(self.grid);
        for matrix in run_of(run, self.run, self.op.matrices()) {
            self.attend(simd, &mut task, matrix, part_of(band, self.grid[1], self.op.queries as usize));
        }
    }
}
