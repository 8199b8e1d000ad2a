//! The operators and their gradients.

use anywarp::internals::{self, Kind, Role, SCHEMAS};
use anywarp::{Tensor, TensorView};
use pyo3::prelude::*;

use crate::Device;
use crate::convert::{Given, Made, detached, guarded, tensor, view};
use crate::cuda::{Card, CudaView, Input, handle};

#[pyclass(frozen, module = "anywarp._native")]
pub struct Operator(internals::Operator);

#[pymethods]
impl Operator {
    #[new]
    fn new(name: &str, parameters: &str) -> PyResult<Self> {
        let operator = guarded(|| Ok(internals::Operator::new(name, parameters)))?;
        operator.map(Self).map_err(|error| pyo3::exceptions::PyValueError::new_err(error.to_string()))
    }

    fn output_shapes(&self, shapes: Vec<Vec<usize>>) -> PyResult<Vec<Vec<usize>>> {
        guarded(|| self.0.output_shapes(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>()))
    }

    fn differentiable(&self, count: usize) -> Vec<usize> {
        self.0.schema.differentiable(count)
    }

    fn forward<'py>(
        &self,
        py: Python<'py>,
        device: &Device,
        inputs: Vec<Given<'py>>,
    ) -> PyResult<Vec<Made<'py>>> {
        run(py, &inputs, |inputs| self.0.forward(&device.0, inputs))
    }

    fn is_read_on_host(&self, index: usize) -> bool {
        self.0.is_read_on_host(index)
    }

    fn forward_on(
        &self,
        py: Python<'_>,
        card: &Card,
        inputs: Vec<Input<'_>>,
        outputs: Vec<Bound<'_, CudaView>>,
        stream: usize,
    ) -> PyResult<()> {
        let inputs = inputs.iter().map(|input| card.operand(input)).collect::<PyResult<Vec<_>>>()?;
        let outputs = card.views(&outputs)?;
        detached(py, || card.0.forward(self.0, &inputs, &outputs, handle(stream)))
    }

    fn backward<'py>(
        &self,
        py: Python<'py>,
        device: &Device,
        operands: Vec<Given<'py>>,
        wanted: Vec<usize>,
    ) -> PyResult<Vec<Made<'py>>> {
        run(py, &operands, |operands| self.0.backward(&device.0, operands, &wanted))
    }
}

fn run<'py>(
    py: Python<'py>,
    operands: &[Given<'py>],
    work: impl FnOnce(&[TensorView<'_>]) -> anywarp::Result<Vec<Tensor>> + Send,
) -> PyResult<Vec<Made<'py>>> {
    let operands = operands.iter().map(view).collect::<PyResult<Vec<_>>>()?;
    detached(py, || work(&operands))?.into_iter().map(|result| tensor(py, result)).collect()
}

/// The fields of `Parameter` and of `Schema` in `_schema.py`, which has their meanings.
type Parameter = (&'static str, &'static str, &'static str, Option<String>);
type Schema =
    (&'static str, &'static str, &'static str, Vec<(&'static str, bool)>, usize, bool, Vec<Parameter>);

#[pyfunction]
pub fn schemas() -> Vec<Schema> {
    let parameter = |internals::Parameter { name, doc, kind, default, .. }| {
        let hint = match kind {
            Kind::Flag => "bool",
            Kind::Integer => "int",
            Kind::Pair => "Pair",
            Kind::Float => "float",
            Kind::Choice(_) => "str",
        };
        (name, doc, hint, default.map(|value| value.to_string()))
    };
    let schema = |of: &internals::Schema| {
        let inputs = of.inputs.iter().map(|&(name, role)| (name, role == Role::Optional)).collect();
        let parameters = (of.parameters)().into_iter().map(parameter).collect();
        (of.name, of.title, of.summary, inputs, of.outputs.len(), of.is_public, parameters)
    };
    SCHEMAS.iter().map(schema).collect()
}
