//! Matrix products, with vectors along the columns: those of a graph, its linear layers, and its convolutions whose channels are last.
//!
//! A task has a band of rows and some *panels* of columns, each as wide as a [tile](tile). It takes the depth in blocks, and sweeps
//! its rows over each panel's block while it fetches the next.

pub(super) mod finish;
pub(super) mod source;
pub(super) mod tile;

use std::ops::Range;

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, part_of, run_of};
use super::vector::{LINE, MAX_LANES, load_or_zero, odd_lines, prefetch_run, store};
use crate::op::fused::Epilogue;
use crate::op::packing::{Order, Packing};
use finish::Finish;
use source::Source;
use tile::{HEIGHT, Matrix, Tile, most_vectors, tiles};

/// The most rows and columns of a task, whose operands and sums stay in the second cache.
const ROWS: usize = 22 * HEIGHT;
const COLUMNS: usize = 512;
/// The greatest depth of a block.
const DEPTH: usize = 512;

/// `matrices` products of `[rows, depth]` by `[depth, columns]`.
pub(super) struct Product {
    pub source: Source,
    pub matrices: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// The inputs that are the second matrices and the bias.
    pub weight: usize,
    pub bias: Option<usize>,
    /// Whether the weight is in [`packing`]. Otherwise it is row-major.
    pub is_packed: bool,
    /// Whether the matrices are groups of channels, which lie side by side in the output.
    pub are_groups: bool,
    pub epilogue: Epilogue,
}

/// The panels have as nearly the same width as they can.
pub(super) fn panel_width(columns: usize, lanes: usize) -> usize {
    let vectors = columns.div_ceil(lanes);
    vectors.div_ceil(vectors.div_ceil(most_vectors(lanes))) * lanes
}

/// For a weight `[1, depth, columns]`.
pub(super) fn packing(columns: usize, machine: Machine) -> Packing {
    Packing {
        groups: 1,
        tile: panel_width(columns, machine.lanes),
        phases: Some([1, 1]),
        order: Order::Plain,
    }
}

/// A product of a graph, or with an epilogue a linear layer.
pub(super) fn matmul(
    inputs: &[&[usize]],
    epilogue: Option<Epilogue>,
    is_packed: bool,
    machine: Machine,
) -> Step {
    let (&[batch, rows, depth], &[weights, _, columns]) = (inputs[0], inputs[1]) else {
        unreachable!("the node was checked")
    };
    let product = Product {
        source: Source::Rows,
        matrices: weights,
        rows: if weights == 1 { batch * rows } else { rows },
        depth,
        columns,
        weight: 1,
        bias: epilogue.map(|_| 2),
        is_packed,
        are_groups: false,
        epilogue: epilogue.unwrap_or(Epilogue::NONE),
    };
    product.step(machine)
}

struct Gemm {
    product: Product,
    width: usize,
    /// The depth of a block. The number of threads has no say in it, so it changes no result.
    block: usize,
    /// Matrices, bands, and parts of the panels.
    grid: [usize; 3],
}

impl Product {
    pub fn step(self, machine: Machine) -> Step {
        let width = panel_width(self.columns, machine.lanes);
        // A panel's block stays in the first cache, which is larger where vectors are.
        let words = if machine.lanes == MAX_LANES { 10 << 10 } else { 4 << 10 };
        let most = (words / width / LINE * LINE).min(DEPTH);
        let block = self.depth.div_ceil(self.depth.div_ceil(most)).next_multiple_of(LINE).min(self.depth);
        let [bands, parts] = self.cut(width, machine.threads);
        machine.step(Gemm { grid: [self.matrices, bands, parts], product: self, width, block })
    }

    /// Into how many bands and parts. More of them keep the threads equally busy, but each fetches its operands again.
    fn cut(&self, width: usize, threads: usize) -> [usize; 2] {
        // In multiply-adds: fetching an element of either matrix, and starting a task.
        let (row, column) = (self.source.cost(), if self.is_packed { 10.0 } else { 16.0 });
        const TASK: f64 = 3e4;
        let panels = self.columns.div_ceil(width);
        let time = |&[bands, parts]: &[usize; 2]| {
            let (rows, columns) = (self.rows.div_ceil(bands) as f64, (panels.div_ceil(parts) * width) as f64);
            let task = self.depth as f64 * (rows * columns + row * rows + column * columns) + TASK;
            // Cores differ in speed, so the last task leaves the others waiting for a part of its time.
            task * ((self.matrices * bands * parts).div_ceil(threads) as f64
                + if threads > 1 { 0.25 } else { 0.0 })
        };
        let choices =
            |least: usize, most: usize| least..=(least + 2 * threads.min(32) + 2).min(most).max(least);
        let cuts = choices(self.rows.div_ceil(ROWS), self.rows / (3 * HEIGHT)).flat_map(|bands| {
            choices(panels.div_ceil(COLUMNS / width), panels).map(move |parts| [bands, parts])
        });
        cuts.min_by(|a, b| time(a).total_cmp(&time(b))).expect("there is always a choice")
    }
}

impl Gemm {
    fn panels(&self) -> usize {
        self.product.columns.div_ceil(self.width)
    }

    /// The words of scratch memory for a block of the rows, for one of a panel, and for the sums.
    fn rooms(&self) -> [usize; 3] {
        let (product, rows) = (&self.product, self.product.rows.div_ceil(self.grid[1]));
        let sums =
            if self.block < product.depth { rows * self.panels().div_ceil(self.grid[2]) } else { HEIGHT };
        [
            if matches!(product.source, Source::Rows) { 0 } else { rows * self.pitch() },
            if product.is_packed { 0 } else { self.block * self.width },
            sums * self.width,
        ]
        .map(|words| words.next_multiple_of(LINE))
    }

    /// Of gathered rows, each of which is followed by room for a vector.
    fn pitch(&self) -> usize {
        odd_lines(self.block + MAX_LANES)
    }

    /// Where a block of a packed panel starts.
    #[inline(always)]
    fn place(&self, matrix: usize, panel: usize, k: usize) -> usize {
        ((matrix * self.panels() + panel) * self.product.depth.next_multiple_of(Packing::STEP) + k)
            * self.width
    }

    /// Copies a block of a panel from a row-major weight. Its rows would otherwise share a few sets of the cache.
    #[inline(always)]
    fn copy<S: Simd>(&self, simd: S, weight: &[f32], steps: Range<usize>, left: usize, panel: &mut [f32]) {
        let (columns, lanes) = (self.product.columns, S::f32s::LEN);
        for (k, line) in steps.zip(panel.chunks_exact_mut(self.width)) {
            prefetch_run(weight.as_ptr(), (k + 8) * columns + left, self.width);
            for at in (0..self.width.min(columns - left)).step_by(lanes) {
                store::<S>(load_or_zero(simd, weight, k * columns + left + at), line, at);
            }
        }
    }
}

// SAFETY: each task writes one part of the panels in one band of one matrix; those cover the output.
unsafe impl Kernel for Gemm {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        self.rooms().iter().sum()
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, mut task: Task<'_>) {
        let (product @ &Product { matrices, rows, depth, columns, .. }, lanes) =
            (&self.product, S::f32s::LEN);
        let [matrix, band, part] = task.position(self.grid);
        let (band, panels) = (part_of(band, self.grid[1], rows), part_of(part, self.grid[2], self.panels()));
        let (corner, pitch) = match product.are_groups {
            true => ((band.start * matrices + matrix) * columns, matrices * columns),
            false => ((matrix * rows + band.start) * columns, columns),
        };
        let (finish, weight) = (Finish::new(product.epilogue, &task, pitch), task.inputs[product.weight]);
        let (rooms, blocks) = (self.rooms(), depth.div_ceil(self.block));
        let (gathered, rest) = std::mem::take(&mut task.scratch).split_at_mut(rooms[0]);
        let (copied, sums) = rest.split_at_mut(rooms[1]);

        for block in 0..blocks {
            let steps = run_of(block, self.block, depth);
            let a = product.block(
                simd,
                task.inputs,
                (matrix, band.clone(), steps.clone()),
                gathered,
                self.pitch(),
            );
            let (lines, fetched) =
                Tile::share_of(self.block * self.width, band.len().div_ceil(HEIGHT), steps.len());
            for panel in panels.clone() {
                let (left, own) = (panel * self.width, run_of(panel, self.width, columns).len());
                let (vectors, width) = (own.div_ceil(lanes), own.next_multiple_of(lanes));
                let (values, mut ahead) = if product.is_packed {
                    // After the last block comes what the thread's next task may well need.
                    let next = match (panel + 1 < panels.end, block + 1 < blocks) {
                        (true, _) => self.place(matrix, panel + 1, steps.start),
                        (false, true) => self.place(matrix, panels.start, steps.end),
                        (false, false) => self.place(matrix, panel + 1, 0),
                    };
                    let lines = if next < weight.len() { lines } else { 0 };
                    (
                        &weight[self.place(matrix, panel, steps.start)..],
                        (weight.as_ptr().wrapping_add(next), lines),
                    )
                } else {
                    self.copy(simd, &weight[matrix * depth * columns..], steps.clone(), left, copied);
                    (&*copied, Tile::NOTHING_AHEAD)
                };
                let mut bias = [0.0; 4 * MAX_LANES];
                if let Some(input) = product.bias.filter(|_| block == 0) {
                    for at in (0..width).step_by(lanes) {
                        let first = if product.are_groups { matrix * columns } else { 0 };
                        store::<S>(load_or_zero(simd, task.inputs[input], first + left + at), &mut bias, at);
                    }
                }
                let (b, bias) = (Matrix { values, pitch: self.width }, (block == 0).then_some(&bias[..]));
                for (top, rows) in tiles(band.len()) {
                    let tile = Tile { a: a.below(top), b, rows, depth: steps.len(), vectors, ahead };
                    ahead.0 = ahead.0.wrapping_add(fetched);
                    let held = if blocks > 1 {
                        (panel - panels.start) * band.len() * self.width + top * width
                    } else {
                        0
                    };
                    let (sums, at) = (&mut sums[held..][..rows * width], corner + top * pitch + left);
                    if block + 1 < blocks {
                        tile.sum(simd, bias, sums, width);
                        continue;
                    }
                    finish.prefetch(at, rows, own);
                    if let Some(store) = finish.in_registers(at).filter(|_| own == width) {
                        let earlier = Matrix { values: sums, pitch: width };
                        tile.store(simd, bias.map_or(earlier, |values| Matrix { values, pitch: 0 }), store);
                    } else {
                        tile.sum(simd, bias, sums, width);
                        finish.write(simd, sums, [rows, own], at);
                    }
                }
            }
        }
    }
}
