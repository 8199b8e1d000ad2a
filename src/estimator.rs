//! Optical flow between two frames.

use std::fmt;

use crate::backend::info::DeviceInfo;
use crate::device::{Device, Job};
use crate::error::{Error, Result};
use crate::io::{FlowField, Frame, Size};
use crate::models;

/// Computes optical flow between frames of one size, wholly on one device.
///
/// Making one compiles its kernels and plans its memory, so keep it for as long as the size stays the same.
/// Any number of threads may use it at once.
///
/// ```
/// use anywarp::{Device, FlowEstimator, Frame};
///
/// let first = Frame::open("examples/sample/frame1.png")?;
/// let second = Frame::open("examples/sample/frame2.png")?;
/// let estimator = FlowEstimator::builtin(&Device::auto()?, first.width(), first.height())?;
/// let flow = estimator.estimate(&first, &second)?;
/// assert_eq!((flow.width(), flow.height()), (first.width(), first.height()));
/// # Ok::<(), anywarp::Error>(())
/// ```
pub struct FlowEstimator {
    device: Device,
    job: Job,
    size: Size,
}

impl FlowEstimator {
    /// The built-in estimator, which needs no weights. Its exact numbers may improve between releases.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a size that no [`Frame`] has, and otherwise
    /// those of [`Device`].
    pub fn builtin(device: &Device, width: usize, height: usize) -> Result<Self> {
        let size = Size::new(width, height)?;
        let job = device.prepare(models::builtin::graph(height, width)?);
        Ok(Self {
            device: device.clone(),
            job: job.map_err(|error| error.within(format_args!("flow at {size}")))?,
            size,
        })
    }

    /// The device that it computes on. Under `auto`, that changes if the device fails.
    pub fn device(&self) -> DeviceInfo {
        self.job.device()
    }

    /// Where each pixel of `first` has moved to in `second`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a frame is not of the estimator's size, and
    /// otherwise those of [`Device`].
    pub fn estimate(&self, first: &Frame, second: &Frame) -> Result<FlowField> {
        for (name, frame) in [("first", first), ("second", second)] {
            let (width, height, size) = (frame.width(), frame.height(), self.size);
            if (width, height) != (size.width, size.height) {
                let cause = format!("the {name} frame is {width}x{height}, but this estimator is for {size}");
                return Err(
                    Error::invalid(cause).with_help("resize the frame, or make an estimator for its size")
                );
            }
        }
        let outputs = self.device.run(&self.job, &[first.planes(), second.planes()])?;
        Ok(FlowField::from_planes(self.size.width, self.size.height, &outputs[0]))
    }
}

impl fmt::Debug for FlowEstimator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Size { width, height } = self.size;
        f.debug_struct("FlowEstimator")
            .field("width", &width)
            .field("height", &height)
            .finish_non_exhaustive()
    }
}
