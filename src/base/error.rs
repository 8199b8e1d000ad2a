//! The library's one error type.

use std::fmt;
use std::path::Path;

/// The result of anything in this library that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What kind of thing went wrong, for programs that react to errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, parameter or option makes no sense.
    InvalidInput,
    /// A file could not be opened, read or written.
    Io,
    /// A file's content is damaged, or is not in a supported format.
    Format,
    /// The job needs more memory than its budget allows.
    OutOfMemory,
    /// The job is valid, but beyond this device's limits.
    Unsupported,
    /// A device is missing, was lost, or misbehaved.
    Device,
    /// The caller cancelled the work, with a [token](crate::CancelToken) or a [run](crate::api::wgpu31::Run::cancel).
    Cancelled,
}

/// An error: its cause and, where there is one, the fix.
///
/// The wording may change between releases. Match on [`Error::kind`].
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), help: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn device(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Device, message)
    }

    /// An error about a file: `path: cause`.
    pub(crate) fn file(kind: ErrorKind, path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(kind, format!("{}: {cause}", path.display()))
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Says where the error arose: `place: cause`.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Adds what someone else said of it: `cause: detail`.
    #[cfg(feature = "cuda")]
    pub(crate) fn because(mut self, detail: &str) -> Self {
        self.message = format!("{}: {detail}", self.message);
        self
    }

    pub(crate) fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The cause without the help line.
    pub(crate) fn cause(&self) -> &str {
        &self.message
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.help {
            Some(help) => write!(f, "\n  help: {help}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}
