//! ONNX models.

use std::path::PathBuf;

use anywarp::Array;
use anywarp::internals::cuda::{ModelCall, Operand};
use anywarp::internals::memory::copy;
use pyo3::prelude::*;

use crate::Device;
use crate::convert::{array, detached, exception, reading, tensor};
use crate::cuda::{Card, CudaView, Input, handle};

/// A shape and a type.
type Described = (Vec<usize>, &'static str);

#[pyclass(frozen, module = "anywarp._native")]
pub struct Model(anywarp::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, device: &Device, path: PathBuf, precision: &str) -> PyResult<Self> {
        let precision = precision.parse().map_err(exception)?;
        reading(py, &path, || anywarp::Model::open(&device.0, &path))
            .map(|model| Self(model.precision(precision)))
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

    fn is_read_on_host(&self, name: &str, shape: Vec<usize>) -> bool {
        ModelCall::is_read_on_host(&self.0, name, &shape)
    }

    /// Makes the plan if there is none, and gives each output's shape and type, unless sizes depend on the data.
    fn plan_on(
        &self,
        py: Python<'_>,
        card: &Card,
        inputs: Vec<(String, Input<'_>)>,
    ) -> PyResult<Option<Vec<Described>>> {
        let inputs = operands(card, &inputs)?;
        detached(py, || {
            let call = ModelCall::new(&self.0, &card.0, &inputs)?;
            let outputs = call.outputs().map(|(shape, dtype)| (shape.into(), dtype.name()));
            Ok((!call.needs_host()).then(|| outputs.collect()))
        })
    }

    fn run_on(
        &self,
        py: Python<'_>,
        card: &Card,
        inputs: Vec<(String, Input<'_>)>,
        outputs: Vec<Bound<'_, CudaView>>,
        stream: usize,
    ) -> PyResult<()> {
        let (inputs, outputs) = (operands(card, &inputs)?, card.views(&outputs)?);
        detached(py, || ModelCall::new(&self.0, &card.0, &inputs)?.run(&outputs, handle(stream)))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<(String, Input<'py>)>,
    ) -> PyResult<Vec<(&str, Bound<'py, PyAny>)>> {
        let inputs =
            inputs.iter().map(|(name, input)| Ok((name, input.on_host()?))).collect::<PyResult<Vec<_>>>()?;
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

fn operands<'a>(card: &Card, inputs: &'a [(String, Input<'_>)]) -> PyResult<Vec<(&'a str, Operand<'a>)>> {
    inputs.iter().map(|(name, input)| Ok((name.as_str(), card.operand(input)?))).collect()
}
