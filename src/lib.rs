//! Optical flow, correlation, warping and deformable convolution on any GPU or CPU.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod backend;
mod device;
mod error;
mod estimator;
mod graph;
#[doc(hidden)]
pub mod internals;
mod io;
mod kernels;
mod models;
mod op;
mod parity;
mod reference;
mod tensor;
mod workload;

pub use backend::info::{Backend, DeviceInfo, DeviceKind};
pub use device::{Device, DeviceOptions};
pub use error::{Error, ErrorKind, Result};
pub use estimator::FlowEstimator;
pub use io::{FlowError, FlowField, Frame};
pub use op::correlation::{Correlation, CorrelationWindow, SpatialCorrelation};
pub use op::deform::Deform;
pub use op::grid_sample::{GridSample, Interpolation, Padding};
pub use op::resample::Resample2d;
pub use tensor::{Tensor, TensorView};
