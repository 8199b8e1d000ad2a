//! Adaptive separable convolution, and StyleGAN2's resampling filter.

use super::{Plane, at, generate};
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::op::GradientOf;
use crate::op::upfirdn::Upfirdn2d;

/// Every product has a factor from each operand, so a gradient sums those of the other operands.
pub(super) fn sepconv(of: GradientOf, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let ([n, down, height, width], channels, across) =
        (nchw(inputs[1].shape()), inputs[0].shape()[1], inputs[2].shape()[1]);
    let (own, mut sums) = (of.unwrap_or(3), vec![0.0; shape.iter().product()]);
    for output in 0..n * channels * height * width {
        let (plane, y, x) = (output / (height * width), output / width % height, output % width);
        let (n, c) = (plane / channels, plane % channels);
        for (j, i) in (0..down * across).map(|tap| (tap / across, tap % across)) {
            let places = [[n, c, y + j, x + i], [n, j, y, x], [n, i, y, x], [n, c, y, x]];
            let others = (0..inputs.len()).filter(|&index| index != own);
            let sum = places[own].iter().zip(shape).fold(0, |sum, (at, side)| sum * side + at);
            sums[sum] += others.map(|index| f64::from(at(inputs[index], places[index]))).product::<f64>();
        }
    }
    Tensor::from_fn(shape, |index| sums[index] as f32)
}

pub(super) fn upfirdn2d(
    op: Upfirdn2d,
    input: TensorView<'_>,
    kernel: TensorView<'_>,
    shape: &[usize],
) -> Tensor {
    let sides = kernel.shape();
    // `None` for an inserted zero.
    let pixel = |axis: usize, output: usize, tap: usize| {
        let upsampled = (output * op.down[axis] + sides[axis] - 1 - tap) as i64 - op.pad_before[axis] as i64;
        (upsampled % op.up[axis] as i64 == 0).then(|| upsampled / op.up[axis] as i64)
    };
    generate(shape, |[n, c, y, x]| {
        let term = |(tap, &weight): (usize, &f32)| {
            let (y, x) = pixel(0, y, tap / sides[1]).zip(pixel(1, x, tap % sides[1]))?;
            Some(f64::from(weight) * Plane::of(input, n, c).zero_padded(y, x))
        };
        kernel.as_slice().iter().enumerate().filter_map(term).sum()
    })
}
