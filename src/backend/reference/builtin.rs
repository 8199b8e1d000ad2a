//! The built-in estimator's stages. [`BuiltinStage`] lists their inputs.

use super::{Plane, bilinear, generate};
use crate::base::tensor::{Tensor, TensorView, nchw};
use crate::op::builtin::*;

/// `[x, y]`.
type Pixel = [i64; 2];

pub(super) fn evaluate(stage: BuiltinStage, inputs: &[TensorView<'_>], shape: &[usize]) -> Tensor {
    let [batch, _, height, width] = nchw(shape);
    let of_image =
        |n| pixels(stage, &inputs.iter().map(|&input| Image(input, n)).collect::<Vec<_>>(), [height, width]);
    let images: Vec<_> = (0..batch).map(of_image).collect();
    generate(shape, |[n, c, y, x]| images[n][y * width + x][c])
}

/// The channels of each pixel of one image's result.
fn pixels(stage: BuiltinStage, images: &[Image<'_>], [height, width]: [usize; 2]) -> Vec<Vec<f64>> {
    let pixel = |at: Pixel| match stage {
        BuiltinStage::Halve => halve(images[0], at),
        BuiltinStage::Double(_) => double(images[0], at),
        BuiltinStage::Features => features(images[0], at),
        BuiltinStage::Describe => describe(images[0], at),
        BuiltinStage::Peak { backward } => peak(images[0], backward, at),
        BuiltinStage::Mismatch { step } => mismatch(images, step, at),
        BuiltinStage::Choose { step } => choose(images, step, at),
        BuiltinStage::Trust => trust(images[0], images[1], at),
        BuiltinStage::Median { step, fill } => median(images, step, fill, at),
        BuiltinStage::Linearise => linearise(images, at),
        BuiltinStage::Relax => unreachable!("it is not computed pixel by pixel"),
    };
    let grid = (0..height * width).map(|index| [(index % width) as i64, (index / width) as i64]);
    if stage == BuiltinStage::Relax { relax(images, grid.collect()) } else { grid.map(pixel).collect() }
}

/// One of a batch.
#[derive(Clone, Copy)]
struct Image<'a>(TensorView<'a>, usize);

impl Image<'_> {
    fn channels(self) -> usize {
        self.0.shape()[1]
    }

    fn size(self) -> Pixel {
        [self.0.shape()[3] as i64, self.0.shape()[2] as i64]
    }

    /// With the border replicated.
    fn channel(self, c: usize, [x, y]: Pixel) -> f64 {
        let [width, height] = self.size();
        Plane::of(self.0, self.1, c).zero_padded(y.clamp(0, height - 1), x.clamp(0, width - 1))
    }

    fn at(self, pixel: Pixel) -> Vec<f64> {
        (0..self.channels()).map(|c| self.channel(c, pixel)).collect()
    }

    fn sample(self, position: [f32; 2]) -> Vec<f64> {
        let channel = |c| bilinear(position[1], position[0], |y, x| self.channel(c, [x, y]));
        (0..self.channels()).map(channel).collect()
    }

    fn holds(self, position: [f32; 2]) -> bool {
        (0..2).all(|axis| (-0.5..=self.size()[axis] as f32 - 0.5).contains(&position[axis]))
    }

    /// Of two pixels' features: how likely they are to be of one surface.
    fn likeness(self, a: Pixel, b: Pixel) -> f64 {
        (1.0 - distance(&self.at(a)[..3], &self.at(b)[..3]) / real(COLOUR_RANGE)).max(0.0).powi(2)
    }
}

fn real(constant: f32) -> f64 {
    constant.into()
}

fn moved([x, y]: Pixel, motion: &[f64]) -> [f32; 2] {
    [x as f32 + motion[0] as f32, y as f32 + motion[1] as f32]
}

/// The pixels `step` apart in a square around one, row by row.
fn square([x, y]: Pixel, side: usize, step: usize) -> impl Iterator<Item = Pixel> {
    let centred = move |index: usize| (index as i64 - side as i64 / 2) * step as i64;
    (0..side * side).map(move |tap| [x + centred(tap % side), y + centred(tap / side)])
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum()
}

fn squared(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

/// A separable filter whose first tap is at `corner`.
fn filter(value: impl Fn(Pixel) -> f64, corner: Pixel, across: &[f64], down: &[f64]) -> f64 {
    let row = |y| (corner[0]..).zip(across).map(|(x, weight)| weight * value([x, y])).sum::<f64>();
    (corner[1]..).zip(down).map(|(y, weight)| weight * row(y)).sum()
}

fn halve(image: Image<'_>, [x, y]: Pixel) -> Vec<f64> {
    let taps = [0.125, 0.375, 0.375, 0.125];
    (0..3).map(|c| filter(|at| image.channel(c, at), [2 * x - 1, 2 * y - 1], &taps, &taps)).collect()
}

fn double(image: Image<'_>, at: Pixel) -> Vec<f64> {
    let gain = if image.channels() == 2 { 2.0 } else { 1.0 };
    image.sample(at.map(|index| index as f32 / 2.0 - 0.25)).iter().map(|value| gain * value).collect()
}

fn features(rgb: Image<'_>, [x, y]: Pixel) -> Vec<f64> {
    let luma = |at| 0.299 * rgb.channel(0, at) + 0.587 * rgb.channel(1, at) + 0.114 * rgb.channel(2, at);
    let (corner, blur, slope) = ([x - 1, y - 1], [BLUR, 1.0 - 2.0 * BLUR, BLUR].map(real), [-0.5, 0.0, 0.5]);
    vec![
        filter(luma, corner, &blur, &blur),
        filter(|at| rgb.channel(0, at) - luma(at), corner, &blur, &blur),
        filter(|at| rgb.channel(2, at) - luma(at), corner, &blur, &blur),
        filter(luma, corner, &slope, &blur),
        filter(luma, corner, &blur, &slope),
    ]
}

/// The directions of the gradients around a pixel, weighted towards its own surface.
fn describe(features: Image<'_>, at: Pixel) -> Vec<f64> {
    let direction = |tap| {
        let gradient = [features.channel(3, tap), features.channel(4, tap)];
        let length = (squared(&gradient) + real(2.0 * NOISE).powi(2)).sqrt();
        gradient.map(|value| value / length * (features.likeness(at, tap) + real(LIKENESS_FLOOR)))
    };
    let patch: Vec<f64> = square(at, PATCH, 1).flat_map(direction).collect();
    let length = (squared(&patch) + real(FLAT_ENERGY)).sqrt();
    patch.iter().map(|value| value / length).collect()
}

fn peak(volume: Image<'_>, backward: bool, at: Pixel) -> Vec<f64> {
    let mut best = (f64::MIN, [0, 0]);
    for (shift, to) in square(at, volume.channels().isqrt(), 1).enumerate() {
        let motion = [to[0] - at[0], to[1] - at[1]];
        // Seen from the first frame, a backward match starts at its far end and has the opposite shift.
        let score = if backward {
            volume.channel(volume.channels() - 1 - shift, to)
        } else {
            volume.channel(shift, at)
        };
        let score = score - real(SHIFT_PENALTY) * (motion[0].abs() + motion[1].abs()) as f64;
        if volume.holds(to.map(|index| index as f32)) && score > best.0 {
            best = (score, motion);
        }
    }
    best.1.map(|shift| shift as f64).to_vec()
}

fn candidates(flow: Image<'_>, offer: Image<'_>, step: usize, at: Pixel) -> Vec<Vec<f64>> {
    [flow.at(at)].into_iter().chain(square(at, 3, step).map(|tap| offer.at(tap))).collect()
}

fn mismatch(inputs: &[Image<'_>], step: usize, at: Pixel) -> Vec<f64> {
    let cost = |motion: &Vec<f64>| {
        let (first, second) = (inputs[0].at(at), inputs[1].sample(moved(at, motion)));
        let size = distance(&first[3..], &[0.0; 2]) + distance(&second[3..], &[0.0; 2]) + real(NOISE);
        let colour = (distance(&first[..3], &second[..3]) / real(COLOUR_RANGE)).min(1.0);
        match inputs[1].holds(moved(at, motion)) {
            true => distance(&first[3..], &second[3..]) / size + colour,
            false => real(OUTSIDE_MISMATCH),
        }
    };
    candidates(inputs[2], inputs[3], step, at).iter().map(cost).collect()
}

fn choose(inputs: &[Image<'_>], step: usize, at: Pixel) -> Vec<f64> {
    let weight = |tap| inputs[1].likeness(at, tap) + real(LIKENESS_FLOOR);
    let total: f64 = square(at, 3, 1).map(weight).sum();
    let motions = candidates(inputs[2], inputs[3], step, at);
    let length = |index: usize| distance(&motions[index], &[0.0; 2]);
    let cost = |index| {
        let mean =
            square(at, 3, 1).map(|tap| weight(tap) * inputs[0].channel(index, tap)).sum::<f64>() / total;
        if index == 0 {
            mean * real(KEEP_SHARE) - real(KEEP_MARGIN)
        } else {
            mean.max(((length(index) - length(0) - 1.0) / 2.0).min(1.0) * real(GOOD_FIT))
        }
    };
    let best = (1..CANDIDATES).fold(0, |best, index| if cost(index) < cost(best) { index } else { best });
    motions[best].clone()
}

fn trust(flow: Image<'_>, back: Image<'_>, at: Pixel) -> Vec<f64> {
    let (there, back) = (flow.at(at), back.at(at));
    let allowed = real(MISS_PIXELS) + real(MISS_SHARE) * squared(&there);
    let trust = (1.5 - squared(&[there[0] + back[0], there[1] + back[1]]) / allowed).clamp(0.0, 1.0);
    vec![if flow.holds(moved(at, &there)) { trust } else { 0.0 }]
}

fn median(inputs: &[Image<'_>], step: usize, fill: bool, at: Pixel) -> Vec<f64> {
    let (flow, features, trust, floor) = (inputs[0], inputs[1], inputs[2], real(MEDIAN_FLOOR));
    if fill && trust.channel(0, at) >= 0.5 {
        return flow.at(at);
    }
    let weight = |tap| (features.likeness(at, tap) + floor) * (trust.channel(0, tap) + floor);
    let half = square(at, 3, step).map(weight).sum::<f64>() / 2.0;
    let component = |c| {
        let below =
            |value| square(at, 3, step).filter(|&tap| flow.channel(c, tap) <= value).map(weight).sum::<f64>();
        let values = square(at, 3, step).map(|tap| flow.channel(c, tap));
        values.filter(|&value| below(value) >= half).fold(f64::MAX, f64::min)
    };
    vec![component(0), component(1)]
}

/// One step of reweighted least squares on the energy: colour and gradient constancy, each measured in
/// pixels of motion, and the flow's variation across each edge, all under a softened absolute value.
fn linearise(inputs: &[Image<'_>], at @ [x, y]: Pixel) -> Vec<f64> {
    let (first, second, flow) = (inputs[0], inputs[1], inputs[2]);
    let own = flow.at(at);
    let trusted = inputs[3].channel(0, at) * (1.0 - real(UNTRUSTED_WEIGHT)) + real(UNTRUSTED_WEIGHT);
    let data = if flow.holds(moved(at, &own)) { trusted } else { 0.0 };
    let (mut xx, mut xy, mut yy, mut right) = (0.0, 0.0, 0.0, [0.0; 2]);
    for (channels, noise, weight) in [(0..3, 2.0 * NOISE, COLOUR_WEIGHT), (3..FEATURES, NOISE, 1.0)] {
        let constraint = |c| {
            let mean = |at| (first.channel(c, at) + second.channel(c, at)) / 2.0;
            let slope =
                [(mean([x + 1, y]) - mean([x - 1, y])) / 2.0, (mean([x, y + 1]) - mean([x, y - 1])) / 2.0];
            let length = (squared(&slope) + real(noise).powi(2)).sqrt();
            [slope[0], slope[1], second.channel(c, at) - first.channel(c, at)].map(|value| value / length)
        };
        let error: f64 = channels.clone().map(|c| constraint(c)[2].powi(2)).sum();
        let weight = data * real(weight) / (error + real(DATA_SOFTNESS).powi(2)).sqrt();
        for [x, y, t] in channels.map(constraint) {
            (xx, xy, yy) = (xx + weight * x * x, xy + weight * x * y, yy + weight * y * y);
            right = [right[0] - weight * x * t, right[1] - weight * y * t];
        }
    }
    let edges = [[x + 1, y], [x, y + 1], [x - 1, y], [x, y - 1]].map(|other| {
        let step = [flow.channel(0, other) - own[0], flow.channel(1, other) - own[1]];
        let like = first.likeness(at, other) + real(LIKENESS_FLOOR);
        let weight = real(SMOOTHNESS) * like / (squared(&step) + real(SMOOTH_SOFTNESS).powi(2)).sqrt();
        let weight = if flow.holds(other.map(|index| index as f32)) { weight } else { 0.0 };
        right = [right[0] + weight * step[0], right[1] + weight * step[1]];
        weight
    });
    let diagonal = real(DAMPING) * (1.0 + 0.1 * (xx + yy)) + edges.iter().sum::<f64>();
    let determinant = (xx + diagonal) * (yy + diagonal) - xy * xy;
    let [xx, xy, yy] = [yy + diagonal, -xy, xx + diagonal].map(|value| real(OVERSHOOT) * value / determinant);
    vec![xx * right[0] + xy * right[1], xy * right[0] + yy * right[1], xx, xy, yy, edges[0], edges[1]]
}

fn relax(inputs: &[Image<'_>], grid: Vec<Pixel>) -> Vec<Vec<f64>> {
    let (system, start, flow) = (inputs[0], inputs[1], inputs[2]);
    let index = |[x, y]: Pixel| (y * system.size()[0] + x) as usize;
    let mut corrections: Vec<[f64; 2]> =
        grid.iter().map(|&at| [0, 1].map(|c| flow.channel(c, at) - start.channel(c, at))).collect();
    for half in 0..2 * SWEEPS as i64 {
        for &at @ [x, y] in grid.iter().filter(|[x, y]| (x + y + half) % 2 == 0) {
            let (s, left, up) = (system.at(at), [x - 1, y], [x, y - 1]);
            let edges = [
                ([x + 1, y], s[5]),
                ([x, y + 1], s[6]),
                (left, system.channel(5, left)),
                (up, system.channel(6, up)),
            ];
            let inside = || edges.iter().filter(|(other, _)| system.holds(other.map(|index| index as f32)));
            let pull: [f64; 2] =
                [0, 1].map(|c| inside().map(|&(other, weight)| weight * corrections[index(other)][c]).sum());
            let own = corrections[index(at)];
            corrections[index(at)] = [0, 1]
                .map(|c| (1.0 - real(OVERSHOOT)) * own[c] + s[c] + s[2 + c] * pull[0] + s[3 + c] * pull[1]);
        }
    }
    grid.iter()
        .map(|&at| (0..2).map(|c| start.channel(c, at) + corrections[index(at)][c]).collect())
        .collect()
}
