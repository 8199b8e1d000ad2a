//! ONNX's own convolutions and samplers.

use super::Operator as Op;
use super::window::{Slide, padded};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::op;
use crate::op::conv::Conv;
use crate::op::deform::{Deform, DeformConv};
use crate::op::grid_sample::{GridSample, Interpolation, Padding};
use crate::op::roi_align::{Pooling, RoiAlign};

const PLANAR: &str = "1 or 2 dimensions";

pub(super) const ALL: &[Op] = &[
    Op::new("Conv", [2, 3], "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape pads strides", conv).limits(PLANAR),
    Op::new(
        "ConvTranspose",
        [2, 3],
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape output_padding output_shape pads strides",
        conv_transpose,
    )
    .limits(PLANAR),
    Op::new("DeformConv", [3, 5], "dilations group kernel_shape offset_group pads strides", deform_conv).limits("2 dimensions"),
    Op::new(
        "GridSample",
        [2, 2],
        "align_corners mode=linear|nearest|cubic|bilinear|bicubic padding_mode=zeros|border|reflection",
        grid_sample,
    )
    .limits("2 dimensions"),
    Op::new(
        "RoiAlign",
        [3, 3],
        "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height output_width sampling_ratio \
         spatial_scale",
        roi_align,
    ),
];

/// The input and the weight as images, and the slides down and across. One dimension is a single row.
fn planar(call: &Call<'_>) -> Result<(Term, Term, [Slide; 2])> {
    let (x, weight) = (call.input(0)?, call.input(1)?);
    if !(3..=4).contains(&x.rank()) || weight.rank() != x.rank() {
        return Err(Error::unsupported(format!(
            "it takes {PLANAR}, but the shapes are {:?} and {:?}",
            x.shape, weight.shape
        )));
    }
    let slides = Slide::all(call, &x.shape[2..], &weight.shape[2..])?;
    let row = |term: &Term| term.reshaped([term.shape[0], term.shape[1], 1, term.shape[2]]);
    Ok(match slides[..] {
        [down, across] => (x.clone(), weight.clone(), [down, across]),
        _ => {
            (row(x)?, row(weight)?, [Slide { kernel: 1, stride: 1, dilation: 1, padding: [0; 2] }, slides[0]])
        }
    })
}

/// Applies `op`, which takes a bias after its `operands`.
fn with_bias(
    b: &mut Builder,
    op: op::Op,
    operands: &[&Term],
    bias: Option<&Term>,
    outputs: usize,
) -> Result<Term> {
    b.apply(op, &[operands, &[bias.unwrap_or(&Term::filled(&[outputs], 0.0))]].concat())
}

fn in_own_rank(call: &Call<'_>, image: Term) -> Result<Term> {
    if call.input(0)?.rank() == 3 {
        image.reshaped([image.shape[0], image.shape[1], image.shape[3]])
    } else {
        Ok(image)
    }
}

fn conv(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, weight, slides) = planar(call)?;
    let op = op::Op::Conv(Conv {
        stride: slides.map(|slide| slide.stride),
        padding: slides.map(|slide| slide.padding[0]),
        overhang: slides.map(|slide| slide.padding[1] as isize - slide.padding[0] as isize),
        dilation: slides.map(|slide| slide.dilation),
        groups: call.size("group", 1, 1)?,
        ..Conv::PLAIN
    });
    in_own_rank(call, with_bias(b, op, &[&x, &weight], call.optional(2), weight.shape[0])?)
}

fn conv_transpose(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, weight, slides) = planar(call)?;
    let (rank, groups) = (call.input(0)?.rank() - 2, call.size("group", 1, 1)?);
    let pair =
        |sizes: Vec<usize>, default| if rank == 1 { [default, sizes[0]] } else { [sizes[0], sizes[1]] };
    let extra = pair(call.sizes("output_padding", rank, 0, 0)?, 0);
    let wanted = call
        .attribute("output_shape")
        .map(|_| call.sizes("output_shape", rank, 1, 1))
        .transpose()?
        .map(|sizes| pair(sizes, 1));
    let auto = call.text("auto_pad", "NOTSET");
    let [down, across] = [0, 1].map(|axis| {
        let (slide, side, extra) = (slides[axis], x.shape[2 + axis], extra[axis] as isize);
        let whole = (side.saturating_sub(1) * slide.stride + slide.reach()) as isize + extra;
        let [before, after] =
            match wanted.map(|sizes| sizes[axis]).or(auto.starts_with("SAME").then_some(side * slide.stride))
            {
                Some(size) => {
                    let total = whole - size as isize;
                    let before = (if auto == "SAME_UPPER" { total / 2 } else { total - total / 2 }).max(0);
                    [before, total - before]
                }
                None => slide.padding.map(|amount| amount as isize),
            };
        (before as usize, after - before - extra)
    });
    let op = Conv {
        stride: slides.map(|slide| slide.stride),
        padding: [down.0, across.0],
        overhang: [down.1, across.1],
        groups,
        transposed: true,
        ..Conv::PLAIN
    };
    let weight = dilated(b, &weight, slides)?;
    in_own_rank(
        call,
        with_bias(
            b,
            op::Op::Conv(op),
            &[&x, &weight],
            call.optional(2),
            weight.shape[1].saturating_mul(groups),
        )?,
    )
}

/// A weight with zeros between its taps.
fn dilated(b: &mut Builder, weight: &Term, slides: [Slide; 2]) -> Result<Term> {
    let taps = |(axis, slide): (usize, Slide)| {
        op::check::parameter("a dilated kernel's side", &[slide.reach()], 1)?;
        Ok((
            axis,
            (0..slide.reach())
                .map(|at| at.is_multiple_of(slide.dilation).then_some(at / slide.dilation))
                .collect(),
        ))
    };
    let axes = (2..).zip(slides).filter(|(_, slide)| slide.dilation > 1 && weight.count() > 0).map(taps);
    b.pick(weight, axes.collect::<Result<_>>()?, &Term::scalar(0.0))
}

/// Takes the input, the offsets and the weight. Groups follow from their shapes.
pub(super) fn deformable(
    b: &mut Builder,
    [x, offset, weight]: [&Term; 3],
    mask: Option<&Term>,
    bias: Option<&Term>,
    slides: [Slide; 2],
) -> Result<Term> {
    if [x.rank(), weight.rank()] != [4; 2] {
        return Err(Error::unsupported(format!(
            "it takes 2 dimensions, but the shapes are {:?} and {:?}",
            x.shape, weight.shape
        )));
    }
    let even = slides.map(|slide| slide.padding[0].min(slide.padding[1]));
    let uneven =
        [0, 1].map(|axis| (2 + axis, slides[axis].padding.map(|amount| (amount - even[axis]) as i64)));
    let x = padded(b, x, &uneven, "constant", &Term::scalar(0.0))?;
    let taps = Deform::new()
        .stride(slides.map(|slide| slide.stride))
        .padding(even)
        .dilation(slides.map(|slide| slide.dilation));
    let op = op::Op::DeformConv(DeformConv { taps, masked: mask.is_some(), biased: true });
    let operands: Vec<&Term> = [Some(&x), Some(offset), mask, Some(weight)].into_iter().flatten().collect();
    with_bias(b, op, &operands, bias, weight.shape[0])
}

fn deform_conv(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (.., slides) = planar(call)?;
    deformable(
        b,
        [call.input(0)?, call.input(2)?, call.input(1)?],
        call.optional(4),
        call.optional(3),
        slides,
    )
}

fn grid_sample(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    if call.input(0)?.rank() != 4 {
        return Err(Error::unsupported(format!(
            "it takes 2 dimensions, but the shape is {:?}",
            call.input(0)?.shape
        )));
    }
    let mode = match call.text("mode", "linear") {
        "nearest" => Interpolation::Nearest,
        "cubic" | "bicubic" => Interpolation::Bicubic,
        _ => Interpolation::Bilinear,
    };
    let padding = match call.text("padding_mode", "zeros") {
        "border" => Padding::Border,
        "reflection" => Padding::Reflection,
        _ => Padding::Zeros,
    };
    let op =
        GridSample::new().mode(mode).padding_mode(padding).align_corners(call.flag("align_corners", false));
    b.through_floats(call.input(0)?, |b, x| b.apply(op::Op::GridSample(op), &[x, call.input(1)?]))
}

fn roi_align(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (boxes, images) = (call.input(1)?, call.input(2)?);
    let images = b.cast(images, Dtype::F32)?.reshaped([images.count(), 1])?;
    let rois = b.concat(&[&images, boxes], 1)?;
    let default = if call.opset < 16 { "output_half_pixel" } else { "half_pixel" };
    pool_boxes(b, call, &rois, call.text("coordinate_transformation_mode", default) == "half_pixel", true)
}

/// `rois` has five columns. The rest is in the node's first input and its attributes.
pub(super) fn pool_boxes(
    b: &mut Builder,
    call: &Call<'_>,
    rois: &Term,
    aligned: bool,
    max_by_corner: bool,
) -> Result<Term> {
    let (x, is_max) = (call.input(0)?, call.text("mode", "avg") == "max");
    let op = RoiAlign::new([call.size("output_height", 1, 1)?, call.size("output_width", 1, 1)?])
        .spatial_scale(call.float("spatial_scale", 1.0) as f32)
        .sampling_ratio(call.int("sampling_ratio", 0).max(0) as usize)
        .aligned(aligned)
        .mode(if is_max { Pooling::Max } else { Pooling::Average });
    let op = op::Op::RoiAlign(RoiAlign { by_corner: is_max && max_by_corner, ..op });
    Ok(b.declared(op, &[x, rois])?.swap_remove(0))
}
