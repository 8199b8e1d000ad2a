//! The largest or smallest elements along an axis.

use super::{Builder, Term};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::values::Values;
use crate::op::Op;
use crate::op::tensor_ops::TensorOp;
use crate::op::top_k::TopK;

impl Builder {
    /// The values, best first, and their indices.
    pub fn top_k(&mut self, term: &Term, axis: usize, op: TopK) -> Result<[Term; 2]> {
        let (sides @ [outer, length, inner], mut shape) = (term.around(axis), term.shape.clone());
        if op.k > length {
            return Err(Error::invalid(format!("k is {}, but the axis has only {length} elements", op.k)));
        }
        shape[axis] = op.k;
        if shape.contains(&0) {
            return Ok([Term::empty(&shape, term.dtype)?, Term::empty(&shape, Dtype::I64)?]);
        }
        let data = term.reshaped(sides)?;
        let rows = self.transpose(&data, &[0, 2, 1])?.reshaped([outer * inner, length])?;
        let indices = if self.folds(&[&rows], &shape)? {
            let (values, mut all) = (rows.values()?, memory::with_capacity(outer * inner * op.k)?);
            for row in 0..outer * inner {
                let best = op.of_row(length, |index| values.get(row * length + index));
                all.extend(best.into_iter().map(|index| index as i64));
            }
            Term::known(&[all.len()], Dtype::I64, Values::Integer(all.into()))
        } else {
            Term { dtype: Dtype::I64, ..self.apply(Op::TensorOp(TensorOp::TopK(op)), &[&rows])? }
        };
        let indices = self.transpose(&indices.reshaped([outer, inner, op.k])?, &[0, 2, 1])?;
        Ok([self.gather(&data, &indices)?.reshaped(shape.clone())?, indices.reshaped(shape)?])
    }
}
