//! One file from a server, which gets its name only when it is whole and has passed its check.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use super::checksum::Checksum;
use super::client::{self, Address, failure};
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::identity::InputFiles;
use crate::io::temporary::{Temporary, sweep};

const PIECE_BYTES: u64 = 1 << 17;

/// Gets a file's address, the bytes that have arrived, and its length if that is known. A file's first call has 0 bytes.
pub(crate) type Progress<'a> = &'a mut dyn FnMut(&str, u64, Option<u64>);

/// What is known of a file beforehand.
pub(super) struct Expected<'a> {
    pub checksum: Option<Checksum<'a>>,
    pub length: Option<u64>,
    /// More than it can have, so that a wrong answer cannot fill the disk.
    pub limit: u64,
}

/// `target` lies below `cache`. The folders between them are made last, so that a failure leaves none.
pub(super) fn download(
    address: &Address,
    expected: &Expected<'_>,
    [cache, target]: [&Path; 2],
    progress: Progress<'_>,
) -> Result<()> {
    let answer = address.get()?;
    if answer.status() != 200 {
        return Err(client::refused(&answer));
    }
    let unwritable = |error| unwritable(cache, error);
    fs::create_dir_all(cache).map_err(unwritable)?;
    let folder = target.ancestors().skip(1).find(|folder| folder.is_dir()).unwrap_or(cache);
    [cache, folder].into_iter().for_each(|folder| sweep(folder, &InputFiles::new([])));
    let temporary = Temporary::new(folder).map_err(unwritable)?;

    let (length, mut done) = (expected.length.or(answer.body().content_length()), 0);
    progress(&address.url, done, length);
    let mut body = answer.into_body().into_reader();
    // An empty piece is the end.
    let pieces = client::aside(move |pieces| {
        loop {
            let mut piece = Vec::new();
            let read = body.by_ref().take(PIECE_BYTES).read_to_end(&mut piece);
            let is_last = !matches!(read, Ok(1..));
            if pieces.send(read.map(|_| piece)).is_err() || is_last {
                break;
            }
        }
    })?;
    loop {
        let piece = client::next(&pieces)?.ok_or_else(|| failure("the HTTP client panicked"))?;
        let piece =
            piece.map_err(|error| client::explained(error.into()).within("the transfer broke off"))?;
        if piece.is_empty() {
            break;
        }
        done += piece.len() as u64;
        if done > length.unwrap_or(u64::MAX).min(expected.limit) {
            return Err(failure("what arrives is longer than the file"));
        }
        temporary.file().write_all(&piece).map_err(unwritable)?;
        progress(&address.url, done, length);
    }
    if let Some(length) = length.filter(|&length| length != done) {
        return Err(failure(format!("the transfer broke off after {done} of {length} bytes")));
    }
    let mismatch = expected.checksum.map(|checksum| checksum.mismatch(temporary.file()));
    if let Some(mismatch) = mismatch.transpose().map_err(unwritable)?.flatten() {
        return Err(failure(format!("what arrived is not the published file: {mismatch}")));
    }
    temporary
        .file()
        .sync_all()
        .and_then(|()| make_folder_of(target))
        .and_then(|()| temporary.persist(target))
        .map_err(unwritable)
}

pub(super) fn make_folder_of(file: &Path) -> io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)
}

pub(super) fn unwritable(cache: &Path, error: io::Error) -> Error {
    failure(format!("cannot write in {}: {error}", cache.display()))
}

/// Adds the address, and where a file that is fetched some other way will be found.
pub(super) fn with_remedy(error: Error, url: &str, place: &Path) -> Error {
    if error.kind() != ErrorKind::Io {
        return error;
    }
    let first = error.help().map_or(String::new(), |help| format!("{help}; or "));
    let help =
        format!("{first}get the file from that address some other way, and save it as {}", place.display());
    error.within(format_args!("cannot download {url}")).with_help(help)
}
