//! A deformable convolution whose channels are last, with the activation that follows it.

use super::matcher::Matcher;
use crate::graph::{Node, Value};
use crate::op::Op;
use crate::op::channels_last::ChannelsLast;
use crate::op::function::Function::Identity;
use crate::op::pointwise::Pointwise;

pub(super) fn find(m: &mut Matcher<'_>, node: &Node) -> Option<(Op, Vec<Value>)> {
    let Op::Pointwise(Pointwise { function: Identity, activation }) = node.op else { return None };
    let layer = m.sole_producer(node.inputs[0])?.clone();
    let Op::ChannelsLast(ChannelsLast::DeformConv(op, Identity)) = layer.op else { return None };
    let fused =
        m.graph.apply(Op::ChannelsLast(ChannelsLast::DeformConv(op, activation)), &layer.inputs).ok()?;
    m.graph.nodes.last_mut()?.name = layer.name;
    Some((Op::View(0), vec![fused]))
}
