//! `anywarp tune`.

use crate::backend::info::{Backend, DeviceKind};
use crate::base::error::Result;
use crate::runtime::DeviceOptions;
use crate::runtime::tuning::cache::Cache;
use crate::runtime::tuning::{Tuning, outcome, search};
use crate::runtime::workload::Workload;
use crate::tools::parity::Subject;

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
    #[cfg(feature = "onnx")]
    if workload.whole.is_some() {
        if workload.graph.outputs.is_empty() {
            return Err(crate::base::error::Error::invalid(
                "there is nothing to tune: all of the model's layers follow a size that depends on the data",
            ));
        }
        log::warn!("only the layers before the first size that depends on the data are tuned");
    }
    cache.prepare()?;
    subject.warn_of_precision(workload);
    let (entry, tuning) = outcome(search(engine.as_ref(), workload, subject.limits, progress))?;
    cache.store(engine.as_ref(), &workload.graph, entry).and(tuning)
}
