//! Optical flow, correlation, warping and deformable convolution on any GPU or CPU.
//!
//! Open a [`Device`], and call its operators on [`Tensor`]s or give it to a [`FlowEstimator`], which runs a
//! [`FlowModel`], or to a `Model`, which runs an ONNX file. A GPU is used through Vulkan, Metal, DX12, CUDA or GL if
//! there is one that passes a self-check; otherwise the CPU is. An app that has a wgpu device shares it through [`wgpu31`].
//!
//! ```
//! use anywarp::{Correlation, Device, FlowEstimator, Frame, Tensor};
//!
//! let device = Device::auto()?;
//!
//! let first = Frame::open("examples/sample/frame1.png")?;
//! let second = Frame::open("examples/sample/frame2.png")?;
//! let flow = FlowEstimator::builtin(&device, first.width(), first.height())?.estimate(&first, &second)?;
//! println!("the centre moved by {:?}", flow.get(flow.width() / 2, flow.height() / 2));
//!
//! let features = Tensor::new([1, 8, 12, 16], vec![0.5; 8 * 12 * 16])?;
//! let volume = device.correlation(&features, &features, Correlation::new(4))?;
//! assert_eq!(volume.shape(), [1, 81, 12, 16]);
//! # Ok::<(), anywarp::Error>(())
//! ```
//!
//! The library never prints or exits, and reads its own variables only in [`DeviceOptions::from_env`]. It reports
//! through the `log` crate why it passed a device over. Only the module `download` uses the network, and has variables of its own.
//!
//! # Stability
//!
//! Programs written against one release keep working in later ones. Free to change are the hidden
//! `internals` module, the names of kernel variants, the wording of messages, and the built-in estimator's
//! exact numbers.

#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

mod api;
mod backend;
mod base;
#[cfg(feature = "cli")]
mod cli;
mod graph;
mod import;
#[doc(hidden)]
pub mod internals;
mod io;
mod media;
mod op;
mod runtime;
mod tools;

pub use api::device::Device;
#[cfg(feature = "download")]
pub use api::download;
pub use api::flow::{FlowEstimator, FlowModel, FlowOptions, Vid2Vid};
#[cfg(feature = "onnx")]
pub use api::onnx::Model;
pub use api::wgpu31;
pub use backend::info::{Backend, DeviceInfo, DeviceKind};
#[cfg(feature = "onnx")]
pub use base::array::Array;
pub use base::error::{Error, ErrorKind, Result};
pub use base::interrupt::CancelToken;
pub use base::precision::Precision;
pub use base::tensor::{Tensor, TensorView};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::{command, fetch_model};
pub use import::flow::onnx::OnnxFlow;
pub use media::{FlowField, FlowScore, Frame, Mask, PixelFormat};
pub use op::correlation::{Correlation, CorrelationWindow, SpatialCorrelation};
pub use op::dcn::Dcnv3;
pub use op::deform::Deform;
pub use op::grid_sample::{GridSample, Interpolation, Padding};
pub use op::resample::Resample2d;
pub use op::roi_align::{Pooling, RoiAlign};
pub use op::roi_pool::{DeformPsroiPool, DeformRoiPool};
pub use op::softsplat::{Epsilon, Softsplat, Splatting};
pub use op::upfirdn::Upfirdn2d;
pub use runtime::DeviceOptions;
