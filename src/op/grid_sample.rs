//! PyTorch's `grid_sample`.

use super::check;
use crate::base::error::{Error, Result};

/// Parameters of [`Device::grid_sample`](crate::Device::grid_sample), with PyTorch's defaults.
///
/// ```
/// use anywarp::{GridSample, Interpolation, Padding};
///
/// let smooth = GridSample::new().mode(Interpolation::Bicubic).padding_mode(Padding::Border);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GridSample {
    pub(crate) mode: Interpolation,
    pub(crate) padding_mode: Padding,
    pub(crate) align_corners: bool,
}

/// How a value between pixels is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// From the 2 x 2 pixels around it.
    #[default]
    Bilinear,
    /// The nearest pixel; ties go to the even index.
    Nearest,
    /// From the 4 x 4 pixels around it, by cubic convolution with A = -0.75.
    Bicubic,
}

/// What lies outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest edge pixel.
    Border,
    /// The image, mirrored again and again.
    Reflection,
}

impl GridSample {
    /// Bilinear, zeros outside, corners not aligned.
    pub fn new() -> Self {
        Self::default()
    }

    /// How values between pixels are made.
    #[must_use]
    pub fn mode(self, mode: Interpolation) -> Self {
        Self { mode, ..self }
    }

    /// What lies outside the image.
    #[must_use]
    pub fn padding_mode(self, padding_mode: Padding) -> Self {
        Self { padding_mode, ..self }
    }

    /// Whether -1 and 1 are the centres of the edge pixels (true) or their outer edges (false).
    #[must_use]
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }
}

impl Interpolation {
    /// The pixels read for one value.
    pub(crate) fn taps(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Bilinear => 4,
            Self::Bicubic => 16,
        }
    }
}

pub(super) fn output_shape([input, grid]: [&[usize]; 2]) -> Result<Vec<usize>> {
    let [n, c, _, _] = check::axes("input", input)?;
    let [batch, h, w, coordinates] = check::axes("grid", grid)?;
    if batch == n && coordinates == 2 {
        return check::made_from("input", input, vec![n, c, h, w]);
    }
    let error = Error::invalid(format!("grid needs shape [{n}, height, width, 2], but has shape {grid:?}"));
    Err(match [batch, h] == [n, 2] {
        true => error
            .with_help(format!("this looks channels-first; transpose it to [{n}, {w}, {coordinates}, 2]")),
        false => error,
    })
}
