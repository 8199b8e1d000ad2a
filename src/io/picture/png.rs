//! PNG.

use std::io::{self, Cursor, Write};

use image::codecs::png::{PngDecoder, PngEncoder};
use image::{DynamicImage, ExtendedColorType, ImageEncoder, ImageError, Limits};

use super::{DEFLATE_RATIO, decoded, orientation, to_picture, undecodable};
use crate::base::error::Result;
use crate::io::source::{damaged, field, rare_form, truncated};
use crate::media::Picture;
use crate::media::size::Size;

const SIGNATURE_BYTES: usize = 8;
/// Bounds the decoder's row buffers and unpacked metadata. The pixels do not count against it.
const SCRATCH_BYTES: u64 = 64 << 20;

pub(in crate::io) fn read(bytes: &[u8]) -> Result<Picture> {
    let (picture, exif) = decode(bytes)?;
    to_picture(&picture)?.upright(orientation(exif))
}

/// The samples as stored, widened to 8 or 16 bits, and the EXIF data.
pub(in crate::io) fn decode(bytes: &[u8]) -> Result<(DynamicImage, Option<&[u8]>)> {
    match &field(bytes, 12)? {
        b"IHDR" => {}
        b"CgBI" => return Err(rare_form("Apple's CgBI variant of PNG")),
        _ => return Err(damaged("PNG", "it does not start with a header chunk")),
    }
    let size = Size::claimed(u32::from_be_bytes(field(bytes, 16)?), u32::from_be_bytes(field(bytes, 20)?))?;
    let [depth, colour_type] = field(bytes, 24)?;
    let channels = match colour_type {
        2 => 3,
        4 => 2,
        6 => 4,
        _ => 1,
    };
    let chunks = Chunks::scan(bytes)?;
    size.needs_bytes(size.pixels() / (8 * DEFLATE_RATIO) * channels * usize::from(depth), chunks.data_bytes)?;

    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(SCRATCH_BYTES);
    let decoder = PngDecoder::with_limits(Cursor::new(bytes), limits);
    Ok((decoded("PNG", decoder.map_err(|error| undecodable("PNG", error))?, 1)?, chunks.exif))
}

/// What the decoder misses by stopping at the last pixel: ImageMagick puts EXIF after it.
#[derive(Default)]
struct Chunks<'a> {
    data_bytes: usize,
    exif: Option<&'a [u8]>,
}

impl<'a> Chunks<'a> {
    fn scan(bytes: &'a [u8]) -> Result<Self> {
        let mut found = Self::default();
        let mut rest = &bytes[SIGNATURE_BYTES..];
        loop {
            let (kind, body) =
                next_chunk(&mut rest).ok_or_else(|| truncated("the PNG's end marker is missing"))?;
            match kind {
                b"IDAT" => found.data_bytes += body.len(),
                b"eXIf" => found.exif = Some(body),
                b"IEND" => return Ok(found),
                _ => {}
            }
        }
    }
}

fn next_chunk<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8; 4], &'a [u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (kind, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    let (_checksum, rest) = rest.split_first_chunk::<4>()?;
    *bytes = rest;
    Some((kind, body))
}

pub(in crate::io) fn write(
    size: Size,
    samples: &[u8],
    kind: ExtendedColorType,
    out: &mut impl Write,
) -> io::Result<()> {
    let written = PngEncoder::new(out).write_image(samples, size.width as u32, size.height as u32, kind);
    written.map_err(|error| match error {
        ImageError::IoError(error) => error,
        other => io::Error::other(other),
    })
}
