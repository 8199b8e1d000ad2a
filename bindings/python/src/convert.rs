//! Errors and arrays across the border.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anywarp::internals::interruptible;
use anywarp::{Error, ErrorKind, Tensor, TensorView};
use numpy::ndarray::ArrayD;
use numpy::{Element, IntoPyArray, PyArrayDyn, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::exceptions::{
    PyException, PyFileNotFoundError, PyMemoryError, PyNotImplementedError, PyOSError, PyRuntimeError,
    PyValueError,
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

/// Runs `work` with the GIL. A panic would otherwise arrive as an exception that `except Exception` misses.
pub fn guarded<T>(work: impl FnOnce() -> anywarp::Result<T>) -> PyResult<T> {
    without_panic(work)?.map_err(exception)
}

fn without_panic<T>(work: impl FnOnce() -> T) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let text = text.unwrap_or("no message");
        PyRuntimeError::new_err(format!("a bug in anywarp: {text}\n  help: please report it, with this call"))
    })
}

/// Runs `work` without the GIL, until it ends or a signal's handler raises an exception, as Ctrl-C's does.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> anywarp::Result<T> + Send) -> PyResult<T> {
    attentively(py, work)?.map_err(exception)
}

/// The same for work that reads a file, whose absence Python has an exception for.
pub fn reading<T: Send>(
    py: Python<'_>,
    path: &std::path::Path,
    work: impl FnOnce() -> anywarp::Result<T> + Send,
) -> PyResult<T> {
    attentively(py, work)?.map_err(|error| match path.try_exists() {
        Ok(false) => PyFileNotFoundError::new_err(error.to_string()),
        _ => exception(error),
    })
}

/// How often signals are looked for. Each look takes the GIL, which a busy thread gives up only after 5 ms.
const SIGNAL_PERIOD: Duration = Duration::from_millis(200);

thread_local! {
    static NEXT_LOOK: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a handler has raised during this thread's call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

fn attentively<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    NEXT_LOOK.set(None);
    let result = without_panic(|| py.detach(|| interruptible(has_raised, work)));
    RAISED.take().map_or(result, Err)
}

fn has_raised() -> bool {
    if RAISED.with_borrow(Option::is_some) {
        return true;
    }
    let now = Instant::now();
    let next = NEXT_LOOK.get();
    if next.is_some_and(|next| now < next) {
        return false;
    }
    let raised = next.and_then(|_| Python::try_attach(|py| py.check_signals())?.err());
    NEXT_LOOK.set(Some(now + SIGNAL_PERIOD));
    let stops = raised.is_some();
    RAISED.set(raised);
    stops
}

/// Keeps what Python code raised during a call, unless it is an ordinary error: Ctrl-C can strike in any such code.
pub fn keep_interrupt(py: Python<'_>, error: PyErr) {
    if !error.is_instance_of::<PyException>(py) {
        RAISED.set(Some(error));
    }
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
