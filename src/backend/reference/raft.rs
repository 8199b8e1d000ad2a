//! RAFT's operators.

use super::{Plane, at, bilinear, generate, nan_unless_finite, split};
use crate::base::tensor::{Tensor, TensorView};
use crate::op::GradientOf;
use crate::op::raft::{Lookup, levels};

pub(super) fn pyramid(count: usize, input: TensorView<'_>, shape: &[usize]) -> Tensor {
    let levels = levels(input.shape(), count);
    generate(shape, |[n, c, _, index]| {
        let level = levels[levels.partition_point(|level| level.end() <= index)];
        let (pixel, width, block) = (index - level.start, level.size[1], level.block);
        let value =
            |i| at(input, [n, c, pixel / width * block + i / block, pixel % width * block + i % block]);
        (0..block * block).map(value).map(f64::from).sum::<f64>() / (block * block) as f64
    })
}

pub(super) fn lookup(op: &Lookup, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let (channels, levels) = (inputs[0].shape()[1], op.levels_of(inputs[0].shape(), inputs[1].shape()));
    generate(shape, |[n, plane, y, x]| {
        let (level, tap) = (levels[plane / op.side().pow(2)], plane % op.side().pow(2));
        let position = |axis, own: usize| {
            (at(inputs[2], [n, axis, y, x]) + if op.relative { own as f32 } else { 0.0 }) / level.block as f32
        };
        // Here the horizontal offset is the slow index.
        let [dx, dy] = [tap / op.side(), tap % op.side()].map(|index| index as i64 - op.radius as i64);
        let [height, width] = level.size.map(|side| side as i64);
        let dot = |row, column| {
            let product = |c| {
                let second = Plane { data: &Plane::of(inputs[1], n, c).data[level.start..], height, width };
                f64::from(at(inputs[0], [n, c, y, x])) * second.zero_padded(row + dy, column + dx)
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

pub(super) fn stereo_lookup(
    radius: usize,
    of: GradientOf,
    inputs: &[TensorView<'_>],
    shape: &[usize],
) -> Tensor {
    let element = |[n, y, x]: [usize; 3], index: i64| match index as usize {
        index if index < inputs[0].shape()[3] => f64::from(at(inputs[0], [n, y, x, index])),
        _ => 0.0,
    };
    let position = |[n, y, x]: [usize; 3]| at(inputs[1], [n, 0, y, x]);
    // A sample's first element, and the weight of the next.
    let sample = |pixel, tap: usize| {
        let (low, fraction) = split(position(pixel));
        (low + tap as i64 - radius as i64, fraction)
    };
    let back = |pixel @ [n, y, x]: [usize; 3], slope: &dyn Fn(i64, f64) -> f64| {
        let term = |tap| {
            f64::from(at(inputs[2], [n, tap, y, x])) * slope(sample(pixel, tap).0, sample(pixel, tap).1)
        };
        (0..=2 * radius).map(term).sum()
    };
    match of {
        None => generate(shape, |[n, tap, y, x]| {
            let ((low, fraction), pixel) = (sample([n, y, x], tap), [n, y, x]);
            let value = (1.0 - fraction) * element(pixel, low) + fraction * element(pixel, low + 1);
            nan_unless_finite([position(pixel); 2], value)
        }),
        Some(0) => generate(shape, |[n, y, x, index]| {
            back([n, y, x], &|low, fraction| (1.0 - ((low - index as i64) as f64 + fraction).abs()).max(0.0))
        }),
        Some(_) => generate(shape, |[n, _, y, x]| {
            back([n, y, x], &|low, _| element([n, y, x], low + 1) - element([n, y, x], low))
        }),
    }
}
