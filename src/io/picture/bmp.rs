//! BMP.

use std::io::Cursor;

use image::codecs::bmp::BmpDecoder;

use super::{decoded, to_picture, undecodable};
use crate::base::error::Result;
use crate::io::source::{field, rare_form};
use crate::media::Picture;
use crate::media::size::Size;

/// The length of OS/2's header, whose fields are 16 bits wide.
const CORE_HEADER: u32 = 12;
/// A two-byte run covers at most 255 pixels. Twice that leaves room for files that skip some.
const RLE_PIXELS_PER_BYTE: usize = 256;

pub(super) fn read(bytes: &[u8]) -> Result<Picture> {
    let short = |at| field(bytes, at).map(u16::from_le_bytes);
    let long = |at| field(bytes, at).map(u32::from_le_bytes);
    let (size, bits, compression) = if long(14)? == CORE_HEADER {
        (Size::claimed(short(18)?, short(20)?)?, short(24)?, 0)
    } else {
        // A negative height means rows from the top.
        (Size::claimed(long(18)?, long(22)?.cast_signed().unsigned_abs())?, short(28)?, long(30)?)
    };
    let needed = match compression {
        1 | 2 => size.pixels() / RLE_PIXELS_PER_BYTE,
        4 | 5 => return Err(rare_form("a BMP that wraps a JPEG or PNG")),
        _ => ((size.width * usize::from(bits)).div_ceil(32) * 4).saturating_mul(size.height),
    };
    size.needs_bytes(needed, bytes.len().saturating_sub(long(10)? as usize))?;
    let decoder = BmpDecoder::new(Cursor::new(bytes)).map_err(|error| undecodable("BMP", error))?;
    to_picture(&decoded("BMP", decoder, 1)?)
}
