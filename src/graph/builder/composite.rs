//! An operator as nodes, whether it is one or is [made of several](Composite).

use super::{Builder, Term};
use crate::base::error::Result;
use crate::graph::Graph;
use crate::op::Op;
use crate::op::composite::Composite;

impl Graph {
    /// The graph of one operator. Its outputs have the operator's elements, though perhaps not their shapes.
    pub fn forward(op: Op, shapes: &[&[usize]]) -> Result<Self> {
        if op.is_left_out() || !matches!(op, Op::Composite(_)) {
            return Self::single(op, shapes);
        }
        let mut b = Builder::default();
        let inputs: Vec<Term> = shapes.iter().map(|shape| b.input(shape)).collect();
        let outputs = b.operator(op, &inputs.iter().collect::<Vec<_>>())?;
        b.finish(&outputs.iter().collect::<Vec<_>>())
    }
}

impl Builder {
    /// As [`Graph::forward`].
    pub(super) fn operator(&mut self, op: Op, inputs: &[&Term]) -> Result<Vec<Term>> {
        let Op::Composite(composite) = op else { return self.results(op, inputs) };
        op.output_shapes(&inputs.iter().map(|input| &input.shape[..]).collect::<Vec<_>>())?;
        Ok(vec![match composite {
            Composite::Softsplat(op) => self.softsplat(op, inputs)?,
            Composite::Dcnv3(op) => self.dcnv3(op, [inputs[0], inputs[1], inputs[2]])?,
            Composite::Dcnv4(op, packing) => {
                let [offset, mask] = &self.unpacked(op, packing, inputs[1])?;
                self.dcnv3(op, [inputs[0], offset, mask])?
            }
            Composite::RoiPool(op) => self.roi_pool(op.into(), inputs)?,
            Composite::PsroiPool(op) => self.roi_pool(op.into(), inputs)?,
        }])
    }

    /// Each with its input's index.
    pub(super) fn composite_gradients(
        &mut self,
        op: Composite,
        operands: &[&Term],
    ) -> Result<Vec<(usize, Term)>> {
        let (inputs, given) = (&operands[..operands.len() - 1], operands[operands.len() - 1]);
        let in_order = match op {
            Composite::Softsplat(op) => self.softsplat_gradients(op, inputs, given)?,
            Composite::Dcnv3(op) => self.dcnv3_gradients(op, [inputs[0], inputs[1], inputs[2]], given)?,
            Composite::Dcnv4(op, packing) => self.dcnv4_gradients(op, packing, inputs, given)?,
            Composite::RoiPool(op) => return self.roi_pool_gradients(op.into(), inputs, given),
            Composite::PsroiPool(op) => return self.roi_pool_gradients(op.into(), inputs, given),
        };
        Ok(in_order.into_iter().enumerate().collect())
    }
}
