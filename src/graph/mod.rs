//! A computation with static shapes, as a list of nodes in the order that they run.

mod backward;
pub(crate) mod choice;
pub(crate) mod constant;
mod fuse;
mod images;
pub(crate) mod memory;
mod passes;
mod views;

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::op::layout::Layout;
use crate::op::{Cost, Op};
use constant::Constant;

/// A tensor in a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct ValueInfo {
    pub shape: Vec<usize>,
    pub layout: Layout,
    pub constant: Option<Constant>,
    /// For a view: the value whose memory it lies in, and how many words into that.
    pub within: Option<(Value, usize)>,
}

impl ValueInfo {
    /// The 32-bit words that it occupies, padding included.
    pub fn words(&self) -> usize {
        self.layout.storage(&self.shape).iter().product()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// The node of the [optimised](Graph::optimised) graph that it is, or that a backend made it for.
    pub layer: usize,
    /// In the file that it came from.
    pub name: Option<Arc<str>>,
}

/// A graph is valid by construction: adding a node checks its parameters and shapes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub values: Vec<ValueInfo>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<Value>,
    /// Distinct values, each made by a node.
    pub outputs: Vec<Value>,
}

impl Graph {
    /// The graph of one operator.
    pub fn single(op: Op, shapes: &[&[usize]]) -> Result<Self> {
        let mut graph = Self::default();
        let inputs: Vec<Value> = shapes.iter().map(|shape| graph.input(shape)).collect();
        graph.outputs = graph.node(op, &inputs)?;
        Ok(graph)
    }

    pub fn input(&mut self, shape: &[usize]) -> Value {
        let value = self.value(shape.to_vec(), Layout::RowMajor);
        self.inputs.push(value);
        value
    }

    /// The value of a constant. Asking twice gives the same one.
    pub fn constant(&mut self, shape: &[usize], constant: Constant) -> Value {
        let same = |info: &ValueInfo| info.constant.as_ref().is_some_and(|other| other.name == constant.name);
        self.values.iter().position(same).map(Value).unwrap_or_else(|| {
            let value = self.value(shape.to_vec(), Layout::RowMajor);
            self.values[value.0].constant = Some(constant);
            value
        })
    }

    /// The constants that some node reads.
    pub fn constants(&self) -> Vec<Value> {
        let read = self.nodes.iter().flat_map(|node| &node.inputs).map(|&value| self.root(value).0);
        let mut constants: Vec<Value> =
            read.filter(|value| self.values[value.0].constant.is_some()).collect();
        constants.sort_unstable_by_key(|value| value.0);
        constants.dedup();
        constants
    }

    /// Adds a node and gives its outputs.
    pub fn node(&mut self, op: Op, inputs: &[Value]) -> Result<Vec<Value>> {
        let shapes = op.output_shapes(&self.shapes(inputs))?;
        if matches!(op, Op::Conv(_)) && self.values[inputs[1].0].constant.is_none() {
            return Err(Error::unsupported("a convolution's weight must be a constant"));
        }
        let outputs: Vec<Value> =
            shapes.into_iter().map(|shape| self.value(shape, Layout::RowMajor)).collect();
        self.nodes.push(Node { op, inputs: inputs.to_vec(), outputs: outputs.clone(), layer: 0, name: None });
        Ok(outputs)
    }

    fn value(&mut self, shape: Vec<usize>, layout: Layout) -> Value {
        self.values.push(ValueInfo { shape, layout, constant: None, within: None });
        Value(self.values.len() - 1)
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        &self.values[value.0].shape
    }

    pub fn shapes(&self, values: &[Value]) -> Vec<&[usize]> {
        values.iter().map(|&value| self.shape(value)).collect()
    }

    /// See [`Layout::storage`].
    pub fn storage(&self, value: Value) -> [usize; 4] {
        self.values[value.0].layout.storage(self.shape(value))
    }

    pub fn words(&self, value: Value) -> usize {
        self.values[value.0].words()
    }

    pub fn cost(&self, node: &Node) -> Cost {
        node.op.cost(&self.shapes(&node.inputs), &self.shapes(&node.outputs))
    }

    pub fn total_cost(&self) -> Cost {
        let add = |a: Cost, b: Cost| Cost { flops: a.flops + b.flops, bytes: a.bytes + b.bytes };
        self.nodes.iter().map(|node| self.cost(node)).fold(Cost::default(), add)
    }
}
