//! Stopping a blocking call early, as Ctrl-C does in Python.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::error::{Error, ErrorKind, Result};

/// Says whether to stop. It is asked often, so it must be quick, and once it has said yes it keeps to that.
type Question = fn() -> bool;

thread_local! {
    static QUESTION: Cell<Option<Question>> = const { Cell::new(None) };
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs `work`, whose calls to the library on this thread fail with [`ErrorKind::Cancelled`] once `should_stop` holds.
/// What they were called on stays usable.
pub fn interruptible<T>(should_stop: Question, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Question>);

    impl Drop for Restore {
        fn drop(&mut self) {
            QUESTION.set(self.0);
        }
    }

    let _outer = Restore(QUESTION.replace(Some(should_stop)));
    work()
}

/// Runs `work`, which is interrupted once `time` has passed.
pub(crate) fn within<T>(time: Duration, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Instant>);

    impl Drop for Restore {
        fn drop(&mut self) {
            DEADLINE.set(self.0);
        }
    }

    let earliest = DEADLINE.get().into_iter().chain(Instant::now().checked_add(time)).min();
    let _outer = Restore(DEADLINE.replace(earliest));
    work()
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "interrupted")
}

/// Fails if this thread's caller wants to stop. Long work calls it wherever it can stop and leave all in order.
pub(crate) fn check() -> Result<()> {
    match QUESTION.get() {
        Some(should_stop) if should_stop() => Err(interrupted()),
        _ if DEADLINE.get().is_some_and(|deadline| Instant::now() >= deadline) => Err(interrupted()),
        _ => Ok(()),
    }
}
