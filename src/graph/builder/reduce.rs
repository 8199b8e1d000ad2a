//! Sums along axes, and their kin: reductions, running sums and matrix products.

use super::term::count;
use super::{Builder, Term};
use crate::base::error::{Error, Result};
use crate::base::values::Number;
use crate::op::Op;
use crate::op::function::Function;
use crate::op::pointwise::broadcast;
use crate::op::tensor_ops::{Reduction, TensorOp};

impl Builder {
    /// Over some axes, which are left with length 1.
    pub fn reduce(&mut self, term: &Term, axes: &[usize], reduction: Reduction) -> Result<Term> {
        let Some(&last) = axes.iter().max() else { return Ok(term.clone()) };
        // Neighbouring axes go together.
        let first = (0..=last).rev().take_while(|axis| axes.contains(axis)).last().unwrap_or(last);
        let (outer, inner) = (term.around(first)[0], term.around(last)[2]);
        let (length, mut shape) = (term.shape[first..=last].iter().product::<usize>(), term.shape.clone());
        shape[first..=last].fill(1);

        let mut reduced = term.reshaped([outer, length, inner])?;
        if self.folds(&[term], &shape)? {
            let neutral = Number::Real(reduction.neutral());
            let neutral = term
                .dtype
                .range()
                .map_or(neutral, |[low, high]| Number::Integer(neutral.integer().clamp(low, high)));
            reduced = self.fold(
                &reduction,
                &[&reduced],
                (&[outer, 1, inner], term.dtype),
                Box::new(move |values, index| {
                    let mut along = (0..length)
                        .map(|a| values[0].get((index / inner * length + a) * inner + index % inner));
                    along.try_fold(neutral, |all, next| reduction.function().apply([all, next, next]))
                }),
            )?;
        }
        // A long axis goes in steps, which gives threads enough to share. One thread takes a whole run of integers.
        while let length @ (0 | 2..) = reduced.shape[1] {
            let run = if !term.dtype.is_float() {
                256
            } else if length > 1 << 16 {
                4096
            } else {
                length
            };
            reduced = self.apply(Op::TensorOp(TensorOp::Reduce(reduction, run.min(length))), &[&reduced])?;
        }
        let others: Vec<usize> = axes.iter().copied().filter(|&axis| axis < first).collect();
        self.reduce(&reduced.reshaped(shape)?, &others, reduction)
    }

    /// Each element plus all before it along an axis. Every step doubles how many are added up.
    pub fn running_sum(&mut self, term: &Term, axis: usize) -> Result<Term> {
        let (sides, length) = (term.around(axis), term.shape[axis]);
        // With the axis in front, no step copies.
        let mut sums = self.transpose(&term.reshaped(sides)?, &[1, 0, 2])?;
        for shift in (0..).map(|step| 1 << step).take_while(|&shift| shift < length) {
            let (done, earlier, later) = (
                self.narrow(&sums, 0, 0, shift)?,
                self.narrow(&sums, 0, 0, length - shift)?,
                self.narrow(&sums, 0, shift, length - shift)?,
            );
            let rest = self.map(Function::Add, &[&earlier, &later])?;
            sums = self.concat(&[&done, &rest], 0)?;
        }
        self.transpose(&sums, &[1, 0, 2])?.reshaped(term.shape.clone())
    }

    /// As NumPy's.
    pub fn matmul(&mut self, x: &Term, y: &Term) -> Result<Term> {
        let misfit =
            || Error::invalid(format!("the shapes {:?} and {:?} cannot be multiplied", x.shape, y.shape));
        // A vector is one row on the left, and one column on the right.
        let (left, rows, depth) = match x.shape[..] {
            [ref batch @ .., rows, depth] => (batch, Some(rows), depth),
            [depth] => (&[][..], None, depth),
            [] => return Err(misfit()),
        };
        let (right, columns) = match y.shape[..] {
            [ref batch @ .., same, columns] if same == depth => (batch, Some(columns)),
            [same] if same == depth => (&[][..], None),
            _ => return Err(misfit()),
        };
        let batch = broadcast(&[left, right])?;
        let shape: Vec<usize> = batch.iter().copied().chain(rows).chain(columns).collect();
        if x.count() == 0 || y.count() == 0 {
            return self.expand(&x.number(0.0)?, &shape);
        }
        let (rows, columns, matrices) = (rows.unwrap_or(1), columns.unwrap_or(1), count(&batch)?);
        let mut stack =
            |term: &Term, own: &[usize], sides: [usize; 2]| match term.count() == sides[0] * sides[1] {
                true => term.reshaped([1, sides[0], sides[1]]),
                false => self
                    .expand(&term.reshaped([own, &sides].concat())?, &[&batch[..], &sides].concat())?
                    .reshaped([matrices, sides[0], sides[1]]),
            };
        let (mut x, y) = (stack(x, left, [rows, depth])?, stack(y, right, [depth, columns])?);
        if y.shape[0] == 1 {
            x = x.reshaped([1, x.count() / depth, depth])?;
        }
        self.products(&x, &y)?.reshaped(shape)
    }

    /// As [`TensorOp::MatMul`], for any type.
    fn products(&mut self, x: &Term, y: &Term) -> Result<Term> {
        /// Multiplications that take the host about a second.
        const MOST_ON_HOST: usize = 1 << 28;
        /// Floats that are added one after another. Longer sums would lose their later terms to rounding.
        const MOST_ADDED: usize = 1 << 15;
        /// Products of integers that are in memory at once.
        const MOST_HELD: usize = 1 << 24;
        let ([rows, depth], columns) = ([x.shape[1], x.shape[2]], y.shape[2]);
        let shape = [x.shape[0].max(y.shape[0]), rows, columns];
        let run = if x.dtype.is_float() { MOST_ADDED } else { (MOST_HELD / count(&shape)?).max(1) };
        if depth > run {
            let half = (depth / 2).next_multiple_of(run);
            let mut part = |first, length| {
                let (x, y) = (self.narrow(x, 2, first, length)?, self.narrow(y, 1, first, length)?);
                self.products(&x, &y)
            };
            let (first, second) = (part(0, half)?, part(half, depth - half)?);
            return self.map(Function::Add, &[&first, &second]);
        }
        if !x.dtype.is_float() {
            let sides =
                [&x.reshaped([x.shape[0], rows, depth, 1])?, &y.reshaped([y.shape[0], 1, depth, columns])?];
            let all = self.map(Function::Multiply, &sides)?;
            return self.reduce(&all, &[2], Reduction::Sum)?.reshaped(shape);
        }
        let is_cheap = count(&shape)?.saturating_mul(depth) <= MOST_ON_HOST;
        if !(x.is_double_constant() && is_cheap && self.folds(&[x, y], &shape)?) {
            return self.apply(Op::TensorOp(TensorOp::MatMul), &[x, y]);
        }
        let counts = [x.count(), y.count()];
        self.fold(
            &"matmul",
            &[x, y],
            (&shape, x.dtype),
            Box::new(move |values, at| {
                let row = at / columns * depth % counts[0];
                let column = at / columns / rows * depth * columns % counts[1] + at % columns;
                Ok(Number::Real(
                    (0..depth)
                        .map(|k| values[0].get(row + k).real() * values[1].get(column + k * columns).real())
                        .sum(),
                ))
            }),
        )
    }
}
