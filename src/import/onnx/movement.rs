//! Moving elements: strided copies, joins, gathers and scatters.

use super::builder::{Builder, flat, plane};
use super::elementwise::broadcast;
use super::term::{Data, Term, Type};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::tensor::offset;
use crate::op::Op;
use crate::op::tensor_ops::{AXES, Reduction, Strided, TensorOp};

/// Up to this many runs, a join copies each. Beyond, it transposes.
const FEW_RUNS: usize = 8;

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Planes of `unit` elements, in this many images.
fn in_planes(images: usize, count: usize, unit: usize) -> [usize; 4] {
    [images, count / images / unit, plane(unit)[0], plane(unit)[1]]
}

impl Builder {
    /// The elements that a walk from `start` visits, in the shape of its lengths. It stays inside the term.
    pub fn walk(&mut self, term: &Term, start: usize, axes: &[(usize, isize)]) -> Result<Term> {
        let shape: Vec<usize> = axes.iter().map(|&(length, _)| length).collect();
        let mut merged: Vec<(usize, isize)> = Vec::new();
        let count = super::term::count(&shape)?;
        for &(length, step) in axes.iter().filter(|(length, _)| *length != 1 && count > 0) {
            match merged.last_mut() {
                Some(outer) if outer.1 == step * length as isize => *outer = (outer.0 * length, step),
                _ => merged.push((length, step)),
            }
        }
        let is_contiguous = matches!(merged[..], [] | [(_, 1)]);
        if is_contiguous && count == term.count() {
            return term.reshaped(shape);
        }
        if self.folds(&[term], &shape)? {
            let values = if count == 0 { Default::default() } else { term.values()? };
            return Term::computed(&shape, term.ty, |i| {
                values[start.wrapping_add_signed(offset(&merged, i))]
            });
        }
        if is_contiguous {
            let unit = gcd(gcd(start, count), term.count());
            let op = Op::Slice { start: start / unit, end: (start + count) / unit };
            return self.node(op, &[(term, &in_planes(1, term.count(), unit))])?.reshaped(shape);
        }
        let mut walk = Strided { start, axes: [(1, 0); AXES], size: plane(count) };
        let spare = AXES
            .checked_sub(merged.len())
            .ok_or_else(|| Error::unsupported(format!("it moves more than {AXES} axes")))?;
        walk.axes[spare..].copy_from_slice(&merged);
        self.node(Op::TensorOp(TensorOp::Strided(walk)), &[(term, &flat(term.count()))])?.reshaped(shape)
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

    /// There is at least one part, and it has this axis.
    pub fn concat(&mut self, parts: &[&Term], axis: usize) -> Result<Term> {
        let (ty, mut shape, [outer, _, inner]) = (parts[0].ty, parts[0].shape.clone(), parts[0].around(axis));
        let fits = |part: &&&Term| {
            part.rank() == shape.len() && (0..shape.len()).all(|a| a == axis || part.shape[a] == shape[a])
        };
        if let Some(odd) = parts.iter().find(|part| !fits(part)) {
            return Err(Error::invalid(format!(
                "{shape:?} and {:?} cannot be joined along axis {axis}",
                odd.shape
            )));
        }
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let parts: Vec<&Term> = parts.iter().copied().filter(|part| part.count() > 0).collect();
        if let [only] = parts[..] {
            return Ok(only.clone());
        }
        if self.folds(&parts, &shape)? {
            let values = parts.iter().map(|part| part.values()).collect::<Result<Vec<_>>>()?;
            let run = |index: usize| {
                values.iter().flat_map(move |all| {
                    all[index * (all.len() / outer)..][..all.len() / outer].iter().copied()
                })
            };
            let mut joined = memory::with_capacity(shape.iter().product())?;
            joined.extend((0..if parts.is_empty() { 0 } else { outer }).flat_map(run));
            return Ok(Term::known(shape, ty, joined));
        }
        if outer <= FEW_RUNS {
            let unit = parts.iter().fold(0, |unit, part| gcd(unit, part.count() / outer));
            let four = |part: &&Term| match part.shape[..] {
                [n, c, h, w] if axis == 1 => [n, c, h, w],
                _ => in_planes(outer, part.count(), unit),
            };
            let shapes: Vec<_> = parts.iter().map(four).collect();
            let placed: Vec<_> = parts.iter().zip(&shapes).map(|(part, shape)| (*part, &shape[..])).collect();
            return self.node(Op::Concat, &placed)?.reshaped(shape);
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
        if indices.ty.is_float() || indices.ty == Type::BOOL {
            return Err(Error::invalid(format!("indices must be integers, but are {}", indices.ty.name)));
        }
        self.confine(indices, "the index", [-(length as f64), length as f64 - 1.0])
    }

    /// As [`TensorOp::Gather`], for data `[O, A, I]` and indices `[O, J, I]` or `[1, J, 1]` that have been checked.
    pub fn gather(&mut self, data: &Term, indices: &Term) -> Result<Term> {
        let ([outer, length, inner], picks) = (data.around(1), indices.shape[1]);
        let (shape, wrap) =
            (vec![outer, picks, inner], |index: f64| (index + length as f64) as usize % length);
        if self.folds(&[data, indices], &shape)? {
            let count = outer * picks * inner;
            let [values, indices_values] =
                if count == 0 { Default::default() } else { [data.values()?, indices.values()?] };
            let walk = indices.repeated(&shape);
            let one = |i: usize| {
                values[(i / inner / picks * length + wrap(indices_values[offset(&walk, i) as usize])) * inner
                    + i % inner]
            };
            return Term::computed(&shape, data.ty, one);
        }
        if let (Data::Known(index), 1) = (&indices.data, indices.count()) {
            return self.narrow(data, 1, wrap(index[0]), 1);
        }
        let operands =
            [(data, &[1, outer, length, inner][..]), (indices, &[&[1], &indices.shape[..]].concat())];
        self.node(Op::TensorOp(TensorOp::Gather), &operands)?.reshaped(shape)
    }

    /// As [`TensorOp::Scatter`], for data `[O, A, I]`, updates `[O, J, I]`, and indices of that shape or `[1, J, 1]`.
    pub fn scatter(
        &mut self,
        [data, indices, updates]: [&Term; 3],
        reduction: Option<Reduction>,
    ) -> Result<Term> {
        let ([outer, length, inner], picks) = (data.around(1), updates.shape[1]);
        if updates.count() == 0 {
            return Ok(data.clone());
        }
        // Which element comes from where is known, as when a slice is assigned to. That is a gather, which is parallel.
        if let (Data::Known(known), None) = (&indices.data, reduction)
            && known.len() == picks
            && self.folds(&[indices], &[length])?
        {
            let mut sources = memory::collect((0..length).map(|row| row as f64))?;
            for (pick, index) in known.iter().enumerate() {
                sources[(index + length as f64) as usize % length] = (length + pick) as f64;
            }
            let both = self.concat(&[data, updates], 1)?;
            return self.gather(&both, &Term::known(vec![1, length, 1], Type::INT64, sources));
        }
        let (indices, moved) = (self.expand(indices, &updates.shape)?, [1, outer, picks, inner]);
        let operands = [(data, &[1, outer, length, inner][..]), (&indices, &moved), (updates, &moved)];
        self.node(Op::TensorOp(TensorOp::Scatter(reduction)), &operands)?.reshaped(data.shape.clone())
    }
}
