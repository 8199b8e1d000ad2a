//! The operators that make constants, or that rearrange elements in a way that shapes decide.

use super::Operator as Op;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::values::Number;
use crate::graph::builder::term::{self, among};
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::{Call, axes};

/// The longest `Range`.
const MAX_RANGE: f64 = (1 << 24) as f64;

pub(super) const ALL: &[Op] = &[
    Op::new("Constant", [0, 0], "value value_float value_floats value_int value_ints", constant),
    Op::new("ConstantOfShape", [1, 1], "value", |b, call| {
        b.expand(&call.tensor.map_or(Ok(Term::scalar(0.0)), |value| value.reshaped([]))?, &call.shape(0)?)
    })
    .known(&[0]),
    Op::new("Range", [3, 3], "stash_type", range).known(&[0, 1, 2]),
    Op::new("Shape", [1, 1], "start end", shape),
    Op::new("Size", [1, 1], "", |_, call| Ok(Term::integer(call.input(0)?.count() as i64))),
    Op::new("Dropout", [1, 3], "ratio seed", dropout).known(&[2]).limits("not in training mode"),
    Op::new("Reshape", [2, 2], "allowzero", reshape).known(&[1]),
    Op::new("Flatten", [1, 1], "axis", flatten),
    Op::new("Squeeze", [1, 2], "axes", squeeze).known(&[1]),
    Op::new("Unsqueeze", [1, 2], "axes", unsqueeze).known(&[1]),
    Op::new("Transpose", [1, 1], "perm", transpose),
    Op::new("Expand", [2, 2], "", |b, call| b.expand(call.input(0)?, &call.shape(1)?)).known(&[1]),
    Op::new("Tile", [2, 2], "", tile).known(&[1]),
    Op::new("Slice", [3, 5], "", slice).known(&[1, 2, 3, 4]),
    Op::with_outputs("Split", [1, 2], "axis split num_outputs", split).known(&[1]),
    Op::new("Concat", [1, usize::MAX], "axis", |b, call| b.concat(&call.all()?, call.axis(0)?)),
    Op::new("DepthToSpace", [1, 1], "blocksize mode=DCR|CRD", |b, call| blocks(b, call, true)),
    Op::new("SpaceToDepth", [1, 1], "blocksize mode=DCR|CRD", |b, call| blocks(b, call, false)),
];

fn constant(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let value = call.node.attributes.first().ok_or_else(|| Error::invalid("it has no value"))?;
    Ok(match (value.name.as_str(), call.tensor) {
        (_, Some(tensor)) => tensor.clone(),
        ("value_float", _) => Term::scalar(value.float.into()),
        ("value_int", _) => Term::integer(value.int),
        ("value_floats", _) => Term::computed(&[value.floats.len()], Dtype::F32, &|index| {
            Number::Real(value.floats[index].into())
        })?,
        _ => Term::computed(&[value.ints.len()], Dtype::I64, &|index| Number::Integer(value.ints[index]))?,
    })
}

fn range(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let one = |index| Ok::<_, Error>(call.input(index)?.reshaped([])?.values()?.get(0));
    let (ends, dtype) = ([one(0)?, one(1)?, one(2)?], call.input(0)?.dtype);
    let ([start, end, step], [first, last, stride]) =
        (ends.map(Number::real), ends.map(|end| i128::from(end.integer())));
    let count = match dtype.is_float() || stride == 0 {
        true => ((end - start) / step).ceil(),
        false => ((last - first + stride - stride.signum()) / stride) as f64,
    };
    if count.is_nan() || count > MAX_RANGE {
        return Err(Error::invalid(format!(
            "from {start} to {end} in steps of {step} is more than {MAX_RANGE} values"
        )));
    }
    Term::computed(&[count as usize], dtype, &|index| match dtype.is_float() {
        true => Number::Real(start + index as f64 * step),
        false => Number::Integer((first + index as i128 * stride) as i64),
    })
}

/// An end of a slice, which counts from the far end if it is negative.
fn clamp(index: i64, length: usize, [least, most]: [i64; 2]) -> i64 {
    (if index < 0 { index.saturating_add(length as i64) } else { index }).min(most).max(least)
}

fn shape(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let shape = &call.input(0)?.shape;
    let end = |name, default| clamp(call.int(name, default), shape.len(), [0, shape.len() as i64]) as usize;
    let part = shape.get(end("start", 0)..end("end", i64::MAX)).unwrap_or_default();
    Term::computed(&[part.len()], Dtype::I64, &|axis| Number::Integer(part[axis] as i64))
}

fn dropout(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    match call.numbers(2)?.as_deref() {
        None | Some([0.0]) => call.input(0).cloned(),
        Some(_) => Err(Error::unsupported("training mode is not supported")),
    }
}

fn reshape(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, mut sides) = (call.input(0)?, call.integers(1)?);
    for (side, &own) in
        sides.iter_mut().zip(&x.shape).filter(|(side, _)| **side == 0 && !call.flag("allowzero", false))
    {
        *side = own as i64;
    }
    if let Some(open) = sides.iter().position(|&side| side == -1) {
        sides[open] = 1;
        sides[open] = x.count().checked_div(term::shape(&sides)?.iter().product()).unwrap_or(0) as i64;
    }
    x.reshaped(term::shape(&sides)?)
}

fn flatten(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let axis = if call.int("axis", 1) == x.rank() as i64 { x.rank() } else { call.axis(1)? };
    x.reshaped([x.shape[..axis].iter().product(), x.shape[axis..].iter().product()])
}

fn squeeze(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let named = call.list("axes", 1)?.map(|given| axes(x, &given)).transpose()?;
    let stays = |axis: &usize| named.as_ref().map_or(x.shape[*axis] != 1, |named| !named.contains(axis));
    x.reshaped((0..x.rank()).filter(stays).map(|axis| x.shape[axis]).collect::<Vec<_>>())
}

fn unsqueeze(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, given) = (call.input(0)?, call.list("axes", 1)?.unwrap_or_default());
    let widened = x.reshaped([&x.shape[..], &vec![1; given.len()]].concat())?;
    let (new, mut own) = (axes(&widened, &given)?, x.shape.iter().copied());
    x.reshaped(
        (0..widened.rank())
            .filter_map(|axis| if new.contains(&axis) { Some(1) } else { own.next() })
            .collect::<Vec<_>>(),
    )
}

fn transpose(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let order = call.ints("perm").map_or(Ok((0..x.rank()).rev().collect()), |order| axes(x, &order))?;
    if order.len() != x.rank() {
        return Err(Error::invalid(format!("{order:?} is not an order of the axes of {:?}", x.shape)));
    }
    b.transpose(x, &order)
}

fn tile(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (mut x, repeats) = (call.input(0)?.clone(), call.shape(1)?);
    if repeats.len() != x.rank() {
        return Err(Error::invalid(format!("repeats {repeats:?} do not fit shape {:?}", x.shape)));
    }
    for (axis, times) in repeats.into_iter().enumerate().rev() {
        let ([outer, length, inner], mut shape) = (x.around(axis), x.shape.clone());
        shape[axis] *= times;
        x = b
            .expand(&x.reshaped([outer, 1, length * inner])?, &[outer, times, length * inner])?
            .reshaped(shape)?;
    }
    Ok(x)
}

fn slice(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, starts, ends) = (call.input(0)?, call.integers(1)?, call.integers(2)?);
    let sliced = axes(x, &call.list("", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()))?;
    let steps = call.list("", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), sliced.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return Err(Error::invalid(
            "starts, ends, axes and steps must be equally many, and no step may be 0",
        ));
    }
    let (mut walk, mut first) = (x.axes(), 0);
    for (index, axis) in sliced.into_iter().enumerate() {
        let ((length, stride), side) = (walk[axis], walk[axis].0 as i64);
        let step = steps[index].clamp(-side - 1, side + 1);
        let [starts_in, ends_in] = if step > 0 { [[0, side]; 2] } else { [[0, side - 1], [-1, side - 1]] };
        let (start, end) = (clamp(starts[index], length, starts_in), clamp(ends[index], length, ends_in));
        let span = ((end - start) * step.signum()).clamp(0, side) as usize;
        first += start as usize * stride as usize;
        walk[axis] = (span.div_ceil(step.unsigned_abs() as usize), stride * step as isize);
    }
    b.walk(x, first, &walk)
}

fn split(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let (x, axis, parts) = (call.input(0)?, call.axis(0)?, call.node.outputs.len());
    let (length, each) = (x.shape[axis], x.shape[axis].div_ceil(parts));
    let lengths: Vec<usize> = match call.list("split", 1)? {
        Some(given) => given
            .iter()
            .map(|&part| among(part, length + 1).filter(|_| part >= 0).unwrap_or(length + 1))
            .collect(),
        None => (0..parts).map(|part| each.min(length.saturating_sub(part * each))).collect(),
    };
    if lengths.len() != parts || lengths.iter().sum::<usize>() != length {
        return Err(Error::invalid(format!(
            "an axis of {length} cannot be split into its {parts} outputs as asked"
        )));
    }
    let starts = lengths.iter().scan(0, |start, length| Some(std::mem::replace(start, *start + length)));
    starts.zip(&lengths).map(|(start, &length)| b.narrow(x, axis, start, length)).collect()
}

/// From channels to blocks of pixels if `to_space`, and otherwise back.
fn blocks(b: &mut Builder, call: &Call<'_>, to_space: bool) -> Result<Term> {
    let (x, side) = (call.input(0)?, call.size("blocksize", 0, 1)?);
    let &[n, c, h, w] = &x.shape[..] else {
        return Err(Error::invalid(format!("it needs 4 axes, but has shape {:?}", x.shape)));
    };
    let (channel_first, area) = (call.text("mode", "DCR") == "CRD", side * side);
    let (c, h, w) = if to_space { (c / area, h, w) } else { (c, h / side, w / side) };
    let (split, order, shape) = match (to_space, channel_first) {
        (true, false) => ([n, side, side, c, h, w], [0, 3, 4, 1, 5, 2], [n, c, h * side, w * side]),
        (true, true) => ([n, c, side, side, h, w], [0, 1, 4, 2, 5, 3], [n, c, h * side, w * side]),
        (false, false) => ([n, c, h, side, w, side], [0, 3, 5, 1, 2, 4], [n, c.saturating_mul(area), h, w]),
        (false, true) => ([n, c, h, side, w, side], [0, 1, 3, 5, 2, 4], [n, c.saturating_mul(area), h, w]),
    };
    b.transpose(&x.reshaped(split)?, &order)?.reshaped(shape)
}
