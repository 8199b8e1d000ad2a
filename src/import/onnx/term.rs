//! A tensor of the model while it is being turned into a graph, and its type.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::tensor::element_count;
use crate::graph::Value;
use crate::graph::constant::Constant;
use crate::io::dtype::Dtype;

/// Up to here, an `f32` holds every integer, and no larger one rounds to it.
pub(crate) const EXACT: f64 = 16_777_215.0;
/// The most elements and axes of a tensor. They keep all arithmetic on shapes from overflowing.
const MAX_ELEMENTS: usize = 1 << 31;
const MAX_RANK: usize = 16;

/// An element type that can be run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Type {
    pub name: &'static str,
    pub stored: Dtype,
    /// `None` for floats.
    pub range: Option<[f64; 2]>,
}

impl Type {
    pub const FLOAT: Self = Self { name: "float32", stored: Dtype::F32, range: None };
    pub const DOUBLE: Self = Self { name: "float64", stored: Dtype::F64, range: None };
    pub const INT64: Self =
        Self { name: "int64", stored: Dtype::I64, range: Some([i64::MIN as f64, i64::MAX as f64]) };
    pub const BOOL: Self = Self { name: "bool", stored: Dtype::U8, range: Some([0.0, 1.0]) };

    /// By its number in `onnx.proto`.
    pub fn of(code: i64) -> Result<Self> {
        let signed = |bits: i32| Some([-2_f64.powi(bits - 1), 2_f64.powi(bits - 1) - 1.0]);
        let unsigned = |bits: i32| Some([0.0, 2_f64.powi(bits) - 1.0]);
        let (name, stored, range) = match code {
            1 => return Ok(Self::FLOAT),
            11 => return Ok(Self::DOUBLE),
            7 => return Ok(Self::INT64),
            9 => return Ok(Self::BOOL),
            2 => ("uint8", Dtype::U8, unsigned(8)),
            3 => ("int8", Dtype::I8, signed(8)),
            4 => ("uint16", Dtype::U16, unsigned(16)),
            5 => ("int16", Dtype::I16, signed(16)),
            6 => ("int32", Dtype::I32, signed(32)),
            10 => ("float16", Dtype::F16, None),
            12 => ("uint32", Dtype::U32, unsigned(32)),
            13 => ("uint64", Dtype::U64, unsigned(64)),
            16 => ("bfloat16", Dtype::Bf16, None),
            8 => return Err(Error::unsupported("strings are not supported")),
            _ => {
                return Err(Error::unsupported(format!(
                    "element type {code} (complex, or of 8 bits or fewer) is not supported"
                )));
            }
        };
        Ok(Self { name, stored, range })
    }

    pub fn is_float(self) -> bool {
        self.range.is_none()
    }

    /// Narrower floats are held as `f32`, as they would be on a device.
    fn held(self, value: f64) -> f64 {
        if self.is_float() && self != Self::DOUBLE { f64::from(value as f32) } else { value }
    }
}

#[derive(Clone)]
pub(super) struct Term {
    pub shape: Vec<usize>,
    pub ty: Type,
    pub data: Data,
}

/// Reads a `float64` weight with all of its digits.
pub(super) type Doubles = Arc<dyn Fn() -> Result<Vec<f64>> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Data {
    /// Exact for integers up to 2^53. Every empty tensor is known.
    Known(Arc<Vec<f64>>),
    /// Floats that are read when they are needed.
    Weight(Constant, Option<Doubles>),
    /// Computed in each run. The graph's value has the same elements, in a shape of its own.
    Device(Value),
}

impl Term {
    pub fn known(shape: Vec<usize>, ty: Type, values: impl Into<Vec<f64>>) -> Self {
        let mut values = values.into();
        values.iter_mut().for_each(|value| *value = ty.held(*value));
        Self { shape, ty, data: Data::Known(Arc::new(values)) }
    }

    /// From each element's index.
    pub fn computed(shape: &[usize], ty: Type, value: impl FnMut(usize) -> f64) -> Result<Self> {
        Ok(Self::known(shape.to_vec(), ty, memory::collect((0..count(shape)?).map(value))?))
    }

    pub fn scalar(value: f64) -> Self {
        Self::known(Vec::new(), Type::FLOAT, [value])
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// A device has no `float64`, so whatever can be is computed on the host.
    pub fn is_double_constant(&self) -> bool {
        self.ty == Type::DOUBLE && self.is_constant()
    }

    pub fn is_constant(&self) -> bool {
        !matches!(self.data, Data::Device(_))
    }

    /// Those of a constant.
    pub fn values(&self) -> Result<Arc<Vec<f64>>> {
        match &self.data {
            Data::Known(values) => Ok(values.clone()),
            Data::Weight(_, Some(doubles)) => doubles().map(Arc::new),
            Data::Weight(weight, None) => {
                memory::collect(weight.load()?.into_iter().map(f64::from)).map(Arc::new)
            }
            Data::Device(_) => Err(Error::unsupported(
                "a size, an axis or the like depends on the data, and must be known beforehand",
            )),
        }
    }

    pub fn typed(&self, ty: Type) -> Self {
        Self { ty, ..self.clone() }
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
}

/// An index that counts from the end if it is negative.
pub(super) fn among(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index.saturating_add(length as i64) } else { index })
        .ok()
        .filter(|&index| index < length)
}

/// The elements of a shape that is within the limits.
pub(super) fn count(shape: &[usize]) -> Result<usize> {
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
pub(super) fn shape(sides: &[i64]) -> Result<Vec<usize>> {
    let shape = sides.iter().map(|&side| usize::try_from(side)).collect::<std::result::Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| {
        Error::invalid(format!("{:?} has a negative length", &sides[..sides.len().min(MAX_RANK)]))
    })?;
    count(&shape).map(|_| shape)
}
