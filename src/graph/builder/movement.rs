//! Moving elements: strided copies, joins, gathers and scatters.

use super::term::{self, Data};
use super::{Builder, Term};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::tensor::offset;
use crate::base::values::{Number, Values};
use crate::graph::fusion::walks;
use crate::op::pointwise::broadcast;
use crate::op::tensor_ops::{Reduction, Strided, TensorOp, place};
use crate::op::{Op, check};

/// Up to this many runs, a join copies each. Beyond, it transposes.
const FEW_RUNS: usize = 8;

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Builder {
    /// The elements that a walk from `start` visits, in the shape of its lengths. It stays inside the term.
    pub fn walk(&mut self, term: &Term, start: usize, axes: &[(usize, isize)]) -> Result<Term> {
        let shape: Vec<usize> = axes.iter().map(|&(length, _)| length).collect();
        let count = term::count(&shape)?;
        let merged = if count > 0 { walks::merged(axes) } else { Vec::new() };
        let is_contiguous = matches!(merged[..], [] | [(_, 1)]);
        if is_contiguous && count == term.count() {
            return term.reshaped(shape);
        }
        let strided = Strided::new(start, &merged);
        let source = move |index| start.wrapping_add_signed(offset(&merged, index));
        if self.folds(&[term], &shape)? {
            return self.fold(
                &(start, axes),
                &[term],
                (&shape, term.dtype),
                Box::new(move |values, index| Ok(values[0].get(source(index)))),
            );
        }
        if is_contiguous {
            let whole = self.value(term)?;
            return Ok(Term {
                data: Data::Device(self.graph.view(whole, start, &shape)),
                shape,
                dtype: term.dtype,
            });
        }
        match strided {
            Some(walk) => self.apply(Op::TensorOp(TensorOp::Strided(walk)), &[term])?.reshaped(shape),
            None => {
                let sources = Term::computed(&[1, count, 1], Dtype::I64, &|index| {
                    Number::Integer(source(index) as i64)
                })?;
                self.gather(&term.reshaped([1, term.count(), 1])?, &sources)?.reshaped(shape)
            }
        }
    }

    /// `order` has each axis once.
    pub fn transpose(&mut self, term: &Term, order: &[usize]) -> Result<Term> {
        let axes = term.axes();
        self.walk(term, 0, &order.iter().map(|&axis| axes[axis]).collect::<Vec<_>>())
    }

    pub fn expand(&mut self, term: &Term, shape: &[usize]) -> Result<Term> {
        self.walk(term, 0, &term.repeated(&broadcast(&[&term.shape, shape])?))
    }

    /// `length` steps of an axis from `first` on, all of which it has.
    pub fn narrow(&mut self, term: &Term, axis: usize, first: usize, length: usize) -> Result<Term> {
        let mut axes = term.axes();
        axes[axis].0 = length;
        self.walk(term, first * axes[axis].1 as usize, &axes)
    }

    /// There is at least one part.
    pub fn concat(&mut self, parts: &[&Term], axis: usize) -> Result<Term> {
        let shape = check::joined(&parts.iter().map(|part| &part.shape[..]).collect::<Vec<_>>(), axis)?;
        let (dtype, [outer, _, inner]) = (parts[0].dtype, parts[0].around(axis));
        let parts: Vec<&Term> = parts.iter().copied().filter(|part| part.count() > 0).collect();
        if let Some(odd) = parts.iter().find(|part| part.dtype.computed() != parts[0].dtype.computed()) {
            return Err(Error::invalid(format!(
                "{} and {} cannot be joined",
                parts[0].dtype.name(),
                odd.dtype.name()
            )));
        }
        if let [only] = parts[..] {
            return Ok(only.clone());
        }
        if self.folds(&parts, &shape)? {
            // Where each part starts within one run of the result.
            let mut starts = vec![0];
            parts.iter().for_each(|part| starts.push(starts[starts.len() - 1] + part.count() / outer));
            let dtype = parts.first().map_or(dtype, |part| part.dtype);
            return self.fold(
                &("joined", axis),
                &parts,
                (&shape, dtype),
                Box::new(move |values, index| {
                    let (run, within) = (index / starts[values.len()], index % starts[values.len()]);
                    let part = starts.partition_point(|&start| start <= within) - 1;
                    Ok(values[part].get(run * (starts[part + 1] - starts[part]) + within - starts[part]))
                }),
            );
        }
        if outer <= FEW_RUNS {
            return self.apply(Op::Concat(axis), &parts);
        }
        // With the axis in front, the parts lie one after another. Equal parts need no copy for that.
        let unit = parts.iter().fold(0, |unit, part| gcd(unit, part.shape[axis])) * inner;
        let turn = |part: &&Term| {
            self.transpose(&part.reshaped([outer, part.count() / outer / unit, unit])?, &[1, 0, 2])
        };
        let turned = parts.iter().map(turn).collect::<Result<Vec<_>>>()?;
        let joined = self.concat(&turned.iter().collect::<Vec<_>>(), 0)?;
        self.transpose(&joined, &[1, 0, 2])?.reshaped(shape)
    }

    /// Checks that `indices` are integers that can index `length` elements.
    pub fn check_indices(&mut self, indices: &Term, length: usize) -> Result<()> {
        if indices.dtype.computed() != Dtype::I32 {
            return Err(Error::invalid(format!(
                "indices must be integers, but are {}",
                indices.dtype.name()
            )));
        }
        if length == 0 && indices.count() > 0 {
            return Err(Error::invalid("it has indices into an empty axis"));
        }
        self.confine(indices, "the index", [-(length as i64), length as i64 - 1])
    }

    /// As [`TensorOp::Gather`], for indices that have been checked.
    pub fn gather(&mut self, data: &Term, indices: &Term) -> Result<Term> {
        let ([outer, length, inner], picks) = (data.around(1), indices.shape[1]);
        let shape = [outer, picks, inner];
        if self.folds(&[data, indices], &shape)? {
            let walk = indices.repeated(&shape);
            return self.fold(
                &"gathered",
                &[data, indices],
                (&shape, data.dtype),
                Box::new(move |values, index| {
                    let row = place(values[1].get(offset(&walk, index) as usize).integer(), length);
                    Ok(values[0].get((index / inner / picks * length + row) * inner + index % inner))
                }),
            );
        }
        if indices.is_constant() && indices.count() == 1 {
            return self.narrow(data, 1, place(indices.values()?.get(0).integer(), length), 1);
        }
        self.apply(Op::TensorOp(TensorOp::Gather), &[data, indices])
    }

    /// As [`TensorOp::Scatter`], for indices that have been checked. They may also have shape `[1, J, 1]`.
    pub fn scatter(
        &mut self,
        [data, indices, updates]: [&Term; 3],
        reduction: Option<Reduction>,
    ) -> Result<Term> {
        let (length, picks) = (data.shape[1], updates.shape[1]);
        if updates.count() == 0 {
            return Ok(data.clone());
        }
        // Which element comes from where is known, as when a slice is assigned to. That is a gather, which is parallel.
        if reduction.is_none() && indices.count() == picks && self.folds(&[indices], &[length])? {
            let mut sources = memory::collect((0..length).map(|row| row as i64))?;
            for (pick, index) in indices.values()?.iter().enumerate() {
                sources[place(index.integer(), length)] = (length + pick) as i64;
            }
            let both = self.concat(&[data, updates], 1)?;
            return self
                .gather(&both, &Term::known(&[1, length, 1], Dtype::I64, Values::Integer(sources.into())));
        }
        let indices = self.expand(indices, &updates.shape)?;
        self.apply(Op::TensorOp(TensorOp::Scatter(reduction)), &[data, &indices, updates])
    }
}
