//! How frames, flow fields and masks are opened and saved.

use std::path::Path;

use image::ExtendedColorType;

use super::{Outputs, PictureOutput, flow, picture, source};
use crate::base::error::Result;
use crate::media::{FlowField, Frame, Mask};

impl Frame {
    /// Reads a PNG, JPEG, PBM/PGM/PPM, BMP, TIFF or WebP file.
    ///
    /// The content decides the format, not the name. EXIF orientation is applied, alpha is dropped,
    /// and 16-bit samples keep their precision. Floats may be in any unit, which
    /// [`estimate`](crate::FlowEstimator::estimate) finds from both frames together.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be read. [`Format`](crate::ErrorKind::Format)
    /// if it is damaged, too large or not a supported picture.
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if it does not fit in memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        source::parse(path.as_ref(), picture::parser)
    }

    /// Writes an 8-bit PNG file. A failure leaves an existing one as it was.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the name does not end in `.png`.
    /// [`Io`](crate::ErrorKind::Io) if it cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        PictureOutput::check(path.as_ref(), &[])?.write(self)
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
    /// Reads a Middlebury `.flo`, KITTI PNG, PFM or NumPy `.npy` file.
    ///
    /// The content decides the format, not the name.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be read. [`Format`](crate::ErrorKind::Format)
    /// if it is damaged, too large or not a flow field. A colour-wheel picture is not a flow field.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        source::parse(path.as_ref(), flow::parser)
    }

    /// Writes the format that the name ends in, in any letter case: `.flo`, `.kitti.png`, `.pfm`,
    /// `.npy`, or `.png` for the picture of [`to_rgb8`](Self::to_rgb8).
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

impl Mask {
    /// Writes an 8-bit grey PNG file in which 1 is white. A failure leaves an existing one as it was.
    ///
    /// # Errors
    ///
    /// Those of [`Frame::save`](crate::Frame::save).
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        // The samples, and the encoder's growing vector.
        crate::base::memory::probe(3 * self.as_slice().len())?;
        PictureOutput::check(path.as_ref(), &[])?.write_samples(
            self.size(),
            &self.to_grey8(),
            ExtendedColorType::L8,
        )
    }
}
