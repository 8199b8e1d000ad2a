//! A checkpoint's bytes, which are read by position so that threads share no cursor.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::time::SystemTime;

pub(super) enum Data {
    File(File),
    Memory(Vec<u8>),
}

impl Data {
    pub fn length(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.metadata()?.len()),
            Self::Memory(bytes) => Ok(bytes.len() as u64),
        }
    }

    /// What a rewrite of the file usually changes.
    pub fn stamp(&self) -> Option<(u64, SystemTime)> {
        let Self::File(file) = self else { return None };
        file.metadata().and_then(|about| Ok((about.len(), about.modified()?))).ok()
    }

    pub fn at(&self, position: u64) -> At<'_> {
        At { data: self, position }
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => file.fmt(f),
            Self::Memory(bytes) => write!(f, "{} bytes", bytes.len()),
        }
    }
}

/// A cursor of one reader's own.
pub(super) struct At<'a> {
    data: &'a Data,
    position: u64,
}

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.data {
            #[cfg(unix)]
            Data::File(file) => std::os::unix::fs::FileExt::read_at(file, buffer, self.position)?,
            #[cfg(windows)]
            Data::File(file) => std::os::windows::fs::FileExt::seek_read(file, buffer, self.position)?,
            Data::Memory(bytes) => (&bytes[self.position.min(bytes.len() as u64) as usize..]).read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for At<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.data.length()?.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
