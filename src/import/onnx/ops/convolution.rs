//! ONNX's own convolutions and samplers.

use super::Operator as Op;
use super::volume;
use super::window::{Slide, padded};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::op;
use crate::op::conv::Conv;
use crate::op::deform::{Deform, DeformConv};
use crate::op::function::Function;
use crate::op::grid_sample::{GridSample, Interpolation, Padding};
use crate::op::roi_align::{Pooling, RoiAlign};

const RANKS: &str = "1 to 3 dimensions";
pub(super) const SAMPLED: &str = "2 dimensions, or 3 unless it is cubic";

pub(super) const ALL: &[Op] = &[
    Op::new("Conv", [2, 3], "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape pads strides", conv).limits(RANKS),
    Op::new(
        "ConvTranspose",
        [2, 3],
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape output_padding output_shape pads strides",
        conv_transpose,
    )
    .limits(RANKS),
    Op::new("DeformConv", [3, 5], "dilations group kernel_shape offset_group pads strides", deform_conv).limits("2 dimensions"),
    Op::new(
        "GridSample",
        [2, 2],
        "align_corners mode=linear|nearest|cubic|bilinear|bicubic padding_mode=zeros|border|reflection",
        grid_sample,
    )
    .limits(SAMPLED),
    Op::new(
        "com.microsoft::GridSample",
        [2, 2],
        "align_corners mode=bilinear|nearest|bicubic padding_mode=zeros|border|reflection",
        grid_sample,
    )
    .limits(SAMPLED),
    Op::new(
        "RoiAlign",
        [3, 3],
        "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height output_width sampling_ratio \
         spatial_scale",
        roi_align,
    ),
];

/// The window that leaves an axis as it is.
const STILL: Slide = Slide { kernel: 1, stride: 1, dilation: 1, padding: [0; 2] };

/// One for each axis after the channels.
fn slides(call: &Call<'_>) -> Result<Vec<Slide>> {
    let (x, weight) = (call.input(0)?, call.input(1)?);
    if !(3..=5).contains(&x.rank()) || weight.rank() != x.rank() {
        return Err(Error::unsupported(format!(
            "it takes {RANKS}, but the shapes are {:?} and {:?}",
            x.shape, weight.shape
        )));
    }
    Slide::all(call, &x.shape[2..], &weight.shape[2..])
}

/// What there is for each axis, as down and across. One dimension is a single row, which gets `still`.
fn planar<T: Copy>(all: &[T], still: T) -> [T; 2] {
    [all.len().checked_sub(2).map_or(still, |down| all[down]), all[all.len() - 1]]
}

/// Applies a convolution of images to an input and a weight of one or two dimensions.
fn as_images(
    b: &mut Builder,
    operands: [&Term; 2],
    convolve: impl FnOnce(&mut Builder, [&Term; 2]) -> Result<Term>,
) -> Result<Term> {
    if operands[0].rank() == 4 {
        return convolve(b, operands);
    }
    let [x, weight] = operands.map(|term| term.reshaped([term.shape[0], term.shape[1], 1, term.shape[2]]));
    let row = convolve(b, [&x?, &weight?])?;
    row.reshaped([row.shape[0], row.shape[1], row.shape[3]])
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

fn conv(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (all, operands) = (slides(call)?, [call.input(0)?, call.input(1)?]);
    let slides = planar(&all, STILL);
    let op = op::Op::Conv(Conv {
        stride: slides.map(|slide| slide.stride),
        padding: slides.map(|slide| slide.padding[0]),
        overhang: slides.map(|slide| slide.padding[1] as isize - slide.padding[0] as isize),
        dilation: slides.map(|slide| slide.dilation),
        groups: call.size("group", 1, 1)?,
        ..Conv::PLAIN
    });
    let convolve =
        |b: &mut Builder, images: [&Term; 2]| with_bias(b, op, &images, call.optional(2), images[1].shape[0]);
    match all[..] {
        [deep, _, _] => volume::conv(b, operands, deep, convolve),
        _ => as_images(b, operands, convolve),
    }
}

fn conv_transpose(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (all, operands @ [x, _]) = (slides(call)?, [call.input(0)?, call.input(1)?]);
    let (rank, groups, auto) = (all.len(), call.size("group", 1, 1)?, call.text("auto_pad", "NOTSET"));
    let extra = call.sizes("output_padding", rank, 0, 0)?;
    let wanted =
        call.attribute("output_shape").map(|_| call.sizes("output_shape", rank, 1, 1)).transpose()?;
    // What is cut from an axis's start, how much more is cut from its end, and what is left.
    let crop = |axis: usize| {
        let (slide, side, extra) = (all[axis], x.shape[2 + axis], extra[axis] as isize);
        let whole = (side.saturating_sub(1) * slide.stride + slide.reach()) as isize + extra;
        let same = auto.starts_with("SAME").then_some(side * slide.stride);
        let [before, after] = match wanted.as_ref().map(|sizes| sizes[axis]).or(same) {
            Some(size) => {
                let total = whole - size as isize;
                let before = (if auto == "SAME_UPPER" { total / 2 } else { total - total / 2 }).max(0);
                [before, total - before]
            }
            None => slide.padding.map(|amount| amount as isize),
        };
        (before as usize, after - before - extra, whole - before - after)
    };
    let crops: Vec<_> = (0..rank).map(crop).collect();
    let (slides, [down, across]) = (planar(&all, STILL), planar(&crops, (0, 0, 1)));
    let op = op::Op::Conv(Conv {
        stride: slides.map(|slide| slide.stride),
        padding: [down.0, across.0],
        overhang: [down.1, across.1],
        groups,
        transposed: true,
        ..Conv::PLAIN
    });
    let convolve = |b: &mut Builder, [x, weight]: [&Term; 2]| {
        let (weight, bias) = (dilated(b, weight, slides)?, call.optional(2).filter(|_| rank < 3));
        with_bias(b, op, &[x, &weight], bias, weight.shape[1].saturating_mul(groups))
    };
    if rank < 3 {
        return as_images(b, operands, convolve);
    }
    let (before, _, depth @ 1..) = crops[0] else {
        return Err(Error::invalid("the padding leaves no slice of the output"));
    };
    let sums = volume::conv_transpose(
        b,
        operands,
        (Slide { padding: [before, 0], ..all[0] }, depth as usize),
        convolve,
    )?;
    match call.optional(2) {
        Some(bias) => b.map(Function::Add, &[&sums, &bias.reshaped([sums.channels(), 1, 1, 1])?]),
        None => Ok(sums),
    }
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
    let slides = planar(&slides(call)?, STILL);
    deformable(
        b,
        [call.input(0)?, call.input(2)?, call.input(1)?],
        call.optional(4),
        call.optional(3),
        slides,
    )
}

fn grid_sample(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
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
    sample(b, call, mode, padding)
}

/// The node's first input at the places in its second.
pub(super) fn sample(
    b: &mut Builder,
    call: &Call<'_>,
    mode: Interpolation,
    padding: Padding,
) -> Result<Term> {
    let (grid, align_corners) = (call.input(1)?, call.flag("align_corners", false));
    let op = GridSample::new().mode(mode).padding_mode(padding).align_corners(align_corners);
    b.through_floats(call.input(0)?, |b, x| match x.rank() {
        4 => b.apply(op::Op::GridSample(op), &[x, grid]),
        5 => volume::grid_sample(b, [x, grid], (mode, padding, align_corners)),
        _ => Err(Error::unsupported(format!("it takes 2 or 3 dimensions, but the shape is {:?}", x.shape))),
    })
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
