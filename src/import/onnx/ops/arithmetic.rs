//! The operators on corresponding elements.

use std::f64::consts::FRAC_2_PI;

use super::Operator as Op;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::import::onnx::proto;
use crate::op::function::Function::{self, *};

const ONE: [usize; 2] = [1, 1];
const TWO: [usize; 2] = [2, 2];
const MANY: [usize; 2] = [1, usize::MAX];

pub(super) const ALL: &[Op] = &[
    Op::new("Add", TWO, "", |b, call| chain(b, call, Add)),
    Op::new("Sub", TWO, "", |b, call| chain(b, call, Subtract)),
    Op::new("Mul", TWO, "", |b, call| chain(b, call, Multiply)),
    Op::new("Div", TWO, "", |b, call| plain(b, call, Divide)),
    Op::new("Mod", TWO, "fmod=0|1", modulo),
    Op::new("Pow", TWO, "", power),
    Op::new("Sum", MANY, "", |b, call| chain(b, call, Add)),
    Op::new("Mean", MANY, "", |b, call| {
        chain(b, call, Add).and_then(|sum| b.map(Divide, &[&sum, &Term::scalar(call.inputs.len() as f64)]))
    }),
    Op::new("Max", MANY, "", |b, call| chain(b, call, Max)),
    Op::new("Min", MANY, "", |b, call| chain(b, call, Min)),
    Op::new("Neg", ONE, "", |b, call| b.affine(call.input(0)?, -1.0, 0.0)),
    Op::new("Abs", ONE, "", |b, call| plain(b, call, Abs)),
    Op::new("Floor", ONE, "", |b, call| plain(b, call, Floor)),
    Op::new("Ceil", ONE, "", ceiling),
    Op::new("Round", ONE, "", |b, call| plain(b, call, Round)),
    Op::new("Sign", ONE, "", |b, call| plain(b, call, Sign)),
    Op::new("Sqrt", ONE, "", |b, call| plain(b, call, Sqrt)),
    Op::new("Reciprocal", ONE, "", |b, call| b.map(Divide, &[&call.input(0)?.number(1.0)?, call.input(0)?])),
    Op::new("Exp", ONE, "", |b, call| plain(b, call, Exp)),
    Op::new("Log", ONE, "", |b, call| plain(b, call, Log)),
    Op::new("Erf", ONE, "", |b, call| plain(b, call, Erf)),
    Op::new("Expm1", ONE, "", |b, call| plain(b, call, Expm1)),
    Op::new("Log1p", ONE, "", |b, call| match call.input(0)? {
        // Near -1, the digits that an f32 lacks are all that decide the result.
        x if x.dtype == Dtype::F64 && !x.is_constant() => {
            Err(Error::unsupported("it needs all the digits of a float64")
                .with_help("export the model in float32"))
        }
        _ => plain(b, call, Log1p),
    })
    .limits("`float64` only as a constant"),
    Op::new("IsNaN", ONE, "", |b, call| {
        b.map(Equal, &[call.input(0)?; 2]).and_then(|is_number| not(b, &is_number))
    }),
    Op::new("IsInf", ONE, "detect_negative detect_positive", is_infinite),
    Op::new("Equal", TWO, "", |b, call| plain(b, call, Equal)),
    Op::new("Less", TWO, "", |b, call| plain(b, call, Less)),
    Op::new("LessOrEqual", TWO, "", |b, call| plain(b, call, LessOrEqual)),
    Op::new("Greater", TWO, "", |b, call| b.map(Less, &[call.input(1)?, call.input(0)?])),
    Op::new("GreaterOrEqual", TWO, "", |b, call| b.map(LessOrEqual, &[call.input(1)?, call.input(0)?])),
    Op::new("Not", ONE, "", |b, call| not(b, call.input(0)?)),
    Op::new("And", TWO, "", |b, call| plain(b, call, Min)),
    Op::new("Or", TWO, "", |b, call| plain(b, call, Max)),
    Op::new("Xor", TWO, "", |b, call| plain(b, call, Equal).and_then(|same| not(b, &same))),
    Op::new("BitwiseAnd", TWO, "", common_bits),
    Op::new("BitwiseOr", TWO, "", |b, call| {
        let [_, only_second] = own_bits(b, call)?;
        b.map(Add, &[call.input(0)?, &only_second])
    }),
    Op::new("BitwiseXor", TWO, "", |b, call| own_bits(b, call).and_then(|own| b.map(Add, &own.each_ref()))),
    Op::new("BitwiseNot", ONE, "", complement).limits("not `uint64`"),
    Op::new("Where", [3, 3], "", |b, call| plain(b, call, Select)),
    Op::new("Cast", ONE, "to saturate round_mode", |b, call| {
        b.cast(call.input(0)?, proto::dtype(call.int("to", 0))?)
    }),
    Op::new("CastLike", TWO, "saturate round_mode", |b, call| b.cast(call.input(0)?, call.input(1)?.dtype)),
    Op::new("Clip", [1, 3], "", clip),
    Op::new("Relu", ONE, "", |b, call| plain(b, call, Leaky(0.0))),
    Op::new("LeakyRelu", ONE, "alpha", |b, call| {
        b.activate(call.input(0)?, Leaky(call.float("alpha", 0.01) as f32))
    }),
    Op::new("PRelu", TWO, "", |b, call| plain(b, call, Prelu)),
    Op::new("Sigmoid", ONE, "", |b, call| plain(b, call, Sigmoid)),
    Op::new("Softsign", ONE, "", |b, call| {
        let size = plain(b, call, Abs).and_then(|size| b.affine(&size, 1.0, 1.0))?;
        b.map(Divide, &[call.input(0)?, &size])
    }),
    Op::new("ThresholdedRelu", ONE, "alpha", |b, call| {
        let x = call.input(0)?;
        let is_low = b.map(LessOrEqual, &[x, &Term::scalar(call.float("alpha", 1.0))])?;
        b.map(Select, &[&is_low, &x.number(0.0)?, x])
    }),
    Op::new("Shrink", ONE, "bias lambd", |b, call| {
        b.through_floats(call.input(0)?, |b, x| shrink(b, call, x))
    }),
    Op::new("Celu", ONE, "alpha", celu),
    Op::new("Elu", ONE, "alpha", |b, call| elu(b, call.input(0)?, call.float("alpha", 1.0), 1.0)),
    Op::new("Selu", ONE, "alpha gamma", |b, call| {
        elu(b, call.input(0)?, call.float("alpha", 1.673_263_2), call.float("gamma", 1.050_701))
    }),
    Op::new("HardSigmoid", ONE, "alpha beta", |b, call| {
        hard_sigmoid(b, call.input(0)?, call.float("alpha", 0.2), call.float("beta", 0.5))
    }),
    Op::new("HardSwish", ONE, "", |b, call| gated(b, call, |b, x| hard_sigmoid(b, x, 1.0 / 6.0, 0.5))),
    Op::new("Swish", ONE, "alpha", swish),
    Op::new("SwiGLU", TWO, "alpha", |b, call| {
        swish(b, call).and_then(|gate| b.map(Multiply, &[&gate, call.input(1)?]))
    }),
    Op::new("Gelu", ONE, "approximate=none|tanh", gelu),
    Op::new("GeGLU", TWO, "approximate=none|tanh", |b, call| {
        gelu(b, call).and_then(|gate| b.map(Multiply, &[&gate, call.input(1)?]))
    }),
    Op::new("Softplus", ONE, "", |b, call| plain(b, call, Softplus)),
    Op::new("Mish", ONE, "", |b, call| {
        gated(b, call, |b, x| b.map(Softplus, &[x]).and_then(|x| b.activate(&x, Tanh)))
    }),
];

fn plain(b: &mut Builder, call: &Call<'_>, function: Function) -> Result<Term> {
    b.map(function, &call.all()?)
}

fn chain(b: &mut Builder, call: &Call<'_>, function: Function) -> Result<Term> {
    call.all()?[1..].iter().try_fold(call.input(0)?.clone(), |all, next| b.map(function, &[&all, next]))
}

fn modulo(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (rest, divisor) = (plain(b, call, Remainder)?, call.input(1)?);
    if call.flag("fmod", false) {
        return Ok(rest);
    }
    // It takes the divisor's sign.
    let (signs, zero) = ([b.map(Sign, &[&rest])?, b.map(Sign, &[divisor])?], &rest.number(0.0)?);
    let differ =
        b.map(Multiply, &[&signs[0], &signs[1]]).and_then(|product| b.map(Less, &[&product, zero]))?;
    let shift = b.map(Select, &[&differ, divisor, &rest.number(-0.0)?])?;
    b.map(Add, &[&rest, &shift])
}

fn power(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, exponent) = (call.input(0)?, call.input(1)?);
    let is_one_number = exponent.is_constant() && exponent.count() == 1 && exponent.rank() <= x.rank();
    match is_one_number.then(|| exponent.values()).transpose()?.map(|values| values.get(0).real()) {
        Some(2.0) => b.map(Multiply, &[x, x]),
        Some(0.5) if x.dtype.is_float() => b.map(Sqrt, &[x]),
        _ if x.dtype.is_float() || !exponent.dtype.is_float() => b.map(Power, &[x, exponent]),
        Some(whole) if whole.fract() == 0.0 => b.map(Power, &[x, &Term::integer(whole as i64)]),
        _ => b.through_floats(x, |b, base| b.map(Power, &[base, exponent])),
    }
}

fn ceiling(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let opposite = b.affine(call.input(0)?, -1.0, 0.0)?;
    b.map(Floor, &[&opposite]).and_then(|floor| b.affine(&floor, -1.0, 0.0))
}

fn not(b: &mut Builder, x: &Term) -> Result<Term> {
    b.map(Equal, &[x, &x.number(0.0)?])
}

fn is_infinite(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let (value, wanted) = match [call.flag("detect_negative", true), call.flag("detect_positive", true)] {
        [true, true] => (b.map(Abs, &[x])?, f64::INFINITY),
        [true, false] => (x.clone(), f64::NEG_INFINITY),
        [false, true] => (x.clone(), f64::INFINITY),
        [false, false] => (x.clone(), f64::NAN),
    };
    b.map(Equal, &[&value, &Term::scalar(wanted)])
}

fn common_bits(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    match call.all()?.iter().any(|term| term.dtype.is_float()) {
        true => Err(Error::invalid("it takes only integers")),
        false => plain(b, call, BitAnd),
    }
}

/// The bits that only the first input has, and those that only the second has. No sum of these overflows.
fn own_bits(b: &mut Builder, call: &Call<'_>) -> Result<[Term; 2]> {
    let common = common_bits(b, call)?;
    Ok([b.map(Subtract, &[call.input(0)?, &common])?, b.map(Subtract, &[call.input(1)?, &common])?])
}

fn complement(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    match x.dtype.range().filter(|_| x.dtype != Dtype::U64) {
        Some([least, most]) => b.map(Subtract, &[&x.number((least + most) as f64)?, x]),
        None => Err(Error::unsupported(format!("it does not take {}", x.dtype.name()))),
    }
}

fn clip(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let bound = |index: usize, far: f64| match (call.optional(index), x.dtype.range()) {
        (Some(given), _) => given.reshaped([]),
        (None, Some(range)) => Ok(Term::integer(range[index - 1])),
        (None, None) => x.number(far),
    };
    b.map(Clip, &[x, &bound(1, f64::NEG_INFINITY)?, &bound(2, f64::INFINITY)?])
}

fn elu(b: &mut Builder, x: &Term, alpha: f64, gamma: f64) -> Result<Term> {
    b.map(Elu, &[x, &Term::scalar(alpha), &Term::scalar(gamma)])
}

fn celu(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, alpha) = (call.input(0)?, call.float("alpha", 1.0));
    let (zero, steps) = (x.number(0.0)?, b.affine(x, alpha.recip(), 0.0)?);
    let curve = b.map(Expm1, &[&steps]).and_then(|curve| b.affine(&curve, alpha, 0.0))?;
    b.map(Less, &[x, &zero]).and_then(|is_below| b.map(Select, &[&is_below, &curve, x]))
}

fn shrink(b: &mut Builder, call: &Call<'_>, x: &Term) -> Result<Term> {
    let (size, sign) = (b.map(Abs, &[x])?, b.map(Sign, &[x])?);
    let is_small = b.map(LessOrEqual, &[&size, &Term::scalar(call.float("lambd", 0.5))])?;
    let shifted = b.map(MultiplyAdd, &[&sign, &Term::scalar(-call.float("bias", 0.0)), x])?;
    b.map(Select, &[&is_small, &x.number(0.0)?, &shifted])
}

fn swish(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    gated(b, call, |b, x| b.affine(x, call.float("alpha", 1.0), 0.0).and_then(|x| b.activate(&x, Sigmoid)))
}

fn gelu(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    match call.text("approximate", "none") {
        "tanh" => gated(b, call, normal_share),
        _ => b.map(Gelu, &[call.input(0)?]),
    }
}

fn hard_sigmoid(b: &mut Builder, x: &Term, alpha: f64, beta: f64) -> Result<Term> {
    b.affine(x, alpha, beta).and_then(|line| b.map(Clip, &[&line, &Term::scalar(0.0), &Term::scalar(1.0)]))
}

/// The input times a function of it.
fn gated(
    b: &mut Builder,
    call: &Call<'_>,
    gate: impl Fn(&mut Builder, &Term) -> Result<Term>,
) -> Result<Term> {
    let x = call.input(0)?;
    gate(b, x).and_then(|share| b.map(Multiply, &[x, &share]))
}

/// The usual approximation of the normal distribution's integral up to `x`, with its `tanh` as a sigmoid.
fn normal_share(b: &mut Builder, x: &Term) -> Result<Term> {
    let (square, scale) = (b.map(Multiply, &[x, x])?, 2.0 * FRAC_2_PI.sqrt());
    let slope = b.affine(&square, 0.044_715 * scale, scale)?;
    b.map(Multiply, &[x, &slope]).and_then(|inner| b.activate(&inner, Sigmoid))
}
