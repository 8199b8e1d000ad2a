//! Arrays of any of the types that a model takes or gives.

use std::borrow::Cow;
use std::fmt;

use super::error::Result;
use super::tensor::{Tensor, TensorView, check_length};
use super::values::Values;

/// A row-major array of floats, integers or booleans, owned or borrowed: an input or an output of a
/// [`Model`](crate::Model). Floats come from a [`Tensor`] or a [`TensorView`], by `into`.
///
/// ```
/// let labels = anywarp::Array::integers([1, 3], vec![7, 0, 2])?;
/// assert_eq!((labels.shape(), labels.as_i64()), (&[1, 3][..], Some(&[7, 0, 2][..])));
/// assert_eq!(labels.as_f32(), None);
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Array<'a> {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Values<'a>,
}

impl<'a> Array<'a> {
    /// For an input of any integer type. `values` must be exactly as many as `shape` describes.
    pub fn integers(shape: impl Into<Vec<usize>>, values: impl Into<Cow<'a, [i64]>>) -> Result<Self> {
        Self::new(shape.into(), Values::Integer(values.into()))
    }

    /// `values` must be exactly as many as `shape` describes.
    pub fn booleans(shape: impl Into<Vec<usize>>, values: impl Into<Cow<'a, [bool]>>) -> Result<Self> {
        Self::new(shape.into(), Values::Bool(values.into()))
    }

    pub(crate) fn new(shape: Vec<usize>, values: Values<'a>) -> Result<Self> {
        check_length(&shape, values.len()).map(|()| Self { shape, values })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values, if they are floats.
    pub fn as_f32(&self) -> Option<&[f32]> {
        if let Values::Real(values) = &self.values { Some(values) } else { None }
    }

    /// The values, if they are integers.
    pub fn as_i64(&self) -> Option<&[i64]> {
        if let Values::Integer(values) = &self.values { Some(values) } else { None }
    }

    /// The values, if they are booleans.
    pub fn as_bool(&self) -> Option<&[bool]> {
        if let Values::Bool(values) = &self.values { Some(values) } else { None }
    }

    /// As floats. Floats that it owns are not copied.
    pub fn into_tensor(self) -> Tensor {
        let values = match self.values {
            Values::Real(values) => values.into_owned(),
            other => other.floats().into_owned(),
        };
        Tensor::new(self.shape, values).expect("its length was checked when it was made")
    }
}

impl From<Tensor> for Array<'_> {
    fn from(tensor: Tensor) -> Self {
        Self { shape: tensor.shape().to_vec(), values: Values::Real(tensor.into_vec().into()) }
    }
}

impl<'a> From<TensorView<'a>> for Array<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self { shape: view.shape().to_vec(), values: Values::Real(view.as_slice().into()) }
    }
}

impl<'a> From<&'a Tensor> for Array<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view().into()
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array")
            .field("type", &self.values.type_name())
            .field("shape", &self.shape)
            .finish_non_exhaustive()
    }
}
