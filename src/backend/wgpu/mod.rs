//! Runs a [recording](crate::kernels::Recording) on Vulkan, Metal, DX12 or GL.

mod adapter;
mod commands;
pub(crate) mod gate;
mod guard;
pub(crate) mod guest;
mod link;
mod pipeline;
mod plan;
mod quirks;
mod stopwatch;
mod turns;

use super::Plan;
use super::gpu::{Driver, device_number, values_of};
use super::info::{DeviceInfo, DeviceKind};
use crate::error::{Error, Result};
use crate::graph::ValueInfo;
use crate::kernels::Recording;
use crate::kernels::target::Target;
pub(crate) use adapter::{STORAGE_BUFFERS, search};
use guard::guarded;
pub(crate) use guard::without_panic;
use link::{Link, STORAGE};
use pipeline::Pipelines;
use plan::GpuPlan;
use turns::Held;

struct Wgpu {
    number: u64,
    link: Held<Link>,
    pipelines: Held<Pipelines>,
}

impl Wgpu {
    fn open(adapter: &wgpu::Adapter, info: &DeviceInfo) -> Result<Self> {
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("anywarp"),
            required_features: adapter.features() & wgpu::Features::TIMESTAMP_QUERY,
            required_limits: adapter.limits(),
            // The alternative reserves blocks of up to 256 MiB, which a small job never fills.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let turns = quirks::turns(info);
        let (device, queue) = guard::without_panic(|| {
            turns
                .take(|| pollster::block_on(adapter.request_device(&descriptor)))
                .map_err(|error| Error::device(format!("cannot be opened: {error}")).with_help(guard::HELP))
        })?;
        Ok(Self::on(Link {
            device,
            queue,
            blocks: info.kind == DeviceKind::Software,
            is_shared: false,
            turns,
        }))
    }

    fn on(link: Link) -> Self {
        let turns = link.turns;
        Self { number: device_number(), link: turns.hold(link), pipelines: turns.hold(Pipelines::default()) }
    }

    /// A constant's buffer, which is made once for this device and shared by all plans.
    fn constant(&self, info: &ValueInfo) -> Result<wgpu::Buffer> {
        let upload = || {
            let values = values_of(info)?;
            let buffer = self.link.buffer(values.len(), STORAGE);
            self.link.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&values));
            // Otherwise the staging copies of a whole model would pile up.
            if values.len() > 1 << 18 {
                self.link.finish(None)?;
            }
            Ok(self.link.turns.hold(buffer))
        };
        // Under its own guard, so that an invalid buffer is never kept.
        let buffer = info.on_device(self.number, || guarded(&self.link.device, upload))?;
        Ok(wgpu::Buffer::clone(&buffer))
    }
}

impl Driver for Wgpu {
    fn staging_words(&self, recording: &Recording) -> u64 {
        recording.inputs.iter().chain(&recording.outputs).map(|slice| slice.words.len() as u64).sum()
    }

    fn plan(&self, recording: &Recording, target: &Target, poison: bool) -> Result<Box<dyn Plan>> {
        self.link.refuse_if_pausing()?;
        let turns = self.link.turns;
        let plan =
            turns.take(|| guarded(&self.link.device, || GpuPlan::new(self, recording, target, poison)))?;
        Ok(Box::new(turns.hold(plan)))
    }

    fn lose(&self) {
        self.link.turns.take(|| self.link.device.destroy());
    }
}
