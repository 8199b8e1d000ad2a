//! Lets an app keep our submissions out of its queue for a moment. wgpu fails to configure a surface while another
//! thread submits.

use std::cell::Cell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use crate::error::{Error, Result};

thread_local! {
    static IS_PAUSING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(crate) struct Gate(RwLock<()>);

impl Gate {
    /// Calls may nest, and the outer one counts.
    pub fn paused<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Resume;
        impl Drop for Resume {
            fn drop(&mut self) {
                IS_PAUSING.set(false);
            }
        }

        if IS_PAUSING.replace(true) {
            return work();
        }
        let _closed = (Resume, self.0.write().unwrap_or_else(PoisonError::into_inner));
        work()
    }

    /// The thread that closed the gate would wait for itself.
    pub fn refuse_if_pausing(&self) -> Result<()> {
        match IS_PAUSING.get() {
            true => Err(Error::invalid("nothing can be computed or waited for inside `Gpu::paused`")
                .with_help("do that before or after the pause")),
            false => Ok(()),
        }
    }

    /// Waits until it is open, and keeps it so.
    pub fn pass(&self) -> Result<RwLockReadGuard<'_, ()>> {
        self.refuse_if_pausing().map(|()| self.0.read().unwrap_or_else(PoisonError::into_inner))
    }
}
