//! What tells one content from another.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::source::unreadable;
use crate::base::error::Result;

/// XXH3's 128 bits, which `xxh128sum` prints too. Digests are stored, so the function must stay.
///
/// A CRC would not do: each chunk of a PNG file ends in its own, which cancels the chunk's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Digest(u128);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(XxHash3_128::oneshot(bytes))
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        File::open(path).and_then(Self::of_stream).map_err(|error| unreadable(error).within(path.display()))
    }

    pub(super) fn of_stream(stream: impl Read) -> io::Result<Self> {
        let (mut stream, mut hasher) = (BufReader::with_capacity(1 << 16, stream), XxHash3_128::new());
        while let bytes @ [_, ..] = stream.fill_buf()? {
            let count = bytes.len();
            hasher.write(bytes);
            stream.consume(count);
        }
        Ok(Self(hasher.finish_128()))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(Self)
    }
}
