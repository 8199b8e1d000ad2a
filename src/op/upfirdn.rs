//! StyleGAN2's resampling filter.

use super::parameter::{MAX, parameters};
use super::schema::{Role, Schema};
use super::{Op, check};
use crate::base::error::{Error, Result};

/// Along either side of a kernel.
const MAX_TAPS: usize = 128;

pub(super) const SCHEMA: Schema = Schema {
    name: "upfirdn2d",
    title: "Upfirdn2d",
    summary: "StyleGAN2's resampling: inserts zeros, pads, convolves every channel with `kernel`, `[height, width]`, and subsamples.",
    inputs: &[("input", Role::Tensor), ("kernel", Role::Fixed)],
    parameters: Upfirdn2d::parameters,
    build: |given| Op::Upfirdn2d(Upfirdn2d::read(given)),
    ..Schema::USUAL
};

parameters! {
    /// Parameters of [`Device::upfirdn2d`](crate::Device::upfirdn2d). Pairs are `[height, width]`.
    ///
    /// ```
    /// let doubling = anywarp::Upfirdn2d::new().up([2, 2]).pad_before([2, 2]).pad_after([1, 1]);
    /// ```
    #[derive(Eq, Hash)]
    pub struct Upfirdn2d;
    new {}
    set {
        /// Each pixel is followed by zeros, to make so many.
        up: [usize; 2] = [1, 1], 1..=64;
        /// One of so many results is kept.
        down: [usize; 2] = [1, 1], 1..=64;
        /// Zeros added above and to the left. A negative number crops.
        pad_before: [isize; 2] = [0, 0], -MAX..=MAX;
        /// Zeros added below and to the right. A negative number crops.
        pad_after: [isize; 2] = [0, 0], -MAX..=MAX;
    }
}

impl Default for Upfirdn2d {
    fn default() -> Self {
        Self::new()
    }
}

impl Upfirdn2d {
    pub(super) fn output_shape(&self, [input, kernel]: [&[usize]; 2]) -> Result<Vec<usize>> {
        self.check()?;
        let [n, c, ..] = check::image("input", input)?;
        if kernel.len() != 2 || !kernel.iter().all(|side| (1..=MAX_TAPS).contains(side)) {
            return Err(Error::invalid(format!(
                "kernel needs a height and a width from 1 to {MAX_TAPS}, but has shape {kernel:?}"
            )));
        }
        let side = |axis: usize| {
            let padded = (input[2 + axis] * self.up[axis])
                .checked_add_signed(self.pad_before[axis] + self.pad_after[axis]);
            Some(padded?.checked_sub(kernel[axis])? / self.down[axis] + 1)
        };
        side(0).zip(side(1)).map(|(h, w)| vec![n, c, h, w]).ok_or_else(|| {
            Error::invalid(format!(
                "kernel {kernel:?} does not fit input {input:?} once that is upsampled and padded"
            ))
            .with_help("add padding, or use a larger input")
        })
    }

    /// What gives the input's gradient from the output's, with the kernel reversed.
    pub(crate) fn transposed(&self, [input, kernel, output]: [&[usize]; 3]) -> Self {
        let pad_before = [0, 1].map(|axis| kernel[axis] as isize - 1 - self.pad_before[axis]);
        let pad_after = [0, 1].map(|axis| {
            ((input[2 + axis] - 1) * self.up[axis] + 1) as isize
                - (output[2 + axis] * self.down[axis]) as isize
                + self.pad_before[axis]
        });
        Self { up: self.down, down: self.up, pad_before, pad_after }
    }

    /// The pixels that an output reads along an axis, each with its tap, in order. Some may lie outside.
    #[inline(always)]
    pub(crate) fn taps(
        &self,
        axis: usize,
        output: usize,
        length: usize,
    ) -> impl Iterator<Item = (isize, usize)> {
        let (up, start) = (self.up[axis], (output * self.down[axis]) as isize - self.pad_before[axis]);
        let skipped = (-start).rem_euclid(up as isize);
        ((start + skipped) / up as isize..)
            .zip((0..length.saturating_sub(skipped as usize)).rev().step_by(up))
    }
}
