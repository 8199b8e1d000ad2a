//! The operators that select elements by their values. But for `TopK`, the data decide how many, so the host computes them.

use std::cmp::Ordering;

use super::Operator as Op;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::values::{Number, Values};
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::op::top_k::{TopK, compare};

pub(super) const ALL: &[Op] = &[
    Op::with_outputs("TopK", [2, 2], "axis largest sorted", top_k).known(&[1]),
    Op::new("NonZero", [1, 1], "", non_zero).reads(&[0]),
    Op::new("Compress", [2, 2], "axis", compress).reads(&[1]),
    Op::with_outputs("Unique", [1, 1], "axis sorted", unique).reads(&[0]),
];

fn top_k(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let Ok(k) = usize::try_from(call.input(1)?.reshaped([])?.values()?.get(0).integer()) else {
        return Err(Error::invalid("k is negative"));
    };
    Ok(b.top_k(call.input(0)?, call.axis(-1)?, TopK { k, largest: call.flag("largest", true) })?.into())
}

/// Indices, in a shape that has as many elements.
pub(super) fn indices(shape: &[usize], all: &[usize]) -> Result<Term> {
    Term::computed(shape, Dtype::I64, &|at| Number::Integer(all[at] as i64))
}

/// The slices of `data` at these places along an axis, all of which it has.
pub(super) fn slices(b: &mut Builder, data: &Term, axis: usize, places: &[usize]) -> Result<Term> {
    let mut shape = data.shape.clone();
    shape[axis] = places.len();
    b.gather(&data.reshaped(data.around(axis))?, &indices(&[1, places.len(), 1], places)?)?.reshaped(shape)
}

/// Where the elements that are not zero lie.
fn true_places(term: &Term) -> Result<Vec<usize>> {
    fn places<T: Copy>(all: &[T], is_true: impl Fn(T) -> bool) -> Result<Vec<usize>> {
        let mut places = memory::with_capacity(all.iter().filter(|&&one| is_true(one)).count())?;
        places.extend((0..all.len()).filter(|&at| is_true(all[at])));
        Ok(places)
    }
    match &*term.values()? {
        Values::Bool(all) => places(all, |one| one),
        Values::Integer(all) => places(all, |one| one != 0),
        Values::Real(all) => places(all, |one| one != 0.0),
        Values::Double(all) => places(all, |one| one != 0.0),
    }
}

fn non_zero(_: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    // As in ONNX Runtime, a scalar has one axis.
    let (places, axes) = (true_places(x)?, if x.rank() == 0 { vec![(1, 1)] } else { x.axes() });
    Term::computed(&[axes.len(), places.len()], Dtype::I64, &|at| {
        let (length, step) = axes[at / places.len()];
        Number::Integer((places[at % places.len()] / step as usize % length) as i64)
    })
}

/// The first input and the node's axis. Without one, it is flattened.
fn along_axis(call: &Call<'_>) -> Result<(Term, usize)> {
    let x = call.input(0)?;
    Ok(match call.attribute("axis") {
        Some(_) => (x.clone(), call.axis(0)?),
        None => (x.reshaped([x.count()])?, 0),
    })
}

fn compress(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let ((x, axis), mut places) = (along_axis(call)?, true_places(call.input(1)?)?);
    places.retain(|&place| place < x.shape[axis]);
    slices(b, &x, axis, &places)
}

fn unique(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let (x, axis) = along_axis(call)?;
    let ([outer, length, inner], values) = (x.around(axis), x.values()?);
    let order_of = |a: &usize, b: &usize| {
        let element =
            |slice: usize, at: usize| values.get((at / inner * length + slice) * inner + at % inner);
        let mut orders = (0..outer * inner).map(|at| compare(element(*a, at), element(*b, at)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut order = memory::collect(0..length)?;
    order.sort_unstable_by(|a, b| order_of(a, b).then(a.cmp(b)));
    let mut groups = memory::with_capacity(length)?;
    groups.extend(order.chunk_by(|a, b| order_of(a, b).is_eq()));
    if !call.flag("sorted", true) {
        groups.sort_unstable_by_key(|group| group[0]);
    }
    let mut inverse = memory::zeroed(length)?;
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&slice| inverse[slice] = number);
    }
    let firsts = memory::collect(groups.iter().map(|group| group[0]))?;
    let counts = memory::collect(groups.iter().map(|group| group.len()))?;
    let lists = [&firsts, &inverse, &counts].map(|list| indices(&[list.len()], list));
    [slices(b, &x, axis, &firsts)].into_iter().chain(lists).collect()
}
