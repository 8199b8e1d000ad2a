//! Tensors in files beside a model.
//!
//! They are read again for each device and layout, long after the model was opened. Sizes and times cannot prove that a
//! file is unchanged, so each tensor's checksum is taken at once, and every later read must match it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::proto;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{interrupt, memory};
use crate::io::source::{malformed, unreadable};

/// Files that stay open, and so outlive being replaced or deleted. Some models have one for each tensor, and a process
/// on macOS gets 256.
const MOST_OPEN: usize = 16;

/// A model's folder, with the files in it that have been opened.
#[derive(Default)]
pub(super) struct Folder {
    /// With all links followed. A model in memory has none.
    path: Option<PathBuf>,
    files: HashMap<PathBuf, Arc<DataFile>>,
}

struct DataFile {
    path: PathBuf,
    open: Option<Mutex<File>>,
}

/// One tensor's bytes, as they were when the model was opened.
pub(super) struct Extent {
    file: Arc<DataFile>,
    offset: u64,
    length: u64,
    checksum: u32,
}

impl proto::Tensor {
    fn entry(&self, key: &str) -> Option<&str> {
        self.external.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    }

    pub(super) fn location(&self) -> &Path {
        Path::new(self.entry("location").unwrap_or_default())
    }
}

impl Folder {
    pub fn of(model: &Path) -> Result<Self> {
        let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Ok(Self { path: Some(folder.canonicalize().map_err(unreadable)?), files: HashMap::new() })
    }

    /// The file that an external tensor names, if it is there.
    pub fn file_of(&self, tensor: &proto::Tensor) -> Option<PathBuf> {
        tensor.is_external.then(|| self.find(tensor.location()).ok())?
    }

    fn find(&self, location: &Path) -> Result<PathBuf> {
        let outside = || {
            malformed(format!("its data, {location:?}, is outside the model's folder"))
                .with_help("put the data beside the model as a real file, or save the model again")
        };
        if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let Some(folder) = &self.path else {
            return Err(Error::invalid(format!("its data is in another file, {location:?}"))
                .with_help("open the model by its path, or save it without external data"));
        };
        let path = folder.join(location).canonicalize().map_err(|error| missing(location, error))?;
        if path.starts_with(folder) || is_blob_of(folder, &path) { Ok(path) } else { Err(outside()) }
    }

    /// Checks that an external tensor has `length` bytes, and notes what they are.
    pub fn extent(&mut self, tensor: &proto::Tensor, length: u64) -> Result<Extent> {
        let number = |key, default| {
            tensor.entry(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| malformed(format!("its {key} is {text:.40?}")))
            })
        };
        let (location, offset) = (tensor.location(), number("offset", 0_u64)?);
        let (path, failed) = (self.find(location)?, |error| missing(location, error));
        let metadata = path.metadata().map_err(failed)?;
        if !metadata.is_file()
            || number("length", length)? != length
            || offset.saturating_add(length) > metadata.len()
        {
            return Err(malformed(format!("{location:?} does not have its {length} bytes at {offset}"))
                .with_help("the file is truncated or belongs to another model; copy it again"));
        }
        if !self.files.contains_key(&path) {
            let open = (self.files.len() < MOST_OPEN).then(|| File::open(&path).map(Mutex::new));
            let file = DataFile { open: open.transpose().map_err(failed)?, path: path.clone() };
            self.files.insert(path.clone(), Arc::new(file));
        }
        interrupt::check()?;
        let (file, mut hasher) = (self.files[&path].clone(), crc32fast::Hasher::new());
        file.visit(offset, length, |bytes| hasher.update(bytes)).map_err(failed)?;
        Ok(Extent { file, offset, length, checksum: hasher.finalize() })
    }
}

/// In Hugging Face's cache, a snapshot's files are links to its repository's blobs, or to those that all repositories share.
fn is_blob_of(folder: &Path, file: &Path) -> bool {
    let repositories =
        folder.ancestors().filter(|folder| folder.ends_with("snapshots")).filter_map(Path::parent);
    let is_repository = |folder: &&Path| {
        folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with("models--"))
    };
    let mut owners = repositories.filter(is_repository).flat_map(|repository| repository.ancestors().take(2));
    owners.any(|owner| file.starts_with(owner.join("blobs")))
}

fn missing(location: &Path, error: io::Error) -> Error {
    unreadable(error).within(location.display()).with_help("the model needs this file beside it")
}

impl DataFile {
    /// Gives `take` those of the bytes that the file has, a piece at a time.
    fn visit(&self, offset: u64, length: u64, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let mut read = |mut file: &File| {
            file.seek(SeekFrom::Start(offset))?;
            let mut pieces = BufReader::with_capacity(length.min(1 << 18) as usize, file.take(length));
            while let piece @ [_, ..] = pieces.fill_buf()? {
                let taken = piece.len();
                take(piece);
                pieces.consume(taken);
            }
            Ok(())
        };
        match &self.open {
            Some(file) => read(&file.lock()),
            None => read(&File::open(&self.path)?),
        }
    }
}

impl Extent {
    pub fn read(&self) -> Result<Vec<u8>> {
        let (path, mut bytes) = (&self.file.path, memory::with_capacity(self.length as usize)?);
        let read = self.file.visit(self.offset, self.length, |piece| bytes.extend_from_slice(piece));
        read.map_err(|error| missing(path, error))?;
        if bytes.len() as u64 != self.length || crc32fast::hash(&bytes) != self.checksum {
            return Err(Error::file(ErrorKind::Io, path, "the file has changed since the model was opened")
                .with_help("open the model again"));
        }
        Ok(bytes)
    }
}
