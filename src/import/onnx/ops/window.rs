//! Pooling, resizing, padding and running sums: what reads a window along each axis.

use super::Operator as Op;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::values::Number;
use crate::graph::builder::{Builder, Table, Term};
use crate::import::onnx::call::{Call, axes};
use crate::op::check::MAX_SIDE;
use crate::op::function::Function;

pub(super) const ALL: &[Op] = &[
    Op::new(
        "MaxPool",
        [1, 1],
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape pads storage_order strides",
        |b, call| b.through_floats(call.input(0)?, |b, x| pool(b, call, x, true)),
    )
    .limits("no indices"),
    Op::new(
        "AveragePool",
        [1, 1],
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode count_include_pad dilations kernel_shape pads strides",
        |b, call| b.through_floats(call.input(0)?, |b, x| pool(b, call, x, false)),
    ),
    Op::new(
        "Resize",
        [1, 4],
        "antialias axes coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|\
         asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize cubic_coeff_a exclude_outside extrapolation_value \
         keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic \
         nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
        resize,
    )
    .known(&[1, 2, 3])
    .limits("integers only with `nearest`"),
    Op::new("Pad", [2, 4], "mode=constant|reflect|edge|wrap", pad).known(&[1, 2, 3]),
    Op::new("CumSum", [2, 2], "exclusive reverse", running_sum).known(&[1]),
];

/// How a sliding window crosses one axis.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after.
    pub padding: [usize; 2],
}

impl Slide {
    /// From the node's attributes, for an input with these sides.
    pub fn all(call: &Call<'_>, sides: &[usize], kernel: &[usize]) -> Result<Vec<Self>> {
        let rank = sides.len();
        let (strides, dilations) = (call.sizes("strides", rank, 1, 1)?, call.sizes("dilations", rank, 1, 1)?);
        let pads = call.sizes("pads", 2 * rank, 0, 0)?;
        let slide = |axis: usize| {
            let plain = Self {
                kernel: kernel[axis],
                stride: strides[axis],
                dilation: dilations[axis],
                padding: [0; 2],
            };
            let same = (sides[axis].div_ceil(plain.stride).saturating_sub(1) * plain.stride + plain.reach())
                .saturating_sub(sides[axis]);
            let padding = match call.text("auto_pad", "NOTSET") {
                "NOTSET" => [pads[axis], pads[rank + axis]],
                "SAME_UPPER" => [same / 2, same.div_ceil(2)],
                "SAME_LOWER" => [same.div_ceil(2), same / 2],
                _ => [0; 2],
            };
            Self { padding, ..plain }
        };
        Ok((0..rank).map(slide).collect())
    }

    pub fn reach(self) -> usize {
        self.kernel.saturating_sub(1) * self.dilation + 1
    }
}

fn pool(b: &mut Builder, call: &Call<'_>, x: &Term, max: bool) -> Result<Term> {
    let sides = &x.shape[x.axis(2)?..];
    let slides = Slide::all(call, sides, &call.sizes("kernel_shape", sides.len(), 0, 1)?)?;
    let table = |(axis, slide): (usize, Slide)| {
        let Slide { kernel, stride, dilation, padding: [before, after] } = slide;
        let (side, padded) = (sides[axis], sides[axis] + before + after);
        let rounds_up = call.flag("ceil_mode", false) && call.text("auto_pad", "NOTSET") == "NOTSET";
        let outputs = (padded + if rounds_up { stride - 1 } else { 0 })
            .checked_sub(slide.reach())
            .map(|room| room / stride + 1);
        let outputs = outputs.ok_or_else(|| {
            Error::invalid(format!("a window of {} does not fit {padded} pixels", slide.reach()))
        })?;
        // A window that rounding up adds must not start in the padding at the end.
        let outputs = outputs - usize::from(rounds_up && (outputs - 1) * stride >= side + before);
        // ONNX's reference counts those taps, and ONNX Runtime does not. Without dilation, PyTorch settles it.
        let overhangs = outputs.saturating_sub(1) * stride + slide.reach() > padded;
        if overhangs && dilation > 1 && call.flag("count_include_pad", false) {
            return Err(Error::unsupported(
                "runtimes disagree on `count_include_pad` for a dilated window that `ceil_mode` takes past the padding",
            ));
        }
        let window = |index: usize| {
            (0..kernel).map(move |tap| index * stride + tap * dilation).filter(|&at| at < padded)
        };
        let inside = |index| window(index).filter_map(|at| at.checked_sub(before).filter(|&at| at < side));
        let count = |index| match call.flag("count_include_pad", false) {
            _ if max => 1,
            true => window(index).count(),
            false => inside(index).count().max(1),
        };
        // Only the powers of two in a count go into the weights. Any other reciprocal could miss a mean that is whole.
        let mut counts = Vec::new();
        let table = Table::new(outputs, kernel, &mut |index| {
            let count = count(index);
            let folded = 1 << count.trailing_zeros();
            counts.push((count / folded) as f64);
            inside(index).map(|at| (at, 1.0 / folded as f64)).collect()
        })?;
        if counts.iter().all(|count| Some(count) == counts.first()) {
            counts.truncate(1);
        }
        let shape: Vec<_> =
            (axis..sides.len()).map(|other| if other == axis { counts.len() } else { 1 }).collect();
        Ok(((2 + axis, table), Term::computed(&shape, x.dtype, &|index| Number::Real(counts[index]))?))
    };
    let (tables, counts): (_, Vec<_>) = slides.into_iter().enumerate().map(table).collect::<Result<_>>()?;
    let pooled = b.taps(x, tables, max, if max { f64::NEG_INFINITY } else { 0.0 })?;
    let divisor =
        counts.iter().try_fold(Term::scalar(1.0), |all, one| b.map(Function::Multiply, &[&all, one]))?;
    if divisor.is_constant() && divisor.values()?.iter().eq([Number::Real(1.0)]) {
        Ok(pooled)
    } else {
        b.map(Function::Divide, &[&pooled, &divisor])
    }
}

/// One axis of a resizing.
struct Stretch {
    from: usize,
    to: usize,
    /// The scale, as a fraction, so that whole positions come out whole.
    scale: [f64; 2],
    /// The part of the input that a crop takes, from 0 to 1.
    region: [f64; 2],
}

fn resize(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let axes = call.ints("axes").map_or(Ok((0..x.rank()).collect()), |given| axes(x, &given))?;
    let (region, sizes) = (call.numbers(1)?.unwrap_or_default(), call.numbers(3)?);
    let wanted = sizes
        .clone()
        .or(call.numbers(2)?)
        .filter(|wanted| wanted.len() == axes.len() && wanted.iter().all(|&value| value >= 0.0));
    let wanted = wanted.ok_or_else(|| {
        Error::invalid(format!("it needs {} scales or sizes, none of them negative", axes.len()))
    })?;
    if !x.dtype.is_float() && call.text("mode", "nearest") != "nearest" {
        return Err(Error::unsupported("integers are resized only with `nearest`"));
    }
    let ratios = || axes.iter().zip(&wanted).map(|(&axis, size)| size / x.shape[axis] as f64);
    let common = match call.text("keep_aspect_ratio_policy", "stretch") {
        "not_larger" => ratios().reduce(f64::min),
        "not_smaller" => ratios().reduce(f64::max),
        _ => None,
    };
    let table = |(index, &axis): (usize, &usize)| {
        let (from, wanted) = (x.shape[axis], wanted[index]);
        let (to, scale) = match (&sizes, common) {
            (Some(_), Some(scale)) => ((scale * from as f64 + 0.5) as usize, [scale, 1.0]),
            (Some(_), None) => (wanted as usize, [wanted, from as f64]),
            (None, _) => ((wanted as f32 * from as f32) as usize, [wanted, 1.0]),
        };
        let region = [(index, 0.0), (axes.len() + index, 1.0)]
            .map(|(at, default)| region.get(at).copied().unwrap_or(default));
        Ok((axis, Stretch { from, to, scale, region }.table(call)?))
    };
    let (tables, fill): (Vec<_>, _) =
        (axes.iter().enumerate().map(table).collect::<Result<_>>()?, call.float("extrapolation_value", 0.0));
    match call.text("mode", "nearest") {
        "nearest" => b.pick(
            x,
            tables.iter().map(|(axis, table)| (*axis, table.sources())).collect(),
            &Term::scalar(fill),
        ),
        _ => b.taps(x, tables, false, fill),
    }
}

impl Stretch {
    /// Where an output lies in the input. `None` if a crop reaches outside it.
    fn position(&self, mode: &str, index: usize) -> Option<f64> {
        let ([over, under], [start, end]) = (self.scale, self.region);
        let (i, from, to) = (index as f64, self.from as f64, self.to as f64);
        let centre = (i + 0.5) * under / over;
        Some(match mode {
            "align_corners" => i * (from - 1.0) / (to - 1.0).max(1.0),
            "asymmetric" => i * under / over,
            "tf_half_pixel_for_nn" if self.from == self.to => i,
            "tf_half_pixel_for_nn" => centre,
            "pytorch_half_pixel" if self.to == 1 => 0.0,
            "half_pixel_symmetric" => (from - to * under / over) / 2.0 + centre - 0.5,
            "tf_crop_and_resize" => {
                let share = if self.to == 1 { 0.5 } else { i / (to - 1.0) };
                let position = f64::from(((start + share * (end - start)) * (from - 1.0)) as f32);
                return (0.0..=from - 1.0).contains(&position).then_some(position);
            }
            _ => centre - 0.5,
        })
    }

    fn table(&self, call: &Call<'_>) -> Result<Table> {
        let (mode, a, last) =
            (call.text("mode", "nearest"), call.float("cubic_coeff_a", -0.75), self.from as f64 - 1.0);
        let squeeze =
            if call.flag("antialias", false) { (self.scale[0] / self.scale[1]).min(1.0) } else { 1.0 };
        let radius = if mode == "cubic" { 2.0 } else { 1.0 } / squeeze;
        let weight = |distance: f64| match (mode, (distance * squeeze).abs()) {
            ("cubic", x @ ..=1.0) => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            ("cubic", x @ ..2.0) => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            (_, x) => (1.0 - x).max(0.0),
        };
        let mut taps = |index: usize| {
            let position = self.position(call.text("coordinate_transformation_mode", "half_pixel"), index);
            let Some(position) = position.filter(|position| position.abs() < 1e15 && self.from > 0) else {
                return Vec::new();
            };
            if mode == "nearest" {
                // In `f32`, as the scale is: with a third, positions would otherwise fall just short of whole numbers.
                let position = f64::from(position as f32);
                let nearest = match call.text("nearest_mode", "round_prefer_floor") {
                    "floor" => position.floor(),
                    "ceil" => position.ceil(),
                    "round_prefer_ceil" => (position + 0.5).floor(),
                    _ => (position - 0.5).ceil(),
                };
                return vec![(nearest.clamp(0.0, last) as usize, 1.0)];
            }
            let pixels = ((position - radius).ceil() as i64..=(position + radius).floor() as i64)
                .map(|pixel| pixel as f64);
            let pixels =
                pixels.filter(|pixel| !call.flag("exclude_outside", false) || (0.0..=last).contains(pixel));
            let total: f64 = pixels.clone().map(|pixel| weight(pixel - position)).sum();
            pixels.map(|pixel| (pixel.clamp(0.0, last) as usize, weight(pixel - position) / total)).collect()
        };
        Table::new(self.to, if mode == "nearest" { 1 } else { (2.0 * radius + 1.0) as usize }, &mut taps)
    }
}

fn pad(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, pads) = (call.input(0)?, call.integers(1)?);
    let axes = call.list("", 3)?.map_or(Ok((0..x.rank()).collect()), |given| axes(x, &given))?;
    if pads.len() != 2 * axes.len() || pads.iter().any(|pad| pad.unsigned_abs() > MAX_SIDE as u64) {
        return Err(Error::invalid(format!("it needs {} pads, each within {MAX_SIDE}", 2 * axes.len())));
    }
    let amounts: Vec<_> =
        (0..axes.len()).map(|index| (axes[index], [pads[index], pads[axes.len() + index]])).collect();
    let fill =
        call.optional(2).filter(|fill| fill.count() > 0).map_or(x.number(0.0), |fill| fill.reshaped([]))?;
    padded(b, x, &amounts, call.text("mode", "constant"), &fill)
}

/// `amounts` has axes, each with what is added before and after it. A negative amount crops first.
pub(super) fn padded(
    b: &mut Builder,
    x: &Term,
    amounts: &[(usize, [i64; 2])],
    mode: &str,
    fill: &Term,
) -> Result<Term> {
    let sources = |&(axis, [before, after]): &(usize, [i64; 2])| {
        let (first, side) = ((-before).max(0), x.shape[axis] as i64 + before.min(0) + after.min(0));
        let source = |index: usize| {
            let (at, period) = (index as i64 - before.max(0), (2 * side - 2).max(1));
            let source = match mode {
                _ if side <= 0 => None,
                "edge" => Some(at.clamp(0, side - 1)),
                "wrap" => Some(at.rem_euclid(side)),
                "reflect" => Some(at.rem_euclid(period).min(period - at.rem_euclid(period))),
                _ => (0..side).contains(&at).then_some(at),
            };
            source.map(|at| (first + at) as usize)
        };
        Ok((axis, memory::collect((0..(x.shape[axis] as i64 + before + after).max(0) as usize).map(source))?))
    };
    b.pick(
        x,
        amounts.iter().filter(|(_, amount)| *amount != [0, 0]).map(sources).collect::<Result<_>>()?,
        fill,
    )
}

fn running_sum(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let axis = x.axis(call.input(1)?.reshaped([])?.values()?.get(0).integer())?;
    let (mut walk, mut start) = (x.axes(), 0);
    if call.flag("reverse", false) {
        (start, walk[axis].1) = (walk[axis].0.saturating_sub(1) * walk[axis].1 as usize, -walk[axis].1);
    }
    let mut terms = b.walk(x, start, &walk)?;
    if call.flag("exclusive", false) {
        terms = padded(b, &terms, &[(axis, [1, -1])], "constant", &x.number(0.0)?)?;
    }
    b.running_sum(&terms, axis).and_then(|sums| b.walk(&sums, start, &walk))
}
