//! Which pairs an earlier run has done.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::sinks::{Series, refusal};
use super::source::Source;
use crate::error::Result;
use crate::io::{FlowField, Format, Size};

const START_AFRESH: &str = "choose another folder, or leave out --resume to replace the files";

/// For each pair, whether all its files are there and whole. Fails if they are from another job.
pub(super) fn done(source: &Source, size: Size, all: &[Series], backward: bool) -> Result<Vec<bool>> {
    let mut done = vec![true; source.pairs()];
    for series in all {
        let file = |frame| series.file(&source.stem(frame));
        // Only a forward run names a file after the first frame.
        let (foreign, word) = if backward { (file(0), "without") } else { (series.backward_mark(), "with") };
        if foreign.exists() {
            return Err(refusal(&foreign, &format!("this is from a run {word} --backward"), START_AFRESH));
        }
        let mut whole_length = None;
        for (pair, done) in done.iter_mut().enumerate() {
            let file = file(pair + usize::from(backward));
            let Some(length) = fs::metadata(&file).ok().filter(fs::Metadata::is_file).map(|file| file.len())
            else {
                *done = false;
                continue;
            };
            let found = match series.format {
                Format::Wheel | Format::Kitti => png_size(&file),
                // These have one length for one size, which saves reading them all.
                _ if whole_length == Some(length) => Some(size),
                _ => FlowField::open(&file).ok().map(|flow| flow.size()),
            };
            match found {
                Some(found) if found == size => whole_length = Some(length),
                Some(found) => {
                    let cause = format!("this earlier result is {found}, but the frames are {size}");
                    return Err(refusal(&file, &cause, START_AFRESH));
                }
                None => {
                    log::warn!("{} is damaged, and will be written again", file.display());
                    *done = false;
                }
            }
        }
    }
    Ok(done)
}

/// The size in a PNG's header, if the file has its last chunk too.
fn png_size(path: &Path) -> Option<Size> {
    let (mut file, mut head, mut tail) = (File::open(path).ok()?, [0; 24], [0; 8]);
    file.read_exact(&mut head).ok()?;
    file.seek(SeekFrom::End(-8)).and_then(|_| file.read_exact(&mut tail)).ok()?;
    let [width, height] = [4, 5].map(|word| u32::from_be_bytes(head.as_chunks().0[word]) as usize);
    (head.starts_with(b"\x89PNG") && tail.starts_with(b"IEND")).then_some(Size { width, height })
}
