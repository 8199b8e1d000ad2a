//! Work that is limited by one thing alone, with which a device's peak is measured.

use super::check;
use crate::base::error::Result;

/// Each of [`Probe::CHAINS`] values starts as `x` plus its number, and `rounds` times becomes `value * x + x`.
/// The output is their sum. With no rounds, it is `x` itself: a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub(crate) rounds: usize,
}

impl Probe {
    /// Independent multiply-adds: enough to fill any processor's pipelines.
    pub(crate) const CHAINS: usize = 24;
    /// The length of the input's rows.
    pub(crate) const WIDTH: usize = 512;

    pub(super) fn output_shape(inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let shape = [1, 1, check::only_image(inputs)?[2], Self::WIDTH];
        check::shape_is("input", inputs[0], shape, "that of a probe")?;
        Ok(shape.to_vec())
    }
}
