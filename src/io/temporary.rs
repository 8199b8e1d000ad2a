//! A file that takes its name only when it is complete.
//!
//! Until then it has a hidden one, which [`abandon_files`] removes on an interrupt, and [`sweep`] after a kill.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempPath;

use super::identity::InputFiles;

const PREFIX: &str = ".anywarp-";
const SUFFIX: &str = ".part";
/// The random letters and digits between them.
const LETTERS: usize = 6;

/// The hidden names in use. They are made only under this lock.
static NAMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Its fields are dropped in order, and Windows removes the name only once the file is closed.
pub(crate) struct Temporary {
    file: File,
    path: TempPath,
    _listed: Listed,
}

/// An entry of [`NAMES`].
struct Listed(PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        NAMES.lock().retain(|name| *name != self.0);
    }
}

impl Temporary {
    pub fn new(folder: &Path) -> io::Result<Self> {
        // These options obey the umask, where `tempfile`'s own files are private.
        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        // Others may read and write but not delete, which keeps `sweep` off.
        #[cfg(windows)]
        std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, 3);
        let (mut builder, mut names) = (tempfile::Builder::new(), NAMES.lock());
        builder.prefix(PREFIX).rand_bytes(LETTERS).suffix(SUFFIX);
        let (file, path) = builder.make_in(folder, |path| options.open(path))?.into_parts();
        names.push(path.to_path_buf());
        // Here an advisory lock keeps `sweep` off. On Windows it would shut ffmpeg out.
        if cfg!(unix) {
            file.try_lock().ok();
        }
        Ok(Self { file, _listed: Listed(path.to_path_buf()), path })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path by which a child process can open the file, if that is also its standard output.
    pub fn path_for_child(&self) -> &Path {
        // By the name, a child that starts slowly could make the file again after an interrupt has removed it.
        let has_handles = cfg!(target_os = "linux") && Path::new("/proc/self/fd").exists();
        if has_handles { Path::new("/proc/self/fd/1") } else { &self.path }
    }

    /// Replaces `target`, which is in the same folder, in one step.
    pub fn persist(self, target: &Path) -> io::Result<()> {
        #[cfg(windows)]
        drop(self.file);
        // On Windows, `TempPath::persist` cannot replace a file that a reader has open.
        fs::rename(&self.path, target)
    }
}

/// Removes this process's unfinished files, and lets no other appear until `exit` returns.
///
/// It can be called when an allocation has failed, which may be under the lock. So it does not wait for ever.
pub fn abandon_files(exit: impl FnOnce()) {
    let names = NAMES.try_lock_for(Duration::from_secs(2));
    for name in names.iter().flat_map(|names| names.iter()) {
        fs::remove_file(name).ok();
    }
    exit();
}

/// Removes the unfinished files that killed processes left in `folder`, unless the job reads them.
pub(crate) fn sweep(folder: &Path, inputs: &InputFiles) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let letters = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX));
        let ours = letters
            .is_some_and(|all| all.len() == LETTERS && all.bytes().all(|one| one.is_ascii_alphanumeric()))
            && inputs.find(&entry.path()).is_none();
        let unused = || File::options().write(true).open(entry.path()).is_ok_and(|f| f.try_lock().is_ok());
        if ours && entry.file_type().is_ok_and(|kind| kind.is_file()) && unused() {
            fs::remove_file(entry.path()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_sweep_takes_dead_files_and_spares_live_ones() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        for name in [".anywarp-killed.part", ".anywarp-notes.part", "old"] {
            fs::write(path(name), "old").unwrap();
        }
        let (kept, dropped) = (Temporary::new(folder.path()).unwrap(), Temporary::new(folder.path()));
        sweep(folder.path(), &InputFiles::new([]));
        kept.file().write_all(b"new").unwrap();
        kept.persist(&path("old")).unwrap();
        drop(dropped);
        assert_eq!(fs::read(path("old")).unwrap(), b"new");
        assert!(path(".anywarp-notes.part").exists() && fs::read_dir(folder.path()).unwrap().count() == 2);
    }
}
