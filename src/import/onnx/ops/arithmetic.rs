//! The operators on corresponding elements.

use std::f64::consts::FRAC_2_PI;

use super::Operator as Op;
use crate::base::error::Result;
use crate::import::onnx::builder::Builder;
use crate::import::onnx::call::Call;
use crate::import::onnx::term::{Data, Term, Type};
use crate::op::formula::Formula::{self, *};
use crate::op::pointwise::{Activation, Function};

const ONE: [usize; 2] = [1, 1];
const TWO: [usize; 2] = [2, 2];
const MANY: [usize; 2] = [1, usize::MAX];

pub(super) const ALL: &[Op] = &[
    Op::new("Add", TWO, "", |b, call| chain(b, call, Function::Add)).grows(),
    Op::new("Sub", TWO, "", |b, call| chain(b, call, Function::Subtract)).grows(),
    Op::new("Mul", TWO, "", |b, call| chain(b, call, Function::Multiply)).grows(),
    Op::new("Div", TWO, "", |b, call| divide(b, call.input(0)?, call.input(1)?)),
    Op::new("Mod", TWO, "fmod=0|1", modulo),
    Op::new("Pow", TWO, "", power).grows(),
    Op::new("Sum", MANY, "", |b, call| chain(b, call, Function::Add)),
    Op::new("Mean", MANY, "", |b, call| {
        chain(b, call, Function::Add)
            .and_then(|sum| b.formula(Divide, &[&sum, &Term::scalar(call.inputs.len() as f64)]))
    }),
    Op::new("Max", MANY, "", |b, call| chain(b, call, Function::Formula(Max))),
    Op::new("Min", MANY, "", |b, call| chain(b, call, Function::Formula(Min))),
    Op::new("Neg", ONE, "", |b, call| b.affine(call.input(0)?, -1.0, 0.0)).grows(),
    Op::new("Abs", ONE, "", |b, call| plain(b, call, Abs)).grows(),
    Op::new("Floor", ONE, "", |b, call| plain(b, call, Floor)),
    Op::new("Ceil", ONE, "", ceiling),
    Op::new("Round", ONE, "", |b, call| plain(b, call, Round)),
    Op::new("Sign", ONE, "", |b, call| plain(b, call, Sign)),
    Op::new("Sqrt", ONE, "", |b, call| plain(b, call, Sqrt)),
    Op::new("Reciprocal", ONE, "", |b, call| b.formula(Divide, &[&number(call, 1.0)?, call.input(0)?])),
    Op::new("Exp", ONE, "", |b, call| plain(b, call, Exp)),
    Op::new("Log", ONE, "", |b, call| plain(b, call, Log)),
    Op::new("Erf", ONE, "", |b, call| plain(b, call, Erf)),
    Op::new("Sin", ONE, "", |b, call| plain(b, call, Sin)),
    Op::new("Cos", ONE, "", |b, call| plain(b, call, Cos)),
    Op::new("Equal", TWO, "", |b, call| plain(b, call, Equal)),
    Op::new("Less", TWO, "", |b, call| plain(b, call, Less)),
    Op::new("LessOrEqual", TWO, "", |b, call| plain(b, call, LessOrEqual)),
    Op::new("Greater", TWO, "", |b, call| b.formula(Less, &[call.input(1)?, call.input(0)?])),
    Op::new("GreaterOrEqual", TWO, "", |b, call| b.formula(LessOrEqual, &[call.input(1)?, call.input(0)?])),
    Op::new("Not", ONE, "", |b, call| not(b, call.input(0)?)),
    Op::new("And", TWO, "", |b, call| plain(b, call, Min)),
    Op::new("Or", TWO, "", |b, call| plain(b, call, Max)),
    Op::new("Xor", TWO, "", |b, call| plain(b, call, Equal).and_then(|same| not(b, &same))),
    Op::new("Where", [3, 3], "", |b, call| plain(b, call, Select)),
    Op::new("Cast", ONE, "to saturate round_mode", |b, call| {
        cast(b, call.input(0)?, Type::of(call.int("to", 0))?)
    }),
    Op::new("CastLike", TWO, "saturate round_mode", |b, call| cast(b, call.input(0)?, call.input(1)?.ty)),
    Op::new("Clip", [1, 3], "", clip),
    Op::new("Relu", ONE, "", |b, call| b.activate(call.input(0)?, Activation::Leaky(0.0))),
    Op::new("LeakyRelu", ONE, "alpha", |b, call| {
        b.activate(call.input(0)?, Activation::Leaky(call.float("alpha", 0.01) as f32))
    }),
    Op::new("PRelu", TWO, "", |b, call| plain(b, call, Prelu)).grows(),
    Op::new("Sigmoid", ONE, "", |b, call| b.activate(call.input(0)?, Activation::Sigmoid)),
    Op::new("Tanh", ONE, "", |b, call| b.activate(call.input(0)?, Activation::Tanh)),
    Op::new("Elu", ONE, "alpha", |b, call| elu(b, call.input(0)?, call.float("alpha", 1.0), 1.0)),
    Op::new("Selu", ONE, "alpha gamma", |b, call| {
        elu(b, call.input(0)?, call.float("alpha", 1.673_263_2), call.float("gamma", 1.050_701))
    }),
    Op::new("HardSigmoid", ONE, "alpha beta", |b, call| {
        hard_sigmoid(b, call.input(0)?, call.float("alpha", 0.2), call.float("beta", 0.5))
    }),
    Op::new("HardSwish", ONE, "", |b, call| gated(b, call, |b, x| hard_sigmoid(b, x, 1.0 / 6.0, 0.5))),
    Op::new("Swish", ONE, "alpha", |b, call| {
        gated(b, call, |b, x| {
            b.affine(x, call.float("alpha", 1.0), 0.0).and_then(|x| b.activate(&x, Activation::Sigmoid))
        })
    }),
    Op::new("Gelu", ONE, "approximate=none|tanh", |b, call| match call.text("approximate", "none") {
        "tanh" => gated(b, call, normal_share),
        _ => plain(b, call, Gelu),
    }),
    Op::new("Softplus", ONE, "", |b, call| plain(b, call, Softplus)),
    Op::new("Mish", ONE, "", |b, call| {
        gated(b, call, |b, x| b.formula(Softplus, &[x]).and_then(|x| b.activate(&x, Activation::Tanh)))
    }),
];

/// A number of the first input's type.
fn number(call: &Call<'_>, value: f64) -> Result<Term> {
    Ok(Term::scalar(value).typed(call.input(0)?.ty))
}

fn plain(b: &mut Builder, call: &Call<'_>, formula: Formula) -> Result<Term> {
    b.formula(formula, &call.all()?)
}

fn chain(b: &mut Builder, call: &Call<'_>, function: Function) -> Result<Term> {
    call.all()?[1..].iter().try_fold(call.input(0)?.clone(), |all, next| b.map(function, &[&all, next]))
}

pub(super) fn divide(b: &mut Builder, x: &Term, y: &Term) -> Result<Term> {
    b.formula(if x.ty.is_float() { Divide } else { Quotient }, &[x, y])
}

fn modulo(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, y, zero) = (call.input(0)?, call.input(1)?, &Term::scalar(0.0));
    let rest = if x.ty.is_float() {
        b.formula(Remainder, &[x, y])?
    } else {
        let quotient = b.formula(Quotient, &[x, y])?;
        let multiple = b.map(Function::Multiply, &[&quotient, y])?;
        b.map(Function::Subtract, &[x, &multiple])?
    };
    if call.flag("fmod", false) {
        return Ok(rest);
    }
    // It takes the divisor's sign.
    let sign = b.formula(Sign, &[&rest])?;
    let (product, moved) = (b.map(Function::Multiply, &[&sign, y])?, b.map(Function::Add, &[&rest, y])?);
    let differs = b.formula(Less, &[&product, zero])?;
    b.formula(Select, &[&differs, &moved, &rest])
}

fn power(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, exponent) = (call.input(0)?, call.input(1)?);
    let is_one_number = exponent.is_constant() && exponent.count() == 1 && exponent.rank() <= x.rank();
    match is_one_number.then(|| exponent.values()).transpose()?.map(|values| values[0]) {
        Some(2.0) => b.map(Function::Multiply, &[x, x]),
        Some(0.5) if x.ty.is_float() => b.formula(Sqrt, &[x]),
        _ if x.ty.is_float() => b.formula(Power, &[x, exponent]),
        _ => {
            let real = b.formula(Power, &[&x.typed(Type::DOUBLE), exponent])?;
            Ok(b.formula(Trunc, &[&real])?.typed(x.ty))
        }
    }
}

fn ceiling(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let opposite = b.affine(call.input(0)?, -1.0, 0.0)?;
    b.formula(Floor, &[&opposite]).and_then(|floor| b.affine(&floor, -1.0, 0.0))
}

fn not(b: &mut Builder, x: &Term) -> Result<Term> {
    b.formula(Equal, &[x, &Term::scalar(0.0)])
}

fn cast(b: &mut Builder, x: &Term, to: Type) -> Result<Term> {
    let Some(range @ [low, high]) = to.range else {
        return match &x.data {
            Data::Weight(floats, _) if to != x.ty => {
                Ok(Term { data: Data::Weight(floats.clone(), None), ..x.typed(to) })
            }
            // Known integers and doubles are rounded. Adding 0 takes off the sign that an integer's 0 may have here.
            Data::Known(_) if !x.ty.is_float() => b.map(Function::Add, &[&x.typed(to), &Term::scalar(0.0)]),
            Data::Known(_) if x.ty == Type::DOUBLE => b.map(Function::Copy, &[&x.typed(to)]),
            _ => Ok(x.typed(to)),
        };
    };
    if to == Type::BOOL && x.ty != to {
        return not(b, x).and_then(|zero| not(b, &zero));
    }
    let whole = if x.ty.is_float() { b.formula(Trunc, &[x])? } else { x.clone() };
    if x.ty.range.is_none_or(|[least, most]| least < low || most > high) {
        b.confine(&whole, "the integer", range)?;
    }
    Ok(whole.typed(to))
}

fn clip(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    // As floats, since an integer's bound may be one that no device holds.
    let bound = |index, default| {
        call.optional(index).map_or(Ok(Term::scalar(default)), |term| term.typed(Type::FLOAT).reshaped([]))
    };
    b.formula(Clip, &[call.input(0)?, &bound(1, f64::NEG_INFINITY)?, &bound(2, f64::INFINITY)?])
}

fn elu(b: &mut Builder, x: &Term, alpha: f64, gamma: f64) -> Result<Term> {
    b.formula(Elu, &[x, &Term::scalar(alpha), &Term::scalar(gamma)])
}

fn hard_sigmoid(b: &mut Builder, x: &Term, alpha: f64, beta: f64) -> Result<Term> {
    b.affine(x, alpha, beta)
        .and_then(|line| b.formula(Clip, &[&line, &Term::scalar(0.0), &Term::scalar(1.0)]))
}

/// The input times a function of it.
fn gated(
    b: &mut Builder,
    call: &Call<'_>,
    gate: impl Fn(&mut Builder, &Term) -> Result<Term>,
) -> Result<Term> {
    let x = call.input(0)?;
    gate(b, x).and_then(|share| b.map(Function::Multiply, &[x, &share]))
}

/// The usual approximation of the normal distribution's integral up to `x`, with its `tanh` as a sigmoid.
fn normal_share(b: &mut Builder, x: &Term) -> Result<Term> {
    let (square, scale) = (b.map(Function::Multiply, &[x, x])?, 2.0 * FRAC_2_PI.sqrt());
    let slope = b.affine(&square, 0.044_715 * scale, scale)?;
    b.map(Function::Multiply, &[x, &slope]).and_then(|inner| b.activate(&inner, Activation::Sigmoid))
}
