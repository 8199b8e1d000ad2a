//! Correlation, with vectors along x.
//!
//! Output rows one vertical step apart meet the same row of the second input, at neighbouring shifts.
//! Call such rows a *chain*, and each row of the second input that the chain meets a *line*: row `m` of
//! the chain meets line `m + v` at shift `v`. A task walks down the lines of one chain, within a strip
//! of columns. It packs each line once, keeps the chain's rows of the first input packed in a ring, and
//! multiplies in register tiles of three rows by several horizontal shifts.
//!
//! A kernel's taps are packed as extra depth, so the tile knows nothing of them, nor of strides or padding.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, has_32_registers, part_of, run_of};
use super::row::Row;
use super::vector::{load, prefetch_run, splat, store};
use crate::op::correlation::Geometry;

/// The output rows in a register tile.
const ROWS: usize = 3;
/// Depth multiplied at a time, so that a tile's operands stay in the first cache for its other shifts.
const DEPTH: usize = 64;
/// The ring's size, in words, where a strip of one vector allows: a part of any second cache.
const RING_WORDS: usize = 96 << 10;
/// The widest strip. Its sums stay in the first cache until they are written.
const MAX_STRIP: usize = 256;
/// How far ahead of packing the inputs are prefetched.
const CHANNELS_AHEAD: usize = 8;

struct Correlation {
    geometry: Geometry,
    depth: usize,
    /// The horizontal shifts in a register tile, and all of them rounded up to whole tiles.
    tile_shifts: usize,
    shifts: usize,
    strip: usize,
    /// In a packed line: the words from one horizontal shift to the next, and from one depth to the next.
    /// Shifts overlap, unless a stride or a long step gives each its own copy of the strip.
    shift_pitch: usize,
    line_pitch: usize,
    overlapping: bool,
    /// The rows in the ring.
    slots: usize,
    /// Images, chains, parts of a chain's lines, and strips.
    grid: [usize; 4],
}

pub(super) fn step(geometry: Geometry, machine: Machine) -> Step {
    let Geometry { batch, channels, y, x, .. } = geometry;
    let lanes = machine.lanes;
    let depth = channels.saturating_mul(y.kernel).saturating_mul(x.kernel);
    let widths: &[usize] = if has_32_registers(lanes) { &[9, 7, 3] } else { &[3] };
    // A tile of 3 takes as long as 4 would, since it waits for its loads.
    let tile_shifts = widths.iter().copied().min_by_key(|&width| x.shifts.div_ceil(width) * width.max(4));
    let tile_shifts = tile_shifts.unwrap_or(3);
    let shifts = x.shifts.next_multiple_of(tile_shifts);

    let chains = if y.stride == 1 { y.step.min(y.out) } else { y.out };
    let rows = y.out.div_ceil(chains);
    let slots = y.shifts.min(rows);
    let widest = (RING_WORDS / slots / depth).clamp(lanes, MAX_STRIP) / lanes * lanes;
    let strips = x.out.div_ceil(widest);
    let strip = x.out.div_ceil(strips).next_multiple_of(lanes);
    let overlapping = x.stride == 1 && x.step <= strip;
    let shift_pitch = if overlapping { x.step } else { strip };
    let line_pitch = (strip + (shifts - 1) * shift_pitch).next_multiple_of(lanes);
    // Each part fills the ring anew.
    let parts = machine.parts(batch * chains * strips, rows / slots.max(4));
    let grid = [batch, chains, parts, x.out.div_ceil(strip)];
    machine.step(Correlation {
        geometry,
        depth,
        tile_shifts,
        shifts,
        strip,
        shift_pitch,
        line_pitch,
        overlapping,
        slots,
        grid,
    })
}

// SAFETY: an output row belongs to one chain, and at each vertical shift it meets one line. Each task
// writes all horizontal shifts of every row that meets its lines, within its strip; those cover the output.
unsafe impl Kernel for Correlation {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        let packed = self.depth.saturating_mul(self.slots * self.strip + self.line_pitch);
        packed.saturating_add(ROWS * self.shifts * self.strip)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        match self.tile_shifts {
            9 if has_32_registers(S::f32s::LEN) => self.walk::<S, 9>(simd, task),
            7 if has_32_registers(S::f32s::LEN) => self.walk::<S, 7>(simd, task),
            _ => self.walk::<S, 3>(simd, task),
        }
    }
}

impl Correlation {
    #[inline(always)]
    fn walk<S: Simd, const SHIFTS: usize>(&self, simd: S, task: Task<'_>) {
        let Geometry { channels, y, x, scale, .. } = self.geometry;
        let [n, chain, part, strip] = task.position(self.grid);
        let (chains, columns) = (self.grid[1], run_of(strip, self.strip, x.out));
        let rows = (y.out - chain).div_ceil(chains);
        let image = n * channels * y.size * x.size..;
        let (first, second) = (&task.inputs[0][image.clone()], &task.inputs[1][image]);
        let slot_words = self.depth * self.strip;
        let (ring, rest) = task.scratch.split_at_mut(self.slots * slot_words);
        let (packed_line, sums) = rest.split_at_mut(self.depth * self.line_pitch);
        let left = x.origin + (columns.start * x.stride) as isize;
        let top = |m: usize| y.origin + ((chain + m * chains) * y.stride) as isize;
        let output = |m: usize, line: usize, u: usize| {
            (((n * y.shifts + line - m) * x.shifts + u) * y.out + chain + m * chains) * x.out + columns.start
        };

        let mut in_ring = 0;
        for line in part_of(part, self.grid[2], rows + y.shifts - 1) {
            if (task.should_stop)() {
                return;
            }
            let meeting = (line + 1).saturating_sub(y.shifts)..rows.min(line + 1);
            let line_top = top(0) + y.first_shift() + (line * y.step) as isize;
            let padding =
                line_top >= y.size as isize || line_top + (((y.kernel - 1) * y.dilation) as isize) < 0;
            if padding {
                sums[..ROWS * self.shifts * self.strip].fill(0.0);
            } else {
                self.pack_line(simd, second, [line_top, left + x.first_shift()], packed_line);
                for m in in_ring.max(meeting.start)..meeting.end {
                    self.pack_row(simd, first, [top(m), left], &mut ring[m % self.slots * slot_words..]);
                }
                in_ring = meeting.end;
            }

            let mut m = meeting.start;
            while m < meeting.end {
                let count = if meeting.end - m >= ROWS { ROWS } else { 1 };
                let row = |r: usize| &ring[(m + r) % self.slots * slot_words..][..slot_words];
                match count {
                    _ if padding => {}
                    ROWS => self.multiply::<S, ROWS, SHIFTS>(
                        simd,
                        [row(0), row(1), row(2)],
                        packed_line,
                        sums,
                        columns.len(),
                    ),
                    _ => self.multiply::<S, 1, SHIFTS>(simd, [row(0)], packed_line, sums, columns.len()),
                }
                for r in 0..count {
                    for u in 0..x.shifts {
                        // The same shift of the row that this one is followed by, a tile later.
                        if m + r + ROWS < meeting.end {
                            task.outputs[0].prefetch(output(m + r + ROWS, line, u), columns.len());
                        }
                        let start = output(m + r, line, u);
                        let sums = &sums[(r * self.shifts + u) * self.strip..];
                        for at in (0..columns.len()).step_by(S::f32s::LEN) {
                            task.outputs[0].store::<S>(
                                start + at,
                                load(simd, sums, at) * scale,
                                columns.len() - at,
                            );
                        }
                    }
                }
                m += count;
            }
        }
    }

    /// Calls `pack(depth, row, x)` for each tap and channel of a window whose first tap is at `[top, left]`.
    #[inline(always)]
    fn for_each_depth(
        &self,
        image: &[f32],
        [top, left]: [isize; 2],
        words: usize,
        mut pack: impl FnMut(usize, Row<'_>, isize),
    ) {
        let Geometry { channels, y, x, .. } = self.geometry;
        let ahead = CHANNELS_AHEAD * y.size * x.size;
        for tap in 0..y.kernel * x.kernel {
            let row = usize::try_from(top + (tap / x.kernel * y.dilation) as isize)
                .ok()
                .filter(|&row| row < y.size);
            let left = left + (tap % x.kernel * x.dilation) as isize;
            for c in 0..channels {
                let pixels = row.map_or(0..0, |row| run_of(c * y.size + row, x.size, usize::MAX));
                prefetch_run(image.as_ptr(), (pixels.start + ahead).wrapping_add_signed(left), words);
                pack(tap * channels + c, Row { image, pixels, stride: x.stride }, left);
            }
        }
    }

    /// Packs a row of the first input as `[vector][depth][lane]`.
    #[inline(always)]
    fn pack_row<S: Simd>(&self, simd: S, image: &[f32], corner: [isize; 2], packed: &mut [f32]) {
        self.for_each_depth(
            image,
            corner,
            self.strip,
            #[inline(always)]
            |k, row, left| {
                for at in (0..self.strip).step_by(S::f32s::LEN) {
                    store::<S>(row.load(simd, left, at), packed, at * self.depth + k * S::f32s::LEN);
                }
            },
        );
    }

    /// Packs a row of the second input as `[depth][column]`.
    #[inline(always)]
    fn pack_line<S: Simd>(&self, simd: S, image: &[f32], corner: [isize; 2], packed: &mut [f32]) {
        let (copies, length) =
            if self.overlapping { (1, self.line_pitch) } else { (self.shifts, self.strip) };
        self.for_each_depth(
            image,
            corner,
            length,
            #[inline(always)]
            |k, row, left| {
                for copy in 0..copies {
                    let left = left + (copy * self.geometry.x.step) as isize;
                    for at in (0..length).step_by(S::f32s::LEN) {
                        store::<S>(
                            row.load(simd, left, at),
                            packed,
                            k * self.line_pitch + copy * length + at,
                        );
                    }
                }
            },
        );
    }

    /// Fills `sums[row][shift][column]`.
    #[inline(always)]
    fn multiply<S: Simd, const R: usize, const SHIFTS: usize>(
        &self,
        simd: S,
        rows: [&[f32]; R],
        line: &[f32],
        sums: &mut [f32],
        columns: usize,
    ) {
        let lanes = S::f32s::LEN;
        for column in (0..columns).step_by(lanes) {
            for first in (0..self.depth).step_by(DEPTH) {
                let depth = DEPTH.min(self.depth - first);
                let rows = rows.map(|row| &row[column * self.depth + first * lanes..][..depth * lanes]);
                for shift in (0..self.shifts).step_by(SHIFTS) {
                    let line = &line[first * self.line_pitch + shift * self.shift_pitch + column..];
                    let tile = self.tile::<S, R, SHIFTS>(simd, rows, line, depth);
                    for (r, vectors) in tile.iter().enumerate() {
                        for (u, &vector) in vectors.iter().enumerate() {
                            let at = (r * self.shifts + shift + u) * self.strip + column;
                            store::<S>(
                                if first == 0 { vector } else { vector + load(simd, sums, at) },
                                sums,
                                at,
                            );
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const R: usize, const SHIFTS: usize>(
        &self,
        simd: S,
        rows: [&[f32]; R],
        line: &[f32],
        depth: usize,
    ) -> [[S::f32s; SHIFTS]; R] {
        let lanes = S::f32s::LEN;
        assert!(rows.iter().all(|row| depth * lanes <= row.len()));
        assert!((depth - 1) * self.line_pitch + (SHIFTS - 1) * self.shift_pitch + lanes <= line.len());
        let mut tile = [[splat(simd, 0.0); SHIFTS]; R];
        for k in 0..depth {
            let mut firsts = [splat(simd, 0.0); R];
            for (first, row) in firsts.iter_mut().zip(rows) {
                // SAFETY: `k` is below `depth`, so the first assertion covers this vector.
                *first = S::f32s::from_slice(simd, unsafe { row.get_unchecked(k * lanes..(k + 1) * lanes) });
            }
            for u in 0..SHIFTS {
                let at = k * self.line_pitch + u * self.shift_pitch;
                // SAFETY: the second assertion covers the last of these vectors.
                let second = S::f32s::from_slice(simd, unsafe { line.get_unchecked(at..at + lanes) });
                for (sums, first) in tile.iter_mut().zip(firsts) {
                    sums[u] = first.mul_add(second, sums[u]);
                }
            }
        }
        tile
    }
}
