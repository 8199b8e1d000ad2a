//! ONNX models. A file is checked once, and then turned into a graph for each set of input shapes.

mod call;
pub(crate) mod chain;
mod control;
mod external;
mod file;
pub(crate) mod layout;
mod lower;
mod ops;
mod order;
mod output;
mod port;
mod proto;
mod scope;
mod weights;

pub(crate) use chain::Rest;
#[cfg(feature = "download")]
pub(crate) use file::external_files;
pub use file::is_onnx;
pub(crate) use file::{Network, starts_as_onnx};
pub(crate) use lower::Lowered;
pub use ops::operator_table;
#[cfg(feature = "cuda")]
pub(crate) use output::output_array;
pub(crate) use port::Given;
pub use port::{Port, Side};
