//! Which values of a graph may be stored in f16.
//!
//! At 1000, f16 has steps of half a pixel, and it takes 1e-8 for zero. So positions and divisors stay in f32, as do the graph's
//! outputs and all that any of these is computed from, back to the nearest long sum, in which rounding averages out.

use super::{Graph, Node, Value};
use crate::base::dtype::Dtype;
use crate::op::Op;
use crate::op::conv_pass::ConvPass;
use crate::op::function::Function;
use crate::op::fused::Fused;
use crate::op::tensor_ops::TensorOp;

/// A sum of fewer products is geometry, such as an affine map or the upsampling of flow.
pub(crate) const LONG_SUM: usize = 32;

impl Graph {
    /// Sets [`ValueInfo::is_precise`](super::ValueInfo::is_precise), while joins and views are still nodes.
    pub(super) fn mark_precise(&mut self) {
        let mut is_precise = vec![false; self.values.len()];
        self.outputs.iter().for_each(|output| is_precise[output.0] = true);
        for node in self.nodes.iter().rev() {
            let gives_precise = node.outputs.iter().any(|output| is_precise[output.0]);
            for (index, input) in node.inputs.iter().enumerate() {
                is_precise[input.0] |= self.takes_precise(node, index, gives_precise);
            }
        }
        // Statistics, what follows from them alone, and the squares that are summed for them would overflow. What they come from
        // would not.
        let mut is_statistic = vec![false; self.values.len()];
        for node in &self.nodes {
            let is_reduction = matches!(node.op, Op::TensorOp(TensorOp::Reduce(..)));
            let follows = |input: &Value| is_statistic[input.0] || self.values[input.0].constant.is_some();
            let is_derived =
                matches!(node.op, Op::Pointwise(_) | Op::View(_) | Op::TensorOp(TensorOp::Strided(_)))
                    && node.inputs.iter().all(follows)
                    && node.inputs.iter().any(|input| is_statistic[input.0]);
            for output in &node.outputs {
                is_statistic[output.0] = is_reduction || is_derived || matches!(node.op, Op::Moments(_));
                is_precise[output.0] |= is_statistic[output.0] || !has_half_kernel(node.op);
            }
            is_precise[node.inputs[0].0] |= is_reduction;
        }
        self.values.iter_mut().zip(is_precise).for_each(|(info, is_precise)| info.is_precise = is_precise);
    }

    fn takes_precise(&self, node: &Node, input: usize, gives_precise: bool) -> bool {
        let is_long = || self.cost(node).flops >= (2 * LONG_SUM * self.words(node.outputs[0])) as f64;
        match (node.op, input) {
            (
                Op::Resample2d(_)
                | Op::GridSample(_)
                | Op::DeformSample(_)
                | Op::DeformConv(_)
                | Op::RoiAlign(_),
                1,
            )
            | (Op::Taps(_) | Op::DeformAttention, 1 | 2)
            | (Op::Lookup(_), 2) => true,
            // Scores and masks go into an exponential.
            (Op::Fused(Fused::Softmax(..)), _) | (Op::Fused(Fused::Attention(_)), 3..) => true,
            (Op::Fused(Fused::Attention(op)), 0 | 1) => (op.depth as usize) < LONG_SUM,
            (Op::Fused(Fused::Attention(op)), _) => gives_precise && (op.keys as usize) < LONG_SUM,
            (Op::Conv(_) | Op::TensorOp(TensorOp::MatMul) | Op::Fused(Fused::Linear(_)), 0 | 1) => {
                gives_precise && !is_long()
            }
            (Op::Correlation(_) | Op::SpatialCorrelation(_) | Op::DeformConv(_) | Op::Lookup(_), _)
            | (Op::ConvexUpsample(_), 1) => false,
            (Op::Pointwise(op), _) if is_sensitive(op.function, input) || is_sensitive(op.activation, 0) => {
                true
            }
            (op, _) => gives_precise || !has_half_kernel(op),
        }
    }

    /// A planned graph, with [`ValueInfo::is_half`](super::ValueInfo::is_half) set on each value that owns its memory and may be
    /// in f16. Those that would have more than `most_words` stay as they are, since parts of them are copied by whole words.
    pub fn with_halves(&self, most_words: usize) -> Self {
        let mut is_half: Vec<_> = self.values.iter().map(|info| info.constant.is_none()).collect();
        let mut singles: Vec<Value> = self.inputs.iter().chain(&self.outputs).copied().collect();
        for node in &self.nodes {
            let weights = match node.op {
                Op::Conv(_) => &node.inputs[1..2],
                Op::DeformConv(op) => &node.inputs[op.weight_index()..][..1],
                Op::TensorOp(TensorOp::MatMul) | Op::Fused(Fused::Linear(_)) => &node.inputs[..2],
                _ => &[],
            };
            weights.iter().for_each(|&weight| is_half[self.root(weight).0.0] = true);
            singles.extend(matches!(node.op, Op::ConvPass(ConvPass::Sum(..))).then_some(node.inputs[0]));
        }
        singles.extend((0..self.values.len()).filter(|&index| self.values[index].is_precise).map(Value));
        singles.into_iter().for_each(|value| is_half[self.root(value).0.0] = false);
        let mut graph = self.clone();
        for (info, is_half) in graph.values.iter_mut().zip(is_half) {
            let fits = info.words().div_ceil(2) <= most_words;
            info.is_half = is_half && fits && info.dtype == Dtype::F32 && info.within.is_none();
        }
        graph
    }
}

/// Whether rounding this operand, or losing it below f16's range, can change the result by far more.
fn is_sensitive(function: Function, operand: usize) -> bool {
    use Function::*;
    match function {
        Divide => operand == 1,
        Expm1 | Log1p => true,
        Sqrt | Log | Exp | Power | Sin | Cos | Remainder | Floor | Round | Sign | AtLeast(_) => true,
        _ => false,
    }
}

/// The others compare, convert, choose or sample, where rounding would change more than the last digits.
fn has_half_kernel(op: Op) -> bool {
    !matches!(
        op,
        Op::TensorOp(TensorOp::Typed(_) | TensorOp::Convert(_) | TensorOp::Scatter(_) | TensorOp::TopK(_))
            | Op::Builtin(_)
            | Op::Probe(_)
            | Op::Sepconv(_)
            | Op::StereoLookup(..)
            | Op::Upfirdn2d(_)
            | Op::Bins(_)
            | Op::Gradient(_)
            | Op::WeightGradient(_)
    )
}
