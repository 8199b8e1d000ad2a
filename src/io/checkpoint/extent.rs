//! A run of bytes in the file.

use std::io::{self, Read};
use std::ops::Range;

use bytemuck::Pod;
use flate2::read::DeflateDecoder;

use super::data::Data;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::io::source::{damaged, truncated};

/// The most that deflate can expand: a match of 258 bytes in two bits.
const MAX_INFLATION: u64 = 1032;
const PIECE_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Extent {
    pub start: u64,
    /// The length once inflated.
    pub length: u64,
    /// The length in the file, if the bytes are deflated.
    pub deflated: Option<u64>,
    pub crc: Option<u32>,
}

impl Extent {
    pub fn plain(start: u64, length: u64) -> Self {
        Self { start, length, deflated: None, crc: None }
    }

    /// Checks the claimed lengths against the file's.
    pub fn inside(self, file_length: u64) -> Result<Self> {
        let stored = self.deflated.unwrap_or(self.length);
        let end = self.start.saturating_add(stored);
        if end > file_length {
            return Err(truncated(format!("it has {file_length} bytes, but needs at least {end}")));
        }
        if self.length > stored.saturating_mul(MAX_INFLATION) {
            return Err(damaged("zip", format!("{stored} bytes cannot inflate to {}", self.length)));
        }
        Ok(self)
    }

    /// The bytes in `range`, which must lie in the extent and hold a whole number of `T`.
    pub fn read<T: Pod>(&self, file: &Data, range: Range<u64>) -> Result<Vec<T>> {
        let length = range.end - range.start;
        let mut values = memory::zeroed(usize::try_from(length).unwrap_or(usize::MAX) / size_of::<T>())?;
        let bytes = bytemuck::cast_slice_mut(&mut values);
        self.reader(file, range.start).and_then(|mut reader| reader.read_exact(bytes)).map_err(failed)?;
        if self.stored_checksum(&range).is_some_and(|crc| crc != crc32fast::hash(bytes)) {
            return Err(damaged("zip", "a checksum does not match"));
        }
        Ok(values)
    }

    /// The checksum that the file itself has for `range`, and that reading it verifies.
    pub fn stored_checksum(&self, range: &Range<u64>) -> Option<u32> {
        self.crc.filter(|_| *range == (0..self.length))
    }

    /// The checksum of what `range` holds now.
    pub fn checksum(&self, file: &Data, range: &Range<u64>) -> Result<u32> {
        let (mut reader, mut hasher) =
            (self.reader(file, range.start).map_err(failed)?, crc32fast::Hasher::new());
        let mut buffer = vec![0; PIECE_BYTES];
        for start in range.clone().step_by(PIECE_BYTES) {
            let piece = &mut buffer[..(range.end - start).min(PIECE_BYTES as u64) as usize];
            reader.read_exact(piece).map_err(failed)?;
            hasher.update(piece);
        }
        Ok(hasher.finalize())
    }

    fn reader<'a>(&self, file: &'a Data, offset: u64) -> io::Result<Box<dyn Read + 'a>> {
        let Some(stored) = self.deflated else {
            return Ok(Box::new(file.at(self.start + offset)));
        };
        let mut inflated = DeflateDecoder::new(file.at(self.start).take(stored));
        io::copy(&mut inflated.by_ref().take(offset), &mut io::sink())?;
        Ok(Box::new(inflated))
    }
}

pub(super) fn failed(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => truncated("it ends before its data does"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => damaged("checkpoint", error),
        _ => Error::new(ErrorKind::Io, format!("cannot read it: {error}")),
    }
}
