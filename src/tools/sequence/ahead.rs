//! Two stages of work that overlap.

use std::sync::mpsc;
use std::{panic, thread};

use crate::base::error::Result;
use crate::base::threads;

/// Runs `produce` on another thread, with at most `waiting` items ready for `consume` beside the one that it offers.
///
/// The function that `produce` gets returns false once `consume` has failed. All that was produced before
/// a failure of `produce` is still consumed.
pub(crate) fn ahead<T: Send>(
    waiting: usize,
    produce: impl FnOnce(&dyn Fn(T) -> bool) -> Result<()> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(waiting);
        let produce = move || produce(&|item| sender.send(item).is_ok());
        let producer = threads::start(|thread| thread.spawn_scoped(scope, produce))?;
        let consumed = receiver.into_iter().try_for_each(consume);
        consumed.and(producer.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    })
}
