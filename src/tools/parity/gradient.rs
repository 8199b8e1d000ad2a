//! Cases of the backward passes.

use super::seeded::seeded;
use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::graph::Graph;
use crate::op::Op;
use crate::op::roi_align::{Pooling, RoiAlign};
use crate::runtime::case::Case;

/// What a backward pass is listed as, and the inputs that it serves. `None` for a case that has none.
fn differentiable(case: &Case) -> Option<(&'static str, Vec<usize>)> {
    let all = (0..case.inputs.len()).collect();
    Some(match case.graph.nodes[0].op {
        _ if case.graph.nodes[0].inputs != case.graph.inputs => return None,
        Op::Correlation(_) => ("correlation_backward", all),
        Op::SpatialCorrelation(_) => ("spatial_correlation_backward", all),
        Op::Resample2d(_) => ("resample2d_backward", all),
        Op::ChannelNorm => ("channelnorm_backward", all),
        Op::DeformConv(_) => ("deform_conv_backward", all),
        Op::GridSample(_) => ("grid_sample_backward", all),
        Op::RoiAlign(RoiAlign { mode: Pooling::Average, .. }) => ("roi_align_backward", vec![0]),
        Op::DeformAttention => ("ms_deform_attn_backward", vec![0, 2, 3]),
        _ => return None,
    })
}

impl Case {
    /// The backward pass of one operator's case, judged by the reference, if it has one.
    pub fn backward(&self, given: Vec<f32>) -> Result<Option<Self>> {
        let Some((op, wanted)) = differentiable(self) else { return Ok(None) };
        let mut inputs = self.inputs.clone();
        inputs.push(Tensor::new(self.expected[0].shape(), given)?);
        let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
        let graph = Graph::backward(self.graph.nodes[0].op, &shapes, &wanted)?;
        let case = Self::of_graph(&self.name, graph, inputs)?;
        // Even the nearest pixel's gradient is a sum.
        Ok(Some(Self { op, tolerance: self.tolerance.max(case.tolerance), ..case }))
    }

    /// The same with a random gradient.
    pub fn random_backward(&self) -> Result<Option<Self>> {
        self.backward(Random::named(&self.name).tensor(self.expected[0].shape(), 1.0).into_vec())
    }

    /// Whether this is a warp's backward pass whose gradient of the positions is all small, but not zero. That is a sum of
    /// differences of pixels, so with pixels near 1 it is then mostly their rounding, and no relative error can judge it.
    pub fn cancels(&self) -> bool {
        let largest =
            |tensor: &Tensor| tensor.as_slice().iter().fold(0.0, |largest, value| value.abs().max(largest));
        matches!(self.op, "resample2d_backward" | "grid_sample_backward")
            && (f32::MIN_POSITIVE..0.1).contains(&largest(&self.expected[1]))
    }

    /// Only the CPU runs these.
    pub(super) fn is_backward(&self) -> bool {
        self.graph.nodes.iter().any(|node| matches!(node.op, Op::Gradient(_)))
    }
}

/// The backward passes of the seeded cases.
pub fn seeded_backward() -> Result<Vec<Case>> {
    seeded()?.iter().filter_map(|case| case.random_backward().transpose()).collect()
}
