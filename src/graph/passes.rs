//! Rewrites that leave a graph's results unchanged.

use std::collections::{HashMap, HashSet};

use super::{Graph, Node, Value};
use crate::base::dtype::Dtype;
use crate::base::precision::Precision;
use crate::op::Op;
use crate::op::function::Function;
use crate::op::layout::Layout;
use crate::op::pointwise::Pointwise;

impl Graph {
    /// The graph as backends run it: pruned, fused, and with no copy for joins and views.
    pub fn optimised(&self) -> Self {
        self.optimised_by(|_| ())
    }

    /// The same for the CPU.
    pub fn optimised_with_channels_last(&self) -> Self {
        self.optimised_by(|graph| {
            if cfg!(feature = "onnx") && !graph.keeps_planes {
                graph.move_channels_last();
            }
        })
    }

    fn optimised_by(&self, pass: impl FnOnce(&mut Self)) -> Self {
        let mut graph = self.clone();
        graph.prune();
        graph.fuse();
        graph.rewrite_recurrent_cells();
        graph.prune();
        pass(&mut graph);
        let skipped = graph.keep_features();
        if graph.precision == Precision::F16 {
            graph.mark_precise();
        }
        graph.make_views();
        // The last nodes are the copies into the kept values, which every run makes.
        graph.reused_layers = (0..graph.nodes.len() - graph.kept.len())
            .filter(|&layer| skipped.contains(&graph.nodes[layer].outputs[0]))
            .collect();
        graph.nodes.iter_mut().enumerate().for_each(|(layer, node)| node.layer = layer);
        graph
    }

    /// Drops the nodes that no output depends on.
    pub(super) fn prune(&mut self) {
        let mut needed = vec![false; self.values.len()];
        self.outputs.iter().for_each(|value| needed[value.0] = true);
        self.nodes.reverse();
        self.nodes.retain(|node| {
            let keep = node.outputs.iter().any(|value| needed[value.0]);
            node.inputs.iter().for_each(|value| needed[value.0] |= keep);
            keep
        });
        self.nodes.reverse();
    }

    /// Drops each node that repeats an earlier one. A flow network that is built for both directions then encodes each frame once.
    pub fn merge_repeats(&mut self) {
        let (mut earlier, mut readers) = (HashMap::new(), HashMap::<Vec<Value>, Vec<usize>>::new());
        for mut node in std::mem::take(&mut self.nodes) {
            node.inputs.iter_mut().for_each(|input| *input = *earlier.get(input).unwrap_or(input));
            let mut operands = node.inputs.clone();
            if node.op == Op::Pointwise(Pointwise::of(Function::Add)) {
                operands.sort_unstable_by_key(|value| value.0);
            }
            let others = readers.entry(operands).or_default();
            let is_same = |other: &&Node| {
                other.op == node.op && self.shapes(&other.outputs) == self.shapes(&node.outputs)
            };
            match others.iter().map(|&index| &self.nodes[index]).find(is_same) {
                Some(other) if !node.outputs.iter().any(|output| self.outputs.contains(output)) => {
                    earlier.extend(node.outputs.into_iter().zip(other.outputs.clone()))
                }
                _ => {
                    others.push(self.nodes.len());
                    self.nodes.push(node);
                }
            }
        }
    }

    /// Also drops the inputs that no output depends on, and gives the former numbers of the others.
    #[cfg_attr(not(feature = "onnx"), allow(dead_code))]
    pub fn drop_unused(&mut self) -> Vec<usize> {
        self.prune();
        let read: HashSet<Value> = self.nodes.iter().flat_map(|node| node.inputs.iter().copied()).collect();
        let taken = (0..self.inputs.len()).filter(|&index| read.contains(&self.inputs[index])).collect();
        self.inputs.retain(|input| read.contains(input));
        taken
    }

    /// If it [takes levels](Graph::takes_levels), gives each input a second one, of bytes, and starts with the nodes that
    /// widen those into the first. It returns how many it added.
    pub fn add_byte_inputs(&mut self) -> usize {
        let count = if self.takes_levels { self.inputs.len() } else { 0 };
        for index in 0..count {
            let floats = self.inputs[index];
            let bytes = self.typed_input(&[self.words(floats).div_ceil(4)], Dtype::I32);
            self.nodes.insert(
                index,
                Node { op: Op::Widen, inputs: vec![bytes], outputs: vec![floats], layer: 0, name: None },
            );
        }
        count
    }

    /// Adds an output of one word, which the first node sets to 0 and any later one may change.
    pub fn add_flag(&mut self) -> Value {
        let (zero, flag) = (self.zeros(1), self.value(vec![1], Dtype::F32));
        self.push(Op::Pointwise(Pointwise::of(Function::Identity)), &[zero], &[flag]);
        self.nodes.rotate_right(1);
        self.outputs.push(flag);
        self.kept.push(flag);
        flag
    }

    /// Gives each node its inputs in the layouts that `wanted` names, as `(input index, layout)`.
    /// A value is repacked once for each layout, just before its first use.
    pub fn with_layouts(&self, wanted: impl Fn(&Node) -> Vec<(usize, Layout)>) -> Self {
        let mut graph = Self { nodes: Vec::new(), ..self.clone() };
        let mut repacked: Vec<((Value, Layout, bool), Value)> = Vec::new();
        for node in &self.nodes {
            let mut inputs = node.inputs.clone();
            for (index, layout) in wanted(node) {
                let source = inputs[index];
                // What a skipped layer repacks serves no other layer.
                let is_constant = self.values[source.0].constant.is_some();
                let wanted = (source, layout, self.is_reused(node.layer) && !is_constant);
                let known = repacked.iter().find(|(key, _)| *key == wanted).map(|&(_, value)| value);
                inputs[index] = known.unwrap_or_else(|| {
                    let value = graph.value(self.shape(source).to_vec(), self.dtype(source));
                    graph.values[value.0].layout = layout;
                    graph.values[value.0].is_precise = self.values[source.0].is_precise;
                    match layout {
                        Layout::Packed(_) | Layout::Filter(_) if is_constant => {
                            graph.values[value.0].constant = self.values[source.0].constant.clone()
                        }
                        _ => graph.nodes.push(Node {
                            op: Op::Repack(layout),
                            inputs: vec![source],
                            outputs: vec![value],
                            ..node.clone()
                        }),
                    }
                    repacked.push((wanted, value));
                    value
                });
            }
            graph.nodes.push(Node { inputs, ..node.clone() });
        }
        graph
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::layout::Blocks;

    fn two_norms() -> Graph {
        let mut graph = Graph::single(Op::ChannelNorm, &[&[1, 3, 2, 2]]).unwrap();
        graph.node(Op::ChannelNorm, &[graph.inputs[0]]).unwrap();
        graph
    }

    #[test]
    fn pruning_keeps_only_what_the_outputs_need() {
        let mut graph = two_norms();
        graph.prune();
        assert_eq!(graph.nodes.len(), 1);
        assert_eq!(graph.nodes[0].outputs, graph.outputs);
    }

    #[test]
    fn two_readers_share_one_repacking() {
        let layout = Layout::Channels(Blocks { segment: 3, lanes: 4 });
        let graph = two_norms().with_layouts(|_| vec![(0, layout)]);
        let ops: Vec<Op> = graph.nodes.iter().map(|node| node.op).collect();
        assert_eq!(ops, [Op::Repack(layout), Op::ChannelNorm, Op::ChannelNorm]);
        assert_eq!(graph.words(graph.nodes[2].inputs[0]), 16);
    }
}
