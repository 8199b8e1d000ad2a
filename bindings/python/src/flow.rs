//! Estimating, reading, writing and colouring flow.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anywarp::internals::{Samples, fingerprint, memory};
use anywarp::{FlowEstimator, FlowField, FlowModel, FlowOptions, Frame, OnnxFlow};
use lru::LruCache;
use numpy::{PyReadonlyArrayDyn, PyUntypedArrayMethods};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::Device;
use crate::convert::{Given, Made, array, detached, exception, reading, values, view};

/// The frame sizes whose estimators are kept: enough for upright and lying pictures.
const SIZES: NonZeroUsize = NonZeroUsize::new(2).unwrap();

/// The range, mean, std, whether it takes BGR, the flow's output, and its unit.
type OnnxSettings = (Option<f32>, [f32; 3], [f32; 3], bool, Option<String>, Option<f32>);

#[pyclass(frozen, module = "anywarp._native")]
pub struct Flow {
    device: anywarp::Device,
    model: FlowModel,
    options: FlowOptions,
    estimators: Mutex<LruCache<[usize; 2], Arc<FlowEstimator>>>,
}

#[derive(FromPyObject)]
enum Picture<'py> {
    Bytes(PyReadonlyArrayDyn<'py, u8>),
    Deep(PyReadonlyArrayDyn<'py, u16>),
    Floats(Given<'py>),
    Doubles(PyReadonlyArrayDyn<'py, f64>),
    File(PathBuf),
}

impl Picture<'_> {
    fn frame(&self, py: Python<'_>) -> PyResult<Frame> {
        let (shape, samples) = match self {
            Self::Bytes(array) => (array.shape(), Samples::Bytes(values(array)?)),
            Self::Deep(array) => (array.shape(), Samples::Deep(values(array)?)),
            Self::Floats(array) => (array.shape(), Samples::Floats(values(array)?)),
            Self::Doubles(array) => (array.shape(), Samples::Doubles(values(array)?)),
            Self::File(path) => return reading(py, path, || Frame::open(path)),
        };
        detached(py, || samples.to_frame(shape))
    }
}

impl Flow {
    fn estimator(&self, size: [usize; 2]) -> anywarp::Result<Arc<FlowEstimator>> {
        let new =
            || FlowEstimator::new(&self.device, &self.model, size[0], size[1], &self.options).map(Arc::new);
        self.estimators.lock().try_get_or_insert(size, new).cloned()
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
        precision: &str,
        onnx: OnnxSettings,
    ) -> PyResult<Self> {
        let (range, mean, std, bgr, output, unit) = onnx;
        let onnx = range.into_iter().fold(OnnxFlow::new().mean(mean).std(std).bgr(bgr), OnnxFlow::range);
        let onnx = unit.into_iter().fold(output.into_iter().fold(onnx, OnnxFlow::output), OnnxFlow::unit);
        let model = match weights {
            Some(path) => reading(py, &path, || FlowModel::open_with(&path, &onnx))?,
            None if onnx == OnnxFlow::new() => FlowModel::builtin(),
            None => {
                let cause = "range, mean, std, bgr, flow_output and flow_unit are for an ONNX model, but there are no weights";
                return Err(PyValueError::new_err(cause));
            }
        };
        let options = iterations.into_iter().fold(
            FlowOptions::new().precision(precision.parse().map_err(exception)?),
            FlowOptions::iterations,
        );
        Ok(Self { device: device.0.clone(), model, options, estimators: Mutex::new(LruCache::new(SIZES)) })
    }

    fn fingerprint(&self) -> String {
        fingerprint(&self.model)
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
        [height, width, 2] => memory::copy(flow.as_slice())
            .and_then(|values| FlowField::new(width, height, values))
            .map_err(exception),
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
    let shape = [field.height(), field.width(), 3];
    array(py, &shape, detached(py, || memory::probe(shape.iter().product()).map(|()| field.to_rgb8()))?)
}
