//! Optical flow between an app's frames.

use std::sync::Arc;

use super::resource::Access;
use super::{Gpu, Resource, Run};
use crate::api::flow::{FlowEstimator, FlowModel, FlowOptions, check_motions};
use crate::backend;
use crate::backend::gpu::wgpu::port::Port;
use crate::base::error::{Error, Result};

/// A [`FlowEstimator`] whose frames and results stay on the GPU. Clones share everything.
#[derive(Clone, Debug)]
pub struct Flow {
    gpu: Gpu,
    estimator: Arc<FlowEstimator>,
}

/// What [`Flow::submit`] is to write, and where.
#[derive(Clone, Debug)]
pub struct Output {
    to: Resource,
    wheel: Option<Option<f32>>,
}

impl Output {
    /// Each pixel's motion, as x and y in pixels: into the first two channels of a texture of floats, or into
    /// [`Resource::floats`].
    pub fn motion(to: impl Into<Resource>) -> Self {
        Self { to: to.into(), wheel: None }
    }

    /// The picture of [`FlowField::to_rgb8`](crate::FlowField::to_rgb8), opaque. A motion of `max_flow` pixels gets full
    /// colour, or else the pair's largest does, which makes a video flicker.
    pub fn picture(to: impl Into<Resource>, max_flow: Option<f32>) -> Self {
        Self { to: to.into(), wheel: Some(max_flow) }
    }
}

impl Flow {
    /// Prepares `model` for frames of this size. It blocks while shaders are compiled and weights are read.
    ///
    /// # Errors
    ///
    /// Those of [`FlowEstimator::new`].
    pub fn new(
        gpu: &Gpu,
        model: &FlowModel,
        width: usize,
        height: usize,
        options: &FlowOptions,
    ) -> Result<Self> {
        let estimator = FlowEstimator::new(&gpu.device, model, width, height, &options.clone().both(false))?;
        Ok(Self { gpu: gpu.clone(), estimator: Arc::new(estimator) })
    }

    /// Starts on the flow from `first` to `second`, and returns without waiting for the GPU.
    ///
    /// The frames are taken as they are after all that the app has submitted so far, and it may write to them again at once.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a [`Resource`] of the wrong size, format or usage.
    /// [`Device`](crate::ErrorKind::Device) if the device is lost. [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the
    /// [queue](Run) is full.
    pub fn submit(
        &self,
        first: impl Into<Resource>,
        second: impl Into<Resource>,
        outputs: &[Output],
    ) -> Result<Run> {
        let size = self.estimator.size;
        let frame = |name: &str, frame: Resource| {
            let port = frame.unnormalised().and_then(|frame| frame.as_picture(size, 3, 255.0, Access::Read));
            port.map_err(|error| error.within(format_args!("the {name} frame")))
        };
        let frames = [frame("first", first.into())?, frame("second", second.into())?];
        let port = |Output { to, wheel }: &Output| {
            if let Some(full) = wheel.flatten().filter(|full| !(full.is_normal() && *full > 0.0)) {
                return Err(Error::invalid(format!("max_flow must be above 0, but is {full}")));
            }
            let (name, count) = if wheel.is_some() { ("the picture", 3) } else { ("the motion", 2) };
            let port = to.unnormalised().and_then(|to| to.as_picture(size, count, 1.0, Access::Write));
            let mut port = port.map_err(|error| error.within(name))?;
            // Whatever it becomes, it is read from the flow's two planes.
            port.picture.iter_mut().for_each(|(_, planes)| planes.count = 2);
            Ok(Port { wheel: *wheel, ..port })
        };
        let flow = backend::Output::Wgpu {
            ports: outputs.iter().map(port).collect::<Result<_>>()?,
            flow: Some(size),
        };
        let job = self.estimator.job.clone();
        let mut outputs = vec![flow];
        outputs.resize(job.graph.outputs.len(), backend::Output::Host);
        let accept = move |results: &[Vec<u32>]| {
            job.graph.judge(results).and_then(|()| check_motions(bytemuck::cast_slice(&results[0])))
        };
        Run::start(&self.gpu, self.estimator.job.clone(), &frames, outputs, accept)
    }
}
