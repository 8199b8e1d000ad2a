//! Stopping a blocking call early, from another thread or as Ctrl-C does in Python.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::error::{Error, ErrorKind, Result};

/// Says whether to stop. It is asked often, so it must be quick, and once it has said yes it keeps to that.
type Question = fn() -> bool;

thread_local! {
    static QUESTION: Cell<Option<Question>> = const { Cell::new(None) };
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
    /// Those that this thread is inside [`CancelToken::watch`] of. It is gone only while the thread ends.
    static TOKENS: RefCell<Vec<CancelToken>> = const { RefCell::new(Vec::new()) };
}

/// Stops blocking calls from another thread. Clones are the same token.
///
/// ```
/// use anywarp::{CancelToken, Device, ErrorKind, FlowEstimator, Frame};
///
/// let frame = Frame::open("examples/sample/frame1.png")?;
/// let estimator = FlowEstimator::builtin(&Device::cpu()?, frame.width(), frame.height())?;
/// let token = CancelToken::new();
/// let result: anywarp::Result<()> = std::thread::scope(|scope| {
///     scope.spawn(|| token.cancel());
///     token.watch(|| loop {
///         estimator.estimate(&frame, &frame)?;
///     })
/// });
/// assert_eq!(result.unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// One that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels it for good, and does not wait for the calls to stop.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Runs `work`. Once this token is cancelled, the calls that `work` makes on this thread to plan, compute or download
    /// fail with [`ErrorKind::Cancelled`]. What they were called on stays usable. Inside another `watch`, both tokens count.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore;

        impl Drop for Restore {
            fn drop(&mut self) {
                TOKENS.with_borrow_mut(Vec::pop);
            }
        }

        let _restore = TOKENS.try_with(|tokens| tokens.borrow_mut().push(self.clone())).map(|()| Restore);
        interruptible(
            || TOKENS.try_with(|tokens| tokens.borrow().iter().any(Self::is_cancelled)) == Ok(true),
            work,
        )
    }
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
