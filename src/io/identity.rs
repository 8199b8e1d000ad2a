//! Whether two names lead to one file.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

/// By any path or link.
pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    // Comparing identities opens both files, which would block on a FIFO.
    one == other || (one.is_file() && other.is_file() && same_file::is_same_file(one, other).unwrap_or(false))
}

/// The same for a file or a folder.
pub(crate) fn is_same_path(one: &Path, other: &Path) -> bool {
    is_same_file(one, other)
        || (one.is_dir() && other.is_dir() && same_file::is_same_file(one, other).unwrap_or(false))
}

/// The files that a job reads, where they are too many to hold each output against each of them.
pub(crate) struct InputFiles {
    /// By a hash of their identity, since keeping the identity itself keeps the file open.
    files: HashMap<u64, PathBuf>,
}

impl InputFiles {
    pub fn new<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        Self { files: files.into_iter().filter_map(|file| Some((Self::key(file)?, file.clone()))).collect() }
    }

    /// The one that `name` leads to, by any path or link.
    pub fn find(&self, name: &Path) -> Option<&Path> {
        self.files.get(&Self::key(name)?).map(PathBuf::as_path).filter(|file| is_same_file(file, name))
    }

    fn key(file: &Path) -> Option<u64> {
        let handle = file.is_file().then(|| same_file::Handle::from_path(file))?.ok()?;
        Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(handle))
    }
}
