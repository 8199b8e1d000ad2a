//! Makes graphs of what comes from outside: flow networks and ONNX files. Nothing here names a backend.

pub(crate) mod flow;
#[cfg(feature = "onnx")]
pub(crate) mod onnx;
