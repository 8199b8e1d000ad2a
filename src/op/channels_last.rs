//! Layers on images of shape `[N, H, W, C]`. No importer makes them: `graph::channels_last` does, for the CPU.

use super::conv::{Conv, Gemm};
use super::deform::DeformConv;
use super::function::Function;
use super::taps::Taps;
use super::{Op, check};
use crate::base::error::Result;

/// A depthwise convolution with more has no kernel here.
pub(crate) const MOST_DEPTHWISE_TAPS: usize = 121;

/// Each takes the inputs of its planar form. Only the image, a residual, the parts of a join and the output have their channels last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChannelsLast {
    /// It is not transposed, and has no gate.
    Conv(Conv),
    /// With an activation.
    DeformConv(DeformConv, Function),
    Taps(Taps),
    /// Along the channels.
    Concat,
}

/// Whether each channel has one kernel of its own, and there are enough to fill any vector.
pub(crate) fn is_depthwise(gemm: &Gemm) -> bool {
    (gemm.group_channels, gemm.group_outputs) == (1, 1)
        && gemm.op.groups >= 16
        && gemm.taps() <= MOST_DEPTHWISE_TAPS
}

impl ChannelsLast {
    pub(crate) fn planar_op(self) -> Op {
        match self {
            Self::Conv(op) => Op::Conv(op),
            Self::DeformConv(op, _) => Op::DeformConv(op),
            Self::Taps(op) => Op::Taps(op),
            Self::Concat => Op::Concat(1),
        }
    }

    pub(crate) fn has_channels_last(self, input: usize) -> bool {
        input == 0 || matches!((self, input), (Self::Conv(_), 3) | (Self::Concat, _))
    }

    /// The shapes of the planar form's inputs.
    pub(crate) fn planar(self, inputs: &[&[usize]]) -> Vec<Vec<usize>> {
        let planar = |(input, shape): (usize, &&[usize])| match **shape {
            [n, h, w, c] if self.has_channels_last(input) => vec![n, c, h, w],
            _ => shape.to_vec(),
        };
        inputs.iter().enumerate().map(planar).collect()
    }

    /// Asks something of the planar form, with the shapes of its inputs.
    pub(super) fn as_planar<T>(self, inputs: &[&[usize]], ask: impl FnOnce(Op, &[&[usize]]) -> T) -> T {
        ask(self.planar_op(), &self.planar(inputs).iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    pub(super) fn output_shape(self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let [n, c, h, w] =
            check::image("output", &self.as_planar(inputs, |op, inputs| op.output_shapes(inputs))?[0])?;
        Ok(vec![n, h, w, c])
    }
}
