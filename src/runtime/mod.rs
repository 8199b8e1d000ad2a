//! Runs graphs as jobs: chooses a device, checks it, falls back from it, and tunes, profiles and verifies on it.

pub(crate) mod case;
pub(crate) mod fallback;
pub(crate) mod job;
pub(crate) mod miniature;
mod options;
pub(crate) mod profile;
pub(crate) mod random_graph;
#[cfg(all(test, feature = "onnx"))]
mod random_networks;
mod ranked;
pub(crate) mod recent;
pub(crate) mod self_check;
pub(crate) mod survey;
pub(crate) mod tuning;
pub(crate) mod verify;
pub(crate) mod visible;
pub(crate) mod workload;

pub(crate) use job::Job;
pub use options::DeviceOptions;
pub(crate) use options::Limits;
