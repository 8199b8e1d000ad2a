//! Graphs with random operands.

use super::case::Case;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::base::values::Values;
use crate::graph::builder::{Builder, Term};
use crate::op::Op;
use crate::op::conv::Conv;
use crate::op::function::Function;

/// A graph under construction, with random inputs and constants.
pub(crate) struct RandomGraph<'a> {
    pub b: Builder,
    pub inputs: Vec<Tensor>,
    /// Whether convolutions get their weights and biases in each run.
    pub has_weights_as_inputs: bool,
    random: &'a mut Random,
}

impl<'a> RandomGraph<'a> {
    pub fn new(random: &'a mut Random) -> Self {
        Self { b: Builder::default(), inputs: Vec::new(), has_weights_as_inputs: false, random }
    }

    pub fn input(&mut self, shape: impl AsRef<[usize]>, reach: f32) -> Term {
        self.inputs.push(self.random.motion(shape.as_ref(), reach));
        self.b.input(shape.as_ref())
    }

    /// Its only inputs: two frames of 8 bits.
    pub fn frames(&mut self, size @ [height, width]: [usize; 2]) -> [Term; 2] {
        let mut level = |_| (127.5 * (1.0 + self.random.signed())).round();
        let frames = [(); 2].map(|()| Tensor::from_fn([1, 3, height, width], &mut level));
        self.inputs.extend(frames);
        self.b.frames(size)
    }

    /// An input that holds one box.
    pub fn boxes(&mut self, roi: &[f32; 5]) -> Term {
        self.inputs.push(Tensor::from_fn([1, 5], |index| roi[index]));
        self.b.input(&[1, 5])
    }

    pub fn weight(&mut self, shape: &[usize], reach: f32) -> Term {
        let values = self.random.tensor(shape, reach);
        if !self.has_weights_as_inputs {
            return Term::known(shape, Dtype::F32, Values::Real(values.into_vec().into()));
        }
        self.inputs.push(values);
        self.b.input(shape)
    }

    pub fn conv(&mut self, x: &Term, op: Conv, outputs: usize, [h, w]: [usize; 2]) -> Result<Term> {
        let c = x.channels();
        let shape =
            if op.transposed { [c, outputs / op.groups, h, w] } else { [outputs, c / op.groups, h, w] };
        // Sums near 1, where activations bend.
        let reach = 3.0 / ((c / op.groups * h * w) as f32).sqrt();
        let (weight, bias) = (self.weight(&shape, reach), self.weight(&[outputs], 1.0));
        self.b.apply(Op::Conv(op), &[x, &weight, &bias])
    }

    pub fn case(self, name: &str, outputs: &[&Term]) -> Result<Case> {
        Case::of_graph(name, self.b.finish(outputs)?, self.inputs)
    }
}

impl Case {
    /// The difference of two frames of 8 bits, which a GPU gets as bytes.
    pub(crate) fn of_frames(name: &str, random: &mut Random, size: [usize; 2]) -> Result<Self> {
        let mut d = RandomGraph::new(random);
        let frames = d.frames(size);
        let difference = d.b.map(Function::Subtract, &frames.each_ref())?;
        Ok(Self { op: Op::Widen.name(), ..d.case(name, &[&difference])? })
    }
}
