//! ONNX models.

use std::path::PathBuf;

use anywarp::Array;
use anywarp::internals::memory::copy;
use numpy::{PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::Device;
use crate::convert::{Given, array, detached, exception, reading, tensor, values, view};

#[pyclass(frozen, module = "anywarp._native")]
pub struct Model(anywarp::Model);

#[derive(FromPyObject)]
enum Input<'py> {
    Floats(Given<'py>),
    Integers(PyReadonlyArrayDyn<'py, i64>),
    Booleans(PyReadonlyArrayDyn<'py, bool>),
}

impl Input<'_> {
    fn borrowed(&self) -> PyResult<Array<'_>> {
        match self {
            Self::Floats(floats) => Ok(view(floats)?.into()),
            Self::Integers(integers) => {
                Array::integers(integers.shape(), values(integers)?).map_err(exception)
            }
            Self::Booleans(booleans) => {
                Array::booleans(booleans.shape(), values(booleans)?).map_err(exception)
            }
        }
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, device: &Device, path: PathBuf) -> PyResult<Self> {
        reading(py, &path, || anywarp::Model::open(&device.0, &path)).map(Self)
    }

    fn inputs(&self) -> Vec<&str> {
        self.0.inputs().collect()
    }

    fn outputs(&self) -> Vec<&str> {
        self.0.outputs().collect()
    }

    /// Its own file, and those of its external weights.
    fn files(&self) -> Vec<PathBuf> {
        anywarp::internals::model_files(&self.0)
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<(String, Input<'py>)>,
    ) -> PyResult<Vec<(&str, Bound<'py, PyAny>)>> {
        let inputs =
            inputs.iter().map(|(name, input)| Ok((name, input.borrowed()?))).collect::<PyResult<Vec<_>>>()?;
        let mut outputs = detached(py, || self.0.run(&inputs))?;
        let convert = |(name, output): (_, Array<'_>)| {
            let made = match (output.as_i64(), output.as_bool()) {
                (Some(integers), _) => {
                    array(py, output.shape(), copy(integers).map_err(exception)?)?.into_any()
                }
                (_, Some(booleans)) => {
                    array(py, output.shape(), copy(booleans).map_err(exception)?)?.into_any()
                }
                _ => tensor(py, output.into_tensor())?.into_any(),
            };
            Ok((name, made))
        };
        self.0.outputs().filter_map(|name| Some((name, outputs.remove(name)?))).map(convert).collect()
    }
}
