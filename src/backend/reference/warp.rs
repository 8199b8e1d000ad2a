//! The two warps.

use super::{Plane, at, bilinear, bounded, generate, nan_unless_finite, split};
use crate::base::tensor::{Tensor, TensorView};
use crate::op::grid_sample::{GridSample, Interpolation, Padding};
use crate::op::resample::Resample2d;

pub(super) fn resample2d(
    op: &Resample2d,
    input: TensorView<'_>,
    flow: TensorView<'_>,
    shape: &[usize],
) -> Tensor {
    let (height, width) = (shape[2] as i64, shape[3] as i64);
    generate(shape, |[n, c, y, x]| {
        let plane = Plane::of(input, n, c);
        // The border is the flow's, even where the input is larger.
        let pixel = |y: i64, x: i64| plane.zero_padded(y.clamp(0, height - 1), x.clamp(0, width - 1));
        let (py, px) = (y as f32 + at(flow, [n, 1, y, x]), x as f32 + at(flow, [n, 0, y, x]));
        let nearest = |position| {
            let (index, fraction) = split(position);
            index + i64::from(fraction >= 0.5)
        };
        if op.bilinear {
            nan_unless_finite([px, py], bilinear(py, px, pixel))
        } else {
            pixel(nearest(py), nearest(px))
        }
    })
}

pub(super) fn grid_sample(
    op: &GridSample,
    input: TensorView<'_>,
    grid: TensorView<'_>,
    shape: &[usize],
) -> Tensor {
    generate(shape, |[n, c, y, x]| {
        let plane = Plane::of(input, n, c);
        let (height, width) = (plane.height as f32, plane.width as f32);
        let given = [0, 1].map(|axis| at(grid, [n, y, x, axis]));
        let (px, py) = (unnormalise(op, given[0], width), unnormalise(op, given[1], height));
        let nearest = |py: f32, px: f32| {
            let index = |position, size| pad(op, position, size).round_ties_even() as i64;
            plane.zero_padded(index(py, height), index(px, width))
        };
        match op.mode {
            Interpolation::Nearest => nearest(py, px),
            Interpolation::Bilinear => {
                let value = bilinear(pad(op, py, height), pad(op, px, width), |y, x| plane.zero_padded(y, x));
                if op.padding_mode == Padding::Zeros { nan_unless_finite(given, value) } else { value }
            }
            Interpolation::Bicubic => {
                let ((y, b), (x, a)) = (split(py), split(px));
                let tap = |j: i64, i: i64| {
                    cubic(b - j as f64) * cubic(a - i as f64) * nearest((y + j) as f32, (x + i) as f32)
                };
                nan_unless_finite(given, (-1..=2).flat_map(|j| (-1..=2).map(move |i| tap(j, i))).sum())
            }
        }
    })
}

fn unnormalise(op: &GridSample, g: f32, size: f32) -> f32 {
    bounded(if op.align_corners { (g + 1.0) / 2.0 * (size - 1.0) } else { ((g + 1.0) * size - 1.0) / 2.0 })
}

fn pad(op: &GridSample, position: f32, size: f32) -> f32 {
    let (low, span) = if op.align_corners { (0.0, size - 1.0) } else { (-0.5, size) };
    match op.padding_mode {
        Padding::Zeros => position,
        Padding::Border => position.clamp(0.0, size - 1.0),
        Padding::Reflection if span == 0.0 => 0.0,
        Padding::Reflection => {
            let folded = (position - low).abs() % (2.0 * span);
            (folded.min(2.0 * span - folded) + low).clamp(0.0, size - 1.0)
        }
    }
}

fn cubic(distance: f64) -> f64 {
    const A: f64 = -0.75;
    match distance.abs() {
        t if t <= 1.0 => ((A + 2.0) * t - (A + 3.0)) * t * t + 1.0,
        t => A * (((t - 5.0) * t + 8.0) * t - 4.0),
    }
}
