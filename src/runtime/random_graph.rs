//! Graphs with random operands.

use super::case::Case;
use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::graph::constant::Store;
use crate::graph::{Graph, Value};
use crate::op::Op;
use crate::op::conv::Conv;

/// A graph under construction, with random inputs and constants.
pub(crate) struct RandomGraph<'a> {
    pub g: Graph,
    pub inputs: Vec<Tensor>,
    random: &'a mut Random,
    store: Store,
}

impl<'a> RandomGraph<'a> {
    pub fn new(random: &'a mut Random) -> Self {
        Self { g: Graph::default(), inputs: Vec::new(), random, store: Store::default() }
    }

    pub fn input(&mut self, shape: impl AsRef<[usize]>, reach: f32) -> Value {
        self.inputs.push(self.random.motion(shape.as_ref(), reach));
        self.g.input(shape.as_ref())
    }

    pub fn constant(&mut self, shape: &[usize], reach: f32) -> Value {
        let values = self.random.tensor(shape, reach).into_vec();
        self.g
            .constant(shape, self.store.constant(self.g.values.len().to_string(), move || Ok(values.clone())))
    }

    pub fn conv(&mut self, x: Value, op: Conv, outputs: usize, [h, w]: [usize; 2]) -> Result<Value> {
        let c = self.g.channels(x);
        let shape =
            if op.transposed { [c, outputs / op.groups, h, w] } else { [outputs, c / op.groups, h, w] };
        // Sums near 1, where activations bend.
        let reach = 3.0 / ((c / op.groups * h * w) as f32).sqrt();
        let (weight, bias) = (self.constant(&shape, reach), self.constant(&[outputs], 1.0));
        self.g.apply(Op::Conv(op), &[x, weight, bias])
    }

    pub fn case(mut self, name: &str, outputs: &[Value]) -> Result<Case> {
        self.g.outputs = outputs.to_vec();
        Case::of_graph(name, self.g, self.inputs)
    }
}
