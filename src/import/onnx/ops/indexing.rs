//! The operators that take indices.

use super::Operator as Op;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::term::among;
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::op::function::Function;
use crate::op::tensor_ops::Reduction;

pub(super) const ALL: &[Op] = &[
    Op::new("Gather", [2, 2], "axis", gather),
    Op::new("GatherElements", [2, 2], "axis", gather_elements),
    Op::new("GatherND", [2, 2], "batch_dims", gather_nd),
    Op::new("ScatterElements", [3, 3], "axis reduction=none|add|mul|max|min", scatter_elements),
    Op::new("ScatterND", [3, 3], "reduction=none|add|mul|max|min", scatter_nd),
    Op::new("OneHot", [3, 3], "axis", one_hot).known(&[1]).limits("an index out of range is an error"),
];

fn gather(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (data, indices, axis) = (call.input(0)?, call.input(1)?, call.axis(0)?);
    b.check_indices(indices, data.shape[axis])?;
    let picked = b.gather(&data.reshaped(data.around(axis))?, &indices.reshaped([1, indices.count(), 1])?)?;
    picked.reshaped([&data.shape[..axis], &indices.shape, &data.shape[axis + 1..]].concat())
}

fn misfit(data: &Term, indices: &Term) -> Error {
    Error::unsupported(format!(
        "indices of shape {:?} are not supported for data of shape {:?}",
        indices.shape, data.shape
    ))
}

fn gather_elements(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (data, indices, axis) = (call.input(0)?, call.input(1)?, call.axis(0)?);
    let mut walk = data.axes();
    if indices.rank() != data.rank()
        || (0..data.rank()).any(|other| other != axis && indices.shape[other] > data.shape[other])
    {
        return Err(misfit(data, indices));
    }
    (0..data.rank()).filter(|&other| other != axis).for_each(|other| walk[other].0 = indices.shape[other]);
    b.check_indices(indices, data.shape[axis])?;
    let used = b.walk(data, 0, &walk)?;
    b.gather(&used.reshaped(used.around(axis))?, &indices.reshaped(indices.around(axis))?)?
        .reshaped(indices.shape.clone())
}

fn reduction(call: &Call<'_>) -> Option<Reduction> {
    let named = [
        ("add", Reduction::Sum),
        ("mul", Reduction::Product),
        ("max", Reduction::Max),
        ("min", Reduction::Min),
    ];
    named
        .into_iter()
        .find(|(name, _)| *name == call.text("reduction", "none"))
        .map(|(_, reduction)| reduction)
}

fn scatter_elements(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (data, indices, updates, axis) = (call.input(0)?, call.input(1)?, call.input(2)?, call.axis(0)?);
    let fits = indices.rank() == data.rank()
        && (0..data.rank()).all(|other| other == axis || indices.shape[other] <= data.shape[other]);
    if !fits || updates.shape != indices.shape {
        return Err(misfit(data, indices));
    }
    b.check_indices(indices, data.shape[axis])?;
    scatter_corner(b, [data, indices, updates], axis, reduction(call))
}

/// Off the axis, the indices may reach only the first elements of the data. The others are kept.
fn scatter_corner(
    b: &mut Builder,
    operands @ [data, indices, updates]: [&Term; 3],
    axis: usize,
    reduction: Option<Reduction>,
) -> Result<Term> {
    let Some(short) =
        (0..data.rank()).find(|&other| other != axis && indices.shape[other] < data.shape[other])
    else {
        let [a, i, u] = operands.map(|term| term.reshaped(term.around(axis)));
        return b.scatter([&a?, &i?, &u?], reduction)?.reshaped(data.shape.clone());
    };
    let reached = indices.shape[short];
    let (near, far) =
        (b.narrow(data, short, 0, reached)?, b.narrow(data, short, reached, data.shape[short] - reached)?);
    let changed = scatter_corner(b, [&near, indices, updates], axis, reduction)?;
    b.concat(&[&changed, &far], short)
}

/// The data as `[1, rows, rest]`, and each tuple of indices as one row's number, in shape `[1, J, 1]`. The shape is that of
/// what they pick. Both have their first `shared` axes in common.
fn rows(b: &mut Builder, data: &Term, indices: &Term, shared: usize) -> Result<(Term, Term, Vec<usize>)> {
    let (&depth, batch) = indices
        .shape
        .split_last()
        .filter(|(depth, batch)| shared + **depth <= data.rank() && batch.starts_with(&data.shape[..shared]))
        .ok_or_else(|| misfit(data, indices))?;
    let (indexed, rest) = data.shape.split_at(shared + depth);
    let [items, each] = [&batch[..shared], &batch[shared..]].map(|sides| sides.iter().product::<usize>());
    let picks = items * each;
    let mut number = b.expand(&Term::counting(items, 0, 2)?, &[items, each])?.reshaped([1, picks, 1])?;
    for (axis, &length) in indexed[shared..].iter().enumerate() {
        let index = b.narrow(&indices.reshaped([1, picks, depth])?, 2, axis, 1)?;
        b.check_indices(&index, length)?;
        let index = from_the_start(b, &index, length)?;
        number = b.map(Function::MultiplyAdd, &[&number, &Term::integer(length as i64), &index])?;
    }
    Ok((data.reshaped([1, indexed.iter().product(), rest.iter().product()])?, number, [batch, rest].concat()))
}

fn from_the_start(b: &mut Builder, index: &Term, length: usize) -> Result<Term> {
    let is_negative = b.map(Function::Less, &[index, &Term::integer(0)])?;
    let shift = b.map(Function::Select, &[&is_negative, &Term::integer(length as i64), &Term::integer(0)])?;
    b.map(Function::Add, &[&shift, index])
}

fn gather_nd(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (data, numbers, shape) = rows(b, call.input(0)?, call.input(1)?, call.size("batch_dims", 0, 0)?)?;
    b.gather(&data, &numbers)?.reshaped(shape)
}

fn scatter_nd(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (data, numbers, _) = rows(b, call.input(0)?, call.input(1)?, 0)?;
    let updates = call.input(2)?.reshaped([1, numbers.count(), data.shape[2]])?;
    b.scatter([&data, &numbers, &updates], reduction(call))?.reshaped(call.input(0)?.shape.clone())
}

fn one_hot(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (indices, values) = (call.input(0)?, call.input(2)?.reshaped([2])?);
    let (&[depth], Some(axis)) = (&call.shape(1)?[..], among(call.int("axis", -1), indices.rank() + 1))
    else {
        return Err(Error::invalid("it needs one depth, and an axis that the output has"));
    };
    let whole = b.cast(indices, Dtype::I64)?;
    b.check_indices(&whole, depth)?;
    let mut shape = indices.shape.clone();
    shape.insert(axis, 1);
    let index = from_the_start(b, &whole, depth)?.reshaped(shape)?;
    let is_hot = b.map(Function::Equal, &[&index, &Term::counting(depth, axis, index.rank())?])?;
    let (off, on) = (b.narrow(&values, 0, 0, 1)?, b.narrow(&values, 0, 1, 1)?);
    b.map(Function::Select, &[&is_hot, &on, &off])
}
