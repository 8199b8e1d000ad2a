//! A graph as a list of GPU dispatches, in plain data. Nothing here talks to a driver.

mod conv;
mod correlation;
mod deform;
mod detection;
mod gemm;
mod general;
mod kernel;
mod layers;
mod part;
pub(crate) mod pixels;
pub(crate) mod program;
mod repack;
mod rewrite;
mod split;
mod stage;
pub(crate) mod target;
mod warp;

use std::ops::Range;

use crate::error::{Error, Result};
use crate::graph::choice::{Choice, pick};
use crate::graph::memory::Buffers;
use crate::graph::{Graph, Node, ValueInfo};
use crate::op::Op;
use crate::op::part::Part;
use kernel::Kernel;
use program::Program;
use rewrite::Rewrite;
use target::Target;

/// Everything that a driver needs to run a graph. Lengths and offsets are in 32-bit words.
#[derive(Debug)]
pub(crate) struct Recording {
    /// The first buffers hold these, and are never written.
    pub constants: Vec<ValueInfo>,
    /// The lengths of the others.
    pub buffers: Vec<usize>,
    pub inputs: Vec<Slice>,
    pub outputs: Vec<Slice>,
    /// Each with its [layer](Node::layer).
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

/// The names of the variants that can run a node, its default first.
pub(crate) fn variants(graph: &Graph, node: &Node, target: &Target) -> Vec<&'static str> {
    let (paying, others): (Vec<_>, Vec<_>) =
        Rewrite::offered(graph, node, target).into_iter().partition(|rewrite| rewrite.pays(target));
    let kernels = candidates(graph, node, target).into_iter().map(|kernel| kernel.variant());
    let mut names: Vec<_> = paying
        .into_iter()
        .map(Rewrite::name)
        .chain(kernels)
        .chain(others.into_iter().map(Rewrite::name))
        .collect();
    names.dedup();
    names
}

/// Plans `graph` for `target`.
pub(crate) fn record(graph: &Graph, target: &Target, choice: Choice<'_>) -> Result<Recording> {
    let mut graph = graph.optimised();
    let wanted = choice.by_layer(&graph);
    for node in std::mem::take(&mut graph.nodes) {
        let names = variants(&graph, &node, target);
        let name = pick(&names, wanted[node.layer]);
        match Rewrite::offered(&graph, &node, target).iter().find(|rewrite| rewrite.name() == name) {
            Some(rewrite) => rewrite.apply(&mut graph, &node)?,
            None => graph.nodes.push(node),
        }
    }
    let choose = |graph: &Graph, node: &Node| {
        let mut kernels = candidates(graph, node, target);
        let named = kernels.iter().position(|kernel| kernel.variant() == wanted[node.layer]);
        (!kernels.is_empty()).then(|| kernels.swap_remove(named.unwrap_or(0)))
    };
    let graph =
        graph.with_layouts(|node| choose(&graph, node).map(|kernel| kernel.layouts()).unwrap_or_default());
    let buffers = Buffers::plan(&graph, |_| false);
    let constants = graph.constants().into_iter().map(|value| graph.words(value));
    if let Some(words) =
        constants.chain(buffers.words.iter().copied()).find(|&words| words > target.buffer_words)
    {
        return Err(Error::unsupported(format!(
            "a tensor needs {} MiB, but this device's buffers hold at most {} MiB",
            words.div_ceil(1 << 18),
            target.buffer_words >> 18
        )));
    }

    let mut recorder = split::Recorder::new(&graph, &buffers, target);
    for node in &graph.nodes {
        choose(&graph, node)
            .ok_or_else(|| {
                let shapes = graph.shapes(&node.inputs);
                Error::unsupported(format!("no kernel on this device takes operands of shapes {shapes:?}"))
                    .with_help("use the `cpu` backend")
            })
            .and_then(|kernel| recorder.record(node, kernel.as_ref()))
            .map_err(|error| error.within(node.op.name()))
            .map_err(|error| {
                node.name.iter().fold(error, |error, name| error.within(format_args!("node {name:?}")))
            })?;
    }
    Ok(recorder.finish())
}

/// The kernels that can run a node on `target`, best first. The choice depends on shapes, never on layouts.
fn candidates(graph: &Graph, node: &Node, target: &Target) -> Vec<Box<dyn Kernel>> {
    let inputs = graph.shapes(&node.inputs);
    let output = graph.shape(node.outputs[0]);
    let mut kernels = match &node.op {
        op if op.is_left_out() => unreachable!("no graph can be built with it"),
        Op::Correlation(op) => correlation::kernels(op.geometry(inputs[0], output), target),
        Op::SpatialCorrelation(op) => correlation::kernels(op.geometry(inputs[0], output), target),
        Op::Resample2d(op) => vec![warp::resample2d(op, output)],
        Op::GridSample(op) => vec![warp::grid_sample(op, output)],
        Op::ChannelNorm => vec![warp::channel_norm(inputs[0], target)],
        Op::DeformSample(op) => vec![deform::sample(op.geometry(&inputs))],
        Op::DeformConv(op) => deform::convolutions(op.geometry(&inputs), target),
        Op::Conv(op) => conv::kernels(op.geometry(inputs[0], inputs[1], output), target),
        Op::Pointwise(op) => vec![layers::pointwise(*op, &inputs, output)],
        Op::Resize(op) => vec![layers::resize(*op, inputs[0], output)],
        Op::MeanPool(side) => vec![layers::mean_pool(*side, output)],
        Op::RoiAlign(op) => vec![detection::roi_align(*op, inputs[0], output)],
        Op::DeformAttention => vec![detection::attention(&inputs, output)],
        Op::General(op) => general::kernels(*op, &inputs, output, target),
        Op::Moments(epsilon) => layers::moments(*epsilon, inputs[0]),
        Op::Lookup(op) => vec![layers::lookup(*op, inputs[0])],
        Op::ConvexUpsample(factor) => vec![layers::convex_upsample(*factor, inputs[0])],
        Op::Part(Part::Points(form)) => vec![part::points(*form)],
        Op::Part(Part::Products(form)) => conv::products(*form, target),
        Op::Part(Part::Tiles(form)) => vec![part::tiles(*form)],
        Op::Part(Part::Sum(gemm, slices)) => vec![part::sum(*gemm, *slices)],
        Op::Probe(op) => vec![layers::probe(*op, output)],
        Op::Concat | Op::Slice { .. } | Op::Reshape(_) | Op::Gradient(_) => Vec::new(),
        Op::Stage(op) => stage::kernels(*op, inputs[0], output),
        Op::Repack(layout) => repack::kernel(layout, output).into_iter().collect(),
    };
    kernels.retain(|kernel| {
        kernel.program().threads <= target.threads && kernel.shared_bytes() <= target.shared_bytes
    });
    kernels
}
