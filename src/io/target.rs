//! One file to write, in such a way that a failure harms nothing.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::path::{self, Path, PathBuf};

use super::identity::is_same_file;
use super::temporary::Temporary;
use crate::base::error::{Error, ErrorKind, Result};

/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// A file that was found writable before any time was spent on its content. Its errors name it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// The path as given, for messages and for its ending.
    pub name: PathBuf,
    /// The absolute path with all links followed, which is what gets replaced.
    pub path: PathBuf,
    /// The earlier outputs whose names a file system may take for this one. That shows once they exist.
    namesakes: Vec<PathBuf>,
}

impl Target {
    /// Checks that `name` can be written, and is none of `inputs` and `earlier`. It leaves nothing on disk.
    pub fn check<'a>(
        name: &Path,
        inputs: &[&Path],
        earlier: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Self> {
        let check = || {
            if name.is_dir() || name.to_string_lossy().ends_with(path::is_separator) {
                return Err(is_directory());
            }
            let mut target = Self { name: name.to_owned(), path: resolve(name)?, namesakes: Vec::new() };
            if let Some(input) = inputs.iter().find(|input| target.is(input)) {
                return Err(also_an_input(input));
            }
            for other in earlier {
                if target.is(&other.path) {
                    return Err(given_twice(&other.name));
                }
                // Windows and macOS ignore letter case, and macOS also how an accent is encoded.
                let [a, b] = [&target, other].map(|target| target.path.file_name().unwrap_or_default());
                if a.eq_ignore_ascii_case(b) || !(a.is_ascii() || b.is_ascii()) {
                    target.namesakes.push(other.path.clone());
                }
            }
            // Only trying tells: permission bits know nothing of read-only mounts or access lists.
            target.temporary()?;
            Ok(target)
        };
        check().map_err(|error| error.within(name.display()))
    }

    /// [`Self::builtin`] and [`Self::commit`], for a file that stands alone.
    pub fn write(&self, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
        self.commit(self.stage(write)?)
    }

    /// Writes the content to a temporary file, for [`Self::commit`].
    pub(super) fn stage(
        &self,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<Temporary> {
        let temporary = self.temporary().map_err(|error| self.blame(error))?;
        let mut writer = BufWriter::new(temporary.file());
        // Some file systems report a full disk only on the sync.
        let written =
            write(&mut writer).and_then(|()| writer.flush()).and_then(|()| temporary.file().sync_all());
        drop(writer);
        written.map(|()| temporary).map_err(|error| self.blame(unwritable(error)))
    }

    /// Outputs are committed in the order in which they were checked.
    pub(super) fn commit(&self, temporary: Temporary) -> Result<()> {
        if let Some(other) = self.namesakes.iter().find(|other| self.is(other)) {
            return Err(self.blame(given_twice(other)));
        }
        temporary.persist(&self.path).map_err(|error| self.blame(unwritable(error)))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.within(self.name.display())
    }

    fn is(&self, other: &Path) -> bool {
        is_same_file(&self.path, other)
    }

    /// The permissions of the file to replace, if there is one. Fails if it must not be replaced.
    fn replaced_permissions(&self) -> Result<Option<Permissions>> {
        let metadata = match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(unwritable)?,
        };
        if metadata.is_dir() {
            return Err(is_directory());
        }
        if !metadata.is_file() {
            return Err(refusal(
                "this is a device, pipe or socket, not a regular file",
                "name a regular file",
            ));
        }
        if metadata.permissions().readonly() {
            return Err(refusal("the file is read-only", "make it writable, or choose another name"));
        }
        // A rename would replace even a file that belongs to someone else.
        File::options().write(true).open(&self.path).map_err(unwritable)?;
        Ok(Some(metadata.permissions()))
    }

    /// An empty file beside the target, with the permissions that the result should have.
    fn temporary(&self) -> Result<Temporary> {
        let permissions = self.replaced_permissions()?;
        let folder = self.path.parent().ok_or_else(is_directory)?;
        let temporary = Temporary::new(folder).map_err(|error| {
            let cause = format!("cannot write in the folder {}: {error}", folder.display());
            refusal(cause, "choose a folder that you can write to")
        })?;
        if let Some(permissions) = permissions {
            // FAT and some network file systems have no permissions to keep, and refuse this.
            temporary.file().set_permissions(permissions).ok();
        }
        Ok(temporary)
    }
}

/// Like `fs::canonicalize`, but the file, or the file that a link names, need not exist yet.
pub(crate) fn resolve(name: &Path) -> Result<PathBuf> {
    let mut path = name.to_owned();
    for _ in 0..MAX_LINKS {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = folder.canonicalize().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                refusal(format!("the folder {} does not exist", folder.display()), "create it first")
            }
            _ => unwritable(error),
        })?;
        let file = folder.join(path.file_name().ok_or_else(is_directory)?);
        match fs::read_link(&file) {
            Ok(link) => path = folder.join(link),
            Err(_) => return Ok(file),
        }
    }
    Err(refusal("this symbolic link leads round in a loop", "remove it, or choose another name"))
}

fn refusal(cause: impl Into<String>, help: &str) -> Error {
    Error::new(ErrorKind::Io, cause).with_help(help)
}

pub(crate) fn also_an_input(input: &Path) -> Error {
    Error::invalid(format!("this output is also the input {}", input.display()))
        .with_help("choose another name, so that the input is not overwritten")
}

pub(crate) fn given_twice(first: &Path) -> Error {
    Error::invalid(format!("this output is given twice, first as {}", first.display()))
        .with_help("give each output a file of its own")
}

fn is_directory() -> Error {
    refusal("this is a directory, not a file", "name a file inside it, such as flow.flo")
}

pub(crate) fn unwritable(error: io::Error) -> Error {
    refusal(format!("cannot write it: {error}"), "check the path, its permissions and the free space")
}
