//! Optical flow as users call it.

mod estimator;
mod flow_model;
mod source;
mod vid2vid;

pub(crate) use estimator::check_motions;
pub use estimator::{FlowEstimator, FlowOptions};
pub use estimator::{profile, verify};
pub use flow_model::{FlowModel, fingerprint};
pub use vid2vid::Vid2Vid;
