//! The operators on tensors of any rank and type. A tensor of integers holds their bits.

use super::generate;
use crate::base::dtype::Dtype;
use crate::base::tensor::{Tensor, TensorView, offset};
use crate::base::values::Number;
use crate::op::convert::convert;
use crate::op::pointwise::Pointwise;
use crate::op::tensor_ops::{TensorOp, place};

/// The element of `input` that is repeated to this index of `shape`.
fn repeated(input: Option<&TensorView<'_>>, shape: &[usize], mut index: usize) -> f32 {
    let Some(input) = input else { return 0.0 };
    let (mut at, mut step) = (0, 1);
    for (side, own) in shape.iter().rev().zip(input.shape().iter().rev()) {
        (at, step, index) = (at + index % side % own * step, step * own, index / side);
    }
    input.as_slice()[at]
}

pub(super) fn pointwise(op: &Pointwise, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    Tensor::from_fn(shape, |index| {
        let operands = [0, 1, 2].map(|operand| repeated(inputs.get(operand), shape, index).into());
        op.activation.of_real(op.function.of_reals(operands)) as f32
    })
}

pub(super) fn concat(axis: usize, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let runs: usize = shape[..axis].iter().product();
    let run = |run| {
        inputs.iter().flat_map(move |part| part.as_slice().chunks(part.as_slice().len() / runs).nth(run))
    };
    let all = (0..runs).flat_map(run).collect::<Vec<_>>().concat();
    Tensor::from_fn(shape, |index| all[index])
}

/// The results, and their faults. `dtype` is the first input's.
pub(super) fn evaluate(
    op: TensorOp,
    dtype: Dtype,
    inputs: &[TensorView<'_>],
    shape: &[usize],
) -> Vec<Tensor> {
    // An axis of length 1 is repeated.
    let read = |input: usize, index: [usize; 3]| {
        let at =
            index.iter().zip(inputs[input].shape()).fold(0, |at, (index, side)| at * side + index % side);
        inputs[input].as_slice()[at]
    };
    let (count, length) = (shape.iter().product(), inputs[0].shape().get(1).copied().unwrap_or(0));
    let row = |index: [usize; 3]| place(read(1, index).to_bits().cast_signed().into(), length);
    let each = |element: &dyn Fn([usize; 3]) -> [u32; 2]| -> Vec<_> {
        (0..count)
            .map(|at| element([at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]]))
            .collect()
    };
    let words: Vec<[u32; 2]> = match op {
        TensorOp::Strided(walk) => (0..count)
            .map(|at| {
                [inputs[0].as_slice()[walk.start.wrapping_add_signed(offset(&walk.axes, at))].to_bits(), 0]
            })
            .collect(),
        TensorOp::Gather => each(&|[o, j, i]| [read(0, [o, row([o, j, i]), i]).to_bits(), 0]),
        TensorOp::Scatter(reduction) => each(&|[o, a, i]| {
            let updates = (0..inputs[1].shape()[1])
                .filter(|&j| row([o, j, i]) == a)
                .map(|j| read(2, [o, j, i]).to_bits());
            updates.fold([read(0, [o, a, i]).to_bits(), 0], |old, new| {
                reduction.map_or([new, 0], |how| how.of_words(dtype, old, new))
            })
        }),
        TensorOp::Reduce(reduction, run) => each(&|[o, j, i]| {
            let terms = (j * run..length.min((j + 1) * run)).map(|a| read(0, [o, a, i]));
            match dtype {
                Dtype::F32 => [
                    (terms.fold(reduction.neutral(), |all, term| reduction.apply(all, term.into())) as f32)
                        .to_bits(),
                    0,
                ],
                _ => terms
                    .map(|term| [term.to_bits(), 0])
                    .reduce(|all, [next, _]| reduction.of_words(dtype, all, next))
                    .unwrap_or_default(),
            }
        }),
        TensorOp::TopK(op) => (inputs[0].as_slice().chunks(length))
            .flat_map(|row| op.of_row(length, |at| Number::of_word(dtype, row[at].to_bits())))
            .map(|index| [index as u32, 0])
            .collect(),
        TensorOp::Merge(_) => unreachable!("only a GPU's planner inserts it"),
        TensorOp::MatMul => {
            let product =
                |[n, y, x]: [usize; 3], k| f64::from(read(0, [n, y, k])) * f64::from(read(1, [n, k, x]));
            return vec![generate(shape, |at| (0..inputs[0].shape()[2]).map(|k| product(at, k)).sum())];
        }
        TensorOp::Typed(function) => (0..count)
            .map(|at| {
                function.of_words(
                    dtype,
                    [0, 1, 2].map(|operand| repeated(inputs.get(operand), shape, at).to_bits()),
                )
            })
            .collect(),
        TensorOp::Convert(to) => {
            let [mut results, mut faults] =
                [(); 2].map(|()| vec![0; (count * to.device_bytes()).div_ceil(4)]);
            convert(
                [dtype, to],
                bytemuck::cast_slice(inputs[0].as_slice()),
                count,
                &mut results,
                &mut faults,
            );
            results.into_iter().zip(faults).map(<[u32; 2]>::from).collect()
        }
    };
    // Elements that are not words keep no shape.
    let shape = if words.len() == count { shape } else { &[words.len()] };
    [0, 1].map(|output| Tensor::from_fn(shape, |at| f32::from_bits(words[at][output]))).into()
}
