//! JPEG.
//!
//! The `image` crate runs its decoder leniently, which fills missing or damaged data with grey.
//! Here the same decoder runs strictly, on a copy without the harmless faults that it would refuse.

use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::{EXIF_PREFIX, orientation};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::io::source::{damaged, field, rare_form, truncated};
use crate::media::Frame;
use crate::media::size::Size;

/// Every 8x8 block costs at least one bit.
pub(super) const PIXELS_PER_BYTE: usize = 8 * 8 * 8;

const START_OF_IMAGE: u8 = 0xd8;
const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;
const APP0: u8 = 0xe0;
const APP1: u8 = 0xe1;
const APP14: u8 = 0xee;

pub(super) fn read(bytes: &[u8]) -> Result<Frame> {
    let jpeg = Jpeg::scan(bytes)?;
    let samples = jpeg.decode(|_| ColorSpace::RGB)?;
    Frame::of_bytes(jpeg.size, 3, &samples)?.upright(orientation(jpeg.exif))
}

/// A JPEG that is known to reach its end marker, and to be long enough for its size.
pub(super) struct Jpeg<'a> {
    pub size: Size,
    exif: Option<&'a [u8]>,
    /// The segments that affect the pixels, with no stray bytes between them.
    stream: Vec<u8>,
}

impl<'a> Jpeg<'a> {
    pub fn scan(mut rest: &'a [u8]) -> Result<Self> {
        let (mut size, mut exif, mut data_bytes) = (None, None, 0);
        let (mut progressive, mut bits_to_come) = (false, 0);
        let mut stream = memory::with_capacity(rest.len() + 2)?;
        stream.extend([0xff, START_OF_IMAGE]);
        loop {
            rest = &rest[next_marker(rest)?..];
            let marker = rest[1];
            let length = match marker {
                END_OF_IMAGE => break,
                START_OF_IMAGE => 0,
                _ => usize::from(u16::from_be_bytes(field(rest, 2)?)),
            };
            let segment = rest.split_off(..2 + length).ok_or_else(no_end)?;
            let body = segment.get(4..).unwrap_or_default();
            match marker {
                0xc0..=0xc2 if size.is_some() => return Err(damaged("JPEG", "it has two frame headers")),
                0xc0..=0xc2 => (size, progressive) = (Some(frame_size(body)?), marker == 0xc2),
                0xc3 | 0xc5..=0xc7 => return Err(rare_form("lossless or hierarchical JPEG")),
                0xc9..=0xcf => return Err(rare_form("arithmetic-coded JPEG")),
                START_OF_SCAN if progressive => bits_to_come = body.last().map_or(0, |bits| bits & 15),
                APP1 if body.starts_with(EXIF_PREFIX) => exif = exif.or(Some(body)),
                _ => {}
            }
            // APP0 and APP14 tell the colour space. Other metadata could only upset the decoder.
            if matches!(marker, APP0 | APP14) || (marker < APP0 && marker != START_OF_IMAGE) {
                stream.extend_from_slice(segment);
            }
            if marker == START_OF_SCAN {
                let data = rest.split_off(..next_marker(rest)?).unwrap_or_default();
                data_bytes += data.len();
                stream.extend_from_slice(data);
            }
        }
        stream.extend([0xff, END_OF_IMAGE]);
        let size = size.ok_or_else(|| damaged("JPEG", "it has no frame header"))?;
        size.needs_bytes(size.pixels() / PIXELS_PER_BYTE, data_bytes)?;
        if bits_to_come > 0 {
            return Err(truncated("the progressive JPEG's last scans are missing"));
        }
        Ok(Self { size, exif, stream })
    }

    /// Interleaved samples, in the colour space that `output` chooses given the stored one.
    pub fn decode(&self, output: fn(ColorSpace) -> ColorSpace) -> Result<Vec<u8>> {
        let failed = |error| damaged("JPEG", format!("{error}").trim_matches('"'));
        let options = DecoderOptions::default().set_strict_mode(true);
        let options = options.set_max_width(self.size.width).set_max_height(self.size.height);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&self.stream), options);
        decoder.decode_headers().map_err(failed)?;
        let stored = decoder.input_colorspace().unwrap_or(ColorSpace::YCbCr);
        decoder.set_options(options.jpeg_set_out_colorspace(output(stored)));
        // Up to four bands of the result, and as many of 16-bit coefficients.
        memory::probe(12 * self.size.pixels())?;
        decoder.decode().map_err(failed)
    }
}

/// The offset of the next marker, past stuffed zeros, restart markers and fill bytes.
fn next_marker(bytes: &[u8]) -> Result<usize> {
    let is_marker = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 0xd0..=0xd7 | 0xff);
    bytes.windows(2).position(is_marker).ok_or_else(no_end)
}

fn frame_size(header: &[u8]) -> Result<Size> {
    let size = Size::claimed(u16::from_be_bytes(field(header, 3)?), u16::from_be_bytes(field(header, 1)?))?;
    match field(header, 0)? {
        [8] => Ok(size),
        [bits] => Err(rare_form(format!("{bits}-bit JPEG"))),
    }
}

fn no_end() -> Error {
    truncated("the JPEG's end marker is missing")
}
