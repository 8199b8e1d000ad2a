//! How programs keep pictures in memory.

use half::f16;

use super::Size;
use crate::base::error::{Error, Result};
use crate::base::memory;

/// The samples of one pixel, in the order in which they lie in memory, each in the machine's byte order. Alpha is never read.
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
    /// [`Rgb8`](Self::Rgb8) as `u16`.
    Rgb16,
    /// [`Bgr8`](Self::Bgr8) as `u16`.
    Bgr16,
    /// [`Rgba8`](Self::Rgba8) as `u16`.
    Rgba16,
    /// [`Bgra8`](Self::Bgra8) as `u16`.
    Bgra16,
    /// [`Grey8`](Self::Grey8) as `u16`.
    Grey16,
    /// [`Rgb8`](Self::Rgb8) as half floats.
    Rgb16F,
    /// [`Bgr8`](Self::Bgr8) as half floats.
    Bgr16F,
    /// [`Rgba8`](Self::Rgba8) as half floats.
    Rgba16F,
    /// [`Bgra8`](Self::Bgra8) as half floats.
    Bgra16F,
    /// [`Grey8`](Self::Grey8) as half floats.
    Grey16F,
    /// [`Rgb8`](Self::Rgb8) as `f32`.
    Rgb32F,
    /// [`Bgr8`](Self::Bgr8) as `f32`.
    Bgr32F,
    /// [`Rgba8`](Self::Rgba8) as `f32`.
    Rgba32F,
    /// [`Bgra8`](Self::Bgra8) as `f32`.
    Bgra32F,
    /// [`Grey8`](Self::Grey8) as `f32`.
    Grey32F,
}

/// The type of a format's samples.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sample {
    U8,
    U16,
    F16,
    F32,
}

impl PixelFormat {
    pub(crate) fn sample(self) -> Sample {
        use PixelFormat::*;
        match self {
            Rgb8 | Bgr8 | Rgba8 | Bgra8 | Grey8 => Sample::U8,
            Rgb16 | Bgr16 | Rgba16 | Bgra16 | Grey16 => Sample::U16,
            Rgb16F | Bgr16F | Rgba16F | Bgra16F | Grey16F => Sample::F16,
            Rgb32F | Bgr32F | Rgba32F | Bgra32F | Grey32F => Sample::F32,
        }
    }

    /// The samples in a pixel, and those that hold red, green and blue.
    pub(crate) fn channels(self) -> (usize, [usize; 3]) {
        use PixelFormat::*;
        match self {
            Rgb8 | Rgb16 | Rgb16F | Rgb32F => (3, [0, 1, 2]),
            Bgr8 | Bgr16 | Bgr16F | Bgr32F => (3, [2, 1, 0]),
            Rgba8 | Rgba16 | Rgba16F | Rgba32F => (4, [0, 1, 2]),
            Bgra8 | Bgra16 | Bgra16F | Bgra32F => (4, [2, 1, 0]),
            Grey8 | Grey16 | Grey16F | Grey32F => (1, [0, 0, 0]),
        }
    }

    fn bytes(self) -> usize {
        self.channels().0
            * match self.sample() {
                Sample::U8 => 1,
                Sample::U16 | Sample::F16 => 2,
                Sample::F32 => 4,
            }
    }

    /// Planar RGB. Integers become levels from 0 to 255, and floats stay as they are.
    pub(crate) fn planes(self, size: Size, stride: usize, pixels: &[u8]) -> Result<Vec<f32>> {
        let rows = pixels[..self.span(size, stride, pixels.len())?].chunks(stride);
        match self.sample() {
            Sample::U8 => self.split(size, rows, |[byte]| byte.into()),
            Sample::U16 => {
                self.split(size, rows, |bytes| f32::from(u16::from_ne_bytes(bytes)) * 255.0 / 65535.0)
            }
            Sample::F16 => self.split(size, rows, |bytes| f16::from_ne_bytes(bytes).to_f32()),
            Sample::F32 => self.split(size, rows, f32::from_ne_bytes),
        }
    }

    fn split<const BYTES: usize>(
        self,
        size: Size,
        rows: std::slice::Chunks<'_, u8>,
        value: impl Fn([u8; BYTES]) -> f32,
    ) -> Result<Vec<f32>> {
        let ((channels, places), mut planes) = (self.channels(), memory::with_capacity(3 * size.pixels())?);
        for place in places {
            for row in rows.clone() {
                let pixels = row.as_chunks().0.chunks_exact(channels).take(size.width);
                planes.extend(pixels.map(|pixel| value(pixel[place])));
            }
        }
        Ok(planes)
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
