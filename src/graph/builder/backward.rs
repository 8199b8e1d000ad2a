//! An operator's backward pass as a graph.

use super::{Builder, Term};
use crate::base::error::{Error, Result};
use crate::graph::Graph;
use crate::op::Op;
use crate::op::deform::{Convolution, DeformConv};
use crate::op::gradient::{Correlating, Gradient, Sampler};
use crate::op::tensor_ops::Reduction::Sum;
use crate::op::weight_gradient::WeightGradient;

/// Inputs by their index, each with its gradient.
type Gradients = Vec<(usize, Term)>;

impl Graph {
    /// `shapes` are those of the operator's inputs, and then of its outputs. The outputs are the gradients of the inputs
    /// that are `wanted`, in order. Each has its input's elements, though perhaps not its shape.
    pub fn backward(op: Op, shapes: &[&[usize]], wanted: &[usize]) -> Result<Self> {
        let mut b = Builder::default();
        let inputs: Vec<Term> = shapes.iter().map(|shape| b.input(shape)).collect();
        let found = b.gradients(op, &inputs.iter().collect::<Vec<_>>(), wanted)?;
        b.finish(&found.iter().collect::<Vec<_>>())
    }
}

impl Builder {
    /// As [`WeightGradient`], in as many parts as pay, which it adds up.
    pub fn weight_gradient(&mut self, op: WeightGradient, input: &Term, given: &Term) -> Result<Term> {
        /// The least pixels of a part, and the most words of all parts.
        const PIXELS: usize = 2048;
        const WORDS: usize = 1 << 20;
        let whole = Op::WeightGradient(op).output_shapes(&[&input.shape, &given.shape])?.swap_remove(0);
        let lines = given.shape[0] * given.shape[2];
        let wanted = (lines * given.shape[3] / PIXELS).min(WORDS / (whole[1] * whole[2])).max(1);
        // Whole rows of Winograd's tiles, where the lines allow.
        let parts = lines.div_ceil(lines.div_ceil(wanted).next_multiple_of(12));
        let each = self.apply(Op::WeightGradient(WeightGradient { parts, ..op }), &[input, given])?;
        let shape = [whole[1], input.shape[1] / op.groups, op.kernel[0], op.kernel[1]];
        self.reduce(&each, &[0], Sum)?.reshaped(shape)
    }

    /// As [`Graph::backward`].
    pub(super) fn gradients(&mut self, op: Op, inputs: &[&Term], wanted: &[usize]) -> Result<Vec<Term>> {
        let b = self;
        let all = match op {
            Op::Correlation(op) => correlated(b, Correlating::FlowNet(op), inputs)?,
            Op::SpatialCorrelation(op) => correlated(b, Correlating::Spatial(op), inputs)?,
            Op::ChannelNorm => vec![(0, b.apply(Op::Gradient(Gradient::ChannelNorm), inputs)?)],
            Op::Resample2d(op) => sampled(b, Sampler::Resample(op), inputs)?,
            Op::GridSample(op) => sampled(b, Sampler::Grid(op), inputs)?,
            Op::RoiAlign(op) => sampled(b, Sampler::Roi(op), inputs)?,
            Op::DeformAttention => sampled(b, Sampler::Attention, inputs)?,
            Op::DeformSample(op) => sampled(b, Sampler::Deform(op), inputs)?,
            Op::DeformConv(op) => convolved(b, op, inputs)?,
            Op::Sepconv(None) => each(b, (0..3).map(|of| Op::Sepconv(Some(of))), inputs)?,
            Op::StereoLookup(radius, None) => {
                each(b, (0..2).map(|of| Op::StereoLookup(radius, Some(of))), inputs)?
            }
            Op::Upfirdn2d(op) => {
                let (kernel, op) =
                    (inputs[1], op.transposed([0, 1, 2].map(|index| &inputs[index].shape[..])));
                let reversed = b
                    .walk(kernel, kernel.count() - 1, &[(kernel.count(), -1)])?
                    .reshaped(&kernel.shape[..])?;
                vec![(0, b.apply(Op::Upfirdn2d(op), &[inputs[2], &reversed])?)]
            }
            Op::Composite(op) => b.composite_gradients(op, inputs)?,
            _ => Vec::new(),
        };
        let find = |&index: &usize| {
            let found = all.iter().find(|(input, _)| *input == index).map(|(_, gradient)| gradient.clone());
            found
                .ok_or_else(|| Error::unsupported(format!("{} has no gradient for input {index}", op.name())))
        };
        wanted.iter().map(find).collect()
    }
}

/// From a node for each input.
fn each(b: &mut Builder, nodes: impl Iterator<Item = Op>, inputs: &[&Term]) -> Result<Gradients> {
    nodes.enumerate().map(|(index, node)| Ok((index, b.apply(node, inputs)?))).collect()
}

fn correlated(b: &mut Builder, op: Correlating, inputs: &[&Term]) -> Result<Gradients> {
    each(
        b,
        [false, true].into_iter().map(|second| Op::Gradient(Gradient::Correlation { op, second })),
        inputs,
    )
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
