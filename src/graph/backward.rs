//! An operator's backward pass as a graph.

use super::{Graph, Value};
use crate::base::error::{Error, Result};
use crate::op::Op;
use crate::op::deform::{Convolution, DeformConv};
use crate::op::gradient::{Correlating, Gradient, Sampler};
use crate::op::pointwise::Function;
use crate::op::tensor_ops::{AXES, Reduction, Strided, TensorOp};

/// Inputs by their index, each with its gradient.
type Gradients = Vec<(usize, Value)>;

impl Graph {
    /// `shapes` are those of the operator's inputs, and then of its output. The outputs are the gradients of the inputs
    /// that are `wanted`, in order. Each has its input's elements, though perhaps not its shape.
    pub fn backward(op: Op, shapes: &[&[usize]], wanted: &[usize]) -> Result<Self> {
        let mut graph = Self::default();
        let inputs: Vec<Value> = shapes.iter().map(|shape| graph.input(shape)).collect();
        let all = match op {
            Op::Correlation(op) => graph.correlated(Correlating::FlowNet(op), &inputs)?,
            Op::SpatialCorrelation(op) => graph.correlated(Correlating::Spatial(op), &inputs)?,
            Op::ChannelNorm => vec![(0, graph.apply(Op::Gradient(Gradient::ChannelNorm), &inputs)?)],
            Op::Resample2d(op) => graph.sampled(Sampler::Resample(op), &inputs)?,
            Op::GridSample(op) => graph.sampled(Sampler::Grid(op), &inputs)?,
            Op::RoiAlign(op) => graph.sampled(Sampler::Roi(op), &inputs)?,
            Op::DeformAttention => graph.sampled(Sampler::Attention, &inputs)?,
            Op::DeformConv(op) => graph.convolved(op, &inputs)?,
            _ => Vec::new(),
        };
        let find = |&index: &usize| {
            let found = all.iter().find(|(input, _)| *input == index).map(|&(_, value)| value);
            found
                .ok_or_else(|| Error::unsupported(format!("{} has no gradient for input {index}", op.name())))
        };
        for index in wanted {
            // Each output needs a node that writes it.
            let value = find(index)?;
            let own = if graph.outputs.contains(&value) {
                graph.pointwise(Function::Copy, &[value])?
            } else {
                value
            };
            graph.outputs.push(own);
        }
        Ok(graph)
    }

    fn correlated(&mut self, op: Correlating, inputs: &[Value]) -> Result<Gradients> {
        let gradient = |index| {
            Ok((index, self.apply(Op::Gradient(Gradient::Correlation { op, second: index == 1 }), inputs)?))
        };
        (0..2).map(gradient).collect()
    }

    fn sampled(&mut self, sampler: Sampler, inputs: &[Value]) -> Result<Gradients> {
        let mut all = vec![(0, self.apply(Op::Gradient(Gradient::Image(sampler)), inputs)?)];
        if let moving @ [_, ..] = sampler.moving_inputs() {
            all.extend(
                moving.iter().copied().zip(self.node(Op::Gradient(Gradient::Positions(sampler)), inputs)?),
            );
        }
        Ok(all)
    }

    /// The output is `weight * columns` for each image and group, which leaves two matrix products and the sampling.
    fn convolved(&mut self, op: DeformConv, inputs: &[Value]) -> Result<Gradients> {
        let at = op.weight_index();
        let Convolution { sampling, groups, group_channels, group_outputs: outputs, .. } =
            op.geometry(&self.shapes(inputs));
        let (batch, depth, pixels) =
            (sampling.batch, group_channels * sampling.taps(), sampling.out_pixels());
        let given = self.shaped(inputs[inputs.len() - 1], [batch * groups, 1, outputs, pixels])?;

        let copies = if groups == 1 { 1 } else { batch };
        let walk = [(copies, 0), (groups, outputs * depth), (depth, 1), (outputs, depth)];
        let weight =
            self.walked(inputs[at], [groups * outputs, depth], walk, [copies * groups, 1, depth, outputs])?;
        let of_columns = self.apply(Op::TensorOp(TensorOp::MatMul), &[weight, given])?;
        let of_columns =
            self.shaped(of_columns, [batch, groups * depth, sampling.out_height, sampling.out_width])?;
        let mut all = self.sampled(Sampler::Deform(sampling.op), &[&inputs[..at], &[of_columns]].concat())?;

        let columns = self.apply(Op::DeformSample(sampling.op), &inputs[..at])?;
        let columns = self.shaped(columns, [batch * groups, 1, depth, pixels])?;
        let walk = [(1, 0), (batch * groups, outputs * pixels), (pixels, 1), (outputs, pixels)];
        let turned = self.walked(
            given,
            [batch * groups * outputs, pixels],
            walk,
            [batch * groups, 1, pixels, outputs],
        )?;
        let each = self.apply(Op::TensorOp(TensorOp::MatMul), &[columns, turned])?;
        let walk =
            [(groups, depth * outputs), (outputs, 1), (batch, groups * depth * outputs), (depth, outputs)];
        let each =
            self.walked(each, [batch * groups * depth, outputs], walk, [1, groups * outputs, batch, depth])?;
        all.push((at, self.summed(each, [groups * outputs, batch, depth])?));
        if op.biased {
            let planes = self.summed(given, [batch * groups * outputs, pixels, 1])?;
            all.push((at + 1, self.summed(planes, [1, batch, groups * outputs])?));
        }
        Ok(all)
    }

    fn shaped(&mut self, value: Value, shape: [usize; 4]) -> Result<Value> {
        self.apply(Op::Reshape(shape), &[value])
    }

    /// Along the middle axis.
    fn summed(&mut self, value: Value, [outer, length, inner]: [usize; 3]) -> Result<Value> {
        let value = self.shaped(value, [1, outer, length, inner])?;
        self.apply(Op::TensorOp(TensorOp::Reduce(Reduction::Sum)), &[value])
    }

    /// A [`Strided`] copy of a value that has `from` as its rows and columns.
    fn walked(
        &mut self,
        value: Value,
        from: [usize; 2],
        walk: [(usize, usize); 4],
        to: [usize; 4],
    ) -> Result<Value> {
        let mut axes = [(1, 0); AXES];
        axes[AXES - 4..].copy_from_slice(&walk.map(|(length, step)| (length, step as isize)));
        // Any rows and columns will do that are within the limit on a side.
        let [a, b, c, d] = walk.map(|(length, _)| length);
        let size = [a * b * c.min(d), c.max(d)];
        let value = self.shaped(value, [1, 1, from[0], from[1]])?;
        let copy = self.apply(Op::TensorOp(TensorOp::Strided(Strided { start: 0, axes, size })), &[value])?;
        self.shaped(copy, to)
    }
}
