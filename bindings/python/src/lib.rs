//! `anywarp._native`. It takes contiguous NumPy arrays and DLPack's capsules, and releases the GIL for all work. The Python half does the rest.

mod convert;
mod cuda;
mod dlpack;
mod flow;
mod model;
mod operator;
mod program;

use pyo3::prelude::*;

use convert::detached;

/// For the command. It changes nothing until that runs.
#[global_allocator]
static ALLOCATOR: anywarp::internals::memory::Allocator = anywarp::internals::memory::Allocator;

/// Where work runs.
#[pyclass(frozen, module = "anywarp._native")]
struct Device(anywarp::Device);

#[pymethods]
impl Device {
    /// With `auto`, the variables `ANYWARP_BACKEND` and `ANYWARP_DEVICE` have their say.
    #[new]
    fn new(py: Python<'_>, backend: &str, threads: Option<usize>) -> PyResult<Self> {
        log_warnings();
        detached(py, || {
            let options = match backend.parse()? {
                anywarp::Backend::Auto => anywarp::DeviceOptions::from_env()?,
                named => anywarp::internals::only_backend(anywarp::DeviceOptions::from_env()?, named),
            };
            anywarp::Device::open(&threads.into_iter().fold(options, anywarp::DeviceOptions::threads))
                .map(Self)
        })
    }

    /// The name, backend and kind of the one that large jobs go to.
    fn best(&self, py: Python<'_>) -> PyResult<(String, &'static str, String)> {
        detached(py, || Ok(self.0.info())).map(|info| (info.name, info.backend.name(), info.kind.to_string()))
    }
}

/// Passes the library's warnings to Python's logger `anywarp`.
struct Logging;

fn log_warnings() {
    if log::set_logger(&Logging).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

impl log::Log for Logging {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("anywarp")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            Python::try_attach(|py| {
                let logged = py.import("logging").and_then(|logging| {
                    let logger = logging.call_method1("getLogger", ("anywarp",))?;
                    logger.call_method1("warning", ("anywarp: %s", record.args().to_string()))
                });
                logged.map_err(|error| convert::keep_interrupt(py, error)).ok();
            });
        }
    }

    fn flush(&self) {}
}

#[pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    use super::convert::{detached, guarded};

    #[pymodule_export]
    use super::{
        Device,
        cuda::{Card, CudaBuffer, CudaView, Event},
        flow::{Flow, colour_flow, read_flow, write_flow},
        model::Model,
        operator::{Operator, schemas},
        program::{Draft, Kept, Mirror, Program},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// A device's name, backends, kind and driver.
    type Row = (String, Vec<&'static str>, String, String);

    #[pyfunction]
    fn devices(py: Python<'_>) -> PyResult<Vec<Row>> {
        let describe = |card: Vec<anywarp::DeviceInfo>| {
            let backends = card.iter().map(|info| info.backend.name()).collect();
            (card[0].name.clone(), backends, card[0].kind.to_string(), card[0].driver.clone())
        };
        detached(py, || Ok(anywarp::internals::cards().into_iter().map(describe).collect()))
    }

    /// `None` if the user has turned caching off.
    #[pyfunction]
    fn cache_folder() -> PyResult<Option<std::path::PathBuf>> {
        guarded(|| {
            anywarp::DeviceOptions::from_env().map(|options| anywarp::internals::cache_folder(&options))
        })
    }

    /// The file of a model that is named, which may be downloaded. A plain path comes back as it is.
    #[pyfunction]
    fn fetch(py: Python<'_>, name: std::path::PathBuf, may_be_checkpoint: bool) -> PyResult<OsString> {
        detached(py, || anywarp::fetch_model(&name, may_be_checkpoint, None).map(Into::into))
    }

    /// The `anywarp` command, which may end the process.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<u8> {
        guarded(|| Ok(py.detach(|| anywarp::command(arguments))))
    }
}
