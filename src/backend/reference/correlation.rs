//! The two correlations, each from its own definition rather than the kernels' common geometry.

use super::{Plane, generate};
use crate::base::tensor::{Tensor, TensorView};
use crate::op::correlation::{Correlation, CorrelationWindow, SpatialCorrelation};

pub(super) fn flownet(op: &Correlation, a: TensorView<'_>, b: TensorView<'_>, shape: &[usize]) -> Tensor {
    let kernel_radius = op.kernel_size as i64 / 2;
    let radius = (op.max_displacement / op.stride2) as i64;
    let side = 2 * radius + 1;
    let lead = if op.window == CorrelationWindow::Caffe { kernel_radius } else { 0 };
    let centre = |o: usize| (o * op.stride1 + op.max_displacement) as i64 - op.pad_size as i64 + lead;
    let divisor = (op.kernel_size * op.kernel_size * a.shape()[1]) as f64;
    generate(shape, |[n, channel, oy, ox]| {
        let shift = [channel as i64 / side, channel as i64 % side].map(|s| (s - radius) * op.stride2 as i64);
        let mut sum = 0.0;
        for j in -kernel_radius..=kernel_radius {
            for i in -kernel_radius..=kernel_radius {
                sum += dot(a, b, n, [centre(oy) + j, centre(ox) + i], shift);
            }
        }
        sum / divisor
    })
}

pub(super) fn spatial(
    op: &SpatialCorrelation,
    a: TensorView<'_>,
    b: TensorView<'_>,
    shape: &[usize],
) -> Tensor {
    let position = |axis: usize, o: usize, tap: usize| {
        (o * op.stride[axis] + tap * op.dilation[axis]) as i64 - op.padding[axis] as i64
    };
    let shift = |axis: usize, s: usize| {
        (s as i64 - (op.patch_size[axis] as i64 - 1) / 2) * op.dilation_patch[axis] as i64
    };
    generate(shape, |[n, v, u, oy, ox]| {
        let mut sum = 0.0;
        for j in 0..op.kernel_size[0] {
            for i in 0..op.kernel_size[1] {
                sum += dot(a, b, n, [position(0, oy, j), position(1, ox, i)], [shift(0, v), shift(1, u)]);
            }
        }
        sum
    })
}

fn dot(a: TensorView<'_>, b: TensorView<'_>, n: usize, [y, x]: [i64; 2], [dy, dx]: [i64; 2]) -> f64 {
    (0..a.shape()[1])
        .map(|c| Plane::of(a, n, c).zero_padded(y, x) * Plane::of(b, n, c).zero_padded(y + dy, x + dx))
        .sum()
}
