//! Bounds the runs that wait for a GPU, so that an app which submits faster than it computes cannot fill its memory.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::error::{Error, ErrorKind, Result};

const RUNS: usize = 256;
const BYTES: u64 = 1 << 30;

/// The unfinished runs, and the bytes of their inputs.
type Taken = Arc<Mutex<(usize, u64)>>;

pub(super) struct Room {
    taken: Taken,
    bytes: u64,
}

/// It is given back when it is dropped.
pub(super) struct Place {
    taken: Taken,
    bytes: u64,
}

impl Room {
    pub fn new(budget: u64) -> Self {
        Self { taken: Taken::default(), bytes: budget.min(BYTES) }
    }

    pub fn admit(&self, bytes: u64) -> Result<Place> {
        let (runs, held) = &mut *self.taken.lock();
        if *runs >= RUNS || (*runs > 0 && *held + bytes > self.bytes) {
            let cause =
                format!("the queue is full: {runs} runs are unfinished, and hold {} MiB", *held >> 20);
            return Err(Error::new(ErrorKind::OutOfMemory, cause).with_help(
                "wait for an earlier run or cancel it; for live video, skip frames while one is unfinished",
            ));
        }
        (*runs, *held) = (*runs + 1, *held + bytes);
        Ok(Place { taken: self.taken.clone(), bytes })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let (runs, held) = &mut *self.taken.lock();
        (*runs, *held) = (*runs - 1, *held - self.bytes);
    }
}
