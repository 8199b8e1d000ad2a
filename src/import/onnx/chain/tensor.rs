//! A tensor during a run, wherever it is.

use std::any::Any;
use std::sync::Arc;

use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory;
use crate::base::values::Values;
use crate::graph::builder::Term;

/// A value of this many words or more stays on the device when its segment ends.
pub(crate) const LARGE: usize = 1 << 18;

/// Words that a segment has left on the device.
pub(crate) trait Remote: Any + Send + Sync {
    fn words(&self) -> usize;
}

/// An operand or a result of a segment.
#[derive(Clone)]
pub(crate) enum Stored {
    Host(Arc<Vec<f32>>),
    Device(Arc<dyn Remote>),
}

#[derive(Clone)]
pub(super) struct Tensor {
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    pub data: Data,
}

/// The elements come first. What follows them is padding, which is copies of valid rows.
#[derive(Clone)]
pub(super) enum Data {
    /// The same in every run, so a plan may have it as a constant.
    Fixed(Term),
    /// Folded on the host in this run.
    Known(Term),
    Stored(Stored),
    /// A value of the segment that is being built.
    Pending(Term),
    /// A tensor on the host, broadcast by whichever segment reads it.
    Repeated(Box<Tensor>),
}

impl Tensor {
    /// From a constant, or else a value of the segment that is being built.
    pub fn of(term: Term, is_fixed: bool) -> Self {
        let (shape, dtype) = (term.shape.clone(), term.dtype);
        let data = match term.is_constant() {
            true if is_fixed || term.count() == 0 => Data::Fixed(term),
            true => Data::Known(term),
            false => Data::Pending(term),
        };
        Self { shape, dtype, data }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_fixed(&self) -> bool {
        matches!(self.data, Data::Fixed(_))
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.data, Data::Pending(_))
    }

    pub fn is_on_host(&self) -> bool {
        self.held_words().is_none()
    }

    /// With its padding, if it is on the device or pending.
    pub fn held_words(&self) -> Option<usize> {
        match &self.data {
            Data::Stored(Stored::Device(remote)) => Some(remote.words()),
            Data::Pending(term) => Some(term.count()),
            _ => None,
        }
    }

    pub fn is_padded(&self) -> bool {
        self.held_words().is_some_and(|words| words > self.count())
    }

    /// A term that has its shape and type, for an operator that needs no more.
    pub fn outline(&self) -> Term {
        Term::stored(&self.shape, self.dtype, "", || unreachable!("its values are not read"))
    }

    /// As a constant, unless that takes a download or a segment.
    pub fn at_hand(&self) -> Result<Option<Term>> {
        Ok(match &self.data {
            Data::Fixed(term) | Data::Known(term) => Some(term.reshaped(&self.shape[..])?),
            Data::Stored(Stored::Host(words)) => Some(self.holding(words)?),
            _ => None,
        })
    }

    /// Equal parts of more than `least` elements along a new first axis, if their words are at hand. A graph with an input for
    /// each of thousands would take far longer to plan than to run.
    pub fn stacked_on_host(parts: &[Self], least: usize) -> Result<Option<Self>> {
        let Some(first) = parts.first().filter(|first| first.count() > least) else { return Ok(None) };
        let fits = |part: &Self| {
            let is_at_hand =
                matches!(part.data, Data::Fixed(_) | Data::Known(_) | Data::Stored(Stored::Host(_)));
            is_at_hand && part.shape == first.shape && part.dtype == first.dtype
        };
        if !parts.iter().all(fits) {
            return Ok(None);
        }
        let (count, shape) = (first.count(), [&[parts.len()], &first.shape[..]].concat());
        let mut words = memory::with_capacity(parts.len().saturating_mul(count))?;
        for part in parts {
            match &part.data {
                Data::Fixed(term) | Data::Known(term) => {
                    words.extend_from_slice(&term.values()?.words()?[..count])
                }
                Data::Stored(Stored::Host(own)) => words.extend_from_slice(&own[..count]),
                _ => unreachable!("it is at hand"),
            }
        }
        Ok(Some(Self { shape, dtype: first.dtype, data: Data::Stored(Stored::Host(Arc::new(words))) }))
    }

    /// A constant of its shape and type.
    pub fn holding(&self, words: &[f32]) -> Result<Term> {
        let values = Values::of_words(self.dtype.computed(), memory::copy(&words[..self.count()])?)?;
        Ok(Term::known(&self.shape, self.dtype, values))
    }
}
