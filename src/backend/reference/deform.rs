//! Deformable sampling into columns, and the convolution as a product with them.

use super::{Plane, at, bilinear, generate};
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::op::deform::{Deform, DeformConv, DeformSample};

pub(super) fn sample(op: &DeformSample, inputs: &[TensorView<'_>]) -> Tensor {
    let (input, offset) = (inputs[0], inputs[1]);
    let [batch, offsets, height, width] = nchw(offset.shape());
    let channels = input.shape()[1];
    let taps = op.kernel[0] * op.kernel[1];
    let group_channels = channels / (offsets / (2 * taps));
    let Deform { stride, padding, dilation } = op.taps;
    let rest = |axis: usize, o: usize, tap: usize| {
        ((o * stride[axis] + tap * dilation[axis]) as i64 - padding[axis] as i64) as f32
    };
    generate(&[batch, channels * taps, height, width], |[n, column, oy, ox]| {
        let (c, tap) = (column / taps, column % taps);
        let moved = c / group_channels * taps + tap;
        let y = rest(0, oy, tap / op.kernel[1]) + at(offset, [n, 2 * moved, oy, ox]);
        let x = rest(1, ox, tap % op.kernel[1]) + at(offset, [n, 2 * moved + 1, oy, ox]);
        let mask = if op.masked { at(inputs[2], [n, moved, oy, ox]) } else { 1.0 };
        let mask = if y.is_nan() || x.is_nan() { f32::NAN } else { mask };
        f64::from(mask) * bilinear(y, x, |y, x| Plane::of(input, n, c).zero_padded(y, x))
    })
}

pub(super) fn convolve(op: &DeformConv, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let weight = inputs[op.weight_index()];
    let columns = sample(&op.sampling(weight.shape()), inputs);
    let depth = weight.as_slice().len() / shape[1];
    let group_outputs = shape[1] / (columns.shape()[1] / depth);
    generate(shape, |[n, o, y, x]| {
        let bias = if op.biased { inputs[op.weight_index() + 1].as_slice()[o] } else { 0.0 };
        let first = o / group_outputs * depth;
        let product = |k: usize| {
            f64::from(weight.as_slice()[o * depth + k]) * f64::from(at(columns.view(), [n, first + k, y, x]))
        };
        f64::from(bias) + (0..depth).map(product).sum::<f64>()
    })
}
