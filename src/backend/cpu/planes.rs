//! The kernels that treat each channel apart: resizing, pooling and moments. All are bound by memory.

use fearless_simd::prelude::*;

use super::kernel::{Kernel, Machine, Step, Task, run_of};
use super::vector::{load, splat};
use crate::base::tensor::nchw;
use crate::op::formula::greatest;
use crate::op::resize::{Map, Resize};

/// A task's outputs, in whole rows.
const RUN: usize = 8192;

/// Makes each row of the output in two steps: a line from the input's rows, then the row from that line.
struct Rows {
    method: Method,
    /// Heights and widths.
    input: [usize; 2],
    output: [usize; 2],
    /// In all planes together.
    rows: usize,
}

enum Method {
    /// With the pixel and the fraction for each column.
    Resize {
        down: Map,
        across: Vec<(usize, f32)>,
        blends: bool,
    },
    Pool(usize),
}

fn rows(method: Method, input: &[usize], output: &[usize], machine: Machine) -> Step {
    let [n, c, height, width] = nchw(output);
    machine.step(Rows { method, input: [input[2], input[3]], output: [height, width], rows: n * c * height })
}

pub(super) fn resize(op: Resize, input: &[usize], output: &[usize], machine: Machine) -> Step {
    let [down, across] = op.maps([input[2], input[3]]);
    let across = (0..output[3]).map(|x| across.locate(x)).collect();
    rows(Method::Resize { down, across, blends: op.blends() }, input, output, machine)
}

pub(super) fn mean_pool(side: usize, input: &[usize], output: &[usize], machine: Machine) -> Step {
    rows(Method::Pool(side), input, output, machine)
}

// SAFETY: each task writes its own run of whole rows, and the runs cover the output.
unsafe impl Kernel for Rows {
    fn tasks(&self) -> usize {
        self.rows.div_ceil(RUN.div_ceil(self.output[1]))
    }

    fn scratch(&self) -> usize {
        self.input[1] + self.output[1]
    }

    #[inline(always)]
    fn run<S: Simd>(&self, _: S, task: Task<'_>) {
        let ([height, width], [out_height, out_width]) = (self.input, self.output);
        let (line, row) = task.scratch[..width + out_width].split_at_mut(width);
        for index in run_of(task.index, RUN.div_ceil(out_width), self.rows) {
            let (plane, y) = (index / out_height, index % out_height);
            let source = |y: usize| &task.inputs[0][(plane * height + y.min(height - 1)) * width..][..width];
            match &self.method {
                Method::Resize { down, across, blends: false } => {
                    let line = source(down.locate(y).0);
                    row.iter_mut().zip(across).for_each(|(out, &(x, _))| *out = line[x.min(width - 1)]);
                }
                Method::Resize { down, across, .. } => {
                    let (y, fraction) = down.locate(y);
                    for ((out, above), below) in line.iter_mut().zip(source(y)).zip(source(y + 1)) {
                        *out = above + (below - above) * fraction;
                    }
                    for (out, &(x, fraction)) in row.iter_mut().zip(across) {
                        let (left, right) = (line[x.min(width - 1)], line[(x + 1).min(width - 1)]);
                        *out = left + (right - left) * fraction;
                    }
                }
                &Method::Pool(side) => {
                    line.fill(0.0);
                    for y in y * side..(y + 1) * side {
                        line.iter_mut().zip(source(y)).for_each(|(sum, pixel)| *sum += pixel);
                    }
                    for (out, block) in row.iter_mut().zip(line.chunks_exact(side)) {
                        *out = block.iter().sum::<f32>() / (side * side) as f32;
                    }
                }
            }
            task.outputs[0].write(index * out_width, row);
        }
    }
}

struct Moments {
    epsilon: f32,
    planes: usize,
    pixels: usize,
}

pub(super) fn moments(epsilon: f32, input: &[usize], machine: Machine) -> Step {
    let [n, c, height, width] = nchw(input);
    machine.step(Moments { epsilon, planes: n * c, pixels: height * width })
}

// SAFETY: each task writes its own plane's element of both outputs.
unsafe impl Kernel for Moments {
    fn tasks(&self) -> usize {
        self.planes
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: Task<'_>) {
        // Blocks are summed in `f32` about their own first pixel, and merged in `f64`: one pass, and no
        // cancellation where the mean is far above the deviation.
        let (mut total, mut squares) = (0.0, 0.0);
        for block in task.inputs[0][task.index * self.pixels..][..self.pixels].chunks(512) {
            let (mut sums, whole) = ([splat(simd, 0.0); 2], block.len() - block.len() % S::f32s::LEN);
            for at in (0..whole).step_by(S::f32s::LEN) {
                let value = load(simd, block, at) - block[0];
                sums = [sums[0] + value, value.mul_add(value, sums[1])];
            }
            let [mut sum, mut square] =
                [sums[0].as_slice(), sums[1].as_slice()].map(|lanes| f64::from(lanes.iter().sum::<f32>()));
            for value in block[whole..].iter().map(|value| f64::from(value - block[0])) {
                (sum, square) = (sum + value, square + value * value);
            }
            let (first, count) = (f64::from(block[0]), block.len() as f64);
            total += sum + count * first;
            squares += square + first * (2.0 * sum + count * first);
        }
        let mean = total / self.pixels as f64;
        let variance = greatest(squares / self.pixels as f64 - mean * mean, 0.0);
        task.outputs[0].write(task.index, &[mean as f32]);
        task.outputs[1].write(task.index, &[(variance + f64::from(self.epsilon)).powf(-0.5) as f32]);
    }
}
