//! What the command, the tests and the benchmarks need. Any release may change any of it.

use std::sync::Arc;

use crate::backend::cpu::Cpu;
use crate::device::ladder::{Ladder, Rung};
use crate::device::survey;
use crate::{Device, DeviceInfo, DeviceOptions, Result};

pub use crate::backend::hosted::{Launch, Runner};
pub use crate::bench::compare::{Comparisons, compare};
pub use crate::bench::page::Page;
pub use crate::bench::report::{DeviceReport, Measurement, Report, figure};
pub use crate::bench::{Bench, Prepared};
#[cfg(feature = "cli")]
pub use crate::cli::command;
pub use crate::dataset::{Dataset, Row, Score};
pub use crate::device::named::Operator;
pub use crate::doctor::{
    Api, Card, CheckUp, Choice, Coverage, Extension, Problem, Verdict, Way, check_up, examine,
    parse_architecture,
};
pub use crate::emit::{Shader, shaders, shaders_of};
pub use crate::flow::{fingerprint, profile, verify};
pub use crate::interrupt::interruptible;
pub use crate::io::folder::{frames as frames_in, is_frame_name};
pub use crate::io::temporary::abandon_files;
pub use crate::io::{Checkpoint, Samples};
pub use crate::io::{Format, Outputs, PictureOutput, Product};
pub use crate::kernels::target::Target;
pub use crate::models::{networks, plausible_range};
pub use crate::op::Op;
pub use crate::op::conv::Conv;
pub use crate::pair::{Request, open_pair};
pub use crate::parity::case::Case;
pub use crate::parity::deform::DeformLayer;
pub use crate::parity::gradient::seeded_backward;
pub use crate::parity::seeded::seeded;
pub use crate::parity::stored::{Stored, stored};
pub use crate::parity::{Outcome, Status, Subject};
pub use crate::profile::{Layer, Profile};
pub use crate::random::Random;
pub use crate::sequence::{Method, Sequence, SequenceOptions, Summary};
pub use crate::tuning::{Change, Tuning, devices_to_tune, tune};
pub use crate::verify::{Difference, Verification, Whole};
pub use crate::workload::{MODELS, OPERATORS, Workload};
#[cfg(feature = "onnx")]
pub use crate::{
    model::Session,
    model::files::{Destination, Inputs, Levels},
    model::inspect::{Inspection, inspect, is_onnx},
    model::model_files,
    onnx::{Port, Side, operator_table},
};

/// Allocations that fail with an error, and the command's allocator.
pub mod memory {
    pub use crate::memory::{Allocator, collect, copy, probe, reserve, with_capacity, zeroed};
}

/// What `auto` would be if `subject` were the best GPU, and a function that loses that GPU as a driver
/// reset would. `None` for the CPU.
pub fn auto_with(subject: &Subject, options: &DeviceOptions) -> Result<Option<(Device, impl Fn() + use<>)>> {
    let Some(gpu) = subject.reopen().transpose()?.map(Arc::new) else { return Ok(None) };
    let engine = gpu.clone();
    let ladder = Ladder::of(
        Arc::new(Cpu::open(options.threads)?),
        std::iter::once::<Rung>((subject.info().clone(), Box::new(|| Ok(engine as _)))),
        options,
    );
    Ok(Some((Device::on(ladder), move || gpu.driver.lose())))
}

/// [`Device::list`], but each device through every backend that drives it.
pub fn cards() -> Vec<Vec<DeviceInfo>> {
    survey::all().into_iter().map(|card| card.into_iter().map(|found| found.info).collect()).collect()
}

/// The device that `options` try first, with no self-check and no fallback: what is to be verified.
pub fn first_choice(options: &DeviceOptions) -> Result<Device> {
    Ladder::first_choice(options).map(Device::on)
}

/// `options` for this backend. A device that they name is kept only for a GPU's.
pub fn only_backend(options: DeviceOptions, backend: crate::Backend) -> DeviceOptions {
    DeviceOptions { backend, device: options.device.filter(|_| backend != crate::Backend::Cpu), ..options }
}
