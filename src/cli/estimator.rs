//! The one place where the command makes estimators.

use std::path::{Path, PathBuf};

use crate::internals::{Method, Workload, is_onnx};
use crate::{Device, FlowEstimator, FlowModel, FlowOptions, Precision, Result};
use clap::Args;

/// The flags that choose an estimator.
#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Model {
    /// A checkpoint of FlowNet2 (or 2C, 2S, 2SD, 2CS, 2CSS), PWC-Net or RAFT [default: the built-in estimator]
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,

    /// RAFT's updates [default: 20, or 12 for torchvision's checkpoints]
    #[arg(long, value_name = "N", requires = "weights", value_parser = clap::value_parser!(u16).range(1..=256))]
    iterations: Option<u16>,

    /// Compute on frames shrunk by this factor, such as 0.5; the flow keeps their full size
    #[arg(long, value_name = "FACTOR", value_parser = scale)]
    scale: Option<f64>,

    #[command(flatten)]
    pub precision: PrecisionFlag,
}

#[derive(Args)]
pub struct PrecisionFlag {
    /// f32, or f16 to store a network's weights and activations in half on a GPU [default: f32]
    #[arg(long, value_name = "f32|f16", value_parser = str::parse::<Precision>)]
    precision: Option<Precision>,
}

impl PrecisionFlag {
    pub fn get(&self) -> Precision {
        self.precision.unwrap_or_default()
    }
}

fn scale(text: &str) -> std::result::Result<f64, &'static str> {
    let factor = text.trim().parse().ok().filter(|factor| *factor > 0.0 && *factor <= 1.0);
    factor.ok_or("give a factor above 0 and at most 1, such as 0.5")
}

/// A model on its device: all the set-up that does not depend on the frames' size.
pub struct Loaded {
    pub device: Device,
    pub model: FlowModel,
    options: FlowOptions,
}

impl Model {
    fn options(&self) -> FlowOptions {
        self.iterations.map_or(self.scaled(), |iterations| self.scaled().iterations(iterations.into()))
    }

    fn open(&self) -> Result<(FlowModel, FlowOptions)> {
        Ok((self.weights.as_ref().map_or(Ok(FlowModel::builtin()), FlowModel::open)?, self.options()))
    }

    /// The model, and what a results folder records of it.
    pub fn identify(&self) -> Result<(FlowModel, Method)> {
        let (model, options) = self.open()?;
        Method::new(&model, &options).map(|method| (model, method))
    }

    /// For a model from [`Self::identify`], which is to estimate so many pairs.
    pub fn place(&self, model: FlowModel, device: Device, pairs: usize) -> Loaded {
        Loaded { device, model, options: self.options().pairs(pairs) }
    }

    pub fn load(&self, device: impl FnOnce() -> Result<Device>) -> Result<Loaded> {
        let (model, options) = self.open()?;
        Ok(Loaded { device: device()?, model, options })
    }

    /// The ONNX model that is named either way.
    pub fn onnx<'a>(&'a self, named: &'a Option<PathBuf>) -> Option<&'a Path> {
        named.as_deref().or(self.weights.as_deref().filter(|path| is_onnx(path)))
    }

    /// The estimator on generated frames of this width and height.
    pub fn workload(&self, size: [usize; 2]) -> Result<Workload> {
        let (model, options) = self.open()?;
        options.warn_of_precision(&model);
        Workload::flow(&model, size, &options)
    }

    /// For a model with generated weights.
    pub fn scaled(&self) -> FlowOptions {
        FlowOptions::new().scale(self.scale.unwrap_or(1.0)).precision(self.precision.get())
    }
}

impl Loaded {
    pub fn estimator(&self, width: usize, height: usize) -> Result<FlowEstimator> {
        FlowEstimator::new(&self.device, &self.model, width, height, &self.options)
    }
}
