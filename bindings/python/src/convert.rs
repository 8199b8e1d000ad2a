//! Errors and arrays across the border.

use anywarp::{Error, ErrorKind, Tensor, TensorView};
use numpy::ndarray::ArrayD;
use numpy::{Element, IntoPyArray, PyArrayDyn, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::exceptions::{
    PyFileNotFoundError, PyMemoryError, PyNotImplementedError, PyOSError, PyRuntimeError, PyValueError,
};
use pyo3::prelude::*;

pub type Given<'py> = PyReadonlyArrayDyn<'py, f32>;
pub type Made<'py, T = f32> = Bound<'py, PyArrayDyn<T>>;

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::Format => PyValueError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Unsupported => PyNotImplementedError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// Runs `work` without the GIL.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> anywarp::Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(exception)
}

/// The same for work that reads a file, whose absence Python has an exception for.
pub fn reading<T: Send>(
    py: Python<'_>,
    path: &std::path::Path,
    work: impl FnOnce() -> anywarp::Result<T> + Send,
) -> PyResult<T> {
    py.detach(work).map_err(|error| match path.try_exists() {
        Ok(false) => PyFileNotFoundError::new_err(error.to_string()),
        _ => exception(error),
    })
}

/// `as_slice` alone would also take a Fortran array.
pub fn values<'a, T: Element>(array: &'a PyReadonlyArrayDyn<'_, T>) -> PyResult<&'a [T]> {
    let values = array.as_slice().ok().filter(|_| array.is_c_contiguous());
    values.ok_or_else(|| PyValueError::new_err("an array must be aligned and in C order"))
}

pub fn view<'a>(array: &'a Given<'_>) -> PyResult<TensorView<'a>> {
    TensorView::new(array.shape(), values(array)?).map_err(exception)
}

/// NumPy takes the memory over.
pub fn array<'py, T: Element>(py: Python<'py>, shape: &[usize], values: Vec<T>) -> PyResult<Made<'py, T>> {
    let array =
        ArrayD::from_shape_vec(shape, values).map_err(|error| PyValueError::new_err(error.to_string()))?;
    Ok(array.into_pyarray(py))
}

pub fn tensor(py: Python<'_>, tensor: Tensor) -> PyResult<Made<'_>> {
    array(py, &Vec::from(tensor.shape()), tensor.into_vec())
}
