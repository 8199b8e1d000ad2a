//! What treats each channel apart: resizing, pooling and moments.

use super::{Plane, at, bilinear, generate};
use crate::base::tensor::{Tensor, TensorView};
use crate::op::resize::{Resize, ResizeMode};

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
