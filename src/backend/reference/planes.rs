//! What treats each channel apart: tables of taps, and moments.

use super::{at, generate};
use crate::base::tensor::{Tensor, TensorView};
use crate::op::function::greatest;
use crate::op::taps::{Taps, pixel};

pub(super) fn taps(op: Taps, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let taps = |axis: usize, line: usize| {
        let (table, side) = (inputs[1 + axis], inputs[0].shape()[2 + axis]);
        let taps = table.as_slice().as_chunks().0[line * table.shape()[1]..][..table.shape()[1]].iter();
        taps.filter(|[_, weight]| *weight != 0.0)
            .map(move |&[position, weight]| (pixel(position, side), f64::from(weight)))
    };
    generate(shape, |[n, c, y, x]| {
        let terms = taps(0, y).flat_map(|(row, down)| {
            taps(1, x).map(move |(column, across)| {
                f64::from(at(inputs[0], [n, c, row, column])) * if op.max { 1.0 } else { down * across }
            })
        });
        terms.reduce(|a, b| if op.max { greatest(a, b) } else { a + b }).unwrap_or(op.fill.into())
    })
}

pub(super) fn moments(epsilon: f32, input: TensorView<'_>, shape: &[usize]) -> Vec<Tensor> {
    let length: usize = input.shape()[2..].iter().product();
    let mean_of = |plane: usize, map: &dyn Fn(f64) -> f64| {
        input.as_slice()[plane * length..][..length].iter().map(|&pixel| map(pixel.into())).sum::<f64>()
            / length as f64
    };
    let inverse_deviation = |plane| {
        let mean = mean_of(plane, &|pixel| pixel);
        (mean_of(plane, &|pixel| (pixel - mean).powi(2)) + f64::from(epsilon)).powf(-0.5) as f32
    };
    vec![
        Tensor::from_fn(shape, |plane| mean_of(plane, &|pixel| pixel) as f32),
        Tensor::from_fn(shape, inverse_deviation),
    ]
}
