//! The one place where the command makes estimators.

use std::path::{Path, PathBuf};

use super::levels::{LevelFlags, above_zero};
use crate::internals::{Inputs, Method, Workload, is_onnx, is_onnx_flow};
use crate::{Device, FlowEstimator, FlowModel, FlowOptions, OnnxFlow, Precision, Result};
use clap::Args;

/// The flags that choose an estimator.
#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct Model {
    /// neuflow2, sea-raft, raft-large or raft-small, which is downloaded once; a checkpoint of one of those, PWC-Net or FlowNet2;
    /// any flow network as an .onnx file; or hf:OWNER/REPO/FILE [default: the built-in estimator]
    #[arg(long, value_name = "NAME|FILE")]
    pub weights: Option<PathBuf>,

    /// A recurrent network's updates [default: 8 for NeuFlow, 4 for SEA-RAFT, 20 for RAFT, or 12 for torchvision's]
    #[arg(long, value_name = "N", requires = "weights", value_parser = clap::value_parser!(u16).range(1..=256))]
    iterations: Option<u16>,

    /// Compute on frames shrunk by this factor, such as 0.5; the flow keeps their full size
    #[arg(long, value_name = "FACTOR", value_parser = scale)]
    scale: Option<f64>,

    /// The output of an ONNX model that is the flow, where several could be. NAME:0 is the first field of a stack
    #[arg(long, value_name = "NAME", requires = "weights")]
    flow_output: Option<String>,

    /// The motion that an ONNX model means by 1, such as 20. Flow at a lower resolution needs it [default: 1]
    #[arg(long, value_name = "PIXELS", requires = "weights", value_parser = above_zero)]
    flow_unit: Option<f32>,

    #[command(flatten)]
    pub precision: PrecisionFlag,

    #[command(flatten)]
    pub levels: LevelFlags,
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

fn names() -> String {
    crate::download::models().iter().map(|model| model.name).collect::<Vec<_>>().join(", ")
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

    fn onnx_flow(&self) -> OnnxFlow {
        let onnx = self.flow_output.iter().fold(self.levels.onnx_flow(), OnnxFlow::output);
        self.flow_unit.into_iter().fold(onnx, OnnxFlow::unit)
    }

    fn open(&self) -> Result<(FlowModel, FlowOptions)> {
        let model = match &self.weights {
            Some(path) if path.extension().is_none() && !path.exists() => FlowModel::open(path)
                .map_err(|error| error.with_help(format!("check the path, or give one of {}", names()))),
            Some(path) => FlowModel::open_with(path, &self.onnx_flow()),
            None => FlowModel::builtin().without(&self.onnx_flow()),
        };
        Ok((model?, self.options()))
    }

    /// All that the model is read from, which no output may replace. Opening it reports what is wrong with them.
    pub fn files(&self) -> Vec<PathBuf> {
        let onnx = self.weights.iter().filter(|path| is_onnx(path));
        let beside = onnx.flat_map(|path| Inputs::default().files_with(path).unwrap_or_default());
        self.weights.iter().cloned().chain(beside).collect()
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

    /// The ONNX model to run as it is, rather than as an estimator: the one that is `named`, or weights that are no flow network's.
    pub fn onnx<'a>(&'a self, named: &'a Option<PathBuf>, has_no_inputs: bool) -> Option<&'a Path> {
        let is_flow = |path| has_no_inputs && (self.onnx_flow() != OnnxFlow::new() || is_onnx_flow(path));
        named.as_deref().or(self.weights.as_deref().filter(|path| is_onnx(path) && !is_flow(path)))
    }

    /// The estimator on generated frames of this width and height.
    pub fn workload(&self, size: [usize; 2], both: bool) -> Result<Workload> {
        let (model, options) = self.open()?;
        options.warn_of_precision(&model);
        Workload::flow(&model, size, &options.both(both))
    }

    /// For a model with generated weights.
    pub fn scaled(&self) -> FlowOptions {
        FlowOptions::new().scale(self.scale.unwrap_or(1.0)).precision(self.precision.get())
    }
}

impl Loaded {
    /// Its estimators will compute the two directions in one run.
    pub fn both(self, both: bool) -> Self {
        Self { options: self.options.both(both), ..self }
    }

    pub fn estimator(&self, width: usize, height: usize) -> Result<FlowEstimator> {
        FlowEstimator::new(&self.device, &self.model, width, height, &self.options)
    }
}
