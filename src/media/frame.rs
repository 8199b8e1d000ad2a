//! A picture in memory.

use std::fmt;

use super::PixelFormat;
use super::pixels::Sample;
use super::size::Size;
use super::unit::{Scale, Unit};
use crate::base::error::{Error, Result};
use crate::base::memory;

/// An upright RGB picture: one of the two inputs of optical flow.
///
/// It has at most 2<sup>26</sup> pixels (8192x8192), and at most 32768 on a side.
///
/// ```
/// use anywarp::Frame;
///
/// let frame = Frame::from_rgb8(2, 1, &[255, 0, 0, 0, 0, 255])?;
/// assert_eq!((frame.width(), frame.height()), (2, 1));
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone)]
pub struct Frame {
    size: Size,
    planes: Vec<f32>,
    unit: Unit,
}

impl Frame {
    /// Copies a picture from R, G, B bytes, in rows from the top with no padding.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the size is zero or over the limit, or
    /// `pixels` does not hold `width * height * 3` bytes.
    pub fn from_rgb8(width: usize, height: usize, pixels: &[u8]) -> Result<Self> {
        let size = Size::new(width, height)?;
        let (needed, given) = (size.pixels() * 3, pixels.len());
        if given != needed {
            return Err(Error::invalid(format!("a {size} RGB frame needs {needed} bytes, but got {given}"))
                .with_help("give three bytes a pixel, with no alpha and no padding between rows"));
        }
        Self::of_bytes(size, 3, pixels)
    }

    /// Copies a picture whose rows, from the top, start `stride` bytes apart. The last row needs no padding.
    ///
    /// ```
    /// use anywarp::{Frame, PixelFormat};
    ///
    /// let frame = Frame::from_pixels(1, 2, PixelFormat::Bgra8, 6, &[3, 2, 1, 255, 0, 0, 6, 5, 4, 255])?;
    /// assert_eq!(frame.to_rgb8(), [1, 2, 3, 4, 5, 6]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the size is zero or over the limit, the stride is
    /// shorter than a row, there are too few bytes, or a float is NaN or infinite.
    pub fn from_pixels(
        width: usize,
        height: usize,
        format: PixelFormat,
        stride: usize,
        pixels: &[u8],
    ) -> Result<Self> {
        let size = Size::new(width, height)?;
        let planes = format.planes(size, stride, pixels)?;
        match format.sample() {
            Sample::U8 => Ok(Self::from_planes(size, planes)),
            Sample::U16 => Ok(Self::in_unit(size, planes, Unit::of_integers(u16::MAX))),
            Sample::F16 | Sample::F32 => Self::of_float_planes(size, planes),
        }
    }

    /// [`from_pixels`](Self::from_pixels) for [linear light](Self::into_linear). As in an OpenEXR file, floats may be
    /// infinite, and a few may be NaN.
    ///
    /// ```
    /// use anywarp::{Frame, PixelFormat};
    ///
    /// let light = [0.0, 0.18, f32::INFINITY].map(f32::to_ne_bytes);
    /// let frame = Frame::from_linear_pixels(1, 1, PixelFormat::Rgb32F, 12, light.as_flattened())?;
    /// assert_eq!(frame.to_rgb8(), [0, 118, 255]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`from_pixels`](Self::from_pixels), except for such floats.
    pub fn from_linear_pixels(
        width: usize,
        height: usize,
        format: PixelFormat,
        stride: usize,
        pixels: &[u8],
    ) -> Result<Self> {
        if matches!(format.sample(), Sample::U8 | Sample::U16) {
            return Self::from_pixels(width, height, format, stride, pixels).map(Self::into_linear);
        }
        let size = Size::new(width, height)?;
        Self::of_light(size, format.planes(size, stride, pixels)?)
    }

    /// Says that the samples are linear light, as a renderer gives it, with no limit to white. Frames from OpenEXR files
    /// are so already. Such frames get an exposure and a tone curve, the same for both of a pair, before their flow
    /// is estimated.
    ///
    /// ```
    /// use anywarp::Frame;
    ///
    /// let frame = Frame::from_rgb8(1, 1, &[0, 55, 255])?.into_linear();
    /// assert_eq!(frame.to_rgb8(), [0, 128, 255]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    #[must_use]
    pub fn into_linear(mut self) -> Self {
        let unit = std::mem::replace(&mut self.unit, Unit::Linear);
        match unit {
            Unit::Linear => {}
            Unit::Levels | Unit::Deep(_) => self.planes.iter_mut().for_each(|level| *level /= 255.0),
            Unit::Unknown { .. } => {
                self.planes.iter_mut().for_each(|number| *number = unit.value(*number) as f32)
            }
        }
        self
    }

    /// The width in pixels.
    pub fn width(&self) -> usize {
        self.size.width
    }

    /// The height in pixels.
    pub fn height(&self) -> usize {
        self.size.height
    }

    /// The picture as `[height][width][3]` RGB bytes, each rounded to the nearest. Floats that do not run
    /// from 0 to 1, 255 or 65535 are scaled to fit, linear light becomes sRGB, and highlights beyond white are white.
    pub fn to_rgb8(&self) -> Vec<u8> {
        let (pixels, scale) = (self.size.pixels(), Scale::alone(self));
        let byte = |at: usize| scale.level(self.unit, self.planes[at]).round() as u8;
        let pixel = |index: usize| [0, 1, 2].map(|channel| byte(channel * pixels + index));
        (0..pixels).map(pixel).collect::<Vec<_>>().into_flattened()
    }

    pub(crate) fn size(&self) -> Size {
        self.size
    }

    pub(crate) fn unit(&self) -> Unit {
        self.unit
    }

    /// Planar RGB, `[3][height][width]`, in the frame's own unit. A [`Pair`](super::Pair) gives levels.
    pub(crate) fn planes(&self) -> &[f32] {
        &self.planes
    }

    pub(crate) fn planes_mut(&mut self) -> &mut [f32] {
        &mut self.planes
    }

    #[cfg(feature = "onnx")]
    pub(crate) fn into_planes(self) -> Vec<f32> {
        self.planes
    }

    /// From levels.
    pub(crate) fn from_planes(size: Size, planes: Vec<f32>) -> Self {
        Self::in_unit(size, planes, Unit::Levels)
    }

    pub(crate) fn in_unit(size: Size, planes: Vec<f32>, unit: Unit) -> Self {
        assert_eq!(planes.len(), 3 * size.pixels());
        Self { size, planes, unit }
    }

    /// From interleaved grey (1 or 2 channels) or RGB (3 or 4), as are the next three.
    pub(crate) fn of_bytes(size: Size, channels: usize, samples: &[u8]) -> Result<Self> {
        Ok(Self::from_planes(size, planar(channels, samples, f32::from)?))
    }

    /// `level` maps the samples from 0 to `white` to 0..=255.
    pub(crate) fn of_integers(
        size: Size,
        channels: usize,
        samples: &[u16],
        white: u16,
        level: impl Fn(u16) -> f32,
    ) -> Result<Self> {
        Ok(Self::in_unit(size, planar(channels, samples, level)?, Unit::of_integers(white)))
    }

    pub(crate) fn of_floats(size: Size, channels: usize, samples: &[f32]) -> Result<Self> {
        Self::of_float_planes(size, planar(channels, samples, |sample| sample)?)
    }

    pub(crate) fn of_doubles(size: Size, channels: usize, samples: &[f64]) -> Result<Self> {
        Self::of_double_planes(size, &planar(channels, samples, |sample| sample)?)
    }

    pub(crate) fn of_float_planes(size: Size, planes: Vec<f32>) -> Result<Self> {
        finite(planes.iter().map(|&sample| sample.into()))?;
        Ok(Self::in_unit(size, planes, Unit::FLOATS))
    }

    /// From linear light. Renderers leave infinity in highlights, and NaN in a few pixels.
    pub(crate) fn of_light(size: Size, planes: Vec<f32>) -> Result<Self> {
        if 2 * planes.iter().filter(|light| light.is_nan()).count() > planes.len() {
            return Err(
                Error::invalid("most of the frame's samples are NaN").with_help("render or export it again")
            );
        }
        Ok(Self::in_unit(size, planes, Unit::Linear))
    }

    /// From one plane, or three.
    pub(crate) fn of_double_planes(size: Size, planes: &[f64]) -> Result<Self> {
        finite(planes.iter().copied())?;
        let unit = Unit::holding(size, planes);
        let numbers = (0..3 * size.pixels()).map(|at| unit.number(planes[at % planes.len()]));
        Ok(Self::in_unit(size, memory::collect(numbers)?, unit))
    }

    /// Turns a picture stored with this EXIF orientation upright.
    pub(crate) fn upright(self, orientation: u16) -> Result<Self> {
        let (size, planes) = upright(self.size, self.planes, orientation)?;
        Ok(Self { size, planes, ..self })
    }
}

/// The same for any number of planes. Invalid codes mean upright.
pub(super) fn upright(stored: Size, planes: Vec<f32>, orientation: u16) -> Result<(Size, Vec<f32>)> {
    let Size { width, height } = stored;
    let (right, down) = (1, width as isize);
    let (last_column, last_row) = (width as isize - 1, (height as isize - 1) * down);
    // Where the upright picture starts in the stored one, and the steps along its two axes.
    let (origin, step_x, step_y) = match orientation {
        2 => (last_column, -right, down),
        3 => (last_row + last_column, -right, -down),
        4 => (last_row, right, -down),
        5 => (0, down, right),
        6 => (last_row, -down, right),
        7 => (last_row + last_column, -down, -right),
        8 => (last_column, down, -right),
        _ => return Ok((stored, planes)),
    };
    let size = if orientation >= 5 { Size { width: height, height: width } } else { stored };
    let mut turned = memory::with_capacity(planes.len())?;
    for plane in planes.chunks_exact(size.pixels()) {
        for y in 0..size.height as isize {
            let start = origin + y * step_y;
            turned.extend((0..size.width as isize).map(|x| plane[(start + x * step_x) as usize]));
        }
    }
    Ok((size, turned))
}

/// Three planes from grey (1 or 2 channels) or RGB (3 or 4).
fn planar<T: Copy, U>(channels: usize, samples: &[T], convert: impl Fn(T) -> U) -> Result<Vec<U>> {
    let mut planes = memory::with_capacity(3 * (samples.len() / channels))?;
    for channel in if channels < 3 { [0, 0, 0] } else { [0, 1, 2] } {
        planes.extend(samples.chunks_exact(channels).map(|pixel| convert(pixel[channel])));
    }
    Ok(planes)
}

pub(crate) fn finite(mut samples: impl Iterator<Item = f64>) -> Result<()> {
    if samples.all(f64::is_finite) {
        return Ok(());
    }
    Err(Error::invalid("the frame has NaN or infinite samples").with_help("replace them with finite numbers"))
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Size { width, height } = self.size;
        f.debug_struct("Frame").field("width", &width).field("height", &height).finish_non_exhaustive()
    }
}
