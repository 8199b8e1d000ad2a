//! Arithmetic on corresponding elements.

use super::check;
use crate::error::{Error, Result};

/// A function of one value, which kernels apply as they store it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    None,
    /// The slope below zero. ReLU's is 0.
    Leaky(f32),
    Sigmoid,
    Tanh,
    /// 1 from this threshold up, and otherwise 0.
    AtLeast(f32),
}

/// What is computed from the inputs `a`, `b` and `c`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// `a`
    Copy,
    /// `a * self.0 + self.1`
    Affine(f32, f32),
    Add,
    Subtract,
    Multiply,
    /// `a * b + c`
    MultiplyAdd,
    /// `(a - b) * c`
    Normalise,
    /// `a + (b - a) * c`
    Mix,
}

/// `activation(function(inputs))`. Inputs after the first may have one image, one channel or one pixel,
/// which is then repeated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pointwise {
    pub function: Function,
    pub activation: Activation,
}

impl Pointwise {
    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let arity = match self.function {
            Function::Copy | Function::Affine(..) => 1,
            Function::Add | Function::Subtract | Function::Multiply => 2,
            Function::MultiplyAdd | Function::Normalise | Function::Mix => 3,
        };
        check::input_count(inputs, arity)?;
        let shape @ [n, c, h, w] = check::image("input", inputs[0])?;
        for other in &inputs[1..] {
            let [other_n, other_c, pixels @ ..] = check::image("an operand", other)?;
            if ![1, n].contains(&other_n) || ![1, c].contains(&other_c) || ![[1, 1], [h, w]].contains(&pixels)
            {
                return Err(Error::invalid(format!("{other:?} cannot be repeated to fill {shape:?}")));
            }
        }
        Ok(shape.to_vec())
    }
}
