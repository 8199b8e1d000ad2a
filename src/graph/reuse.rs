//! Lets each frame of a video be encoded once.
//!
//! A flow network puts both frames through the same layers, and one pair's second frame is the next pair's first. So a run ends
//! by copying the second frame's features over the first's. If the next run starts from that frame, it skips the layers that
//! would compute them again.

use std::collections::{HashMap, HashSet};

use super::{Graph, Value};
use crate::op::Op;
use crate::op::channels_last::ChannelsLast;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;

impl Graph {
    /// Adds the copies, and gives the results of the nodes that can then be skipped.
    pub(super) fn keep_features(&mut self) -> HashSet<Value> {
        let twins = self.twins();
        let mut needed: HashSet<Value> = self.outputs.iter().copied().collect();
        let (mut skipped, mut kept) = (HashSet::new(), Vec::new());
        for node in self.nodes.iter().rev() {
            let output = node.outputs[0];
            let is_feature = matches!(node.op, Op::Conv(_) | Op::ChannelsLast(ChannelsLast::Conv(_)))
                && !self.outputs.contains(&output);
            match twins.get(&output).filter(|_| is_feature) {
                _ if !node.outputs.iter().any(|output| needed.contains(output)) => {}
                Some(&twin) => kept.push([twin, output]),
                None => {
                    needed.extend(&node.inputs);
                    continue;
                }
            }
            skipped.insert(output);
        }
        for [from, to] in kept {
            self.push(Op::Pointwise(Pointwise::of(Function::Identity)), &[from], &[to]);
            self.kept.push(to);
        }
        skipped
    }

    /// For what follows from the first frame alone, the value that follows from the second in the same way.
    fn twins(&self) -> HashMap<Value, Value> {
        let (true, &[first, second]) = (self.takes_levels, &self.inputs[..]) else { return HashMap::new() };
        let mut readers: HashMap<&[Value], Vec<_>> = HashMap::new();
        self.nodes.iter().for_each(|node| readers.entry(&node.inputs).or_default().push(node));
        let mut twins = HashMap::from([(first, second)]);
        for node in &self.nodes {
            let is_constant = |value: &Value| self.values[self.root(*value).0.0].constant.is_some();
            let twin = |value: &Value| twins.get(value).copied().or(is_constant(value).then_some(*value));
            let inputs: Option<Vec<_>> = node.inputs.iter().map(twin).collect();
            let others = inputs.and_then(|inputs| readers.get(&inputs[..]));
            let other = others.into_iter().flatten().find(|other| {
                other.op == node.op && self.shapes(&other.outputs) == self.shapes(&node.outputs)
            });
            twins.extend(
                other.into_iter().flat_map(|other| node.outputs.iter().copied().zip(other.outputs.clone())),
            );
        }
        twins.retain(|value, twin| value != twin);
        twins
    }

    /// Whether a run that continues a video skips this layer of an optimised graph.
    pub fn is_reused(&self, layer: usize) -> bool {
        self.reused_layers.binary_search(&layer).is_ok()
    }
}
