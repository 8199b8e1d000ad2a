//! The detectors' operators: RoIAlign and multi-scale deformable attention.

use super::{Plane, at, bilinear, generate, nan_unless_finite, split};
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::op::attention::Level;
use crate::op::function::greatest;
use crate::op::roi_align::{Pooling, RoiAlign};

pub(super) fn roi_align(
    op: &RoiAlign,
    input: TensorView<'_>,
    rois: TensorView<'_>,
    shape: &[usize],
) -> Tensor {
    let [batch, _, height, width] = nchw(input.shape());
    generate(shape, |[index, c, row, column]| {
        let roi = &rois.as_slice()[5 * index..][..5];
        if roi[1..].iter().any(|edge| edge.is_nan()) {
            return f64::NAN;
        }
        if !(0.0..batch as f32).contains(&roi[0]) {
            return 0.0;
        }
        // `None` for a sample that is outside.
        let positions = |axis: usize, number: usize, side: usize| {
            let [start, bin, samples] = op.bins(axis, roi);
            let position = move |i: usize| start + number as f32 * bin + (i as f32 + 0.5) * bin / samples;
            let inside =
                move |at: f32| (-1.0..=side as f32).contains(&at).then(|| at.clamp(0.0, (side - 1) as f32));
            (0..samples as usize).map(position).map(inside)
        };
        let plane = Plane::of(input, roi[0] as usize, c);
        let sample = |(y, x): (f32, f32)| {
            if !op.by_corner {
                return bilinear(y, x, |y, x| plane.zero_padded(y, x));
            }
            let ((top, down), (left, across)) = (split(y), split(x));
            let corner = |(y, a): (i64, f64)| {
                [(left, 1.0 - across), (left + 1, across)].map(|(x, b)| a * b * plane.zero_padded(y, x))
            };
            [(top, 1.0 - down), (top + 1, down)]
                .into_iter()
                .flat_map(corner)
                .fold(f64::NEG_INFINITY, greatest)
        };
        let samples: Vec<f64> = positions(0, row, height)
            .flat_map(|y| positions(1, column, width).map(move |x| y.zip(x).map_or(0.0, sample)))
            .collect();
        match op.mode {
            Pooling::Average => samples.iter().sum::<f64>() / samples.len().max(1) as f64,
            Pooling::Max => samples.into_iter().reduce(greatest).unwrap_or(0.0),
        }
    })
}

pub(super) fn attention(inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let &[value, levels, locations, weights] = inputs else { unreachable!("it has four operands") };
    let (samples, count) = (weights.shape()[3], levels.shape()[2]);
    generate(shape, |[n, query, head, d]| {
        let term = |sample: usize| {
            let level = bytemuck::cast_slice::<_, Level>(levels.as_slice())[sample / (samples / count)];
            let Level { size: [width, height], start, .. } = level;
            let [x, y] = [0, 1].map(|axis| at(locations, [n, query, head, 2 * sample + axis]));
            let pixel = |y: i64, x: i64| match (0..height as i64).contains(&y)
                && (0..width as i64).contains(&x)
            {
                true => f64::from(at(value, [n, (start as i64 + y * width as i64 + x) as usize, head, d])),
                false => 0.0,
            };
            f64::from(at(weights, [n, query, head, sample]))
                * nan_unless_finite(
                    [x, y],
                    bilinear(level.position(1, query, y), level.position(0, query, x), pixel),
                )
        };
        (0..samples).map(term).sum()
    })
}
