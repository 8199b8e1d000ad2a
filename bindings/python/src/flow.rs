//! Estimating, reading, writing and colouring flow.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anywarp::{FlowEstimator, FlowField, FlowModel, FlowOptions, Frame, internals};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::Device;
use crate::convert::{Given, Made, array, detached, exception, reading, view};

/// The frame sizes whose estimators are kept: enough for upright and lying pictures.
const SIZES: usize = 2;

#[pyclass(frozen, module = "anywarp._native")]
pub struct Flow {
    device: anywarp::Device,
    model: FlowModel,
    options: FlowOptions,
    /// The most recently used is last.
    estimators: Mutex<Vec<([usize; 2], Arc<FlowEstimator>)>>,
}

#[derive(FromPyObject)]
enum Picture<'py> {
    Levels(Given<'py>),
    File(PathBuf),
}

impl Picture<'_> {
    fn frame(&self, py: Python<'_>) -> PyResult<Frame> {
        match self {
            Self::Levels(levels) => view(levels).and_then(|levels| detached(py, || internals::frame(levels))),
            Self::File(path) => reading(py, path, || Frame::open(path)),
        }
    }
}

impl Flow {
    fn estimator(&self, size: [usize; 2]) -> anywarp::Result<Arc<FlowEstimator>> {
        let mut known = self.estimators.lock().unwrap_or_else(PoisonError::into_inner);
        let estimator = match known.iter().position(|(own, _)| *own == size) {
            Some(position) => known.remove(position).1,
            None => Arc::new(FlowEstimator::new(&self.device, &self.model, size[0], size[1], &self.options)?),
        };
        known.push((size, estimator.clone()));
        if known.len() > SIZES {
            known.remove(0);
        }
        Ok(estimator)
    }
}

#[pymethods]
impl Flow {
    #[new]
    fn new(
        py: Python<'_>,
        device: &Device,
        weights: Option<PathBuf>,
        iterations: Option<usize>,
    ) -> PyResult<Self> {
        let model =
            weights.map_or(Ok(FlowModel::builtin()), |path| reading(py, &path, || FlowModel::open(&path)))?;
        let options = iterations.into_iter().fold(FlowOptions::new(), FlowOptions::iterations);
        Ok(Self { device: device.0.clone(), model, options, estimators: Mutex::default() })
    }

    fn estimate<'py>(
        &self,
        py: Python<'py>,
        first: Picture<'py>,
        second: Picture<'py>,
    ) -> PyResult<Made<'py>> {
        let (first, second) = (first.frame(py)?, second.frame(py)?);
        motions(
            py,
            detached(py, || self.estimator([first.width(), first.height()])?.estimate(&first, &second))?,
        )
    }
}

fn motions(py: Python<'_>, field: FlowField) -> PyResult<Made<'_>> {
    array(py, &[field.height(), field.width(), 2], field.into_vec())
}

fn field(flow: &Given<'_>) -> PyResult<FlowField> {
    let flow = view(flow)?;
    match *flow.shape() {
        [height, width, 2] => FlowField::new(width, height, flow.as_slice().to_vec()).map_err(exception),
        ref shape => {
            Err(PyValueError::new_err(format!("flow needs shape [height, width, 2], but has {shape:?}")))
        }
    }
}

#[pyfunction]
pub fn read_flow(py: Python<'_>, path: PathBuf) -> PyResult<Made<'_>> {
    motions(py, reading(py, &path, || FlowField::open(&path))?)
}

#[pyfunction]
pub fn write_flow(py: Python<'_>, path: PathBuf, flow: Given<'_>) -> PyResult<()> {
    let field = field(&flow)?;
    detached(py, || field.save(&path))
}

#[pyfunction]
pub fn colour_flow<'py>(py: Python<'py>, flow: Given<'py>) -> PyResult<Made<'py, u8>> {
    let field = field(&flow)?;
    array(py, &[field.height(), field.width(), 3], py.detach(|| field.to_rgb8()))
}
