//! Gives a recording's steps their pipelines and bind groups.

use std::num::NonZeroU64;

use wgpu::BufferUsages as Usage;

use super::Wgpu;
use super::command::Command;
use super::guard::failed;
use super::link::bytes;
use super::proof::Proof;
use crate::backend::gpu::program::named;
use crate::backend::gpu::recording::{Dispatch, Slice, Step};
use crate::base::error::Result;

/// The room for one dispatch's uniforms, and a multiple of every driver's alignment.
const UNIFORM_WORDS: usize = 128;

/// One command for each step, whose slices count among `buffers`. The upload of their uniforms goes into `proof`.
pub(super) fn bind<'a>(
    gpu: &Wgpu,
    proof: &mut Proof,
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
    if !uniforms.is_empty() {
        let (staging, size) =
            (gpu.link.buffer(uniforms.len(), Usage::MAP_WRITE | Usage::COPY_SRC), bytes(uniforms.len()));
        staging
            .get_mapped_range_mut(..size)
            .map_err(failed)?
            .copy_from_slice(bytemuck::cast_slice(&uniforms));
        staging.unmap();
        proof.copies().copy_buffer_to_buffer(&staging, 0, &uniform_buffer, 0, size);
    }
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
    let pipeline = gpu.pipeline(&dispatch.program)?;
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
    let uniform = pipeline.interface.has_uniforms().then(|| entry(0, uniform_buffer, start, UNIFORM_WORDS));
    let mut entries = Vec::from_iter(uniform);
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
