//! Stages of work that overlap.

use std::sync::mpsc;
use std::{panic, thread};

use crate::base::error::{Error, Result};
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

/// As [`ahead`], with each item put through `work` on the way. If `overlaps`, the next item is started while one is being worked on.
/// They still arrive in order.
pub(crate) fn worked<T: Send, U: Send>(
    waiting: usize,
    overlaps: bool,
    produce: impl FnOnce(&dyn Fn(T) -> bool) -> Result<()> + Send,
    work: impl Fn(T) -> Result<U> + Sync,
    mut consume: impl FnMut(U) -> Result<()>,
) -> Result<()> {
    if !overlaps {
        return ahead(waiting, produce, |item| consume(work(item)?));
    }
    let work = &work;
    thread::scope(|scope| {
        let start = |send: &dyn Fn(_) -> bool| {
            ahead(waiting, produce, |item| {
                let worker = threads::start(|thread| thread.spawn_scoped(scope, move || work(item)))?;
                // Never shown: the consumer's own error comes first.
                send(worker).then_some(()).ok_or_else(|| Error::invalid("a later stage has failed"))
            })
        };
        ahead(0, start, |worker: thread::ScopedJoinHandle<'_, Result<U>>| {
            consume(worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?)
        })
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn two_items_are_worked_on_at_once_and_arrive_in_order_until_one_fails() {
        let (both, mut arrived) = (Barrier::new(2), Vec::new());
        let work = |item: usize| {
            (item < 2).then(|| both.wait());
            if item == 5 { Err(Error::invalid("the sixth")) } else { Ok(item) }
        };
        let produce = |send: &dyn Fn(usize) -> bool| {
            _ = (0..9).all(send);
            Ok(())
        };
        let outcome = worked(1, true, produce, work, |item| {
            arrived.push(item);
            Ok(())
        });
        assert_eq!((outcome.unwrap_err().cause(), arrived), ("the sixth", vec![0, 1, 2, 3, 4]));
    }
}
