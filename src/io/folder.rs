//! Listing a folder as a person would.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::order::stem;
use super::order::{self, whole_number};
use super::source::unreadable;
use crate::base::error::{Error, ErrorKind, Result};

const FRAME_EXTENSIONS: [&str; 14] =
    ["png", "jpg", "jpeg", "jpe", "jfif", "ppm", "pgm", "pbm", "pnm", "bmp", "tif", "tiff", "webp", "exr"];

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// Whether the name is that of a picture. Going by content would pass a damaged frame over in silence.
pub fn is_frame_name(path: &Path) -> bool {
    has_extension(path, &FRAME_EXTENSIONS)
}

/// All that is not hidden, in natural order.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let entries = entries.map_err(|error| unreadable(error).within(folder.display()))?;
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = visible.map(fs::DirEntry::path).collect();
    paths.sort_by_cached_key(|path| (natural(&stem(path)), stem(path), path.clone()));
    Ok(paths)
}

/// The frames in a folder, in order: at least two, and each with a stem of its own.
pub fn frames(folder: &Path) -> Result<Vec<PathBuf>> {
    order::sort(pictures(folder, 2, "flow needs at least 2 frames")?)
}

/// The same with one or more. Unless the order `matters`, names that do not settle it are taken in natural order.
#[cfg(feature = "onnx")]
pub(crate) fn any_frames(folder: &Path, matters: bool) -> Result<Vec<PathBuf>> {
    let frames = pictures(folder, 1, "at least 1 picture is needed")?;
    order::sort(frames.clone()).or_else(|error| if matters { Err(error) } else { Ok(frames) })
}

fn pictures(folder: &Path, least: usize, need: &str) -> Result<Vec<PathBuf>> {
    let (mut frames, others): (Vec<_>, Vec<_>) =
        list(folder)?.into_iter().partition(|path| is_frame_name(path));
    // A broken link stays, to be reported. A FIFO would block.
    frames.retain(|path| fs::metadata(path).map_or(true, |metadata| metadata.is_file()));
    // Datasets keep depth and motion in OpenEXR files beside their frames, and shots a preview beside theirs.
    let (exr, plain): (Vec<_>, Vec<_>) = frames.into_iter().partition(|path| has_extension(path, &["exr"]));
    let is_shot = plain.len() < 2 && exr.len() > plain.len();
    if !is_shot && exr.len() > plain.len() {
        log::warn!(
            "{} has {} OpenEXR files, which are left out because it has {} other frames",
            folder.display(),
            exr.len(),
            plain.len()
        );
    }
    let frames = if is_shot { exr } else { plain };
    if frames.len() < least {
        let help = match others.iter().find(|path| path.is_dir()) {
            Some(inner) => format!("sub-folders are not searched; name one, such as {}", inner.display()),
            None => "frames end in .png, .jpg, .ppm, .pgm, .bmp, .tif, .webp or .exr".to_owned(),
        };
        let cause = format!("{need}, but the folder has {}", frames.len());
        return Err(Error::file(ErrorKind::InvalidInput, folder, cause).with_help(help));
    }
    // Letter case does not count, since the outputs' file system may ignore it.
    let mut stems = HashMap::new();
    if let Some((a, b)) = frames.iter().find_map(|b| Some((stems.insert(stem(b), b)?, b))) {
        let cause = format!("the frames {} and {} have the same name", a.display(), b.display());
        return Err(Error::invalid(cause)
            .with_help("rename or move one: order and outputs go by the name without its ending"));
    }
    Ok(frames)
}

/// A key by which runs of digits, of any length, sort as numbers.
fn natural(name: &str) -> Vec<(usize, String)> {
    let part = |run: &[u8]| match (run[0].is_ascii_digit(), String::from_utf8_lossy(run)) {
        (true, digits) => whole_number(&digits),
        (false, text) => (usize::MAX, text.into()),
    };
    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(part).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_sort_by_value() {
        let sorted =
            ["0", "2", "010", "99999999999999999999999", "a", "a1", "a1_2", "a1_10", "a02", "a10", "b1"];
        assert!(sorted.is_sorted_by_key(|name| super::natural(name)));
    }
}
