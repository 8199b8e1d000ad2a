//! A file that takes its name only when it is complete.
//!
//! On Linux it has no name until then, so not even `kill -9` leaves anything behind. Elsewhere, and on file
//! systems that cannot do that, it has a hidden one, which [`abandon_files`] or a later [`sweep`] removes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};

use super::identity::InputFiles;

const PREFIX: &str = ".anywarp-";
const SUFFIX: &str = ".part";
/// The random letters and digits between them.
const LETTERS: usize = 6;

/// The hidden names in use. They are made and given up only under this lock.
static NAMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn names() -> MutexGuard<'static, Vec<PathBuf>> {
    NAMES.lock()
}

pub(super) struct Temporary {
    // Declared first, since Windows removes the name only once the file is closed.
    file: File,
    name: Option<Name>,
}

impl Temporary {
    pub fn new(folder: &Path) -> io::Result<Self> {
        match unnamed::create(folder) {
            Some(file) => Ok(Self { file, name: None }),
            None => Self::named(folder),
        }
    }

    fn named(folder: &Path) -> io::Result<Self> {
        // These options obey the umask, where `tempfile`'s own files are private.
        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        // Others may read and write but not delete, which keeps `sweep` off.
        #[cfg(windows)]
        std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, 3);
        let (file, name) = Name::make(folder, |path| options.open(path))?;
        // Here an advisory lock does that. On Windows it would shut ffmpeg out.
        if cfg!(unix) {
            file.try_lock().ok();
        }
        Ok(Self { file, name: Some(name) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The path by which a child process can open the file, if that is also its standard output.
    pub fn path_for_child(&self) -> &Path {
        self.name.as_ref().map_or(Path::new("/proc/self/fd/1"), |name| &name.0)
    }

    /// Replaces `target`, which is in the same folder, in one step.
    pub fn persist(self, target: &Path) -> io::Result<()> {
        let Self { file, name } = self;
        let name = match name {
            Some(name) => name,
            None => match unnamed::link(&file, target) {
                // A link replaces nothing, so the complete file has a hidden name for an instant.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    file.try_lock().ok();
                    Name::make(target.parent().unwrap_or(target), |path| unnamed::link(&file, path))?.1
                }
                linked => return linked,
            },
        };
        #[cfg(windows)]
        drop(file);
        fs::rename(&name.0, target)
    }
}

/// A hidden name, removed on drop.
struct Name(PathBuf);

impl Name {
    fn make<T>(folder: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        let mut names = names();
        let mut builder = tempfile::Builder::new();
        let made = builder
            .prefix(PREFIX)
            .rand_bytes(LETTERS)
            .suffix(SUFFIX)
            .disable_cleanup(true)
            .make_in(folder, create)?;
        let (made, path) = made.into_parts();
        names.push(path.to_path_buf());
        Ok((made, Self(path.to_path_buf())))
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let mut names = names();
        fs::remove_file(&self.0).ok();
        names.retain(|name| *name != self.0);
    }
}

/// Removes this process's unfinished files, and lets no other appear until `exit` returns.
pub fn abandon_files(exit: impl FnOnce()) {
    let names = names();
    for name in names.iter() {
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

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, PathBuf, io};

    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
        // Without /proc it could never be given a name.
        handle(&file).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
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
        let (kept, dropped) = (Temporary::named(folder.path()).unwrap(), Temporary::named(folder.path()));
        sweep(folder.path(), &InputFiles::new([]));
        kept.file().write_all(b"new").unwrap();
        kept.persist(&path("old")).unwrap();
        drop(dropped);
        assert_eq!(fs::read(path("old")).unwrap(), b"new");
        assert!(path(".anywarp-notes.part").exists() && fs::read_dir(folder.path()).unwrap().count() == 2);
    }
}
