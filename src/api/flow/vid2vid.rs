//! vid2vid's flow and confidence.

use super::{FlowEstimator, FlowModel};
use crate::api::device::Device;
use crate::backend::info::DeviceInfo;
use crate::base::error::Result;
use crate::media::{FlowField, Frame, Mask};

/// Reproduces `compute_flow_and_conf` of NVIDIA's vid2vid, for models that were trained on its results.
///
/// It differs from plain FlowNet2: the frames have twice the contrast, they are shrunk to multiples of 64 if
/// their height is not one, and both components of the flow are then scaled by the ratio of the heights.
///
/// ```no_run
/// use anywarp::{Device, FlowModel, Frame, Vid2Vid};
///
/// let model = FlowModel::open("FlowNet2_checkpoint.pth.tar")?;
/// let vid2vid = Vid2Vid::new(&Device::auto()?, &model, 1024, 512)?;
/// let (flow, confidence) = vid2vid.estimate(&Frame::open("current.png")?, &Frame::open("previous.png")?)?;
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Debug)]
pub struct Vid2Vid(FlowEstimator);

impl Vid2Vid {
    /// For frames of this size.
    ///
    /// # Errors
    ///
    /// Those of [`FlowEstimator::new`], and [`InvalidInput`](crate::ErrorKind::InvalidInput) unless the model
    /// is of the FlowNet2 family.
    pub fn new(device: &Device, model: &FlowModel, width: usize, height: usize) -> Result<Self> {
        FlowEstimator::of(device, width, height, |size| model.0.vid2vid_graph(size)).map(Self)
    }

    /// See [`FlowEstimator::device`].
    pub fn device(&self) -> DeviceInfo {
        self.0.device()
    }

    /// The flow from `first` to `second`, and its confidence: 1 where warping `second`
    /// back gives nearly `first`, 0 where not, and values between where that was resized.
    ///
    /// # Errors
    ///
    /// Those of [`FlowEstimator::estimate`].
    pub fn estimate(&self, first: &Frame, second: &Frame) -> Result<(FlowField, Mask)> {
        let (flow, mut others) = self.0.run(first, second)?;
        let confidence = Mask::new(flow.size(), others.swap_remove(0));
        Ok((flow, confidence))
    }
}
