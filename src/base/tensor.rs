//! Tensors in host memory.

use std::fmt;

use super::error::{Error, Result};

/// An owned, row-major array of `f32`. Images are `[batch, channels, height, width]`.
///
/// ```
/// let t = anywarp::Tensor::new([1, 2, 1, 3], vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0])?;
/// assert_eq!(t.shape(), [1, 2, 1, 3]);
/// assert_eq!(t.as_slice()[4], 4.0);
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Tensor {
    shape: Vec<usize>,
    data: Vec<f32>,
}

impl Tensor {
    /// Wraps `data`, which must hold exactly as many values as `shape` describes.
    pub fn new(shape: impl Into<Vec<usize>>, data: Vec<f32>) -> Result<Self> {
        let shape = shape.into();
        check_length(&shape, data.len())?;
        Ok(Self { shape, data })
    }

    /// Fills a tensor whose shape is known to be of a sane size, from each element's row-major index.
    pub(crate) fn from_fn(shape: impl Into<Vec<usize>>, value: impl FnMut(usize) -> f32) -> Self {
        let shape = shape.into();
        Self { data: (0..shape.iter().product()).map(value).collect(), shape }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values, last axis fastest.
    pub fn as_slice(&self) -> &[f32] {
        &self.data
    }

    /// The values, for changing in place.
    pub fn as_mut_slice(&mut self) -> &mut [f32] {
        &mut self.data
    }

    /// Gives up the values without copying them.
    pub fn into_vec(self) -> Vec<f32> {
        self.data
    }

    /// Borrows the tensor. Operators also take `&Tensor` directly.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { shape: &self.shape, data: &self.data }
    }
}

/// A borrowed, row-major array of `f32`: the way to pass your own buffer without a copy.
///
/// ```
/// let pixels = [3.0, 4.0];
/// let view = anywarp::TensorView::new(&[1, 2, 1, 1], &pixels)?;
/// assert_eq!(anywarp::Device::cpu()?.channelnorm(view)?.as_slice(), [5.0]);
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    shape: &'a [usize],
    data: &'a [f32],
}

impl<'a> TensorView<'a> {
    /// Borrows `data`, which must hold exactly as many values as `shape` describes.
    pub fn new(shape: &'a [usize], data: &'a [f32]) -> Result<Self> {
        check_length(shape, data.len())?;
        Ok(Self { shape, data })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The values, last axis fastest.
    pub fn as_slice(&self) -> &'a [f32] {
        self.data
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor").field("shape", &self.shape).finish_non_exhaustive()
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorView").field("shape", &self.shape).finish_non_exhaustive()
    }
}

/// The number of elements in `shape`, unless that overflows.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |count, &side| count.checked_mul(side))
}

/// The four axes of a shape that an operator has already checked to be an image.
pub(crate) fn nchw(shape: &[usize]) -> [usize; 4] {
    [shape[0], shape[1], shape[2], shape[3]]
}

pub(crate) fn check_length(shape: &[usize], length: usize) -> Result<()> {
    match element_count(shape) {
        Some(count) if count == length => Ok(()),
        Some(count) => Err(Error::invalid(format!("shape {shape:?} needs {count} values, but got {length}"))),
        None => Err(Error::invalid(format!("shape {shape:?} has more elements than can be counted"))),
    }
}

/// Where point `index` of a walk lies, from its start.
#[inline(always)]
pub(crate) fn offset(axes: &[(usize, isize)], mut index: usize) -> isize {
    let mut offset = 0;
    for &(length, step) in axes.iter().rev().filter(|(length, _)| *length > 1) {
        offset += (index % length) as isize * step;
        index /= length;
    }
    offset
}
