//! The strided copies whose last axis is not the input's. They go by square tiles, so that both sides move whole vectors.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{MAX_LANES, load_or_zero, prefetch_run, splat, transpose};
use crate::base::tensor::offset;
use crate::op::tensor_ops::{AXES, Strided};

/// A task's elements along each of the two axes.
const SIDE: usize = 128;

struct Tiles {
    start: usize,
    /// The other axes, with their steps in the input and in the output.
    others: [Vec<(usize, isize)>; 2],
    /// The axis that is contiguous in the input, and the one that is in the output. Each has its length, and its step in the other.
    rows: (usize, usize),
    columns: (usize, isize),
}

/// `None` for any other copy.
pub(super) fn step(Strided { start, axes }: Strided, machine: Machine) -> Option<Step> {
    if let [.., (images, between), (pixels @ 64.., 1), (planes @ 2..=4, step @ 1..)] = axes
        && axes[..AXES - 3].iter().all(|&(length, _)| length == 1)
    {
        let grid = [images, pixels.div_ceil(Weave::RUN)];
        return Some(machine.step(Weave { start, between, pixels, planes, step: step as usize, grid }));
    }
    let columns = Some(axes[AXES - 1]).filter(|&(length, step)| length >= machine.lanes && step > 1)?;
    let own = axes.iter().position(|&(length, step)| length >= machine.lanes && step == 1)?;
    if axes[own].0 * columns.0 < 1024 {
        return None;
    }
    let pitch = |axis: usize| axes[axis + 1..].iter().map(|(length, _)| length).product::<usize>();
    let rest = || (0..AXES - 1).filter(|&axis| axis != own);
    let others = [
        rest().map(|axis| axes[axis]).collect(),
        rest().map(|axis| (axes[axis].0, pitch(axis) as isize)).collect(),
    ];
    Some(machine.step(Tiles { start, others, rows: (axes[own].0, pitch(own)), columns }))
}

impl Tiles {
    fn grid(&self) -> [usize; 3] {
        let others = self.others[0].iter().map(|(length, _)| length).product();
        [others, self.rows.0.div_ceil(SIDE), self.columns.0.div_ceil(SIDE)]
    }
}

// SAFETY: each task writes one block of the two axes, at one place along the others; those cover the output.
unsafe impl Kernel for Tiles {
    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn scratch(&self) -> usize {
        SIDE * (SIDE + MAX_LANES)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        let ([other, rows, columns], lanes, input) =
            (task.position(self.grid()), S::f32s::LEN, task.inputs[0]);
        let (rows, columns) = (run_of(rows, SIDE, self.rows.0), run_of(columns, SIDE, self.columns.0));
        let from = |column: usize| {
            (self.start + rows.start)
                .wrapping_add_signed(offset(&self.others[0], other) + column as isize * self.columns.1)
        };
        let (first, step, pitch) = (from(columns.start), self.columns.1 as usize, SIDE + MAX_LANES);
        let to = offset(&self.others[1], other) as usize + rows.start * self.rows.1 + columns.start;
        for column in (0..columns.len()).step_by(lanes) {
            for ahead in (column + lanes..columns.len()).take(lanes) {
                prefetch_run(input.as_ptr(), first + ahead * step, rows.len());
            }
            for row in (0..rows.len()).step_by(lanes) {
                let mut tile = [splat(simd, 0.0); MAX_LANES];
                for (index, vector) in tile[..lanes].iter_mut().enumerate() {
                    *vector = load_or_zero(simd, input, first + (column + index) * step + row);
                }
                for (line, vector) in
                    task.scratch[row * pitch..].chunks_exact_mut(pitch).zip(&transpose(simd, tile)[..lanes])
                {
                    vector.store_slice(&mut line[column..column + lanes]);
                }
            }
        }
        for (row, line) in task.scratch.chunks_exact(pitch).take(rows.len()).enumerate() {
            if row + 8 < rows.len() {
                task.outputs[0].prefetch(to + (row + 8) * self.rows.1, columns.len());
            }
            task.outputs[0].write(to + row * self.rows.1, &line[..columns.len()]);
        }
    }
}

/// Interleaves a few planes, such as a picture's colours.
struct Weave {
    start: usize,
    /// The steps from image to image and from plane to plane.
    between: isize,
    step: usize,
    pixels: usize,
    planes: usize,
    /// Images, and runs of pixels.
    grid: [usize; 2],
}

impl Weave {
    const RUN: usize = 2048;

    /// The compiler makes shuffles of this loop.
    #[inline(always)]
    fn weave<const PLANES: usize>(&self, input: &[f32], woven: &mut [f32]) {
        let pixels = woven.as_chunks_mut::<PLANES>().0;
        let planes: [&[f32]; PLANES] =
            std::array::from_fn(|plane| &input[plane * self.step..][..pixels.len()]);
        for index in 0..pixels.len() {
            for plane in 0..PLANES {
                pixels[index][plane] = planes[plane][index];
            }
        }
    }
}

// SAFETY: each task writes all planes of one run of pixels in one image; those cover the output.
unsafe impl Kernel for Weave {
    fn tasks(&self) -> usize {
        self.grid.iter().product()
    }

    fn scratch(&self) -> usize {
        Self::RUN * self.planes
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let [image, run] = task.position(self.grid);
        let pixels = run_of(run, Self::RUN, self.pixels);
        let input =
            &task.inputs[0][(self.start + pixels.start).wrapping_add_signed(image as isize * self.between)..];
        let woven = &mut task.scratch[..pixels.len() * self.planes];
        match self.planes {
            2 => self.weave::<2>(input, woven),
            3 => self.weave::<3>(input, woven),
            _ => self.weave::<4>(input, woven),
        }
        task.outputs[0].write((image * self.pixels + pixels.start) * self.planes, woven);
    }
}
