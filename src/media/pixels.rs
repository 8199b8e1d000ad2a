//! How programs keep pictures in memory.

use super::Size;
use crate::base::error::{Error, Result};

/// The bytes of one pixel, in the order in which they lie in memory. Alpha is never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PixelFormat {
    /// Red, green, blue.
    Rgb8,
    /// Blue, green, red, as OpenCV has them.
    Bgr8,
    /// Red, green, blue, alpha.
    Rgba8,
    /// Blue, green, red, alpha, as most screen captures have them.
    Bgra8,
    /// Brightness alone, such as the Y plane of a video frame.
    Grey8,
}

impl PixelFormat {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Grey8 => 1,
            Self::Rgb8 | Self::Bgr8 => 3,
            Self::Rgba8 | Self::Bgra8 => 4,
        }
    }

    /// The bytes that hold red, green and blue.
    pub(crate) fn places(self) -> [usize; 3] {
        match self {
            Self::Grey8 => [0, 0, 0],
            Self::Rgb8 | Self::Rgba8 => [0, 1, 2],
            Self::Bgr8 | Self::Bgra8 => [2, 1, 0],
        }
    }

    /// The bytes from a picture's first pixel to the end of its last, if the `present` ones suffice.
    pub(crate) fn span(self, size: Size, stride: usize, present: usize) -> Result<usize> {
        let row = size.width * self.bytes();
        if stride < row {
            let cause = format!(
                "a row of {} {self:?} pixels has {row} bytes, but the stride is {stride}",
                size.width
            );
            return Err(Error::invalid(cause)
                .with_help("the stride counts bytes, from one row's start to the next's"));
        }
        let needed = stride.saturating_mul(size.height - 1).saturating_add(row);
        if present < needed {
            return Err(Error::invalid(format!(
                "{size} {self:?} pixels with a stride of {stride} need {needed} bytes, but there are {present}"
            )));
        }
        Ok(needed)
    }
}
