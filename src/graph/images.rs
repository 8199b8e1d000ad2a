//! Short names for adding nodes, so that a model reads like its paper.

use std::ops::Range;

use super::{Graph, Value};
use crate::base::error::Result;
use crate::op::pointwise::{Activation, Function, Pointwise};
use crate::op::raft::Lookup;
use crate::op::resample::Resample2d;
use crate::op::resize::{Resize, ResizeMode};
use crate::op::{NORM_EPSILON, Op};

impl Graph {
    /// Adds a node that has one output.
    pub fn apply(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.node(op, inputs)?[0])
    }

    pub fn channels(&self, image: Value) -> usize {
        self.shape(image)[1]
    }

    /// Height and width.
    pub fn size(&self, image: Value) -> [usize; 2] {
        [self.shape(image)[2], self.shape(image)[3]]
    }

    pub fn pointwise(&mut self, function: Function, inputs: &[Value]) -> Result<Value> {
        self.apply(Op::Pointwise(Pointwise { function, activation: Activation::None }), inputs)
    }

    pub fn activate(&mut self, x: Value, activation: Activation) -> Result<Value> {
        self.apply(Op::Pointwise(Pointwise { function: Function::Copy, activation }), &[x])
    }

    pub fn scale(&mut self, x: Value, factor: f32) -> Result<Value> {
        self.pointwise(Function::Affine(factor, 0.0), &[x])
    }

    /// `channels` planes of `value`, with the batch and size of `like`, which must be finite.
    pub fn filled(&mut self, like: Value, channels: usize, value: f32) -> Result<Value> {
        let any = self.slice(like, 0..channels)?;
        self.pointwise(Function::Affine(0.0, value), &[any])
    }

    pub fn concat(&mut self, parts: &[Value]) -> Result<Value> {
        self.apply(Op::Concat, parts)
    }

    pub fn slice(&mut self, x: Value, channels: Range<usize>) -> Result<Value> {
        self.apply(Op::Slice { start: channels.start, end: channels.end }, &[x])
    }

    /// The channels in the opposite order.
    pub fn reverse(&mut self, x: Value) -> Result<Value> {
        let channels =
            (0..self.channels(x)).rev().map(|c| self.slice(x, c..c + 1)).collect::<Result<Vec<_>>>()?;
        self.concat(&channels)
    }

    pub fn resize(&mut self, x: Value, size: [usize; 2], mode: ResizeMode) -> Result<Value> {
        let moves = matches!(mode, ResizeMode::Window(corner) if corner != [0, 0]);
        if size == self.size(x) && !moves {
            Ok(x)
        } else {
            self.apply(Op::Resize(Resize { size, mode }), &[x])
        }
    }

    pub fn warp(&mut self, image: Value, flow: Value) -> Result<Value> {
        self.apply(Op::Resample2d(Resample2d::bilinear()), &[image, flow])
    }

    pub fn instance_norm(&mut self, x: Value) -> Result<Value> {
        let moments = self.node(Op::Moments(NORM_EPSILON), &[x])?;
        self.pointwise(Function::Normalise, &[x, moments[0], moments[1]])
    }

    /// An image and its successive halvings.
    pub fn pyramid(&mut self, image: Value, levels: usize) -> Result<Vec<Value>> {
        let mut pyramid = vec![image];
        for level in 1..levels {
            pyramid.push(self.apply(Op::MeanPool(2), &[pyramid[level - 1]])?);
        }
        Ok(pyramid)
    }

    /// RAFT's lookup in every level of a [`pyramid`](Self::pyramid).
    pub fn lookup(
        &mut self,
        first: Value,
        pyramid: &[Value],
        at: Value,
        radius: usize,
        relative: bool,
    ) -> Result<Value> {
        let window = |(level, &second)| {
            self.apply(Op::Lookup(Lookup { radius, level, relative }), &[first, second, at])
        };
        let windows = (0..).zip(pyramid).map(window).collect::<Result<Vec<_>>>()?;
        self.concat(&windows)
    }
}
