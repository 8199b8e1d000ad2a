//! A run of bytes in the file, read by position so that threads share no cursor.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use bytemuck::Pod;
use flate2::read::DeflateDecoder;

use crate::error::{Error, ErrorKind, Result};
use crate::io::source::{damaged, truncated};

/// The most that deflate can expand: a match of 258 bytes in two bits.
const MAX_INFLATION: u64 = 1032;

#[derive(Clone, Copy, Debug)]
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
    pub fn read<T: Pod>(&self, file: &File, range: Range<u64>) -> Result<Vec<T>> {
        let length = range.end - range.start;
        let mut values = zeroed(length / size_of::<T>() as u64)?;
        let bytes = bytemuck::cast_slice_mut(&mut values);
        self.fill(file, range.start, bytes).map_err(failed)?;
        if length == self.length && self.crc.is_some_and(|crc| crc != crc32fast::hash(bytes)) {
            return Err(damaged("zip", "a checksum does not match"));
        }
        Ok(values)
    }

    fn fill(&self, file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let Some(stored) = self.deflated else {
            return At { file, position: self.start + offset }.read_exact(bytes);
        };
        let mut inflated = DeflateDecoder::new(At { file, position: self.start }.take(stored));
        io::copy(&mut inflated.by_ref().take(offset), &mut io::sink())?;
        inflated.read_exact(bytes)
    }
}

struct At<'a> {
    file: &'a File,
    position: u64,
}

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.position)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(self.file, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// Fresh pages are zero already, so this costs nothing until they are written.
pub(super) fn zeroed<T: Pod>(count: u64) -> Result<Vec<T>> {
    let values = usize::try_from(count).ok().and_then(|count| bytemuck::try_zeroed_vec(count).ok());
    values.ok_or_else(|| Error::new(ErrorKind::OutOfMemory, "the data does not fit in memory"))
}

pub(super) fn failed(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => truncated("it ends before its data does"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => damaged("checkpoint", error),
        _ => Error::new(ErrorKind::Io, format!("cannot read it: {error}")),
    }
}
