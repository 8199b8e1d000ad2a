//! OpenEXR: named planes of numbers. The `exr` crate parses headers and codes blocks; what the channels mean is up to
//! `picture::exr` and `flow::exr`.

mod layers;
mod read;
mod write;

pub(super) use layers::{Layer, listed};
pub(super) use read::{Channel, Image};
pub(super) use write::{Layout, Sample, Window};
