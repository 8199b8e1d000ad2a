//! The operators: their parameters, validation, output shapes and cost. Nothing runs here.

pub(crate) mod attention;
pub(crate) mod bins;
pub(crate) mod builtin;
pub(crate) mod channel_norm;
pub(crate) mod channels_last;
pub(crate) mod check;
pub(crate) mod composite;
pub(crate) mod conv;
pub(crate) mod conv_pass;
pub(crate) mod convert;
pub(crate) mod correlation;
pub(crate) mod dcn;
pub(crate) mod deform;
pub(crate) mod function;
pub(crate) mod fused;
pub(crate) mod gradient;
pub(crate) mod grid_sample;
pub(crate) mod layout;
pub(crate) mod named;
pub(crate) mod packing;
pub(crate) mod parameter;
pub(crate) mod pointwise;
pub(crate) mod probe;
pub(crate) mod raft;
pub(crate) mod resample;
pub(crate) mod roi_align;
pub(crate) mod roi_pool;
pub(crate) mod samples;
pub(crate) mod schema;
pub(crate) mod sepconv;
pub(crate) mod softsplat;
pub(crate) mod spread;
pub(crate) mod stereo;
pub(crate) mod taps;
pub(crate) mod tensor_ops;
pub(crate) mod top_k;
pub(crate) mod upfirdn;
pub(crate) mod weight_gradient;
pub(crate) mod winograd;
pub(crate) mod winograd_line;

use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use bins::Bins;
use builtin::BuiltinStage;
use channels_last::ChannelsLast;
use composite::Composite;
use conv::{Conv, Gate};
use conv_pass::ConvPass;
use correlation::{Correlation, SpatialCorrelation};
use deform::{DeformConv, DeformSample};
use fused::Fused;
use gradient::Gradient;
use grid_sample::GridSample;
use layout::Layout;
use pointwise::Pointwise;
use probe::Probe;
use raft::Lookup;
use resample::Resample2d;
use roi_align::RoiAlign;
use spread::Spread;
use taps::Taps;
use tensor_ops::TensorOp;
use upfirdn::Upfirdn2d;
use weight_gradient::WeightGradient;

/// Added to a variance before its root is taken, as PyTorch's norms do by default.
pub(crate) const NORM_EPSILON: f32 = 1e-5;

/// The input whose gradient a node gives, in place of its operator's output. It then also takes that output's gradient, last.
pub type GradientOf = Option<usize>;

/// Everything a graph node can do. Those that list no inputs here have a [schema](schema::Schema), which does.
#[allow(missing_docs, reason = "the schemas have them")]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Correlation(Correlation),
    SpatialCorrelation(SpatialCorrelation),
    Resample2d(Resample2d),
    ChannelNorm,
    DeformSample(DeformSample),
    DeformConv(DeformConv),
    GridSample(GridSample),
    /// `(input, weight, bias, ...)`, with a residual or a gate's operands last.
    Conv(Conv),
    /// `(a, [b], [c])`
    Pointwise(Pointwise),
    /// `(input, rows, columns)`
    Taps(Taps),
    /// `(input [N, C, ...])`: each plane's mean, and the inverse root of its variance plus this.
    Moments(f32),
    RoiAlign(RoiAlign),
    /// See `op::attention`.
    DeformAttention,
    Sepconv(GradientOf),
    /// With this radius.
    StereoLookup(usize, GradientOf),
    Upfirdn2d(Upfirdn2d),
    /// No backend sees it.
    Composite(Composite),
    /// A part of deformable RoI pooling.
    Bins(Bins),
    /// A strided copy, a reduction, a matrix product or the like.
    TensorOp(TensorOp),
    /// A layer of a transformer.
    Fused(Fused),
    /// Only the CPU sees it.
    ChannelsLast(ChannelsLast),
    Lookup(Lookup),
    /// `(input)`: so many levels of it, one after another in a single row.
    Pyramid(usize),
    /// `(flow, mask)`: RAFT's upsampling by this factor.
    ConvexUpsample(usize),
    /// `(part, ...)`, joined along this axis. No backend sees it: see `graph::views`.
    Concat(usize),
    /// `(input)`: its elements from this one on, in the output's shape. No backend sees it either.
    View(usize),
    /// A part of the built-in estimator.
    Builtin(BuiltinStage),
    /// `(input)`: the same values in another layout. Only the layout pass inserts it.
    Repack(Layout),
    /// `(words)`: their bytes as floats. Only a GPU's planner inserts it.
    Widen,
    /// One of several dispatches that compute a convolution. Only `planner::rewrite` inserts it.
    ConvPass(ConvPass),
    /// `(input)`
    Probe(Probe),
    /// A part of a backward pass.
    Gradient(Gradient),
    /// `(input, given)`
    WeightGradient(WeightGradient),
    /// One of the dispatches that compute a sampled image's gradient. Only a GPU's planner inserts it.
    Spread(Spread),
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
    /// FlowNet2, PWC-Net and RAFT use none of these, so an app without the `onnx` feature need not carry their kernels.
    #[inline(always)]
    pub(crate) fn is_left_out(&self) -> bool {
        !cfg!(feature = "onnx")
            && matches!(
                self,
                Self::TensorOp(_)
                    | Self::Fused(_)
                    | Self::ChannelsLast(_)
                    | Self::Gradient(_)
                    | Self::WeightGradient(_)
                    | Self::Spread(_)
                    | Self::Sepconv(_)
                    | Self::StereoLookup(..)
                    | Self::Upfirdn2d(_)
                    | Self::Composite(_)
                    | Self::Bins(_)
            )
    }

    /// The name used in messages, reports and the folders of stored cases.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Correlation(_) => correlation::FLOWNET.name,
            Self::SpatialCorrelation(_) => correlation::SPATIAL.name,
            Self::Resample2d(_) => resample::SCHEMA.name,
            Self::ChannelNorm => channel_norm::SCHEMA.name,
            Self::DeformSample(_) => deform::SAMPLE.name,
            Self::DeformConv(_) => deform::CONVOLUTION.name,
            Self::GridSample(_) => grid_sample::SCHEMA.name,
            Self::Conv(Conv { gate: Some(Gate::Reset), .. }) => "conv_reset",
            Self::Conv(Conv { gate: Some(Gate::Update), .. }) => "conv_update",
            Self::Conv(Conv { transposed: false, .. }) => "conv",
            Self::Conv(_) => "conv_transpose",
            Self::Pointwise(_) => "pointwise",
            Self::Taps(_) => "taps",
            Self::Moments(_) => "moments",
            Self::RoiAlign(_) => roi_align::SCHEMA.name,
            Self::DeformAttention => attention::SCHEMA.name,
            Self::Sepconv(None) => sepconv::SCHEMA.name,
            Self::Sepconv(_) => "sepconv_gradient",
            Self::StereoLookup(_, None) => stereo::SCHEMA.name,
            Self::StereoLookup(..) => "stereo_lookup_gradient",
            Self::Upfirdn2d(_) => upfirdn::SCHEMA.name,
            Self::Composite(op) => op.name(),
            Self::Bins(Bins { pass: bins::Pass::Means, .. }) => "bins",
            Self::Bins(_) => "bins_gradient",
            Self::TensorOp(op) => op.name(),
            Self::Fused(op) => op.name(),
            Self::ChannelsLast(op) => op.planar_op().name(),
            Self::Lookup(_) => raft::LOOKUP.name,
            Self::Pyramid(_) => "pyramid",
            Self::ConvexUpsample(_) => raft::UPSAMPLE.name,
            Self::Concat(_) => "concat",
            Self::View(_) => "view",
            Self::Builtin(stage) => stage.name(),
            Self::Repack(_) => "repack",
            Self::Widen => "widen",
            Self::ConvPass(part) => part.name(),
            Self::Probe(_) => "probe",
            Self::Gradient(op) => op.name(),
            Self::WeightGradient(_) => "weight_gradient",
            Self::Spread(_) => "spread",
        }
    }

    /// Checks the parameters and the input shapes, and gives the shape of each output.
    pub(crate) fn output_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        if self.is_left_out() {
            return Err(Error::unsupported(format!("{} needs the `onnx` feature", self.name())));
        }
        let shapes = self.unchecked_output_shapes(inputs).and_then(|shapes| {
            let takes_any_rank = matches!(
                self,
                Self::Pointwise(_)
                    | Self::TensorOp(_)
                    | Self::Fused(_)
                    | Self::ChannelsLast(_)
                    | Self::Concat(_)
                    | Self::Spread(_)
            );
            shapes.iter().try_for_each(|shape| check::output(shape, !takes_any_rank))?;
            Ok(shapes)
        });
        shapes.map_err(|error| error.within(self.name()))
    }

    /// Checks the inputs' types, and gives the result's, and whether a further output holds its [faults](function::Fault).
    pub(crate) fn output_dtype(&self, inputs: &[Dtype]) -> Result<(Dtype, bool)> {
        let all = |dtype: Dtype| inputs.iter().all(|&other| other == dtype).then_some((dtype, false));
        let output = match self {
            Self::TensorOp(op) => op.output_dtype(inputs),
            Self::Concat(_) => inputs.first().and_then(|first| all(first.computed())),
            _ => all(Dtype::F32),
        };
        let names = || inputs.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ");
        output.ok_or_else(|| {
            Error::unsupported(format!("{} does not take operands of {}", self.name(), names()))
        })
    }

    fn unchecked_output_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![match self {
            Self::Correlation(op) => op.output_shape(check::arity(inputs)?)?,
            Self::SpatialCorrelation(op) => op.output_shape(check::arity(inputs)?)?,
            Self::Resample2d(op) => op.output_shape(check::arity(inputs)?)?,
            Self::ChannelNorm => channel_norm::output_shape(check::arity(inputs)?)?,
            Self::DeformSample(op) => op.output_shape(inputs)?,
            Self::DeformConv(op) => op.output_shape(inputs)?,
            Self::GridSample(op) => op.output_shape(check::arity(inputs)?)?,
            Self::Conv(op) => op.output_shape(inputs)?,
            Self::Pointwise(op) => op.output_shape(inputs)?,
            Self::Taps(_) => taps::output_shape(check::arity(inputs)?)?,
            Self::RoiAlign(op) => op.output_shape(check::arity(inputs)?)?,
            Self::DeformAttention => attention::output_shape(check::arity(inputs)?)?,
            Self::Sepconv(of) => sepconv::output_shape(*of, inputs)?,
            Self::StereoLookup(radius, of) => stereo::output_shape(*radius, *of, inputs)?,
            Self::Upfirdn2d(op) => op.output_shape(check::arity(inputs)?)?,
            Self::Composite(op) => op.output_shape(inputs)?,
            Self::Bins(op) => op.output_shape(inputs)?,
            Self::TensorOp(op) => op.output_shape(inputs)?,
            Self::Fused(op) => op.output_shape(inputs)?,
            Self::ChannelsLast(op) => op.output_shape(inputs)?,
            Self::Moments(_) => {
                check::not_empty(inputs)?;
                let [input] = check::arity(inputs)?;
                if input.len() < 2 {
                    return Err(Error::invalid(format!("shape {input:?} has no channels")));
                }
                let side = |(axis, &side): (usize, _)| if axis < 2 { side } else { 1 };
                return Ok(vec![input.iter().enumerate().map(side).collect(); 2]);
            }
            Self::Lookup(op) => op.output_shape(check::arity(inputs)?)?,
            Self::Pyramid(levels) => raft::pyramid_shape(*levels, check::arity(inputs)?)?,
            Self::ConvexUpsample(factor) => raft::upsampled_shape(*factor, check::arity(inputs)?)?,
            Self::Concat(axis) => check::joined(inputs, *axis)?,
            Self::View(_) | Self::Widen => unreachable!("it is given its output"),
            Self::Builtin(stage) => stage.output_shape(inputs)?,
            Self::Repack(_) => check::arity::<1>(inputs)?[0].to_vec(),
            Self::ConvPass(part) => part.output_shape().to_vec(),
            Self::Probe(_) => Probe::output_shape(inputs)?,
            Self::Gradient(op) => return op.output_shapes(inputs),
            Self::WeightGradient(op) => op.output_shape(check::arity(inputs)?)?,
            Self::Spread(part) => part.output_shape().to_vec(),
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
            Self::Builtin(stage) => stage.flops(inputs[0][1]) as f64 / outputs[0][1] as f64,
            Self::Conv(op) => {
                let gemm = op.geometry(inputs[0], inputs[1], outputs[0]);
                2.0 * (gemm.group_channels * gemm.taps()) as f64
            }
            Self::Pointwise(_) => BILINEAR,
            Self::Taps(_) => 2.0 * (inputs[1][1] * inputs[2][1]) as f64,
            Self::Moments(_) => 2.0 * count(inputs[0]) / count(outputs[0]),
            Self::Lookup(_) => 4.0 * inputs[0][1] as f64,
            Self::Pyramid(levels) => *levels as f64,
            Self::ConvexUpsample(_) => 100.0,
            Self::ConvPass(part) => part.flops_per_output(),
            Self::Probe(probe) => 2.0 * (Probe::CHAINS * probe.rounds) as f64,
            Self::RoiAlign(op) => BILINEAR * op.usual_samples() as f64,
            Self::DeformAttention => BILINEAR * inputs[3][3] as f64,
            Self::Sepconv(_) => sepconv::flops(inputs) / count(outputs[0]),
            Self::StereoLookup(..) | Self::Composite(_) => BILINEAR,
            Self::Upfirdn2d(op) => 2.0 * count(inputs[1]) / count(&op.up),
            Self::Bins(op) => op.flops(inputs) / count(outputs[0]),
            Self::TensorOp(op) => op.flops_per_output(inputs) as f64,
            Self::Fused(op) => op.flops_per_output(inputs),
            Self::ChannelsLast(op) => {
                let output = op.planar(outputs);
                return op.as_planar(inputs, |op, inputs| op.cost(inputs, &[&output[0]]));
            }
            Self::Gradient(op) => op.flops(inputs) / count(outputs[0]),
            Self::WeightGradient(op) => 2.0 * count(inputs[1]) / (inputs[1][1] * op.parts) as f64,
            Self::Spread(part) => part.flops_per_output(),
            Self::Repack(_) | Self::Widen | Self::Concat(_) | Self::View(_) => 0.0,
        };
        Cost {
            flops: flops_per_output * count(outputs[0]),
            bytes: 4.0 * inputs.iter().chain(outputs).map(|shape| count(shape)).sum::<f64>(),
        }
    }
}
