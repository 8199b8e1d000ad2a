//! Pictures and flow files. `docs/files.md` describes the formats and limits.
//!
//! Parsers work on bytes and know no paths; `source::parse` puts the file's name on their errors.

#[cfg(feature = "onnx")]
pub(crate) mod arrays;
mod checkpoint;
pub(crate) mod digest;
mod dtype;
mod flow;
pub(crate) mod folder;
mod header;
pub(crate) mod identity;
#[cfg(feature = "onnx")]
pub(crate) mod json;
mod media;
mod netpbm;
mod npy;
pub(crate) mod numbered;
mod openexr;
mod order;
mod outputs;
mod picture;
pub(crate) mod raster;
pub(crate) mod source;
pub(crate) mod target;
pub(crate) mod temporary;
pub(crate) mod video;

pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::{Note, Notes, shortened};
pub use flow::{Format, Vectors};
#[cfg(feature = "onnx")]
pub(crate) use outputs::Growing;
pub use outputs::Outputs;
pub(crate) use outputs::Staged;
#[cfg(feature = "onnx")]
pub(crate) use picture::labels::read as read_labels;
