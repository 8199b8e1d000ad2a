//! What computes the flow: a trained network, or the built-in estimator.

use std::fmt;
use std::path::Path;

use crate::base::error::Result;
use crate::import::flow::Estimator;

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
pub struct FlowModel(pub(crate) Estimator);

impl FlowModel {
    /// The estimator that needs no weights. Its exact numbers may improve between releases.
    pub fn builtin() -> Self {
        Self(Estimator::builtin())
    }

    /// Opens a PyTorch or safetensors checkpoint of FlowNet2 (or 2C, 2S, 2SD, 2CS, 2CSS), PWC-Net or RAFT, and
    /// recognises the network from its keys and shapes. Nothing in the file is executed. One that ptlflow wrote
    /// runs as it does there. The file stays open, and if its weights are overwritten, reading them fails.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be read. [`Format`](crate::ErrorKind::Format) if it
    /// is damaged, does not hold exactly one of those networks whole, or stores a setting that cannot be honoured.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Estimator::open(path.as_ref()).map(Self)
    }

    /// What it is, such as `FlowNet2C` or `RAFT small`.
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
