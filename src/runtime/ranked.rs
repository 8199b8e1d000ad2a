//! Comparing outputs whose order a `TopK` has decided. Rounding may swap two elements whose scores are nearly equal.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::graph::Graph;
use crate::op::Op;
use crate::op::tensor_ops::TensorOp;

/// A graph's outputs, with the values of each that follows from a `TopK` in rising order.
pub(super) fn without_order<'a>(graph: &Graph, outputs: &'a [impl AsRef<[f32]>]) -> Vec<Cow<'a, [f32]>> {
    let (mut ranked, root) = (HashSet::new(), |&value| graph.root(value).0);
    for node in &graph.nodes {
        let ranks = matches!(node.op, Op::TensorOp(TensorOp::TopK(_)));
        if ranks || node.inputs.iter().map(root).any(|input| ranked.contains(&input)) {
            ranked.extend(node.outputs.iter().map(root));
        }
    }
    let mut outputs: Vec<Cow<'_, [f32]>> = outputs.iter().map(|words| words.as_ref().into()).collect();
    for (value, words) in graph.outputs.iter().map(root).zip(&mut outputs) {
        if ranked.contains(&value) {
            // A NaN's sign differs between devices, and a negative integer's bits are a NaN.
            words.to_mut().sort_unstable_by(|a, b| match (a.is_nan(), b.is_nan()) {
                (false, false) => a.total_cmp(b),
                (first, second) => (first, a.to_bits()).cmp(&(second, b.to_bits())),
            });
        }
    }
    outputs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::top_k::TopK;

    #[test]
    fn only_what_follows_a_top_k_loses_its_order() {
        let mut graph = Graph::default();
        let x = graph.input(&[1, 3]);
        let places = graph.apply(Op::TensorOp(TensorOp::TopK(TopK { k: 3, largest: true })), &[x]).unwrap();
        graph.outputs = vec![graph.view(x, 0, &[3]), graph.view(places, 0, &[3])];
        let words = |all: [u32; 3]| all.map(f32::from_bits);
        let outputs = [[2.0, 1.0, 2.0], words([2, 0, 1])];
        assert_eq!(without_order(&graph, &outputs), [&outputs[0][..], &words([0, 1, 2])]);
    }
}
