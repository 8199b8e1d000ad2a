//! The devices that a job may run on, best first, and the way down when one fails.

use std::cell::LazyCell;
use std::sync::Arc;

use parking_lot::Mutex;

use super::self_check::checked;
use super::tuning::brief::{FEWEST_RUNS, Findings, briefly};
use super::tuning::cache::{Cache, Entry};
use super::tuning::{outcome, search};
use super::workload::Workload;
use super::{DeviceOptions, Limits, survey};
use crate::backend::cpu::Cpu;
use crate::backend::info::{DeviceInfo, DeviceKind};
use crate::backend::{Compile, Engine, Plan};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::interrupt;
use crate::base::precision::Precision;
use crate::graph::choice::{Choice, Tuned};
use crate::graph::{Graph, Value};
use crate::op::Cost;

/// A device, and how to open it.
pub(crate) type Candidate = (DeviceInfo, Box<dyn FnOnce() -> Result<Arc<dyn Engine>> + Send>);

pub(crate) struct Fallback {
    /// The last resort, whose errors are the caller's: the CPU, or the device that the caller named.
    last_resort: Arc<dyn Engine>,
    gpus: Mutex<Gpus>,
    #[cfg_attr(not(feature = "onnx"), expect(dead_code))]
    host: Mutex<Option<Arc<dyn Engine>>>,
    limits: Limits,
    tuning: Cache,
    /// Whether a long job may spend a little of its time on tuning.
    tunes_unasked: bool,
}

struct Gpus {
    trusted: Vec<Arc<dyn Engine>>,
    /// Looking for them takes long, so this does it only when one is needed.
    untried: Box<dyn Iterator<Item = Candidate> + Send>,
}

/// A plan and the device that it runs on.
pub(crate) struct Placed {
    pub engine: Arc<dyn Engine>,
    pub plan: Box<dyn Plan>,
    pub variants: Tuned,
    pub precision: Precision,
    /// The bytes of the plan, its inputs and outputs, and what the caller holds beside them.
    pub needs: u64,
}

impl Fallback {
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        let cpu = Cpu::open(options.threads)?;
        if options.is_automatic() {
            let candidate = |found: survey::Found| -> Candidate {
                (found.info.clone(), Box::new(move || found.open(&DeviceOptions::new())))
            };
            return Ok(Self::of(Arc::new(cpu), survey::gpus().map(candidate), options));
        }
        let found = survey::matching(options)?.swap_remove(0);
        let last_resort = match found.adapter {
            Some(_) => found.open(options).and_then(checked).map_err(|error| error.within(&found.info))?,
            None => Arc::new(cpu),
        };
        Ok(Self::of(last_resort, std::iter::empty(), options))
    }

    /// The first choice of `options` alone, and unchecked.
    pub fn first_choice(options: &DeviceOptions) -> Result<Self> {
        let found = match options.is_automatic() {
            true => survey::gpus().next().unwrap_or_else(survey::Found::cpu),
            false => survey::matching(options)?.swap_remove(0),
        };
        let engine = found.open(options).map_err(|error| error.within(&found.info))?;
        Ok(Self::of(engine, std::iter::empty(), options))
    }

    /// An order of given devices.
    pub fn of(
        last_resort: Arc<dyn Engine>,
        gpus: impl Iterator<Item = Candidate> + Send + 'static,
        options: &DeviceOptions,
    ) -> Self {
        let gpus = Mutex::new(Gpus { trusted: Vec::new(), untried: Box::new(gpus.fuse()) });
        let tunes_unasked = options.is_automatic() && options.cache_folder().is_some();
        Self {
            last_resort,
            gpus,
            host: Mutex::default(),
            limits: options.limits(),
            tuning: Cache::new(options.cache_folder()),
            tunes_unasked,
        }
    }

    /// The best device, with no way down.
    #[cfg(feature = "onnx")]
    pub(crate) fn best_alone(&self) -> Self {
        let gpus = Mutex::new(Gpus { trusted: Vec::new(), untried: Box::new(std::iter::empty()) });
        Self {
            last_resort: self.best(&[]),
            gpus,
            host: Mutex::default(),
            limits: self.limits,
            tuning: Cache::new(None),
            tunes_unasked: false,
        }
    }

    /// The CPU, whichever device was named.
    #[cfg(feature = "onnx")]
    pub(crate) fn host(&self) -> Result<Arc<dyn Engine>> {
        let mut host = self.host.lock();
        match &*host {
            _ if self.last_resort.threads().is_some() => Ok(self.last_resort.clone()),
            Some(cpu) => Ok(cpu.clone()),
            None => Ok(host.insert(Arc::new(Cpu::open(self.limits.threads)?)).clone()),
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits
    }

    /// The best device that passes its self-check and is not among `passed_over`.
    pub fn best(&self, passed_over: &[Arc<dyn Engine>]) -> Arc<dyn Engine> {
        let mut gpus = self.gpus.lock();
        loop {
            let is_fresh =
                |engine: &&Arc<dyn Engine>| !passed_over.iter().any(|other| Arc::ptr_eq(engine, other));
            if let Some(engine) = gpus.trusted.iter().find(is_fresh) {
                return engine.clone();
            }
            let Some((info, open)) = gpus.untried.next() else { return self.last_resort.clone() };
            match open().and_then(checked) {
                Ok(engine) => gpus.trusted.push(engine),
                Err(error) => log::warn!("not using {info}: {}", error.cause()),
            }
        }
    }

    /// The device for a whole network: the best that did not fail its tuning, unless that found the CPU faster.
    pub(crate) fn for_network(&self, graph: &Graph) -> Arc<dyn Engine> {
        let (mut best, mut passed_over) = (self.best(&[]), Vec::new());
        let entry = loop {
            let entry = self.tuning.find(best.as_ref(), graph);
            let has_failed = entry.as_ref().is_some_and(Entry::has_failed);
            if has_failed {
                log::warn!(
                    "{} failed this model when it was tuned; `anywarp tune` tries it again",
                    best.info()
                );
            }
            if Arc::ptr_eq(&best, &self.last_resort) {
                return best;
            }
            if !has_failed {
                break entry;
            }
            passed_over.push(best);
            best = self.best(&passed_over);
        };
        let both = entry.and_then(|gpu| Some((gpu, self.tuning.find(self.last_resort.as_ref(), graph)?)));
        if !both.is_some_and(|(gpu, cpu)| cpu.flops_per_second > gpu.flops_per_second) {
            return best;
        }
        log::info!("passing over {}: tuning found the CPU faster", best.info());
        self.last_resort.clone()
    }

    /// Tunes the best device and the bottom one, where the cache has nothing for them.
    pub(crate) fn tune(&self, graph: &Graph, workload: impl Fn() -> Result<Workload>) -> Result<()> {
        let (mut engines, workload) =
            (vec![self.best(&[]), self.last_resort.clone()], LazyCell::new(workload));
        engines.dedup_by(|a, b| Arc::ptr_eq(a, b));
        for engine in engines.iter().filter(|engine| {
            self.tuning.find(engine.as_ref(), graph).is_none_or(|entry| entry.brief_until.is_some())
        }) {
            let workload = workload.as_ref().map_err(Error::clone)?;
            let tuned = outcome(search(engine.as_ref(), workload, self.limits, &|_, _| ())).and_then(
                |(entry, tuning)| {
                    if let Err(error) = self.tuning.store(engine.as_ref(), graph, entry) {
                        log::warn!("the tuning will not be remembered: {}", error.cause());
                    }
                    tuning
                },
            );
            tuned.map(drop).or_else(|error| self.step_down(engine, error))?;
        }
        Ok(())
    }

    /// Before a job of so many runs, tunes the best device briefly, and holds an integrated GPU against the CPU.
    pub(crate) fn tune_briefly(
        &self,
        graph: &Graph,
        runs: usize,
        workload: impl Fn() -> Result<Workload>,
    ) -> Result<()> {
        let is_outgrown = |entry: Entry| entry.brief_until.is_some_and(|until| runs > until);
        let is_new = |engine: &&dyn Engine| self.tuning.find(*engine, graph).is_none_or(is_outgrown);
        let best = (self.tunes_unasked && runs >= FEWEST_RUNS).then(|| self.best(&[]));
        let Some(best) = best.as_deref().filter(is_new) else { return Ok(()) };
        let rival = Some(self.last_resort.as_ref())
            .filter(|_| best.info().kind == DeviceKind::Integrated)
            .filter(is_new);
        let stored = workload()
            .and_then(|workload| briefly(best, rival, &workload, runs, self.limits))
            .and_then(|found| {
                let Some(Findings { own, rival: other }) = found else { return Ok(()) };
                [(best, own)]
                    .into_iter()
                    .chain(rival.zip(other))
                    .map(|(engine, entry)| self.tuning.store(engine, graph, entry))
                    .fold(Ok(()), Result::and)
            });
        // Whatever is wrong with the job or the device, the job itself will report.
        stored.unwrap_or_else(|error| log::info!("not tuning {}: {}", best.info(), error.cause()));
        interrupt::check()
    }

    /// The device for one operator whose operands are in host memory.
    pub(crate) fn for_host_data(&self, cost: Cost) -> Arc<dyn Engine> {
        let threads = self.last_resort.threads().unwrap_or(1);
        let best = gpu_pays(cost, DeviceKind::Discrete, threads).then(|| self.best(&[]));
        best.filter(|engine| gpu_pays(cost, engine.info().kind, threads))
            .unwrap_or_else(|| self.last_resort.clone())
    }

    /// Compiles for `engine` or, if that declines, for the next that accepts. The caller will hold `beside` bytes
    /// besides the graph's inputs and outputs.
    pub(crate) fn place(&self, graph: &Graph, mut engine: Arc<dyn Engine>, beside: u64) -> Result<Placed> {
        let (beside, mut passed_over) = (beside.saturating_add(bytes(graph, &graph.inputs)), Vec::new());
        loop {
            interrupt::check()?;
            let compile = |choice: Choice<'_>| {
                engine.compile(graph, &Compile { beside, ..Compile::new(choice, self.limits.budget) })
            };
            match self.tuning.compile(engine.as_ref(), graph, compile) {
                Ok((plan, variants)) => {
                    let needs = plan.memory() + bytes(graph, &graph.outputs) + beside;
                    let precision = engine.precision(graph);
                    if precision != graph.precision {
                        log::warn!(
                            "{} has no {}, and computes in {precision}",
                            engine.info(),
                            graph.precision
                        );
                    }
                    return Ok(Placed {
                        engine,
                        plan,
                        variants: variants.unwrap_or_default(),
                        precision,
                        needs,
                    });
                }
                // A weight that overflows f16 is no device's fault.
                Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
                Err(error) => self.step_down(&engine, error)?,
            }
            passed_over.push(engine);
            engine = self.best(&passed_over);
        }
    }

    /// Reports that `engine` failed a job, which is an error only at the bottom. A device that misbehaved
    /// is dropped for good; one that was merely too small stays for other jobs.
    pub(crate) fn step_down(&self, engine: &Arc<dyn Engine>, error: Error) -> Result<()> {
        // A damaged file or an interrupt is no device's fault.
        if matches!(error.kind(), ErrorKind::Io | ErrorKind::Format | ErrorKind::Cancelled) {
            return Err(error);
        }
        if Arc::ptr_eq(engine, &self.last_resort) {
            return Err(match error.kind() {
                ErrorKind::Unsupported => {
                    error.within(engine.info()).with_help("use the `cpu` or `auto` backend")
                }
                _ => error.within(engine.info()),
            });
        }
        let mut gpus = self.gpus.lock();
        // Other jobs that were on a dropped device follow without another word.
        if let Some(position) = gpus.trusted.iter().position(|other| Arc::ptr_eq(engine, other)) {
            log::warn!("moving on from {}: {}", engine.info(), error.cause());
            if error.kind() == ErrorKind::Device {
                gpus.trusted.remove(position);
            }
        }
        Ok(())
    }
}

fn bytes(graph: &Graph, values: &[Value]) -> u64 {
    values.iter().fold(0, |sum, &value| sum.saturating_add((graph.words(value) as u64).saturating_mul(4)))
}

/// Whether a GPU would finish first, transfers included. The rates are those of ordinary hardware.
fn gpu_pays(cost: Cost, kind: DeviceKind, threads: usize) -> bool {
    const CORE_FLOPS: f64 = 5e10;
    const TRANSFER_BYTES_PER_SECOND: f64 = 5e9;
    const ROUND_TRIP_SECONDS: f64 = 3e-4;
    let gpu_flops = if kind == DeviceKind::Discrete { 4e12 } else { 4e11 };
    let on_gpu = ROUND_TRIP_SECONDS + cost.bytes / TRANSFER_BYTES_PER_SECOND + cost.flops / gpu_flops;
    on_gpu < cost.flops / (CORE_FLOPS * threads as f64)
}
