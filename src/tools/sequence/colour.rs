//! The one colour scale of a video of flow.

use crate::base::error::Result;
use crate::base::memory;
use crate::media::FlowField;
use crate::media::field::{is_known, magnitude};

/// The pairs that it is measured on.
const SAMPLES: usize = 8;
/// The share of a sample's pixels that the scale covers. The rest may be wild estimates.
const COVERED: f64 = 0.99;
/// In pixels. Any less would paint the noise of a still scene in full colour.
const LEAST_SCALE: f64 = 1.0;

/// Which of so many pairs to measure. They are from all through the sequence, since the first ones are often still.
pub(super) fn samples(pairs: usize) -> Vec<usize> {
    let count = SAMPLES.min(pairs);
    (0..count).map(|n| (2 * n + 1) * pairs / (2 * count)).collect()
}

/// The motion that would get full colour in this sample alone.
pub(super) fn measure(flow: &FlowField) -> Result<f64> {
    let mut lengths =
        memory::collect(flow.motions().iter().map(|&m| if is_known(m) { magnitude(m) } else { 0.0 }))?;
    let rank = (COVERED * lengths.len() as f64) as usize;
    Ok(*lengths.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// The motion that gets full colour in all.
pub(super) fn settle(mut scales: Vec<f64>) -> f64 {
    // The largest may span a cut, which would wash out all the rest. A short clip has none to spare.
    scales.sort_by(|a, b| b.total_cmp(a));
    let scale =
        scales.get(usize::from(scales.len() == SAMPLES)).map_or(LEAST_SCALE, |scale| scale.max(LEAST_SCALE));
    // Rounded, so that the number printed gives the same colours when passed back.
    (scale * 10.0).ceil() / 10.0
}
