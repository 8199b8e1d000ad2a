//! Resizing, pooling and padding, which all come down to a table for each axis.

use super::check;
use crate::base::error::{Error, Result};

/// Takes `input [N, C, H, W]`, `rows [Ho, taps, 2]` and `columns [Wo, taps, 2]`. A tap is a pixel's position and its weight. An
/// output is the weighted sum, or the maximum, over all pairs of its row's and its column's taps. Those of weight 0 do not count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Taps {
    pub max: bool,
    /// The output where no tap counts.
    pub fill: f32,
}

pub(super) fn output_shape([input, rows, columns]: [&[usize]; 3]) -> Result<Vec<usize>> {
    let [n, c, ..] = check::image("input", input)?;
    match (rows, columns) {
        (&[height, down, 2], &[width, across, 2]) if ![height, down, width, across].contains(&0) => {
            Ok(vec![n, c, height, width])
        }
        _ => Err(Error::invalid(format!("{rows:?} and {columns:?} are not tables of taps"))),
    }
}

/// The pixel of `0..length` at a tap's position.
#[inline(always)]
pub(crate) fn pixel(position: f32, length: usize) -> usize {
    (position as usize).min(length - 1)
}
