//! The operators and their gradients.

use anywarp::internals;
use pyo3::prelude::*;

use crate::Device;
use crate::convert::{Given, Made, detached, guarded, tensor, view};

#[pyclass(frozen, module = "anywarp._native")]
pub struct Operator(internals::Operator);

#[pymethods]
impl Operator {
    #[new]
    fn new(name: &str, parameters: &str) -> PyResult<Self> {
        let operator = guarded(|| Ok(internals::Operator::new(name, parameters)))?;
        operator.map(Self).map_err(|error| pyo3::exceptions::PyValueError::new_err(error.to_string()))
    }

    fn output_shape(&self, shapes: Vec<Vec<usize>>) -> PyResult<Vec<usize>> {
        guarded(|| self.0.output_shape(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>()))
    }

    fn forward<'py>(&self, py: Python<'py>, device: &Device, inputs: Vec<Given<'py>>) -> PyResult<Made<'py>> {
        let inputs = inputs.iter().map(view).collect::<PyResult<Vec<_>>>()?;
        tensor(py, detached(py, || self.0.forward(&device.0, &inputs))?)
    }

    fn backward<'py>(
        &self,
        py: Python<'py>,
        device: &Device,
        inputs: Vec<Given<'py>>,
        given: Given<'py>,
        wanted: Vec<usize>,
    ) -> PyResult<Vec<Made<'py>>> {
        let (inputs, given) = (inputs.iter().map(view).collect::<PyResult<Vec<_>>>()?, view(&given)?);
        let gradients = detached(py, || self.0.backward(&device.0, &inputs, given, &wanted))?;
        gradients.into_iter().map(|gradient| tensor(py, gradient)).collect()
    }
}
