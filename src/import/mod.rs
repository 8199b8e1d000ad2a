//! Makes graphs of what comes from outside: flow networks, ONNX files and PyTorch's graphs. Nothing here names a backend.

pub(crate) mod flow;
#[cfg(feature = "onnx")]
pub(crate) mod instructions;
#[cfg(feature = "onnx")]
pub(crate) mod onnx;
