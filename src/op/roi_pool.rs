//! The two kinds of deformable RoI pooling. The builder works out their [bins](super::bins).

use super::parameter::{MAX, parameters};
use super::schema::{Role, Schema};
use super::{Composite, Op, check};
use crate::base::error::{Error, Result};

const INPUTS: &[(&str, Role)] =
    &[("input", Role::Tensor), ("boxes", Role::Boxes), ("offset", Role::Optional)];

pub(super) const PLAIN: Schema = Schema {
    name: "deform_roi_pool",
    title: "DeformRoiPool",
    summary: "mmcv's deformable RoI pooling: aligned RoIAlign whose bins are moved by `offset`, `[R, 2, bins down, bins across]` \
        with x first.",
    inputs: INPUTS,
    parameters: DeformRoiPool::parameters,
    build: |given| Op::Composite(Composite::RoiPool(DeformRoiPool::read(given))),
    ..Schema::USUAL
};

pub(super) const SENSITIVE: Schema = Schema {
    name: "deform_psroi_pool",
    title: "DeformPsroiPool",
    summary: "DCNv2's position-sensitive deformable RoI pooling. `offset` is `[R, 2 * classes, parts down, parts across]` with x first.",
    inputs: INPUTS,
    parameters: DeformPsroiPool::parameters,
    build: |given| Op::Composite(Composite::PsroiPool(DeformPsroiPool::read(given))),
    ..Schema::USUAL
};

parameters! {
    /// Parameters of [`Device::deform_roi_pool`](crate::Device::deform_roi_pool), with mmcv's defaults.
    pub struct DeformRoiPool;
    new {
        /// The bins down and across.
        output_size: [usize; 2], 1..=MAX;
    }
    set {
        /// From the boxes' coordinates to the input's.
        spatial_scale: f32 = 1.0;
        /// The samples along each side of a bin, at most 64. With 0, there is one for each pixel of that side, rounded up.
        sampling_ratio: usize = 0, i64::MIN..=64;
        /// An offset of 1 moves a bin by this share of its box.
        gamma: f32 = 0.1;
    }
}

parameters! {
    /// Parameters of [`Device::deform_psroi_pool`](crate::Device::deform_psroi_pool).
    pub struct DeformPsroiPool;
    new {
        /// The bins down and across.
        output_size: [usize; 2], 1..=MAX;
    }
    set {
        /// From the boxes' coordinates to the input's.
        spatial_scale: f32 = 1.0;
        /// A box has so many regions down and across, each with input channels of its own.
        group_size: usize = 1, 1..=256;
        /// The samples along each side of a bin.
        samples: usize = 4, 1..=64;
        /// An offset of 1 moves a bin by this share of its box.
        gamma: f32 = 0.1;
    }
}

/// The boxes and the input's channels.
fn sizes(inputs: &[&[usize]]) -> Result<[usize; 2]> {
    check::input_count(inputs, inputs.len().clamp(2, 3))?;
    let [n, c, ..] = check::image("input", inputs[0])?;
    match *inputs[1] {
        [count, 5] if n > 0 || count == 0 => Ok([count, c]),
        ref shape => Err(Error::invalid(format!(
            "boxes needs shape [boxes, 5] and an image to lie in, but has shape {shape:?}"
        ))
        .with_help("each row is (batch index, x1, y1, x2, y2)")),
    }
}

impl DeformRoiPool {
    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        self.check()?;
        let ([count, channels], [down, across]) = (sizes(inputs)?, self.output_size);
        if let Some(offset) = inputs.get(2) {
            check::shape_is("offset", offset, [count, 2, down, across], "boxes, 2, bins down, bins across")?;
        }
        Ok(vec![count, channels, down, across])
    }
}

impl DeformPsroiPool {
    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        self.check()?;
        let ([count, channels], regions) = (sizes(inputs)?, self.group_size.pow(2));
        let mut classes = 1;
        if let Some(offset) = inputs.get(2) {
            let [_, pairs, down, across] = check::image("offset", offset)?;
            classes = pairs.div_ceil(2);
            let meaning = "boxes, 2 * classes, parts down, parts across";
            check::shape_is("offset", offset, [count, 2 * classes, down, across], meaning)?;
        }
        if !channels.is_multiple_of(classes.saturating_mul(regions)) {
            return Err(Error::invalid(format!(
                "the square of group_size {}, times the offset's {classes} classes, does not divide {channels} input channels",
                self.group_size
            )));
        }
        Ok(vec![count, channels / regions, self.output_size[0], self.output_size[1]])
    }
}

/// Which of `parts` a bin belongs to. The original rounds this quotient in `f32`.
pub(crate) fn part(bin: usize, bins: usize, parts: usize) -> usize {
    ((bin as f32 / bins as f32 * parts as f32) as usize).min(parts - 1)
}
