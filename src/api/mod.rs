//! What users call. `lib.rs` exports it.

#[cfg(all(feature = "cuda", feature = "onnx"))]
pub(crate) mod cuda;
pub(crate) mod device;
#[cfg(feature = "download")]
pub mod download;
pub(crate) mod flow;
#[cfg(feature = "onnx")]
pub(crate) mod onnx;
#[cfg(feature = "onnx")]
pub(crate) mod program;
pub(crate) mod warping;
pub mod wgpu31;
