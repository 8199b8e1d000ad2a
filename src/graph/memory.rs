//! Which values may share a buffer.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use super::{Graph, Value};

/// Values assigned to buffers. Two values share one only if no node, and nothing between two nodes,
/// needs both; so a node's outputs share a buffer with its inputs only as views of one value.
#[derive(Debug)]
pub(crate) struct Buffers {
    /// The length of each buffer, in 32-bit words.
    pub words: Vec<usize>,
    of_value: Vec<Option<usize>>,
}

impl Buffers {
    /// Plans every value in use, except constants, views, and those for which `external` holds.
    pub fn plan(graph: &Graph, external: impl Fn(Value) -> bool) -> Self {
        let mut values: Vec<(Value, RangeInclusive<usize>)> = lifetimes(graph)
            .into_iter()
            .enumerate()
            .filter_map(|(index, life)| Some((Value(index), life?)))
            .filter(|(value, _)| !external(*value) && graph.values[value.0].constant.is_none())
            .collect();
        // Largest first, so that a buffer never has to grow.
        values.sort_by_key(|(value, _)| Reverse(graph.words(*value)));

        let mut plan = Self { words: Vec::new(), of_value: vec![None; graph.values.len()] };
        let mut tenants: Vec<Vec<RangeInclusive<usize>>> = Vec::new();
        for (value, life) in values {
            let apart =
                |other: &RangeInclusive<usize>| other.end() < life.start() || life.end() < other.start();
            let buffer = tenants.iter().rposition(|lives| lives.iter().all(apart)).unwrap_or_else(|| {
                tenants.push(Vec::new());
                plan.words.push(graph.words(value));
                tenants.len() - 1
            });
            tenants[buffer].push(life);
            plan.of_value[value.0] = Some(buffer);
        }
        plan
    }

    /// The buffer that holds `value`, if it was planned.
    pub fn of(&self, value: Value) -> Option<usize> {
        self.of_value[value.0]
    }
}

/// For each value, the first and last node during which it must stay intact.
fn lifetimes(graph: &Graph) -> Vec<Option<RangeInclusive<usize>>> {
    let mut lives: Vec<Option<RangeInclusive<usize>>> = vec![None; graph.values.len()];
    let mut touch = |value: &Value, time: usize| {
        let (value, _) = graph.root(*value);
        let first = lives[value.0].as_ref().map_or(time, |life| *life.start());
        lives[value.0] = Some(first..=time);
    };
    graph.inputs.iter().chain(&graph.kept).for_each(|value| touch(value, 0));
    for (time, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().chain(&node.outputs).for_each(|value| touch(value, time));
    }
    graph.outputs.iter().chain(&graph.kept).for_each(|value| touch(value, graph.nodes.len()));
    lives
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Op;

    #[test]
    fn a_chain_alternates_between_two_buffers() {
        let mut graph = Graph::default();
        let mut value = graph.input(&[1, 3, 4, 4]);
        for _ in 0..6 {
            value = graph.node(Op::ChannelNorm, &[value]).unwrap()[0];
        }
        graph.outputs = vec![value];
        let buffers = Buffers::plan(&graph, |_| false);
        assert_eq!(buffers.words, [48, 16]);
        for node in &graph.nodes {
            assert_ne!(buffers.of(node.inputs[0]), buffers.of(node.outputs[0]));
        }
    }
}
