//! What is a few other operators in a row, as `Einsum` is transposes and matrix products.

use super::Operator as Op;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::term::count;
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::import::onnx::proto;
use crate::op::function::Function;
use crate::op::tensor_ops::Reduction;

pub(super) const ALL: &[Op] = &[
    Op::new("Einsum", [1, usize::MAX], "equation", einsum),
    Op::new("AffineGrid", [2, 2], "align_corners", affine_grid).known(&[1]),
    Op::new("EyeLike", [1, 1], "dtype k", eye),
    Op::new("Trilu", [1, 2], "upper", triangle).known(&[1]),
];

/// A term whose axes have distinct labels. Those of an ellipsis are negative, and count from its end.
struct Labelled(Term, Vec<i32>);

/// The labels of one operand, whose ellipsis stands for as many axes as `spare` says of its letters.
fn labels(text: &str, spare: impl Fn(usize) -> usize) -> Vec<i32> {
    let letters = |text: &str| text.bytes().map(i32::from).collect::<Vec<_>>();
    match text.split_once("...").map(|(before, after)| (letters(before), letters(after))) {
        Some((before, after)) => {
            let axes = spare(before.len() + after.len()) as i32;
            [before, (-axes..0).collect(), after].concat()
        }
        None => letters(text),
    }
}

fn einsum(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let equation = call.text("equation", "").replace(' ', "");
    let misfit = || Error::invalid(format!("the equation {equation:?} does not fit the inputs' shapes"));
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let operands: Vec<_> = (call.all()?.into_iter().zip(left.split(',')))
        .map(|(term, text)| (term, labels(text, |letters| term.rank().saturating_sub(letters))))
        .collect();
    let is_plain = equation
        .replace("...", "")
        .replace("->", "")
        .bytes()
        .all(|byte| byte.is_ascii_alphabetic() || byte == b',');
    if !is_plain
        || left.split(',').count() != call.inputs.len()
        || operands.iter().any(|(term, own)| own.len() != term.rank())
    {
        return Err(misfit());
    }
    let mut all: Vec<(i32, usize)> =
        operands.iter().flat_map(|(term, own)| own.iter().copied().zip(term.shape.clone())).collect();
    // A label's length is its first here. Any other must be 1.
    all.sort_by_key(|&(label, length)| (label, length == 1));
    let length = |label: i32| all.iter().find(|entry| entry.0 == label).map(|entry| entry.1);
    let mut wanted: Vec<i32> = all.iter().map(|entry| entry.0).collect();
    wanted.retain(|&label| label < 0 || all.iter().filter(|entry| entry.0 == label).count() == 1);
    wanted.dedup();
    if let Some(text) = right {
        wanted = labels(text, |_| all.first().map_or(0, |entry| (-entry.0).max(0) as usize));
    }
    let is_odd = |index: usize| length(wanted[index]).is_none() || wanted[..index].contains(&wanted[index]);
    if (0..wanted.len()).any(is_odd) || all.iter().any(|&(label, own)| own != 1 && Some(own) != length(label))
    {
        return Err(misfit());
    }

    let mut result: Option<Labelled> = None;
    for (index, (term, own)) in operands.iter().enumerate() {
        // One walk takes diagonals, and repeats the axes of length 1.
        let mut distinct = own.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let step = |label| {
            own.iter()
                .zip(term.axes())
                .filter(|(own, axis)| **own == label && axis.0 != 1)
                .map(|(_, axis)| axis.1)
                .sum()
        };
        distinct.sort_by_key(|&label| own.iter().position(|&other| other == label));
        let walk: Vec<_> = distinct.iter().map(|&label| (length(label).unwrap_or(1), step(label))).collect();
        let next = Labelled(b.walk(term, 0, &walk)?, distinct);
        let later: Vec<i32> =
            operands[index + 1..].iter().flat_map(|(_, own)| own).chain(&wanted).copied().collect();
        result = Some(match result {
            Some(earlier) => contract(b, earlier, next, &later)?,
            None => next,
        });
    }
    arranged(b, &result.ok_or_else(misfit)?, &wanted)
}

/// With these axes in this order, and summed over the others.
fn arranged(b: &mut Builder, Labelled(term, own): &Labelled, wanted: &[i32]) -> Result<Term> {
    let others: Vec<usize> = (0..own.len()).filter(|&axis| !wanted.contains(&own[axis])).collect();
    let order: Vec<usize> =
        wanted.iter().filter_map(|label| own.iter().position(|other| other == label)).collect();
    let sum = b.reduce(term, &others, Reduction::Sum)?;
    b.transpose(&sum, &[&order[..], &others].concat())?
        .reshaped(order.iter().map(|&axis| term.shape[axis]).collect::<Vec<_>>())
}

/// Their product, summed over the axes that are not needed `later`.
fn contract(b: &mut Builder, x: Labelled, y: Labelled, later: &[i32]) -> Result<Labelled> {
    let those = |of: &Labelled, other: &Labelled, is: [bool; 2]| -> Vec<i32> {
        of.1.iter().copied().filter(|label| [other.1.contains(label), later.contains(label)] == is).collect()
    };
    let (batch, depth) = (those(&x, &y, [true, true]), those(&x, &y, [true, false]));
    let (rows, columns) = (those(&x, &y, [false, true]), those(&y, &x, [false, true]));
    let mut stack = |of: &Labelled, [down, across]: [&[i32]; 2]| {
        let term = arranged(b, of, &[&batch, down, across].concat())?;
        let (own, sides) = term.shape.split_at(batch.len());
        let (down, across) = sides.split_at(down.len());
        Ok::<_, Error>((term.reshaped([count(own)?, count(down)?, count(across)?])?, term.shape))
    };
    let ((left, first), (right, second)) = (stack(&x, [&rows, &depth])?, stack(&y, [&depth, &columns])?);
    let shape = [&first[..batch.len() + rows.len()], &second[batch.len() + depth.len()..]].concat();
    Ok(Labelled(b.matmul(&left, &right)?.reshaped(shape)?, [batch, rows, columns].concat()))
}

/// A sum over the axes of each one's coordinates times its column of the matrix, so that no constant is as large as the grid.
fn affine_grid(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (theta, size) = (call.input(0)?, call.shape(1)?);
    let rank = size.len().saturating_sub(2);
    if !(2..=3).contains(&rank) || theta.shape != [size[0], rank, rank + 1] {
        return Err(Error::invalid(format!(
            "matrices of shape {:?} do not fit the size {size:?}",
            theta.shape
        )));
    }
    let column = |b: &mut Builder, index| {
        b.narrow(theta, 2, index, 1)?.reshaped([&size[..1], &vec![1; rank], &[rank]].concat())
    };
    let mut grid = column(b, rank)?;
    for (axis, &length) in size[2..].iter().enumerate() {
        let (count, side) =
            (b.cast(&Term::counting(length, 1 + axis, rank + 2)?, Dtype::F32)?, length as f64);
        let coordinates = match call.flag("align_corners", false) {
            true => b.affine(&count, 2.0 / (side - 1.0).max(1.0), -1.0)?,
            false => b.affine(&count, 2.0 / side, 1.0 / side - 1.0)?,
        };
        let factors = column(b, rank - 1 - axis)?;
        grid = b.map(Function::MultiplyAdd, &[&factors, &coordinates, &grid])?;
    }
    Ok(grid)
}

fn eye(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let &[rows, columns] = &x.shape[..] else {
        return Err(Error::invalid(format!("it needs 2 axes, but has shape {:?}", x.shape)));
    };
    let shift = Term::integer(call.int("k", 0).clamp(-(rows as i64), columns as i64));
    let diagonal = b.map(Function::Add, &[&Term::counting(rows, 0, 2)?, &shift])?;
    let is_on_it = b.map(Function::Equal, &[&diagonal, &Term::counting(columns, 1, 2)?])?;
    b.cast(&is_on_it, call.attribute("dtype").map_or(Ok(x.dtype), |named| proto::dtype(named.int))?)
}

fn triangle(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, shift) = (call.input(0)?, call.numbers(1)?.map_or(0.0, |values| values[0]));
    let (rows, columns) =
        (Term::counting(x.shape[x.axis(-2)?], 0, 2)?, Term::counting(x.shape[x.axis(-1)?], 1, 2)?);
    let diagonal = b.map(
        Function::Add,
        &[&rows, &Term::integer((shift as i64).clamp(-(x.count() as i64), x.count() as i64))],
    )?;
    let sides = if call.flag("upper", true) { [&diagonal, &columns] } else { [&columns, &diagonal] };
    let is_kept = b.map(Function::LessOrEqual, &sides)?;
    b.map(Function::Select, &[&is_kept, x, &x.number(0.0)?])
}
