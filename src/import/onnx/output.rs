//! One of a model's outputs, from what a run left of it.

use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::values::{Number, Values};
use crate::graph::builder::Term;
use crate::op::function::Function;

pub(super) fn unmade() -> Error {
    Error::invalid("a node does not make all the outputs that it names")
}

/// A constant needs no `words`.
pub(crate) fn output_array(term: &Term, words: Option<Vec<f32>>) -> Result<Array<'static>> {
    let mut values = match words {
        None => {
            let (values, dtype) =
                (term.values()?, if term.dtype.is_float() { Dtype::F32 } else { term.dtype });
            Values::computed(dtype, values.len(), &|index| Ok(values.get(index)))?
        }
        Some(words) => Values::of_words(term.dtype.computed(), words)?,
    };
    if let (Values::Real(values), Dtype::F16 | Dtype::Bf16) = (&mut values, term.dtype) {
        let round = |value: f32| {
            Function::Cast(term.dtype)
                .apply([Number::Real(value.into()); 3])
                .map_or(value, |rounded| rounded.real() as f32)
        };
        values.to_mut().iter_mut().for_each(|value| *value = round(*value));
    }
    Array::new(term.shape.clone(), values)
}
