//! Reads a graph from results to their operands, and replaces nodes.

use std::collections::HashMap;

use super::walks::{self, Axes};
use crate::base::dtype::Dtype;
use crate::graph::{Graph, Node, Value};
use crate::op::Op;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;
use crate::op::tensor_ops::TensorOp;

/// Gives what is to compute a node's output instead.
pub(super) type Rule = fn(&mut Matcher<'_>, &Node) -> Option<(Op, Vec<Value>)>;

/// The nodes before the one that a [`Rule`] is asked about. It takes another shape of a value for that value.
pub(super) struct Matcher<'a> {
    pub graph: &'a mut Graph,
    producers: HashMap<Value, usize>,
    /// Other than those that only reshape it.
    readers: HashMap<Value, usize>,
}

impl Graph {
    /// The nodes that a replaced one was made of stay for as long as others read them.
    pub(super) fn rewrite(&mut self, rule: Rule) {
        let (mut reshaped, mut readers) = (HashMap::new(), HashMap::new());
        for node in &self.nodes {
            let sources: Vec<Value> =
                node.inputs.iter().map(|input| *reshaped.get(input).unwrap_or(input)).collect();
            if self.is_reshaping(node) {
                reshaped.insert(node.outputs[0], sources[0]);
            } else {
                sources.into_iter().for_each(|source| *readers.entry(source).or_default() += 1);
            }
        }
        self.outputs
            .iter()
            .for_each(|output| *readers.entry(*reshaped.get(output).unwrap_or(output)).or_default() += 1);
        let nodes = std::mem::take(&mut self.nodes);
        let mut matcher = Matcher { graph: self, producers: HashMap::new(), readers };
        for mut node in nodes {
            let first = matcher.graph.nodes.len();
            if let Some((op, inputs)) = rule(&mut matcher, &node) {
                // The name stays with the node that did the work.
                let is_heavy =
                    |made: &&Node| made.op.name() == op.name() || made.op == Op::TensorOp(TensorOp::MatMul);
                let name = node
                    .inputs
                    .iter()
                    .filter_map(|&input| matcher.producer(input))
                    .find(is_heavy)
                    .map(|made| made.name.clone());
                node = Node { op, inputs, name: name.unwrap_or(node.name), ..node };
                if matcher.graph.is_reshaping(&node) {
                    let (count, source) =
                        (matcher.readers.get(&node.outputs[0]).copied(), matcher.source(node.inputs[0]));
                    *matcher.readers.entry(source).or_default() += count.unwrap_or(0);
                }
            }
            matcher.graph.nodes.push(node);
            for (index, added) in matcher.graph.nodes.iter().enumerate().skip(first) {
                matcher.producers.extend(added.outputs.iter().map(|&output| (output, index)));
            }
        }
        self.prune();
    }

    pub(in crate::graph) fn is_reshaping(&self, node: &Node) -> bool {
        node.op == Op::View(0) && self.words(node.inputs[0]) == self.words(node.outputs[0])
    }
}

impl Matcher<'_> {
    /// The value of which this is another shape.
    pub fn source(&self, value: Value) -> Value {
        let node = self.producers.get(&value).map(|&index| &self.graph.nodes[index]);
        node.filter(|node| self.graph.is_reshaping(node)).map_or(value, |node| self.source(node.inputs[0]))
    }

    pub fn is_same(&self, a: Value, b: Value) -> bool {
        self.source(a) == self.source(b)
    }

    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers.get(&self.source(value)).map(|&index| &self.graph.nodes[index])
    }

    /// The same, if nothing but one node reads the value.
    pub fn sole_producer(&self, value: Value) -> Option<&Node> {
        self.producer(value).filter(|_| self.readers.get(&self.source(value)) == Some(&1))
    }

    /// The node that gives a value by this function alone.
    pub fn made_by(&self, value: Value, function: Function) -> Option<&Node> {
        self.producer(value).filter(|node| computes(node, function))
    }

    pub fn count(&self, value: Value) -> usize {
        self.graph.words(value)
    }

    /// A constant that is one float.
    pub fn scalar(&self, value: Value) -> Option<f32> {
        let info = &self.graph.values[self.source(value).0];
        Some(
            info.constant.as_ref().filter(|_| info.words() == 1 && info.dtype == Dtype::F32)?.load().ok()?[0],
        )
    }

    /// What a node scales and shifts by constants, with the scale and the shift.
    pub fn affine(&self, node: &Node) -> Option<(Value, f32, f32)> {
        let Op::Pointwise(Pointwise { function, activation: Function::Identity }) = node.op else {
            return None;
        };
        let first = node.inputs[0];
        let either = || either_way(node).find_map(|[x, constant]| Some((x, self.scalar(constant)?)));
        match function {
            Function::Affine(scale, shift) => Some((first, scale, shift)),
            Function::Divide => Some((first, self.scalar(node.inputs[1])?.recip(), 0.0)),
            Function::Multiply => either().map(|(x, scale)| (x, scale, 0.0)),
            Function::Add => either().map(|(x, shift)| (x, 1.0, shift)),
            _ => None,
        }
    }

    /// What a pointwise node's operand is repeated from, if that has one element for each of the result's rows of this length.
    pub fn per_row(&self, node: &Node, operand: Value, length: usize) -> Option<Value> {
        self.repeated(node, operand, [(self.count(node.outputs[0]) / length, 1), (length, 0)])
    }

    /// The same for each of its columns.
    pub fn per_column(&self, node: &Node, operand: Value, length: usize) -> Option<Value> {
        self.repeated(node, operand, [(self.count(node.outputs[0]) / length, 0), (length, 1)])
    }

    fn repeated(&self, node: &Node, operand: Value, wanted: [(usize, isize); 2]) -> Option<Value> {
        let count = wanted.iter().filter(|(_, step)| *step > 0).map(|(length, _)| length).product::<usize>();
        let fits = |value: Value, axes: &Axes| {
            self.count(value) == count && walks::merged(axes) == walks::merged(&wanted)
        };
        let own = self.broadcast(node, operand);
        if fits(operand, &own) {
            return Some(operand);
        }
        // The builder repeats an operand in memory if its runs are short.
        let copy = self.producer(operand)?;
        let Op::TensorOp(TensorOp::Strided(walk)) = copy.op else { return None };
        fits(copy.inputs[0], &walks::compose((walk.start, &walk.axes), 0, &own)?.1.concat())
            .then_some(copy.inputs[0])
    }

    /// The walk through a pointwise node's operand that its result takes.
    pub fn broadcast(&self, node: &Node, operand: Value) -> Axes {
        walks::broadcast(self.graph.shape(operand), self.graph.shape(node.outputs[0]))
    }

    /// A value in the shape of a node's output.
    pub fn shaped_like(&mut self, value: Value, node: &Node) -> Option<Value> {
        let shape = self.graph.shape(node.outputs[0]).to_vec();
        match self.graph.shape(value) == shape {
            true => Some(value),
            false => {
                (self.count(value) == self.count(node.outputs[0])).then(|| self.graph.view(value, 0, &shape))
            }
        }
    }
}

pub(super) fn computes(node: &Node, function: Function) -> bool {
    node.op == Op::Pointwise(Pointwise::of(function)) || node.op == Op::TensorOp(TensorOp::Typed(function))
}

/// Both orders of the operands of a sum or a product.
pub(super) fn either_way(node: &Node) -> impl Iterator<Item = [Value; 2]> + use<> {
    <[Value; 2]>::try_from(&node.inputs[..]).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
}

/// Whether a constant from a file is this number, rounded to an `f32` once or twice.
pub(super) fn is_near(value: f32, wanted: f32) -> bool {
    (value - wanted).abs() <= 2.0 * f32::EPSILON * wanted.abs()
}
