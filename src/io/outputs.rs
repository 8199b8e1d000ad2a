//! Writing flow files so that a failure harms nothing.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::path::{self, Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use super::FlowField;
use super::flow::Format;
use crate::error::{Error, ErrorKind, Result};

/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// Output files that were found writable before any time was spent on their content.
#[derive(Debug)]
pub struct Outputs {
    outputs: Vec<Output>,
}

#[derive(Debug)]
struct Output {
    /// The path as given, for messages and for its ending.
    name: PathBuf,
    /// The absolute path with all links followed, which is what gets replaced.
    target: PathBuf,
    format: Format,
}

impl Outputs {
    /// Checks that each output has a known ending, can be written, and is neither another output
    /// nor one of `inputs`. It leaves nothing on disk.
    pub fn check(outputs: &[PathBuf], inputs: &[&Path]) -> Result<Self> {
        let mut checked: Vec<Output> = Vec::new();
        for name in outputs {
            let output = Output::check(name, inputs, &checked);
            checked.push(output.map_err(|error| error.within(name.display()))?);
        }
        Ok(Self { outputs: checked })
    }

    /// Writes every output to a temporary file, and only then renames them into place.
    pub fn write(self, flow: &FlowField) -> Result<()> {
        let stage = |output: &Output| output.stage(flow).map_err(|error| error.within(output.name.display()));
        let staged = self.outputs.iter().map(stage).collect::<Result<Vec<_>>>()?;
        for (output, temporary) in self.outputs.iter().zip(staged) {
            let renamed = temporary.persist(&output.target);
            renamed.map_err(|failure| unwritable(failure.error).within(output.name.display()))?;
        }
        Ok(())
    }
}

impl Output {
    fn check(name: &Path, inputs: &[&Path], earlier: &[Output]) -> Result<Self> {
        if name.is_dir() || name.to_string_lossy().ends_with(path::is_separator) {
            return Err(is_directory());
        }
        let output = Self { name: name.to_owned(), format: Format::of(name)?, target: resolve(name)? };
        if let Some(input) = inputs.iter().find(|input| output.is(input)) {
            return Err(Error::invalid(format!("this output is also the input {}", input.display()))
                .with_help("choose another name, so that the input is not overwritten"));
        }
        if let Some(other) = earlier.iter().find(|other| output.is(&other.target)) {
            return Err(Error::invalid(format!(
                "this output is given twice, first as {}",
                other.name.display()
            ))
            .with_help("give each output a file of its own"));
        }
        // Only trying tells: permission bits know nothing of read-only mounts or access lists.
        output.temporary()?;
        Ok(output)
    }

    fn is(&self, other: &Path) -> bool {
        // Comparing identities opens both files, which would block on a FIFO.
        let regular = self.target.is_file() && other.is_file();
        self.target == other || (regular && same_file::is_same_file(&self.target, other).unwrap_or(false))
    }

    /// The permissions of the file to replace, if there is one. Fails if it must not be replaced.
    fn replaced_permissions(&self) -> Result<Option<Permissions>> {
        let metadata = match fs::metadata(&self.target) {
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
        File::options().write(true).open(&self.target).map_err(unwritable)?;
        Ok(Some(metadata.permissions()))
    }

    /// An empty file beside the target, with the permissions that the result should have.
    fn temporary(&self) -> Result<NamedTempFile> {
        let permissions = self.replaced_permissions()?;
        let folder = self.target.parent().ok_or_else(is_directory)?;
        // `create_new` obeys the umask, where `tempfile`'s own files are private.
        let file =
            tempfile::Builder::new().prefix(".anywarp-").make_in(folder, |path| File::create_new(path));
        let file = file.map_err(|error| {
            let cause = format!("cannot write in the folder {}: {error}", folder.display());
            refusal(cause, "choose a folder that you can write to")
        })?;
        if let Some(permissions) = permissions {
            // FAT and some network file systems have no permissions to keep, and refuse this.
            file.as_file().set_permissions(permissions).ok();
        }
        Ok(file)
    }

    fn stage(&self, flow: &FlowField) -> Result<TempPath> {
        self.format.check(flow)?;
        let (file, path) = self.temporary()?.into_parts();
        let mut writer = BufWriter::new(file);
        self.format.write(flow, &mut writer).map_err(unwritable)?;
        let file = writer.into_inner().map_err(|failure| unwritable(failure.into_error()))?;
        // Some file systems report a full disk only now.
        file.sync_all().map_err(unwritable)?;
        Ok(path)
    }
}

/// Like `fs::canonicalize`, but the file, or the file that a link names, need not exist yet.
fn resolve(name: &Path) -> Result<PathBuf> {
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

fn is_directory() -> Error {
    refusal("this is a directory, not a file", "name a file inside it, such as flow.flo")
}

fn unwritable(error: io::Error) -> Error {
    refusal(format!("cannot write it: {error}"), "check the path, its permissions and the free space")
}
