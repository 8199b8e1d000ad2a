//! RAFT's two operators.

use super::{Plane, at, bilinear, generate, nan_unless_finite};
use crate::base::tensor::{Tensor, TensorView};
use crate::op::raft::Lookup;

pub(super) fn lookup(op: &Lookup, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let channels = inputs[0].shape()[1];
    generate(shape, |[n, tap, y, x]| {
        let position = |axis, own: usize| {
            (at(inputs[2], [n, axis, y, x]) + if op.relative { own as f32 } else { 0.0 }) * op.shrink()
        };
        // Here the horizontal offset is the slow index.
        let [dx, dy] = [tap / op.side(), tap % op.side()].map(|index| index as i64 - op.radius as i64);
        let dot = |row, column| {
            let product = |c| {
                f64::from(at(inputs[0], [n, c, y, x]))
                    * Plane::of(inputs[1], n, c).zero_padded(row + dy, column + dx)
            };
            (0..channels).map(product).sum::<f64>()
        };
        let (py, px) = (position(1, y), position(0, x));
        nan_unless_finite([px, py], bilinear(py, px, dot) / (channels as f64).sqrt())
    })
}

pub(super) fn convex_upsample(
    factor: usize,
    flow: TensorView<'_>,
    mask: TensorView<'_>,
    shape: &[usize],
) -> Tensor {
    generate(shape, |[n, c, fine_y, fine_x]| {
        let (y, x) = (fine_y / factor, fine_x / factor);
        let logit =
            |tap| f64::from(at(mask, [n, (tap * factor + fine_y % factor) * factor + fine_x % factor, y, x]));
        let largest = (0..9).map(logit).fold(f64::MIN, f64::max);
        let weight = |tap| (logit(tap) - largest).exp();
        let value = |tap: usize| {
            Plane::of(flow, n, c).zero_padded((y + tap / 3) as i64 - 1, (x + tap % 3) as i64 - 1)
        };
        factor as f64 * (0..9).map(|tap| weight(tap) * value(tap)).sum::<f64>()
            / (0..9).map(weight).sum::<f64>()
    })
}
