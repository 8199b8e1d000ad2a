//! Elements of any type in host memory.

use std::borrow::Cow;

use super::dtype::Dtype;
use super::error::{Error, Result};
use super::memory;

/// One element, exactly. A boolean is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Real(f64),
    Integer(i64),
}

impl Number {
    /// From a device's word of a [computed](Dtype::computed) type.
    #[inline(always)]
    pub fn of_word(dtype: Dtype, word: u32) -> Self {
        match dtype {
            Dtype::F32 => Self::Real(f32::from_bits(word).into()),
            _ => Self::Integer(word.cast_signed().into()),
        }
    }

    /// `None` for an integer beyond 32 bits.
    #[inline(always)]
    pub fn word(self) -> Option<u32> {
        match self {
            Self::Real(value) => Some((value as f32).to_bits()),
            Self::Integer(value) => i32::try_from(value).ok().map(i32::cast_unsigned),
        }
    }

    #[inline(always)]
    pub fn real(self) -> f64 {
        match self {
            Self::Real(value) => value,
            Self::Integer(value) => value as f64,
        }
    }

    /// A float is rounded toward zero, and saturates.
    #[inline(always)]
    pub fn integer(self) -> i64 {
        match self {
            Self::Real(value) => value as i64,
            Self::Integer(value) => value,
        }
    }
}

/// Floats of up to 32 bits are all held as `f32`, and integers as `i64`.
#[derive(Clone, PartialEq)]
pub(crate) enum Values<'a> {
    Real(Cow<'a, [f32]>),
    /// Only a model's constants are.
    Double(Cow<'a, [f64]>),
    Integer(Cow<'a, [i64]>),
    Bool(Cow<'a, [bool]>),
}

impl Values<'_> {
    /// From each element's index. An integer that `dtype` does not hold is an error.
    pub fn computed(
        dtype: Dtype,
        count: usize,
        number: &dyn Fn(usize) -> Result<Number>,
    ) -> Result<Values<'static>> {
        fn all<T: Clone>(count: usize, one: impl Fn(usize) -> Result<T>) -> Result<Cow<'static, [T]>> {
            let mut all = memory::with_capacity(count)?;
            (0..count).try_for_each(|index| one(index).map(|value| all.push(value)))?;
            Ok(all.into())
        }
        Ok(match (dtype, dtype.range()) {
            (Dtype::F64, _) => Values::Double(all(count, |index| Ok(number(index)?.real()))?),
            (_, None) => Values::Real(all(count, |index| Ok(number(index)?.real() as f32))?),
            (Dtype::Bool, _) => Values::Bool(all(count, |index| Ok(number(index)?.real() != 0.0))?),
            (_, Some(range)) => {
                Values::Integer(all(count, |index| within("the integer", number(index)?.integer(), range))?)
            }
        })
    }

    /// From a device's words of a [computed](Dtype::computed) type.
    pub fn of_words(dtype: Dtype, words: Vec<f32>) -> Result<Values<'static>> {
        match dtype {
            Dtype::F32 => Ok(Values::Real(words.into())),
            _ => Self::computed(dtype, words.len(), &|index| {
                Ok(Number::of_word(dtype, words[index].to_bits()))
            }),
        }
    }

    /// As a device computes with them.
    pub fn words(&self) -> Result<Cow<'_, [f32]>> {
        if let Self::Real(values) = self {
            return Ok(Cow::Borrowed(values));
        }
        let mut words = memory::with_capacity(self.len())?;
        for number in self.iter() {
            let beyond = || {
                Error::invalid(format!(
                    "the integer {} is beyond the 32 bits that a device holds",
                    number.integer()
                ))
            };
            words.push(f32::from_bits(number.word().ok_or_else(beyond)?));
        }
        Ok(words.into())
    }

    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Real(_) => Dtype::F32,
            Self::Double(_) => Dtype::F64,
            Self::Integer(_) => Dtype::I64,
            Self::Bool(_) => Dtype::Bool,
        }
    }

    pub fn type_name(&self) -> &'static str {
        self.dtype().name()
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Real(values) => bytemuck::cast_slice(values),
            Self::Double(values) => bytemuck::cast_slice(values),
            Self::Integer(values) => bytemuck::cast_slice(values),
            Self::Bool(values) => bytemuck::cast_slice(values),
        }
    }

    pub fn len(&self) -> usize {
        self.bytes().len() / self.dtype().bytes() as usize
    }

    #[inline]
    pub fn get(&self, index: usize) -> Number {
        match self {
            Self::Real(values) => Number::Real(values[index].into()),
            Self::Double(values) => Number::Real(values[index]),
            Self::Integer(values) => Number::Integer(values[index]),
            Self::Bool(values) => Number::Integer(values[index].into()),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Number> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn to_owned(&self) -> Result<Values<'static>> {
        Self::computed(self.dtype(), self.len(), &|index| Ok(self.get(index)))
    }

    /// Rounded, if they are not floats.
    pub fn floats(&self) -> Cow<'_, [f32]> {
        match self {
            Self::Real(values) => Cow::Borrowed(values),
            _ => self.iter().map(|number| number.real() as f32).collect(),
        }
    }
}

/// `value`, if it is in the range.
pub(crate) fn within(what: &str, value: i64, [low, high]: [i64; 2]) -> Result<i64> {
    match (low..=high).contains(&value) {
        true => Ok(value),
        false => Err(Error::invalid(format!("{what} {value} is outside {low} to {high}"))),
    }
}
