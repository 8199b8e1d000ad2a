//! The tone curve by which linear light becomes levels: an exposure, and then sRGB with a shoulder for highlights.
//!
//! Estimators are made for pictures as a screen shows them. They bear two stops more or less with little loss, so an
//! exposure is a whole number of stops, and is none at all unless the picture needs it. A scene that no exposure
//! shows whole, such as a dim room with a bright window, gets a logarithm in place of sRGB.

use serde::{Deserialize, Serialize};

use super::specks;
use crate::base::error::Result;
use crate::base::memory;
use crate::media::{Size, srgb};

/// The share of white from which the curve bends towards it, in place of clipping.
const KNEE: f32 = 0.8;
/// The curve's table ends here, where sRGB is a tenth of a level below white.
const BRIGHTEST: f32 = 65536.0;
/// A few pixels that are this many times brighter than white are a renderer's fireflies, or hot pixels.
const FIREFLY: f32 = 8.0;
/// The stops that are tried, either way. They cover all that half floats hold.
const MOST_STOPS: i32 = 24;
const SAMPLES: usize = 8192;
/// The pixels between two samples that are compared. Neighbours share their noise after demosaicing.
const APART: usize = 2;
/// Few enough that fine texture and noise stay within one.
const BINS: usize = 16;
/// The weight of contrast that neighbours do not share. It decides where there is no other, as in a fine random texture.
const GRAIN: f64 = 0.05;
/// The share of the most detail that the chosen exposure shows at least. The darkest such one is taken.
const ENOUGH: f64 = 0.9;
/// The same for leaving a dark picture as it is,
const ENOUGH_IF_DARK: f64 = 0.75;
/// for leaving one with large highlights as it is, if its median is at most `MIDTONE`,
const ENOUGH_WITH_HIGHLIGHTS: f64 = 0.6;
const MIDTONE: f32 = 0.25;
/// and for keeping the exposure that a shot has had so far.
const ENOUGH_IN_SHOT: f64 = 0.5;
/// A screen does not show a scene whole if this share of it is above white,
const MOST_BURNT: f64 = 0.1;
/// or if, for the sake of its highlights, this share is below `SHADOW`, which is level 16.
const MOST_CRUSHED: f64 = 0.25;
const SHADOW: f32 = 0.005;
/// The quantiles of the light that a logarithm spans, and the most stops between them.
const SPANNED: [f64; 2] = [0.1, 0.99];
const LONGEST_SPAN: f32 = 16.0;

/// It is stored in the record of a results folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exposure {
    /// By which light is brightened.
    stops: i8,
    /// The stops below white over which the curve is a logarithm. `None` for sRGB.
    span: Option<u8>,
}

impl Exposure {
    /// One for all these frames, which are three planes each. `held` is that of the shot so far.
    pub fn of(frames: &[(Size, &[f32])], held: Option<Self>) -> Self {
        let samples: Vec<_> = frames.iter().flat_map(|&(size, planes)| neighbours(size, planes)).collect();
        let (screen, most) = Self::on_screen(&samples);
        let held = held.filter(|held| held.detail(&samples) >= ENOUGH_IN_SHOT * most);
        held.or_else(|| screen.widened(&samples)).unwrap_or(screen)
    }

    /// The factor with which plain sRGB shows a frame best.
    pub fn gain_on_screen(size: Size, planes: &[f32]) -> f32 {
        Self::on_screen(&neighbours(size, planes).collect::<Vec<_>>()).0.gain()
    }

    /// That for sRGB, and the most detail that any shows.
    fn on_screen(samples: &[[f32; 2]]) -> (Self, f64) {
        let with = |stops: i32| Self { stops: stops as i8, span: None };
        let details: Vec<_> =
            (-MOST_STOPS..=MOST_STOPS).map(|stops| (stops, with(stops).detail(samples))).collect();
        let most = details.iter().map(|&(_, detail)| detail).fold(0.0, f64::max);
        let showing = |share: f64| {
            details.iter().filter(move |(_, detail)| *detail >= share * most).map(|&(stops, _)| stops)
        };
        let darkest = showing(ENOUGH).next().unwrap_or(0);
        let has_midtones = 2 * lit(samples).filter(|&light| light <= MIDTONE).count() >= lit(samples).count();
        let share = match darkest {
            1.. => ENOUGH_IF_DARK,
            _ if has_midtones => ENOUGH_WITH_HIGHLIGHTS,
            _ => ENOUGH,
        };
        (with(showing(share).find(|&stops| stops == 0).unwrap_or(darkest)), most)
    }

    /// A logarithm, if this exposure for a screen loses much that a logarithm shows.
    fn widened(self, samples: &[[f32; 2]]) -> Option<Self> {
        let mut lights: Vec<_> = lit(samples).filter(|light| light.is_finite()).collect();
        lights.sort_unstable_by(f32::total_cmp);
        let last = lights.len().checked_sub(1)?;
        let below = |most: f32| {
            lights.partition_point(|light| light * self.gain() <= most) as f64 / lights.len() as f64
        };
        let is_lossy = 1.0 - below(1.0) > MOST_BURNT || (self.stops != 0 && below(SHADOW) > MOST_CRUSHED);
        let [low, high] = SPANNED.map(|share| lights[(share * last as f64) as usize].log2().round());
        let wide = Self {
            stops: (-high as i32).clamp(-MOST_STOPS, MOST_STOPS) as i8,
            span: Some((high - low).min(LONGEST_SPAN) as u8),
        };
        (is_lossy && wide.detail(samples) >= self.detail(samples)).then_some(wide)
    }

    fn gain(self) -> f32 {
        2.0_f32.powi(self.stops.into())
    }

    /// From 0 for black to 1 for white, and beyond.
    fn encode(self, light: f32) -> f32 {
        match self.span.map(|span| f32::from(span).exp2()) {
            Some(range) => (range * light).ln_1p() / range.ln_1p(),
            None => srgb::encode(light),
        }
    }

    fn decode(self, value: f32) -> f32 {
        match self.span.map(|span| f32::from(span).exp2()) {
            Some(range) => (value * range.ln_1p()).exp_m1() / range,
            None => srgb::decode(value),
        }
    }

    /// Levels, by the upper half of a float's bits. A power for each sample would take longer than reading the file.
    fn curve(self) -> Vec<f32> {
        let level = |upper: u32| {
            let value = self.encode(f32::from_bits(upper << 16));
            let beyond = (value - KNEE).max(0.0) / (1.0 - KNEE);
            255.0 * (value.min(KNEE) + (1.0 - KNEE) * beyond / (1.0 + beyond))
        };
        (0..=(BRIGHTEST.to_bits() >> 16) + 1).map(level).collect()
    }

    /// The bits that a sample tells of its neighbour, as a screen would show both. Black, white and noise tell none.
    fn detail(self, samples: &[[f32; 2]]) -> f64 {
        let edges: [f32; BINS - 1] =
            std::array::from_fn(|bin| self.decode((bin + 1) as f32 / BINS as f32) / self.gain());
        let bin = |light: f32| edges.partition_point(|&edge| edge <= light);
        let (mut firsts, mut seconds, mut both) = ([0; BINS], [0; BINS], [0; BINS * BINS]);
        for &[first, second] in samples {
            let (first, second) = (bin(first), bin(second));
            firsts[first] += 1;
            seconds[second] += 1;
            both[first * BINS + second] += 1;
        }
        let entropy = |counts: &[u32]| {
            let shares = counts
                .iter()
                .filter(|&&count| count > 0)
                .map(|&count| f64::from(count) / samples.len() as f64);
            -shares.map(|share| share * share.log2()).sum::<f64>()
        };
        (1.0 + GRAIN) * entropy(&firsts) + entropy(&seconds) - entropy(&both)
    }

    /// From 0 to 255. Negative light is black, infinity is white, and a speck of NaN takes its neighbours' level.
    pub fn levels(self, size: Size, planes: &[f32]) -> Result<Vec<f32>> {
        let (gain, curve) = (self.gain(), self.curve());
        let level = |light: &f32| {
            let bits = within(light * gain, BRIGHTEST).to_bits();
            let (at, share) = ((bits >> 16) as usize, (bits & 0xffff) as f32 / 65536.0);
            curve[at] + share * (curve[at + 1] - curve[at])
        };
        let mut levels = memory::collect(planes.iter().map(level))?;
        // On black, bright specks are what the frame shows, such as stars or sparks.
        let is_lit = 2 * levels.iter().filter(|&&level| level >= 1.0).count() > levels.len();
        specks::remove(size, &mut levels, |at| {
            planes[at].is_nan() || (is_lit && planes[at] * gain > FIREFLY)
        });
        Ok(levels)
    }
}

/// The first of each two samples, unless it is black.
fn lit(samples: &[[f32; 2]]) -> impl Iterator<Item = f32> {
    samples.iter().map(|[one, _]| *one).filter(|&light| light > 0.0)
}

/// From 0 to `most`. NaN and -0 give 0.
pub(super) fn within(light: f32, most: f32) -> f32 {
    if light > 0.0 { light.min(most) } else { 0.0 }
}

/// Samples from all over the planes, each with one a little to its right, or to its left at the edge.
fn neighbours(size: Size, planes: &[f32]) -> impl Iterator<Item = [f32; 2]> {
    (0..SAMPLES.min(planes.len())).map(move |n| {
        // Steps of the golden ratio fall in with no pattern of rows or columns.
        let at = ((u64::from((n as u32).wrapping_mul(0x9e37_79b9)) * planes.len() as u64) >> 32) as usize;
        let x = at % size.width;
        [planes[at], planes[if x + APART < size.width { at + APART } else { at - x.min(APART) }]]
    })
}
