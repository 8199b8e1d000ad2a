//! The means of bins, each of which is a regular grid of bilinear samples. Deformable RoI pooling comes down to this.
//!
//! A node takes `maps [M, H, W, C]` with channels last, and `bins [1, 7, R, B]` in runs. The seven planes have each bin's map, and then, with
//! x first, where it starts, the step between its samples, and their count. It gives `[R, C, B, 1]`.

use super::check;
use crate::base::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bins {
    /// The samples along each side of every bin. With 0 they differ, and are then more than half a pixel apart.
    pub ratio: usize,
    /// If so, samples start at the bin's edge, and count up to half a pixel outside. Otherwise they start half a step in, count up
    /// to a pixel outside, and are zeros beyond.
    pub drops_outside: bool,
    pub pass: Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Means,
    /// `(maps, bins, given)`: the gradient of where the bins start, `[2, R, B, 1]` with x first.
    Slopes,
    /// The same before the sum over the channels, `[2, R, B, C]`. Only a GPU's planner inserts it.
    Terms,
    /// `(maps, bins, given, bounds)`: the gradient of the maps. `bounds [1, 6, 1, R]` has the
    /// least map, x and y of each run, and then the greatest.
    Maps,
}

impl Bins {
    /// Where the first sample is, in steps, and how far outside the pixels' centres a sample still counts.
    pub(crate) fn lead_and_margin(self) -> [f32; 2] {
        if self.drops_outside { [0.0, 0.5] } else { [0.5, 1.0] }
    }

    /// The most samples that need looking at, along an axis of `side` pixels.
    pub(crate) fn most_samples(self, side: usize) -> usize {
        if self.ratio > 0 { self.ratio } else { side + 8 }
    }

    /// The positions of the samples that count, before they are clamped. A huge bin costs no more than its part of the map.
    #[inline(always)]
    pub(crate) fn samples(self, [start, step, count]: [f32; 3], side: usize) -> impl Iterator<Item = f32> {
        let [lead, margin] = self.lead_and_margin();
        let first = if self.ratio > 0 { 0.0 } else { ((-margin - start) / step - 1.5).floor().max(0.0) };
        (0..((count - first) as usize).min(self.most_samples(side)))
            .map(move |index| start + (first + index as f32 + lead) * step)
            .filter(move |position| (-margin..=side as f32 - 1.0 + margin).contains(position))
    }

    pub(super) fn output_shape(self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let (channels, [_, _, runs, each]) =
            (check::image("maps", inputs[0])?[3], check::image("bins", inputs[1])?);
        Ok(match self.pass {
            Pass::Means => vec![runs, channels, each, 1],
            Pass::Slopes => vec![2, runs, each, 1],
            Pass::Terms => vec![2, runs, each, channels],
            Pass::Maps => inputs[0].to_vec(),
        })
    }

    /// Bins with a count of their own are taken to be a few pixels large.
    pub(super) fn flops(self, inputs: &[&[usize]]) -> f64 {
        let samples = if self.ratio > 0 { self.ratio.pow(2) } else { 9 };
        8.0 * (samples * inputs[0][3]) as f64 * (inputs[1][2] * inputs[1][3]) as f64
    }
}
