//! Runs a [recording](crate::kernels::Recording) on Vulkan, Metal, DX12 or GL.

mod adapter;
mod guard;
mod pipeline;
mod plan;
mod quirks;

use super::info::DeviceInfo;
use super::{Compile, Engine, Plan};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::kernels;
use crate::kernels::target::Target;
pub(crate) use adapter::{Adapter, adapters};
use guard::guarded;
use pipeline::Pipelines;
use plan::GpuPlan;

pub(crate) struct Gpu {
    info: DeviceInfo,
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// Tests lower these limits.
    pub target: Target,
    pipelines: Pipelines,
}

impl Gpu {
    pub fn open(adapter: &Adapter) -> Result<Self> {
        let limits = adapter.raw.limits();
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("anywarp"),
            required_limits: limits.clone(),
            // The alternative reserves blocks of up to 256 MiB, which a small job never fills.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = guard::without_panic(|| {
            pollster::block_on(adapter.raw.request_device(&descriptor))
                .map_err(|error| Error::device(format!("cannot be opened: {error}")))
        })?;
        let target = quirks::target(&adapter.info, &limits);
        Ok(Self { info: adapter.info.clone(), device, queue, target, pipelines: Pipelines::default() })
    }

    /// Loses the device as a driver reset would, for tests.
    pub fn lose(&self) {
        self.device.destroy();
    }
}

impl Engine for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn variants(&self, graph: &Graph) -> Vec<String> {
        kernels::variants(graph, &self.target).into_iter().map(String::from).collect()
    }

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
        let recording = kernels::record(graph, &self.target, options.variant)?;
        options.afford(graph, plan::words(&recording))?;
        guarded(&self.device, || Ok(Box::new(GpuPlan::new(self, &recording, options.poison)?) as _))
    }
}
