//! Cards, and arrays on them. `_dlpack.py` upholds what this relies on: that a stream is the card's and alive, and that
//! memory is not reused before the work on it is done.

use std::sync::Arc;

use anywarp::internals::cuda::{self, Buffer, Dtype, Operand, StreamHandle, View};
use anywarp::{Array, DeviceOptions};
use numpy::{PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::convert::{Given, Made, array, detached, exception, guarded, values, view};
use crate::dlpack;

#[pyclass(frozen, module = "anywarp._native")]
pub struct Card(pub cuda::Card);

/// A point in a stream's work.
#[pyclass(frozen, module = "anywarp._native")]
pub struct Event(cuda::Event);

/// An array that a capsule describes, and keeps alive.
#[pyclass(frozen, module = "anywarp._native")]
pub struct CudaView {
    #[pyo3(get)]
    card: i32,
    view: View,
    _capsule: Py<PyCapsule>,
}

/// A row-major array in memory of ours.
#[pyclass(frozen, module = "anywarp._native")]
pub struct CudaBuffer {
    card: i32,
    view: View,
    buffer: Arc<Buffer>,
}

#[derive(FromPyObject)]
pub enum Input<'py> {
    Floats(Given<'py>),
    Cuda(Bound<'py, CudaView>),
    Integers(PyReadonlyArrayDyn<'py, i64>),
    Booleans(PyReadonlyArrayDyn<'py, bool>),
}

pub fn handle(stream: usize) -> StreamHandle {
    // SAFETY: see the top of this file.
    unsafe { StreamHandle::new(stream) }
}

impl Input<'_> {
    pub fn on_host(&self) -> PyResult<Array<'_>> {
        match self {
            Self::Floats(floats) => Ok(view(floats)?.into()),
            Self::Integers(integers) => {
                Array::integers(integers.shape(), values(integers)?).map_err(exception)
            }
            Self::Booleans(booleans) => {
                Array::booleans(booleans.shape(), values(booleans)?).map_err(exception)
            }
            Self::Cuda(_) => Err(PyValueError::new_err("an array must be on the host")),
        }
    }
}

impl Card {
    fn view<'a>(&self, array: &'a CudaView) -> PyResult<&'a View> {
        match array.card == self.0.ordinal {
            true => Ok(&array.view),
            false => Err(PyValueError::new_err(format!(
                "an array is on card {}, not {}",
                array.card, self.0.ordinal
            ))),
        }
    }

    pub fn views<'a>(&self, arrays: &'a [Bound<'_, CudaView>]) -> PyResult<Vec<&'a View>> {
        arrays.iter().map(|array| self.view(array.get())).collect()
    }

    pub fn operand<'a>(&self, input: &'a Input<'_>) -> PyResult<Operand<'a>> {
        match input {
            Input::Cuda(array) => self.view(array.get()).map(Operand::Cuda),
            _ => input.on_host().map(Operand::Host),
        }
    }
}

#[pymethods]
impl Card {
    #[new]
    fn new(py: Python<'_>, ordinal: i32) -> PyResult<Self> {
        crate::log_warnings();
        detached(py, || cuda::Card::open(ordinal, DeviceOptions::from_env()?).map(Self))
    }

    fn empty(&self, py: Python<'_>, shape: Vec<usize>, dtype: &str, stream: usize) -> PyResult<CudaBuffer> {
        let dtype = dlpack::dtype_named(dtype)?;
        let bytes = shape.iter().fold(dtype.bytes() as usize, |all, &side| all.saturating_mul(side));
        detached(py, || {
            let buffer = Arc::new(self.0.pool.allocate(bytes.div_ceil(4), handle(stream))?);
            // SAFETY: the buffer has room for it, and goes wherever the view does.
            let view = unsafe { View::new(buffer.span().address(), dtype, shape, None) }?;
            Ok(CudaBuffer { card: self.0.ordinal, view, buffer })
        })
    }

    fn mark(&self, stream: usize) -> PyResult<Event> {
        guarded(|| self.0.pool.mark(handle(stream)).map(Event))
    }

    fn upload(
        &self,
        py: Python<'_>,
        words: PyReadonlyArrayDyn<'_, u32>,
        to: &CudaView,
        stream: usize,
    ) -> PyResult<()> {
        let (words, to) = (values(&words)?, self.view(to)?.span);
        detached(py, || self.0.pool.upload(words, to, handle(stream)))
    }

    /// The words that hold an array, with its offset and its strides in bytes.
    fn download<'py>(
        &self,
        py: Python<'py>,
        from: &CudaView,
        stream: usize,
    ) -> PyResult<(Made<'py, u32>, usize, Vec<isize>)> {
        let View { dtype, span, start, axes, .. } = self.view(from)?;
        let (words, size) =
            (detached(py, || self.0.pool.download(*span, handle(stream)))?, dtype.bytes() as usize);
        let strides = axes.iter().map(|&(_, step)| step.saturating_mul(size as isize)).collect();
        Ok((array(py, &[words.len()], words)?, start * size, strides))
    }
}

#[pymethods]
impl Event {
    fn is_reached(&self) -> PyResult<bool> {
        guarded(|| self.0.is_reached())
    }

    fn hold_up(&self, stream: usize) -> PyResult<()> {
        guarded(|| self.0.hold_up(handle(stream)))
    }
}

#[pymethods]
impl CudaView {
    /// Older libraries export booleans only as bytes.
    #[new]
    fn new(capsule: Bound<'_, PyCapsule>, is_boolean: bool) -> PyResult<Self> {
        // SAFETY: the capsule is kept with the view, and `Card::view` checks the card.
        let (card, mut view) = unsafe { dlpack::read(&capsule) }?;
        if is_boolean && view.dtype == Dtype::U8 {
            view.dtype = Dtype::Bool;
        }
        Ok(Self { card, view, _capsule: capsule.unbind() })
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.view.shape.clone()
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.view.dtype.name()
    }
}

#[pymethods]
impl CudaBuffer {
    /// For use on this stream, or on one that is not known.
    fn export<'py>(&self, py: Python<'py>, stream: Option<usize>) -> PyResult<Bound<'py, PyCapsule>> {
        self.buffer.lend(stream.map(handle));
        dlpack::export(py, self.card, &self.view, Box::new(self.buffer.clone()))
    }
}
