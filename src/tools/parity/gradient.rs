//! Cases of the backward passes.

use std::sync::LazyLock;

use super::seeded::seeded;
use crate::base::error::{ErrorKind, Result};
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::graph::Graph;
use crate::op::Op;
use crate::op::named::SCHEMAS;
use crate::op::schema::Schema;
use crate::runtime::case::Case;

/// What each schema's backward pass is listed as.
static NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| SCHEMAS.iter().map(|schema| format!("{}_backward", schema.name)).collect());

impl Case {
    /// The backward pass of one operator's case, judged by the reference, if it has one. `gradient` gives an output's,
    /// from its name and shape.
    pub(super) fn backward(
        &self,
        mut gradient: impl FnMut(&str, &[usize]) -> Result<Tensor>,
    ) -> Result<Option<Self>> {
        let node = &self.graph.nodes[0];
        let is_own =
            |(schema, _): &(&Schema, _)| schema.name == node.op.name() && node.inputs == self.graph.inputs;
        let Some((schema, op)) = SCHEMAS.iter().zip(&*NAMES).find(is_own) else { return Ok(None) };
        let mut inputs = self.inputs.clone();
        for (name, output) in schema.outputs.iter().zip(&self.expected) {
            inputs.push(gradient(name, output.shape())?);
        }
        let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
        let graph = match Graph::backward(node.op, &shapes, &schema.differentiable(self.inputs.len())) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
            graph => graph?,
        };
        let case = Self::of_graph(&self.name, graph, inputs)?;
        // Even the nearest pixel's gradient is a sum.
        Ok(Some(Self { op, tolerance: self.tolerance.max(case.tolerance), ..case }))
    }

    /// The same with a random gradient.
    pub fn random_backward(&self) -> Result<Option<Self>> {
        let mut random = Random::named(&self.name);
        self.backward(|_, shape| Ok(random.tensor(shape, 1.0)))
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
