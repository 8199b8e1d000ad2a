//! WebP.

use std::io::Cursor;

use image::ImageDecoder;
use image::codecs::webp::WebPDecoder;

use super::{decoded, orientation, to_picture, undecodable};
use crate::base::error::Result;
use crate::io::source::{field, truncated};
use crate::media::Picture;
use crate::media::size::Size;

/// A lossy 16x16 block costs more than one bit, even when blank. Lossless data has no such bound.
const LOSSY_PIXELS_PER_BYTE: usize = 16 * 16 * 8;

pub(super) fn read(bytes: &[u8]) -> Result<Picture> {
    let (declared, present) = (u64::from(u32::from_le_bytes(field(bytes, 4)?)) + 8, bytes.len() as u64);
    if present < declared {
        return Err(truncated(format!("the WebP header declares {declared} bytes, but it has {present}")));
    }
    let decoder = WebPDecoder::new(Cursor::new(bytes)).map_err(|error| undecodable("WebP", error))?;
    let (width, height) = decoder.dimensions();
    let size = Size::claimed(width, height)?;
    if &field(bytes, 12)? == b"VP8 " {
        size.needs_bytes(size.pixels() / LOSSY_PIXELS_PER_BYTE, bytes.len())?;
    }
    // An animation has a canvas and a frame beside the result.
    to_picture(&decoded("WebP", decoder, 4)?)?.upright(orientation(exif(bytes)))
}

/// The EXIF chunk. The decoder's own getter allocates whatever length the chunk claims.
fn exif(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes.get(12..)?;
    loop {
        let length = u32::from_le_bytes(field(rest, 4).ok()?) as usize;
        let (body, after) = rest[8..].split_at_checked(length)?;
        if rest.starts_with(b"EXIF") {
            return Some(body);
        }
        rest = after.get(length % 2..)?;
    }
}
