//! Runs a [recording](crate::backend::gpu::recording::Recording) on Vulkan, Metal, DX12 or GL.

mod adapter;
mod bind;
mod command;
mod features;
pub(crate) mod gate;
mod guard;
mod lifetime;
mod link;
mod pipeline;
mod plan;
pub(crate) mod port;
mod proof;
mod quirks;
pub(crate) mod shared_device;
mod stopwatch;
mod transfer;
mod turns;
#[cfg(any(windows, target_os = "linux"))]
mod vulkan;
#[cfg(not(any(windows, target_os = "linux")))]
mod vulkan {
    pub(super) fn uuid(_: &wgpu::Adapter) -> Option<[u8; 16]> {
        None
    }

    pub(super) fn video_memory(_: &wgpu::Adapter) -> Option<[u64; 2]> {
        None
    }
}

use std::sync::Arc;

use super::Resident;
use super::pipelines::Pipelines;
use super::program::Program;
use super::recording::Recording;
use super::target::{Features, Target};
use super::{Driver, gpu_out_of_memory, values_of};
use crate::backend::Plan;
use crate::backend::info::{DeviceInfo, DeviceKind};
use crate::base::error::{Error, Result};
use crate::graph::ValueInfo;
use crate::graph::constant::Residence;
pub(crate) use adapter::search;
pub(crate) use features::STORAGE_BUFFERS;
use guard::guarded;
pub(crate) use guard::without_panic;
use lifetime::Owner;
use link::{Link, STORAGE, bytes};
use pipeline::Pipeline;
use plan::GpuPlan;
use turns::Held;

struct Wgpu {
    residence: Residence,
    link: Held<Link>,
    pipelines: Held<Pipelines<Pipeline>>,
    /// `None` for an app's device, whose memory is the app's to watch.
    adapter: Option<Held<wgpu::Adapter>>,
    /// It is dropped last. `None` for an app's device too.
    _owner: Option<Held<Owner>>,
}

/// A constant on the device.
struct Uploaded {
    buffer: wgpu::Buffer,
    /// The offset and bits of a word that is not zero, if there is one. An upload can be aborted like any other work, so
    /// each plan reads this back.
    witness: (usize, u32),
}

impl Wgpu {
    fn open(adapter: &wgpu::Adapter, info: &DeviceInfo, used: Features) -> Result<Arc<Self>> {
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("anywarp"),
            required_features: adapter.features() & wgpu::Features::TIMESTAMP_QUERY
                | features::required(used),
            // SAFETY: the one experimental feature is cooperative matrices, whose loads and stores wgpu does not bound. Only
            // `matrices.wgsl` has any, in workgroup memory and at places that follow from its constants alone.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            required_limits: adapter.limits(),
            // The alternative reserves blocks of up to 256 MiB, which a small job never fills.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let turns = quirks::turns(info);
        let (owner, device, queue) = guard::without_panic(|| {
            turns
                .take(|| Owner::open(adapter, &descriptor))
                .map_err(|error| Error::device(format!("cannot be opened: {error}")).with_help(guard::HELP))
        })?;
        let link = Link { device, queue, blocks: info.kind == DeviceKind::Software, is_shared: false, turns };
        Ok(Self::on(link, Some((adapter.clone(), owner))))
    }

    fn on(link: Link, own: Option<(wgpu::Adapter, Owner)>) -> Arc<Self> {
        let (turns, (adapter, owner)) = (link.turns, own.unzip());
        Arc::new(Self {
            residence: Residence::new(),
            link: turns.hold(link),
            pipelines: turns.hold(Pipelines::new(!turns.0)),
            adapter: adapter.map(|adapter| turns.hold(adapter)),
            _owner: owner.map(|owner| turns.hold(owner)),
        })
    }

    fn pipeline(&self, program: &Program) -> Result<Arc<Pipeline>> {
        self.pipelines.get(program, |program| Pipeline::new(&self.link.device, program))
    }

    fn compile<'a>(&self, programs: impl IntoIterator<Item = &'a Program>) -> Result<()> {
        self.pipelines.prepare(programs, |program| Pipeline::new(&self.link.device, program))
    }

    /// A buffer in video memory, with these usages besides a kernel's.
    fn storage(&self, words: usize, besides: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        match self.adapter.as_deref().and_then(vulkan::video_memory) {
            Some([used, budget]) if used + bytes(words) > budget / 100 * u64::from(quirks::FULL) => {
                Err(gpu_out_of_memory())
            }
            _ => Ok(self.link.buffer(words, STORAGE | besides)),
        }
    }

    /// It is uploaded once to this device, and shared by all plans.
    fn constant(&self, info: &ValueInfo) -> Result<Arc<Held<Uploaded>>> {
        let upload = || {
            let values = values_of(info)?;
            let buffer = self.storage(values.len(), wgpu::BufferUsages::empty())?;
            self.link.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&values));
            // Otherwise the staging copies of a whole model would pile up.
            if values.len() > 1 << 18 {
                self.link.send(None).and_then(|()| self.link.wait(&self.link.when_done()))?;
            }
            let witness =
                values.iter().map(|value| value.to_bits()).enumerate().rfind(|&(_, bits)| bits != 0);
            Ok(self.link.turns.hold(Uploaded { buffer, witness: witness.unwrap_or_default() }))
        };
        // Under its own guard, so that an invalid buffer is never kept.
        self.residence.hold(info, || guarded(&self.link.device, upload))
    }
}

impl Driver for Arc<Wgpu> {
    fn staging_words(&self, recording: &Recording) -> u64 {
        let (inputs, is_mapped) = (&recording.inputs, recording.is_mapped);
        // Frames that are not bytes go through staging on any device.
        let staged = inputs.words.iter().filter(|_| !is_mapped || !inputs.bytes.is_empty());
        staged
            .chain(recording.outputs.iter().filter(|_| !is_mapped))
            .filter(|_| !recording.is_resident)
            .map(|slice| slice.words.len() as u64)
            .sum()
    }

    fn plan(&self, recording: &Recording, target: &Target, poison: bool) -> Result<Box<dyn Plan>> {
        self.link.refuse_if_pausing()?;
        let plan = self.link.step(|| GpuPlan::new(self, recording, target, poison))?;
        Ok(Box::new(self.link.turns.hold(plan)))
    }

    fn allocate(&self, words: usize) -> Result<Arc<dyn Resident>> {
        let buffer = self.link.step(|| self.storage(words, wgpu::BufferUsages::empty()))?;
        Ok(Arc::new(transfer::Stored { buffer: self.link.turns.hold(buffer), words }))
    }

    fn upload(&self, values: &[(&[u32], &dyn Resident)]) -> Result<()> {
        self.link.step(|| Wgpu::upload(self, values))
    }

    fn download(&self, from: &dyn Resident) -> Result<Vec<u32>> {
        self.link.step(|| Wgpu::download(self, from))
    }

    fn lose(&self) {
        self.link.turns.take(|| self.link.device.destroy());
    }
}
