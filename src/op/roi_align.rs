//! RoIAlign.

use super::parameter::{Choice, parameters};
use super::schema::{Role, Schema};
use super::{Op, check};
use crate::base::error::{Error, Result};

pub(super) const SCHEMA: Schema = Schema {
    name: "roi_align",
    title: "RoiAlign",
    summary: "Pools each box `(batch index, x1, y1, x2, y2)` to the same number of bins, as in torchvision and mmcv.",
    inputs: &[("input", Role::Tensor), ("rois", Role::Boxes)],
    parameters: RoiAlign::parameters,
    build: |given| Op::RoiAlign(RoiAlign::read(given)),
    ..Schema::USUAL
};

parameters! {
    /// Parameters of [`Device::roi_align`](crate::Device::roi_align), with torchvision's defaults.
    ///
    /// ```
    /// let detectron2 = anywarp::RoiAlign::new([7, 7]).spatial_scale(1.0 / 16.0).aligned(true);
    /// ```
    pub struct RoiAlign;
    new {
        /// The bins down and across.
        output_size: [usize; 2];
    }
    set {
        /// From the boxes' coordinates to the input's.
        spatial_scale: f32 = 1.0;
        /// The samples along each side of a bin, at most 256. With 0, there is one for each pixel of that side, rounded up.
        sampling_ratio: usize = 0, i64::MIN..=256;
        /// Whether boxes are shifted by half a pixel. If not, a box is at least a pixel large.
        aligned: bool = false;
        /// How a bin's samples become one value.
        mode: Pooling = Pooling::Average;
    }
    internal {
        /// ONNX's `max` takes the largest of a sample's four weighted corners in place of their sum.
        by_corner: bool = false;
    }
}

/// How a bin's samples become one value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pooling {
    /// Their mean.
    #[default]
    Average,
    /// The largest, as in mmcv.
    Max,
}

impl Choice for Pooling {
    const WORDS: &[(&str, Self)] = &[("avg", Self::Average), ("max", Self::Max)];
}

impl RoiAlign {
    /// The boxes are `[R, 5]`, or `[1, 1, R, 5]`.
    pub(super) fn output_shape(&self, [input, rois]: [&[usize]; 2]) -> Result<Vec<usize>> {
        let [n, c, ..] = check::axes("input", input)?;
        self.check()?;
        match *rois {
            [count, 5] | [1, 1, count, 5] if n > 0 || count == 0 => {
                check::made_from("input", input, vec![count, c, self.output_size[0], self.output_size[1]])
            }
            _ => Err(Error::invalid(format!(
                "rois needs shape [boxes, 5] and an image to lie in, but has shape {rois:?}"
            ))
            .with_help("each row is (batch index, x1, y1, x2, y2)")),
        }
    }

    /// The samples of a bin. Adaptive sampling is taken to be of boxes a few pixels a bin.
    pub(super) fn usual_samples(&self) -> usize {
        if self.sampling_ratio > 0 { self.sampling_ratio.pow(2) } else { 9 }
    }

    /// Where a box starts along an axis, a bin's length, and its samples, which may be very many.
    #[inline(always)]
    pub(crate) fn bins(&self, axis: usize, roi: &[f32]) -> [f32; 3] {
        let shift = if self.aligned { 0.5 } else { 0.0 };
        let [start, end] = [2 - axis, 4 - axis].map(|index| roi[index] * self.spatial_scale - shift);
        let bin =
            (if self.aligned { end - start } else { (end - start).max(1.0) }) / self.output_size[axis] as f32;
        [start, bin, if self.sampling_ratio > 0 { self.sampling_ratio as f32 } else { bin.ceil().max(0.0) }]
    }

    /// The most samples of a bin that need looking at, along an axis of `side` pixels. Adaptive ones are more than half
    /// a pixel apart.
    pub(crate) fn most_samples(&self, side: usize) -> usize {
        if self.sampling_ratio > 0 { self.sampling_ratio } else { 2 * side + 8 }
    }
}
