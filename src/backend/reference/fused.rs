//! The layers of transformers.

use crate::base::tensor::{Tensor, TensorView};
use crate::op::function::greatest;
use crate::op::fused::{Attention, Fused, Undefined};

pub(super) fn evaluate(op: &Fused, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let read = |input: usize, at: usize| f64::from(inputs[input].as_slice()[at]);
    let by_row = |length: usize, change: &dyn Fn(Vec<f64>) -> Vec<f64>| -> Vec<f64> {
        let rows = inputs[0].as_slice().chunks(length);
        rows.flat_map(|row| change(row.iter().copied().map(f64::from).collect())).collect()
    };
    let values = match *op {
        Fused::Linear(epilogue) => {
            let (depth, columns) = (inputs[1].shape()[1], inputs[1].shape()[2]);
            let element = |at: usize| {
                let sum: f64 = (0..depth)
                    .map(|k| read(0, at / columns * depth + k) * read(1, k * columns + at % columns))
                    .sum();
                let value = epilogue.activation.of_real(sum + read(2, at % columns));
                epilogue.residual.map_or(value, |after| after.of_real(value + read(3, at)))
            };
            (0..shape.iter().product()).map(element).collect()
        }
        Fused::LayerNorm(length, epsilon) => by_row(length, &|row| {
            let mean = row.iter().sum::<f64>() / length as f64;
            let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / length as f64;
            let normal = row.iter().map(|value| (value - mean) / (variance + f64::from(epsilon)).sqrt());
            let rescale =
                |(at, value)| if inputs.len() > 1 { value * read(1, at) + read(2, at) } else { value };
            normal.enumerate().map(rescale).collect()
        }),
        Fused::Softmax(length, undefined) => by_row(length, &|row| softmax(row, undefined)),
        Fused::Attention(op) => attention(&op, inputs),
    };
    Tensor::from_fn(shape, |index| values[index] as f32)
}

fn softmax(row: Vec<f64>, undefined: Undefined) -> Vec<f64> {
    let largest = row.iter().copied().fold(f64::NEG_INFINITY, greatest);
    let is_zero = match undefined {
        Undefined::Nan => false,
        Undefined::ZeroIfMasked => largest == f64::NEG_INFINITY,
        Undefined::Zero => !largest.is_finite(),
    };
    let sum: f64 = row.iter().map(|value| (value - largest).exp()).sum();
    row.iter().map(|value| if is_zero { 0.0 } else { (value - largest).exp() / sum }).collect()
}

fn attention(op: &Attention, inputs: &[TensorView<'_>]) -> Vec<f64> {
    let ([queries, depth], [keys, value_depth]) = (op.sides(0), op.sides(2));
    let mut output = vec![0.0; op.matrices() * queries * value_depth];
    for (matrix, query) in (0..op.matrices() * queries).map(|row| (row / queries, row % queries)) {
        let read = |input: usize, row: usize, column: usize| {
            let steps = op.inputs[input];
            let at = op.start(steps, matrix) + row * steps.row as usize + column * steps.column as usize;
            f64::from(inputs[input].as_slice()[at])
        };
        let score = |key| {
            let product: f64 = (0..depth).map(|c| read(0, query, c) * read(1, key, c)).sum();
            (3..inputs.len()).fold(product * f64::from(op.scale), |sum, mask| match read(mask, query, key) {
                fill if op.fills && mask + 1 == inputs.len() && fill != 0.0 => fill,
                term => sum + term,
            })
        };
        let weights = softmax((0..keys).map(score).collect(), op.undefined);
        let row = &mut output[op.start(op.output, matrix) + query * op.output.row as usize..][..value_depth];
        for (c, sum) in row.iter_mut().enumerate() {
            *sum = weights.iter().enumerate().map(|(key, weight)| weight * read(2, key, c)).sum();
        }
    }
    output
}
