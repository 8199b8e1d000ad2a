//! Errors, warnings, and the boundary that no panic crosses.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::panic::{self, AssertUnwindSafe};

use anywarp::{CancelToken, ErrorKind};
use parking_lot::RwLock;

/// ANYWARP_OK, or the kind of a failure. Later versions may add kinds.
pub type anywarp_status = i32;

pub const ANYWARP_OK: anywarp_status = 0;
/// A null pointer, or a size, shape, name or option that makes no sense.
pub const ANYWARP_INVALID_INPUT: anywarp_status = 1;
/// A file could not be opened, read or written.
pub const ANYWARP_IO: anywarp_status = 2;
/// A file is damaged, or not in a supported format.
pub const ANYWARP_FORMAT: anywarp_status = 3;
/// The job needs more memory than there is, or than its budget allows.
pub const ANYWARP_OUT_OF_MEMORY: anywarp_status = 4;
/// The job is valid, but beyond this device or this version.
pub const ANYWARP_UNSUPPORTED: anywarp_status = 5;
/// A device is missing, was lost, or misbehaved.
pub const ANYWARP_DEVICE: anywarp_status = 6;
/// A bug in anywarp.
pub const ANYWARP_INTERNAL: anywarp_status = 7;
/// The calling thread's token was cancelled.
pub const ANYWARP_CANCELLED: anywarp_status = 8;

pub(crate) struct Failure(pub anywarp_status, pub String);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<anywarp::Error> for Failure {
    fn from(error: anywarp::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput => ANYWARP_INVALID_INPUT,
            ErrorKind::Io => ANYWARP_IO,
            ErrorKind::Format => ANYWARP_FORMAT,
            ErrorKind::OutOfMemory => ANYWARP_OUT_OF_MEMORY,
            ErrorKind::Unsupported => ANYWARP_UNSUPPORTED,
            ErrorKind::Device => ANYWARP_DEVICE,
            ErrorKind::Cancelled => ANYWARP_CANCELLED,
            _ => ANYWARP_INTERNAL,
        };
        Self(status, error.to_string())
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    Failure(ANYWARP_INVALID_INPUT, message.into())
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    pub(crate) static TOKEN: RefCell<Option<CancelToken>> = RefCell::default();
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// The body of every function that does any work.
pub(crate) fn call(work: impl FnOnce() -> Result<()>) -> anywarp_status {
    let watched = || match TOKEN.try_with(|token| token.borrow().clone()) {
        Ok(Some(token)) => token.watch(work),
        _ => work(),
    };
    let result = panic::catch_unwind(AssertUnwindSafe(watched)).unwrap_or_else(|payload| {
        let text =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Failure(ANYWARP_INTERNAL, format!("this is a bug in anywarp: {}", text.unwrap_or("it panicked"))))
    });
    let Err(Failure(status, message)) = result else { return ANYWARP_OK };
    // It is gone only while the thread ends.
    LAST_ERROR.try_with(|last| last.replace(c_string(&message))).ok();
    status
}

/// The cause of this thread's latest failure and, on a second line, any fix. It is never NULL, and lasts until the
/// thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn anywarp_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn anywarp_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// It may be called on any thread, and must not call anywarp or throw.
pub type anywarp_warning_handler = Option<unsafe extern "C" fn(message: *const c_char, context: *mut c_void)>;

/// The handler, and its context's address.
struct Warnings(RwLock<(anywarp_warning_handler, usize)>);

static WARNINGS: Warnings = Warnings(RwLock::new((None, 0)));

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::Level::Warn && metadata.target().starts_with("anywarp")
    }

    fn log(&self, record: &log::Record<'_>) {
        let current = self.0.read();
        if let ((Some(handler), context), true) = (*current, self.enabled(record.metadata())) {
            // SAFETY: the caller gave both to be used like this, and the lock keeps them from being replaced meanwhile.
            unsafe { handler(c_string(&record.args().to_string()).as_ptr(), context as *mut c_void) }
        }
    }

    fn flush(&self) {}
}

/// Sets the function that is told why a GPU was passed over, and the like. With NULL, as at first, warnings are dropped.
/// The earlier handler is not called after this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_set_warning_handler(handler: anywarp_warning_handler, context: *mut c_void) {
    *WARNINGS.0.write() = (handler, context as usize);
    if log::set_logger(&WARNINGS).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(call(|| panic!("at {}", 7)), ANYWARP_INTERNAL);
        assert_eq!(LAST_ERROR.take(), c"this is a bug in anywarp: at 7");
    }
}
