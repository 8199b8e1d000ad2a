//! Proves that the GPU did all of some work.
//!
//! wgpu gives each compute pass, and each run of copies, a command buffer of its own. Metal may abort any one of them and
//! go on with the next, which wgpu does not report, and Vulkan lets a lost device report success. So a token goes from the
//! host through all of them and back. Each ends by moving it to the other of two buffers, and leaves zero behind. A pass
//! also adds one. If any of them is left out, the token is lost or comes back short.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver};

use wgpu::{BufferUsages as Usage, MapMode};

use super::Wgpu;
use super::command::Command;
use super::guard::{failed, never_done};
use super::link::{Link, STORAGE, bytes};
use super::pipeline::Pipeline;
use super::stopwatch::Stopwatch;
use crate::backend::gpu::program::relay;
use crate::base::error::Result;

/// A token's buffers and its journey so far. One that has [arrived](Self::arrival) can start again.
pub(super) struct Proof {
    link: Link,
    pipeline: Arc<Pipeline>,
    holders: [wgpu::Buffer; 2],
    /// From each holder to the other.
    relays: [wgpu::BindGroup; 2],
    issued: wgpu::Buffer,
    /// The token, and then the words that come back with it.
    returned: wgpu::Buffer,
    holder: usize,
    expected: u32,
    /// Whether there are copies that the token has not yet passed.
    is_copying: bool,
    encoder: Option<wgpu::CommandEncoder>,
}

/// Where a word that is to come back with the token is: a buffer, and an offset in words.
type Word<'a> = (&'a wgpu::Buffer, usize);

/// Says when the buffers that a journey ended in are mapped.
pub(super) struct Mapping(Receiver<std::result::Result<(), wgpu::BufferAsyncError>>, usize);

impl Proof {
    /// With room for `words` to come back.
    pub fn new(gpu: &Wgpu, words: usize) -> Result<Self> {
        let (link, pipeline) = (Link::clone(&gpu.link), gpu.pipeline(&relay())?);
        let holders = [(); 2].map(|()| link.buffer(1, STORAGE));
        let relays = [0, 1].map(|from| {
            let entry = |binding, holder: usize| wgpu::BindGroupEntry {
                binding,
                resource: holders[holder].as_entire_binding(),
            };
            let entries = &[entry(1, from), entry(2, 1 - from)];
            link.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.layout,
                entries,
            })
        });
        Ok(Self {
            issued: link.buffer(1, Usage::MAP_WRITE | Usage::COPY_SRC),
            returned: link.buffer(1 + words, Usage::MAP_READ | Usage::COPY_DST),
            link,
            pipeline,
            holders,
            relays,
            holder: 0,
            expected: 0,
            is_copying: false,
            encoder: None,
        })
    }

    /// Issues a new token.
    pub fn start(&mut self) -> Result<()> {
        static JOURNEYS: AtomicU32 = AtomicU32::new(0);
        // Far from zero, and from the tokens of recent journeys, whatever passes have added to those.
        self.expected = JOURNEYS.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9) >> 1 | 1 << 30;
        self.issued.get_mapped_range_mut(..4).map_err(failed)?.copy_from_slice(&self.expected.to_ne_bytes());
        self.issued.unmap();
        let encoder = self.encoder.insert(self.link.encoder());
        encoder.copy_buffer_to_buffer(&self.issued, 0, &self.holders[self.holder], 0, 4);
        Ok(())
    }

    /// For copies alone.
    pub fn copies(&mut self) -> &mut wgpu::CommandEncoder {
        self.is_copying = true;
        self.encoder.get_or_insert_with(|| self.link.encoder())
    }

    fn end_copies(&mut self) {
        if let Some(encoder) = self.encoder.as_mut().filter(|_| self.is_copying) {
            let (from, to) = (&self.holders[self.holder], &self.holders[1 - self.holder]);
            encoder.copy_buffer_to_buffer(from, 0, to, 0, 4);
            encoder.clear_buffer(from, 0, None);
            (self.holder, self.is_copying) = (1 - self.holder, false);
        }
    }

    pub fn encode(&mut self, commands: &[Command], stopwatch: Option<&Stopwatch>) {
        let runs = || commands.chunk_by(|a, b| a.is_dispatch() && b.is_dispatch());
        let (passes, mut begun) = (runs().filter(|run| run[0].is_dispatch()).count(), 0);
        for run in runs() {
            if let [Command::Copy { from, to, size }] = run {
                self.copies().copy_buffer_to_buffer(&from.0, from.1, &to.0, to.1, *size);
                continue;
            }
            self.end_copies();
            begun += 1;
            let timestamp_writes =
                stopwatch.and_then(|stopwatch| stopwatch.marks(begun == 1, begun == passes));
            let encoder = self.encoder.get_or_insert_with(|| self.link.encoder());
            let mut pass =
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            let mut dispatch = |pipeline: &Pipeline, bindings: &wgpu::BindGroup, [x, y]: [u32; 2]| {
                pass.set_pipeline(&pipeline.raw);
                pass.set_bind_group(0, bindings, &[]);
                pass.dispatch_workgroups(x, y, 1);
            };
            for command in run {
                if let Command::Dispatch { pipeline, bindings, grid } = command {
                    dispatch(pipeline, bindings, *grid);
                }
            }
            // Metal runs a pass's dispatches one after another, so an abort anywhere stops this one too.
            dispatch(&self.pipeline, &self.relays[self.holder], [1, 1]);
            (self.holder, self.expected) = (1 - self.holder, self.expected + 1);
        }
    }

    /// Submits what has been encoded, if `permit` still allows that once any pause is over.
    pub fn send(&mut self, permit: impl FnOnce() -> Result<()>) -> Result<()> {
        self.end_copies();
        self.link.send_if(self.encoder.take(), permit)
    }

    /// Submits, and waits until it is done.
    pub fn finish(&mut self) -> Result<()> {
        self.send(|| Ok(())).and_then(|()| self.link.wait(&self.link.when_done()))
    }

    /// Sends the token home with `words`, and asks for `others` to be mapped at the same time.
    pub fn send_home<'a>(
        &'a mut self,
        words: &[Word<'_>],
        others: impl IntoIterator<Item = (&'a wgpu::Buffer, MapMode)>,
        permit: impl FnOnce() -> Result<()>,
    ) -> Result<Mapping> {
        let encoder = self.encoder.get_or_insert_with(|| self.link.encoder());
        for (index, &(buffer, offset)) in words.iter().chain([&(&self.holders[self.holder], 0)]).enumerate() {
            encoder.copy_buffer_to_buffer(
                buffer,
                bytes(offset),
                &self.returned,
                bytes((index + 1) % (words.len() + 1)),
                4,
            );
        }
        self.is_copying = false;
        self.send(permit)?;
        let (sender, mapped) = mpsc::channel();
        let ask = |(buffer, mode): (&wgpu::Buffer, _)| {
            let sender = sender.clone();
            buffer.map_async(mode, .., move |result| drop(sender.send(result)));
        };
        let own = [(&self.issued, MapMode::Write), (&self.returned, MapMode::Read)];
        Ok(Mapping(mapped, others.into_iter().chain(own).map(ask).count()))
    }

    /// Waits for the token, and gives the first `count` words that came with it.
    pub fn arrival(&self, Mapping(mapped, buffers): &Mapping, count: usize) -> Result<Vec<u32>> {
        (0..*buffers).try_for_each(|_| self.link.wait(mapped)?.map_err(failed))?;
        self.link.turns.take(|| {
            let view = self.returned.get_mapped_range(..bytes(1 + count)).map_err(failed)?;
            let (has_arrived, words) =
                (view[..4] == self.expected.to_ne_bytes(), bytemuck::pod_collect_to_vec(&view[4..]));
            drop(view);
            self.returned.unmap();
            if has_arrived { Ok(words) } else { Err(never_done()) }
        })
    }
}
