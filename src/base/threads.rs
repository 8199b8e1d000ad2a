//! Starting a thread, where the standard library would panic for lack of memory.

use std::io;
use std::thread::Builder;

use super::error::{Error, ErrorKind, Result};

/// `spawn` is one of the builder's methods.
pub(crate) fn start<T>(spawn: impl FnOnce(Builder) -> io::Result<T>) -> Result<T> {
    // A stack, and what the new thread allocates before it runs any of our code.
    crate::base::memory::probe(4 << 20)?;
    spawn(Builder::new()).map_err(|error| {
        Error::new(ErrorKind::OutOfMemory, format!("cannot start a thread: {error}"))
            .with_help("close other programs, or raise the limits on memory and processes")
    })
}
