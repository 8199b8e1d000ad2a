//! A graph as a list of GPU dispatches, in plain data.

use std::ops::Range;

use super::program::Program;
use super::target::Target;
use crate::graph::ValueInfo;

/// Everything that a driver needs to run a graph. Lengths and offsets are in 32-bit words.
#[derive(Debug)]
pub(crate) struct Recording {
    /// The first buffers hold these, and are never written.
    pub constants: Vec<ValueInfo>,
    /// The lengths of the others.
    pub buffers: Vec<usize>,
    pub inputs: Vec<Slice>,
    pub outputs: Vec<Slice>,
    /// Each with its [layer](crate::graph::Node::layer).
    pub steps: Vec<(usize, Step)>,
}

impl Recording {
    /// Of all buffers but the constants'.
    pub fn buffer_words(&self) -> u64 {
        self.buffers.iter().map(|&words| words as u64).sum()
    }

    /// The steps in runs that each stay within the target's work cap.
    pub fn submissions(&self, target: &Target) -> Vec<&[(usize, Step)]> {
        // Copies end a compute pass. On Metal, wgpu makes three command buffers of both, and gives up at 4096 unsubmitted ones.
        const PASSES: usize = 128;
        let (mut submissions, mut start, mut work, mut passes) = (Vec::new(), 0, 0.0, 0);
        for (index, (_, step)) in self.steps.iter().enumerate() {
            let own = if let Step::Dispatch(dispatch) = step { dispatch.work } else { 0.0 };
            work += own;
            passes += usize::from(matches!(
                self.steps[index..],
                [(_, Step::Dispatch(_)), (_, Step::Copy { .. }), ..]
            ));
            if work > target.work_cap || passes > PASSES {
                submissions.push(&self.steps[start..index]);
                (start, work, passes) = (index, own, 0);
            }
        }
        submissions.push(&self.steps[start..]);
        submissions
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.steps.iter().filter_map(|(_, step)| match step {
            Step::Dispatch(dispatch) => Some(dispatch),
            Step::Copy { .. } => None,
        })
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
