//! The GPU kernels: for each shader, its variants, and what it reads and writes.

mod bins;
mod builtin;
mod conv;
mod conv_pass;
mod correlation;
mod deform;
mod detection;
mod filters;
pub(super) mod fused;
mod gemm;
mod gradient;
pub(super) mod kernel;
mod matmul;
mod matrices;
pub(crate) mod pixels;
mod plain;
mod planes;
mod pointwise;
mod probe;
mod raft;
mod repack;
mod sampling;
mod tensor_ops;
mod warp;

use super::target::Target;
use crate::graph::{Graph, Node};
use crate::op::Op;
use crate::op::conv_pass::ConvPass;
use kernel::Kernel;

/// The kernels that can run a node on `target`, best first. The choice depends on shapes, never on layouts.
pub(super) fn candidates(graph: &Graph, node: &Node, target: &Target) -> Vec<Box<dyn Kernel>> {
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
        Op::Pointwise(op) => vec![pointwise::pointwise(*op, &inputs, output)],
        Op::Taps(op) => vec![planes::taps(*op, &inputs, output)],
        Op::RoiAlign(op) => vec![detection::roi_align(*op, inputs[0], output)],
        Op::DeformAttention => vec![detection::attention(&inputs, output)],
        Op::Sepconv(of) => vec![filters::sepconv(*of, &inputs, output)],
        Op::StereoLookup(radius, of) => vec![raft::stereo_lookup(*radius, *of, inputs[0])],
        Op::Upfirdn2d(op) => vec![filters::upfirdn2d(*op, inputs[1], output)],
        Op::Bins(op) => bins::kernel(*op, &inputs).into_iter().collect(),
        Op::TensorOp(op) => tensor_ops::kernels(*op, graph, node, target),
        Op::Fused(op) => fused::kernels(*op, &inputs, target),
        Op::Moments(epsilon) => planes::moments(*epsilon, inputs[0], target),
        Op::Lookup(op) => vec![raft::lookup(*op, inputs[0], inputs[1])],
        Op::Pyramid(levels) => vec![raft::pyramid(*levels, output)],
        Op::ConvexUpsample(factor) => vec![raft::convex_upsample(*factor, inputs[0])],
        Op::ConvPass(ConvPass::Points(form)) => vec![conv_pass::points(*form)],
        Op::ConvPass(ConvPass::Products(form)) => conv::products(*form, target),
        Op::ConvPass(ConvPass::Tiles(form)) => vec![conv_pass::tiles(*form)],
        Op::ConvPass(ConvPass::Sum(gemm, slices)) => vec![conv_pass::sum(*gemm, *slices)],
        Op::Widen => vec![repack::widen(output.iter().product())],
        Op::Probe(op) => vec![probe::probe(*op, output)],
        Op::Gradient(op) => gradient::kernel(*op, &inputs).into_iter().collect(),
        Op::WeightGradient(op) => gradient::weights(*op, &inputs, target),
        Op::Spread(op) => vec![sampling::spread(*op, &inputs)],
        Op::ChannelsLast(_) => unreachable!("only the CPU's graphs have it"),
        Op::Concat(_) | Op::View(_) | Op::Composite(_) => Vec::new(),
        Op::Builtin(op) => builtin::kernels(*op, inputs[0], output),
        Op::Repack(layout) => repack::kernel(layout, output).into_iter().collect(),
    };
    kernels.retain(|kernel| {
        kernel.program().threads <= target.threads && kernel.shared_bytes() <= target.shared_bytes
    });
    kernels
}
