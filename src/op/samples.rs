//! The sampling operators in one form, for their gradients: as lists of bilinear samples.
//!
//! The channels of a *group* share its samples. A *unit* is one position of the group, or one box, and has any number of
//! samples. Gradients are those with `floor` held constant, so at a whole position the slope is that to the right.

use super::attention::Level;
use super::deform::Sampling;
use super::gradient::Sampler;
use super::grid_sample::{GridSample, Interpolation, Padding};
use super::roi_align::RoiAlign;
use crate::base::tensor::nchw;

/// Two pixels along an axis. One that is outside stands at the edge, with weight and slope 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pair {
    pub pixels: [usize; 2],
    pub weights: [f32; 2],
    /// Of the weights, by the input that gives the position.
    pub slopes: [f32; 2],
}

/// `output += gain * sum of y.weights[j] * x.weights[i] * image[y.pixels[j] + x.pixels[i]]`, for each channel.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    pub y: Pair,
    pub x: Pair,
    pub gain: f32,
    /// In the output, for the group's first channel.
    pub output: usize,
}

/// A checked [`Sampler`] with its sizes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Samples {
    pub sampler: Sampler,
    /// The shapes of the image and the output.
    pub image: [usize; 4],
    pub output: [usize; 4],
    pub groups: usize,
    pub channels: usize,
    pub units: usize,
    /// Those of one channel.
    pub pixels: usize,
    /// The steps to the next channel in the image and in the output, and to the next pixel in the image.
    pub image_pitch: usize,
    pub output_pitch: usize,
    pub pixel_pitch: usize,
}

impl Samples {
    /// From a gradient node's inputs.
    pub fn new(sampler: Sampler, inputs: &[&[usize]]) -> Self {
        let (image @ [n, channels, h, w], output) = (nchw(inputs[0]), nchw(inputs[inputs.len() - 1]));
        let (pixels, units) = (h * w, output[2] * output[3]);
        let (image_pitch, output_pitch, pixel_pitch) = (pixels, units, 1);
        let planar = Self {
            sampler,
            image,
            output,
            groups: n,
            channels,
            units,
            pixels,
            image_pitch,
            output_pitch,
            pixel_pitch,
        };
        match sampler {
            Sampler::Resample(_) | Sampler::Grid(_) => planar,
            Sampler::Roi(_) => Self { units: output[0], ..planar },
            Sampler::Deform(op) => {
                let sampling @ Sampling { offset_groups, .. } = op.geometry(inputs);
                let (channels, units) = (channels / offset_groups, sampling.taps() * units);
                Self { groups: n * offset_groups, channels, units, output_pitch: units, ..planar }
            }
            Sampler::Attention => {
                let ([_, pixels, heads, channels], units) = (image, output[1] * inputs[3][3]);
                let (image_pitch, output_pitch, pixel_pitch) = (1, 1, heads * channels);
                Self {
                    groups: n * heads,
                    channels,
                    units,
                    pixels,
                    image_pitch,
                    output_pitch,
                    pixel_pitch,
                    ..planar
                }
            }
        }
    }

    /// The samples of a unit that is no box.
    pub fn of_a_unit(&self) -> usize {
        if matches!(self.sampler, Sampler::Grid(op) if op.mode == Interpolation::Bicubic) { 4 } else { 1 }
    }

    /// Where a group's first channel starts in the image.
    pub fn start(&self, group: usize) -> usize {
        match (self.sampler, self.image) {
            (Sampler::Attention, [_, pixels, heads, channels]) => {
                (group / heads * pixels * heads + group % heads) * channels
            }
            _ => group * self.channels * self.pixels,
        }
    }

    /// Where a unit's y and x are among the positions, and its gain among the gains.
    #[inline(always)]
    pub fn places(&self, group: usize, unit: usize) -> [usize; 3] {
        let (index, plane) = (group * self.units + unit, self.output[2] * self.output[3]);
        match self.sampler {
            Sampler::Resample(_) => [(2 * group + 1) * plane + unit, 2 * group * plane + unit, 0],
            Sampler::Deform(_) => [2 * index - unit % plane, 2 * index - unit % plane + plane, index],
            Sampler::Attention => {
                let [_, queries, heads, _] = self.output;
                let each = self.units / queries;
                let index =
                    ((group / heads * queries + unit / each) * heads + group % heads) * each + unit % each;
                [2 * index + 1, 2 * index, index]
            }
            Sampler::Grid(_) | Sampler::Roi(_) => [2 * index + 1, 2 * index, 0],
        }
    }

    /// Gives each of a unit's samples. Their pixels count from the group's [start](Self::start), in pixels.
    #[inline(always)]
    pub fn visit(&self, inputs: &[&[f32]], group: usize, unit: usize, mut take: impl FnMut(Sample)) {
        let ([_, _, height, width], [_, _, rows, columns]) = (self.image, self.output);
        let ([at_y, at_x, at_gain], output) =
            (self.places(group, unit), group * self.channels * self.units + unit);
        match self.sampler {
            Sampler::Resample(op) => {
                let pair = |position: f32, size: usize| match op.bilinear {
                    true => Pair::clamped(position, size),
                    false => {
                        Pair::clamped(position.floor() + f32::from(position - position.floor() >= 0.5), size)
                            .fixed()
                    }
                };
                // An infinite flow must not become NaN.
                let [dy, dx] = [at_y, at_x].map(|at| bounded(inputs[1][at]));
                let (y, x) =
                    (pair((unit / columns) as f32 + dy, rows), pair((unit % columns) as f32 + dx, columns));
                take(Sample { y: y.spaced(0, width), x, gain: 1.0, output });
            }
            Sampler::Grid(op) => {
                let (ys, xs) = (on_grid(op, inputs[1][at_y], height), on_grid(op, inputs[1][at_x], width));
                for y in ys.into_iter().flatten() {
                    for x in xs.into_iter().flatten() {
                        take(Sample { y: y.spaced(0, width), x, gain: 1.0, output });
                    }
                }
            }
            Sampler::Deform(op) => {
                let (tap, pixel) = (unit / (rows * columns), unit % (rows * columns));
                let rest = |axis: usize, pixel: usize, tap: usize| {
                    let (stride, dilation) = (op.taps.stride[axis], op.taps.dilation[axis]);
                    ((pixel * stride + tap * dilation) as isize - op.taps.padding[axis] as isize) as f32
                };
                let y = Pair::zeroed(rest(0, pixel / columns, tap / op.kernel[1]) + inputs[1][at_y], height);
                let x = Pair::zeroed(rest(1, pixel % columns, tap % op.kernel[1]) + inputs[1][at_x], width);
                take(Sample {
                    y: y.spaced(0, width),
                    x,
                    gain: if op.masked { inputs[2][at_gain] } else { 1.0 },
                    output,
                });
            }
            Sampler::Attention => {
                let (levels, each): (&[Level], _) =
                    (bytemuck::cast_slice(inputs[1]), self.units / self.output[1]);
                let level = levels[unit % each * levels.len() / each];
                let pair = |axis: usize, at: usize| {
                    let position = level.position(axis, unit / each, inputs[2][at]);
                    Pair::zeroed(position, level.size[axis] as usize).scaled(level.scale[axis])
                };
                take(Sample {
                    y: pair(1, at_y).spaced(level.start as usize, level.size[0] as usize),
                    x: pair(0, at_x),
                    gain: inputs[3][at_gain],
                    output: at_gain / each * self.channels,
                });
            }
            Sampler::Roi(op) => {
                let roi = &inputs[1][5 * unit..][..5];
                for bin in if roi[0].floor() == group as f32 { 0..rows * columns } else { 0..0 } {
                    let output = unit * self.channels * rows * columns + bin;
                    let gain = 1.0 / (op.bins(0, roi)[2] * op.bins(1, roi)[2]).max(1.0);
                    for y in in_bin(op, roi, 0, bin / columns, height) {
                        for x in in_bin(op, roi, 1, bin % columns, width) {
                            take(Sample { y: y.spaced(0, width), x, gain, output });
                        }
                    }
                }
            }
        }
    }
}

/// NaN counts as hugely negative.
#[inline(always)]
fn bounded(position: f32) -> f32 {
    if position.is_nan() { -1e9 } else { position.clamp(-1e9, 1e9) }
}

impl Sample {
    /// Whether a corner, counted row by row, only stands in for one outside. Its pixel must not count even if it is NaN.
    #[inline(always)]
    pub fn skips(&self, corner: usize) -> bool {
        [(&self.y, corner / 2), (&self.x, corner % 2)]
            .iter()
            .any(|(pair, tap)| pair.weights[*tap] == 0.0 && pair.slopes[*tap] == 0.0)
    }
}

impl Pair {
    /// Each tap is a pixel, its weight and its slope.
    #[inline(always)]
    fn of(taps: [(f32, f32, f32); 2], size: usize) -> Self {
        let mut pair = Self::default();
        for (index, (pixel, weight, slope)) in taps.into_iter().enumerate() {
            pair.pixels[index] = (pixel as i32).clamp(0, size as i32 - 1) as usize;
            if (0.0..size as f32).contains(&pixel) {
                (pair.weights[index], pair.slopes[index]) = (weight, slope);
            }
        }
        pair
    }

    /// With zeros outside.
    #[inline(always)]
    fn zeroed(position: f32, size: usize) -> Self {
        let (position, low) = (bounded(position), bounded(position).floor());
        Self::of([(low, 1.0 - (position - low), -1.0), (low + 1.0, position - low, 1.0)], size)
    }

    /// With the border replicated.
    #[inline(always)]
    fn clamped(position: f32, size: usize) -> Self {
        let last = (size - 1) as f32;
        let pair = Self::zeroed(position.clamp(0.0, last), size);
        if (0.0..last).contains(&position) { pair } else { pair.fixed() }
    }

    #[inline(always)]
    fn fixed(self) -> Self {
        self.scaled(0.0)
    }

    /// For a position that moves this fast with its input.
    #[inline(always)]
    fn scaled(self, speed: f32) -> Self {
        Self { slopes: [self.slopes[0] * speed, self.slopes[1] * speed], ..self }
    }

    #[inline(always)]
    fn spaced(self, start: usize, pitch: usize) -> Self {
        Self { pixels: [start + self.pixels[0] * pitch, start + self.pixels[1] * pitch], ..self }
    }
}

/// The pixels around a grid's value. Only `bicubic` has a second pair.
#[inline(always)]
fn on_grid(op: GridSample, value: f32, pixels: usize) -> [Option<Pair>; 2] {
    const A: f32 = -0.75;
    let (size, last) = (pixels as f32, pixels as f32 - 1.0);
    let (position, low, span) = match op.align_corners {
        true => (bounded((value + 1.0) / 2.0 * last), 0.0, last),
        false => (bounded(((value + 1.0) * size - 1.0) / 2.0), -0.5, size),
    };
    // The padded position, and how it moves with the position.
    let pad = |position: f32| {
        let (folded, direction) = match op.padding_mode {
            Padding::Zeros => return (position, 1.0),
            Padding::Reflection if span > 0.0 => {
                let along = (position - low).abs() % (2.0 * span);
                (along.min(2.0 * span - along) + low, ((span - along) * (position - low)).signum())
            }
            _ => (position, 1.0),
        };
        (folded.clamp(0.0, last), if folded > 0.0 && folded < last { direction } else { 0.0 })
    };
    let cubic = |tap: f32| {
        let distance = position - position.floor() - tap;
        let (weight, slope) = match distance.abs() {
            t @ ..=1.0 => {
                (((A + 2.0) * t - (A + 3.0)) * t * t + 1.0, (3.0 * (A + 2.0) * t - 2.0 * (A + 3.0)) * t)
            }
            t => (A * (((t - 5.0) * t + 8.0) * t - 4.0), A * ((3.0 * t - 10.0) * t + 8.0)),
        };
        (pad(position.floor() + tap).0.round(), weight, slope * distance.signum() * span / 2.0)
    };
    let (padded, direction) = pad(position);
    match op.mode {
        Interpolation::Nearest => [Some(Pair::zeroed(padded.round_ties_even(), pixels).fixed()), None],
        Interpolation::Bilinear => [Some(Pair::zeroed(padded, pixels).scaled(direction * span / 2.0)), None],
        Interpolation::Bicubic => {
            [[-1.0, 0.0], [1.0, 2.0]].map(|taps| Some(Pair::of(taps.map(cubic), pixels)))
        }
    }
}

/// The samples of one bin along one axis that are not outside. A huge box costs no more than its part of the image.
#[inline(always)]
fn in_bin(op: RoiAlign, roi: &[f32], axis: usize, bin: usize, size: usize) -> impl Iterator<Item = Pair> {
    let [start, length, samples] = op.bins(axis, roi);
    let origin = start + bin as f32 * length;
    let first =
        if op.sampling_ratio > 0 { 0.0 } else { ((-1.0 - origin) * samples / length - 1.5).floor().max(0.0) };
    (0..((samples - first) as usize).min(op.most_samples(size)))
        .map(move |index| origin + (first + index as f32 + 0.5) * length / samples)
        .filter(move |position| (-1.0..=size as f32).contains(position))
        .map(move |position| Pair::clamped(position, size))
}
