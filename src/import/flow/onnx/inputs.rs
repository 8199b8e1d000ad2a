//! Two frames as the inputs that a model declares.

use std::cmp::Reverse;

use super::options::OnnxFlow;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::values::Number;
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::Port;
use crate::import::onnx::layout::Layout;
use crate::media::Size;
use crate::op::function::Function;

/// BT.601's weights.
const GREY: [f32; 3] = [0.299, 0.587, 0.114];

/// An input for each frame, or one that stacks both.
pub(super) struct Inputs<'a> {
    layouts: Vec<Layout<'a>>,
    /// The height and the width, where they are fixed.
    pub fixed: [Option<usize>; 2],
}

impl<'a> Inputs<'a> {
    pub fn of(ports: &'a [Port]) -> Result<Self> {
        let layouts: Vec<_> = ports.iter().map(Layout::of).collect();
        let fixed = [1, 0].map(|axis| layouts.iter().find_map(|layout| layout.size()[axis]));
        let inputs = Self { layouts, fixed };
        let takes = |layout: &Layout<'_>| {
            let size = Size::new(fixed[1].unwrap_or(64), fixed[0].unwrap_or(64));
            layout.is_picture()
                && layout.port.type_name != Dtype::Bool.name()
                && size.and_then(|size| layout.arrange(inputs.frames_each(), size)).is_ok()
        };
        if matches!(ports.len(), 1 | 2) && inputs.layouts.iter().all(takes) {
            return Ok(inputs);
        }
        let found: Vec<_> = ports.iter().take(8).map(|port| format!("input {port}")).collect();
        let found = if found.is_empty() { "it has no input".into() } else { found.join(", and ") };
        Err(Error::invalid(format!("this model does not take just two frames: {found}")).with_help(
            "export it with a batch of 1 and two inputs such as [1, 3, H, W], or one such as [1, 6, H, W]; \
             `anywarp run` runs any other model",
        ))
    }

    fn frames_each(&self) -> usize {
        if self.layouts.len() == 1 { 2 } else { 1 }
    }

    pub fn take_floats(&self) -> bool {
        self.layouts.iter().any(|layout| layout.port.dtype.as_ref().is_ok_and(|dtype| dtype.is_float()))
    }

    /// Whether it would as well take one picture, as a classifier with an open batch does.
    pub fn take_any_count(&self) -> bool {
        matches!(&self.layouts[..], [only] if only.window(None).is_ok_and(|count| count == 1))
    }

    pub fn are_interleaved(&self) -> bool {
        self.layouts[0].is_interleaved()
    }

    /// TensorFlow's converters list inputs in any order, so `image2, image1` is taken at its word.
    fn are_swapped(&self) -> bool {
        let [first, second] = &self.layouts[..] else { return false };
        // `:0` ends every name of TensorFlow's. Names with dots or `::` are PyTorch's own, whose numbers mean nothing.
        let [first, second] =
            [first, second].map(|layout| layout.port.name.strip_suffix(":0").unwrap_or(&layout.port.name));
        let ends = |later: char, earlier: char| {
            first.strip_suffix(later).is_some_and(|stem| second.strip_suffix(earlier) == Some(stem))
        };
        !first.contains(['.', ':']) && (ends('1', '0') || ends('2', '1'))
    }

    /// From two frames of levels, in the order of the model's inputs.
    pub fn feed(&self, b: &mut Builder, frames: &[Term; 2], options: &OnnxFlow) -> Result<Vec<Term>> {
        let [height, width] = frames[0].size();
        let (count, size) = (self.frames_each(), Size::new(width, height)?);
        let frames = if self.are_swapped() { [&frames[1], &frames[0]] } else { frames.each_ref() };
        let input = |(layout, frames): (&Layout<'_>, &[&Term])| {
            let (channels, dtype) = (layout.channels(count), layout.port.dtype.clone()?);
            let planes = frames.iter().map(|frame| values(b, frame, channels, dtype, options));
            let planes = planes.collect::<Result<Vec<_>>>()?;
            let stacked = match &planes[..] {
                [one] => one.clone(),
                all => b.join(&all.iter().collect::<Vec<_>>())?,
            };
            let (shape, steps) = layout.arrange(count, size)?;
            let mut order = [0, 1, 2];
            order.sort_by_key(|&axis| Reverse(steps[axis]));
            let arranged = b.transpose(&stacked.reshaped([count, channels, size.pixels()])?, &order)?;
            let arranged = arranged.reshaped(shape)?;
            if dtype.is_float() { Ok(arranged.declared_as(dtype)) } else { b.cast(&arranged, dtype) }
        };
        self.layouts.iter().zip(frames.chunks(count)).map(input).collect()
    }
}

/// A frame's levels as the model's numbers, still in floats.
fn values(b: &mut Builder, frame: &Term, channels: usize, dtype: Dtype, options: &OnnxFlow) -> Result<Term> {
    let planes = match channels {
        1 => {
            let mut grey = frame.planes_of(1, 0.0);
            for (c, weight) in GREY.into_iter().enumerate() {
                let plane = b.slice(frame, c..c + 1)?;
                grey = b.map(Function::MultiplyAdd, &[&plane, &plane.number(weight.into())?, &grey])?;
            }
            grey
        }
        _ if options.bgr => b.reverse(frame)?,
        _ => frame.clone(),
    };
    if !dtype.is_float() {
        // Frames of floats may have highlights.
        let levels = b.map(Function::Clip, &[&planes, &planes.number(0.0)?, &planes.number(255.0)?])?;
        return b.map(Function::Round, &[&levels]);
    }
    let range = f64::from(options.range.unwrap_or(255.0));
    let line = |c: usize| [range / 255.0, -f64::from(options.mean[c])].map(|x| x / f64::from(options.std[c]));
    match line(0) {
        first if (1..channels).any(|c| line(c) != first) => {
            let factors = |which: usize| {
                Term::computed(&[1, channels, 1, 1], Dtype::F32, &|c| Number::Real(line(c)[which]))
            };
            b.map(Function::MultiplyAdd, &[&planes, &factors(0)?, &factors(1)?])
        }
        [1.0, 0.0] => Ok(planes),
        [scale, shift] => b.affine(&planes, scale, shift),
    }
}
