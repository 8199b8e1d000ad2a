//! The circular and hyperbolic functions and their inverses, in forms that lose no digits to cancellation.

use std::f64::consts::LN_2;

use super::Operator as Op;
use crate::base::error::Result;
use crate::graph::builder::{Builder, Term};
use crate::op::function::Function::*;

const ONE: [usize; 2] = [1, 1];

pub(super) const ALL: &[Op] = &[
    Op::new("Sin", ONE, "", |b, call| b.map(Sin, &call.all()?)),
    Op::new("Cos", ONE, "", |b, call| b.map(Cos, &call.all()?)),
    Op::new("Tan", ONE, "", |b, call| {
        let sides = [b.map(Sin, &call.all()?)?, b.map(Cos, &call.all()?)?];
        b.map(Divide, &sides.each_ref())
    }),
    Op::new("Asin", ONE, "", |b, call| asin(b, call.input(0)?)),
    Op::new("Acos", ONE, "", |b, call| acos(b, call.input(0)?)),
    Op::new("Atan", ONE, "", |b, call| b.map(Atan, &call.all()?)),
    Op::new("Sinh", ONE, "", |b, call| sinh(b, call.input(0)?)),
    Op::new("Cosh", ONE, "", |b, call| cosh(b, call.input(0)?)),
    Op::new("Tanh", ONE, "", |b, call| b.map(Tanh, &call.all()?)),
    Op::new("Asinh", ONE, "", |b, call| asinh(b, call.input(0)?)),
    Op::new("Acosh", ONE, "", |b, call| acosh(b, call.input(0)?)),
    Op::new("Atanh", ONE, "", |b, call| atanh(b, call.input(0)?)),
];

/// `1 - x` and `1 + x`
fn from_the_ends(b: &mut Builder, x: &Term) -> Result<[Term; 2]> {
    Ok([b.affine(x, -1.0, 1.0)?, b.affine(x, 1.0, 1.0)?])
}

fn asin(b: &mut Builder, x: &Term) -> Result<Term> {
    let ends = from_the_ends(b, x)?;
    let cosine = b.map(Multiply, &ends.each_ref()).and_then(|square| b.map(Sqrt, &[&square]))?;
    b.map(Divide, &[x, &cosine]).and_then(|tangent| b.map(Atan, &[&tangent]))
}

fn acos(b: &mut Builder, x: &Term) -> Result<Term> {
    let ends = from_the_ends(b, x)?;
    let tangent = b.map(Divide, &ends.each_ref()).and_then(|square| b.map(Sqrt, &[&square]))?;
    b.map(Atan, &[&tangent]).and_then(|half| b.affine(&half, 2.0, 0.0))
}

/// `exp(x / 2)` and `exp(-x / 2)`, each less 1. `exp(x)` would overflow before the results do.
fn half_powers(b: &mut Builder, x: &Term) -> Result<[Term; 2]> {
    let mut power = |factor| b.affine(x, factor, 0.0).and_then(|half| b.map(Expm1, &[&half]));
    Ok([power(0.5)?, power(-0.5)?])
}

fn sinh(b: &mut Builder, x: &Term) -> Result<Term> {
    let powers = half_powers(b, x)?;
    let (difference, sum) = (b.map(Subtract, &powers.each_ref())?, b.map(Add, &powers.each_ref())?);
    b.affine(&sum, 0.5, 1.0).and_then(|cosh| b.map(Multiply, &[&difference, &cosh]))
}

fn cosh(b: &mut Builder, x: &Term) -> Result<Term> {
    let difference = half_powers(b, x).and_then(|powers| b.map(Subtract, &powers.each_ref()))?;
    let half = b.affine(&difference, 0.5, 0.0)?;
    b.map(MultiplyAdd, &[&half, &difference, &x.number(1.0)?])
}

/// `log(1 + excess)`, where that sum tends to `2 x`. From 2^28 on they are equal, and `excess` could overflow.
fn area(b: &mut Builder, x: &Term, excess: &Term) -> Result<Term> {
    let (near, is_far) = (b.map(Log1p, &[excess])?, b.map(Less, &[&x.number(f64::from(1 << 28))?, x])?);
    let far = b.map(Log, &[x]).and_then(|logarithm| b.affine(&logarithm, 1.0, LN_2))?;
    b.map(Select, &[&is_far, &far, &near])
}

fn asinh(b: &mut Builder, x: &Term) -> Result<Term> {
    let (size, square) = (b.map(Abs, &[x])?, b.map(Multiply, &[x, x])?);
    let root = b.affine(&square, 1.0, 1.0).and_then(|sum| b.map(Sqrt, &[&sum]))?;
    let rise = b.affine(&root, 1.0, 1.0).and_then(|sum| b.map(Divide, &[&square, &sum]))?;
    let result = b.map(Add, &[&size, &rise]).and_then(|excess| area(b, &size, &excess))?;
    b.map(Sign, &[x]).and_then(|sign| b.map(Multiply, &[&result, &sign]))
}

fn acosh(b: &mut Builder, x: &Term) -> Result<Term> {
    let (below, above) = (b.affine(x, 1.0, -1.0)?, b.affine(x, 1.0, 1.0)?);
    let roots = [b.map(Sqrt, &[&below])?, b.map(Sqrt, &[&above])?];
    b.map(MultiplyAdd, &[&roots[0], &roots[1], &below]).and_then(|excess| area(b, x, &excess))
}

fn atanh(b: &mut Builder, x: &Term) -> Result<Term> {
    let opposite = b.affine(x, -1.0, 0.0)?;
    let logarithms = [b.map(Log1p, &[x])?, b.map(Log1p, &[&opposite])?];
    b.map(Subtract, &logarithms.each_ref()).and_then(|twice| b.affine(&twice, 0.5, 0.0))
}
