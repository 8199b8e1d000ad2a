//! A computation with static shapes, as a list of nodes in the order that they run. Importers make one with the
//! [`Builder`](builder::Builder).

#[cfg_attr(not(feature = "onnx"), allow(dead_code))]
pub(crate) mod builder;
mod channels_last;
#[cfg_attr(not(feature = "onnx"), allow(dead_code))]
mod check;
pub(crate) mod choice;
pub(crate) mod constant;
pub(crate) mod fusion;
pub(crate) mod memory;
mod passes;
pub(crate) mod precision;
mod recurrent;
mod reuse;
mod views;

use std::sync::Arc;

use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::precision::Precision;
use crate::op::layout::Layout;
use crate::op::{Cost, Op};
use check::Check;
use constant::{Constant, Store};

/// A tensor in a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct ValueInfo {
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    pub layout: Layout,
    pub constant: Option<Constant>,
    /// For a view: the value whose memory it lies in, and how many words into that.
    pub within: Option<(Value, usize)>,
    /// Whether it stays in f32 although its graph's precision is f16.
    pub is_precise: bool,
    /// Whether it is stored in f16. Its views still count their starts in elements.
    pub is_half: bool,
}

impl ValueInfo {
    /// The 32-bit words that it occupies, padding included.
    pub fn words(&self) -> usize {
        let bytes = if self.is_half { 2 } else { self.dtype.device_bytes() };
        self.layout.storage(&self.shape).iter().product::<usize>().saturating_mul(bytes).div_ceil(4)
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

/// A graph is valid by construction: adding a node checks its parameters, shapes and types.
#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub values: Vec<ValueInfo>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<Value>,
    /// Whether the inputs are frames, whose values are usually whole numbers from 0 to 255.
    pub takes_levels: bool,
    /// Whether the CPU leaves its images planar, because its joins and its own operators would need too many copies otherwise.
    pub keeps_planes: bool,
    /// Distinct values, each made by a node. If there are checks, the last has a word for each.
    pub outputs: Vec<Value>,
    /// What must hold for a run's results to count. See [`Graph::judge`].
    pub checks: Vec<Check>,
    /// What a device is asked to store its values in.
    pub precision: Precision,
    /// Whether most of its inputs and outputs stay on a GPU, so that the host needs no buffers for them.
    pub is_resident: bool,
    /// Values whose memory no other may use, so that it lasts from run to run.
    pub kept: Vec<Value>,
    /// In order. See [`Graph::is_reused`].
    reused_layers: Vec<usize>,
    /// Where its constants are kept.
    store: Store,
    /// The name that new nodes get.
    naming: Option<Arc<str>>,
}

impl Graph {
    /// The graph of one operator.
    pub fn single(op: Op, shapes: &[&[usize]]) -> Result<Self> {
        let mut graph = Self::default();
        let inputs: Vec<Value> = shapes.iter().map(|shape| graph.input(shape)).collect();
        graph.outputs = graph.node(op, &inputs)?;
        Ok(graph)
    }

    /// One of floats.
    pub fn input(&mut self, shape: &[usize]) -> Value {
        self.typed_input(shape, Dtype::F32)
    }

    pub fn typed_input(&mut self, shape: &[usize], dtype: Dtype) -> Value {
        let value = self.value(shape.to_vec(), dtype);
        self.inputs.push(value);
        value
    }

    /// The value of a constant. Asking twice gives the same one.
    pub fn constant(&mut self, shape: &[usize], dtype: Dtype, constant: Constant) -> Value {
        let same = |info: &ValueInfo| info.constant.as_ref().is_some_and(|other| other.name == constant.name);
        self.values.iter().position(same).map(Value).unwrap_or_else(|| {
            let value = self.value(shape.to_vec(), dtype);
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
        let (dtype, has_faults) = op.output_dtype(&self.dtypes(inputs))?;
        let faults = has_faults.then(|| (shapes[0].clone(), Dtype::I32));
        let outputs = shapes.into_iter().map(|shape| (shape, dtype)).chain(faults);
        let outputs: Vec<Value> = outputs.map(|(shape, dtype)| self.value(shape, dtype)).collect();
        self.push(op, inputs, &outputs);
        Ok(outputs)
    }

    /// Adds a node that has one output.
    pub fn apply(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.node(op, inputs)?[0])
    }

    /// The elements of `whole` from `start` on, in this shape.
    pub fn view(&mut self, whole: Value, start: usize, shape: &[usize]) -> Value {
        let view = self.value(shape.to_vec(), self.dtype(whole));
        assert!(self.dtype(whole).device_bytes() == 4 && start + self.words(view) <= self.words(whole));
        self.push(Op::View(start), &[whole], &[view]);
        view
    }

    fn push(&mut self, op: Op, inputs: &[Value], outputs: &[Value]) {
        self.nodes.push(Node {
            op,
            inputs: inputs.to_vec(),
            outputs: outputs.to_vec(),
            layer: 0,
            name: self.naming.clone(),
        });
    }

    fn value(&mut self, shape: Vec<usize>, dtype: Dtype) -> Value {
        self.values.push(ValueInfo {
            shape,
            dtype,
            layout: Layout::RowMajor,
            constant: None,
            within: None,
            is_precise: false,
            is_half: false,
        });
        Value(self.values.len() - 1)
    }

    pub fn dtype(&self, value: Value) -> Dtype {
        self.values[value.0].dtype
    }

    pub fn dtypes(&self, values: &[Value]) -> Vec<Dtype> {
        values.iter().map(|&value| self.dtype(value)).collect()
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
