//! What a run asks of a GPU, counted from its plan. That needs no GPU.

use std::collections::HashSet;
use std::time::Duration;

use crate::backend::gpu::pace::Pace;
use crate::backend::gpu::planner::record;
use crate::backend::gpu::recording::Slice;
use crate::backend::gpu::target::Target;
use crate::base::error::Result;
use crate::graph::choice::Choice;
use crate::runtime::workload::Workload;

/// An integrated GPU, as Vulkan describes a current one.
const INTEGRATED: Target = Target {
    binding_words: 1 << 28,
    buffer_words: 1 << 29,
    threads: 1024,
    shared_bytes: 32 << 10,
    ..Target::WEBGPU
};
/// Its speed, in FLOPs a second.
const SPEED: f64 = 1e12;

/// One run on an integrated GPU, after the first.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// Of the optimised graph, with each convolution counted as it is defined.
    pub flops: f64,
    /// Of kernels.
    pub dispatches: usize,
    /// The distinct shaders among those.
    pub pipelines: usize,
    /// If the device does 1 TFLOP/s.
    pub submissions: usize,
    /// Between the host and the device, for frames of 8 bits.
    pub bytes_copied: usize,
}

impl Counts {
    /// Of a flow model, with the default variants.
    pub fn of(workload: &Workload) -> Result<Self> {
        let recording = record(&workload.graph, &INTEGRATED, Choice::Defaults)?;
        let (flops, pace) =
            (workload.graph.optimised().total_cost().flops, Pace::new(&recording, &INTEGRATED));
        pace.observe(Duration::from_secs_f64(flops / SPEED));
        let bytes = |slice: &Slice| 4 * slice.words.len();
        Ok(Self {
            flops,
            dispatches: recording.dispatches().count(),
            pipelines: recording.dispatches().map(|dispatch| &dispatch.program).collect::<HashSet<_>>().len(),
            submissions: pace.submissions(0).len(),
            bytes_copied: recording.inputs.bytes.iter().chain(&recording.outputs).map(bytes).sum(),
        })
    }
}
