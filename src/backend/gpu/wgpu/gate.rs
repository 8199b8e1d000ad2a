//! Lets an app keep our submissions out of its queues for a moment. wgpu fails to configure a surface while another
//! thread submits.
//!
//! One gate serves the process, so it also holds back a `Gpu` that is still being made. The app's callbacks run inside a
//! submission, and may themselves submit or pause.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};

use super::turns::Turns;
use crate::base::error::{Error, Result};

struct Traffic {
    /// Threads that are submitting.
    passing: usize,
    /// Pauses that have been asked for and are not over.
    pauses: usize,
}

static TRAFFIC: Mutex<Traffic> = Mutex::new(Traffic { passing: 0, pauses: 0 });
static CHANGED: Condvar = Condvar::new();
/// Whether any shared device has needed turns.
static TAKES_TURNS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_PASSING: Cell<bool> = const { Cell::new(false) };
    static IS_PAUSING: Cell<bool> = const { Cell::new(false) };
}

/// Each ends what it stands for when it is dropped.
struct Pass;
struct Pause;

impl Drop for Pass {
    fn drop(&mut self) {
        if IS_PASSING.replace(false) {
            TRAFFIC.lock().passing -= 1;
            CHANGED.notify_all();
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        IS_PAUSING.set(false);
        TRAFFIC.lock().pauses -= 1;
        CHANGED.notify_all();
    }
}

pub(super) fn admit(turns: Turns) {
    TAKES_TURNS.fetch_or(turns.0, Ordering::SeqCst);
}

/// Calls may nest.
pub(crate) fn paused<T>(work: impl FnOnce() -> T) -> T {
    if IS_PAUSING.get() {
        return work();
    }
    // If this is a callback, the submission that calls it is already in the queue.
    drop(Pass);
    // The turn comes first, as it does for those who submit.
    Turns(TAKES_TURNS.load(Ordering::SeqCst)).take(|| {
        let mut traffic = TRAFFIC.lock();
        traffic.pauses += 1;
        CHANGED.wait_while(&mut traffic, |traffic| traffic.passing > 0);
        drop(traffic);
        IS_PAUSING.set(true);
        let _pause = Pause;
        work()
    })
}

/// The thread that closed the gate would wait for itself.
pub(crate) fn refuse_if_pausing() -> Result<()> {
    match IS_PAUSING.get() {
        true => Err(Error::invalid("nothing can be computed or waited for inside `wgpu31::paused`")
            .with_help("do that before or after the pause")),
        false => Ok(()),
    }
}

/// Waits until the gate is open, and keeps it so during `submit`.
pub(super) fn pass<T>(submit: impl FnOnce() -> Result<T>) -> Result<T> {
    refuse_if_pausing()?;
    if IS_PASSING.get() {
        return submit();
    }
    let mut traffic = TRAFFIC.lock();
    CHANGED.wait_while(&mut traffic, |traffic| traffic.pauses > 0);
    traffic.passing += 1;
    drop(traffic);
    IS_PASSING.set(true);
    let _pass = Pass;
    submit()
}
