//! Strided copies that follow each other.

use super::matcher::Matcher;
use super::walks::{compose, merged, of};
use crate::graph::{Node, Value};
use crate::op::Op;
use crate::op::tensor_ops::{Strided, TensorOp};

/// A copy of a copy reads what that reads. If the two cancel, it is a view.
pub(super) fn merge(m: &mut Matcher<'_>, node: &Node) -> Option<(Op, Vec<Value>)> {
    let Op::TensorOp(TensorOp::Strided(Strided { start, axes })) = node.op else { return None };
    let earlier = m.producer(node.inputs[0])?;
    let (first, inner) = of(earlier, m.count(node.inputs[0]))?;
    let (start, axes) = compose((first, &inner), start, &axes)?;
    let op = match merged(&axes.concat())[..] {
        [] | [(_, 1)] => Op::View(start),
        ref axes => Op::TensorOp(TensorOp::Strided(Strided::new(start, axes)?)),
    };
    // Otherwise the earlier copy stays, and may be quicker to read.
    let gains = matches!(op, Op::View(_)) || m.sole_producer(node.inputs[0]).is_some();
    gains.then(|| (op, earlier.inputs.clone()))
}
