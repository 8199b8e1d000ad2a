//! Softmax, as the five nodes that later passes recognise.

use super::{Builder, Term};
use crate::base::error::Result;
use crate::op::function::Function;
use crate::op::tensor_ops::Reduction;

impl Builder {
    pub fn softmax(&mut self, x: &Term, axes: &[usize]) -> Result<Term> {
        let [_, powers, sum] = self.softmax_parts(x, axes)?;
        self.map(Function::Divide, &[&powers, &sum])
    }

    pub fn log_softmax(&mut self, x: &Term, axes: &[usize]) -> Result<Term> {
        let [lowered, _, sum] = self.softmax_parts(x, axes)?;
        self.map(Function::Log, &[&sum]).and_then(|shift| self.map(Function::Subtract, &[&lowered, &shift]))
    }

    /// `x` less its maximum, the exponentials of that, and their sum.
    fn softmax_parts(&mut self, x: &Term, axes: &[usize]) -> Result<[Term; 3]> {
        let largest = self.reduce(x, axes, Reduction::Max)?;
        let lowered = self.map(Function::Subtract, &[x, &largest])?;
        let powers = self.map(Function::Exp, &[&lowered])?;
        let sum = self.reduce(&powers, axes, Reduction::Sum)?;
        Ok([lowered, powers, sum])
    }
}
