//! What all GPUs share: a graph becomes one [recording](Recording), whichever API then runs it.

#[cfg(feature = "cuda")]
#[cfg_attr(
    not(feature = "onnx"),
    allow(dead_code, unused_imports, reason = "only `api::cuda` shares a card")
)]
pub(crate) mod cuda;
pub(crate) mod hosted;
pub(crate) mod kernels;
pub(crate) mod pace;
pub(crate) mod planner;
pub(crate) mod program;
pub(crate) mod recording;
pub(crate) mod target;
mod upload;
pub(crate) mod wgpu;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::info::DeviceInfo;
use super::{Compile, Engine, Plan};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{interrupt, memory};
use crate::graph::choice::Choice;
use crate::graph::{Graph, Node, ValueInfo};
use hosted::{Hosted, Runner};
use program::Program;
use recording::Recording;
use target::Target;

/// What is waited for at once is sized to take a fraction of a second. After this long, the driver has hung.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// One API's hold on an opened GPU.
pub(crate) trait Driver: Send + Sync {
    /// The words that a plan allocates besides the recording's own buffers.
    fn staging_words(&self, _: &Recording) -> u64 {
        0
    }

    fn plan(&self, recording: &Recording, target: &Target, poison: bool) -> Result<Box<dyn Plan>>;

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
}

impl Gpu {
    pub fn open(adapter: &Adapter) -> Result<Self> {
        Ok(Self::of(adapter.info.clone(), adapter.target, (adapter.open)()?))
    }

    pub fn of(info: DeviceInfo, target: Target, driver: Box<dyn Driver>) -> Self {
        Self { info, target, driver }
    }
}

impl Engine for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn layer_variants(&self, graph: &Graph, node: &Node) -> Vec<String> {
        planner::variants(graph, node, &self.target).into_iter().map(String::from).collect()
    }

    fn shaders(&self, graph: &Graph, choice: Choice<'_>) -> Result<Vec<String>> {
        let recording = planner::record(graph, &self.target, choice)?;
        let programs: HashSet<&Program> = recording.dispatches().map(|dispatch| &dispatch.program).collect();
        Ok(programs.into_iter().map(Program::wgsl).collect())
    }

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
        let recording = planner::record(graph, &self.target, options.choice)?;
        let results: u64 = recording.outputs.iter().map(|slice| slice.words.len() as u64).sum();
        let words = recording.buffer_words() + self.driver.staging_words(&recording) + results;
        options.afford(words, &recording.constants)?;
        self.driver.plan(&recording, &self.target, options.poison)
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
    let mut values = memory::zeroed(constant.words())?;
    constant.fill(&mut values).map(|()| values)
}

pub(super) fn gpu_out_of_memory() -> Error {
    Error::new(ErrorKind::OutOfMemory, "the GPU is out of memory")
        .with_help("use smaller inputs, close other programs on the GPU, or use the `cpu` backend")
}

/// A [driver's version](CudaCard::driver) as people write it.
pub(crate) fn cuda_version(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}
