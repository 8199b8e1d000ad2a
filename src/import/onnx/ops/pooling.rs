//! Pooling, with the places of the maxima, and what undoes it.

use super::Operator as Op;
use super::reduction::norm;
use super::window::Slide;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::values::Number;
use crate::graph::builder::term::count;
use crate::graph::builder::{Builder, Table, Term};
use crate::import::onnx::call::Call;
use crate::op::function::Function::*;
use crate::op::tensor_ops::Reduction;

pub(super) const ALL: &[Op] = &[
    Op::with_outputs(
        "MaxPool",
        [1, 1],
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape pads storage_order strides",
        |b, call| match call.node.outputs.get(1).filter(|name| !name.is_empty()) {
            Some(_) => maxima_and_places(b, call),
            None => Ok(vec![b.through_floats(call.input(0)?, |b, x| pool(b, call, x, Kind::Max))?]),
        },
    ),
    Op::new(
        "AveragePool",
        [1, 1],
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode count_include_pad dilations kernel_shape pads strides",
        |b, call| b.through_floats(call.input(0)?, |b, x| pool(b, call, x, Kind::Mean)),
    ),
    Op::new(
        "LpPool",
        [1, 1],
        "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape p pads strides",
        |b, call| norm(b, call, |b, powers| pool(b, call, powers, Kind::Sum)),
    ),
    Op::new("MaxUnpool", [2, 3], "kernel_shape pads strides", unpool)
        .known(&[2])
        .limits("each index lies in its own channel"),
    Op::new("LRN", [1, 1], "alpha beta bias size", local_response),
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Max,
    Mean,
    Sum,
}

/// For each axis after the channels, the window and the number of its places.
fn windows(call: &Call<'_>) -> Result<Vec<(Slide, usize)>> {
    let x = call.input(0)?;
    let sides = &x.shape[x.axis(2)?..];
    let slides = Slide::all(call, sides, &call.sizes("kernel_shape", sides.len(), 0, 1)?)?;
    let rounds_up = call.flag("ceil_mode", false) && call.text("auto_pad", "NOTSET") == "NOTSET";
    slides.into_iter().zip(sides).map(|(slide, &side)| Ok((slide, slide.outputs(side, rounds_up)?))).collect()
}

fn pool(b: &mut Builder, call: &Call<'_>, x: &Term, kind: Kind) -> Result<Term> {
    let sides = &x.shape[x.axis(2)?..];
    let table = |(axis, (slide, outputs)): (usize, (Slide, usize))| {
        let Slide { kernel, stride, dilation, padding: [before, after] } = slide;
        let (side, padded) = (sides[axis], sides[axis] + before + after);
        // ONNX's reference counts those taps, and ONNX Runtime does not. Without dilation, PyTorch settles it.
        let overhangs = outputs.saturating_sub(1) * stride + slide.reach() > padded;
        if overhangs && dilation > 1 && call.flag("count_include_pad", false) {
            return Err(Error::unsupported(
                "runtimes disagree on `count_include_pad` for a dilated window that `ceil_mode` takes past the padding",
            ));
        }
        let count = |index| match call.flag("count_include_pad", false) {
            _ if kind != Kind::Mean => 1,
            true => Slide { padding: [0; 2], ..slide }.pixels(index, padded).count(),
            false => slide.pixels(index, side).count().max(1),
        };
        // Only the powers of two in a count go into the weights. Any other reciprocal could miss a mean that is whole.
        let mut counts = Vec::new();
        let table = Table::new(outputs, kernel, &mut |index| {
            let count = count(index);
            let folded = 1 << count.trailing_zeros();
            counts.push((count / folded) as f64);
            slide.pixels(index, side).map(|at| (at, 1.0 / folded as f64)).collect()
        })?;
        if counts.iter().all(|count| Some(count) == counts.first()) {
            counts.truncate(1);
        }
        let shape: Vec<_> =
            (axis..sides.len()).map(|other| if other == axis { counts.len() } else { 1 }).collect();
        Ok(((2 + axis, table), Term::computed(&shape, x.dtype, &|index| Number::Real(counts[index]))?))
    };
    let (tables, counts): (_, Vec<_>) =
        windows(call)?.into_iter().enumerate().map(table).collect::<Result<_>>()?;
    let pooled =
        b.taps(x, tables, kind == Kind::Max, if kind == Kind::Max { f64::NEG_INFINITY } else { 0.0 })?;
    let divisor = counts.iter().try_fold(Term::scalar(1.0), |all, one| b.map(Multiply, &[&all, one]))?;
    if divisor.is_constant() && divisor.values()?.iter().eq([Number::Real(1.0)]) {
        Ok(pooled)
    } else {
        b.map(Divide, &[&pooled, &divisor])
    }
}

/// Each maximum's place is the first in its window, counted over the whole input. The last axis is pooled first.
fn maxima_and_places(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let (x, windows) = (call.input(0)?, windows(call)?);
    let (sides, pixels) = (&x.shape[2..], count(&x.shape[2..])?);
    let in_plane = Term::counting(pixels, 0, 1)?.reshaped([&[1, 1], sides].concat())?;
    let (mut maxima, mut places) = (x.clone(), in_plane);
    for (axis, (slide, outputs)) in (2..x.rank()).zip(windows).rev() {
        let mut sources = memory::with_capacity(count(&[slide.kernel, outputs])?)?;
        sources.resize(slide.kernel * outputs, None);
        for place in 0..outputs {
            // A pixel that is repeated in place of the padding changes nothing.
            let pixels: Vec<usize> = slide.pixels(place, x.shape[axis]).collect();
            let first =
                pixels.first().ok_or_else(|| Error::invalid("a window lies wholly in the padding"))?;
            (0..slide.kernel)
                .for_each(|tap| sources[tap * outputs + place] = Some(*pixels.get(tap).unwrap_or(first)));
        }
        let mut by_tap = |term: &Term| {
            let shape = [&term.shape[..axis], &[slide.kernel, outputs], &term.shape[axis + 1..]].concat();
            b.pick(term, vec![(axis, sources.clone())], &term.number(0.0)?)?.reshaped(shape)
        };
        let (values, candidates) = (by_tap(&maxima)?, by_tap(&places)?);
        let best = b.reduce(&values, &[axis], Reduction::Max)?;
        let is_best = b.map(Same, &[&values, &best])?;
        let candidates = b.map(Select, &[&is_best, &candidates, &Term::integer(pixels as i64)])?;
        let shape = [&best.shape[..axis], &best.shape[axis + 1..]].concat();
        places = b.reduce(&candidates, &[axis], Reduction::Min)?.reshaped(shape.clone())?;
        maxima = best.reshaped(shape)?;
    }
    if call.flag("storage_order", false) {
        let reversed: Vec<usize> = (0..sides.len()).rev().collect();
        let by_column =
            Term::counting(pixels, 0, 1)?.reshaped(sides.iter().rev().copied().collect::<Vec<_>>())?;
        let table = b.transpose(&by_column, &reversed)?.reshaped([1, pixels, 1])?;
        places = b.gather(&table, &places.reshaped([1, places.count(), 1])?)?.reshaped(places.shape)?;
    }
    Ok(vec![maxima, b.map(Add, &[&places, &plane_starts(&x.shape)?])?])
}

/// The index of each plane's first element, in a shape that broadcasts to this one.
fn plane_starts(shape: &[usize]) -> Result<Term> {
    let (pixels, planes) = (count(&shape[2..])?, [&shape[..2], &vec![1; shape.len() - 2]].concat());
    Term::computed(&planes, Dtype::I64, &|plane| Number::Integer((plane * pixels) as i64))
}

fn unpool(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, indices) = (call.input(0)?, call.input(1)?);
    let sides = &x.shape[x.axis(2)?..];
    let slides = Slide::all(call, sides, &call.sizes("kernel_shape", sides.len(), 0, 1)?)?;
    let grown = slides.iter().zip(sides).map(|(slide, side)| {
        (side.saturating_sub(1) * slide.stride + slide.kernel)
            .saturating_sub(slide.padding[0] + slide.padding[1])
    });
    let shape = match call.optional(2) {
        Some(_) => call.shape(2)?,
        None => x.shape[..2].iter().copied().chain(grown).collect(),
    };
    if indices.shape != x.shape || shape.len() != x.rank() || shape[..2] != x.shape[..2] {
        return Err(Error::invalid(format!(
            "values, indices and an output of shapes {:?}, {:?} and {shape:?} do not fit together",
            x.shape, indices.shape
        )));
    }
    // Plane by plane, which a GPU can do in parallel.
    let (planes, pixels, values) = (x.shape[0] * x.shape[1], count(&shape[2..])?, count(sides)?);
    let places = b.map(Subtract, &[indices, &plane_starts(&shape)?])?.reshaped([planes, values, 1])?;
    b.confine(&places, "the index within its channel", [0, pixels as i64 - 1])?;
    let zeros = b.expand(&x.number(0.0)?, &[planes, pixels, 1])?;
    b.scatter([&zeros, &places, &x.reshaped([planes, values, 1])?], None)?.reshaped(shape)
}

fn local_response(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, size) = (call.input(0)?, call.size("size", 0, 1)?);
    let (channels, squares) = (x.shape[x.axis(1)?], b.map(Multiply, &[x, x])?);
    let slide = Slide { kernel: size, stride: 1, dilation: 1, padding: [(size - 1) / 2, size / 2] };
    let table =
        Table::new(channels, size, &mut |own| slide.pixels(own, channels).map(|at| (at, 1.0)).collect())?;
    let sums = b.taps(&squares, vec![(1, table)], false, 0.0)?;
    let base = b.affine(&sums, call.float("alpha", 1e-4) / size as f64, call.float("bias", 1.0))?;
    let factor = b.map(Power, &[&base, &Term::scalar(-call.float("beta", 0.75))])?;
    b.map(Multiply, &[x, &factor])
}
