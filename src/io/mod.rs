//! Pictures and flow files. `docs/files.md` describes the formats and limits.
//!
//! Parsers work on bytes and know no paths; `source::parse` puts the file's name on their errors.

mod checkpoint;
mod field;
mod flow;
mod frame;
mod netpbm;
mod outputs;
mod picture;
mod size;
mod source;

pub use checkpoint::Checkpoint;
pub use field::{FlowError, FlowField};
pub use frame::Frame;
pub use outputs::Outputs;
pub(crate) use size::Size;
