//! Lets threads take turns on GL. Its context has a lock in wgpu, but a thread that waits for that lock
//! longer than a slow compilation or dispatch takes panics, even while it only drops a buffer.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError};

static TURN: Mutex<()> = Mutex::new(());

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Whether a device needs turns.
#[derive(Clone, Copy)]
pub(super) struct Turns(pub bool);

impl Turns {
    /// Calls may nest.
    pub fn take<T>(self, work: impl FnOnce() -> T) -> T {
        struct Release;
        impl Drop for Release {
            fn drop(&mut self) {
                HAS_TURN.set(false);
            }
        }

        if !self.0 || HAS_TURN.get() {
            return work();
        }
        let _turn = (Release, TURN.lock().unwrap_or_else(PoisonError::into_inner));
        HAS_TURN.set(true);
        work()
    }

    pub fn hold<T>(self, value: T) -> Held<T> {
        Held { value: Some(value), turns: self }
    }
}

/// Something of a device's that waits for its turn to be dropped.
pub(crate) struct Held<T> {
    value: Option<T>,
    pub(super) turns: Turns,
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is there until it is dropped")
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        self.turns.take(|| self.value = None);
    }
}
