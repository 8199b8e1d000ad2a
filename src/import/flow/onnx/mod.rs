//! Any flow network that has been exported as ONNX. `docs/onnx-flow.md` has the forms that are understood.

#[cfg(feature = "onnx")]
mod inputs;
#[cfg(feature = "onnx")]
mod network;
mod options;
#[cfg(feature = "onnx")]
mod outputs;

#[cfg(feature = "onnx")]
pub(crate) use network::{Exported, looks_like_flow};
pub use options::OnnxFlow;
