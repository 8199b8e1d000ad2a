//! The one place where the command makes estimators.

use anywarp::{Device, DeviceOptions, FlowEstimator, Result};
use clap::Args;

/// The flags that choose an estimator.
#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Model {}

/// A model on its device: all the set-up that does not depend on the frames' size.
pub struct Loaded {
    pub device: Device,
}

impl Model {
    pub fn load(&self, options: &DeviceOptions) -> Result<Loaded> {
        Ok(Loaded { device: Device::open(options)? })
    }
}

impl Loaded {
    pub fn estimator(&self, width: usize, height: usize) -> Result<FlowEstimator> {
        FlowEstimator::builtin(&self.device, width, height)
    }
}
