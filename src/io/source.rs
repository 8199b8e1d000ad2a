//! Reading a file: what its first bytes say it is, and the errors that all parsers share.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::panic::{self, UnwindSafe};
use std::path::Path;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;

/// Enough to tell formats apart, so that a video or `/dev/zero` is refused without being read.
const HEAD_BYTES: u64 = 512;
/// Twice the largest picture in the widest samples (four `f64` a pixel), uncompressed.
const MAX_FILE_BYTES: u64 = 1 << 32;

/// What messages say in place of the name of a model's file, where there is none.
pub(crate) const IN_MEMORY: &str = "the model in memory";

/// A format, as told by a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Png,
    Jpeg,
    Pnm,
    Bmp,
    Tiff,
    WebP,
    Exr,
    Flo,
    Pfm,
    Npy,
    Hdf5,
    /// Nothing that can be read here, and what it seems to be instead.
    Foreign(&'static str),
}

impl Content {
    fn of(head: &[u8]) -> Self {
        match head {
            [0x89, b'P', b'N', b'G', ..] => Self::Png,
            [0xff, 0xd8, ..] => Self::Jpeg,
            [b'P', b'1'..=b'6', b' ' | b'\t' | b'\r' | b'\n' | b'#', ..] => Self::Pnm,
            [b'B', b'M', _, _, _, _, _, _, _, _, _, _, _, _, _, 0, 0, 0, ..] => Self::Bmp,
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::Tiff,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Self::WebP,
            [0x76, 0x2f, 0x31, 0x01, ..] => Self::Exr,
            [0x89, b'H', b'D', b'F', ..] => Self::Hdf5,
            [b'P', b'I', b'E', b'H', ..] => Self::Flo,
            [b'P', b'F' | b'f', b' ' | b'\t' | b'\r' | b'\n', ..] => Self::Pfm,
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Self::Npy,
            [b'G', b'I', b'F', b'8', ..] => Self::Foreign("a GIF picture"),
            [b'P', b'7', b'\n', ..] => Self::Foreign("a PAM picture"),
            [b'P', b'K', 3, 4, ..] => Self::Foreign("a zip or .npz archive"),
            [_, _, _, _, b'f', b't', b'y', b'p', ..] => Self::Foreign("a video, or a HEIC or AVIF picture"),
            _ if head.len() < 18 => Self::Foreign("truncated or in an unknown format"),
            _ => Self::Foreign("in an unknown format"),
        }
    }

    /// Completes "the file is ...".
    pub fn description(self) -> &'static str {
        match self {
            Self::Png => "a PNG picture",
            Self::Jpeg => "a JPEG picture",
            Self::Pnm => "a PNM picture",
            Self::Bmp => "a BMP picture",
            Self::Tiff => "a TIFF picture",
            Self::WebP => "a WebP picture",
            Self::Exr => "an OpenEXR picture",
            Self::Hdf5 => "HDF5, as a .flo5 flow field is",
            Self::Flo => "a .flo flow field",
            Self::Pfm => "a PFM array",
            Self::Npy => "a NumPy array",
            Self::Foreign(description) => description,
        }
    }
}

/// Turns all of a file's bytes into a value.
pub(crate) type Parser<T> = fn(Vec<u8>) -> Result<T>;

/// Reads a file with the parser that `choose` picks for its content. Every error names the file.
pub(crate) fn parse<T>(path: &Path, choose: fn(Content) -> Result<Parser<T>>) -> Result<T> {
    parse_with(path, choose)
}

/// The same for parsers that have options.
pub(super) fn parse_with<T, P: FnOnce(Vec<u8>) -> Result<T> + UnwindSafe>(
    path: &Path,
    choose: impl FnOnce(Content) -> Result<P>,
) -> Result<T> {
    let read = || {
        let (content, mut bytes, file) = open(path)?;
        let parser = choose(content)?;
        read_rest(file, &mut bytes)?;
        without_panic(move || parser(bytes))
    };
    read().map_err(|error| error.within(path.display()))
}

/// Opens a file, and reads its first bytes. Errors do not name it.
pub(super) fn open(path: &Path) -> Result<(Content, Vec<u8>, File)> {
    if path.is_dir() {
        let error = Error::new(ErrorKind::Io, "this is a directory, not a file");
        return Err(error.with_help("name a file inside it"));
    }
    let (mut file, mut head) = (File::open(path).map_err(unreadable)?, Vec::new());
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    refuse_failed_download(&head)?;
    Ok((Content::of(&head), head, file))
}

fn read_rest(file: File, bytes: &mut Vec<u8>) -> Result<()> {
    // A pipe reports no length, so what arrives is counted too.
    let length = file.metadata().map_err(unreadable)?.len();
    if length <= MAX_FILE_BYTES {
        memory::reserve(bytes, length as usize)?;
        file.take(MAX_FILE_BYTES).read_to_end(bytes).map_err(unreadable)?;
    }
    if length.max(bytes.len() as u64) > MAX_FILE_BYTES {
        return Err(malformed("the file is too large: the limit is 4 GiB")
            .with_help("save the one frame or flow field that is needed in a file of its own"));
    }
    Ok(())
}

/// The next bytes of a header. Memory is taken as they arrive, so `length` need not be true.
pub(super) fn read_part(file: &mut dyn Read, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if (file.take(length).read_to_end(&mut bytes).map_err(unreadable)? as u64) < length {
        return Err(truncated("it ends before its header does"));
    }
    Ok(bytes)
}

/// Recognises what is commonly found under the name of the file that was wanted.
pub(crate) fn refuse_failed_download(head: &[u8]) -> Result<()> {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let text = text.to_ascii_lowercase();
    let (cause, help) = if head.is_empty() {
        ("the file is empty", "copy or export it again")
    } else if text.starts_with(b"version https://git-lfs") {
        ("this is a Git LFS pointer, not the file itself", "run `git lfs pull` in its repository")
    } else if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") {
        ("this is an HTML page", "download the file itself (the raw link), not the page that shows it")
    } else {
        return Ok(());
    };
    Err(malformed(cause).with_help(help))
}

/// No known file makes a decoder panic, but one that does should not take the caller down.
pub(super) fn without_panic<T>(parse: impl FnOnce() -> Result<T> + UnwindSafe) -> Result<T> {
    panic::catch_unwind(parse).unwrap_or_else(|_| {
        Err(malformed("the decoder panicked").with_help("the file is probably damaged; export it again"))
    })
}

pub(crate) fn unreadable(error: io::Error) -> Error {
    let (cause, help) = match error.kind() {
        io::ErrorKind::NotFound => ("no such file".to_owned(), "check the path"),
        _ => (format!("cannot read it: {error}"), "check the path and its permissions"),
    };
    Error::new(ErrorKind::Io, cause).with_help(help)
}

pub(crate) fn malformed(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Format, cause)
}

pub(super) fn truncated(detail: impl Display) -> Error {
    malformed(format!("the file is truncated: {detail}")).with_help("copy, download or export it again")
}

pub(super) fn damaged(format: &str, detail: impl Display) -> Error {
    let detail = detail.to_string();
    malformed(format!("the {format} data is damaged or truncated: {}", detail.trim_end()))
        .with_help("copy, download or export it again")
}

/// A valid picture in a rare form that is not read.
pub(super) fn rare_form(form: impl Display) -> Error {
    malformed(format!("{form} is not supported")).with_help("convert the picture to PNG")
}

/// The `N` bytes of a header field at `offset`.
pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    let found = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    found.copied().ok_or_else(|| truncated("it ends before a header does"))
}
