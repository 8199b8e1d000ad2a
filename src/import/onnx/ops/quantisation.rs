//! To integers with a scale and a zero point, and back. What lies between such nodes is computed in floats.

use super::Operator as Op;
use super::selection::slices;
use crate::base::dtype::Dtype::{self, F32};
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::graph::builder::{Builder, Term};
use crate::import::onnx::call::Call;
use crate::import::onnx::proto;
use crate::op::function::Function::*;
use crate::op::tensor_ops::Reduction;

const WIDTHS: &str = "integers of 8 bits or more";

pub(super) const ALL: &[Op] = &[
    Op::new("QuantizeLinear", [2, 3], "axis block_size output_dtype precision saturate", quantise)
        .limits(WIDTHS),
    Op::new("DequantizeLinear", [2, 3], "axis block_size output_dtype", dequantise).limits(WIDTHS),
    Op::with_outputs("DynamicQuantizeLinear", [1, 1], "", by_own_range),
];

/// The type that an attribute names, if it does.
fn named_type(call: &Call<'_>, name: &str) -> Result<Option<Dtype>> {
    Some(call.int(name, 0)).filter(|&code| code != 0).map(proto::dtype).transpose()
}

/// The scale and the zero point, as floats that broadcast to the input.
fn factors(b: &mut Builder, call: &Call<'_>) -> Result<[Term; 2]> {
    let (x, block) = (call.input(0)?, call.size("block_size", 0, 0)?);
    let mut spread = |given: &Term| {
        let given = b.cast(given, F32)?;
        if given.count() == 1 {
            return given.reshaped([]);
        }
        let (axis, mut shape) = (call.axis(1)?, x.shape.clone());
        let length = x.shape[axis];
        shape[axis] = length.div_ceil(block.max(1));
        match block {
            0 if given.shape == [length] => {
                given.reshaped([&[length][..], &vec![1; x.rank() - axis - 1]].concat())
            }
            1.. if given.shape == shape => {
                slices(b, &given, axis, &memory::collect((0..length).map(|at| at / block))?)
            }
            _ => Err(Error::invalid(format!(
                "a scale or zero point of shape {:?} does not fit axis {axis} of {:?}",
                given.shape, x.shape
            ))),
        }
    };
    Ok([spread(call.input(1)?)?, spread(call.optional(2).unwrap_or(&Term::scalar(0.0)))?])
}

/// The nearest integer of a type to `steps` plus `zero`. Ties go to an even number of steps.
fn saturated(b: &mut Builder, steps: &Term, zero: &Term, dtype: Dtype) -> Result<Term> {
    let Some(range) = dtype.range().filter(|_| dtype.bytes() <= 2 && dtype != Dtype::Bool) else {
        return Err(Error::unsupported(format!("it cannot quantise to {}", dtype.name())));
    };
    let [low, high] = range.map(|end| Term::scalar(end as f64));
    let level = b.map(Round, &[steps]).and_then(|whole| b.map(Add, &[&whole, zero]))?;
    let mut result = b.map(Clip, &[&level, &low, &high]).and_then(|level| b.cast(&level, Dtype::I32))?;
    // It has been clipped, so no run need check that it fits.
    result.dtype = dtype;
    Ok(result)
}

fn quantise(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let ([scale, zero], x) = (factors(b, call)?, b.cast(call.input(0)?, F32)?);
    let dtype = call.optional(2).map(|zero| zero.dtype).or(named_type(call, "output_dtype")?);
    let precision = named_type(call, "precision")?.unwrap_or(call.input(1)?.dtype);
    let mut steps = b.map(Divide, &[&x, &scale])?;
    if matches!(precision, Dtype::F16 | Dtype::Bf16) {
        steps = b.cast(&steps, precision).and_then(|rounded| b.cast(&rounded, F32))?;
    }
    saturated(b, &steps, &zero, dtype.unwrap_or(Dtype::U8))
}

fn dequantise(b: &mut Builder, call: &Call<'_>) -> Result<Term> {
    let ([scale, zero], levels) = (factors(b, call)?, b.cast(call.input(0)?, F32)?);
    let dtype = named_type(call, "output_dtype")?.unwrap_or(call.input(1)?.dtype);
    b.map(Normalise, &[&levels, &zero, &scale]).and_then(|values| b.cast(&values, dtype))
}

/// To bytes that span the input's values and zero. It also gives the scale and the zero point.
fn by_own_range(b: &mut Builder, call: &Call<'_>) -> Result<Vec<Term>> {
    let (x, zero) = (b.cast(call.input(0)?, F32)?, Term::scalar(0.0));
    let mut end = |extreme: Reduction| {
        let own = b.reduce(&x.reshaped([x.count()])?, &[0], extreme)?.reshaped([])?;
        b.map(extreme.function(), &[&own, &zero])
    };
    let (low, high) = (end(Reduction::Min)?, end(Reduction::Max)?);
    let step =
        b.map(Subtract, &[&high, &low]).and_then(|span| b.map(Divide, &[&span, &Term::scalar(255.0)]))?;
    // As in ONNX Runtime, an input of zeros has a scale of 1.
    let is_flat = b.map(Equal, &[&step, &zero])?;
    let scale = b.map(Select, &[&is_flat, &Term::scalar(1.0), &step])?;
    let below = b.map(Divide, &[&low, &scale]).and_then(|steps| b.affine(&steps, -1.0, 0.0))?;
    let origin = saturated(b, &below, &zero, Dtype::U8)?;
    let steps = b.map(Divide, &[&x, &scale])?;
    Ok(vec![saturated(b, &steps, &origin, Dtype::U8)?, scale, origin])
}
