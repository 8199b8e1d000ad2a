//! The nodes of a backward pass. Each takes an operator's inputs, and then the gradient of its output.

use super::Op;
use super::correlation::{Correlation, Geometry, SpatialCorrelation};
use super::deform::DeformSample;
use super::grid_sample::GridSample;
use super::resample::Resample2d;
use super::roi_align::{Pooling, RoiAlign};
use crate::base::error::{Error, Result};

/// Keeps the gradient of a zero vector's norm at 0, as in the original.
pub(crate) const NORM_FLOOR: f32 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gradient {
    /// Of the first input, or of the second.
    Correlation {
        op: Correlating,
        second: bool,
    },
    ChannelNorm,
    /// Of what is sampled.
    Image(Sampler),
    /// Of where it is sampled and, as a second output, of the mask or the attention weights if there are any.
    Positions(Sampler),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Correlating {
    FlowNet(Correlation),
    Spatial(SpatialCorrelation),
}

/// An operator whose outputs are sums of weighted pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sampler {
    Resample(Resample2d),
    Grid(GridSample),
    Deform(DeformSample),
    Roi(RoiAlign),
    Attention,
}

impl Correlating {
    /// From the node's inputs.
    pub(crate) fn geometry(self, inputs: &[&[usize]]) -> Geometry {
        match self {
            Self::FlowNet(op) => op.geometry(inputs[0], inputs[2]),
            Self::Spatial(op) => op.geometry(inputs[0], inputs[2]),
        }
    }
}

impl Sampler {
    /// Which inputs have the positions, and the gains.
    pub(crate) fn moving_inputs(self) -> &'static [usize] {
        match self {
            Self::Deform(DeformSample { masked: true, .. }) => &[1, 2],
            Self::Attention => &[2, 3],
            Self::Roi(_) => &[],
            _ => &[1],
        }
    }
}

impl Gradient {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Correlation { .. } => "correlation_gradient",
            Self::ChannelNorm => "channelnorm_gradient",
            Self::Image(_) => "image_gradient",
            Self::Positions(_) => "position_gradient",
        }
    }

    fn forward(self) -> Op {
        match self {
            Self::Correlation { op: Correlating::FlowNet(op), .. } => Op::Correlation(op),
            Self::Correlation { op: Correlating::Spatial(op), .. } => Op::SpatialCorrelation(op),
            Self::ChannelNorm => Op::ChannelNorm,
            Self::Image(sampler) | Self::Positions(sampler) => match sampler {
                Sampler::Resample(op) => Op::Resample2d(op),
                Sampler::Grid(op) => Op::GridSample(op),
                Sampler::Deform(op) => Op::DeformSample(op),
                Sampler::Roi(op) => Op::RoiAlign(op),
                Sampler::Attention => Op::DeformAttention,
            },
        }
    }

    pub(super) fn output_shapes(self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        let (given, inputs) = inputs.split_last().ok_or_else(|| Error::invalid("it has no inputs"))?;
        let output = self.forward().output_shapes(inputs)?.swap_remove(0);
        if *given != output {
            return Err(Error::invalid(format!(
                "grad_output needs shape {output:?}, but has shape {given:?}"
            )));
        }
        let of: &[usize] = match self {
            Self::Image(Sampler::Roi(RoiAlign { mode: Pooling::Max, .. })) => {
                return Err(Error::unsupported("RoIAlign has a gradient only with the mode `avg`"));
            }
            Self::Correlation { second: true, .. } => &[1],
            Self::Positions(sampler) => sampler.moving_inputs(),
            _ => &[0],
        };
        Ok(of.iter().map(|&index| inputs[index].to_vec()).collect())
    }

    /// As many as the operator's own.
    pub(super) fn flops(self, inputs: &[&[usize]]) -> f64 {
        let (inputs, output) = inputs.split_at(inputs.len() - 1);
        self.forward().cost(inputs, output).flops
    }
}
