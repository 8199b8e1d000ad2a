//! The Middlebury colour wheel (Baker et al. 2011).

use std::f64::consts::PI;

use super::FlowField;
use super::field::{is_known, magnitude};

/// The corners of the wheel, each with the steps to the next. They are uneven because the eye
/// tells more shades apart between some hues than between others.
const CORNERS: [([i32; 3], i32); 6] =
    [([1, 0, 0], 15), ([1, 1, 0], 6), ([0, 1, 0], 4), ([0, 1, 1], 11), ([0, 0, 1], 13), ([1, 0, 1], 6)];

/// How the Middlebury code dims motion that is off the scale.
const BEYOND: f64 = 0.75;

fn hues() -> Vec<[f64; 3]> {
    let mut hues = Vec::new();
    for (index, (from, steps)) in CORNERS.into_iter().enumerate() {
        let (to, _) = CORNERS[(index + 1) % CORNERS.len()];
        let hue =
            |step| [0, 1, 2].map(|c| f64::from(255 * from[c] + (to[c] - from[c]) * (255 * step / steps)));
        hues.extend((0..steps).map(hue));
    }
    hues
}

/// Never quite 0, so that it can be divided by.
fn largest(motions: &[[f32; 2]]) -> f64 {
    let known = motions.iter().copied().filter(|&motion| is_known(motion));
    known.map(magnitude).fold(f64::MIN_POSITIVE, f64::max)
}

/// RGB bytes for each motion. One of `max_flow`, or else the largest known one, is fully saturated.
pub(crate) fn paint(motions: &[[f32; 2]], max_flow: Option<f64>) -> Vec<u8> {
    let hues = hues();
    let largest = max_flow.unwrap_or_else(|| largest(motions));
    let colour = |&motion: &[f32; 2]| {
        if !is_known(motion) {
            return [0; 3];
        }
        let [x, y] = motion.map(f64::from);
        let position = ((-y).atan2(-x) / PI + 1.0) / 2.0 * (hues.len() - 1) as f64;
        let (before, after) = (hues[position as usize], hues[(position as usize + 1) % hues.len()]);
        let saturation = magnitude(motion) / largest;
        [0, 1, 2].map(|c| {
            let hue = before[c] + position.fract() * (after[c] - before[c]);
            (if saturation > 1.0 { BEYOND * hue } else { 255.0 - saturation * (255.0 - hue) }) as u8
        })
    };
    motions.iter().map(colour).collect::<Vec<_>>().into_flattened()
}

impl FlowField {
    /// Pictures the flow with the Middlebury colour wheel, as `[height][width][3]` RGB bytes.
    ///
    /// Hue is direction. Saturation is magnitude, relative to the largest known motion in this
    /// field. Still pixels are white and unknown ones black.
    pub fn to_rgb8(&self) -> Vec<u8> {
        paint(self.motions(), None)
    }

    /// The same picture, in which a motion of `max_flow` pixels has full colour, and a larger one is dimmed. One scale
    /// for all of a video keeps it from flickering.
    ///
    /// ```
    /// let flow = anywarp::FlowField::new(3, 1, vec![0.0, 0.0, 2.0, 0.0, 4.0, 0.0])?;
    /// assert_eq!(flow.largest_motion(), 4.0);
    /// assert_eq!(flow.to_rgb8_with(2.0), [255, 255, 255, 255, 0, 0, 191, 0, 0]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn to_rgb8_with(&self, max_flow: f32) -> Vec<u8> {
        paint(self.motions(), Some(f64::from(max_flow).max(f64::MIN_POSITIVE)))
    }

    /// The length in pixels of the largest known motion, or 0 if none is known.
    pub fn largest_motion(&self) -> f32 {
        largest(self.motions()) as f32
    }
}
