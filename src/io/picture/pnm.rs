//! PBM, PGM and PPM, binary and plain.
//!
//! The `image` crate rounds samples when the maximum is not 255 or 65535, so these are read here.

use super::level;
use crate::base::error::Result;
use crate::base::memory;
use crate::io::netpbm::Words;
use crate::io::source::{damaged, field};
use crate::media::size::Size;
use crate::media::{Frame, Picture};

pub(super) fn read(bytes: &[u8]) -> Result<Picture> {
    let [_, kind] = field(bytes, 0)?;
    let (mut words, size) = Words::after_size(bytes)?;
    let bitmap = matches!(kind, b'1' | b'4');
    let channels = if matches!(kind, b'3' | b'6') { 3 } else { 1 };
    let max = if bitmap { 1 } else { words.number::<std::num::NonZeroU16>("maximum value")?.get() };
    let count = size.pixels() * channels;

    let samples: Vec<u16> = match kind {
        b'1'..=b'3' => {
            size.needs_bytes(count, words.remaining())?;
            let mut samples = memory::with_capacity(count)?;
            for _ in 0..count {
                samples.push(if bitmap { words.digit("sample") } else { words.number("sample") }?);
            }
            samples
        }
        b'4' => {
            let stride = size.width.div_ceil(8);
            let rows = binary(words, size, stride * size.height)?;
            let bit = |(y, x): (usize, usize)| u16::from(rows[y * stride + x / 8] >> (7 - x % 8) & 1);
            memory::collect((0..count).map(|at| bit((at / size.width, at % size.width))))?
        }
        _ if max < 256 => memory::collect(binary(words, size, count)?.iter().map(|&byte| u16::from(byte)))?,
        _ => {
            let (pairs, _) = binary(words, size, 2 * count)?.as_chunks();
            memory::collect(pairs.iter().map(|&pair| u16::from_be_bytes(pair)))?
        }
    };
    if let Some(sample) = samples.iter().max().filter(|&&sample| sample > max) {
        return Err(damaged("PNM", format!("a sample is {sample}, above the declared maximum of {max}")));
    }
    // In a bitmap, 1 is black.
    let frame =
        Frame::of_integers(size, channels, &samples, max, |v| level(if bitmap { 1 - v } else { v }, max))?;
    Ok(Picture { frame, alpha: None, is_grey: channels == 1 })
}

/// The first picture's samples. More pictures may follow.
fn binary(words: Words<'_>, size: Size, length: usize) -> Result<&[u8]> {
    let data = words.binary(length);
    size.needs_bytes(length, data.len())?;
    Ok(&data[..length])
}
