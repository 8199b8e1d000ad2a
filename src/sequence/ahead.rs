//! Two stages of work that overlap.

use std::sync::mpsc;
use std::{panic, thread};

use crate::error::Result;

/// Enough to even out a slow frame. Memory is bounded by this, not by the number of frames.
const WAITING: usize = 2;

/// Runs `produce` on another thread, a little ahead of `consume`.
///
/// The function that `produce` gets returns false once `consume` has failed. All that was produced before
/// a failure of `produce` is still consumed.
pub(crate) fn ahead<T: Send>(
    produce: impl FnOnce(&dyn Fn(T) -> bool) -> Result<()> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(WAITING);
        let producer = scope.spawn(move || produce(&|item| sender.send(item).is_ok()));
        let consumed = receiver.into_iter().try_for_each(consume);
        consumed.and(producer.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    })
}
