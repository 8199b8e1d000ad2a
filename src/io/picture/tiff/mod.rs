//! TIFF and BigTIFF: the first page.
//!
//! The `tiff` crate rejects palettes, ignores the fill order and decodes JPEG leniently. So it is
//! told that every file holds plain bands, and only unpacks them; `colour` gives them their meaning.

mod bands;
mod colour;

use std::io::Cursor;

use tiff::TiffError;
use tiff::tags::Tag;

use self::bands::Layout;
use self::colour::Model;
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::source::{damaged, malformed, rare_form, truncated};
use crate::media::Frame;

type Decoder = tiff::decoder::Decoder<Cursor<Vec<u8>>>;

const BLACK_IS_ZERO: u8 = 1;

pub(super) fn read(mut bytes: Vec<u8>) -> Result<Frame> {
    let photometric = take_photometric(&mut bytes)?;
    let mut decoder = Decoder::new(Cursor::new(bytes)).map_err(undecodable)?;
    let layout = Layout::read(&mut decoder)?;
    let model = Model::read(&mut decoder, photometric, &layout)?;
    let orientation = tag(&mut decoder, Tag::Orientation).ok().flatten().unwrap_or(1);
    let frame = if layout.bits == 64 && model.is_plain() {
        Frame::of_double_planes(layout.size, &layout.unpack(decoder, model.bands(), |sample| sample)?)
    } else {
        model.to_frame(layout.unpack(decoder, model.bands(), |sample| sample as f32)?, &layout)
    };
    let in_file = |error: Error| match error.kind() {
        ErrorKind::InvalidInput => malformed(error.cause()).with_help(error.help().unwrap_or_default()),
        _ => error,
    };
    frame.map_err(in_file)?.upright(orientation)
}

/// Returns the first page's photometric interpretation, and overwrites it with black-is-zero.
fn take_photometric(bytes: &mut [u8]) -> Result<u64> {
    let big_endian = bytes.starts_with(b"MM");
    let number = |at: usize, length: usize| {
        let digits = bytes.get(at..).and_then(|rest| rest.get(..length));
        let digits = digits.ok_or_else(|| truncated("it ends before the TIFF directory does"))?;
        let push = |number: u64, &digit: &u8| number << 8 | u64::from(digit);
        Ok::<_, Error>(if big_endian {
            digits.iter().fold(0, push)
        } else {
            digits.iter().rev().fold(0, push)
        })
    };
    // BigTIFF widens offsets and counts.
    let (word, count_bytes) = if number(2, 2)? == 43 { (8, 8) } else { (4, 2) };
    let directory = usize::try_from(number(word, word)?).unwrap_or(usize::MAX);
    let mut found = None;
    for index in 0..number(directory, count_bytes)? as usize {
        // An entry is a tag, a type, a count and a value.
        let entry = directory + count_bytes + index * (4 + 2 * word);
        if number(entry, 2)? == u64::from(Tag::PhotometricInterpretation.to_u16()) {
            let is_long = number(entry + 2, 2)? == 4;
            let (at, length) = (entry + 4 + word, if is_long { 4 } else { 2 });
            found = Some((number(at, length)?, at, length));
        }
    }
    let (photometric, at, length) = found.ok_or_else(|| damaged("TIFF", "it names no colour model"))?;
    bytes[at..at + length].fill(0);
    bytes[if big_endian { at + length - 1 } else { at }] = BLACK_IS_ZERO;
    Ok(photometric)
}

/// All values of a tag: none if it is absent.
fn tags<T: TryFrom<u64>>(decoder: &mut Decoder, name: Tag) -> Result<Vec<T>> {
    Ok(decoder.find_tag_unsigned_vec(name).map_err(undecodable)?.unwrap_or_default())
}

/// The first value of a tag.
fn tag(decoder: &mut Decoder, name: Tag) -> Result<Option<u16>> {
    Ok(tags(decoder, name)?.first().copied())
}

fn undecodable(error: TiffError) -> Error {
    match error {
        TiffError::UnsupportedError(form) => rare_form(format!("this form of TIFF ({form})")),
        other => damaged("TIFF", other),
    }
}
