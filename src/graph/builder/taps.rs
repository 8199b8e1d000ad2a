//! Resizing, pooling and padding, which each come down to a table of taps for every axis that changes.

use super::term::count;
use super::{Builder, Term};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::values::Number;
use crate::op::Op;
use crate::op::check::MAX_SIDE;
use crate::op::function::greatest;
use crate::op::taps::Taps;

/// The most taps in one table, counting each output as having as many as the longest.
const MAX_TAPS: usize = 1 << 23;

/// For each output along an axis, the inputs that it reads, with their weights.
#[derive(Clone, Debug)]
pub(crate) struct Table(Vec<Vec<(usize, f64)>>);

/// For each output along an axis, the one input that it copies, if any.
pub(crate) type Sources = Vec<Option<usize>>;

impl Table {
    /// `taps` gives an output's, of which there are at most `most`.
    pub fn new(
        outputs: usize,
        most: usize,
        taps: &mut dyn FnMut(usize) -> Vec<(usize, f64)>,
    ) -> Result<Self> {
        if outputs.saturating_mul(most) > MAX_TAPS {
            return Err(Error::unsupported(format!(
                "{outputs} outputs with windows of {most} are too many for one axis"
            )));
        }
        // Each row is an allocation of its own.
        memory::probe(outputs * (48 + 16 * most))?;
        let mut rows: Vec<_> = (0..outputs).map(taps).collect();
        rows.iter_mut().for_each(|row| row.retain(|(_, weight)| *weight != 0.0));
        Ok(Self(rows))
    }

    /// Each output's first tap.
    pub fn sources(&self) -> Sources {
        self.0.iter().map(|row| row.first().map(|&(index, _)| index)).collect()
    }

    fn identity(length: usize) -> Result<Self> {
        Self::new(length, 1, &mut |index| vec![(index, 1.0)])
    }

    fn changes_nothing(&self, length: usize) -> bool {
        self.0.len() == length && self.0.iter().enumerate().all(|(index, row)| row[..] == [(index, 1.0)])
    }

    fn term(&self) -> Result<Term> {
        let taps = self.0.iter().map(Vec::len).max().unwrap_or(0).max(1);
        Term::computed(&[self.0.len(), taps, 2], Dtype::F32, &|at| {
            let tap = self.0[at / 2 / taps].get(at / 2 % taps);
            Number::Real(tap.map_or(0.0, |&(index, weight)| [index as f64, weight][at % 2]))
        })
    }
}

impl Builder {
    /// Applies a table to each of some distinct axes of floats. See [`Taps`].
    pub fn taps(
        &mut self,
        term: &Term,
        mut tables: Vec<(usize, Table)>,
        max: bool,
        fill: f64,
    ) -> Result<Term> {
        let mut shape = term.shape.clone();
        tables.retain(|(axis, table)| !table.changes_nothing(shape[*axis]));
        tables.sort_by_key(|(axis, _)| *axis);
        tables.iter().for_each(|(axis, table)| shape[*axis] = table.0.len());
        if count(&shape)? == 0 || term.count() == 0 {
            return self.expand(&term.number(fill)?, &shape);
        }
        let folds = term.is_double_constant() && self.folds(&[term], &shape)?;
        let mut term = term.clone();
        while let Some((axis, table)) = tables.pop() {
            let ([outer, length, inner], mut shape) = (term.around(axis), term.shape.clone());
            shape[axis] = table.0.len();
            if folds {
                term = self.fold(
                    &(axis, table.clone(), max, fill),
                    &[&term],
                    (&shape, term.dtype),
                    Box::new(move |values, at| {
                        let (outer, row) = (at / inner / table.0.len(), &table.0[at / inner % table.0.len()]);
                        let terms = row.iter().map(|&(index, weight)| {
                            weight * values[0].get((outer * length + index) * inner + at % inner).real()
                        });
                        Ok(Number::Real(
                            terms.reduce(|a, b| if max { greatest(a, b) } else { a + b }).unwrap_or(fill),
                        ))
                    }),
                )?;
                continue;
            }
            // The last axis goes together with the one before it.
            let (input, rows, columns) = if axis + 1 < shape.len() {
                ([1, outer, length, inner], table, Table::identity(inner)?)
            } else {
                let above = axis.checked_sub(1);
                let height = above.map_or(1, |above| term.shape[above]);
                let rows = tables
                    .pop_if(|(other, _)| Some(*other) == above)
                    .map_or_else(|| Table::identity(height), |(_, rows)| Ok(rows))?;
                above.into_iter().for_each(|above| shape[above] = rows.0.len());
                (
                    <[usize; 4]>::try_from(&term.shape[..]).unwrap_or([1, outer / height, height, length]),
                    rows,
                    table,
                )
            };
            let op = Op::Taps(Taps { max, fill: fill as f32 });
            term = self
                .apply(op, &[&term.reshaped(input)?, &rows.term()?, &columns.term()?])?
                .reshaped(shape)?;
        }
        Ok(term)
    }

    /// Copies along each of some distinct axes, of any type and length. An output that has no source is `fill`, a constant.
    pub fn pick(&mut self, term: &Term, axes: Vec<(usize, Sources)>, fill: &Term) -> Result<Term> {
        let mut largest = term.shape.clone();
        axes.iter().for_each(|(axis, sources)| largest[*axis] = largest[*axis].max(sources.len()));
        // Tables take the last two axes in one pass, but their sides are limited.
        let fits = |(axis, _): &(usize, Sources)| {
            let across = largest[axis + 1..].iter().fold(1, |all: usize, &side| all.saturating_mul(side));
            largest[axis.saturating_sub(1)..=*axis].iter().chain([&across]).all(|&side| side <= MAX_SIDE)
        };
        if term.dtype.is_float() && !term.is_constant() && axes.iter().all(fits) {
            let table = |(axis, sources): &(usize, Sources)| {
                Ok((
                    *axis,
                    Table::new(sources.len(), 1, &mut |index| {
                        sources[index].map(|source| (source, 1.0)).into_iter().collect()
                    })?,
                ))
            };
            return self.taps(
                term,
                axes.iter().map(table).collect::<Result<_>>()?,
                false,
                fill.values()?.get(0).real(),
            );
        }
        axes.iter().try_fold(term.clone(), |term, (axis, sources)| {
            let (sides @ [outer, length, inner], mut shape) = (term.around(*axis), term.shape.clone());
            if sources.iter().copied().eq((0..length).map(Some)) {
                return Ok(term);
            }
            let filling = self.cast(fill, term.dtype)?.reshaped([])?;
            let filling = self.expand(&filling, &[outer, sources.contains(&None).into(), inner])?;
            let both = self.concat(&[&term.reshaped(sides)?, &filling], 1)?;
            let source = |index: usize| Number::Integer(sources[index].unwrap_or(length) as i64);
            shape[*axis] = sources.len();
            self.gather(&both, &Term::computed(&[1, sources.len(), 1], Dtype::I64, &source)?)?.reshaped(shape)
        })
    }
}
