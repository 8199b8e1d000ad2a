//! Picture formats.
//!
//! Libraries do the decompressing. Each file here adds what its library leaves out: noticing
//! truncation, doubting the header before allocating, and the forms it misreads or rejects.

mod bmp;
mod jpeg;
#[cfg(feature = "onnx")]
pub(super) mod labels;
pub(super) mod png;
mod pnm;
#[cfg(test)]
mod tests;
mod tiff;
mod webp;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError};

use super::source::{Content, Parser, damaged, malformed, rare_form};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::media::Frame;
use crate::media::size::Size;

/// The most that deflate can shrink data by.
const DEFLATE_RATIO: usize = 1032;
/// What precedes EXIF data in a JPEG, and in other formats when a writer copied too much.
const EXIF_PREFIX: &[u8] = b"Exif\0\0";

pub(super) fn parser(content: Content) -> Result<Parser<Frame>> {
    Ok(match content {
        Content::Png => |bytes| png::read(&bytes),
        Content::Jpeg => |bytes| jpeg::read(&bytes),
        Content::Pnm => |bytes| pnm::read(&bytes),
        Content::Bmp => |bytes| bmp::read(&bytes),
        Content::WebP => |bytes| webp::read(&bytes),
        Content::Tiff => tiff::read,
        other => {
            let cause = format!("expected a frame, but the file is {}", other.description());
            return Err(malformed(cause).with_help("give a PNG, JPEG, PPM/PGM, BMP, TIFF or WebP picture"));
        }
    })
}

/// Scales a sample to 0..=255. The product is exact in `f32`, so `257 * v` of 65535 gives just `v`.
fn level(sample: u16, max: u16) -> f32 {
    f32::from(sample) * 255.0 / f32::from(max)
}

fn to_frame(picture: &DynamicImage) -> Result<Frame> {
    let size = Size::claimed(picture.width(), picture.height())?;
    let channels = usize::from(picture.color().channel_count());
    match picture.as_flat_samples_u16() {
        Some(deep) => Frame::of_integers(size, channels, deep.samples, u16::MAX, |v| level(v, u16::MAX)),
        None => Frame::of_bytes(size, channels, picture.as_bytes()),
    }
}

/// Runs a decoder that holds up to `copies` of the picture, and would abort if it could not.
fn decoded(format: &str, decoder: impl ImageDecoder, copies: usize) -> Result<DynamicImage> {
    memory::probe(usize::try_from(decoder.total_bytes()).unwrap_or(usize::MAX).saturating_mul(copies))?;
    DynamicImage::from_decoder(decoder).map_err(|error| undecodable(format, error))
}

/// The EXIF orientation code. Missing or broken metadata means upright, as in viewers.
fn orientation(exif: Option<&[u8]>) -> u16 {
    let exif = exif.map(|exif| exif.strip_prefix(EXIF_PREFIX).unwrap_or(exif));
    exif.and_then(Orientation::from_exif_chunk).map_or(1, |orientation| orientation.to_exif().into())
}

fn undecodable(format: &str, error: ImageError) -> Error {
    match error {
        ImageError::Unsupported(form) => rare_form(format!("this form of {format} ({form})")),
        ImageError::Decoding(error) => match std::error::Error::source(&error) {
            Some(cause) => damaged(format, cause),
            None => damaged(format, error),
        },
        other => damaged(format, other),
    }
}
