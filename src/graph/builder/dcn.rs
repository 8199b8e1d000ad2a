//! DCNv3 and DCNv4 as deformable attention.

use super::{Builder, Term};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::tensor::nchw;
use crate::base::values::Number;
use crate::op::Op;
use crate::op::attention::Level;
use crate::op::dcn::{Dcnv3, Packing};
use crate::op::function::Function::*;
use crate::op::gradient::{Gradient, Sampler};
use crate::op::tensor_ops::Reduction;

/// The attention node's. The offsets and the mask start with the output's batch, height and width.
fn operands(op: Dcnv3, [input, offset, mask]: [&Term; 3]) -> Result<[Term; 4]> {
    let ([n, height, width, channels], queries) = (nchw(&input.shape), mask.shape[1] * mask.shape[2]);
    let (groups, levels) =
        (mask.count() / (n * queries * op.taps()), op.levels([height, width], mask.shape[2]));
    let table: &[f32] = bytemuck::cast_slice(&levels);
    Ok([
        input.reshaped([n, height * width, groups, channels / groups])?,
        Term::computed(&[1, 1, op.taps(), Level::FIELDS], Dtype::F32, &|at| Number::Real(table[at].into()))?,
        offset.reshaped([n, queries, groups, 2 * op.taps()])?,
        mask.reshaped([n, queries, groups, op.taps()])?,
    ])
}

impl Builder {
    pub(super) fn dcnv3(&mut self, op: Dcnv3, inputs: [&Term; 3]) -> Result<Term> {
        self.apply(Op::DeformAttention, &operands(op, inputs)?.each_ref())
    }

    pub(super) fn dcnv3_gradients(
        &mut self,
        op: Dcnv3,
        inputs: [&Term; 3],
        given: &Term,
    ) -> Result<Vec<Term>> {
        let [value, levels, offset, mask] = &operands(op, inputs)?;
        let given = given.reshaped([&mask.shape[..3], &value.shape[3..]].concat())?;
        let all = [value, levels, offset, mask, &given];
        let of_input = self.apply(Op::Gradient(Gradient::Image(Sampler::Attention)), &all)?;
        Ok([vec![of_input], self.results(Op::Gradient(Gradient::Positions(Sampler::Attention)), &all)?]
            .concat())
    }

    /// The offsets and the mask, with an axis for the groups.
    pub(super) fn unpacked(&mut self, op: Dcnv3, packing: Packing, packed: &Term) -> Result<[Term; 2]> {
        let (taps, pixels) = (op.taps(), &packed.axes()[..3]);
        let part = |length: usize| [pixels, &[(packing.groups, 3 * taps as isize), (length, 1)]].concat();
        let (offset, mask) =
            (self.walk(packed, 0, &part(2 * taps))?, self.walk(packed, 2 * taps, &part(taps))?);
        if !packing.softmax {
            return Ok([offset, mask]);
        }
        let largest = self.reduce(&mask, &[4], Reduction::Max)?;
        let powers = self.map(Subtract, &[&mask, &largest]).and_then(|below| self.map(Exp, &[&below]))?;
        let totals = self.reduce(&powers, &[4], Reduction::Sum)?;
        Ok([offset, self.map(Divide, &[&powers, &totals])?])
    }

    pub(super) fn dcnv4_gradients(
        &mut self,
        op: Dcnv3,
        packing: Packing,
        inputs: &[&Term],
        given: &Term,
    ) -> Result<Vec<Term>> {
        let [offset, mask] = &self.unpacked(op, packing, inputs[1])?;
        let found = self.dcnv3_gradients(op, [inputs[0], offset, mask], given)?;
        let mut of_mask = found[2].reshaped(&mask.shape[..])?;
        if packing.softmax {
            let products = self.map(Multiply, &[&of_mask, mask])?;
            let mean = self.reduce(&products, &[4], Reduction::Sum)?;
            of_mask = self.map(Normalise, &[&of_mask, &mean, mask])?;
        }
        let (length, pixels) = (inputs[1].shape[3], inputs[1].count() / inputs[1].shape[3]);
        let packed = self.concat(&[&found[1].reshaped(&offset.shape[..])?, &of_mask], 4)?;
        let used = packed.count() / pixels;
        let sources = (0..length).map(|at| (at < used).then_some(at)).collect();
        Ok(vec![
            found[0].clone(),
            self.pick(&packed.reshaped([pixels, used])?, vec![(1, sources)], &Term::scalar(0.0))?,
        ])
    }
}
