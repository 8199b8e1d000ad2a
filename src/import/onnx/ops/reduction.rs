//! Reductions, normalisations and matrix products.

use super::Operator as Op;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::{Call, axes};
use crate::op;
use crate::op::function::Function;
use crate::op::tensor_ops::Reduction::{self, Max, Min, Product, Sum};

const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const ARG: &str = "axis keepdims select_last_index";

pub(super) const ALL: &[Op] = &[
    Op::new("ReduceSum", [1, 2], REDUCE, |b, call| over_axes(b, call, |b, x, axes| b.reduce(x, axes, Sum)))
        .known(&[1]),
    Op::new("ReduceProd", [1, 2], REDUCE, |b, call| {
        over_axes(b, call, |b, x, axes| b.reduce(x, axes, Product))
    })
    .known(&[1]),
    Op::new("ReduceMax", [1, 2], REDUCE, |b, call| over_axes(b, call, |b, x, axes| b.reduce(x, axes, Max)))
        .known(&[1]),
    Op::new("ReduceMin", [1, 2], REDUCE, |b, call| over_axes(b, call, |b, x, axes| b.reduce(x, axes, Min)))
        .known(&[1]),
    Op::new("ReduceMean", [1, 2], REDUCE, |b, call| over_axes(b, call, mean)).known(&[1]),
    Op::new("ReduceSumSquare", [1, 2], REDUCE, |b, call| over_axes(b, call, squares)).known(&[1]),
    Op::new("ReduceL1", [1, 2], REDUCE, |b, call| {
        over_axes(b, call, |b, x, axes| {
            b.map(Function::Abs, &[x]).and_then(|size| b.reduce(&size, axes, Sum))
        })
    })
    .known(&[1]),
    Op::new("ReduceL2", [1, 2], REDUCE, |b, call| {
        over_axes(b, call, |b, x, axes| squares(b, x, axes).and_then(|sum| b.map(Function::Sqrt, &[&sum])))
    })
    .known(&[1]),
    Op::new("ReduceLogSum", [1, 2], REDUCE, |b, call| {
        over_axes(b, call, |b, x, axes| b.reduce(x, axes, Sum).and_then(|sum| b.map(Function::Log, &[&sum])))
    })
    .known(&[1]),
    Op::new("ReduceLogSumExp", [1, 2], REDUCE, |b, call| over_axes(b, call, log_sum_exp)).known(&[1]),
    Op::new("GlobalAveragePool", [1, 1], "", |b, call| mean(b, call.input(0)?, &spatial(call)?)),
    Op::new("GlobalMaxPool", [1, 1], "", |b, call| b.reduce(call.input(0)?, &spatial(call)?, Max)),
    Op::new("GlobalLpPool", [1, 1], "p", |b, call| {
        norm(b, call, |b, powers| b.reduce(powers, &spatial(call)?, Sum))
    }),
    Op::new("ArgMax", [1, 1], ARG, |b, call| position(b, call, Max)),
    Op::new("ArgMin", [1, 1], ARG, |b, call| position(b, call, Min)),
    Op::new("Softmax", [1, 1], "axis", |b, call| softmax(b, call, false)),
    Op::new("LogSoftmax", [1, 1], "axis", |b, call| softmax(b, call, true)),
    Op::new("Hardmax", [1, 1], "axis", hardmax),
    Op::new("LpNormalization", [1, 1], "axis p=1|2", lp_normalise),
    Op::new("MeanVarianceNormalization", [1, 1], "axes epsilon", standardise),
    Op::new("RMSNormalization", [2, 2], "axis epsilon stash_type", rms_norm),
    Op::new("BatchNormalization", [5, 5], "epsilon momentum training_mode=0", batch_norm),
    Op::new("InstanceNormalization", [3, 3], "epsilon", |b, call| group_norm(b, call, None)),
    Op::new("GroupNormalization", [3, 3], "epsilon num_groups stash_type", |b, call| {
        group_norm(b, call, Some(call.size("num_groups", 0, 1)?))
    }),
    Op::with_outputs("LayerNormalization", [2, 3], "axis epsilon stash_type", layer_norm),
    Op::new("MatMul", [2, 2], "", |b, call| b.matmul(call.input(0)?, call.input(1)?)),
    Op::new("Gemm", [2, 3], "alpha beta transA transB", gemm),
];

fn spatial(call: &Call<'_>) -> Result<Vec<usize>> {
    Ok((2..call.input(0)?.rank()).collect())
}

fn without(term: &Term, axes: &[usize]) -> Result<Term> {
    term.reshaped(
        (0..term.rank()).filter(|axis| !axes.contains(axis)).map(|axis| term.shape[axis]).collect::<Vec<_>>(),
    )
}

fn over_axes(
    b: &mut Builder,
    call: &Call<'_>,
    reduce: impl Fn(&mut Builder, &Term, &[usize]) -> Result<Term>,
) -> Result<Term> {
    let x = call.input(0)?;
    let mut axes = axes(x, &call.list("axes", 1)?.unwrap_or_default())?;
    if axes.is_empty() && !call.flag("noop_with_empty_axes", false) {
        axes.extend(0..x.rank());
    }
    // Only the result need fit a narrow type.
    let wide = if x.dtype.computed() == Dtype::I32 { b.cast(x, Dtype::I64)? } else { x.clone() };
    let reduced = reduce(b, &wide, &axes)?;
    without(&b.cast(&reduced, x.dtype)?, if call.flag("keepdims", true) { &[] } else { &axes })
}

fn mean(b: &mut Builder, x: &Term, axes: &[usize]) -> Result<Term> {
    let (sum, count) = (b.reduce(x, axes, Sum)?, axes.iter().map(|&axis| x.shape[axis] as f64).product());
    b.map(Function::Divide, &[&sum, &x.number(count)?])
}

fn squares(b: &mut Builder, x: &Term, axes: &[usize]) -> Result<Term> {
    b.map(Function::Multiply, &[x, x]).and_then(|squares| b.reduce(&squares, axes, Sum))
}

fn log_sum_exp(b: &mut Builder, x: &Term, axes: &[usize]) -> Result<Term> {
    if !x.dtype.is_float() {
        return Err(Error::unsupported("it takes only floats"));
    }
    // Kept finite, so that a row of infinities does not become NaN.
    let most = if x.is_double_constant() { f64::MAX } else { f32::MAX.into() };
    let limits = [x.number(-most)?, x.number(most)?];
    let largest = b.reduce(x, axes, Max)?;
    let largest = b.map(Function::Clip, &[&largest, &limits[0], &limits[1]])?;
    let lowered = b.map(Function::Subtract, &[x, &largest])?;
    let sum = b.map(Function::Exp, &[&lowered]).and_then(|powers| b.reduce(&powers, axes, Sum))?;
    b.map(Function::Log, &[&sum]).and_then(|logarithm| b.map(Function::Add, &[&logarithm, &largest]))
}

fn position(b: &mut Builder, call: &Call<'_>, extreme: Reduction) -> Result<Term> {
    let axis = call.axis(0)?;
    let index = index_of(b, call.input(0)?, axis, extreme, call.flag("select_last_index", false))?;
    if call.flag("keepdims", true) { Ok(index) } else { without(&index, &[axis]) }
}

/// The first or the last index at which the extreme lies, which is NaN if any element is.
fn index_of(b: &mut Builder, x: &Term, axis: usize, extreme: Reduction, last: bool) -> Result<Term> {
    let (choice, elsewhere) = if last { (Max, 0) } else { (Min, x.shape[axis] as i64 - 1) };
    let best = b.reduce(x, &[axis], extreme)?;
    let is_best = b.map(Function::Same, &[x, &best])?;
    let candidates = b.map(
        Function::Select,
        &[&is_best, &Term::counting(x.shape[axis], axis, x.rank())?, &Term::integer(elsewhere)],
    )?;
    b.reduce(&candidates, &[axis], choice)
}

/// Before opset 13, all axes from the one that is named count as one.
fn softmax_axes(call: &Call<'_>) -> Result<Vec<usize>> {
    Ok(if call.opset < 13 { (call.axis(1)?..call.input(0)?.rank()).collect() } else { vec![call.axis(-1)?] })
}

fn softmax(b: &mut Builder, call: &Call<'_>, logarithm: bool) -> Result<Term> {
    let (x, axes) = (call.input(0)?, softmax_axes(call)?);
    if logarithm { b.log_softmax(x, &axes) } else { b.softmax(x, &axes) }
}

fn hardmax(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, axes) = (call.input(0)?, softmax_axes(call)?);
    let (length, last) = (axes.iter().map(|&axis| x.shape[axis]).product(), axes[axes.len() - 1]);
    let rows = x.reshaped([x.around(axes[0])[0], length, x.around(last)[2]])?;
    let first = index_of(b, &rows, 1, Max, false)?;
    let is_first = b.map(Function::Equal, &[&first, &Term::counting(length, 1, 3)?])?;
    b.cast(&is_first, x.dtype)?.reshaped(x.shape.clone())
}

/// The first input's norm of the order `p`. `sum` adds up the powers of its elements.
pub(super) fn norm(
    b: &mut Builder,
    call: &Call<'_>,
    sum: impl FnOnce(&mut Builder, &Term) -> Result<Term>,
) -> Result<Term> {
    let (x, order) = (call.input(0)?, call.size("p", 2, 1)? as f64);
    if order == 2.0 {
        let total = b.map(Function::Multiply, &[x, x]).and_then(|squares| sum(b, &squares))?;
        return b.map(Function::Sqrt, &[&total]);
    }
    let sizes = b.map(Function::Abs, &[x])?;
    if order == 1.0 {
        return sum(b, &sizes);
    }
    let total = b.map(Function::Power, &[&sizes, &x.number(order)?]).and_then(|powers| sum(b, &powers))?;
    b.map(Function::Power, &[&total, &x.number(order.recip())?])
}

fn lp_normalise(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let (x, axis) = (call.input(0)?, call.axis(-1)?);
    let length = norm(b, call, |b, powers| b.reduce(powers, &[axis], Sum))?;
    // A vector of zeros stays as it is.
    let is_zero = b.map(Function::Equal, &[&length, &x.number(0.0)?])?;
    let divisor = b.map(Function::Select, &[&is_zero, &x.number(f64::INFINITY)?, &length])?;
    b.map(Function::Divide, &[x, &divisor])
}

/// The root of the mean square plus `epsilon`.
fn root_mean_square(b: &mut Builder, x: &Term, axes: &[usize], epsilon: f64) -> Result<Term> {
    let count: f64 = axes.iter().map(|&axis| x.shape[axis] as f64).product();
    let mean = squares(b, x, axes).and_then(|sum| b.affine(&sum, count.recip(), epsilon))?;
    b.map(Function::Sqrt, &[&mean])
}

fn rms_norm(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let axes: Vec<usize> = (call.axis(-1)?..x.rank()).collect();
    let size = root_mean_square(b, x, &axes, call.float("epsilon", 1e-5))?;
    let normalised = b.map(Function::Divide, &[x, &size])?;
    b.map(Function::Multiply, &[call.input(1)?, &normalised])
}

fn standardise(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let given = call.ints("axes").unwrap_or(vec![0, 2, 3]);
    let axes = if given.is_empty() { (0..x.rank()).collect() } else { axes(x, &given)? };
    let centred = mean(b, x, &axes).and_then(|mean| b.map(Function::Subtract, &[x, &mean]))?;
    let deviation = root_mean_square(b, &centred, &axes, 0.0)
        .and_then(|root| b.affine(&root, 1.0, call.float("epsilon", 1e-9)))?;
    b.map(Function::Divide, &[&centred, &deviation])
}

/// A vector as one value for each channel of `x`.
fn by_channel(vector: &Term, x: &Term) -> Result<Term> {
    let channels = x.shape[x.axis(1)?];
    vector.reshaped((0..x.rank()).map(|axis| if axis == 1 { channels } else { 1 }).collect::<Vec<_>>())
}

fn batch_norm(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let x = call.input(0)?;
    let [weight, bias, mean, variance] = [1, 2, 3, 4].map(|index| by_channel(call.input(index)?, x));
    let padded = b.affine(&variance?, 1.0, call.float("epsilon", 1e-5))?;
    let deviation = b.map(Function::Sqrt, &[&padded])?;
    let (scale, opposite) = (b.map(Function::Divide, &[&weight?, &deviation])?, b.affine(&mean?, -1.0, 0.0)?);
    let shift = b.map(Function::MultiplyAdd, &[&opposite, &scale, &bias?])?;
    b.map(Function::MultiplyAdd, &[x, &scale, &shift])
}

/// `x` with each run of `length` elements normalised, and each run's mean and inverse deviation.
fn normalise(b: &mut Builder, call: &Call<'_>, x: &Term, length: usize) -> Result<[Term; 3]> {
    if x.count() == 0 {
        return Ok([x.clone(), x.clone(), x.clone()]);
    }
    // An image keeps its shape, in which what follows can be fused.
    let planes = if x.rank() == 4 && x.shape[2] * x.shape[3] == length {
        x.clone()
    } else {
        x.reshaped([1, x.count() / length, length])?
    };
    let mut moments = b.results(op::Op::Moments(call.float("epsilon", 1e-5) as f32), &[&planes])?;
    let normalised =
        b.map(Function::Normalise, &[&planes, &moments[0], &moments[1]])?.reshaped(x.shape.clone())?;
    Ok([normalised, moments.remove(0), moments.remove(0)])
}

/// `x * scale + shift`, unless that changes nothing.
fn rescale(b: &mut Builder, x: &Term, scale: &Term, shift: &Term) -> Result<Term> {
    let is_all = |term: &Term, wanted: f64| {
        Ok::<_, Error>(term.is_constant() && term.values()?.iter().all(|number| number.real() == wanted))
    };
    if is_all(scale, 1.0)? && is_all(shift, 0.0)? {
        Ok(x.clone())
    } else {
        b.map(Function::MultiplyAdd, &[x, scale, shift])
    }
}

/// Without `groups`, each channel is one.
fn group_norm(b: &mut Builder, call: &Call<'_>, groups: Option<usize>) -> Result<Term> {
    let x = call.input(0)?;
    let [_, channels, pixels] = x.around(x.axis(1)?);
    let groups = groups.unwrap_or(channels).max(1);
    if !channels.is_multiple_of(groups) {
        return Err(Error::invalid(format!("{groups} groups do not divide {channels} channels")));
    }
    let [normalised, ..] = normalise(b, call, x, channels / groups * pixels)?;
    // Before opset 21, there is one factor for each group.
    let mut factors = |index| match call.input(index)? {
        own if own.count() == channels => by_channel(own, x),
        shared => by_channel(&b.expand(&shared.reshaped([groups, 1])?, &[groups, channels / groups])?, x),
    };
    let (scale, shift) = (factors(1)?, factors(2)?);
    rescale(b, &normalised, &scale, &shift)
}

fn layer_norm(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let (x, axis) = (call.input(0)?, call.axis(-1)?);
    let [normalised, mean, inverse] = normalise(b, call, x, x.shape[axis..].iter().product())?;
    let result = rescale(b, &normalised, call.input(1)?, call.optional(2).unwrap_or(&Term::scalar(0.0)))?;
    let shape = [&x.shape[..axis], &vec![1; x.rank() - axis]].concat();
    let moments = [mean, inverse].map(|moment| b.cast(&moment, Dtype::F32)?.reshaped(shape.clone()));
    [Ok(result)].into_iter().chain(moments).take(call.node.outputs.len()).collect()
}

fn gemm(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let mut operand = |index, flag| {
        let term = call.input(index)?;
        let mut order: Vec<usize> = (0..term.rank()).collect();
        if call.flag(flag, false) {
            order[term.rank().saturating_sub(2)..].reverse();
        }
        b.transpose(term, &order)
    };
    let (x, y) = (operand(0, "transA")?, operand(1, "transB")?);
    let product = b.matmul(&x, &y)?;
    let (alpha, beta) = (call.float("alpha", 1.0), call.float("beta", 1.0));
    let finish = |b: &mut Builder, product: &Term| {
        let mut scaled = |term: &Term, factor: f64| {
            let term = if product.dtype.is_float() && !term.dtype.is_float() {
                b.exact_floats(term)?
            } else {
                term.clone()
            };
            if factor == 1.0 { Ok(term) } else { b.affine(&term, factor, 0.0) }
        };
        match (scaled(product, alpha)?, call.optional(2).filter(|_| beta != 0.0)) {
            (product, Some(bias)) => {
                scaled(bias, beta).and_then(|bias| b.map(Function::Add, &[&product, &bias]))
            }
            (product, None) => Ok(product),
        }
    };
    if alpha.fract() == 0.0 && beta.fract() == 0.0 {
        finish(b, &product)
    } else {
        b.through_floats(&product, finish)
    }
}
