//! The operators: their parameters, validation, output shapes and cost. No arithmetic happens here.

mod check;
pub(crate) mod correlation;
pub(crate) mod deform;
pub(crate) mod grid_sample;
pub(crate) mod layout;
pub(crate) mod resample;
pub(crate) mod stage;

use crate::error::Result;
use correlation::{Correlation, SpatialCorrelation};
use deform::{DeformConv, DeformSample};
use grid_sample::GridSample;
use layout::Layout;
use resample::Resample2d;
use stage::Stage;

/// Everything a graph node can do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// `(input1, input2)`
    Correlation(Correlation),
    /// `(input1, input2)`
    SpatialCorrelation(SpatialCorrelation),
    /// `(input, flow)`
    Resample2d(Resample2d),
    /// `(input)`
    ChannelNorm,
    /// `(input, offset, [mask])`
    DeformSample(DeformSample),
    /// `(input, offset, [mask], weight, [bias])`
    DeformConv(DeformConv),
    /// `(input, grid)`
    GridSample(GridSample),
    /// A part of the built-in estimator.
    Stage(Stage),
    /// `(input)`: the same values in another layout. Only the layout pass inserts it.
    Repack(Layout),
}

/// The work in one node: what sizes submissions and decides whether a transfer pays.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Floating-point operations.
    pub flops: f64,
    /// Bytes moved if each operand is touched once.
    pub bytes: f64,
}

impl Cost {
    /// Both as one number, in FLOPs. Most devices do about ten in the time that they move a byte.
    pub(crate) fn work(self) -> f64 {
        self.flops + 10.0 * self.bytes
    }
}

impl Op {
    /// The name used in messages, reports and the folders of stored cases.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Correlation(_) => "correlation",
            Self::SpatialCorrelation(_) => "spatial_correlation",
            Self::Resample2d(_) => "resample2d",
            Self::ChannelNorm => "channelnorm",
            Self::DeformSample(_) => "deform_sample",
            Self::DeformConv(_) => "deform_conv",
            Self::GridSample(_) => "grid_sample",
            Self::Stage(stage) => stage.name(),
            Self::Repack(_) => "repack",
        }
    }

    /// Checks the parameters and the input shapes, and gives the shape of each output.
    pub(crate) fn output_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        let shapes = self.unchecked_output_shapes(inputs).and_then(|shapes| {
            shapes.iter().try_for_each(|shape| check::output(shape))?;
            Ok(shapes)
        });
        shapes.map_err(|error| error.within(self.name()))
    }

    fn unchecked_output_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![match self {
            Self::Correlation(op) => op.output_shape(check::arity(inputs)?)?,
            Self::SpatialCorrelation(op) => op.output_shape(check::arity(inputs)?)?,
            Self::Resample2d(_) => resample::output_shape(check::arity(inputs)?)?,
            Self::ChannelNorm => {
                let [input] = check::arity(inputs)?;
                let [n, _, h, w] = check::image("input", input)?;
                vec![n, 1, h, w]
            }
            Self::DeformSample(op) => op.output_shape(inputs)?,
            Self::DeformConv(op) => op.output_shape(inputs)?,
            Self::GridSample(_) => grid_sample::output_shape(check::arity(inputs)?)?,
            Self::Stage(stage) => stage.output_shape(inputs)?,
            Self::Repack(_) => check::arity::<1>(inputs)?[0].to_vec(),
        }])
    }

    /// The cost for shapes that [`Op::output_shapes`] has accepted.
    pub(crate) fn cost(&self, inputs: &[&[usize]], outputs: &[&[usize]]) -> Cost {
        /// Four multiply-adds.
        const BILINEAR: f64 = 8.0;
        let count = |shape: &[usize]| shape.iter().product::<usize>() as f64;
        let flops_per_output = match self {
            Self::Correlation(op) => 2.0 * inputs[0][1] as f64 * op.window_area(),
            Self::SpatialCorrelation(op) => 2.0 * inputs[0][1] as f64 * op.window_area(),
            Self::ChannelNorm => 2.0 * inputs[0][1] as f64,
            Self::Resample2d(_) | Self::DeformSample(_) => BILINEAR,
            Self::GridSample(op) => 2.0 * op.mode.taps() as f64,
            Self::DeformConv(op) => 2.0 * count(&inputs[op.weight_index()][1..]),
            Self::Stage(stage) => stage.flops(inputs[0][1]) as f64 / outputs[0][1] as f64,
            Self::Repack(_) => 0.0,
        };
        Cost {
            flops: flops_per_output * count(outputs[0]),
            bytes: 4.0 * inputs.iter().chain(outputs).map(|shape| count(shape)).sum::<f64>(),
        }
    }
}
