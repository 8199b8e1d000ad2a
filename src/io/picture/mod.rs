//! Picture formats.
//!
//! Libraries do the decompressing. Each file here adds what its library leaves out: noticing
//! truncation, doubting the header before allocating, and the forms it misreads or rejects.

mod bmp;
mod exr;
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

use super::source::{Content, damaged, malformed, rare_form};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::media::size::Size;
use crate::media::{Frame, Picture};

/// The most that deflate can shrink data by.
pub(super) const DEFLATE_RATIO: usize = 1032;
/// What precedes EXIF data in a JPEG, and in other formats when a writer copied too much.
const EXIF_PREFIX: &[u8] = b"Exif\0\0";

/// `layer` chooses among those of an OpenEXR file.
pub(super) fn parser(
    content: Content,
    layer: Option<&str>,
) -> Result<impl FnOnce(Vec<u8>) -> Result<Picture>> {
    let read: fn(Vec<u8>, Option<&str>) -> Result<Picture> = match content {
        Content::Png => |bytes, _| png::read(&bytes),
        Content::Jpeg => |bytes, _| jpeg::read(&bytes).map(Picture::from),
        Content::Pnm => |bytes, _| pnm::read(&bytes),
        Content::Bmp => |bytes, _| bmp::read(&bytes),
        Content::WebP => |bytes, _| webp::read(&bytes),
        Content::Tiff => |bytes, _| tiff::read(bytes),
        Content::Exr => |bytes, layer| exr::read(&bytes, layer),
        other => {
            let cause = format!("expected a frame, but the file is {}", other.description());
            return Err(
                malformed(cause).with_help("give a PNG, JPEG, PPM/PGM, BMP, TIFF, WebP or OpenEXR picture")
            );
        }
    };
    if layer.is_some() && content != Content::Exr {
        return Err(
            Error::invalid(format!("{} has no layers", content.description())).with_help("leave out --layer")
        );
    }
    Ok(move |bytes| read(bytes, layer))
}

/// Samples that no frame may have are a fault of the file.
fn in_file(error: Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidInput => malformed(error.cause()).with_help(error.help().unwrap_or_default()),
        _ => error,
    }
}

/// Scales a sample to 0..=255. The product is exact in `f32`, so `257 * v` of 65535 gives just `v`.
fn level(sample: u16, max: u16) -> f32 {
    f32::from(sample) * 255.0 / f32::from(max)
}

fn to_picture(decoded: &DynamicImage) -> Result<Picture> {
    let size = Size::claimed(decoded.width(), decoded.height())?;
    let channels = usize::from(decoded.color().channel_count());
    let (deep, bytes) = (decoded.as_flat_samples_u16().map(|deep| deep.samples), decoded.as_bytes());
    let frame = match deep {
        Some(deep) => Frame::of_integers(size, channels, deep, u16::MAX, |v| level(v, u16::MAX)),
        None => Frame::of_bytes(size, channels, bytes),
    }?;
    let opacity =
        |at: usize| deep.map_or_else(|| f32::from(bytes[at]) / 255.0, |deep| f32::from(deep[at]) / 65535.0);
    let alpha = || memory::collect((0..size.pixels()).map(|pixel| opacity((pixel + 1) * channels - 1)));
    Ok(Picture { frame, alpha: decoded.color().has_alpha().then(alpha).transpose()?, is_grey: channels < 3 })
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
