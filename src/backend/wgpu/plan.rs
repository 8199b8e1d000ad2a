//! A recording with its buffers and bind groups, and how it is submitted.

use std::iter::repeat;
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use wgpu::{BufferUsages as Usage, MapMode};

use super::Wgpu;
use super::guard::{failed, guarded};
use super::link::Link;
use super::pipeline::Pipeline;
use super::stopwatch::Stopwatch;
use super::turns::Held;
use crate::backend::gpu::Driver;
use crate::backend::{Plan, Timing, make_room};
use crate::error::Result;
use crate::kernels::program::named;
use crate::kernels::target::Target;
use crate::kernels::{Dispatch, Recording, Slice, Step};

/// The room for one dispatch's uniforms, and a multiple of every driver's alignment.
const UNIFORM_WORDS: usize = 128;

pub(super) struct GpuPlan {
    link: Link,
    buffers: Vec<wgpu::Buffer>,
    /// How many of the buffers, from the first on, hold constants.
    constants: usize,
    /// Each input and output, with the buffer through which the host reaches it. Those of the inputs
    /// are mapped between runs, and those of the outputs are not.
    inputs: Vec<(Slice, wgpu::Buffer)>,
    outputs: Vec<(Slice, wgpu::Buffer)>,
    /// Each command has its [layer](crate::graph::Node::layer).
    submissions: Vec<Vec<(usize, Command)>>,
    poison: bool,
    words: u64,
    /// Each run's last command copies that run's number from the first to the second. Vulkan lets a lost device
    /// report success, and the outputs would then be those of the run before.
    receipt: [wgpu::Buffer; 2],
    /// How many runs have begun. They take turns, since they share the buffers.
    runs: Mutex<u32>,
}

enum Command {
    Dispatch { pipeline: Arc<Pipeline>, bindings: wgpu::BindGroup, grid: [u32; 2] },
    Copy { from: Slice, to: Slice },
}

fn is_dispatch((_, command): &(usize, Command)) -> bool {
    matches!(command, Command::Dispatch { .. })
}

fn bytes(words: usize) -> u64 {
    4 * words as u64
}

impl GpuPlan {
    pub fn new(gpu: &Wgpu, recording: &Recording, target: &Target, poison: bool) -> Result<Self> {
        let buffer = |words: usize, usage: Usage| {
            gpu.link.device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size: bytes(words.max(4)),
                usage,
                mapped_at_creation: usage.contains(Usage::MAP_WRITE),
            })
        };
        let staged = |slices: &[Slice], usage| {
            slices.iter().map(|slice| (slice.clone(), buffer(slice.words.len(), usage))).collect()
        };
        let storage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
        let mut buffers =
            recording.constants.iter().map(|info| gpu.constant(info)).collect::<Result<Vec<_>>>()?;
        buffers.extend(recording.buffers.iter().map(|&words| buffer(words, storage)));
        let mut plan = Self {
            link: Link::clone(&gpu.link),
            buffers,
            constants: recording.constants.len(),
            inputs: staged(&recording.inputs, Usage::MAP_WRITE | Usage::COPY_SRC),
            outputs: staged(&recording.outputs, Usage::MAP_READ | Usage::COPY_DST),
            submissions: Vec::new(),
            poison,
            words: recording.buffer_words() + gpu.staging_words(recording),
            receipt: [Usage::MAP_WRITE | Usage::COPY_SRC, Usage::MAP_READ | Usage::COPY_DST]
                .map(|usage| buffer(1, usage)),
            runs: Mutex::new(0),
        };

        let uniform_buffer =
            buffer(recording.dispatches().count() * UNIFORM_WORDS, Usage::UNIFORM | Usage::COPY_DST);
        let mut uniforms = Vec::new();
        for steps in recording.submissions(target) {
            let command = |(layer, step): &(usize, Step)| match step {
                Step::Copy { from, to } => Ok((*layer, Command::Copy { from: from.clone(), to: to.clone() })),
                Step::Dispatch(dispatch) => {
                    Ok((*layer, plan.bind(gpu, dispatch, &uniform_buffer, &mut uniforms)?))
                }
            };
            let commands = steps.iter().map(command).collect::<Result<_>>()?;
            plan.submissions.push(commands);
        }
        gpu.link.queue.write_buffer(&uniform_buffer, 0, bytemuck::cast_slice(&uniforms));
        Ok(plan)
    }

    /// Appends the dispatch's block to `uniforms`, the future content of `uniform_buffer`.
    fn bind(
        &self,
        gpu: &Wgpu,
        dispatch: &Dispatch,
        uniform_buffer: &wgpu::Buffer,
        uniforms: &mut Vec<u32>,
    ) -> Result<Command> {
        let pipeline = gpu.pipelines.get(&gpu.link.device, &dispatch.program)?;
        let entry = |binding, buffer, start, words| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset: bytes(start),
                size: NonZeroU64::new(bytes(words)),
            }),
        };
        let start = uniforms.len();
        uniforms.extend(pipeline.interface.encode(&dispatch.uniforms)?);
        uniforms.resize(start + UNIFORM_WORDS, 0);
        let mut entries = vec![entry(0, uniform_buffer, start, UNIFORM_WORDS)];
        for storage in &pipeline.interface.storage {
            let Slice { buffer, words } = named(&dispatch.bindings, &storage.name)?;
            entries.push(entry(storage.binding, &self.buffers[*buffer], words.start, words.len()));
        }
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
        Ok(Command::Dispatch {
            bindings: gpu.link.device.create_bind_group(&descriptor),
            pipeline,
            grid: dispatch.grid,
        })
    }

    fn upload(&self, inputs: &[&[f32]]) -> Result<wgpu::CommandEncoder> {
        if self.poison {
            for buffer in &self.buffers[self.constants..] {
                self.link.queue.write_buffer(buffer, 0, &vec![0xff; buffer.size() as usize]);
            }
        }
        let mut encoder = self.link.encoder();
        for ((slice, staging), values) in self.inputs.iter().zip(inputs) {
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

    fn encode(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        commands: &[(usize, Command)],
        stopwatch: Option<&Stopwatch>,
    ) {
        let passes = commands
            .chunk_by(|a, b| is_dispatch(a) && is_dispatch(b))
            .filter(|run| is_dispatch(&run[0]))
            .count();
        let mut begun = 0;
        for run in commands.chunk_by(|a, b| is_dispatch(a) && is_dispatch(b)) {
            if let [(_, Command::Copy { from, to })] = run {
                let (source, target) = (&self.buffers[from.buffer], &self.buffers[to.buffer]);
                let (start, size) = (bytes(from.words.start), bytes(from.words.len()));
                encoder.copy_buffer_to_buffer(source, start, target, bytes(to.words.start), size);
                continue;
            }
            begun += 1;
            let timestamp_writes =
                stopwatch.and_then(|stopwatch| stopwatch.marks(begun == 1, begun == passes));
            let mut pass =
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for (_, command) in run {
                if let Command::Dispatch { pipeline, bindings, grid } = command {
                    pass.set_pipeline(&pipeline.raw);
                    pass.set_bind_group(0, bindings, &[]);
                    pass.dispatch_workgroups(grid[0], grid[1], 1);
                }
            }
        }
    }

    /// Submits everything, keeping one submission queued behind the one that runs.
    fn submit(&self, mut encoder: wgpu::CommandEncoder) -> Result<wgpu::CommandEncoder> {
        let mut running = None;
        for (index, commands) in self.submissions.iter().enumerate() {
            if index > 0 {
                let full = std::mem::replace(&mut encoder, self.link.encoder());
                self.link.send(Some(full))?;
                if let Some(earlier) = running.replace(self.link.when_done()) {
                    self.link.wait(&earlier)?;
                }
            }
            self.encode(&mut encoder, commands, None);
        }
        Ok(encoder)
    }

    /// Runs each submission, or each layer's part of it, alone.
    fn time(&self, by_layer: bool) -> Result<Timing> {
        let (stopwatch, mut timing) = (Stopwatch::new(&self.link.device), Timing::default());
        for commands in self.submissions.iter().flat_map(|all| all.chunk_by(|a, b| !by_layer || a.0 == b.0)) {
            let stopwatch = stopwatch.as_ref().filter(|_| commands.iter().any(is_dispatch));
            let mut encoder = self.link.encoder();
            self.encode(&mut encoder, commands, stopwatch);
            let start = Instant::now();
            self.link.finish(Some(encoder))?;
            let waited = start.elapsed();
            let stamped = stopwatch.map_or(Ok(None), |stopwatch| stopwatch.read(&self.link))?;
            // A time longer than the wait for it is from a faulty clock.
            let stamped = stamped.filter(|&stamped| stamped <= waited);
            timing.timestamps |= stamped.is_some();
            timing.add(by_layer.then_some(commands[0].0), stamped.unwrap_or(waited));
        }
        Ok(timing)
    }

    /// A lost device's dispatches report nothing, but mapping fails or the receipt is an old one.
    fn download(&self, mut encoder: wgpu::CommandEncoder, run: u32, outputs: &mut [Vec<f32>]) -> Result<()> {
        for (slice, staging) in &self.outputs {
            let (start, size) = (bytes(slice.words.start), bytes(slice.words.len()));
            encoder.copy_buffer_to_buffer(&self.buffers[slice.buffer], start, staging, 0, size);
        }
        let [issued, returned] = &self.receipt;
        issued.get_mapped_range_mut(..4).map_err(failed)?.copy_from_slice(&run.to_ne_bytes());
        issued.unmap();
        encoder.copy_buffer_to_buffer(issued, 0, returned, 0, 4);
        self.link.send(Some(encoder))?;

        let writable = self.inputs.iter().map(|(_, staging)| staging).chain([issued]);
        let readable = self.outputs.iter().map(|(_, staging)| staging).chain([returned]);
        self.link.map(writable.zip(repeat(MapMode::Write)).chain(readable.zip(repeat(MapMode::Read))))?;
        if *returned.get_mapped_range(..4).map_err(failed)? != run.to_ne_bytes() {
            return Err(failed("it reported work as done that it never did"));
        }
        returned.unmap();
        let copied = self.outputs.iter().zip(outputs).try_for_each(|((slice, staging), output)| {
            make_room(output, slice.words.len())?;
            let view = staging.get_mapped_range(..bytes(slice.words.len())).map_err(failed)?;
            output.extend_from_slice(bytemuck::try_cast_slice(&view).map_err(failed)?);
            Ok(())
        });
        self.outputs.iter().for_each(|(_, staging)| staging.unmap());
        copied
    }
}

impl Held<GpuPlan> {
    /// `work` gets the run's number.
    fn alone<T>(&self, work: impl FnOnce(u32) -> Result<T>) -> Result<T> {
        let mut runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        *runs = runs.wrapping_add(1);
        self.turns.take(|| guarded(&self.link.device, || work(*runs)))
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
