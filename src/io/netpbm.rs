//! The text header that PBM, PGM, PPM and PFM files share.

use std::str::FromStr;

use super::source::{damaged, truncated};
use crate::base::error::Result;
use crate::media::size::Size;

/// A cursor over words that white space and `#` comments separate.
pub(super) struct Words<'a> {
    rest: &'a [u8],
}

impl<'a> Words<'a> {
    /// Reads the size that follows the two-byte signature.
    pub fn after_size(file: &'a [u8]) -> Result<(Self, Size)> {
        let mut words = Self { rest: file.get(2..).unwrap_or_default() };
        let size = Size::claimed(words.number::<u64>("width")?, words.number::<u64>("height")?)?;
        Ok((words, size))
    }

    pub fn number<T: FromStr>(&mut self, what: &str) -> Result<T> {
        self.word(what, usize::MAX)
    }

    /// A plain PBM needs no space between its pixels.
    pub fn digit(&mut self, what: &str) -> Result<u16> {
        self.word(what, 1)
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// What follows the header, of which `expected` bytes should be binary samples.
    pub fn binary(mut self, expected: usize) -> &'a [u8] {
        self.skip_comment();
        // One white space ends the header. Some Windows programs write two, and only the length
        // tells that from a first sample of 10.
        let separator = if self.rest.starts_with(b"\r\n") && self.rest.len() > expected + 1 { 2 } else { 1 };
        self.rest.get(separator..).unwrap_or_default()
    }

    fn word<T: FromStr>(&mut self, what: &str, longest: usize) -> Result<T> {
        self.rest = self.rest.trim_ascii_start();
        while self.skip_comment() {
            self.rest = self.rest.trim_ascii_start();
        }
        let in_word = |byte: &&u8| !byte.is_ascii_whitespace() && **byte != b'#';
        let (word, rest) = self.rest.split_at(self.rest.iter().take(longest).take_while(in_word).count());
        // A number that runs into the end of the file may have lost digits.
        if word.is_empty() || (rest.is_empty() && longest > 1) {
            return Err(truncated(format!("it ends before the end of a {what}")));
        }
        self.rest = rest;
        let number = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        number.ok_or_else(|| damaged("Netpbm", format!("a {what} is not a valid number")))
    }

    fn skip_comment(&mut self) -> bool {
        let found = self.rest.starts_with(b"#");
        if found {
            let length = self.rest.iter().take_while(|byte| !matches!(byte, b'\r' | b'\n')).count();
            self.rest = &self.rest[length..];
        }
        found
    }
}
