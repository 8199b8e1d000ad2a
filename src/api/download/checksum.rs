//! The forms in which publishers say what a file holds.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};

use sha1::Sha1;
use sha2::{Digest, Sha256};

/// Each has hexadecimal digits, in lower case.
#[derive(Clone, Copy, Debug)]
pub(super) enum Checksum<'a> {
    /// The SHA-256, or as much of its start as was published.
    Sha256(&'a str),
    /// Git's name for the content: the SHA-1 of a header and the bytes.
    GitBlob(&'a str),
}

impl<'a> Checksum<'a> {
    /// Hugging Face tags a large file with its SHA-256, and a small one with Git's name for it.
    pub fn of_tag(tag: &'a str) -> Option<Self> {
        match tag.len() {
            _ if !tag.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) => None,
            64 => Some(Self::Sha256(tag)),
            40 => Some(Self::GitBlob(tag)),
            _ => None,
        }
    }

    /// How the file differs, if it does.
    pub fn mismatch(self, file: &File) -> io::Result<Option<String>> {
        let (name, wanted, found) = match self {
            Self::Sha256(wanted) => ("SHA-256", wanted, hash(Sha256::new(), file)?),
            Self::GitBlob(wanted) => {
                let header = format!("blob {}\0", file.metadata()?.len());
                ("Git checksum", wanted, hash(Sha1::new_with_prefix(header), file)?)
            }
        };
        let found = &found[..wanted.len()];
        Ok((found != wanted).then(|| format!("its {name} is {found}, but should be {wanted}")))
    }
}

fn hash(mut hasher: impl Digest, mut file: &File) -> io::Result<String> {
    file.rewind()?;
    let mut pieces = BufReader::with_capacity(1 << 16, file);
    while let piece @ [_, ..] = pieces.fill_buf()? {
        let length = piece.len();
        hasher.update(piece);
        pieces.consume(length);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
