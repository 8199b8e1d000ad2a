//! Pictures and flow files. `docs/files.md` describes the formats and limits.
//!
//! Parsers work on bytes and know no paths; `source::parse` puts the file's name on their errors.

#[cfg(feature = "onnx")]
pub(crate) mod arrays;
mod checkpoint;
pub(crate) mod digest;
pub(crate) mod dtype;
pub(crate) mod field;
mod flow;
pub(crate) mod folder;
mod frame;
mod mask;
mod netpbm;
mod npy;
mod order;
mod outputs;
mod picture;
mod pixels;
mod products;
mod samples;
mod size;
pub(crate) mod source;
pub(crate) mod target;
pub(crate) mod temporary;
mod unit;
pub(crate) mod video;

pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::{Note, Notes, shortened};
pub use field::{FlowField, FlowScore};
pub use flow::Format;
pub use frame::Frame;
pub use mask::Mask;
pub use outputs::{Outputs, PictureOutput};
#[cfg(feature = "onnx")]
pub(crate) use picture::labels::read as read_labels;
pub use pixels::PixelFormat;
pub use products::{Product, Products};
pub use samples::Samples;
pub(crate) use size::Size;
pub(crate) use unit::{Pair, Unit};
