//! RoIAlign.

use super::check;
use crate::base::error::{Error, Result};

/// More samples than this along a bin's side are surely a mistake.
const MAX_RATIO: usize = 256;

/// Parameters of [`Device::roi_align`](crate::Device::roi_align), with torchvision's defaults.
///
/// ```
/// let detectron2 = anywarp::RoiAlign::new([7, 7]).spatial_scale(1.0 / 16.0).aligned(true);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoiAlign {
    pub(crate) size: [usize; 2],
    pub(crate) scale: f32,
    pub(crate) ratio: usize,
    pub(crate) aligned: bool,
    pub(crate) mode: Pooling,
    /// ONNX's `max` takes the largest of a sample's four weighted corners in place of their sum.
    pub(crate) by_corner: bool,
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

impl RoiAlign {
    /// For bins of `[height, width]`: scale 1, adaptive sampling, not aligned, and the mean.
    pub fn new(output_size: [usize; 2]) -> Self {
        Self {
            size: output_size,
            scale: 1.0,
            ratio: 0,
            aligned: false,
            mode: Pooling::Average,
            by_corner: false,
        }
    }

    /// From the boxes' coordinates to the input's.
    #[must_use]
    pub fn spatial_scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// The samples along each side of a bin, at most 256. With 0, there is one for each pixel of that side, rounded up.
    #[must_use]
    pub fn sampling_ratio(self, ratio: usize) -> Self {
        Self { ratio, ..self }
    }

    /// Whether boxes are shifted by half a pixel. If not, a box is at least a pixel large.
    #[must_use]
    pub fn aligned(self, aligned: bool) -> Self {
        Self { aligned, ..self }
    }

    /// How a bin's samples become one value.
    #[must_use]
    pub fn mode(self, mode: Pooling) -> Self {
        Self { mode, ..self }
    }

    /// The boxes are `[R, 5]`, or `[1, 1, R, 5]`.
    pub(super) fn output_shape(&self, [input, rois]: [&[usize]; 2]) -> Result<Vec<usize>> {
        let [n, c, ..] = check::axes("input", input)?;
        check::parameter("output_size", &self.size, 0)?;
        if self.ratio > MAX_RATIO || !self.scale.is_finite() {
            let Self { ratio, scale, .. } = self;
            return Err(Error::invalid(format!(
                "sampling_ratio must be at most {MAX_RATIO} and spatial_scale finite, but they are {ratio} and {scale}"
            )));
        }
        match *rois {
            [count, 5] | [1, 1, count, 5] if n > 0 || count == 0 => {
                check::made_from("input", input, vec![count, c, self.size[0], self.size[1]])
            }
            _ => Err(Error::invalid(format!(
                "rois needs shape [boxes, 5] and an image to lie in, but has shape {rois:?}"
            ))
            .with_help("each row is (batch index, x1, y1, x2, y2)")),
        }
    }

    /// Where a box starts along an axis, a bin's length, and its samples, which may be very many.
    #[inline(always)]
    pub(crate) fn bins(&self, axis: usize, roi: &[f32]) -> [f32; 3] {
        let shift = if self.aligned { 0.5 } else { 0.0 };
        let [start, end] = [2 - axis, 4 - axis].map(|index| roi[index] * self.scale - shift);
        let bin = (if self.aligned { end - start } else { (end - start).max(1.0) }) / self.size[axis] as f32;
        [start, bin, if self.ratio > 0 { self.ratio as f32 } else { bin.ceil().max(0.0) }]
    }

    /// The most samples of a bin that need looking at, along an axis of `side` pixels. Adaptive ones are more than half
    /// a pixel apart.
    pub(crate) fn most_samples(&self, side: usize) -> usize {
        if self.ratio > 0 { self.ratio } else { 2 * side + 8 }
    }
}
