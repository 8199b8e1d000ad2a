//! Holds every backend and kernel variant to the same numbers. The command and the tests share it.

pub(crate) mod deform;
mod extensions;
mod extremes;
pub(crate) mod fused;
pub(crate) mod gradient;
mod half;
mod networks;
pub(crate) mod seeded;
pub(crate) mod stored;
mod tensor_ops;
mod typed;

use std::sync::Arc;

use crate::backend::Engine;
use crate::backend::gpu::hosted::Runner;
use crate::backend::gpu::program::{Program, Source};
use crate::backend::gpu::recording::{Dispatch, Inputs, Recording, Slice, Step};
use crate::backend::gpu::target::Target;
use crate::backend::gpu::{Adapter, Gpu};
use crate::backend::info::{Backend, DeviceInfo, DeviceKind};
use crate::base::error::{Error, ErrorKind, Result};
use crate::runtime::case::{Case, Verdict};
use crate::runtime::workload::Workload;
use crate::runtime::{DeviceOptions, Limits, survey};
use stored::Stored;

/// What became of a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Within the tolerance.
    Ok,
    /// Beyond the tolerance, or the file or the device is broken.
    Failed,
    /// Beyond this version, this device or the memory budget.
    Skipped,
}

impl Status {
    pub(crate) fn after(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Unsupported | ErrorKind::OutOfMemory => Self::Skipped,
            _ => Self::Failed,
        }
    }
}

/// One case on one device with one kernel variant. These are the fields of `anywarp parity --json`.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Outcome {
    /// The operator.
    pub op: String,
    /// The case.
    pub name: String,
    /// See [`Backend::name`](crate::Backend::name).
    pub backend: &'static str,
    /// The device's name.
    pub device: String,
    /// The kernel variant, if one was chosen.
    pub variant: Option<String>,
    /// `max|got - want| / max|want|`, but always finite, since JSON has no infinity. `None` if nothing ran.
    pub error: Option<f64>,
    /// What became of it.
    pub status: Status,
    /// Why it failed or was skipped.
    pub reason: Option<String>,
}

/// A device under test. It has had no self-check: finding faults is the point.
pub struct Subject {
    found: survey::Found,
    pub(crate) engine: Result<Arc<dyn Engine>>,
    pub(crate) limits: Limits,
    filter: Filter,
}

/// Whether a case is to be run with a variant, given that variant's rank. The default's is 0.
pub type Filter = fn(&Case, usize, &str) -> bool;

const EVERY_VARIANT: Filter = |_, _, _| true;

impl Subject {
    /// Opens every device that `options` admit, software drivers included.
    pub fn all(options: &DeviceOptions) -> Result<Vec<Self>> {
        let subject = |found: survey::Found| match found.open(options) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error),
            engine => Ok(Self { engine, found, limits: options.limits(), filter: EVERY_VARIANT }),
        };
        survey::matching(options)?.into_iter().map(subject).collect()
    }

    /// A GPU with these limits whose dispatches `runner` runs. Outcomes name it `backend`'s.
    pub fn hosted(backend: Backend, target: Target, runner: Runner) -> Self {
        let (name, driver) = ("hosted".into(), String::new());
        let info = DeviceInfo { name, backend, kind: DeviceKind::Software, driver, slot: None };
        let adapter = Adapter::hosted(info, target, runner);
        let engine = Gpu::open(&adapter).map(|gpu| Arc::new(gpu) as _);
        Self { found: adapter.into(), engine, limits: DeviceOptions::new().limits(), filter: EVERY_VARIANT }
    }

    /// The same, but it checks only some variants.
    #[must_use]
    pub fn only(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// The device.
    pub fn info(&self) -> &DeviceInfo {
        &self.found.info
    }

    /// Warns if it will compute a workload in f32 although that asks for f16.
    pub(crate) fn warn_of_precision(&self, workload: &Workload) {
        let wanted = workload.graph.precision;
        if self.engine.as_ref().is_ok_and(|engine| engine.precision(&workload.graph) != wanted) {
            log::warn!("{} has no {wanted}, and computes {} in f32", self.info(), workload.name);
        }
    }

    /// The same adapter, opened anew with lower limits. `None` for the CPU, which has none.
    pub fn limited(&self, lower: impl FnOnce(&mut Target)) -> Option<Self> {
        let engine = self.reopen()?.map(|mut gpu| {
            lower(&mut gpu.target);
            Arc::new(gpu) as _
        });
        Some(Self { found: self.found.clone(), engine, limits: self.limits, filter: self.filter })
    }

    pub(crate) fn reopen(&self) -> Option<Result<Gpu>> {
        self.found.adapter.as_ref().map(Gpu::open)
    }

    /// Runs any shader's `main`, with the storage buffers `src` and `dst`, on a row of workgroups. `None` for the CPU.
    pub fn run_shader(
        &self,
        wgsl: String,
        groups: u32,
        src: &[u32],
        dst_words: usize,
    ) -> Option<Result<Vec<u32>>> {
        let [input, output] =
            [(0, src.len()), (1, dst_words)].map(|(buffer, words)| Slice { buffer, words: 0..words });
        let dispatch = Dispatch {
            program: Program::new(Source { name: "shader", parts: vec![&*wgsl.leak()].leak() }, 1),
            variant: "",
            uniforms: Vec::new(),
            bindings: vec![("src", input.clone()), ("dst", output.clone())],
            grid: [groups, 1],
            work: 0.0,
        };
        let recording = Recording {
            constants: Vec::new(),
            buffers: vec![src.len(), dst_words],
            inputs: Inputs { words: vec![input], bytes: Vec::new(), widening: 0, reused: Vec::new() },
            is_mapped: false,
            is_resident: false,
            watched: None,
            outputs: vec![output],
            steps: vec![(0, Step::Dispatch(dispatch))],
        };
        Some(self.reopen()?.and_then(|gpu| {
            let mut outputs = [Vec::new()];
            gpu.driver.plan(&recording, &gpu.target, true)?.run_on_host(&[src], &mut outputs)?;
            Ok(outputs.concat())
        }))
    }

    /// Runs a case with every variant that applies to it.
    pub fn check(&self, case: &Case) -> Vec<Outcome> {
        let engine = match &self.engine {
            Ok(engine) => engine.as_ref(),
            Err(error) => return vec![self.outcome(case.op, &case.name, None, Err(error.clone()))],
        };
        let ranked = engine.variants(&case.graph).into_iter().enumerate();
        let mut variants: Vec<_> = ranked
            .filter(|(rank, name)| (self.filter)(case, *rank, name))
            .map(|(_, name)| Some(name))
            .collect();
        // With none that fits, the default says why.
        variants.resize(variants.len().max(1), None);
        let outcome = |variant: Option<String>| {
            let verdict = case.run(engine, variant.as_deref(), self.limits.budget);
            self.outcome(case.op, &case.name, variant, verdict)
        };
        variants.into_iter().map(outcome).collect()
    }

    /// Reads a stored case and runs it, forward and backward.
    pub fn check_stored(&self, stored: &Stored) -> Vec<Outcome> {
        match stored.load().and_then(|case| Ok([Some(case), stored.load_backward()?])) {
            Ok(cases) => cases.iter().flatten().flat_map(|case| self.check(case)).collect(),
            Err(error) => vec![self.outcome(&stored.op, &stored.name, None, Err(error))],
        }
    }

    fn outcome(&self, op: &str, name: &str, variant: Option<String>, verdict: Result<Verdict>) -> Outcome {
        let error = verdict.as_ref().ok().map(|verdict| verdict.error.min(1e30));
        let (status, reason) = match verdict {
            Ok(Verdict { failure: None, .. }) => (Status::Ok, None),
            Ok(Verdict { failure, .. }) => (Status::Failed, failure),
            Err(error) => (Status::after(&error), Some(error.cause().to_owned())),
        };
        let (backend, device) = (self.info().backend.name(), self.info().name.clone());
        Outcome { op: op.to_owned(), name: name.to_owned(), backend, device, variant, error, status, reason }
    }
}
