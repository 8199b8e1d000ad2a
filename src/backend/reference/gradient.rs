//! The backward passes: each product of a forward pass, in turn, adds to the gradients of its factors.

use super::{at, generate};
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::op::correlation::{Axis, Geometry};
use crate::op::gradient::{Gradient, NORM_FLOOR};
use crate::op::samples::{Sample, Samples};
use crate::op::weight_gradient::WeightGradient;

pub(super) fn evaluate(op: Gradient, inputs: &[TensorView<'_>], outputs: &[Vec<usize>]) -> Vec<Tensor> {
    let shapes: Vec<_> = inputs.iter().map(TensorView::shape).collect();
    let values: Vec<_> = inputs.iter().map(TensorView::as_slice).collect();
    let sums = match op {
        Gradient::ChannelNorm => return vec![norm(inputs[0], inputs[1])],
        Gradient::Correlation { op, second } => {
            vec![correlation(op.geometry(&shapes), &values, usize::from(second))]
        }
        Gradient::Image(sampler) => sampling(Samples::new(sampler, &shapes), &values)[..1].into(),
        Gradient::Positions(sampler) => sampling(Samples::new(sampler, &shapes), &values)[1..].into(),
    };
    outputs
        .iter()
        .zip(sums)
        .map(|(shape, sums)| Tensor::from_fn(&shape[..], |index| sums[index] as f32))
        .collect()
}

pub(super) fn weights(
    op: WeightGradient,
    input: TensorView<'_>,
    given: TensorView<'_>,
    shape: &[usize],
) -> Tensor {
    let ([_, outputs, rows, columns], channels) = (nchw(given.shape()), input.shape()[1] / op.groups);
    generate(shape, |[part, output, column]| {
        let (row, across) = (column / op.kernel[1], column % op.kernel[1]);
        let (c, down) = (output / (outputs / op.groups) * channels + row / op.kernel[0], row % op.kernel[0]);
        let product = |line: usize, x: usize| {
            let (n, y) = (line / rows, line % rows);
            let tap =
                [n, c, y * op.stride[0] + down * op.dilation[0], x * op.stride[1] + across * op.dilation[1]];
            f64::from(at(given, [n, output, y, x])) * f64::from(at(input, tap))
        };
        op.lines(part, given.shape()).flat_map(|line| (0..columns).map(move |x| product(line, x))).sum()
    })
}

fn norm(input: TensorView<'_>, given: TensorView<'_>) -> Tensor {
    generate(input.shape(), |[n, c, y, x]| {
        let value = |c| f64::from(at(input, [n, c, y, x]));
        let norm = (0..input.shape()[1]).map(|c| value(c).powi(2)).sum::<f64>().sqrt();
        f64::from(at(given, [n, 0, y, x])) * value(c) / (norm + f64::from(NORM_FLOOR))
    })
}

fn correlation(
    Geometry { channels, y, x, scale, .. }: Geometry,
    inputs: &[&[f32]],
    which: usize,
) -> Vec<f64> {
    // The pixels of the two inputs that meet in an output's window.
    let meetings = |axis: Axis, output: usize, shift: usize| {
        let first = move |tap: usize| axis.origin + (output * axis.stride + tap * axis.dilation) as isize;
        let pair = move |tap| {
            [first(tap), first(tap) + axis.first_shift() + (shift * axis.step) as isize].map(|at| at as usize)
        };
        (0..axis.kernel).map(pair).filter(move |pair| pair.iter().all(|&at| at < axis.size))
    };
    let mut sums = vec![0.0; inputs[which].len()];
    for (index, &given) in inputs[2].iter().enumerate() {
        let plane = index / (y.out * x.out);
        for rows in meetings(y, index / x.out % y.out, plane / x.shifts % y.shifts) {
            for columns in meetings(x, index % x.out, plane % x.shifts) {
                for c in (0..channels).map(|c| plane / (y.shifts * x.shifts) * channels + c) {
                    let place = |input: usize| (c * y.size + rows[input]) * x.size + columns[input];
                    sums[place(which)] +=
                        f64::from(given) * f64::from(scale) * f64::from(inputs[1 - which][place(1 - which)]);
                }
            }
        }
    }
    sums
}

/// Of the image, the positions and the gains.
fn sampling(samples: Samples, inputs: &[&[f32]]) -> [Vec<f64>; 3] {
    let (units, given) = (samples.groups * samples.units, inputs[inputs.len() - 1]);
    let [mut image, mut positions, mut gains] =
        [inputs[0].len(), 2 * units, units].map(|length| vec![0.0; length]);
    for (group, unit) in (0..units).map(|index| (index / samples.units, index % samples.units)) {
        samples.visit(inputs, group, unit, |sample @ Sample { y, x, gain, output }| {
            let ([at_y, at_x, at_gain], gain) = (samples.places(group, unit), f64::from(gain));
            for (c, j, i) in (0..4 * samples.channels)
                .filter(|index| !sample.skips(index % 4))
                .map(|index| (index / 4, index / 2 % 2, index % 2))
            {
                let at = samples.start(group)
                    + c * samples.image_pitch
                    + (y.pixels[j] + x.pixels[i]) * samples.pixel_pitch;
                let [given, pixel, wy, wx, sy, sx] = [
                    given[output + c * samples.output_pitch],
                    inputs[0][at],
                    y.weights[j],
                    x.weights[i],
                    y.slopes[j],
                    x.slopes[i],
                ]
                .map(f64::from);
                image[at] += given * gain * wy * wx;
                positions[at_y] += given * gain * pixel * sy * wx;
                positions[at_x] += given * gain * pixel * wy * sx;
                gains[at_gain] += given * pixel * wy * wx;
            }
        });
    }
    [image, positions, gains]
}
