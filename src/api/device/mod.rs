//! The handle through which users compute.

pub(crate) mod call;
mod extensions;
mod operators;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "onnx")]
use crate::backend::Engine;
use crate::backend::Word;
use crate::backend::info::{Backend, DeviceInfo};
use crate::base::error::Result;
use crate::graph::Graph;
use crate::runtime::DeviceOptions;
use crate::runtime::Job;
use crate::runtime::fallback::Fallback;
use crate::runtime::job::Cache;
use crate::runtime::survey;
use crate::runtime::verify::{Measure, Verification};
use crate::runtime::workload::Workload;

/// Where operators and flow are computed: one device, or under [`Backend::Auto`] the best that works.
///
/// Open it once and keep it, since it caches compiled kernels and working memory. Clones share all of
/// that, and any number of threads may use it at once.
///
/// ```
/// use anywarp::{Device, Tensor};
///
/// let device = Device::auto()?;
/// let norms = device.channelnorm(&Tensor::new([1, 2, 1, 2], vec![3.0, 5.0, 4.0, 12.0])?)?;
/// assert_eq!(norms.as_slice(), [5.0, 13.0]);
/// # Ok::<(), anywarp::Error>(())
/// ```
///
/// # Errors
///
/// Every operator fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) for shapes or parameters
/// that do not fit together, and with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) above the
/// [budget](DeviceOptions::max_memory). On a GPU that was asked for by name, it may also fail with
/// [`Unsupported`](crate::ErrorKind::Unsupported) or [`Device`](crate::ErrorKind::Device). Under `auto`,
/// those log a warning and move on to the next device.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    fallback: Fallback,
    cache: Cache,
}

impl Device {
    /// The best GPU that passes a self-check, or else the CPU. An operator that would spend longer on
    /// transfers than it saves stays on the CPU, and no GPU is opened until something needs one.
    pub fn auto() -> Result<Self> {
        Self::open(&DeviceOptions::new())
    }

    /// The CPU backend. It loads no graphics driver.
    pub fn cpu() -> Result<Self> {
        Self::open(&DeviceOptions::new().backend(Backend::Cpu))
    }

    /// The device that `options` describe.
    ///
    /// # Errors
    ///
    /// [`Device`](crate::ErrorKind::Device) if a backend or device was named and is missing, or fails
    /// its self-check.
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        Fallback::open(options).map(Self::on)
    }

    pub(crate) fn on(fallback: Fallback) -> Self {
        Self(Arc::new(Shared { fallback, cache: Cache::default() }))
    }

    /// Every device on this machine, in order of preference: GPUs, the CPU, then software drivers.
    /// A card appears once, with the best of the backends that drive it.
    pub fn list() -> Vec<DeviceInfo> {
        survey::all().into_iter().map(|mut card| card.swap_remove(0).info).collect()
    }

    /// The device that large jobs go to. Under `auto`, asking opens and checks it.
    pub fn info(&self) -> DeviceInfo {
        self.0.fallback.best(&[]).info().clone()
    }

    /// Compiles a whole network for the best device.
    #[cfg(feature = "onnx")]
    pub(crate) fn prepare(&self, graph: Graph) -> Result<Job> {
        self.prepare_beside(graph, 0)
    }

    /// The same for a caller that holds `bytes` besides the graph's inputs and outputs, which count against the budget.
    pub(crate) fn prepare_beside(&self, graph: Graph, bytes: u64) -> Result<Job> {
        let engine = self.0.fallback.for_network(&graph);
        Job::new(&self.0.fallback, graph, engine, bytes)
    }

    /// The same on the best device that is not `passed_over`.
    #[cfg(feature = "onnx")]
    pub(crate) fn prepare_past(
        &self,
        graph: Graph,
        passed_over: &[Arc<dyn Engine>],
        bytes: u64,
    ) -> Result<Job> {
        match passed_over {
            [] => self.prepare_beside(graph, bytes),
            _ => Job::new(&self.0.fallback, graph, self.0.fallback.best(passed_over), bytes),
        }
    }

    /// See [`Fallback::step_down`].
    #[cfg(feature = "onnx")]
    pub(crate) fn step_down(&self, engine: &Arc<dyn Engine>, error: crate::base::error::Error) -> Result<()> {
        self.0.fallback.step_down(engine, error)
    }

    /// The CPU, and the memory budget.
    #[cfg(feature = "onnx")]
    pub(crate) fn host(&self) -> Result<(Arc<dyn Engine>, u64)> {
        Ok((self.0.fallback.host()?, self.0.fallback.limits().budget))
    }

    /// As [`Device::prepare`], but it is an error if that device declines.
    #[cfg(feature = "onnx")]
    pub(crate) fn prepare_on_best(&self, graph: Graph) -> Result<Job> {
        let alone = self.0.fallback.best_alone();
        Job::new(&alone, graph, alone.best(&[]), 0)
    }

    pub(crate) fn tune(&self, graph: &Graph, workload: impl Fn() -> Result<Workload>) -> Result<()> {
        self.0.fallback.tune(graph, workload)
    }

    pub(crate) fn tune_briefly(
        &self,
        graph: &Graph,
        runs: usize,
        workload: impl Fn() -> Result<Workload>,
    ) -> Result<()> {
        self.0.fallback.tune_briefly(graph, runs, workload)
    }

    /// A device whose outputs `accept` refuses has failed the job.
    pub(crate) fn run<T: Word>(
        &self,
        job: &Job,
        inputs: &[&[T]],
        accept: impl Fn(&[Vec<T>]) -> Result<()>,
    ) -> Result<Vec<Vec<T>>> {
        job.run_on_host(&self.0.fallback, inputs, accept)
    }

    pub(crate) fn verify(&self, job: &Job, inputs: &[&[f32]], measure: Measure) -> Result<Verification> {
        job.verify(inputs, measure, self.0.fallback.limits())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").finish_non_exhaustive()
    }
}
