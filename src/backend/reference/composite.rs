//! The operators that the builder makes of other nodes, each from its own definition.

use super::{Plane, at, bilinear, generate, nan_unless_finite, split};
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::op::composite::Composite;
use crate::op::dcn::Dcnv3;
use crate::op::roi_pool::{DeformPsroiPool, DeformRoiPool, part};
use crate::op::softsplat::{EPSILON, Epsilon, Softsplat, Splatting};

pub(super) fn evaluate(op: Composite, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    match op {
        Composite::Softsplat(op) => softsplat(op, inputs, shape),
        Composite::Dcnv3(op) => {
            dcn(op, inputs[2].shape()[3] / op.taps(), inputs[0], shape, |[n, y, x, group], tap| {
                let own = group * op.taps() + tap;
                (
                    [0, 1].map(|axis| at(inputs[1], [n, y, x, 2 * own + axis])),
                    at(inputs[2], [n, y, x, own]).into(),
                )
            })
        }
        Composite::Dcnv4(op, packing) => {
            dcn(op, packing.groups, inputs[0], shape, |[n, y, x, group], tap| {
                let value = |index| at(inputs[1], [n, y, x, group * 3 * op.taps() + index]);
                let mask = |tap| f64::from(value(2 * op.taps() + tap));
                let share =
                    || (0..op.taps()).map(|other| (mask(other) - mask(tap)).exp()).sum::<f64>().recip();
                ([value(2 * tap), value(2 * tap + 1)], if packing.softmax { share() } else { mask(tap) })
            })
        }
        Composite::RoiPool(op) => roi_pool(op, inputs, shape),
        Composite::PsroiPool(op) => psroi_pool(op, inputs, shape),
    }
}

fn softsplat(op: Softsplat, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let [_, _, height, width] = nchw(shape);
    let (pixels, values) = (height * width, inputs[0].as_slice());
    // Each output's weighted sum, and its total weight.
    let mut sums = vec![[0.0; 2]; values.len()];
    for (index, &value) in values.iter().enumerate() {
        let (n, y, x) = (index / pixels / shape[1], index / width % height, index % width);
        let (top, down) = split(y as f32 + at(inputs[1], [n, 1, y, x]));
        let (left, across) = split(x as f32 + at(inputs[1], [n, 0, y, x]));
        let metric = inputs.get(2).map_or(1.0, |&metric| f64::from(at(metric, [n, 0, y, x])));
        let weight = if op.mode == Splatting::Softmax { metric.exp() } else { metric };
        for (row, a) in [(top as usize, 1.0 - down), ((top + 1) as usize, down)] {
            for (column, b) in [(left as usize, 1.0 - across), ((left + 1) as usize, across)] {
                if row < height && column < width {
                    let [sum, total] = &mut sums[index - index % pixels + row * width + column];
                    (*sum, *total) = (*sum + a * b * weight * f64::from(value), *total + a * b * weight);
                }
            }
        }
    }
    let divisor = |total: f64| match op.epsilon {
        _ if op.mode == Splatting::Sum => 1.0,
        Epsilon::Add => total + f64::from(EPSILON),
        Epsilon::Zero => total + f64::from(total == 0.0),
        Epsilon::Clip => total.max(EPSILON.into()),
    };
    Tensor::from_fn(shape, |index| (sums[index][0] / divisor(sums[index][1])) as f32)
}

/// `moved` gives a tap's offset, with x first, and its weight.
fn dcn(
    op: Dcnv3,
    groups: usize,
    input: TensorView<'_>,
    shape: &[usize],
    moved: impl Fn([usize; 4], usize) -> ([f32; 2], f64),
) -> Tensor {
    let ([_, height, width, channels], [down, across]) = (nchw(input.shape()), op.kernel_size);
    let position = |axis: usize, output: usize, tap: usize, offset: f32| {
        let half = (op.dilation[axis] * (op.kernel_size[axis] - 1) / 2) as f32;
        let centre = (output * op.stride[axis]) as f32 + half - op.padding[axis] as f32;
        centre + ((tap * op.dilation[axis]) as f32 - half + offset) * op.offset_scale
    };
    generate(shape, |[n, y, x, c]| {
        let pixel = |y: i64, x: i64| match (y as usize, x as usize) {
            (y, x) if y < height && x < width => f64::from(at(input, [n, y, x, c])),
            _ => 0.0,
        };
        let term = |(tap, (j, i))| {
            let (offset, weight) = moved([n, y, x, c / (channels / groups)], tap);
            weight
                * nan_unless_finite(
                    offset,
                    bilinear(position(0, y, j, offset[1]), position(1, x, i, offset[0]), pixel),
                )
        };
        let taps = (0..across).flat_map(|i| (0..down).map(move |j| (j, i)));
        taps.filter(|&tap| !op.remove_center || tap != (down / 2, across / 2)).enumerate().map(term).sum()
    })
}

/// The sum of the samples that lie within `margin` of the plane, and their count.
fn pooled(plane: Plane<'_>, [rows, columns]: [Vec<f32>; 2], margin: f32) -> (f64, usize) {
    let inside = |positions: Vec<f32>, side: i64| {
        let last = (side - 1) as f32;
        let kept = positions.into_iter().filter(|at| (-margin..=last + margin).contains(at));
        kept.map(|at| at.clamp(0.0, last)).collect::<Vec<_>>()
    };
    let (rows, columns) = (inside(rows, plane.height), inside(columns, plane.width));
    let row = |&y: &f32| columns.iter().map(|&x| bilinear(y, x, |y, x| plane.zero_padded(y, x))).sum::<f64>();
    (rows.iter().map(row).sum(), rows.len() * columns.len())
}

fn roi_pool(op: DeformRoiPool, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    generate(shape, |[index, c, row, column]| {
        let roi = &inputs[1].as_slice()[5 * index..][..5];
        let samples = [(0, row), (1, column)].map(|(axis, bin)| {
            let [start, end] = [2 - axis, 4 - axis].map(|edge| roi[edge] * op.spatial_scale - 0.5);
            let offset = inputs.get(2).map_or(0.0, |&offset| at(offset, [index, 1 - axis, row, column]));
            let length = (end - start) / op.output_size[axis] as f32;
            let count = if op.sampling_ratio > 0 { op.sampling_ratio } else { length.ceil() as usize };
            let origin = start + bin as f32 * length + op.gamma * (end - start) * offset;
            (
                origin,
                (0..count).map(|i| origin + (i as f32 + 0.5) * length / count as f32).collect::<Vec<_>>(),
            )
        });
        let [(top, rows), (left, columns)] = samples;
        let count = (rows.len() * columns.len()).max(1) as f64;
        nan_unless_finite(
            [left, top],
            pooled(Plane::of(inputs[0], roi[0] as usize, c), [rows, columns], 1.0).0 / count,
        )
    })
}

fn psroi_pool(op: DeformPsroiPool, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let ([down, across], side) = (op.output_size, op.group_size);
    generate(shape, |[index, c, row, column]| {
        let roi = &inputs[1].as_slice()[5 * index..][..5];
        let offset = |axis: usize| {
            inputs.get(2).map_or(0.0, |&offset| {
                let [_, pairs, rows, columns] = nchw(offset.shape());
                let class = c / (shape[1] / (pairs / 2));
                at(
                    offset,
                    [index, 2 * class + 1 - axis, part(row, down, rows), part(column, across, columns)],
                )
            })
        };
        let [rows, columns] = [(0, row), (1, column)].map(|(axis, bin)| {
            let start = roi[2 - axis].round() * op.spatial_scale - 0.5;
            let extent = ((roi[4 - axis].round() + 1.0) * op.spatial_scale - 0.5 - start).max(0.1);
            let length = extent / op.output_size[axis] as f32;
            let origin = start + bin as f32 * length + op.gamma * extent * offset(axis);
            (0..op.samples).map(|i| origin + i as f32 * (length / op.samples as f32)).collect::<Vec<_>>()
        });
        let channel = (c * side + row * side / down) * side + column * side / across;
        let origin = [columns[0], rows[0]];
        let (sum, count) = pooled(Plane::of(inputs[0], roi[0] as usize, channel), [rows, columns], 0.5);
        nan_unless_finite(origin, sum / count.max(1) as f64)
    })
}
