//! A flow field in memory, and its error against the truth.

use std::fmt;

use super::size::Size;
use crate::base::error::{Error, Result};
use crate::base::memory;

/// What the Middlebury tools store in both components of an unknown pixel.
pub(crate) const UNKNOWN: [f32; 2] = [1e10; 2];
/// Motion of this magnitude or more is unknown.
const UNKNOWN_FROM: f64 = 1e9;

/// KITTI's outlier is wrong by more than this many pixels and this share of the true motion.
const OUTLIER_PIXELS: f64 = 3.0;
const OUTLIER_SHARE: f64 = 0.05;

/// The motion of each pixel from one frame to the next, in pixels: x to the right, y down.
///
/// A pixel is *unknown* if its motion is NaN, infinite, or has a magnitude of 1e9 or more.
/// The size limit is that of a [`Frame`](crate::Frame).
///
/// ```
/// use anywarp::FlowField;
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("motion.flo");
/// FlowField::new(2, 1, vec![1.5, -2.0, f32::NAN, f32::NAN])?.save(&path)?;
///
/// let flow = FlowField::open(&path)?;
/// assert_eq!(flow.get(0, 0), Some([1.5, -2.0]));
/// assert_eq!(flow.get(1, 0), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct FlowField {
    size: Size,
    values: Vec<f32>,
}

/// How far an estimate is from the truth: the result of [`FlowField::evaluate`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlowScore {
    /// The mean end-point error: the distance in pixels between estimated and true motion.
    pub epe: f64,
    /// The percentage of pixels whose error exceeds both 3 pixels and 5% of the true motion.
    pub outliers: f64,
    /// How many pixels were compared: all whose true motion is known.
    pub pixels: usize,
}

impl FlowField {
    /// Wraps x, y pairs, in rows from the top.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the size is zero or over the limit, or
    /// there are not `width * height * 2` values.
    pub fn new(width: usize, height: usize, interleaved_xy: Vec<f32>) -> Result<Self> {
        let size = Size::new(width, height)?;
        let (needed, given) = (size.pixels() * 2, interleaved_xy.len());
        if given != needed {
            return Err(Error::invalid(format!(
                "a {size} flow field needs {needed} values, but got {given}"
            ))
            .with_help("give x and y for each pixel, row by row"));
        }
        Ok(Self { size, values: interleaved_xy })
    }

    /// From `[2][height][width]`: all x, then all y.
    pub(crate) fn interleave(size: Size, planes: &[f32]) -> Result<Self> {
        assert_eq!(planes.len(), 2 * size.pixels(), "a {size} flow field has two planes");
        let (xs, ys) = planes.split_at(size.pixels());
        Self::from_motions(size, xs.iter().zip(ys).map(|(&x, &y)| [x, y]))
    }

    pub(crate) fn from_motions(size: Size, motions: impl Iterator<Item = [f32; 2]>) -> Result<Self> {
        let mut pairs = memory::with_capacity(size.pixels())?;
        pairs.extend(motions);
        assert_eq!(pairs.len(), size.pixels());
        Ok(Self { size, values: pairs.into_flattened() })
    }

    /// The width in pixels.
    pub fn width(&self) -> usize {
        self.size.width
    }

    /// The height in pixels.
    pub fn height(&self) -> usize {
        self.size.height
    }

    /// The values as `[height][width][2]`, with the markers of unknown pixels among them.
    pub fn as_slice(&self) -> &[f32] {
        &self.values
    }

    /// The values of [`as_slice`](Self::as_slice), without a copy.
    pub fn into_vec(self) -> Vec<f32> {
        self.values
    }

    /// The motion `[x, y]` of one pixel, or `None` if it is unknown or outside the field.
    pub fn get(&self, x: usize, y: usize) -> Option<[f32; 2]> {
        let inside = x < self.width() && y < self.height();
        inside.then(|| self.motions()[y * self.width() + x]).filter(|&motion| is_known(motion))
    }

    /// Measures this estimate against the truth, over the pixels whose true motion is known.
    ///
    /// ```
    /// use anywarp::FlowField;
    ///
    /// let truth = FlowField::new(3, 1, vec![3.0, 4.0, 1.0, 0.0, 1e10, 1e10])?;
    /// let error = FlowField::new(3, 1, vec![0.0; 6])?.evaluate(&truth)?;
    /// assert_eq!((error.epe, error.outliers, error.pixels), (3.0, 50.0, 2));
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the sizes differ, if the truth has no
    /// known pixel, or if the estimate is unknown where the truth is known: leaving such pixels out
    /// would reward an estimate for skipping the hard ones.
    pub fn evaluate(&self, truth: &FlowField) -> Result<FlowScore> {
        if self.size != truth.size {
            let cause = format!("sizes differ: the estimate is {}, the truth is {}", self.size, truth.size);
            return Err(Error::invalid(cause).with_help("check that both belong to the same pair of frames"));
        }
        let (mut total, mut outliers, mut pixels, mut missing) = (0.0, 0_usize, 0_usize, 0_usize);
        for (&found, &actual) in self.motions().iter().zip(truth.motions()).filter(|(_, t)| is_known(**t)) {
            let [dx, dy] = [0, 1].map(|axis| f64::from(found[axis]) - f64::from(actual[axis]));
            let error = (dx * dx + dy * dy).sqrt();
            total += error;
            outliers += usize::from(error > OUTLIER_PIXELS && error > OUTLIER_SHARE * magnitude(actual));
            missing += usize::from(!is_known(found));
            pixels += 1;
        }
        if pixels == 0 {
            return Err(Error::invalid("the truth has no known pixels")
                .with_help("every pixel is marked unknown; check how the truth was made"));
        }
        if missing > 0 {
            let cause =
                format!("the estimate is unknown at {missing} of the {pixels} pixels with known truth");
            return Err(Error::invalid(cause).with_help(
                "check that the estimate and the truth are not swapped, or fill the estimate's gaps",
            ));
        }
        let count = pixels as f64;
        Ok(FlowScore { epe: total / count, outliers: 100.0 * outliers as f64 / count, pixels })
    }

    pub(crate) fn size(&self) -> Size {
        self.size
    }

    pub(crate) fn motions(&self) -> &[[f32; 2]] {
        self.values.as_chunks().0
    }
}

impl fmt::Debug for FlowField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Size { width, height } = self.size;
        f.debug_struct("FlowField").field("width", &width).field("height", &height).finish_non_exhaustive()
    }
}

pub(crate) fn magnitude(motion: [f32; 2]) -> f64 {
    let [x, y] = motion.map(f64::from);
    (x * x + y * y).sqrt()
}

/// NaN fails the comparison too.
pub(crate) fn is_known(motion: [f32; 2]) -> bool {
    magnitude(motion) < UNKNOWN_FROM
}

#[cfg(test)]
mod tests {
    use super::{FlowField, Size};

    #[test]
    fn planes_are_interleaved() {
        let flow = FlowField::interleave(Size { width: 2, height: 1 }, &[1.0, 2.0, 3.0, 4.0]).unwrap();
        assert_eq!(flow.as_slice(), [1.0, 3.0, 2.0, 4.0]);
    }
}
