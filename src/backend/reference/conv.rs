//! Convolution, plain and transposed.

use super::{Plane, at, generate};
use crate::base::tensor::{Tensor, TensorView};
use crate::op::conv::{Conv, Gate};

pub(super) fn conv(op: &Conv, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let (input, weight) = (inputs[0], inputs[1]);
    let (group_channels, group_outputs) = (input.shape()[1] / op.groups, shape[1] / op.groups);
    // The input coordinate that a tap joins to an output coordinate, or -1.
    let source = |axis: usize, out: usize, tap: usize| {
        let [out, tap, stride, padding] =
            [out, tap * op.dilation[axis], op.stride[axis], op.padding[axis]].map(|v| v as i64);
        match op.transposed {
            false => out * stride - padding + tap,
            true if (out + padding - tap) % stride == 0 => (out + padding - tap) / stride,
            true => -1,
        }
    };
    generate(shape, |[n, o, y, x]| {
        let fused = |index: usize| f64::from(at(inputs[index], [n, o, y, x]));
        let mut sum = if op.gate.is_some() { fused(2) } else { inputs[2].as_slice()[o].into() };
        for c in 0..group_channels {
            let channel = o / group_outputs * group_channels + c;
            let (plane, filter) = (
                Plane::of(input, n, channel),
                if op.transposed { [channel, o % group_outputs] } else { [o, c] },
            );
            for j in 0..weight.shape()[2] {
                for i in 0..weight.shape()[3] {
                    let pixel = plane.zero_padded(source(0, y, j), source(1, x, i));
                    sum += pixel * f64::from(at(weight, [filter[0], filter[1], j, i]));
                }
            }
        }
        let value = op.activation.of_real(sum);
        match op.gate {
            Some(Gate::Reset) if o < inputs[3].shape()[1] => value * fused(3),
            Some(Gate::Update) => (1.0 - fused(4)) * fused(3) + fused(4) * value,
            _ => op.residual.map_or(value, |after| after.of_real(value + fused(3))),
        }
    })
}
