//! PyTorch's `grid_sample`.

use super::parameter::{Choice, parameters};
use super::schema::{Role, Schema};
use super::{Op, check};
use crate::base::error::{Error, Result};

pub(super) const SCHEMA: Schema = Schema {
    name: "grid_sample",
    title: "GridSample",
    summary: "PyTorch's `grid_sample` of `[N, C, H, W]` at the points `[N, Ho, Wo, 2]`.",
    inputs: &[("input", Role::Tensor), ("grid", Role::Tensor)],
    parameters: GridSample::parameters,
    build: |given| Op::GridSample(GridSample::read(given)),
    ..Schema::USUAL
};

parameters! {
    /// Parameters of [`Device::grid_sample`](crate::Device::grid_sample), with PyTorch's defaults.
    ///
    /// ```
    /// use anywarp::{GridSample, Interpolation, Padding};
    ///
    /// let smooth = GridSample::new().mode(Interpolation::Bicubic).padding_mode(Padding::Border);
    /// ```
    #[derive(Eq, Hash)]
    pub struct GridSample;
    new {}
    set {
        /// How values between pixels are made.
        mode: Interpolation = Interpolation::Bilinear;
        /// What lies outside the image.
        padding_mode: Padding = Padding::Zeros;
        /// Whether -1 and 1 are the centres of the edge pixels (true) or their outer edges (false).
        align_corners: bool = false;
    }
}

impl Default for GridSample {
    fn default() -> Self {
        Self::new()
    }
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

impl Choice for Padding {
    const WORDS: &[(&str, Self)] =
        &[("zeros", Self::Zeros), ("border", Self::Border), ("reflection", Self::Reflection)];
}

impl Choice for Interpolation {
    const WORDS: &[(&str, Self)] =
        &[("bilinear", Self::Bilinear), ("nearest", Self::Nearest), ("bicubic", Self::Bicubic)];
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

impl GridSample {
    pub(super) fn output_shape(&self, [input, grid]: [&[usize]; 2]) -> Result<Vec<usize>> {
        self.check()?;
        let [n, c, _, _] = check::axes("input", input)?;
        let [batch, h, w, coordinates] = check::axes("grid", grid)?;
        if batch == n && coordinates == 2 {
            return check::made_from("input", input, vec![n, c, h, w]);
        }
        let error =
            Error::invalid(format!("grid needs shape [{n}, height, width, 2], but has shape {grid:?}"));
        Err(match [batch, h] == [n, 2] {
            true => error.with_help(format!(
                "this looks channels-first; transpose it to [{n}, {w}, {coordinates}, 2]"
            )),
            false => error,
        })
    }
}
