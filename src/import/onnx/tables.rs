//! Resizing, pooling and padding, which each come down to a table of taps for every axis that changes.

use super::builder::Builder;
use super::term::{Term, Type, count};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::op::Op;
use crate::op::formula::greatest;
use crate::op::tensor_ops::TensorOp;

/// The most taps in one table, counting each output as having as many as the longest.
const MAX_TAPS: usize = 1 << 23;

/// For each output along an axis, the inputs that it reads, with their weights.
pub(super) struct Table(Vec<Vec<(usize, f64)>>);

impl Table {
    /// `taps` gives an output's, of which there are at most `most`.
    pub fn new(outputs: usize, most: usize, taps: impl FnMut(usize) -> Vec<(usize, f64)>) -> Result<Self> {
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

    fn identity(length: usize) -> Result<Self> {
        Self::new(length, 1, |index| vec![(index, 1.0)])
    }

    fn changes_nothing(&self, length: usize) -> bool {
        self.0.len() == length && self.0.iter().enumerate().all(|(index, row)| row[..] == [(index, 1.0)])
    }

    fn term(&self) -> Result<Term> {
        let width = 2 * self.0.iter().map(Vec::len).max().unwrap_or(0).max(1);
        Term::computed(&[1, 1, self.0.len(), width], Type::FLOAT, |at| {
            self.0[at / width]
                .get(at % width / 2)
                .map_or(0.0, |&(index, weight)| [index as f64, weight][at % 2])
        })
    }

    /// Applied on the host, to an axis of a constant.
    fn fold(&self, term: &Term, axis: usize, max: bool, fill: f64) -> Result<Term> {
        let ([_, length, inner], values, mut shape) = (term.around(axis), term.values()?, term.shape.clone());
        shape[axis] = self.0.len();
        Term::computed(&shape, term.ty, |at| {
            let (outer, row) = (at / inner / shape[axis], &self.0[at / inner % shape[axis]]);
            let terms = row
                .iter()
                .map(|&(index, weight)| weight * values[(outer * length + index) * inner + at % inner]);
            terms.reduce(|a, b| if max { greatest(a, b) } else { a + b }).unwrap_or(fill)
        })
    }
}

impl Builder {
    /// Applies a table to each of some distinct axes. See [`TensorOp::Taps`].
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
            return self.expand(&Term::known(Vec::new(), term.ty, [fill]), &shape);
        }
        if term.is_double_constant() && self.folds(&[term], &shape)? {
            return tables
                .iter()
                .try_fold(term.clone(), |term, (axis, table)| table.fold(&term, *axis, max, fill));
        }
        let (mut term, op) = (term.clone(), Op::TensorOp(TensorOp::Taps { max, fill: fill as f32 }));
        while let Some((axis, table)) = tables.pop() {
            let mut shape = term.shape.clone();
            shape[axis] = table.0.len();
            // The last axis goes together with the one before it.
            let (input, rows, columns) = if axis + 1 < shape.len() {
                let [outer, length, inner] = term.around(axis);
                ([1, outer, length, inner], table, Table::identity(inner)?)
            } else {
                let above = axis.checked_sub(1);
                let (height, width) = (above.map_or(1, |above| term.shape[above]), term.shape[axis]);
                let rows = tables
                    .pop_if(|(other, _)| Some(*other) == above)
                    .map_or_else(|| Table::identity(height), |(_, rows)| Ok(rows))?;
                above.into_iter().for_each(|above| shape[above] = rows.0.len());
                let own = <[usize; 4]>::try_from(&term.shape[..]);
                (own.unwrap_or([1, term.count() / height / width, height, width]), rows, table)
            };
            let (rows, columns) = (rows.term()?, columns.term()?);
            term = self
                .node(op, &[(&term, &input), (&rows, &rows.shape), (&columns, &columns.shape)])?
                .reshaped(shape)?;
        }
        Ok(term)
    }
}
