//! What computes the flow: a trained network, or the built-in estimator.

use std::fmt;
use std::path::Path;

use super::source::Source;
use crate::base::error::{Error, Result};
use crate::import::flow::Estimator;
#[cfg(feature = "onnx")]
use crate::import::flow::onnx::Exported;
use crate::import::flow::onnx::OnnxFlow;
#[cfg(feature = "onnx")]
use crate::import::onnx::{is_onnx, starts_as_onnx};
use crate::io::Checkpoint;

/// A network with its weights, or the built-in estimator. Give it to a [`FlowEstimator`](crate::FlowEstimator).
///
/// The weights are read when the first estimator is made for a device. They then stay on that device, shared
/// by the estimators of all sizes, until the model and its clones and estimators are dropped.
///
/// ```no_run
/// use anywarp::{Device, FlowEstimator, FlowModel, FlowOptions, Frame};
///
/// let model = FlowModel::open("raft-things.pth")?;
/// let estimator = FlowEstimator::new(&Device::auto()?, &model, 1024, 436, &FlowOptions::new().iterations(12))?;
/// let flow = estimator.estimate(&Frame::open("0001.png")?, &Frame::open("0002.png")?)?;
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone)]
pub struct FlowModel(pub(crate) Source);

impl FlowModel {
    /// The estimator that needs no weights. Its exact numbers may improve between releases.
    pub fn builtin() -> Self {
        Self::of(Estimator::builtin())
    }

    pub(crate) fn of(estimator: Estimator) -> Self {
        Self(Source::Known(estimator))
    }

    /// Opens a PyTorch or safetensors checkpoint of one of the networks in `docs/models.md`, and
    /// recognises the network from its keys and shapes. Nothing in the file is executed. One that ptlflow wrote
    /// runs as it does there. The file stays open, and if its weights are overwritten, reading them fails.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be read. [`Format`](crate::ErrorKind::Format) if it
    /// is damaged, does not hold exactly one of those networks whole, or stores a setting that cannot be honoured.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &OnnxFlow::new())
    }

    /// The same, or any flow network as an ONNX file, which `onnx` says how to feed. Frames are padded or shrunk to a size that
    /// it takes, and its flow is brought back to theirs.
    ///
    /// # Errors
    ///
    /// Those of [`open`](Self::open). [`InvalidInput`](crate::ErrorKind::InvalidInput) if an ONNX model does not take two
    /// frames or is given no [range](OnnxFlow::range), or if a checkpoint is given any setting.
    /// [`Unsupported`](crate::ErrorKind::Unsupported), with a list of the ONNX nodes that cannot be run.
    pub fn open_with(path: impl AsRef<Path>, onnx: &OnnxFlow) -> Result<Self> {
        #[cfg(feature = "onnx")]
        if is_onnx(path.as_ref()) {
            return Ok(Self(Source::Onnx(Exported::open(path.as_ref(), onnx)?.into())));
        }
        Self::of(Estimator::open(path.as_ref())?).without(onnx)
    }

    /// The same from a file's bytes, which it keeps. An ONNX model must have no external data.
    ///
    /// # Errors
    ///
    /// Those of [`open_with`](Self::open_with).
    pub fn from_bytes(bytes: Vec<u8>, onnx: &OnnxFlow) -> Result<Self> {
        #[cfg(feature = "onnx")]
        if starts_as_onnx(&bytes) {
            return Ok(Self(Source::Onnx(Exported::from_bytes(bytes, onnx)?.into())));
        }
        Self::of(Estimator::of(Checkpoint::all_in(bytes)?)?).without(onnx)
    }

    /// Fails if there is any setting, which would have no effect.
    pub(crate) fn without(self, onnx: &OnnxFlow) -> Result<Self> {
        if *onnx == OnnxFlow::new() {
            return Ok(self);
        }
        let cause = format!("only an ONNX model is told how to take its frames, and this is {}", self.name());
        Err(Error::invalid(cause)
            .with_help("leave out --range, --mean, --std, --bgr, --flow-output and --flow-unit"))
    }

    /// What it is, such as `FlowNet2C` or `RAFT small`, or the name of an ONNX model's file.
    pub fn name(&self) -> String {
        self.0.name()
    }
}

/// What tells a model from one that gives other flow, wherever the two files are.
pub fn fingerprint(model: &FlowModel) -> String {
    model.0.fingerprint()
}

impl fmt::Debug for FlowModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FlowModel").field(&self.name()).finish()
    }
}
