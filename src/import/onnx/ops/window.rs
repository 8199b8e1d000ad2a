//! Sliding windows, resizing, padding and running sums: what reads a window along each axis.

use super::Operator as Op;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::graph::builder::term::count;
use crate::graph::builder::{Builder, Table, Term};
use crate::import::onnx::call::{Call, axes};
use crate::op::check::MAX_SIDE;

pub(super) const ALL: &[Op] = &[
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
    Op::new("CenterCropPad", [2, 2], "axes", centred).known(&[1]),
    Op::new("Col2Im", [3, 3], "dilations pads strides", columns_to_image).known(&[1, 2]),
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

    /// Its places along a side.
    pub fn outputs(self, side: usize, rounds_up: bool) -> Result<usize> {
        let padded = side + self.padding[0] + self.padding[1];
        let Some(room) = (padded + if rounds_up { self.stride - 1 } else { 0 }).checked_sub(self.reach())
        else {
            return Err(Error::invalid(format!("a window of {} does not fit {padded} pixels", self.reach())));
        };
        // A window that rounding up adds must not start in the padding at the end.
        let last = room / self.stride;
        Ok(last + 1 - usize::from(rounds_up && last * self.stride >= side + self.padding[0]))
    }

    /// The pixels of a side that it covers at one place.
    pub fn pixels(self, place: usize, side: usize) -> impl Iterator<Item = usize> {
        let padded = (0..self.kernel).map(move |tap| place * self.stride + tap * self.dilation);
        padded.filter_map(move |at| at.checked_sub(self.padding[0]).filter(|&at| at < side))
    }

    /// From an axis that is `[kernel][places]` to a side, on which the windows are added up where they lie.
    pub fn overlap_add(self, places: usize, side: usize) -> Result<Table> {
        Table::new(side, self.kernel, &mut |pixel| {
            let source = |tap: usize| {
                let start = (pixel + self.padding[0]).checked_sub(tap * self.dilation)?;
                let place = start / self.stride;
                (start.is_multiple_of(self.stride) && place < places).then_some((tap * places + place, 1.0))
            };
            (0..self.kernel).filter_map(source).collect()
        })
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

fn centred(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, sides) = (call.input(0)?, call.shape(1)?);
    let axes = call.ints("axes").map_or(Ok((0..x.rank()).collect()), |given| axes(x, &given))?;
    if sides.len() != axes.len() || sides.iter().any(|&side| side > MAX_SIDE) {
        return Err(Error::invalid(format!("it needs {} lengths, each within {MAX_SIDE}", axes.len())));
    }
    let amount = |(axis, side): (usize, usize)| {
        let growth = side as i64 - x.shape[axis] as i64;
        (axis, [growth / 2, growth - growth / 2])
    };
    padded(b, x, &axes.into_iter().zip(sides).map(amount).collect::<Vec<_>>(), "constant", &x.number(0.0)?)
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

fn columns_to_image(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, sides, kernel) = (call.input(0)?, call.shape(1)?, call.shape(2)?);
    let misfit = || {
        Error::invalid(format!(
            "shape {:?} is not the blocks of {kernel:?} in an image of {sides:?}",
            x.shape
        ))
    };
    if x.rank() != 3 || kernel.len() != sides.len() || kernel.contains(&0) {
        return Err(misfit());
    }
    let (rank, slides, taps) = (sides.len(), Slide::all(call, &sides, &kernel)?, count(&kernel)?);
    let places = slides.iter().zip(&sides).map(|(slide, &side)| slide.outputs(side, false));
    let places = places.collect::<Result<Vec<_>>>()?;
    if !x.shape[1].is_multiple_of(taps) || x.shape[2] != count(&places)? {
        return Err(misfit());
    }
    // Each axis of the image comes from one that has its taps and its places.
    let planes = [x.shape[0], x.shape[1] / taps];
    let order: Vec<usize> =
        [0, 1].into_iter().chain((2..2 + rank).flat_map(|axis| [axis, axis + rank])).collect();
    let paired = b.transpose(&x.reshaped([&planes[..], &kernel, &places].concat())?, &order)?;
    let shape: Vec<usize> =
        planes.into_iter().chain((0..rank).map(|axis| kernel[axis] * places[axis])).collect();
    let tables = (0..rank).map(|axis| Ok((2 + axis, slides[axis].overlap_add(places[axis], sides[axis])?)));
    b.through_floats(&paired.reshaped(shape)?, |b, x| b.taps(x, tables.collect::<Result<_>>()?, false, 0.0))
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
