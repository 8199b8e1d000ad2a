//! Finds the fastest kernel variants for a network on a device, and remembers them.

pub(crate) mod cache;
mod search;

use serde::Serialize;

use super::DeviceOptions;
use super::workload::Workload;
use crate::backend::info::{Backend, DeviceKind};
use crate::base::error::{ErrorKind, Result};
use crate::tools::parity::Subject;
use cache::{Cache, Entry};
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

/// The devices that `options` could pick, and the CPU.
pub fn devices_to_tune(options: &DeviceOptions) -> Result<Vec<Subject>> {
    let mut subjects = Subject::all(options)?;
    subjects.retain(|subject| !options.is_automatic() || subject.info().kind != DeviceKind::Software);
    if !subjects.iter().any(|subject| subject.info().backend == Backend::Cpu) {
        subjects.extend(Subject::all(&DeviceOptions {
            backend: Backend::Cpu,
            device: None,
            ..options.clone()
        })?);
    }
    Ok(subjects)
}

/// Tunes anew, and stores the result where `options` have their cache. `progress` gets the layers done and all.
pub fn tune(
    options: &DeviceOptions,
    subject: &Subject,
    workload: &Workload,
    progress: &dyn Fn(usize, usize),
) -> Result<Tuning> {
    let (engine, cache) = (subject.engine.clone()?, Cache::new(options.cache_folder()));
    cache.prepare()?;
    let (entry, tuning) = outcome(search(engine.as_ref(), workload, subject.limits, progress))?;
    cache.store(engine.as_ref(), &workload.graph, entry).and(tuning)
}

/// What to remember of a search, and what to report. A device's own failure is remembered too.
pub(crate) fn outcome(search: Result<(Entry, Tuning)>) -> Result<(Entry, Result<Tuning>)> {
    match search {
        Err(error) if error.kind() == ErrorKind::Device => Ok((Entry::FAILED, Err(error))),
        search => search.map(|(entry, tuning)| (entry, Ok(tuning))),
    }
}
