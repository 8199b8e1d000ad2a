//! The means of bins, and their gradients, sample by sample.

use super::split;
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::op::bins::{Bins, Pass};

pub(super) fn evaluate(op: Bins, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let ([_, height, width, channels], [_, _, runs, each]) =
        (nchw(inputs[0].shape()), nchw(inputs[1].shape()));
    let (count, own) = (runs * each, |bin: usize, c: usize| (bin / each * channels + c) * each + bin % each);
    let (maps, mut sums) = (inputs[0].as_slice(), vec![0.0; shape.iter().product()]);
    for bin in 0..count {
        let field = |index: usize| inputs[1].as_slice()[index * count + bin];
        // Each sample's two pixels, with their weights and slopes.
        let taps = |axis: usize, side: usize| {
            let pair = move |position: f32| {
                let ((low, fraction), last) = (split(position.clamp(0.0, (side - 1) as f32)), side - 1);
                let slope = f64::from((0.0..last as f32).contains(&position));
                [(low as usize, 1.0 - fraction, -slope), (last.min(low as usize + 1), fraction, slope)]
            };
            op.samples([1, 3, 5].map(|first| field(first + axis)), side).flat_map(pair).collect::<Vec<_>>()
        };
        let (columns, rows) = (taps(0, width), taps(1, height));
        let samples =
            if op.drops_outside { (rows.len() * columns.len() / 4) as f32 } else { field(5) * field(6) };
        if op.pass == Pass::Means && !(field(1).is_finite() && field(2).is_finite()) {
            (0..channels).for_each(|c| sums[own(bin, c)] = f64::NAN);
        }
        for (&(y, wy, sy), &(x, wx, sx)) in
            rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column)))
        {
            for c in 0..channels {
                let (pixel, own) =
                    (((field(0) as usize * height + y) * width + x) * channels + c, own(bin, c));
                let gain =
                    inputs.get(2).map_or(1.0, |given| f64::from(given.as_slice()[own])) / f64::from(samples);
                let value = gain * f64::from(maps[pixel]);
                match op.pass {
                    Pass::Means => sums[own] += wy * wx * value,
                    Pass::Maps => sums[pixel] += wy * wx * gain,
                    Pass::Slopes | Pass::Terms => {
                        sums[bin] += wy * sx * value;
                        sums[count + bin] += sy * wx * value;
                    }
                }
            }
        }
    }
    Tensor::from_fn(shape, |index| sums[index] as f32)
}
