//! An operator's backward pass as a graph.

use super::Graph;
use super::builder::{Builder, Term};
use crate::base::error::{Error, Result};
use crate::op::Op;
use crate::op::deform::{Convolution, DeformConv};
use crate::op::gradient::{Correlating, Gradient, Sampler};
use crate::op::tensor_ops::Reduction::Sum;

/// Inputs by their index, each with its gradient.
type Gradients = Vec<(usize, Term)>;

impl Graph {
    /// `shapes` are those of the operator's inputs, and then of its outputs. The outputs are the gradients of the inputs
    /// that are `wanted`, in order. Each has its input's elements, though perhaps not its shape.
    pub fn backward(op: Op, shapes: &[&[usize]], wanted: &[usize]) -> Result<Self> {
        let mut b = Builder::default();
        let inputs: Vec<Term> = shapes.iter().map(|shape| b.input(shape)).collect();
        let inputs: &[&Term] = &inputs.iter().collect::<Vec<_>>();
        let all = match op {
            Op::Correlation(op) => correlated(&mut b, Correlating::FlowNet(op), inputs)?,
            Op::SpatialCorrelation(op) => correlated(&mut b, Correlating::Spatial(op), inputs)?,
            Op::ChannelNorm => vec![(0, b.apply(Op::Gradient(Gradient::ChannelNorm), inputs)?)],
            Op::Resample2d(op) => sampled(&mut b, Sampler::Resample(op), inputs)?,
            Op::GridSample(op) => sampled(&mut b, Sampler::Grid(op), inputs)?,
            Op::RoiAlign(op) => sampled(&mut b, Sampler::Roi(op), inputs)?,
            Op::DeformAttention => sampled(&mut b, Sampler::Attention, inputs)?,
            Op::DeformSample(op) => sampled(&mut b, Sampler::Deform(op), inputs)?,
            Op::DeformConv(op) => convolved(&mut b, op, inputs)?,
            _ => Vec::new(),
        };
        let find = |&index: &usize| {
            let found = all.iter().find(|(input, _)| *input == index).map(|(_, gradient)| gradient);
            found
                .ok_or_else(|| Error::unsupported(format!("{} has no gradient for input {index}", op.name())))
        };
        b.finish(&wanted.iter().map(find).collect::<Result<Vec<_>>>()?)
    }
}

fn correlated(b: &mut Builder, op: Correlating, inputs: &[&Term]) -> Result<Gradients> {
    let gradient =
        |index| Ok((index, b.apply(Op::Gradient(Gradient::Correlation { op, second: index == 1 }), inputs)?));
    (0..2).map(gradient).collect()
}

fn sampled(b: &mut Builder, sampler: Sampler, inputs: &[&Term]) -> Result<Gradients> {
    let mut all = vec![(0, b.apply(Op::Gradient(Gradient::Image(sampler)), inputs)?)];
    if let moving @ [_, ..] = sampler.moving_inputs() {
        all.extend(
            moving.iter().copied().zip(b.results(Op::Gradient(Gradient::Positions(sampler)), inputs)?),
        );
    }
    Ok(all)
}

/// The output is `weight * columns` for each image and group, which leaves two matrix products and the sampling.
fn convolved(b: &mut Builder, op: DeformConv, inputs: &[&Term]) -> Result<Gradients> {
    const TURNED: [usize; 4] = [0, 1, 3, 2];
    let (at, shapes) = (op.weight_index(), inputs.iter().map(|input| &input.shape[..]).collect::<Vec<_>>());
    let Convolution { sampling, groups, group_channels, group_outputs: outputs, .. } = op.geometry(&shapes);
    let (batch, depth, pixels) = (sampling.batch, group_channels * sampling.taps(), sampling.out_pixels());
    let given = inputs[inputs.len() - 1].reshaped([batch, groups, outputs, pixels])?;

    let weight = b.transpose(&inputs[at].reshaped([1, groups, outputs, depth])?, &TURNED)?;
    let of_columns = b.matmul(&weight, &given)?.reshaped([
        batch,
        groups * depth,
        sampling.out_height,
        sampling.out_width,
    ])?;
    let mut all = sampled(b, Sampler::Deform(sampling.op), &[&inputs[..at], &[&of_columns]].concat())?;

    let columns =
        b.apply(Op::DeformSample(sampling.op), &inputs[..at])?.reshaped([batch, groups, depth, pixels])?;
    let each = b.transpose(&given, &TURNED).and_then(|turned| b.matmul(&columns, &turned))?;
    all.push((at, b.reduce(&each, &[0], Sum).and_then(|sum| b.transpose(&sum, &TURNED))?));
    if op.biased {
        all.push((at + 1, b.reduce(&given, &[0, 3], Sum)?));
    }
    Ok(all)
}
