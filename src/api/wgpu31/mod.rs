//! Flow and models on an app's own [`wgpu::Device`], from its textures and buffers to others of them.
//!
//! Wrap the device in a [`Gpu`], make a [`Flow`] or a `Model` for it, and submit. Pictures never pass through the host.
//! A submission returns at once, as a [`Run`] that can be asked, awaited or cancelled. `docs/embedding.md` has more.
//!
//! ```no_run
//! use anywarp::wgpu31::{Flow, Gpu, Output, wgpu};
//! use anywarp::{DeviceOptions, FlowModel, FlowOptions};
//!
//! # async fn app(device: wgpu::Device, queue: wgpu::Queue, [earlier, later, picture]: [wgpu::Texture; 3]) -> anywarp::Result<()> {
//! // These two compile shaders, so keep them off the interface's thread.
//! let gpu = Gpu::new(&device, &queue, &DeviceOptions::new())?;
//! let flow = Flow::new(&gpu, &FlowModel::builtin(), 640, 480, &FlowOptions::new())?;
//!
//! let done = flow.submit(&earlier, &later, &[Output::picture(&picture, None)])?.await?;
//! println!("{:?} a pair", done.time);
//! # Ok(())
//! # }
//! ```
//!
//! This module is for version 31 of wgpu. A later version will get a module beside it.

mod flow;
#[cfg(feature = "onnx")]
mod model;
mod queue;
mod resource;
mod run;

use std::fmt;
use std::sync::Arc;

/// The version of wgpu whose types this module takes.
pub use wgpu;

use super::device::Device;
use crate::backend::gpu::wgpu::shared_device::SharedDevice;
use crate::backend::gpu::wgpu::{STORAGE_BUFFERS, gate, without_panic};
use crate::base::error::Result;
use crate::runtime::DeviceOptions;
use crate::runtime::fallback::Fallback;
use crate::runtime::self_check::checked;
pub use flow::{Flow, Output};
#[cfg(feature = "onnx")]
pub use model::Model;
pub use resource::Resource;
use run::Worker;
pub use run::{Done, Run};

/// The app's `own` limits, with those that anywarp gains from raised to what the adapter has.
///
/// [`wgpu::Limits::default`] works too. Larger buffers admit larger frames, and the rest admits more kernels to tuning.
pub fn limits(adapter: &wgpu::Adapter, own: wgpu::Limits) -> wgpu::Limits {
    let most = adapter.limits();
    let buffers = most.max_storage_buffers_per_shader_stage.min(STORAGE_BUFFERS + 1);
    wgpu::Limits {
        max_buffer_size: most.max_buffer_size,
        max_storage_buffer_binding_size: most.max_storage_buffer_binding_size,
        max_storage_buffers_per_shader_stage: own.max_storage_buffers_per_shader_stage.max(buffers),
        max_compute_workgroup_storage_size: most.max_compute_workgroup_storage_size,
        max_compute_invocations_per_workgroup: most.max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x: most.max_compute_workgroup_size_x,
        max_compute_workgroup_size_y: most.max_compute_workgroup_size_y,
        max_compute_workgroup_size_z: most.max_compute_workgroup_size_z,
        max_compute_workgroups_per_dimension: most.max_compute_workgroups_per_dimension,
        ..own
    }
}

/// Those of the adapter's features that anywarp would use. It needs none. Timestamps make tuning more exact, subgroups
/// save barriers, and [`Precision::F16`](crate::Precision::F16) has no effect without `SHADER_F16`.
pub fn features(adapter: &wgpu::Adapter) -> wgpu::Features {
    adapter.features()
        & (wgpu::Features::TIMESTAMP_QUERY | wgpu::Features::SUBGROUP | wgpu::Features::SHADER_F16)
}

/// Calls `work` while anywarp submits nothing to any app's device. Put [`wgpu::Surface::configure`] in here: it raises an
/// error if any thread submits meanwhile. Inside, whatever would compute on a [`Gpu`] or wait for a [`Run`] is refused.
pub fn paused<T>(work: impl FnOnce() -> T) -> T {
    gate::paused(work)
}

/// An app's device and queue, as anywarp uses them. Clones share everything.
///
/// It sets no error handler and no device-lost callback: its own calls run under error scopes, and fail with an
/// [`Error`](crate::Error). A thread of its own submits the runs, in order, and polls the device meanwhile, so the app's
/// callbacks may be called on that thread.
#[derive(Clone)]
pub struct Gpu {
    device: Device,
    shared: Arc<SharedDevice>,
    worker: Arc<Worker>,
}

impl Gpu {
    /// Checks that the device computes correctly, which blocks while a few shaders are compiled.
    /// Of `options`, the memory budget and the cache folder apply.
    ///
    /// # Errors
    ///
    /// [`Device`](crate::ErrorKind::Device) if it has no compute shaders, was requested with fewer than 6 storage
    /// buffers a stage, or fails the check. There is no fallback; a [`Device::auto`] can serve instead.
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue, options: &DeviceOptions) -> Result<Self> {
        gate::refuse_if_pausing()?;
        let (shared, engine) = without_panic(|| SharedDevice::new(device, queue))?;
        let fallback = Fallback::of(checked(Arc::new(engine))?, std::iter::empty(), options);
        shared.warm_up()?;
        Ok(Self {
            device: Device::on(fallback),
            shared: Arc::new(shared),
            worker: Arc::new(Worker::start(options.limits().budget)?),
        })
    }

    /// The same GPU for the rest of the library, which blocks and works on host memory.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.device.info().name).finish()
    }
}
