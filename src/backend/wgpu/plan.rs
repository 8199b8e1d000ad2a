//! A recording with its buffers and bind groups, and how it is run on host memory.

use std::iter::repeat;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use wgpu::{BufferUsages as Usage, MapMode};

use super::Wgpu;
use super::commands::{self, Command, encode};
use super::guard::{failed, guarded, never_done};
use super::link::{Link, STORAGE, bytes};
use super::stopwatch::Stopwatch;
use super::turns::Held;
use crate::backend::gpu::Driver;
use crate::backend::{Plan, Timing, make_room};
use crate::error::Result;
use crate::kernels::target::Target;
use crate::kernels::{Recording, Slice};

pub(super) struct GpuPlan {
    link: Link,
    pub buffers: Vec<wgpu::Buffer>,
    /// How many of the buffers, from the first on, hold constants.
    constants: usize,
    pub inputs: Vec<Slice>,
    pub outputs: Vec<Slice>,
    /// A plan that an app feeds on the device never needs it.
    staging: OnceLock<Staging>,
    commands: Vec<Command>,
    /// Each command's [layer](crate::graph::Node::layer).
    layers: Vec<usize>,
    submissions: Vec<Range<usize>>,
    poison: bool,
    words: u64,
    /// How many runs have begun. They take turns, since they share the buffers.
    runs: Mutex<u32>,
}

/// The buffers through which the host reaches a plan. Those that it writes are mapped between runs.
struct Staging {
    inputs: Vec<wgpu::Buffer>,
    outputs: Vec<wgpu::Buffer>,
    /// Each run's last command copies that run's number from the first to the second. Vulkan lets a lost device
    /// report success, and the outputs would then be those of the run before.
    receipt: [wgpu::Buffer; 2],
}

impl GpuPlan {
    pub fn new(gpu: &Wgpu, recording: &Recording, target: &Target, poison: bool) -> Result<Self> {
        let mut buffers =
            recording.constants.iter().map(|info| gpu.constant(info)).collect::<Result<Vec<_>>>()?;
        buffers.extend(recording.buffers.iter().map(|&words| gpu.link.buffer(words, STORAGE)));
        let mut start = 0;
        let range = |steps: &[_]| {
            start += steps.len();
            start - steps.len()..start
        };
        let plan = Self {
            link: Link::clone(&gpu.link),
            commands: commands::bind(gpu, &buffers, recording.steps.iter().map(|(_, step)| step))?,
            layers: recording.steps.iter().map(|&(layer, _)| layer).collect(),
            submissions: recording.submissions(target).into_iter().map(range).collect(),
            buffers,
            constants: recording.constants.len(),
            inputs: recording.inputs.clone(),
            outputs: recording.outputs.clone(),
            staging: OnceLock::new(),
            poison,
            words: recording.buffer_words() + gpu.staging_words(recording),
            runs: Mutex::new(0),
        };
        if !plan.link.is_shared {
            plan.staging();
        }
        Ok(plan)
    }

    fn staging(&self) -> &Staging {
        let [written, read] = [Usage::MAP_WRITE | Usage::COPY_SRC, Usage::MAP_READ | Usage::COPY_DST];
        let buffers = |slices: &[Slice], usage| {
            slices.iter().map(|slice| self.link.buffer(slice.words.len(), usage)).collect()
        };
        self.staging.get_or_init(|| Staging {
            inputs: buffers(&self.inputs, written),
            outputs: buffers(&self.outputs, read),
            receipt: [written, read].map(|usage| self.link.buffer(1, usage)),
        })
    }

    pub fn submissions(&self) -> impl Iterator<Item = &[Command]> {
        self.submissions.iter().map(|range| &self.commands[range.clone()])
    }

    /// Waits until no other run has the buffers, and gives this one's number.
    pub fn begin(&self) -> MutexGuard<'_, u32> {
        let mut runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        *runs = runs.wrapping_add(1);
        runs
    }

    fn upload(&self, inputs: &[&[f32]]) -> Result<wgpu::CommandEncoder> {
        if self.poison {
            for buffer in &self.buffers[self.constants..] {
                self.link.queue.write_buffer(buffer, 0, &vec![0xff; buffer.size() as usize]);
            }
        }
        let mut encoder = self.link.encoder();
        for ((slice, staging), values) in self.inputs.iter().zip(&self.staging().inputs).zip(inputs) {
            let size = bytes(values.len());
            staging
                .get_mapped_range_mut(..size)
                .map_err(failed)?
                .copy_from_slice(bytemuck::cast_slice(values));
            staging.unmap();
            encoder.copy_buffer_to_buffer(
                staging,
                0,
                &self.buffers[slice.buffer],
                bytes(slice.words.start),
                size,
            );
        }
        Ok(encoder)
    }

    /// Submits everything, keeping one submission queued behind the one that runs.
    fn submit(&self, mut encoder: wgpu::CommandEncoder) -> Result<wgpu::CommandEncoder> {
        let mut running = None;
        for (index, commands) in self.submissions().enumerate() {
            if index > 0 {
                let full = std::mem::replace(&mut encoder, self.link.encoder());
                self.link.send(Some(full))?;
                if let Some(earlier) = running.replace(self.link.when_done()) {
                    self.link.wait(&earlier)?;
                }
            }
            encode(&mut encoder, commands, None);
        }
        Ok(encoder)
    }

    /// Runs each submission, or each layer's part of it, alone.
    fn time(&self, by_layer: bool) -> Result<Timing> {
        let (stopwatch, mut timing) = (Stopwatch::new(&self.link.device), Timing::default());
        let parts = self
            .submissions
            .iter()
            .flat_map(|all| self.layers[all.clone()].chunk_by(|a, b| !by_layer || a == b));
        let mut rest = &self.commands[..];
        for layers in parts {
            let commands;
            (commands, rest) = rest.split_at(layers.len());
            let stopwatch = stopwatch.as_ref().filter(|_| commands.iter().any(Command::is_dispatch));
            let mut encoder = self.link.encoder();
            encode(&mut encoder, commands, stopwatch);
            let start = Instant::now();
            self.link.finish(Some(encoder))?;
            let waited = start.elapsed();
            let stamped = stopwatch.map_or(Ok(None), |stopwatch| stopwatch.read(&self.link))?;
            // A time longer than the wait for it is from a faulty clock.
            let stamped = stamped.filter(|&stamped| stamped <= waited);
            timing.timestamps |= stamped.is_some();
            timing.add(by_layer.then_some(layers[0]), stamped.unwrap_or(waited));
        }
        Ok(timing)
    }

    /// A lost device's dispatches report nothing, but mapping fails or the receipt is an old one.
    fn download(&self, mut encoder: wgpu::CommandEncoder, run: u32, outputs: &mut [Vec<f32>]) -> Result<()> {
        let Staging { inputs, outputs: results, receipt: [issued, returned] } = self.staging();
        for (slice, staging) in self.outputs.iter().zip(results) {
            let (start, size) = (bytes(slice.words.start), bytes(slice.words.len()));
            encoder.copy_buffer_to_buffer(&self.buffers[slice.buffer], start, staging, 0, size);
        }
        issued.get_mapped_range_mut(..4).map_err(failed)?.copy_from_slice(&run.to_ne_bytes());
        issued.unmap();
        encoder.copy_buffer_to_buffer(issued, 0, returned, 0, 4);
        self.link.send(Some(encoder))?;

        let (writable, readable) = (inputs.iter().chain([issued]), results.iter().chain([returned]));
        self.link.map(writable.zip(repeat(MapMode::Write)).chain(readable.zip(repeat(MapMode::Read))))?;
        if *returned.get_mapped_range(..4).map_err(failed)? != run.to_ne_bytes() {
            return Err(never_done());
        }
        returned.unmap();
        let copied =
            self.outputs.iter().zip(results).zip(outputs).try_for_each(|((slice, staging), output)| {
                make_room(output, slice.words.len())?;
                let view = staging.get_mapped_range(..bytes(slice.words.len())).map_err(failed)?;
                output.extend_from_slice(bytemuck::try_cast_slice(&view).map_err(failed)?);
                Ok(())
            });
        results.iter().for_each(wgpu::Buffer::unmap);
        copied
    }
}

impl Held<GpuPlan> {
    /// `work` gets the run's number.
    fn alone<T>(&self, work: impl FnOnce(u32) -> Result<T>) -> Result<T> {
        self.link.refuse_if_pausing()?;
        let run = self.begin();
        self.turns.take(|| guarded(&self.link.device, || work(*run)))
    }
}

impl Plan for Held<GpuPlan> {
    fn run(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>]) -> Result<()> {
        self.alone(|run| self.download(self.submit(self.upload(inputs)?)?, run, outputs))
    }

    fn measure(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>], by_layer: bool) -> Result<Timing> {
        self.alone(|run| {
            let start = Instant::now();
            self.link.finish(Some(self.upload(inputs)?))?;
            let (there, timing) = (start.elapsed(), self.time(by_layer)?);
            let start = Instant::now();
            self.download(self.link.encoder(), run, outputs)?;
            Ok(Timing { transfer: Some(there + start.elapsed()), ..timing })
        })
    }

    fn memory(&self) -> u64 {
        4 * self.words + self.buffers[..self.constants].iter().map(wgpu::Buffer::size).sum::<u64>()
    }
}
