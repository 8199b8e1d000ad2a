//! A graph as a list of GPU dispatches, in plain data.

use std::ops::Range;

use super::program::Program;
use crate::graph::ValueInfo;

/// Everything that a driver needs to run a graph. Lengths and offsets are in 32-bit words.
#[derive(Debug)]
pub(crate) struct Recording {
    /// The first buffers hold these, and are never written.
    pub constants: Vec<ValueInfo>,
    /// The lengths of the others.
    pub buffers: Vec<usize>,
    pub inputs: Inputs,
    pub outputs: Vec<Slice>,
    /// Each with its [layer](crate::graph::Node::layer).
    pub steps: Vec<(usize, Step)>,
    /// Whether the outputs, and the inputs or else their bytes, have buffers to themselves, for the host to map.
    pub is_mapped: bool,
    /// See [`Graph::is_resident`](crate::graph::Graph::is_resident).
    pub is_resident: bool,
    /// In f16, each layer's label. The last output then tells of an overflow.
    pub watched: Option<Vec<String>>,
}

impl Recording {
    /// Of all buffers but the constants'.
    pub fn buffer_words(&self) -> u64 {
        self.buffers.iter().map(|&words| words as u64).sum()
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.steps.iter().filter_map(|(_, step)| match step {
            Step::Dispatch(dispatch) => Some(dispatch),
            Step::Copy { .. } => None,
        })
    }
}

/// Where a run's inputs go.
#[derive(Clone, Debug)]
pub(crate) struct Inputs {
    pub words: Vec<Slice>,
    /// For frames that arrive [as bytes](super::upload) instead. Other graphs have none.
    pub bytes: Vec<Slice>,
    /// So many of the first steps widen the bytes into the words.
    pub widening: usize,
    /// In order, the steps that a run skips if it [continues a video](crate::backend::reuse).
    pub reused: Vec<Range<usize>>,
}

impl Inputs {
    /// The runs of `steps` that are not skipped.
    pub fn taken(&self, mut steps: Range<usize>, continues: bool) -> Vec<Range<usize>> {
        let mut runs = Vec::new();
        for skipped in self.reused.iter().filter(|_| continues) {
            runs.push(steps.start..skipped.start.min(steps.end));
            steps.start = steps.start.max(skipped.end);
        }
        runs.into_iter().chain([steps]).filter(|run| !run.is_empty()).collect()
    }
}

/// Part of a buffer.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub buffer: usize,
    pub words: Range<usize>,
}

#[derive(Debug)]
pub(crate) enum Step {
    Dispatch(Dispatch),
    Copy { from: Slice, to: Slice },
}

#[derive(Debug)]
pub(crate) struct Dispatch {
    pub program: Program,
    pub variant: &'static str,
    /// The members of the shader's `Params`, as `("src.width", bits)`.
    pub uniforms: Vec<(String, u32)>,
    /// By the name of the shader's storage variable.
    pub bindings: Vec<(&'static str, Slice)>,
    pub grid: [u32; 2],
    /// See [`Cost::work`](crate::op::Cost::work).
    pub work: f64,
}
