//! Frames, flow fields and masks as values, with their arithmetic. Their files are in `io`.

pub(crate) mod cut;
pub(crate) mod field;
#[cfg(feature = "onnx")]
pub(crate) mod fit;
pub(crate) mod frame;
pub(crate) mod mask;
mod picture;
pub(crate) mod pixels;
pub(crate) mod products;
pub(crate) mod samples;
pub(crate) mod size;
pub(crate) mod srgb;
pub(crate) mod unit;
pub(crate) mod wheel;

pub use field::{FlowField, FlowScore};
pub use frame::Frame;
pub use mask::Mask;
pub(crate) use picture::Picture;
pub use pixels::PixelFormat;
pub use products::{Direction, Product, Products};
pub use samples::Samples;
pub(crate) use size::Size;
pub(crate) use unit::{Exposure, Pair, Unit};
