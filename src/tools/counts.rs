//! What a run asks of a GPU, counted from its plan. That needs no GPU.

use std::collections::HashSet;
use std::time::Duration;

use crate::backend::gpu::pace::Pace;
use crate::backend::gpu::planner::record;
use crate::backend::gpu::recording::{Recording, Step};
use crate::backend::gpu::target::{Features, Target};
use crate::base::error::Result;
use crate::graph::ValueInfo;
use crate::graph::choice::Choice;
use crate::runtime::workload::Workload;

/// An integrated GPU, as Vulkan describes a current one.
const INTEGRATED: Target = Target {
    binding_words: 1 << 28,
    buffer_words: 1 << 29,
    threads: 1024,
    shared_bytes: 32 << 10,
    features: Features { half: true, subgroups: true, mapped_storage: true, ..Features::NONE },
    ..Target::WEBGPU
};
/// Its speed, in FLOPs a second.
const SPEED: f64 = 1e12;

/// Each further pair of a video, on an integrated GPU.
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
    /// Through staging buffers, for frames of 8 bits.
    pub bytes_copied: usize,
    /// The same on a card with memory of its own.
    pub bytes_copied_to_card: usize,
    /// The weights and working memory on such a card.
    pub bytes_held: u64,
}

impl Counts {
    /// Of a flow model, with the default variants.
    pub fn of(workload: &Workload) -> Result<Self> {
        let recording = record(&workload.graph, &INTEGRATED, Choice::Defaults)?;
        let card =
            Target { features: Features { mapped_storage: false, ..INTEGRATED.features }, ..INTEGRATED };
        let (on_card, graph) =
            (record(&workload.graph, &card, Choice::Defaults)?, workload.graph.optimised());
        let layers = graph.nodes.iter().filter(|node| !graph.is_reused(node.layer));
        let (flops, pace) =
            (layers.map(|node| graph.cost(node).flops).sum::<f64>(), Pace::new(&recording, &INTEGRATED));
        pace.observe(Duration::from_secs_f64(flops / SPEED));
        let copied = |recording: &Recording| {
            let staged =
                recording.inputs.bytes.iter().chain(&recording.outputs).filter(|_| !recording.is_mapped);
            staged.map(|slice| 4 * slice.words.len()).sum()
        };
        let steps = recording.inputs.taken(0..recording.steps.len(), true).into_iter().flatten();
        let weights: usize = on_card.constants.iter().map(ValueInfo::words).sum();
        Ok(Self {
            flops,
            dispatches: steps.filter(|&step| matches!(recording.steps[step], (_, Step::Dispatch(_)))).count(),
            pipelines: recording.dispatches().map(|dispatch| &dispatch.program).collect::<HashSet<_>>().len(),
            submissions: pace.submissions(0).len(),
            bytes_copied: copied(&recording),
            bytes_copied_to_card: copied(&on_card),
            bytes_held: 4 * (weights as u64 + on_card.buffer_words()),
        })
    }
}
