//! Arithmetic on corresponding elements.

use super::check;
use super::formula::Formula;
use crate::base::error::{Error, Result};

/// A function of one value, which kernels apply as they store it. All pass NaN on.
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
    Formula(Formula),
}

impl Activation {
    pub(crate) fn apply(self, x: f64) -> f64 {
        match self {
            _ if x.is_nan() => x,
            Self::None => x,
            // Even of an infinity.
            Self::Leaky(0.0) if x < 0.0 => 0.0,
            Self::Leaky(slope) if x < 0.0 => f64::from(slope) * x,
            Self::Leaky(_) => x,
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::AtLeast(threshold) => f64::from(x >= threshold.into()),
        }
    }
}

/// `activation(function(inputs))`. Any input may have one image, one channel or one pixel,
/// which is then repeated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pointwise {
    pub function: Function,
    pub activation: Activation,
}

impl Pointwise {
    /// One element, exactly.
    pub(crate) fn apply(self, [a, b, c]: [f64; 3]) -> f64 {
        self.activation.apply(match self.function {
            Function::Copy => a,
            Function::Affine(scale, shift) => a * f64::from(scale) + f64::from(shift),
            Function::Add => a + b,
            Function::Subtract => a - b,
            Function::Multiply => a * b,
            Function::MultiplyAdd => a * b + c,
            Function::Normalise => (a - b) * c,
            Function::Mix => a + (b - a) * c,
            Function::Formula(formula) => formula.apply(a, b, c),
        })
    }

    pub(super) fn output_shape(&self, inputs: &[&[usize]]) -> Result<Vec<usize>> {
        let arity = match self.function {
            Function::Copy | Function::Affine(..) => 1,
            Function::Add | Function::Subtract | Function::Multiply => 2,
            Function::MultiplyAdd | Function::Normalise | Function::Mix => 3,
            Function::Formula(formula) => formula.arity(),
        };
        check::input_count(inputs, arity)?;
        let longest = |axis| inputs.iter().filter_map(|shape| shape.get(axis).copied()).max().unwrap_or(0);
        let shape @ [n, c, h, w] = [0, 1, 2, 3].map(longest);
        for other in inputs {
            let [other_n, other_c, pixels @ ..] = check::image("an operand", other)?;
            if ![1, n].contains(&other_n) || ![1, c].contains(&other_c) || ![[1, 1], [h, w]].contains(&pixels)
            {
                return Err(Error::invalid(format!("{other:?} cannot be repeated to fill {shape:?}")));
            }
        }
        Ok(shape.to_vec())
    }
}
