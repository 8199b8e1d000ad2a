//! The unit of a frame: the one rule by which samples become levels from 0 to 255. `docs/files.md` states it.

mod light;
mod specks;
mod spread;

use std::borrow::Cow;

use super::{Frame, Size, srgb};
use crate::base::error::{Error, Result};
use crate::base::memory;
pub(crate) use light::Exposure;
use spread::{Interval, Outliers, Spread};

const WHITE: f64 = 255.0;
/// The share by which a step may fall short of a level.
const SLACK: f64 = 0.01;
/// The share of a unit by which samples may lie outside it, as they do after a cubic filter.
const OVERSHOOT: f64 = 0.05;
/// The share of a unit that samples must span to be in it. With less contrast, the estimators' errors grow by over a fifth.
const WIDE: f64 = 0.625;
/// The same for samples whose steps do not give a smaller gain away. Parts of real pictures often span little more.
const DULL: f64 = 0.55;
/// The share of a unit that a dark picture spans at least. 14 bits in 16 span less.
const DIM: f64 = 0.3;
/// The share of a unit below which a picture is all but black.
const DARK: f64 = 0.0625;
/// The share of black to white that stretched samples span, as those of most photographs do.
const FILL: f64 = 0.8;
/// Samples with at least these steps, and no more than 8 bits have, get a level a step. That undoes their scaling.
const MANY_STEPS: f64 = 65.0;
/// Contrasts that differ by this factor are more than a scene changes by moving.
const OTHER_CONTRAST: f64 = 1.8;
/// No fade changes the contrast by this factor from one frame to the next, unless it is within a common unit.
const OTHER_GAIN: f64 = 12.0;
/// Nor by this one, even then.
const FAR_GAIN: f64 = 128.0;
/// The mean and the deviation of red, green and blue, by which most vision models' inputs are normalised.
const IMAGENET: [[f64; 2]; 3] = [[0.485, 0.229], [0.456, 0.224], [0.406, 0.225]];

/// What a frame's source says of the numbers in its planes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unit {
    /// They are levels, from at most 8 bits.
    Levels,
    /// They are levels if white is this stored integer. Cameras often use only its low bits.
    Deep(u16),
    /// They are linear light, with no limit to white. They may be negative, infinite or NaN.
    Linear,
    /// Nothing. A sample is `origin + step * number`, so that `f32` can hold what lies far from zero.
    Unknown { origin: f64, step: f64 },
}

impl Unit {
    pub const FLOATS: Self = Self::Unknown { origin: 0.0, step: 1.0 };

    /// Of integers that run to `white`.
    pub fn of_integers(white: u16) -> Self {
        if white > 255 { Self::Deep(white) } else { Self::Levels }
    }

    /// One in which these finite samples keep their detail as `f32`.
    pub(crate) fn holding(size: Size, planes: &[f64]) -> Self {
        let core = Spread::of(size, planes.len() / size.pixels(), |at| planes[at]).core;
        let magnitude = core.low.abs().max(core.high.abs());
        match core.span() {
            span if (1e-30..1e30).contains(&span) && magnitude < 256.0 * span => Self::FLOATS,
            span => Self::Unknown { origin: core.low, step: if span.is_normal() { span } else { 1.0 } },
        }
    }

    /// The values that are commonly white, in rising order.
    fn whites(self) -> Vec<f64> {
        match self {
            Self::Levels | Self::Linear => vec![WHITE],
            Self::Deep(white) => vec![WHITE * WHITE / f64::from(white), WHITE],
            Self::Unknown { .. } => vec![1.0, WHITE, 65535.0],
        }
    }

    /// Linear light gives the level at which a screen would show it.
    fn shown(self, number: f32) -> f64 {
        match self {
            Self::Linear => WHITE * f64::from(srgb::encode(light::within(number, f32::MAX))),
            _ => self.value(number),
        }
    }

    pub(crate) fn value(self, number: f32) -> f64 {
        match self {
            Self::Unknown { origin, step } => origin + step * f64::from(number),
            _ => number.into(),
        }
    }

    /// The inverse of [`value`](Self::value). A highlight that `f32` cannot hold stays finite.
    pub(crate) fn number(self, value: f64) -> f32 {
        let Self::Unknown { origin, step } = self else { return value as f32 };
        (((value - origin) / step) as f32).clamp(f32::MIN, f32::MAX)
    }

    /// A range of values as the source stored them.
    fn describe(self, range: Interval) -> String {
        let [low, high] = [range.low, range.high].map(|value| match self {
            Self::Deep(white) => format!("{:.0}", value * f64::from(white) / WHITE),
            _ if value == 0.0 || (0.01..1e6).contains(&value.abs()) => {
                ((value * 1e3).round() / 1e3).to_string()
            }
            _ => format!("{value:.2e}"),
        });
        format!("{low} to {high}")
    }
}

/// A level is `(value - black) * gain`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scale {
    black: f64,
    gain: f64,
}

impl Scale {
    const KEEP: Self = Self { black: 0.0, gain: 1.0 };

    fn up_to(white: f64) -> Self {
        Self { black: 0.0, gain: WHITE / white }
    }

    /// From the darkest of the picture to its brightest. A long tail, as glare has, is not all made room for.
    fn stretching(Spread { core, reach, step, .. }: Spread) -> Self {
        let black = reach.low.max(core.low - core.span() / 2.0);
        let span = reach.high.min(core.high + core.span() / 2.0) - black;
        let has_8_bits = (MANY_STEPS..(1.0 + SLACK) * WHITE).contains(&(span / step).floor());
        let gain = if has_8_bits { step.recip() } else { FILL * WHITE / span };
        Self { black, gain: if gain.is_finite() { gain } else { 1.0 } }
    }

    /// That of a frame with no partner. Integers run to the white that their source declares.
    pub fn alone(frame: &Frame) -> Self {
        Self::usual_alone(frame).unwrap_or_else(|spread| Self::stretching(*spread))
    }

    /// The same if the frame is in a common unit, and not so dark that it would show nothing.
    fn usual_alone(frame: &Frame) -> std::result::Result<Self, Box<Spread>> {
        if !matches!(frame.unit(), Unit::Unknown { .. }) {
            return Ok(Self::KEEP);
        }
        let (spread, whites) = (with_subject(frame, spread(frame)), frame.unit().whites());
        let dark = || least_white(&spread, &whites[..2]).filter(|white| spread.reach.high >= DARK * white);
        usual_white(&spread, &whites).or_else(dark).map(Self::up_to).ok_or_else(|| spread.into())
    }

    /// It is not clipped.
    pub fn level(self, unit: Unit, number: f32) -> f32 {
        ((unit.shown(number) - self.black) * self.gain) as f32
    }

    fn clips(self, unit: Unit, number: f32) -> bool {
        !(-0.5..255.5).contains(&self.level(unit, number))
    }

    fn keeps(self, unit: Unit) -> bool {
        self == Self::KEEP && matches!(unit, Unit::Levels | Unit::Deep(_))
    }
}

/// Clipped. `scales` are those of the three planes.
fn levels(frame: &Frame, scales: [Scale; 3]) -> Result<Cow<'_, [f32]>> {
    let (unit, planes) = (frame.unit(), frame.planes());
    if scales.iter().all(|scale| scale.keeps(unit)) {
        return Ok(planes.into());
    }
    let mut levels = memory::with_capacity(planes.len())?;
    for (plane, scale) in planes.chunks(frame.size().pixels()).zip(scales) {
        levels.extend(plane.iter().map(|&number| scale.level(unit, number).clamp(0.0, 255.0)));
    }
    Ok(levels.into())
}

/// The planes' scales, if both frames are bytes in ImageNet's normalisation. One scale for all would tint them.
fn imagenet(frames: [&Frame; 2]) -> Option<[Scale; 3]> {
    const TRIED: usize = 500;
    let rgb = IMAGENET.map(|[mean, deviation]| Scale { black: -mean / deviation, gain: WHITE * deviation });
    let has_bytes = |frame: &Frame, scales: &[Scale; 3]| {
        let is_byte = |at: usize| {
            let level = scales[at / frame.size().pixels()].level(frame.unit(), frame.planes()[at]);
            (0.0..=255.0).contains(&level.round()) && (level - level.round()).abs() < 0.001
        };
        let places = (0..TRIED).map(|n| (n as u64 * frame.planes().len() as u64 / TRIED as u64) as usize);
        places.filter(|&at| is_byte(at)).count() >= TRIED * 9 / 10
    };
    [rgb, [rgb[2], rgb[1], rgb[0]]]
        .into_iter()
        .find(|scales| frames.iter().all(|frame| has_bytes(frame, scales)))
}

fn spread(frame: &Frame) -> Spread {
    Spread::of(frame.size(), 3, |at| frame.unit().value(frame.planes()[at]))
}

/// Takes in the outliers if they are what the frame shows, as particles, stars or a small object are.
fn with_subject(frame: &Frame, spread: Spread) -> Spread {
    let (unit, planes) = (frame.unit(), frame.planes());
    let whites = unit.whites();
    let is_filled = least_white(&spread, &whites).is_some_and(|white| fills(&spread, white));
    if is_filled && !spread.is_blank {
        return spread;
    }
    let Some(Outliers { range, is_subject }) = spread.outliers(planes.len(), |at| unit.value(planes[at]))
    else {
        return spread;
    };
    let is_in_unit = whites.iter().any(|&white| spans(range, white));
    let is_picture =
        if spread.is_blank && !is_filled { is_subject || is_in_unit } else { is_subject && is_in_unit };
    let mut widened = spread;
    if is_picture {
        (widened.core, widened.reach) = (range, range.union(spread.reach));
    }
    // A subject may be clipped, but is never taken for hot pixels.
    let everything = Interval { low: f64::NEG_INFINITY, high: f64::INFINITY };
    widened.bounds = if is_picture || is_subject { everything } else { spread.bounds };
    widened
}

fn fits(range: Interval, white: f64) -> bool {
    range.low >= -OVERSHOOT * white && range.high <= (1.0 + OVERSHOOT) * white
}

fn spans(range: Interval, white: f64) -> bool {
    fits(range, white) && range.span() >= WIDE * white
}

/// Whether samples that fit a unit use it as a picture does, and not as one with a smaller gain would.
fn fills(&Spread { core, reach, whole, step, .. }: &Spread, white: f64) -> bool {
    let is_scaled_bytes = reach.span() / step < (1.0 + SLACK) * WHITE && step * WHITE < (1.0 - SLACK) * white;
    // A dark picture starts at black, and thins out where one with a smaller gain comes to a white of its own.
    let is_dark = reach.low <= DARK * white && core.high <= 0.9 * reach.high;
    let is_dim = reach.span() >= DIM * white && (is_dark || spans(whole, white));
    reach.span() >= WIDE * white || (!is_scaled_bytes && (reach.span() >= DULL * white || is_dim))
}

/// Whether the samples are no finer than 8 bits that run to `white`.
fn is_coarse(spread: &Spread, white: f64) -> bool {
    spread.step * WHITE >= (1.0 - SLACK) * white
}

/// The least of `whites` that the samples fit.
fn least_white(spread: &Spread, whites: &[f64]) -> Option<f64> {
    // A nearly black frame is known by its steps, and by the few samples that the lesser white would cut off.
    let is_nearly_black = |index: usize| {
        spread.whole.high > (1.0 + 1e-6) * whites[index]
            && whites.get(index + 1).is_some_and(|&next| is_coarse(spread, next))
    };
    (0..whites.len()).find(|&at| fits(spread.core, whites[at]) && !is_nearly_black(at)).map(|at| whites[at])
}

/// The white of an ordinary picture: one that fills a common unit, or has 8 bits in it.
fn usual_white(spread: &Spread, whites: &[f64]) -> Option<f64> {
    least_white(spread, whites).filter(|&white| is_coarse(spread, white) || fills(spread, white))
}

/// The indices of the frames with less and more contrast, and the ratio of the two, if they show one scene.
fn contrasts(spreads: &[Spread; 2]) -> Option<([usize; 2], f64)> {
    let [narrow, wide] = if spreads[0].core.span() < spreads[1].core.span() { [0, 1] } else { [1, 0] };
    let ratio = spreads[wide].core.span() / spreads[narrow].core.span();
    spreads[0].resembles(&spreads[1]).then_some(([narrow, wide], ratio))
}

/// Whether no fade, cut or black frame explains how two frames differ.
fn disagree(spreads: [Spread; 2], whites: &[f64]) -> bool {
    let Some((order, ratio)) = contrasts(&spreads) else { return false };
    let [narrow, wide] = order.map(|at| spreads[at]);
    let span = wide.core.span();
    let is_shifted = |low: &Spread, high: &Spread| {
        let only_one_is_signed = low.core.low < -0.1 * span && high.reach.low >= -SLACK * span;
        only_one_is_signed || (ratio < 1.5 && high.core.low - low.core.high > 2.0 * span)
    };
    let outgrows_unit = ratio >= OTHER_CONTRAST
        && usual_white(&narrow, whites)
            .is_some_and(|white| narrow.reach.span() >= DIM * white && !fits(wide.core, white));
    // Those of 12 and 10 bits beside 16.
    let is_other_depth = [16.0, 64.0].iter().any(|gain| (0.85..1.15).contains(&(ratio / gain)));
    let is_other_gain = match usual_white(&wide, whites) {
        Some(white) => ratio >= FAR_GAIN || (white > 1.0 && is_other_depth),
        None => ratio >= OTHER_GAIN,
    };
    outgrows_unit || is_other_gain || is_shifted(&narrow, &wide) || is_shifted(&wide, &narrow)
}

/// The scales of two frames of one kind, or `None` if their units differ. They must differ in their `bulks` too, which
/// leave out a small subject, since that may be in only one frame.
fn shared([first, second]: [Spread; 2], bulks: [Spread; 2], unit: Unit) -> Option<[Scale; 2]> {
    let (both, whites) = (first.with(second), unit.whites());
    let white = usual_white(&both, &whites);
    if !white.is_some_and(|white| is_coarse(&both, white)) {
        // A frame that fills 0 to 1 in fine steps is no dark frame of a greater unit, whatever it shows.
        let fills_one = |one: &Spread| !is_coarse(one, WHITE) && usual_white(one, &whites) == Some(1.0);
        let fills_more = |one: &Spread| {
            usual_white(one, &whites).is_some_and(|white| white > 1.0 && one.core.span() > DARK * white)
        };
        let is_floats = matches!(unit, Unit::Unknown { .. });
        let one_and_more =
            [[first, second], [second, first]].iter().any(|[a, b]| fills_one(a) && fills_more(b));
        if [bulks, [first, second]].iter().all(|&pair| disagree(pair, &whites)) || (is_floats && one_and_more)
        {
            return None;
        }
    }
    Some([white.map_or_else(|| Scale::stretching(both), Scale::up_to); 2])
}

/// The same for frames of two kinds, such as bytes and floats. Each must be in a unit that is common for its kind.
fn mixed(spreads: [Spread; 2], bulks: [Spread; 2], units: [Unit; 2]) -> Option<[Scale; 2]> {
    let gain = |at: usize| least_white(&spreads[at], &units[at].whites()).map(|white| WHITE / white);
    let gains = [gain(0)?, gain(1)?];
    let [spreads, bulks] = [spreads, bulks].map(|pair| [0, 1].map(|at| pair[at].scaled(gains[at])));
    // The type seldom changes during a fade, so less tells the units apart.
    if contrasts(&bulks).is_some_and(|([narrow, _], ratio)| {
        ratio >= OTHER_CONTRAST && usual_white(&spreads[narrow], &[WHITE]).is_none()
    }) {
        return None;
    }
    let [mut common, _] = shared(spreads, bulks, Unit::Levels)?;
    if units.contains(&Unit::Levels) {
        common = Scale::KEEP;
    }
    Some(gains.map(|gain| Scale { black: common.black / gain, gain: common.gain * gain }))
}

/// Two frames, and how the samples of each become levels.
pub(crate) struct Pair<'a> {
    frames: [&'a Frame; 2],
    /// For each plane.
    scales: [[Scale; 3]; 2],
    /// The values beyond which a sample is no part of each picture.
    bounds: [Interval; 2],
    /// That of the frames which are linear light, in place of their scales.
    exposure: Option<Exposure>,
}

impl<'a> Pair<'a> {
    /// Fails if the frames are in different units.
    pub fn new(frames: [&'a Frame; 2]) -> Result<Self> {
        Self::named(frames, ["the first", "the second"])
    }

    /// The same, with what an error is to call them.
    pub fn named(frames: [&'a Frame; 2], names: [&str; 2]) -> Result<Self> {
        let units = frames.map(Frame::unit);
        if units == [Unit::Levels; 2] || units.contains(&Unit::Linear) {
            return Ok(Self::exposed(frames, Self::exposure(frames, None)));
        }
        let bulks = frames.map(spread);
        let spreads = [0, 1].map(|at| with_subject(frames[at], bulks[at]));
        let is_one_kind =
            units[0] == units[1] || matches!(units, [Unit::Unknown { .. }, Unit::Unknown { .. }]);
        let scales = imagenet(frames).map(|scales| [scales; 2]).or_else(|| {
            let scales =
                if is_one_kind { shared(spreads, bulks, units[0]) } else { mixed(spreads, bulks, units) };
            Some(scales?.map(|scale| [scale; 3]))
        });
        scales
            .map(|scales| Self {
                frames,
                scales,
                bounds: spreads.map(|spread| spread.bounds),
                exposure: None,
            })
            .ok_or_else(|| {
                let [first, second] = [0, 1]
                    .map(|at| format!("{} runs from {}", names[at], units[at].describe(spreads[at].reach)));
                Error::invalid(format!("the frames are in different units: {first}, but {second}")).with_help(
                    "give both the same type of sample, and scale them by the same gain and offset",
                )
            })
    }

    /// For the frames that are linear light, if any is. `held` is that of their shot so far.
    pub fn exposure(frames: [&Frame; 2], held: Option<Exposure>) -> Option<Exposure> {
        let linear = frames.iter().filter(|frame| frame.unit() == Unit::Linear);
        let linear: Vec<_> = linear.map(|frame| (frame.size(), frame.planes())).collect();
        (!linear.is_empty()).then(|| Exposure::of(&linear, held))
    }

    /// Linear light gets this [exposure](Self::exposure), and any other frame is taken as it is alone.
    pub fn exposed(frames: [&'a Frame; 2], exposure: Option<Exposure>) -> Self {
        let bounds = [Interval { low: f64::NEG_INFINITY, high: f64::INFINITY }; 2];
        Self { frames, scales: frames.map(|frame| [Scale::alone(frame); 3]), bounds, exposure }
    }

    /// The bytes that [`levels`](Self::levels) allocates.
    pub fn bytes(&self) -> u64 {
        let copied =
            self.frames.iter().zip(self.scales).filter(|(frame, scales)| !scales[0].keeps(frame.unit()));
        copied.map(|(frame, _)| size_of_val(frame.planes()) as u64).sum()
    }

    /// Planar RGB from 0 to 255, in which highlights are white and hot pixels are gone.
    pub fn levels(&self) -> Result<[Cow<'a, [f32]>; 2]> {
        let convert = |which: usize| {
            let (frame, scales, bounds) = (self.frames[which], self.scales[which], self.bounds[which]);
            if let (Unit::Linear, Some(exposure)) = (frame.unit(), self.exposure) {
                return exposure.levels(frame.size(), frame.planes()).map(Cow::Owned);
            }
            let mut levels = levels(frame, scales)?;
            if let Cow::Owned(levels) = &mut levels {
                let is_stray = |at: usize| {
                    let (unit, number) = (frame.unit(), frame.planes()[at]);
                    !bounds.contains(unit.value(number))
                        && scales[at / frame.size().pixels()].clips(unit, number)
                };
                specks::remove(frame.size(), levels, is_stray);
            }
            Ok(levels)
        };
        Ok([convert(0)?, convert(1)?])
    }
}

/// How a frame with no partner looks, in two steps between which samples can be averaged.
pub(crate) struct Shown {
    black: f32,
    gain: f32,
    is_linear: bool,
}

impl Shown {
    /// From 0 for black to 1 for white.
    pub fn share(&self, number: f32) -> f32 {
        light::within((number - self.black) * self.gain, 1.0)
    }

    pub fn level(&self, share: f32) -> f32 {
        255.0 * if self.is_linear { srgb::encode(share) } else { share }
    }
}

impl Frame {
    pub(crate) fn shown(&self) -> Shown {
        let unit = self.unit();
        if unit == Unit::Linear {
            let gain = Exposure::gain_on_screen(self.size(), self.planes());
            return Shown { black: 0.0, gain, is_linear: true };
        }
        let scale = match unit {
            // The format's white may be far above the camera's.
            Unit::Deep(_) => {
                let spread = spread(self);
                usual_white(&spread, &unit.whites()).map_or_else(|| Scale::stretching(spread), Scale::up_to)
            }
            _ => Scale::alone(self),
        };
        let [black, white] = [0.0, WHITE].map(|level| unit.number(scale.black + level / scale.gain));
        Shown { black, gain: (white - black).recip(), is_linear: false }
    }

    /// The level of white, in the samples of a float picture that is in a common unit.
    pub(crate) fn white(&self) -> Result<f32> {
        Ok((WHITE / self.usual_scale()?.gain) as f32)
    }

    /// For callers that clip nothing, and so can take a black picture or one that overshoots.
    pub(crate) fn usual_scale(&self) -> Result<Scale> {
        Scale::usual_alone(self).or_else(|spread| match (spread.core.low, spread.core.high) {
            (-0.25.., ..=2.0) => Ok(Scale::up_to(1.0)),
            (-64.0.., 16.0..=320.0) => Ok(Scale::up_to(WHITE)),
            _ => {
                let range = self.unit().describe(spread.reach);
                Err(Error::invalid(format!("its samples run from {range}, not from 0 to 1, 255 or 65535"))
                    .with_help("scale the samples to run from 0 to 1"))
            }
        })
    }

    /// This picture alone, from 0 to 255. Whatever is lost on the way is reported.
    pub(crate) fn visible_levels(&self) -> Result<Cow<'_, [f32]>> {
        let unit = self.unit();
        let scale = Scale::usual_alone(self).unwrap_or_else(|spread| {
            let range = unit.describe(spread.reach);
            log::warn!("the picture's samples run from {range}, and are scaled to fit 0 to 255");
            Scale::stretching(*spread)
        });
        if !scale.keeps(unit)
            && let count @ 1.. = self.planes().iter().filter(|&&number| scale.clips(unit, number)).count()
        {
            log::warn!("{count} of the picture's samples lie beyond black or white, and are clipped");
        }
        levels(self, [scale; 3])
    }
}
