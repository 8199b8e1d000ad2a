//! What the command, the tests and the benchmarks need. Any release may change any of it.

use std::sync::Arc;

use crate::backend::cpu::Cpu;
use crate::runtime::fallback::{Candidate, Fallback};
use crate::runtime::survey;
use crate::{Device, DeviceInfo, DeviceOptions, Result};

pub use crate::api::device::call::Operator;
pub use crate::api::flow::{fingerprint, profile, verify};
#[cfg(feature = "onnx")]
pub use crate::api::onnx::files::{Destination, Encoding, Feed, Inputs, Levels, Wanted};
#[cfg(feature = "onnx")]
pub use crate::api::onnx::inspect::{Inspection, inspect, is_onnx_flow};
#[cfg(feature = "onnx")]
pub use crate::api::onnx::{Session, model_files};
pub use crate::backend::gpu::hosted::{Launch, Runner};
pub use crate::backend::gpu::target::{Features, Target};
pub use crate::base::interrupt::interruptible;
pub use crate::base::random::Random;
pub use crate::import::flow::{networks, plausible_range};
#[cfg(feature = "onnx")]
pub use crate::import::onnx::{Port, Side, is_onnx, operator_table};
pub use crate::io::Checkpoint;
pub use crate::io::folder::{frames as frames_in, is_frame_name};
pub use crate::io::numbered::FrameRange;
pub use crate::io::temporary::abandon_files;
pub use crate::io::{Format, Outputs, Vectors};
pub use crate::media::Samples;
pub use crate::media::cut::is_cut;
#[cfg(feature = "onnx")]
pub use crate::media::fit::{Fit, FitMode};
pub use crate::media::{Direction, Product};
pub use crate::op::Op;
pub use crate::op::conv::Conv;
pub use crate::op::named::SCHEMAS;
pub use crate::op::parameter::{Kind, Parameter};
pub use crate::op::schema::{Role, Schema};
pub use crate::runtime::case::Case;
pub use crate::runtime::profile::{Layer, Profile};
pub use crate::runtime::tuning::{Change, Tuning};
pub use crate::runtime::verify::{Difference, Verification, Whole};
pub use crate::runtime::workload::Workload;
pub use crate::tools::bench::compare::{Comparisons, compare};
pub use crate::tools::bench::page::Page;
pub use crate::tools::bench::report::{DeviceReport, Measurement, Report, figure};
pub use crate::tools::bench::verdict::{Fastest, fastest};
pub use crate::tools::bench::{Bench, Prepared};
pub use crate::tools::counts::Counts;
pub use crate::tools::dataset::{Dataset, Row, Score};
pub use crate::tools::doctor::{
    Api, Card, CheckUp, Choice, Coverage, Extension, Problem, Verdict, Way, check_up, examine,
    parse_architecture,
};
pub use crate::tools::emit::{Shader, shaders, shaders_of, shaders_with};
pub use crate::tools::pair::{Request, open_layers};
pub use crate::tools::parity::deform::DeformLayer;
pub use crate::tools::parity::gradient::seeded_backward;
pub use crate::tools::parity::seeded::seeded;
pub use crate::tools::parity::stored::{Stored, stored};
pub use crate::tools::parity::{Outcome, Status, Subject};
pub use crate::tools::sequence::{
    Cut, Ends, Method, Sequence, SequenceOptions, Summary, WarpSequence, is_sequence,
};
#[cfg(feature = "onnx")]
pub use crate::tools::sequence::{ModelOptions, ModelSequence, Started};
pub use crate::tools::tune::{devices_to_tune, tune};
pub use crate::tools::warp::Warp;
pub use crate::tools::workloads::{MODELS, OPERATORS};

/// Allocations that fail with an error, and the command's allocator.
pub mod memory {
    pub use crate::base::memory::{Allocator, collect, copy, probe, reserve, with_capacity, zeroed};
}

/// Graphs that another language builds, and their runs.
#[cfg(feature = "onnx")]
pub mod program {
    pub use crate::api::program::{Given, Kept, Made, Mirror, Program};
    pub use crate::import::instructions::Draft;
}

/// Other libraries' CUDA memory and streams.
#[cfg(all(feature = "cuda", feature = "onnx"))]
pub mod cuda {
    pub use crate::api::cuda::{Card, Operand, View};
    pub use crate::api::onnx::cuda::ModelCall;
    pub use crate::backend::gpu::cuda::{Buffer, Event, Pool, Span, StreamHandle};
    pub use crate::base::dtype::Dtype;
}

/// What `auto` would be if `subject` were the best GPU, and a function that loses that GPU as a driver
/// reset would. `None` for the CPU.
pub fn auto_with(subject: &Subject, options: &DeviceOptions) -> Result<Option<(Device, impl Fn() + use<>)>> {
    let Some(gpu) = subject.reopen().transpose()?.map(Arc::new) else { return Ok(None) };
    let engine = gpu.clone();
    let fallback = Fallback::of(
        Arc::new(Cpu::open(options.threads)?),
        std::iter::once::<Candidate>((subject.info().clone(), Box::new(|| Ok(engine as _)))),
        options,
    );
    Ok(Some((Device::on(fallback), move || gpu.driver.lose())))
}

/// [`Device::list`], but each device through every backend that drives it.
pub fn cards() -> Vec<Vec<DeviceInfo>> {
    survey::all().into_iter().map(|card| card.into_iter().map(|found| found.info).collect()).collect()
}

/// The device that `options` try first, with no self-check and no fallback: what is to be verified.
pub fn first_choice(options: &DeviceOptions) -> Result<Device> {
    Fallback::first_choice(options).map(Device::on)
}

/// `options` for this backend. A device that they name is kept only for a GPU's.
pub fn only_backend(options: DeviceOptions, backend: crate::Backend) -> DeviceOptions {
    DeviceOptions { backend, device: options.device.filter(|_| backend != crate::Backend::Cpu), ..options }
}

/// Where `options` keep their caches, if anywhere.
pub fn cache_folder(options: &DeviceOptions) -> Option<std::path::PathBuf> {
    options.cache_folder()
}
