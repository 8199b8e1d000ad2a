//! The declared operators and their gradients, on operands as their callers give them.

use super::{Builder, Term};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory;
use crate::base::values::Number;
use crate::op::function::Function;
use crate::op::schema::{Arranged, Role};
use crate::op::{Op, named};

impl Builder {
    pub fn declared(&mut self, op: Op, operands: &[&Term]) -> Result<Vec<Term>> {
        let results = (named::find(op.name())?.call_shapes)(op, &shapes(operands))?;
        let terms = self.arranged(op, operands)?;
        if results.iter().all(|shape| shape.contains(&0)) {
            return results.iter().map(|shape| Term::empty(shape, terms[0].dtype)).collect();
        }
        let made = self.operator(op, &terms.iter().collect::<Vec<_>>())?;
        made.iter().zip(results).map(|(term, shape)| term.reshaped(shape)).collect()
    }

    /// The gradients of the operands that are `wanted`, from that of the only output.
    pub fn declared_gradients(
        &mut self,
        op: Op,
        operands: &[&Term],
        given: &Term,
        wanted: &[usize],
    ) -> Result<Vec<Term>> {
        (named::find(op.name())?.call_shapes)(op, &shapes(operands))?;
        let terms = self.arranged(op, operands)?;
        let terms: Vec<_> = terms.iter().collect();
        let given = given.reshaped(op.output_shapes(&shapes(&terms))?.swap_remove(0))?;
        let found = self.gradients(op, &[&terms[..], &[&given]].concat(), wanted)?;
        found.iter().zip(wanted).map(|(term, &index)| term.reshaped(&operands[index].shape[..])).collect()
    }

    /// The operands as the node takes them. Boxes have their images checked.
    fn arranged(&mut self, op: Op, operands: &[&Term]) -> Result<Vec<Term>> {
        let (schema, shapes) = (named::find(op.name())?, shapes(operands));
        let mut terms: Vec<Term> = operands.iter().copied().cloned().collect();
        if let Some(boxes) = schema.position(Role::Boxes).map(|at| operands[at]) {
            let images = self.narrow(boxes, boxes.rank() - 1, 0, 1)?;
            let images =
                self.map(Function::Floor, &[&images]).and_then(|whole| self.cast(&whole, Dtype::I64))?;
            self.confine(&images, "the batch index", [0, shapes[0][0] as i64 - 1])?;
        }
        if let Some((at, arrange)) = schema.position(Role::Sizes).zip(schema.arrange) {
            let sizes = memory::collect(operands[at].values()?.iter().map(|size| size.real() as f32))?;
            let Arranged { shapes, table } = arrange(&shapes, &sizes)?;
            terms[at] = Term::computed(&shapes[at], Dtype::F32, &|index| Number::Real(table[index].into()))?;
            terms =
                terms.iter().zip(shapes).map(|(term, shape)| term.reshaped(shape)).collect::<Result<_>>()?;
        }
        Ok(terms)
    }
}

fn shapes<'a>(terms: &[&'a Term]) -> Vec<&'a [usize]> {
    terms.iter().map(|term| &term.shape[..]).collect()
}
