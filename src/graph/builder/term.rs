//! A tensor while its graph is being built.

use std::sync::Arc;

use super::host::Host;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::tensor::element_count;
use crate::base::values::{Number, Values};
use crate::graph::Value;
use crate::graph::fusion::walks;

/// The most elements and axes of a tensor. They keep all arithmetic on shapes from overflowing, and an index within an `i32`.
const MAX_ELEMENTS: usize = 1 << 31;
const MAX_RANK: usize = 16;

#[derive(Clone)]
pub(crate) struct Term {
    pub shape: Vec<usize>,
    pub dtype: Dtype,
    pub(super) data: Data,
}

#[derive(Clone)]
pub(super) enum Data {
    /// A constant. Every empty tensor is one.
    Host(Host),
    /// Computed in each run. The graph's value has the same elements, in a shape of its own.
    Device(Value),
}

impl Term {
    pub fn known(shape: &[usize], dtype: Dtype, values: Values<'static>) -> Self {
        Self { shape: shape.to_vec(), dtype, data: Data::Host(Host::known(values)) }
    }

    /// A model's tensor, which is read when a plan needs it. `name` tells it from all others of that model.
    pub fn stored(
        shape: &[usize],
        dtype: Dtype,
        name: &str,
        load: impl Fn() -> Result<Values<'static>> + Send + Sync + 'static,
    ) -> Self {
        Self { shape: shape.to_vec(), dtype, data: Data::Host(Host::lazy(name, true, 1, load)) }
    }

    /// From each element's index.
    pub fn computed(shape: &[usize], dtype: Dtype, number: &dyn Fn(usize) -> Number) -> Result<Self> {
        Ok(Self::known(shape, dtype, Values::computed(dtype, count(shape)?, &|index| Ok(number(index)))?))
    }

    pub fn empty(shape: &[usize], dtype: Dtype) -> Result<Self> {
        Self::computed(shape, dtype, &|_| unreachable!("it has no elements"))
    }

    /// Floats that all have one value. They take no memory until a plan needs them.
    pub fn filled(shape: &[usize], value: f32) -> Self {
        let count = shape.iter().product();
        let load = move || Values::computed(Dtype::F32, count, &|_| Ok(Number::Real(value.into())));
        Self {
            shape: shape.to_vec(),
            dtype: Dtype::F32,
            data: Data::Host(Host::lazy(&format!("{count} of {value:?}"), false, 1, load)),
        }
    }

    pub fn scalar(value: f64) -> Self {
        Self::known(&[], Dtype::F32, Values::Real(vec![value as f32].into()))
    }

    pub fn integer(value: i64) -> Self {
        Self::known(&[], Dtype::I64, Values::Integer(vec![value].into()))
    }

    /// One number of this term's type.
    pub fn number(&self, value: f64) -> Result<Self> {
        if !self.dtype.is_float() && value.fract() != 0.0 {
            return Err(Error::unsupported(format!("it needs {value}, which is no {}", self.dtype.name())));
        }
        Self::computed(&[], self.dtype, &|_| Number::Real(value))
    }

    /// `0, 1, ...` along one axis of a shape of this rank.
    pub fn counting(length: usize, axis: usize, rank: usize) -> Result<Self> {
        let shape: Vec<_> = (0..rank).map(|other| if other == axis { length } else { 1 }).collect();
        Self::computed(&shape, Dtype::I64, &|index| Number::Integer(index as i64))
    }

    /// The same elements, as another type that is computed alike.
    pub fn declared_as(&self, dtype: Dtype) -> Self {
        Self { dtype, ..self.clone() }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// A device has no `float64`, so whatever can be is computed on the host.
    pub fn is_double_constant(&self) -> bool {
        self.dtype == Dtype::F64 && self.is_constant()
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.data, Data::Host(_))
    }

    /// `None` for a constant.
    pub fn value(&self) -> Option<Value> {
        if let Data::Device(value) = self.data { Some(value) } else { None }
    }

    /// Those of a constant.
    pub fn values(&self) -> Result<Arc<Values<'static>>> {
        match &self.data {
            Data::Host(host) => host.values(),
            Data::Device(_) => Err(Error::unsupported(
                "a size, an axis or the like depends on the data, and must be known beforehand",
            )),
        }
    }

    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let shape = shape.into();
        if count(&shape)? != self.count() {
            return Err(Error::invalid(format!("shape {:?} cannot become {shape:?}", self.shape)));
        }
        Ok(Self { shape, ..self.clone() })
    }

    /// An axis that counts from the end if it is negative.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        among(axis, self.rank())
            .ok_or_else(|| Error::invalid(format!("shape {:?} has no axis {axis}", self.shape)))
    }

    /// The elements before an axis, along it, and after it.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [self.shape[..axis].iter().product(), self.shape[axis], self.shape[axis + 1..].iter().product()]
    }

    /// Each axis's length and step.
    pub fn axes(&self) -> Vec<(usize, isize)> {
        (0..self.rank()).map(|axis| (self.shape[axis], self.around(axis)[2] as isize)).collect()
    }

    /// The walk through it that repeats it to `shape`, to which it can be broadcast.
    pub fn repeated(&self, shape: &[usize]) -> Vec<(usize, isize)> {
        walks::broadcast(&self.shape, shape)
    }
}

/// An index that counts from the end if it is negative.
pub(crate) fn among(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index.saturating_add(length as i64) } else { index })
        .ok()
        .filter(|&index| index < length)
}

/// The elements of a shape that is within the limits.
pub(crate) fn count(shape: &[usize]) -> Result<usize> {
    let sides: Vec<usize> = shape.iter().map(|&side| side.max(1)).collect();
    if shape.len() > MAX_RANK || element_count(&sides).is_none_or(|count| count > MAX_ELEMENTS) {
        let shown = &shape[..shape.len().min(MAX_RANK + 1)];
        return Err(Error::unsupported(format!(
            "shape {shown:?} is beyond {MAX_ELEMENTS} elements or {MAX_RANK} axes"
        )));
    }
    Ok(shape.iter().product())
}

/// Numbers from the file, as a shape.
pub(crate) fn shape(sides: &[i64]) -> Result<Vec<usize>> {
    let shape = sides.iter().map(|&side| usize::try_from(side)).collect::<std::result::Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| {
        Error::invalid(format!("{:?} has a negative length", &sides[..sides.len().min(MAX_RANK)]))
    })?;
    count(&shape).map(|_| shape)
}
