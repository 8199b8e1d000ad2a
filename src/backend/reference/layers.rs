//! The ordinary layers of a network.

use super::{Plane, at, bilinear, generate};
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::op::conv::Conv;
use crate::op::pointwise::Pointwise;
use crate::op::resize::{Resize, ResizeMode};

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
        let mut sum = f64::from(inputs[2].as_slice()[o]);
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
        let value = op.activation.apply(sum);
        op.residual.map_or(value, |after| after.apply(value + f64::from(at(inputs[3], [n, o, y, x]))))
    })
}

pub(super) fn pointwise(op: &Pointwise, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    generate(shape, |index: [usize; 4]| {
        let read = |input: &TensorView<'_>| {
            at(*input, std::array::from_fn(|axis| index[axis] % input.shape()[axis]))
        };
        op.apply([0, 1, 2].map(|position| f64::from(inputs.get(position).map_or(0.0, read))))
    })
}

pub(super) fn resize(op: &Resize, input: TensorView<'_>, shape: &[usize]) -> Tensor {
    let position = |axis: usize, index: usize| {
        let (i, from, to) = (index as f64, input.shape()[2 + axis] as f64, op.size[axis] as f64);
        let position = match op.mode {
            ResizeMode::Edges => (i + 0.5) * from / to - 0.5,
            ResizeMode::Corners => i * (from - 1.0) / (to - 1.0).max(1.0),
            ResizeMode::Nearest => (i * from / to).floor(),
            ResizeMode::Window(corner) => i + corner[axis] as f64,
        };
        position.clamp(0.0, from - 1.0) as f32
    };
    generate(shape, |[n, c, y, x]| {
        bilinear(position(0, y), position(1, x), |y, x| Plane::of(input, n, c).zero_padded(y, x))
    })
}

pub(super) fn mean_pool(side: usize, input: TensorView<'_>, shape: &[usize]) -> Tensor {
    generate(shape, |[n, c, y, x]| {
        let pixel = |tap| f64::from(at(input, [n, c, y * side + tap / side, x * side + tap % side]));
        (0..side * side).map(pixel).sum::<f64>() / (side * side) as f64
    })
}

pub(super) fn moments(epsilon: f32, input: TensorView<'_>, shape: &[usize]) -> Vec<Tensor> {
    let mean_of = |[n, c, _, _]: [usize; 4], map: &dyn Fn(f64) -> f64| {
        let pixels = Plane::of(input, n, c).data;
        pixels.iter().map(|&pixel| map(pixel.into())).sum::<f64>() / pixels.len() as f64
    };
    let inverse_deviation = |plane| {
        let mean = mean_of(plane, &|pixel| pixel);
        (mean_of(plane, &|pixel| (pixel - mean).powi(2)) + f64::from(epsilon)).powf(-0.5)
    };
    vec![generate(shape, |plane| mean_of(plane, &|pixel| pixel)), generate(shape, inverse_deviation)]
}

/// The channels from `start` on of all `inputs` together.
pub(super) fn channels(inputs: &[TensorView<'_>], start: usize, shape: &[usize]) -> Tensor {
    let all: Vec<_> =
        inputs.iter().flat_map(|&input| (0..nchw(input.shape())[1]).map(move |c| (input, c))).collect();
    generate(shape, |[n, c, y, x]| at(all[start + c].0, [n, all[start + c].1, y, x]).into())
}
