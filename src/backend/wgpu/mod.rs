//! Runs a [recording](crate::kernels::Recording) on Vulkan, Metal, DX12 or GL.

mod adapter;
mod guard;
mod pipeline;
mod plan;
mod quirks;
mod stopwatch;
mod turns;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use super::info::DeviceInfo;
use super::{Compile, Engine, Plan, out_of_memory};
use crate::error::{Error, Result};
use crate::graph::choice::Choice;
use crate::graph::{Graph, Node, ValueInfo};
use crate::kernels;
use crate::kernels::program::Program;
use crate::kernels::target::Target;
pub(crate) use adapter::{Adapter, adapters};
use guard::guarded;
use pipeline::Pipelines;
use plan::GpuPlan;
use turns::Held;

pub(crate) struct Gpu {
    info: DeviceInfo,
    /// The number by which [constants](crate::graph::constant) know this device. 0 is the host's.
    id: u64,
    device: Held<wgpu::Device>,
    queue: Held<wgpu::Queue>,
    /// Tests lower these limits.
    pub target: Target,
    pipelines: Held<Pipelines>,
}

impl Gpu {
    pub fn open(adapter: &Adapter) -> Result<Self> {
        let limits = adapter.raw.limits();
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("anywarp"),
            required_features: adapter.raw.features() & wgpu::Features::TIMESTAMP_QUERY,
            required_limits: limits.clone(),
            // The alternative reserves blocks of up to 256 MiB, which a small job never fills.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let turns = quirks::turns(&adapter.info);
        let (device, queue) = guard::without_panic(|| {
            turns
                .take(|| pollster::block_on(adapter.raw.request_device(&descriptor)))
                .map_err(|error| Error::device(format!("cannot be opened: {error}")))
        })?;
        let target = quirks::target(&adapter.info, &limits);
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let id = OPENED.fetch_add(1, Ordering::Relaxed) + 1;
        let (device, queue, pipelines) =
            (turns.hold(device), turns.hold(queue), turns.hold(Pipelines::default()));
        Ok(Self { id, info: adapter.info.clone(), device, queue, target, pipelines })
    }

    /// A constant's buffer, which is made once for this device and shared by all plans.
    fn constant(&self, info: &ValueInfo) -> Result<wgpu::Buffer> {
        let upload = || {
            let words = info.words();
            let mut values = bytemuck::try_zeroed_vec(words).map_err(|()| out_of_memory(words))?;
            info.fill(&mut values)?;
            let usage =
                wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
            let descriptor = wgpu::BufferDescriptor {
                label: None,
                size: 4 * values.len() as u64,
                usage,
                mapped_at_creation: false,
            };
            let buffer = self.device.create_buffer(&descriptor);
            self.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&values));
            // Otherwise the staging copies of a whole model would pile up.
            if values.len() > 1 << 18 {
                self.queue.submit([]);
                guard::wait(&self.device, None)?;
            }
            Ok(self.device.turns.hold(buffer))
        };
        // Under its own guard, so that an invalid buffer is never kept.
        let buffer = info.on_device(self.id, || guarded(&self.device, upload))?;
        Ok(wgpu::Buffer::clone(&buffer))
    }

    /// Loses the device as a driver reset would, for tests.
    pub fn lose(&self) {
        self.device.turns.take(|| self.device.destroy());
    }
}

impl Engine for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn layer_variants(&self, graph: &Graph, node: &Node) -> Vec<String> {
        kernels::variants(graph, node, &self.target).into_iter().map(String::from).collect()
    }

    fn shaders(&self, graph: &Graph, choice: Choice<'_>) -> Result<Vec<String>> {
        let recording = kernels::record(graph, &self.target, choice)?;
        let programs: HashSet<&Program> = recording.dispatches().map(|dispatch| &dispatch.program).collect();
        Ok(programs.into_iter().map(Program::wgsl).collect())
    }

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
        let recording = kernels::record(graph, &self.target, options.choice)?;
        options.afford(
            plan::words(&recording)
                + recording.outputs.iter().map(|slice| slice.words.len() as u64).sum::<u64>(),
            &recording.constants,
        )?;
        let turns = self.device.turns;
        let plan = turns.take(|| guarded(&self.device, || GpuPlan::new(self, &recording, options.poison)))?;
        Ok(Box::new(turns.hold(plan)))
    }
}
