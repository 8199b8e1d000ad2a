//! WGSL's built-in functions, each within the accuracy that WGSL asks of it.

use std::f32::consts::{LN_2, LOG2_E};

use naga::BinaryOperator::{Add, Multiply, Subtract};
use naga::MathFunction as Function;

use super::code::{Code, Kind, Scalar};
use super::refuse_variant;
use crate::base::error::Result;

impl Code {
    /// One component of the result, from that component of each argument.
    pub fn function(&mut self, function: Function, arguments: &[Scalar]) -> Result<Scalar> {
        let mut real = |opcode| self.compute(opcode, Kind::Float, arguments);
        Ok(match (function, arguments) {
            (Function::Floor, _) => real("cvt.rmi.f32.f32"),
            (Function::Ceil, _) => real("cvt.rpi.f32.f32"),
            (Function::Round, _) => real("cvt.rni.f32.f32"),
            (Function::Trunc, _) => real("cvt.rzi.f32.f32"),
            (Function::Sqrt, _) => real("sqrt.rn.f32"),
            (Function::InverseSqrt, _) => real("rsqrt.approx.f32"),
            (Function::Exp2, _) => real("ex2.approx.f32"),
            (Function::Log2, _) => real("lg2.approx.f32"),
            (Function::Fma, _) => real("fma.rn.f32"),
            (Function::Abs, &[x]) if x.kind == Kind::Unsigned => x,
            (Function::Abs, &[x]) => self.compute(format!("abs.{}", x.kind.suffix()), x.kind, &[x]),
            (Function::Min, &[a, b]) => self.min(a, b),
            (Function::Max, &[a, b]) => self.max(a, b),
            (Function::Clamp, &[x, low, high]) => {
                let raised = self.max(x, low);
                self.min(raised, high)
            }
            (Function::Exp, &[x]) => {
                let exponent = self.binary(Multiply, x, Scalar::float(LOG2_E));
                self.function(Function::Exp2, &[exponent])?
            }
            (Function::Log, _) => {
                let exponent = self.function(Function::Log2, arguments)?;
                self.binary(Multiply, exponent, Scalar::float(LN_2))
            }
            (Function::Mix, &[a, b, share]) => {
                let rest = self.binary(Subtract, Scalar::float(1.0), share);
                self.dot(&[a, b], &[rest, share])
            }
            _ => return Err(refuse_variant("function", &function)),
        })
    }

    pub fn dot(&mut self, a: &[Scalar], b: &[Scalar]) -> Scalar {
        let first = self.binary(Multiply, a[0], b[0]);
        a.iter().zip(b).skip(1).fold(first, |sum, (&a, &b)| match a.kind {
            Kind::Float => self.compute("fma.rn.f32", Kind::Float, &[a, b, sum]),
            _ => {
                let product = self.binary(Multiply, a, b);
                self.binary(Add, sum, product)
            }
        })
    }
}
