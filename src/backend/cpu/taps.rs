//! Resizing, pooling and padding by tables of taps: first a line from the input's rows, then the output's row from that.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use crate::base::tensor::nchw;
use crate::op::taps::pixel;

/// A task's outputs, in whole rows. Each task prepares the columns' taps again.
const RUN: usize = 16 << 10;

struct Taps {
    max: bool,
    fill: f32,
    /// Heights and widths, and the taps along each.
    input: [usize; 2],
    output: [usize; 2],
    taps: [usize; 2],
    /// In all planes together.
    rows: usize,
}

pub(super) fn step(max: bool, fill: f32, inputs: &[&[usize]], machine: Machine) -> Step {
    let ([n, c, height, width], [down, across]) = (nchw(inputs[0]), [inputs[1], inputs[2]]);
    let (output, taps) = ([down[0], across[0]], [down[1], across[1]]);
    machine.step(Taps { max, fill, input: [height, width], output, taps, rows: n * c * output[0] })
}

impl Taps {
    fn task_rows(&self) -> usize {
        (RUN / self.output[1].max(self.input[1] * self.taps[0] / 4)).max(1)
    }

    /// `combine` takes what there is so far, a pixel and its weight.
    #[inline(always)]
    fn apply(&self, task: Task<'_>, neutral: f32, combine: impl Fn(f32, f32, f32) -> f32) {
        let ([height, width], [out_height, out_width]) = (self.input, self.output);
        let (line, rest) = task.scratch.split_at_mut(width + 2);
        let (row, rest) = rest.split_at_mut(out_width);
        let (weights, columns) = rest[..2 * self.taps[1] * out_width].split_at_mut(self.taps[1] * out_width);
        let columns: &mut [u32] = bytemuck::cast_slice_mut(columns);

        // Past the line's end are a value that changes nothing, for taps that do not count, and the fill.
        (line[width], line[width + 1]) = (neutral, self.fill);
        for (x, taps) in task.inputs[2].as_chunks::<2>().0.chunks_exact(self.taps[1]).enumerate() {
            for (tap, &[column, weight]) in taps.iter().enumerate() {
                let column = if weight == 0.0 { width } else { pixel(column, width) };
                (columns[tap * out_width + x], weights[tap * out_width + x]) = (column as u32, weight);
            }
            if taps.iter().all(|&[_, weight]| weight == 0.0) {
                (columns[x], weights[x]) = (width as u32 + 1, 1.0);
            }
        }

        for index in run_of(task.index, self.task_rows(), self.rows) {
            let taps =
                &task.inputs[1].as_chunks::<2>().0[index % out_height * self.taps[0]..][..self.taps[0]];
            let mut is_empty = true;
            line[..width].fill(neutral);
            for &[y, weight] in taps.iter().filter(|[_, weight]| *weight != 0.0) {
                let source =
                    &task.inputs[0][(index / out_height * height + pixel(y, height)) * width..][..width];
                line.iter_mut().zip(source).for_each(|(all, &pixel)| *all = combine(*all, pixel, weight));
                is_empty = false;
            }
            row.fill(if is_empty { self.fill } else { neutral });
            for (columns, weights) in
                columns.chunks_exact(out_width).zip(weights.chunks_exact(out_width)).filter(|_| !is_empty)
            {
                for ((all, &x), &weight) in row.iter_mut().zip(columns).zip(weights) {
                    *all = combine(*all, line[x as usize], weight);
                }
            }
            task.outputs[0].write(index * out_width, row);
        }
    }
}

// SAFETY: each task writes its own run of whole rows, and the runs cover the output.
unsafe impl Kernel for Taps {
    fn tasks(&self) -> usize {
        self.rows.div_ceil(self.task_rows())
    }

    fn scratch(&self) -> usize {
        self.input[1] + 2 + (1 + 2 * self.taps[1]) * self.output[1]
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        match self.max {
            true => {
                self.apply(
                    task,
                    f32::NEG_INFINITY,
                    |all, pixel, _| if pixel > all || pixel.is_nan() { pixel } else { all },
                )
            }
            // Adding to 0 would take the sign off -0.
            false => self.apply(task, -0.0, |all, pixel, weight| all + pixel * weight),
        }
    }
}
