//! ONNX models. A file is checked once, and then turned into a graph for each set of input shapes.
//!
//! Whatever does not depend on the inputs' values, such as arithmetic on shapes, is computed while the graph is made.
//! On a device every value is an `f32`, so integers there must stay within [`EXACT`], and a run checks that they do.

mod builder;
mod call;
mod elementwise;
mod external;
mod file;
mod lower;
mod movement;
mod ops;
mod order;
mod port;
mod proto;
mod tables;
mod term;
mod weights;

pub(crate) use file::Network;
pub(crate) use lower::Lowered;
pub use ops::operator_table;
pub use port::{Port, Side};
#[cfg(doc)]
use term::EXACT;
