//! What an ONNX file does not say about its flow network.

/// How to feed an ONNX flow network and read its result. Give it to [`FlowModel::open_with`](crate::FlowModel::open_with).
///
/// The model gets `(level / 255 * range - mean) / std` for each level from 0 to 255. An input of integers gets the level.
///
/// ```no_run
/// use anywarp::{FlowModel, OnnxFlow};
///
/// // torchvision's RAFT takes values from -1 to 1.
/// let model = FlowModel::open_with("raft.onnx", &OnnxFlow::new().range(2.0).mean([1.0; 3]))?;
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct OnnxFlow {
    pub(super) range: Option<f32>,
    pub(super) mean: [f32; 3],
    pub(super) std: [f32; 3],
    pub(super) bgr: bool,
    pub(super) output: Option<String>,
    pub(super) unit: Option<f32>,
}

impl OnnxFlow {
    /// No setting, which is what a checkpoint takes.
    pub fn new() -> Self {
        Self { range: None, mean: [0.0; 3], std: [1.0; 3], bgr: false, output: None, unit: None }
    }

    /// What white becomes, such as 255 or 1. A model that takes floats needs it, since nothing in its file says.
    #[must_use]
    pub fn range(self, range: f32) -> Self {
        Self { range: Some(range), ..self }
    }

    /// What is then subtracted, in the model's order of channels.
    #[must_use]
    pub fn mean(self, mean: [f32; 3]) -> Self {
        Self { mean, ..self }
    }

    /// What the difference is divided by, in the model's order of channels.
    #[must_use]
    pub fn std(self, std: [f32; 3]) -> Self {
        Self { std, ..self }
    }

    /// Gives the channels as blue, green, red.
    #[must_use]
    pub fn bgr(self, bgr: bool) -> Self {
        Self { bgr, ..self }
    }

    /// The output that is the flow, where several could be. `NAME:0` is the first of those that one output stacks.
    #[must_use]
    pub fn output(self, name: impl Into<String>) -> Self {
        Self { output: Some(name.into()), ..self }
    }

    /// How many of the input's pixels a value of 1 in the output means. Flow at a lower resolution than the input needs it.
    #[must_use]
    pub fn unit(self, pixels: f32) -> Self {
        Self { unit: Some(pixels), ..self }
    }
}

impl Default for OnnxFlow {
    fn default() -> Self {
        Self::new()
    }
}
