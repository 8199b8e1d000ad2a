//! Lets threads take turns on GL. Its context has a lock in wgpu, but a thread that waits for that lock
//! longer than a slow compilation or dispatch takes panics, even while it only drops a buffer.

use std::ops::{Deref, DerefMut};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

static TURN: ReentrantMutex<()> = ReentrantMutex::new(());

/// Whether a device needs turns.
#[derive(Clone, Copy)]
pub(super) struct Turns(pub bool);

impl Turns {
    /// Calls may nest. A thread that comes straight back goes behind those that wait.
    pub fn take<T>(self, work: impl FnOnce() -> T) -> T {
        let turn = self.0.then(|| TURN.lock());
        let result = work();
        turn.into_iter().for_each(ReentrantMutexGuard::unlock_fair);
        result
    }

    pub fn hold<T>(self, value: T) -> Held<T> {
        Held { value: Some(value), turns: self }
    }
}

/// Something of a device's that waits for its turn to be dropped.
pub(crate) struct Held<T> {
    value: Option<T>,
    turns: Turns,
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is there until it is dropped")
    }
}

impl<T> DerefMut for Held<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("it is there until it is dropped")
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        self.turns.take(|| self.value = None);
    }
}
