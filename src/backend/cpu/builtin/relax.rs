//! Red-black over-relaxation, several sweeps for one trip through memory.
//!
//! A task copies a tile and its halo into scratch memory with the two colours apart, so that every lane
//! of every vector does useful work. Each half-sweep spoils one more ring of the halo.

use fearless_simd::prelude::*;

use crate::backend::cpu::kernel::{Kernel, Machine, Step, Task, part_of};
use crate::backend::cpu::vector::{MAX_LANES, iota, load, load_or_zero, prefetch_run, splat, store};
use crate::op::builtin::{OVERSHOOT, SWEEPS, SYSTEM};

const HALO: usize = 2 * SWEEPS;
/// The most columns of one colour in a tile, halo included.
const HALF_WIDTH: usize = 128;
/// The planes in scratch memory: the system, then the correction's x and y.
const PLANES: usize = SYSTEM + 2;
/// A row of one colour and plane. The spare vector in front holds zeros, which its neighbours read.
const PITCH: usize = MAX_LANES + HALF_WIDTH;
/// Half-sweep `k` trails the newest row by `k + 1` rows, and reads one more; so a ring this long suffices.
const RING: usize = HALO + 2;
const ROW_WORDS: usize = 2 * PLANES * PITCH;

struct Relax {
    height: usize,
    width: usize,
    /// Bands of rows, and strips of columns.
    grid: [usize; 2],
}

pub(super) fn step(height: usize, width: usize, machine: Machine) -> Step {
    let strips = width.div_ceil(2 * (HALF_WIDTH - HALO));
    let bands = machine.parts(strips, height / (4 * HALO));
    machine.step(Relax { height, width, grid: [bands, strips] })
}

// SAFETY: each task writes both channels of its own tile, and the tiles cover the image.
unsafe impl Kernel for Relax {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        RING * ROW_WORDS + MAX_LANES
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let [band, strip] = task.position(self.grid);
        let (rows, columns) =
            (part_of(band, self.grid[0], self.height), part_of(strip, self.grid[1], self.width));
        let left = columns.start.saturating_sub(HALO);
        let right = (columns.end + HALO).min(self.width);
        let (top, bottom) = (rows.start.saturating_sub(HALO), (rows.end + HALO).min(self.height));
        let tile = Tile { simd, left, width: right - left, image: [self.height, self.width] };
        let ring = &mut task.scratch[..self.scratch()];
        ring.fill(0.0);

        for newest in top..rows.end + HALO {
            if newest < bottom {
                tile.fetch(task.inputs, newest, ring);
            }
            for half in 0..HALO {
                // Rows further out than this cannot reach the tile in the half-sweeps that remain.
                let reach = HALO - 1 - half;
                let needed = rows.start.saturating_sub(reach)..(rows.end + reach).min(self.height);
                if let Some(y) = newest.checked_sub(half + 1).filter(|y| needed.contains(y)) {
                    tile.update(y, (y + left + half) % 2, ring);
                }
            }
            let Some(y) = newest.checked_sub(HALO).filter(|y| rows.contains(y)) else { continue };
            for c in 0..2 {
                let start = (c * self.height + y) * self.width;
                let mut row = [0.0; 2 * HALF_WIDTH + MAX_LANES];
                for x in (0..tile.width.div_ceil(2)).step_by(S::f32s::LEN) {
                    let even = load(simd, ring, place(y, 0, SYSTEM + c) + x);
                    let (low, high) = even.interleave(load(simd, ring, place(y, 1, SYSTEM + c) + x));
                    store::<S>(low, &mut row, 2 * x);
                    store::<S>(high, &mut row, 2 * x + S::f32s::LEN);
                }
                for x in columns.clone().step_by(S::f32s::LEN) {
                    let flow = load_or_zero(simd, task.inputs[1], start + x) + load(simd, &row, x - left);
                    // Motion that fades into a still area must reach zero before it gets subnormal, and so slow.
                    task.outputs[0].store::<S>(start + x, flow + 1e-3 - 1e-3, columns.end - x);
                }
            }
        }
    }
}

/// Where the ring holds a plane of row `y`'s even (`side` 0) or odd columns, counted from the tile's left.
#[inline(always)]
fn place(y: usize, side: usize, plane: usize) -> usize {
    y % RING * ROW_WORDS + (side * PLANES + plane) * PITCH + MAX_LANES
}

/// The columns of a tile with its halo.
struct Tile<S> {
    simd: S,
    left: usize,
    width: usize,
    image: [usize; 2],
}

impl<S: Simd> Tile<S> {
    /// Copies a row into the ring, with zeros past the tile.
    #[inline(always)]
    fn fetch(&self, inputs: &[&[f32]], y: usize, ring: &mut [f32]) {
        let (simd, lanes, [height, width]) = (self.simd, S::f32s::LEN, self.image);
        for plane in 0..PLANES {
            let start = (plane % SYSTEM * height + y) * width + self.left;
            prefetch_run(inputs[if plane < SYSTEM { 0 } else { 2 }].as_ptr(), start + 2 * width, self.width);
            for x in (0..self.width).step_by(2 * lanes) {
                let mut pair = [splat(simd, 0.0); 2];
                for (values, x) in pair.iter_mut().zip([x, x + lanes]) {
                    let read = match plane < SYSTEM {
                        true => load_or_zero(simd, inputs[0], start + x),
                        false => {
                            load_or_zero(simd, inputs[2], start + x)
                                - load_or_zero(simd, inputs[1], start + x)
                        }
                    };
                    *values = iota(simd).simd_lt(self.width as f32 - x as f32).select(read, *values);
                }
                let (even, odd) = pair[0].deinterleave(pair[1]);
                store::<S>(even, ring, place(y, 0, plane) + x / 2);
                store::<S>(odd, ring, place(y, 1, plane) + x / 2);
            }
        }
    }

    /// Updates the even or odd columns of a row.
    #[inline(always)]
    fn update(&self, y: usize, side: usize, ring: &mut [f32]) {
        const RIGHT: usize = 5 * PITCH;
        const DOWN: usize = 6 * PITCH;
        const CORRECTION: usize = SYSTEM * PITCH;
        /// From the first column of a row's first plane to the last of its last, and the one after.
        const SPAN: usize = PLANES * PITCH - MAX_LANES + 1;
        let simd = self.simd;
        // Slices of a constant length, which spares the loop its bounds checks.
        let starts = [
            place(y, side, 0),
            place(y, 1 - side, 0) + side - 1,
            place(y + RING - 1, side, 0),
            place(y + 1, side, 0),
        ];
        let Ok([own, beside, above, below]) = ring.get_disjoint_mut(starts.map(|start| start..start + SPAN))
        else {
            unreachable!("the rows and sides are distinct, and the ring is padded");
        };
        // Above the image the ring still holds zeros, but below it an old row.
        let (has_below, stay) = (f32::from(y + 1 < self.image[0]), 1.0 - OVERSHOOT);
        for vector in 0..self.width.div_ceil(2 * S::f32s::LEN).min(HALF_WIDTH / S::f32s::LEN) {
            let x = vector * S::f32s::LEN;
            let edges = [
                (&beside[..], load(simd, beside, RIGHT + x)),
                (&beside[1..], load(simd, own, RIGHT + x)),
                (&above[..], load(simd, above, DOWN + x)),
                (&below[..], load(simd, own, DOWN + x) * has_below),
            ];
            let mut pull = [splat(simd, 0.0); 2];
            for (neighbour, weight) in edges {
                for (c, pull) in pull.iter_mut().enumerate() {
                    *pull = load(simd, neighbour, CORRECTION + c * PITCH + x).mul_add(weight, *pull);
                }
            }
            for c in 0..2 {
                let at = c * PITCH + x;
                let kept = load(simd, own, CORRECTION + at).mul_add(stay, load(simd, own, at));
                let pulled = load(simd, own, at + 2 * PITCH).mul_add(pull[0], kept);
                store::<S>(load(simd, own, at + 3 * PITCH).mul_add(pull[1], pulled), own, CORRECTION + at);
            }
        }
    }
}
