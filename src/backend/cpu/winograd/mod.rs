//! Convolution in [Winograd's form](crate::op::winograd), with vectors along the channels.
//!
//! A task takes a run of tiles through all three stages, so that nothing but the input and the output leaves the
//! cache. Planes are transposed on the way in and out, a vector of channels at a time; between those, the
//! transforms need no shuffles, whatever the stride and the tile's size.
//!

mod lean;
pub(super) mod method;
mod pixels;
mod product;
mod transform;
mod upcoming;
pub(super) mod weights;

use std::ops::Range;

use fearless_simd::prelude::*;

use super::finish::{Share, finish};
use super::kernel::{Kernel, Machine, Step, Task, part_of, run_of};
use super::row::Row;
use super::vector::{LINE, MAX_LANES, load, odd_lines, prefetch_run, splat, store, transpose};
use crate::op::conv::Gemm;
use crate::op::winograd::Winograd;
use crate::op::winograd_line::POINTS;
use lean::Blend;
use product::{Coming, Product, VECTORS};
use transform::{Strided, evaluate, interpolate};
use upcoming::Upcoming;

struct Convolve {
    form: Winograd,
    has_channels_last: bool,
    /// Whether a task fetches its [`Upcoming`] pixels.
    looks_ahead: bool,
    /// The blocks of channels in one remainder.
    blocks: usize,
    /// For each point, the blocks of depth whose weights are not all zero.
    live: Vec<Vec<usize>>,
    /// There are none if the weights are stored at the points.
    blends: Vec<Blend>,
    /// The points that a panel goes through together: a row of them if the weights are lean, and otherwise one.
    together: usize,
    /// A group's panels of weights at one point, and the words of each.
    panels: usize,
    panel_words: usize,
    /// The words of a block in a slot, and of a slot.
    pitch: usize,
    slot: usize,
    /// The words of the patch, and of the planes that outputs pass through.
    patch: usize,
    /// Images, groups, runs of tiles, and parts of the panels.
    grid: [usize; 4],
}

pub(super) fn step(form: Winograd, lean: bool, has_channels_last: bool, machine: Machine) -> Step {
    let (gemm, lanes, [rows, columns]) = (form.gemm, machine.lanes, form.tiles());
    let (blocks, panels) = (gemm.group_channels.div_ceil(lanes), gemm.results().div_ceil(VECTORS * lanes));
    let (depth, images, unit) =
        (form.remainders() * blocks, gemm.batch * gemm.op.groups, product::unit(lanes));
    let mut runs = (rows * columns).div_ceil(method::longest_run(&form, lean, has_channels_last));
    if runs > machine.threads {
        runs = runs.next_multiple_of(machine.threads);
    }
    // Each run reads the weights again, and each part transforms the inputs again. The one that costs less is shared out first.
    let (shares, most_runs) = ((machine.threads / images).max(1), (rows * columns).div_ceil(2 * unit));
    let most_parts =
        if 2 * rows * columns > gemm.results() { shares / most_runs } else { panels.div_ceil(2) };
    let runs = runs.max(shares / most_parts.clamp(1, panels)).min(most_runs);
    let parts = (shares / runs).clamp(1, panels);
    let run = (rows * columns).div_ceil(unit).div_ceil(runs) * unit;
    let pitch = odd_lines(run * lanes);
    let slot = odd_lines(depth.max(VECTORS * panels.div_ceil(parts)) * pitch);
    let patch = form.y.reach(1) * form.x.reach(run.min(columns)).next_multiple_of(lanes) * lanes + MAX_LANES;
    let terms = method::terms(&form);
    let live = (terms.chunks(form.remainders()))
        .map(|terms| (0..depth).filter(|block| !terms[block / blocks].is_empty()).collect())
        .collect();
    let grid = [gemm.batch, gemm.op.groups, runs, parts];
    machine.step(Convolve {
        form,
        has_channels_last,
        looks_ahead: has_channels_last && gemm.op.groups * parts == 1 && method::is_large(&form),
        blocks,
        live,
        blends: if lean { lean::blends(&form) } else { Vec::new() },
        together: if lean { form.x.points() } else { 1 },
        panels,
        panel_words: depth * lanes * VECTORS * lanes,
        pitch,
        slot,
        patch: patch.next_multiple_of(LINE),
        grid,
    })
}

/// The part of a task's run that lies in one row of tiles.
struct Segment {
    n: usize,
    group: usize,
    row: usize,
    columns: Range<usize>,
    /// Its first tile's place in the run.
    first: usize,
}

// SAFETY: an output is one result at one point of the grid, which lies in one tile. Each task writes one part of a
// group's results in one run of tiles, and those cover all pairs.
unsafe impl Kernel for Convolve {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        2 * self.patch
            + self.together * (self.panel_words + LINE + self.slot)
            + self.form.points() * self.slot
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, mut task: Task<'_>) {
        let (form, lanes, [rows, columns]) = (&self.form, S::f32s::LEN, self.form.tiles());
        let [n, group, run, part] = task.position(self.grid);
        let unit = product::unit(lanes);
        let share = part_of(run, self.grid[2], (rows * columns).div_ceil(unit));
        let tiles = share.start * unit..(share.end * unit).min(rows * columns);
        let panels = part_of(part, self.grid[3], self.panels);
        let segments = (tiles.start / columns..tiles.end.div_ceil(columns)).map(|row| {
            let (start, end) = (tiles.start.max(row * columns), tiles.end.min((row + 1) * columns));
            Segment {
                n,
                group,
                row,
                columns: start - row * columns..end - row * columns,
                first: start - tiles.start,
            }
        });
        let (patch, rest) = std::mem::take(&mut task.scratch).split_at_mut(self.patch);
        let (planes, rest) = rest.split_at_mut(self.patch);
        let (blended, slots) = rest.split_at_mut(self.together * (self.panel_words + LINE));
        let has_channels_last = cfg!(feature = "onnx") && self.has_channels_last;

        for block in 0..self.blocks {
            for segment in segments.clone() {
                match has_channels_last {
                    true => self.read_pixels(simd, task.inputs[0], &segment, block, patch),
                    false => self.read_patch(simd, task.inputs[0], &segment, block, patch),
                }
                let slots = &mut slots[self.together * self.slot + block * self.pitch..];
                self.transform_inputs(simd, patch, &segment, slots);
            }
        }

        let mut upcoming = Upcoming::NOTHING;
        if has_channels_last && self.looks_ahead {
            let fetches = form.points() * panels.len() * tiles.len().div_ceil(product::height(lanes));
            upcoming = Upcoming::stores(form, &task, segments.clone(), fetches);
        }
        self.multiply(
            simd,
            task.inputs[1],
            (group, panels.clone(), tiles.len()),
            blended,
            slots,
            &mut upcoming,
        );

        let results = panels.start * VECTORS * lanes..(panels.end * VECTORS * lanes).min(form.gemm.results());
        for (block, first) in results.clone().step_by(lanes).enumerate() {
            for segment in segments.clone() {
                self.transform_sums(simd, &mut slots[block * self.pitch..], &segment, patch);
                let results = first..(first + lanes).min(results.end);
                match has_channels_last {
                    true => self.write_pixels(simd, &task, &segment, results, patch),
                    false => self.write_patch(simd, &task, &segment, results, patch, planes),
                }
            }
        }
    }
}

impl Convolve {
    /// From the inputs of so many tiles at all points to their sums.
    #[inline(always)]
    fn multiply<S: Simd>(
        &self,
        simd: S,
        stored: &[f32],
        (group, panels, tiles): (usize, Range<usize>, usize),
        blended: &mut [f32],
        slots: &mut [f32],
        upcoming: &mut Upcoming,
    ) {
        let (lanes, together, remainders) = (S::f32s::LEN, self.together, self.form.remainders());
        let filled = tiles.next_multiple_of(product::unit(lanes));
        let (words, pitch) = (self.panel_words / remainders, self.panel_words + LINE);
        for (row, live) in self.live.chunks(together).enumerate() {
            let (sums, rest) = slots[row * together * self.slot..].split_at_mut(together * self.slot);
            // Their sums are dropped, but a stale subnormal would slow all the others down.
            for (inputs, blocks) in rest.chunks_exact_mut(self.slot).zip(live).filter(|_| filled > tiles) {
                for block in blocks {
                    inputs[block * self.pitch..][tiles * lanes..filled * lanes].fill(0.0);
                }
            }
            let quads = panels.len() * filled.div_ceil(product::height(lanes)) * lanes / 4;
            let next = &rest[together * self.slot..rest.len().min(2 * together * self.slot)];
            let mut next = Coming::new(next, quads * live.iter().map(Vec::len).sum::<usize>());
            for (index, panel) in panels.clone().enumerate() {
                let taps = || &stored[(group * self.form.gemm.taps() * self.panels + panel) * words..];
                let blends = self.blends.get(row * remainders..(row + 1) * remainders).unwrap_or_default();
                for (remainder, blend) in blends.iter().enumerate() {
                    let points = &mut blended[remainder * words..];
                    blend.apply(simd, taps(), points, [self.panels * words, pitch], words);
                }
                for (point, blocks) in live.iter().enumerate() {
                    let (weights, coming) = if blends.is_empty() {
                        let first =
                            ((group * self.form.points() + row) * self.panels + panel) * self.panel_words;
                        let skipped = if panel + 1 == panels.end { self.panels - panels.len() } else { 0 };
                        let coming =
                            stored.get(first + (1 + skipped) * self.panel_words..).unwrap_or_default();
                        (&stored[first..], &coming[..coming.len().min(self.panel_words)])
                    } else {
                        let Blend { rows, columns, step, .. } = &blends[0];
                        let tap = rows.get(point / columns).map(|(first, _)| first + point % columns * step);
                        let coming =
                            tap.and_then(|tap| taps().get((tap * self.panels + 1) * words..)?.get(..words));
                        (&blended[point * pitch..], coming.unwrap_or_default())
                    };
                    let inputs = &rest[point * self.slot..];
                    let mut product = Product { inputs, blocks, pitch: self.pitch, tiles: filled, next };
                    let sums = &mut sums[point * self.slot + index * VECTORS * self.pitch..];
                    product.multiply(simd, weights, coming, sums, upcoming);
                    next = product.next;
                }
            }
        }
    }

    /// The pixels in a row of a segment's patch. Each is a vector.
    #[inline(always)]
    fn patch_width(&self, segment: &Segment, lanes: usize) -> usize {
        self.form.x.reach(segment.columns.len()).next_multiple_of(lanes)
    }

    /// Copies one block of channels under a segment, with its padding, as `[row][column][lane]`.
    #[inline(always)]
    fn read_patch<S: Simd>(
        &self,
        simd: S,
        image: &[f32],
        segment: &Segment,
        block: usize,
        patch: &mut [f32],
    ) {
        let (Winograd { gemm, y, x }, lanes) = (&self.form, S::f32s::LEN);
        let (width, area) = (self.patch_width(segment, lanes), gemm.y.size * gemm.x.size);
        let channels = lanes.min(gemm.group_channels - block * lanes);
        let plane = (segment.n * gemm.op.groups + segment.group) * gemm.group_channels + block * lanes;
        let left = gemm.x.origin + (segment.columns.start * x.outputs() * x.stride) as isize;
        for (line, patch) in patch.chunks_exact_mut(width * lanes).take(y.reach(1)).enumerate() {
            let row = (segment.row * y.outputs() * y.stride + line).wrapping_add_signed(gemm.y.origin);
            if row >= gemm.y.size {
                patch.fill(0.0);
                continue;
            }
            let start = plane * area + row * gemm.x.size;
            for lane in 0..lanes {
                let at = (start + (lanes + lane) * area).wrapping_add_signed(left);
                prefetch_run(image.as_ptr(), at, width);
            }
            for (column, patch) in (0..).step_by(lanes).zip(patch.chunks_exact_mut(lanes * lanes)) {
                let mut vectors = [splat(simd, 0.0); MAX_LANES];
                let first = left + column as isize;
                if channels == lanes && first >= 0 && first as usize + lanes <= gemm.x.size {
                    let pixels = &image[start + first as usize..][..(lanes - 1) * area + lanes];
                    for (lane, vector) in vectors.iter_mut().take(lanes).enumerate() {
                        // SAFETY: `pixels` has just been cut to end with the last lane's vector.
                        *vector =
                            load(simd, unsafe { pixels.get_unchecked(lane * area..lane * area + lanes) }, 0);
                    }
                } else {
                    let mut edge = [0.0; MAX_LANES * MAX_LANES];
                    for lane in 0..channels {
                        let pixels = start + lane * area..start + lane * area + gemm.x.size;
                        store::<S>(
                            Row { image, pixels, stride: 1 }.load(simd, left, column),
                            &mut edge,
                            lane * lanes,
                        );
                    }
                    for (lane, vector) in vectors.iter_mut().take(lanes).enumerate() {
                        *vector = load(simd, &edge, lane * lanes);
                    }
                }
                for (pixel, vector) in transpose(simd, vectors).into_iter().take(lanes).enumerate() {
                    store::<S>(vector, patch, pixel * lanes);
                }
            }
        }
    }

    /// `slots` starts at the first point's place for the patch's block.
    #[inline(always)]
    fn transform_inputs<S: Simd>(&self, simd: S, patch: &mut [f32], segment: &Segment, slots: &mut [f32]) {
        let (Winograd { y, x, .. }, lanes) = (self.form, S::f32s::LEN);
        let (row_words, tiles) = (self.patch_width(segment, lanes) * lanes, segment.columns.len());
        for down in 0..y.remainders() {
            // Down the columns in place, since neighbouring tiles share some.
            if y.points() > 1 {
                let mut rows = Strided::new(
                    &mut patch[down * row_words..],
                    y.stride * row_words,
                    x.reach(tiles) * lanes,
                );
                for at in (0..rows.length).step_by(lanes) {
                    rows.store::<S>(at, &evaluate(simd, rows.load(simd, at)), POINTS);
                }
            }
            for point in (0..y.points()).filter(|&point| !y.is_zero(point, down)) {
                for across in 0..x.remainders() {
                    let row = &mut patch[(point * y.stride + down) * row_words + across * lanes..];
                    let block = (down * x.remainders() + across) * self.blocks;
                    let slots = &mut slots
                        [point * x.points() * self.slot + block * self.pitch + segment.first * lanes..];
                    let step = x.outputs() * x.stride * lanes;
                    if x.points() == 1 {
                        for tile in 0..tiles {
                            store::<S>(load(simd, row, tile * step), slots, tile * lanes);
                        }
                        continue;
                    }
                    let pixels = Strided::new(row, x.stride * lanes, (tiles - 1) * step + lanes);
                    let mut points = Strided::new(slots, self.slot, tiles * lanes);
                    let count = POINTS - usize::from(x.is_zero(POINTS - 1, across));
                    for tile in 0..tiles {
                        points.store::<S>(
                            tile * lanes,
                            &evaluate(simd, pixels.load(simd, tile * step)),
                            count,
                        );
                    }
                }
            }
        }
    }

    /// From one block of sums to a segment's outputs, as `[row][column][lane]`.
    #[inline(always)]
    fn transform_sums<S: Simd>(&self, simd: S, slots: &mut [f32], segment: &Segment, patch: &mut [f32]) {
        let (Winograd { y, x, .. }, lanes) = (self.form, S::f32s::LEN);
        let (row_words, tiles) = (self.patch_width(segment, lanes) * lanes, segment.columns.len());
        for point in 0..y.points() {
            let slots = &mut slots[point * x.points() * self.slot + segment.first * lanes..];
            let row = &mut patch[point * row_words..];
            if x.points() == 1 {
                row[..tiles * lanes].copy_from_slice(&slots[..tiles * lanes]);
                continue;
            }
            let (points, step) = (Strided::new(slots, self.slot, tiles * lanes), x.outputs() * lanes);
            let mut pixels = Strided::new(row, lanes, (tiles - 1) * step + lanes);
            for tile in 0..tiles {
                let outputs = interpolate(simd, points.load(simd, tile * lanes), x.outputs());
                pixels.store::<S>(tile * step, &outputs, x.outputs());
            }
        }
        if y.points() > 1 {
            let mut rows = Strided::new(patch, row_words, tiles * x.outputs() * lanes);
            for at in (0..rows.length).step_by(lanes) {
                rows.store::<S>(at, &interpolate(simd, rows.load(simd, at), y.outputs()), y.outputs());
            }
        }
    }

    /// Turns one block of a segment's outputs into `planes`, and finishes them.
    #[inline(always)]
    fn write_patch<S: Simd>(
        &self,
        simd: S,
        task: &Task<'_>,
        segment: &Segment,
        results: Range<usize>,
        patch: &[f32],
        planes: &mut [f32],
    ) {
        let (Winograd { gemm: gemm @ Gemm { y: down, x: across, .. }, y, x }, lanes) =
            (&self.form, S::f32s::LEN);
        let columns =
            segment.columns.start * x.outputs()..(segment.columns.end * x.outputs()).min(across.grid);
        let share = Share {
            n: segment.n,
            group: segment.group,
            rows: run_of(segment.row, y.outputs(), down.grid),
            columns,
        };
        let width = self.patch_width(segment, lanes);
        let pitch = share.rows.len() * width;
        for line in 0..share.rows.len() {
            for at in (line * width..line * width + share.columns.len()).step_by(lanes) {
                let (pixels, mut vectors) =
                    (&patch[at * lanes..][..lanes * lanes], [splat(simd, 0.0); MAX_LANES]);
                for (pixel, vector) in vectors.iter_mut().take(lanes).enumerate() {
                    *vector = load(simd, pixels, pixel * lanes);
                }
                for (lane, vector) in transpose(simd, vectors).into_iter().take(lanes).enumerate() {
                    store::<S>(vector, planes, lane * pitch + at);
                }
            }
        }
        finish(simd, gemm, task, &share, results, planes, [pitch, width]);
    }
}
