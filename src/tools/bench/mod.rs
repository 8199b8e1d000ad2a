//! `anywarp bench`: checks workloads on a device, and times them.

pub(crate) mod compare;
pub(crate) mod page;
mod peak;
pub(crate) mod report;
#[cfg(feature = "onnx")]
mod segments;
pub(crate) mod verdict;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::parity::{Status, Subject};
use crate::backend::{Engine, Plan, Timing};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::tensor::Tensor;
use crate::graph::choice::Choice;
use crate::runtime::tuning::cache::Cache;
use crate::runtime::workload::Workload;
use crate::runtime::{DeviceOptions, Limits};
use peak::Peak;
use report::{DeviceReport, Measurement, Summary, Times};

/// The fewest and the most timed runs of a case.
const RUNS: [usize; 2] = [3, 2000];

fn needs_more(runs: usize, start: Instant, duration: Duration) -> bool {
    runs < RUNS[0] || (runs < RUNS[1] && start.elapsed() < duration)
}

/// A device's benchmark, as it proceeds.
pub struct Bench<'a> {
    subject: &'a Subject,
    peak: Result<Peak>,
    tuning: Cache,
    #[cfg(feature = "onnx")]
    options: DeviceOptions,
    /// What has been measured.
    pub report: DeviceReport,
}

impl<'a> Bench<'a> {
    /// Measures the device's peak.
    pub fn new(subject: &'a Subject, options: &DeviceOptions) -> Self {
        let (info, peak) =
            (subject.info(), subject.engine.clone().and_then(|engine| Peak::of(engine.as_ref())));
        let report = DeviceReport {
            name: info.name.clone(),
            backend: info.backend.name().into(),
            kind: info.kind.to_string(),
            driver: info.driver.clone(),
            threads: subject.engine.as_ref().ok().and_then(|engine| engine.threads()),
            peak_gflops: peak.as_ref().ok().map(|peak| peak.flops / 1e9),
            peak_gbps: peak.as_ref().ok().map(|peak| peak.bytes / 1e9),
            results: Vec::new(),
        };
        Self {
            subject,
            peak,
            tuning: Cache::new(options.cache_folder()),
            #[cfg(feature = "onnx")]
            options: options.clone(),
            report,
        }
    }

    /// Times a case for about `duration`. It is skipped if one run seems likely to take more than `longest`.
    pub fn add(&mut self, workload: &Workload, duration: Duration, longest: Option<Duration>) {
        self.subject.warn_of_precision(workload);
        let (status, reason, times) = match self.time(workload, duration, longest) {
            Ok(times) => (Status::Ok, None, Some(times)),
            Err(error) => (Status::after(&error), Some(error.cause().to_owned()), None),
        };
        let (case, work) = (workload.name.clone(), workload.work.clone());
        self.report.results.push(Measurement { case, work, status, reason, times });
    }

    fn time(&self, workload: &Workload, duration: Duration, longest: Option<Duration>) -> Result<Times> {
        #[cfg(feature = "onnx")]
        if let Some(whole) = &workload.whole {
            return self.time_segments(workload, whole, duration);
        }
        let (engine, peak, cost) =
            (self.subject.engine.clone()?, self.peak.clone()?, workload.graph.optimised().total_cost());
        let floor = (cost.flops / peak.flops).max(cost.bytes / peak.bytes);
        let guess = cost.flops / peak.ordinary;
        if longest.is_some_and(|longest| guess > longest.as_secs_f64()) {
            let cause = format!("a run might take {guess:.0} s here; name it with --case to run it");
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        let prepare = |choice: Choice<'_>| Prepared::with(workload, &engine, choice, self.subject.limits);
        let (case, tuned) = self.tuning.compile(engine.as_ref(), &workload.graph, prepare)?;

        let (start, mut timestamps) = (Instant::now(), false);
        let [mut totals, mut computes, mut transfers] = [const { Vec::new() }; 3];
        while needs_more(totals.len(), start, duration) {
            totals.push(case.call()?);
            // The CPU backend computes where the data is.
            if engine.threads().is_none() {
                let timing = case.measure()?;
                computes.push(timing.compute);
                transfers.extend(timing.transfer);
                timestamps = timing.timestamps;
            }
        }
        let total = Summary::of(&totals).unwrap_or_default();
        let compute = Summary::of(&computes).unwrap_or(total);
        let seconds = compute.median_ms / 1e3;
        Ok(Times {
            error: case.error,
            tuned: tuned.is_some(),
            precision: engine.precision(&workload.graph),
            runs: totals.len(),
            setup_ms: 1e3 * case.setup.as_secs_f64(),
            total,
            transfer: Summary::of(&transfers),
            compute,
            timestamps,
            gflops: cost.flops / seconds / 1e9,
            gbps: cost.bytes / seconds / 1e9,
            peak_share: floor / seconds,
        })
    }
}

/// A workload on a device, whose result has been checked so that no wrong kernel is timed.
pub struct Prepared<'a> {
    workload: &'a Workload,
    plan: Box<dyn Plan>,
    /// From nothing but an open device to the first result.
    setup: Duration,
    error: f64,
}

impl<'a> Prepared<'a> {
    /// With one kernel variant, or with the defaults.
    pub fn new(workload: &'a Workload, subject: &Subject, variant: Option<&str>) -> Result<Self> {
        Self::with(
            workload,
            &subject.engine.clone()?,
            variant.map_or(Choice::Defaults, Choice::Named),
            subject.limits,
        )
    }

    /// The variants that [`Prepared::new`] takes, the default first.
    pub fn variants(workload: &Workload, subject: &Subject) -> Result<Vec<String>> {
        Ok(subject.engine.clone()?.variants(&workload.graph))
    }

    fn with(
        workload: &'a Workload,
        engine: &Arc<dyn Engine>,
        choice: Choice<'_>,
        limits: Limits,
    ) -> Result<Self> {
        let start = Instant::now();
        let (plan, compiled) = (workload.compile(engine.as_ref(), choice, limits.budget)?, start.elapsed());
        // Making the frames is no part of the set-up.
        workload.inputs();
        let start = Instant::now();
        let (outputs, setup) = (workload.run(plan.as_ref())?, compiled + start.elapsed());
        Ok(Self { workload, plan, setup, error: workload.check(&outputs, limits)? })
    }

    /// The result.
    pub fn output(&self) -> Result<Tensor> {
        let graph = &self.workload.graph;
        Tensor::new(graph.shape(graph.outputs[0]), self.workload.run(self.plan.as_ref())?.swap_remove(0))
    }

    /// The time of one run from host memory into new host memory.
    pub fn call(&self) -> Result<Duration> {
        let start = Instant::now();
        self.workload.run(self.plan.as_ref())?;
        Ok(start.elapsed())
    }

    /// The time of one run without its transfers.
    pub fn compute(&self) -> Result<Duration> {
        Ok(self.measure()?.compute)
    }

    fn measure(&self) -> Result<Timing> {
        self.plan.measure(
            &self.workload.inputs(),
            &mut vec![Vec::new(); self.workload.graph.outputs.len()],
            false,
        )
    }
}
