//! TIFF and BigTIFF: the first page.
//!
//! The `tiff` crate reads the directory, and decompresses strips and tiles. Version 0.11 rejects palettes, misreads RGB
//! with a spare band and a predictor, overruns planar tiles, and can fail to crop LZW tiles. So it is told that every
//! file holds plain bands in whole tiles; `bands` puts the pieces together, and `colour` gives them their meaning.

mod bands;
mod colour;

use std::io::Cursor;

use tiff::TiffError;
use tiff::tags::{ByteOrder, Tag};

use self::bands::Layout;
use self::colour::Model;
use crate::base::error::{Error, Result};
use crate::io::source::{damaged, rare_form};
use crate::media::{Frame, Picture};

type Decoder = tiff::decoder::Decoder<Cursor<Vec<u8>>>;

const BLACK_IS_ZERO: u16 = 1;

pub(super) fn read(bytes: Vec<u8>) -> Result<Picture> {
    let mut decoder = Decoder::new(Cursor::new(bytes)).map_err(undecodable)?;
    let layout = Layout::read(&mut decoder)?;
    let model = Model::read(&mut decoder, &layout)?;
    let padded_width = layout.size.width.next_multiple_of(layout.chunk.width) as u16;
    overwrite(&mut decoder, Tag::ImageWidth, padded_width);
    overwrite(&mut decoder, Tag::PhotometricInterpretation, BLACK_IS_ZERO);
    decoder.seek_to_image(0).map_err(undecodable)?;
    let orientation = tag(&mut decoder, Tag::Orientation).ok().flatten().unwrap_or(1);
    let (alpha, frame) = if layout.bits == 64 && model.is_plain() {
        let planes = layout.unpack(decoder, model.bands(), |sample| sample)?;
        let colours = &planes[..model.colours() * layout.size.pixels()];
        (model.alpha(&planes, &layout)?, Frame::of_double_planes(layout.size, colours))
    } else {
        let planes = layout.unpack(decoder, model.bands(), |sample| sample as f32)?;
        (model.alpha(&planes, &layout)?, model.to_frame(planes, &layout))
    };
    Picture { frame: frame.map_err(super::in_file)?, alpha, is_grey: model.is_grey() }.upright(orientation)
}

/// Changes a tag of the first page in the file's bytes.
fn overwrite(decoder: &mut Decoder, name: Tag, value: u16) {
    let start = decoder.ifd_pointer().map_or(0, |directory| directory.0 as usize);
    let encode =
        if decoder.byte_order() == ByteOrder::BigEndian { u16::to_be_bytes } else { u16::to_le_bytes };
    let [name, short, value] = [name.to_u16(), 3, value].map(encode);
    let bytes = decoder.inner().get_mut();
    // The entries follow their count. Each is a tag, a type, a count and a value. BigTIFF widens counts and values.
    let (count, word) = if bytes[2..4] == encode(43) { (8, 8) } else { (2, 4) };
    let mut entries = bytes[start + count..].chunks_exact_mut(4 + 2 * word);
    if let Some(entry) = entries.find(|entry| entry.starts_with(&name)) {
        entry[2..4].copy_from_slice(&short);
        entry[4 + word..][..2].copy_from_slice(&value);
    }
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
