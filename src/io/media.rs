//! How frames, flow fields and masks are opened and saved.

use std::path::Path;

use super::outputs::write_png;
use super::{Outputs, Vectors, flow, picture, source};
use crate::base::error::Result;
use crate::base::memory;
use crate::media::{Direction, FlowField, Frame, Mask};

impl Frame {
    /// Reads a PNG, JPEG, PBM/PGM/PPM, BMP, TIFF, WebP or OpenEXR file.
    ///
    /// The content decides the format, not the name. EXIF orientation is applied, alpha is dropped,
    /// and 16-bit samples keep their precision. Floats may be in any unit, which
    /// [`estimate`](crate::FlowEstimator::estimate) finds from both frames together. An OpenEXR file gives
    /// the display window of its main layer, as [linear light](Self::into_linear).
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be read. [`Format`](crate::ErrorKind::Format)
    /// if it is damaged, too large or not a supported picture.
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if it does not fit in memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_layer(path.as_ref(), None)
    }

    /// The same for a named layer of an OpenEXR file.
    pub(crate) fn open_layer(path: &Path, layer: Option<&str>) -> Result<Self> {
        Ok(source::parse_with(path, |content| picture::parser(content, layer))?.frame)
    }

    /// Writes an 8-bit PNG file. A failure leaves an existing one as it was.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the name does not end in `.png`.
    /// [`Io`](crate::ErrorKind::Io) if it cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        memory::probe(3 * self.size().pixels())?;
        write_png(path.as_ref(), self.size(), &self.to_rgb8())
    }

    /// Reads a picture that has no partner, with white at 255 and nothing clipped. Fails for floats in no common unit.
    #[cfg(feature = "onnx")]
    pub(crate) fn open_levels(path: &Path) -> Result<Self> {
        let frame = Self::open(path)?;
        let scale = frame.usual_scale().map_err(|error| error.within(path.display()))?;
        let (unit, size, mut planes) = (frame.unit(), frame.size(), frame.into_planes());
        planes.iter_mut().for_each(|number| *number = scale.level(unit, *number));
        Ok(Self::from_planes(size, planes))
    }
}

impl FlowField {
    /// Reads a Middlebury `.flo`, KITTI PNG, PFM, NumPy `.npy` or Spring `.flo5` file, or Nuke's or Blender's motion
    /// vectors from an OpenEXR file. If that holds both directions, this is the forward one.
    ///
    /// The content decides the format, not the name.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be read. [`Format`](crate::ErrorKind::Format)
    /// if it is damaged, too large or not a flow field. A colour-wheel picture is not a flow field.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Vectors::default().open(path.as_ref())?.0)
    }

    /// Writes the format that the name ends in, in any letter case: `.flo`, `.kitti.png`, `.pfm`,
    /// `.npy`, `.exr`, or `.png` for the picture of [`to_rgb8`](Self::to_rgb8).
    ///
    /// The file appears by rename, so a failure leaves an existing one as it was.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for any other ending, or motion beyond the
    /// ±512 pixels that `.kitti.png` can hold. [`Io`](crate::ErrorKind::Io) if it cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Outputs::check(&[path.as_ref().to_owned()], &[])?.write(self)
    }
}

impl Vectors {
    /// Reads a flow file, and gives its direction if the file or the caller has said it.
    pub fn open(&self, path: &Path) -> Result<(FlowField, Option<Direction>)> {
        source::parse_with(path, |content| flow::parser(content, self))
    }
}

impl Mask {
    /// Writes an 8-bit grey PNG file in which 1 is white. A failure leaves an existing one as it was.
    ///
    /// # Errors
    ///
    /// Those of [`Frame::save`](crate::Frame::save).
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        memory::probe(self.as_slice().len())?;
        write_png(path.as_ref(), self.size(), &self.to_grey8())
    }
}
