//! Forward warping is the transpose of sampling, so it takes the kernels of that one's gradient, and the other way round.

use super::{Builder, Term};
use crate::base::error::Result;
use crate::op::Op;
use crate::op::deform::DeformSample;
use crate::op::function::Function::*;
use crate::op::gradient::{Gradient, Sampler};
use crate::op::softsplat::{EPSILON, Epsilon, Softsplat, Splatting};
use crate::op::tensor_ops::Reduction::Sum;

struct Splat {
    /// With y first.
    flow: Term,
    /// Each pixel's, unless the mode is `sum`.
    weights: Option<Term>,
    /// The input times the weights, and those as a last channel.
    sent: Term,
    sums: Term,
}

impl Builder {
    fn splat(&mut self, op: Softsplat, inputs: &[&Term]) -> Result<Splat> {
        let (input, flow) = (inputs[0], self.reverse(inputs[1])?);
        let weights = match op.mode {
            Splatting::Sum => None,
            Splatting::Average => Some(input.planes_of(1, 1.0)),
            Splatting::Linear => Some(inputs[2].clone()),
            Splatting::Softmax => Some(self.map(Exp, &[inputs[2]])?),
        };
        let sent = match &weights {
            None => input.clone(),
            Some(weights) => {
                self.map(Multiply, &[input, weights]).and_then(|each| self.join(&[&each, weights]))?
            }
        };
        let sums = self.apply(
            Op::Gradient(Gradient::Image(Sampler::Deform(DeformSample::warp()))),
            &[&sent, &flow, &sent],
        )?;
        Ok(Splat { flow, weights, sent, sums })
    }

    /// All channels but the last, and that one.
    fn parted(&mut self, image: &Term) -> Result<[Term; 2]> {
        let last = image.channels() - 1;
        Ok([self.slice(image, 0..last)?, self.slice(image, last..last + 1)?])
    }

    /// The divisor for these total weights, and its slope.
    fn divisor(&mut self, epsilon: Epsilon, totals: &Term) -> Result<[Term; 2]> {
        Ok(match epsilon {
            Epsilon::Add => [self.map(Affine(1.0, EPSILON), &[totals])?, Term::scalar(1.0)],
            Epsilon::Clip => [
                self.map(Max, &[totals, &Term::scalar(EPSILON.into())])?,
                self.map(AtLeast(EPSILON), &[totals])?,
            ],
            Epsilon::Zero => {
                let slope = self.chain(totals, &[Sign, Abs])?;
                let filling = self.map(Affine(-1.0, 1.0), &[&slope])?;
                [self.map(Add, &[totals, &filling])?, slope]
            }
        })
    }

    pub(super) fn softsplat(&mut self, op: Softsplat, inputs: &[&Term]) -> Result<Term> {
        let Splat { weights, sums, .. } = self.splat(op, inputs)?;
        if weights.is_none() {
            return Ok(sums);
        }
        let [sums, totals] = self.parted(&sums)?;
        let [divisor, _] = self.divisor(op.epsilon, &totals)?;
        self.map(Divide, &[&sums, &divisor])
    }

    pub(super) fn softsplat_gradients(
        &mut self,
        op: Softsplat,
        inputs: &[&Term],
        given: &Term,
    ) -> Result<Vec<Term>> {
        let Splat { flow, weights, sent, sums } = self.splat(op, inputs)?;
        let mut of_sums = given.clone();
        if weights.is_some() {
            let [sums, totals] = self.parted(&sums)?;
            let [divisor, slope] = self.divisor(op.epsilon, &totals)?;
            let shared = self.map(Divide, &[given, &divisor])?;
            let of_divisor = self.dot(&shared, &sums).and_then(|dot| self.map(Divide, &[&dot, &divisor]))?;
            let slope = self.scale(&slope, -1.0)?;
            let of_totals = self.map(Multiply, &[&of_divisor, &slope])?;
            of_sums = self.join(&[&shared, &of_totals])?;
        }
        let moves = Op::Gradient(Gradient::Positions(Sampler::Deform(DeformSample::warp())));
        let of_flow = self.apply(moves, &[&of_sums, &flow, &sent]).and_then(|found| self.reverse(&found))?;
        // A pixel whose flow is NaN goes nowhere, whereas a warp would give NaN.
        let is_number = self.map(Equal, &[&flow, &flow])?;
        let flow = self.map(Select, &[&is_number, &flow, &Term::scalar(-1e9)])?;
        let of_sent = self.apply(Op::DeformSample(DeformSample::warp()), &[&of_sums, &flow])?;
        let Some(weights) = weights else { return Ok(vec![of_sent, of_flow]) };

        let [of_each, of_last] = self.parted(&of_sent)?;
        let of_weights =
            self.dot(&of_each, inputs[0]).and_then(|through| self.map(Add, &[&through, &of_last]))?;
        let of_metric = if op.mode == Splatting::Softmax {
            self.map(Multiply, &[&of_weights, &weights])?
        } else {
            of_weights
        };
        Ok(vec![self.map(Multiply, &[&of_each, &weights])?, of_flow, of_metric])
    }

    /// Over the channels.
    fn dot(&mut self, a: &Term, b: &Term) -> Result<Term> {
        let products = self.map(Multiply, &[a, b])?;
        self.reduce(&products, &[1], Sum)
    }
}
