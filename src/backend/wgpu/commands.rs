//! Steps with their pipelines and bind groups, ready to be encoded again and again.

use std::num::NonZeroU64;
use std::sync::Arc;

use wgpu::BufferUsages as Usage;

use super::Wgpu;
use super::link::bytes;
use super::pipeline::Pipeline;
use super::stopwatch::Stopwatch;
use crate::error::Result;
use crate::kernels::program::named;
use crate::kernels::{Dispatch, Slice, Step};

/// The room for one dispatch's uniforms, and a multiple of every driver's alignment.
const UNIFORM_WORDS: usize = 128;

pub(super) enum Command {
    Dispatch { pipeline: Arc<Pipeline>, bindings: wgpu::BindGroup, grid: [u32; 2] },
    Copy { from: (wgpu::Buffer, u64), to: (wgpu::Buffer, u64), size: u64 },
}

impl Command {
    pub fn is_dispatch(&self) -> bool {
        matches!(self, Self::Dispatch { .. })
    }
}

/// One command for each step, whose slices count among `buffers`.
pub(super) fn bind<'a>(
    gpu: &Wgpu,
    buffers: &[wgpu::Buffer],
    steps: impl Iterator<Item = &'a Step> + Clone,
) -> Result<Vec<Command>> {
    let dispatches = steps.clone().filter(|step| matches!(step, Step::Dispatch(_))).count();
    let uniform_buffer = gpu.link.buffer(dispatches * UNIFORM_WORDS, Usage::UNIFORM | Usage::COPY_DST);
    let mut uniforms = Vec::new();
    let place = |slice: &Slice| (buffers[slice.buffer].clone(), bytes(slice.words.start));
    let command = |step: &Step| match step {
        Step::Copy { from, to } => {
            Ok(Command::Copy { from: place(from), to: place(to), size: bytes(from.words.len()) })
        }
        Step::Dispatch(step) => dispatch(gpu, buffers, step, &uniform_buffer, &mut uniforms),
    };
    let commands = steps.map(command).collect::<Result<_>>()?;
    gpu.link.queue.write_buffer(&uniform_buffer, 0, bytemuck::cast_slice(&uniforms));
    Ok(commands)
}

/// Appends the dispatch's block to `uniforms`, the future content of `uniform_buffer`.
fn dispatch(
    gpu: &Wgpu,
    buffers: &[wgpu::Buffer],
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
        entries.push(entry(storage.binding, &buffers[*buffer], words.start, words.len()));
    }
    let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
    Ok(Command::Dispatch {
        bindings: gpu.link.device.create_bind_group(&descriptor),
        pipeline,
        grid: dispatch.grid,
    })
}

pub(super) fn encode(
    encoder: &mut wgpu::CommandEncoder,
    commands: &[Command],
    stopwatch: Option<&Stopwatch>,
) {
    let runs = || commands.chunk_by(|a, b| a.is_dispatch() && b.is_dispatch());
    let (passes, mut begun) = (runs().filter(|run| run[0].is_dispatch()).count(), 0);
    for run in runs() {
        if let [Command::Copy { from, to, size }] = run {
            encoder.copy_buffer_to_buffer(&from.0, from.1, &to.0, to.1, *size);
            continue;
        }
        begun += 1;
        let timestamp_writes = stopwatch.and_then(|stopwatch| stopwatch.marks(begun == 1, begun == passes));
        let mut pass =
            encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        for command in run {
            if let Command::Dispatch { pipeline, bindings, grid } = command {
                pass.set_pipeline(&pipeline.raw);
                pass.set_bind_group(0, bindings, &[]);
                pass.dispatch_workgroups(grid[0], grid[1], 1);
            }
        }
    }
}
