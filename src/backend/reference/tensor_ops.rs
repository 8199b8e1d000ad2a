//! The tensor operators.

use super::{at, generate};
use crate::base::tensor::nchw;
use crate::base::tensor::offset;
use crate::base::tensor::{Tensor, TensorView};
use crate::op::formula::greatest;
use crate::op::pointwise::Pointwise;
use crate::op::tensor_ops::{TensorOp, place};

pub(super) fn evaluate(op: &TensorOp, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    // An axis of length 1 is repeated.
    let read = |input: usize, index: [usize; 4]| {
        f64::from(at(inputs[input], std::array::from_fn(|axis| index[axis] % inputs[input].shape()[axis])))
    };
    let [.., height, width] = *inputs[0].shape() else { unreachable!("operands have four axes") };
    let taps = |table: usize, line: usize| {
        let tap =
            move |tap| (read(table, [0, 0, line, 2 * tap]) as f32, read(table, [0, 0, line, 2 * tap + 1]));
        (0..inputs[table].shape()[3] / 2).map(tap).filter(|(_, weight)| *weight != 0.0)
    };
    generate(shape, |[n, c, y, x]| match *op {
        TensorOp::Strided(walk) => {
            inputs[0].as_slice()[walk.start.wrapping_add_signed(offset(&walk.axes, y * shape[3] + x))].into()
        }
        TensorOp::Taps { max, fill } => {
            let terms = taps(1, y).flat_map(|(row, down)| {
                taps(2, x).map(move |(column, across)| {
                    let pixel = read(0, [n, c, place(row, height), place(column, width)]);
                    if max { pixel } else { down * across * pixel }
                })
            });
            terms.reduce(|a, b| if max { greatest(a, b) } else { a + b }).unwrap_or(fill.into())
        }
        TensorOp::Gather => read(0, [0, c, place(read(1, [0, c, y, x]) as f32, height), x]),
        TensorOp::Scatter(reduction) => (0..inputs[1].shape()[2])
            .filter(|&j| place(read(1, [0, c, j, x]) as f32, height) == y)
            .map(|j| read(2, [0, c, j, x]))
            .fold(read(0, [0, c, y, x]), |old, new| {
                reduction.map_or(new, |reduction| reduction.apply(old, new))
            }),
        TensorOp::Reduce(reduction) => {
            (0..height).fold(reduction.neutral(), |all, a| reduction.apply(all, read(0, [0, c, a, x])))
        }
        TensorOp::MatMul => (0..width).map(|k| read(0, [n, 0, y, k]) * read(1, [n, 0, k, x])).sum(),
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

/// The channels from `start` on of all `inputs` together.
pub(super) fn channels(inputs: &[TensorView<'_>], start: usize, shape: &[usize]) -> Tensor {
    let all: Vec<_> =
        inputs.iter().flat_map(|&input| (0..nchw(input.shape())[1]).map(move |c| (input, c))).collect();
    generate(shape, |[n, c, y, x]| at(all[start + c].0, [n, all[start + c].1, y, x]).into())
}
