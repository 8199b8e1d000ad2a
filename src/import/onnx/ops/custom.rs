//! The nodes of other domains: those that mmcv and mmdeploy export, and our own.

use super::Operator as Op;
use super::convolution::{deformable, pool_boxes};
use super::window::Slide;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::values::Number;
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::op;
use crate::op::attention::Operands;
use crate::op::correlation::{Correlation, SpatialCorrelation};
use crate::op::raft::Lookup;
use crate::op::resample::Resample2d;

pub(super) const DOMAIN: &str = "anywarp";
/// What a version's nodes mean never changes. A later one is added beside it.
pub(super) const VERSION: i64 = 1;

const DEFORM: &str = "stride padding dilation groups deform_groups bias=0 im2col_step";
const MODULATED: &str = "stride padding dilation groups deform_groups";

pub(super) const ALL: &[Op] = &[
    Op::new("mmcv::MMCVDeformConv2d", [3, 3], DEFORM, deform),
    Op::new("mmdeploy::MMCVDeformConv2d", [3, 3], DEFORM, deform),
    Op::new("mmcv::MMCVModulatedDeformConv2d", [4, 5], MODULATED, modulated),
    Op::new("mmdeploy::MMCVModulatedDeformConv2d", [4, 5], MODULATED, modulated),
    Op::new("mmdeploy::MMCVMultiScaleDeformableAttention", [5, 5], "im2col_step", attention).known(&[1, 2]),
    Op::new(
        "mmcv::MMCVRoiAlign",
        [2, 2],
        "aligned mode=avg|max output_height output_width sampling_ratio spatial_scale",
        |b, call| pool_boxes(b, call, call.input(1)?, call.flag("aligned", true), false),
    ),
    Op::new(
        "anywarp::Correlation",
        [2, 2],
        "max_displacement pad_size kernel_size stride1 stride2 corr_multiply=1",
        correlation,
    ),
    Op::new(
        "anywarp::SpatialCorrelation",
        [2, 2],
        "patch_size kernel_size stride padding dilation dilation_patch",
        spatial_correlation,
    ),
    Op::new("anywarp::CorrLookup", [3, 3], "radius", |b, call| {
        let op = Lookup { radius: call.size("radius", -1, 0)?, level: 0, relative: false };
        b.apply(op::Op::Lookup(op), &call.all()?)
    }),
    Op::new("anywarp::Resample2d", [2, 2], "bilinear kernel_size=1", |b, call| {
        b.apply(op::Op::Resample2d(Resample2d { bilinear: call.flag("bilinear", true) }), &call.all()?)
    }),
    Op::new("anywarp::ChannelNorm", [1, 1], "", |b, call| b.apply(op::Op::ChannelNorm, &call.all()?)),
];

fn slides(call: &Call<'_>) -> Result<[Slide; 2]> {
    let (stride, dilation) = (call.sizes("stride", 2, 1, 1)?, call.sizes("dilation", 2, 1, 1)?);
    // mmdeploy writes each axis's padding twice.
    let each = if call.ints("padding").is_some_and(|padding| padding.len() == 4) { 2 } else { 1 };
    let padding = call.sizes("padding", 2 * each, 0, 0)?;
    Ok([0, 1].map(|axis| Slide {
        kernel: 0,
        stride: stride[axis],
        dilation: dilation[axis],
        padding: [padding[axis * each], padding[axis * each + each - 1]],
    }))
}

fn deform(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    deformable(b, [call.input(0)?, call.input(1)?, call.input(2)?], None, None, slides(call)?)
}

fn modulated(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    deformable(
        b,
        [call.input(0)?, call.input(1)?, call.input(3)?],
        Some(call.input(2)?),
        call.optional(4),
        slides(call)?,
    )
}

fn attention(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (value, locations, weights) = (call.input(0)?, call.input(3)?, call.input(4)?);
    let sides: Vec<usize> = call.integers(1)?.into_iter().map(|side| side.max(0) as usize).collect();
    let operands = Operands::new(&value.shape, sides.as_chunks().0, &locations.shape, &weights.shape)?;
    let table = operands.levels.as_slice();
    if !table.iter().skip(2).step_by(3).map(|&start| start as i64).eq(call.integers(2)?) {
        return Err(Error::invalid("the levels' starts are not the running sums of their sizes"));
    }
    if operands.output.contains(&0) {
        return Term::empty(&operands.output, value.dtype);
    }
    let levels =
        Term::computed(operands.levels.shape(), Dtype::F32, &|index| Number::Real(table[index].into()))?;
    let (locations, weights) = (locations.reshaped(operands.locations)?, weights.reshaped(operands.weights)?);
    b.apply(op::Op::DeformAttention, &[value, &levels, &locations, &weights])?.reshaped(operands.output)
}

fn correlation(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let reach = call.size("max_displacement", -1, 0)?;
    let op = Correlation::new(reach)
        .pad_size(call.size("pad_size", reach as i64, 0)?)
        .kernel_size(call.size("kernel_size", 1, 1)?)
        .stride1(call.size("stride1", 1, 1)?)
        .stride2(call.size("stride2", 1, 1)?);
    b.apply(op::Op::Correlation(op), &call.all()?)
}

fn spatial_correlation(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let pair = |name, default, least| call.sizes(name, 2, default, least).map(|sizes| [sizes[0], sizes[1]]);
    let op = SpatialCorrelation::new(pair("patch_size", 1, 1)?)
        .kernel_size(pair("kernel_size", 1, 1)?)
        .stride(pair("stride", 1, 1)?)
        .padding(pair("padding", 0, 0)?)
        .dilation(pair("dilation", 1, 1)?)
        .dilation_patch(pair("dilation_patch", 1, 1)?);
    b.apply(op::Op::SpatialCorrelation(op), &call.all()?)
}
