//! What all GPUs share: a graph becomes one [recording](Recording), whichever API then runs it.

#[cfg(feature = "cuda")]
#[cfg_attr(
    not(feature = "onnx"),
    allow(dead_code, unused_imports, reason = "only `api::cuda` shares a card")
)]
pub(crate) mod cuda;
mod half;
pub(crate) mod hosted;
pub(crate) mod kernels;
pub(crate) mod pace;
mod pipelines;
pub(crate) mod planner;
pub(crate) mod program;
pub(crate) mod recording;
pub(crate) mod target;
mod upload;
pub(crate) mod wgpu;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::info::DeviceInfo;
use super::{Compile, Engine, Input, Output, Plan};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::precision::Precision;
use crate::base::{interrupt, memory};
use crate::graph::choice::Choice;
use crate::graph::{Graph, Node, ValueInfo};
use half::Watched;
use hosted::{Hosted, Runner};
use program::Program;
use recording::Recording;
use target::{Features, Target};

/// What is waited for at once is sized to take a fraction of a second. After this long, the driver has hung.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Words that stay on a GPU from one run to another.
#[cfg_attr(not(feature = "onnx"), allow(dead_code))]
pub(crate) trait Resident: Send + Sync {
    fn words(&self) -> usize;

    fn as_input(&self) -> Input<'_>;

    /// It must outlive the run.
    fn as_output(&self) -> Output;
}

/// One API's hold on an opened GPU.
#[cfg_attr(not(feature = "onnx"), allow(dead_code))]
pub(crate) trait Driver: Send + Sync {
    /// The words that a plan allocates besides the recording's own buffers.
    fn staging_words(&self, _: &Recording) -> u64 {
        0
    }

    fn plan(&self, recording: &Recording, target: &Target, poison: bool) -> Result<Box<dyn Plan>>;

    /// Its content is undefined.
    fn allocate(&self, _words: usize) -> Result<Arc<dyn Resident>> {
        Err(super::elsewhere())
    }

    /// Each value is as long as its place, which this driver has allocated.
    fn upload(&self, _: &[(&[u32], &dyn Resident)]) -> Result<()> {
        Err(super::elsewhere())
    }

    fn download(&self, _: &dyn Resident) -> Result<Vec<u32>> {
        Err(super::elsewhere())
    }

    /// Loses the device as a driver reset would, for tests.
    fn lose(&self);
}

/// A GPU, or an imitation of one, that has not been opened.
#[derive(Clone)]
pub(crate) struct Adapter {
    pub info: DeviceInfo,
    pub target: Target,
    /// What only CUDA tells.
    pub cuda: Option<CudaCard>,
    pub is_nvidia: bool,
    /// Only Vulkan's is asked for.
    pub uuid: Option<[u8; 16]>,
    pub(super) open: Arc<dyn Fn() -> Result<Box<dyn Driver>> + Send + Sync>,
}

impl Adapter {
    pub fn hosted(info: DeviceInfo, target: Target, runner: Runner) -> Self {
        let open = Arc::new(move || Ok(Box::new(Hosted(runner.clone())) as _));
        Self { info, target, cuda: None, is_nvidia: false, uuid: None, open }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CudaCard {
    /// Ten times the major compute capability plus the minor one, as in `sm_86`.
    pub architecture: u32,
    /// The driver's CUDA version: 1000 times the major one, plus 10 times the minor one.
    pub driver: u32,
    pub memory_bytes: u64,
}

/// What one API found.
#[derive(Default)]
pub(crate) struct Search {
    pub adapters: Vec<Adapter>,
    /// Why something that is installed does not work, which `auto` warns of.
    pub faults: Vec<Error>,
    /// Why there is nothing, or no more, on a machine that is in order.
    pub absences: Vec<Error>,
}

impl Search {
    pub fn absent(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { absences: vec![Error::device(cause).with_help(help)], ..Self::default() }
    }
}

pub(crate) struct Gpu {
    info: DeviceInfo,
    /// Tests lower these limits.
    pub target: Target,
    pub driver: Box<dyn Driver>,
    /// How often it has been told to [forgo features](Engine::forgo_features).
    doubts: AtomicUsize,
}

impl Gpu {
    pub fn open(adapter: &Adapter) -> Result<Self> {
        Ok(Self::of(adapter.info.clone(), adapter.target, (adapter.open)()?))
    }

    pub fn of(info: DeviceInfo, target: Target, driver: Box<dyn Driver>) -> Self {
        Self { info, target, driver, doubts: AtomicUsize::new(0) }
    }

    /// Without the features that it has forgone. f16 goes last, since the user asked for that.
    fn trusted(&self) -> Target {
        let features = match self.doubts.load(Ordering::Relaxed) {
            0 => self.target.features,
            1 => Features { half: self.target.features.half, ..Features::NONE },
            _ => Features::NONE,
        };
        Target { features, ..self.target }
    }
}

impl Engine for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn driver(&self) -> Option<&dyn Driver> {
        Some(self.driver.as_ref())
    }

    fn precision(&self, graph: &Graph) -> Precision {
        if self.trusted().features.half { graph.precision } else { Precision::F32 }
    }

    fn forgo_features(&self) -> Option<&'static str> {
        let before = self.trusted().features;
        let had_others = Features { half: false, wide_subgroups: false, ..before } != Features::NONE;
        self.doubts.fetch_max(if had_others { 1 } else { 2 }, Ordering::Relaxed);
        had_others.then_some("matrix units, subgroups or shared memory").or(before.half.then_some("f16"))
    }

    fn layer_variants(&self, graph: &Graph, node: &Node) -> Vec<String> {
        planner::variants(graph, node, &self.trusted()).into_iter().map(String::from).collect()
    }

    fn shaders(&self, graph: &Graph, choice: Choice<'_>) -> Result<Vec<String>> {
        let recording = planner::record(graph, &self.trusted(), choice)?;
        let programs: HashSet<&Program> = recording.dispatches().map(|dispatch| &dispatch.program).collect();
        Ok(programs.into_iter().map(Program::wgsl).collect())
    }

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
        let recording = planner::record(graph, &self.trusted(), options.choice)?;
        let results: u64 = recording.outputs.iter().map(|slice| slice.words.len() as u64).sum();
        let words = recording.buffer_words() + self.driver.staging_words(&recording) + results;
        options.afford(words, &recording.constants)?;
        let plan = self.driver.plan(&recording, &self.target, options.poison)?;
        Ok(match recording.watched {
            Some(labels) => Box::new(Watched { plan, labels }),
            None => plan,
        })
    }
}

/// Asks until there is an answer, or [`PATIENCE`] has run out. The rests between add about 3% to a wait.
pub(super) fn patiently<T>(mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    // A sleep can last this much longer than it was asked to. Beside busy programs, a yield lasts several times as long.
    const SPIN: Duration = Duration::from_millis(1);
    let start = Instant::now();
    loop {
        match (ask()?, start.elapsed()) {
            (None, waited) if waited < SPIN => (0..64).for_each(|_| std::hint::spin_loop()),
            (None, waited) if waited < PATIENCE => std::thread::sleep((waited / 32).min(10 * SPIN)),
            (answer, _) => return Ok(answer),
        }
    }
}

/// A constant's values in its layout, ready to upload.
pub(super) fn values_of(constant: &ValueInfo) -> Result<Vec<f32>> {
    interrupt::check()?;
    let mut values = memory::zeroed(ValueInfo { is_half: false, ..constant.clone() }.words())?;
    constant.fill(&mut values)?;
    if !constant.is_half {
        return Ok(values);
    }
    let mut words = memory::zeroed(constant.words())?;
    half::pack(&constant.recipe().name, &values, &mut words).map(|()| words)
}

pub(super) fn gpu_out_of_memory() -> Error {
    Error::new(ErrorKind::OutOfMemory, "the GPU is out of memory")
        .with_help("use smaller inputs, close other programs on the GPU, or use the `cpu` backend")
}

/// A [driver's version](CudaCard::driver) as people write it.
pub(crate) fn cuda_version(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}
