//! Finds the fastest kernel variants for a network on a device, and remembers them.

pub(crate) mod brief;
pub(crate) mod cache;
mod search;

use serde::Serialize;

use crate::base::error::{ErrorKind, Result};
use cache::Entry;
pub(crate) use search::search;

/// What tuning found on one device. These are the fields of `anywarp tune --json`.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/tuning.md has the fields")]
pub struct Tuning {
    pub backend: &'static str,
    pub device: String,
    pub default_ms: f64,
    pub tuned_ms: f64,
    pub changes: Vec<Change>,
}

/// A layer whose default was beaten. Layers that do the same work are named by the first.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/tuning.md has the fields")]
pub struct Change {
    pub layer: String,
    pub from: String,
    pub to: String,
    pub ms: f64,
}

/// What to remember of a search, and what to report. A device's own failure is remembered too.
pub(crate) fn outcome(search: Result<(Entry, Tuning)>) -> Result<(Entry, Result<Tuning>)> {
    match search {
        Err(error) if error.kind() == ErrorKind::Device => Ok((Entry::FAILED, Err(error))),
        search => search.map(|(entry, tuning)| (entry, Ok(tuning))),
    }
}
