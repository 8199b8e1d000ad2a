//! The nodes that mmcv and mmdeploy export.

use super::Operator as Op;
use super::convolution::{SAMPLED, deformable, pool_boxes, sample};
use super::window::Slide;
use crate::base::error::{Error, Result};
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::op;
use crate::op::grid_sample::{Interpolation, Padding};

const DEFORM: &str = "stride padding dilation groups deform_groups bias=0 im2col_step";
const MODULATED: &str = "stride padding dilation groups deform_groups";
const SAMPLER: &str = "align_corners interpolation_mode=0|1|2 padding_mode=0|1|2";

pub(super) const ALL: &[Op] = &[
    Op::new("mmcv::MMCVDeformConv2d", [3, 3], DEFORM, deform),
    Op::new("mmdeploy::MMCVDeformConv2d", [3, 3], DEFORM, deform),
    Op::new("mmcv::MMCVModulatedDeformConv2d", [4, 5], MODULATED, modulated),
    Op::new("mmdeploy::MMCVModulatedDeformConv2d", [4, 5], MODULATED, modulated),
    Op::new("mmdeploy::MMCVMultiScaleDeformableAttention", [5, 5], "im2col_step", attention).known(&[1, 2]),
    Op::new("mmcv::grid_sampler", [2, 2], SAMPLER, grid_sample).limits(SAMPLED),
    Op::new("mmdeploy::grid_sampler", [2, 2], SAMPLER, grid_sample).limits(SAMPLED),
    Op::new(
        "mmcv::MMCVRoiAlign",
        [2, 2],
        "aligned mode=avg|max output_height output_width sampling_ratio spatial_scale",
        |b, call| pool_boxes(b, call, call.input(1)?, call.flag("aligned", true), false),
    ),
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

/// The modes have PyTorch's numbers.
fn grid_sample(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let modes = [Interpolation::Bilinear, Interpolation::Nearest, Interpolation::Bicubic];
    let paddings = [Padding::Zeros, Padding::Border, Padding::Reflection];
    let choice = |name| call.int(name, 0).clamp(0, 2) as usize;
    sample(b, call, modes[choice("interpolation_mode")], paddings[choice("padding_mode")])
}

fn attention(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let sides = call.integers(1)?;
    let sizes = call.input(1)?.reshaped([sides.len() / 2, 2])?;
    let operands = [call.input(0)?, &sizes, call.input(3)?, call.input(4)?];
    let output = b.declared(op::Op::DeformAttention, &operands)?.swap_remove(0);
    let starts = sides.chunks(2).scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size[0] * size[1])));
    if !starts.eq(call.integers(2)?) {
        return Err(Error::invalid("the levels' starts are not the running sums of their sizes"));
    }
    Ok(output)
}
