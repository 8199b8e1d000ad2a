//! A recording with its buffers and bind groups, and how it is run on host memory.

use std::iter::repeat;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use wgpu::{BufferUsages as Usage, MapMode};

use super::Wgpu;
use super::bind;
use super::command::Command;
use super::guard::{failed, guarded, never_done};
use super::link::bytes;
use super::proof::Proof;
use super::stopwatch::Stopwatch;
use super::turns::Held;
use crate::backend::gpu::Driver;
use crate::backend::gpu::recording::{Recording, Slice};
use crate::backend::gpu::target::Target;
use crate::backend::{Plan, Timing, make_room};
use crate::base::error::Result;
use crate::base::interrupt;

pub(super) struct GpuPlan {
    gpu: Arc<Wgpu>,
    pub buffers: Vec<wgpu::Buffer>,
    /// How many of the buffers, from the first on, hold constants.
    constants: usize,
    pub inputs: Vec<Slice>,
    pub outputs: Vec<Slice>,
    commands: Vec<Command>,
    /// Each command's [layer](crate::graph::Node::layer).
    layers: Vec<usize>,
    submissions: Vec<Range<usize>>,
    poison: bool,
    words: u64,
    /// Runs take turns at this lock, since they share the buffers. One that stops early leaves no staging behind, and a
    /// plan that an app feeds on the device never needs any.
    staging: Mutex<Option<Staging>>,
}

/// The buffers through which the host reaches a plan. Those that it writes are mapped between runs.
pub(super) struct Staging {
    inputs: Vec<wgpu::Buffer>,
    outputs: Vec<wgpu::Buffer>,
    proof: Proof,
}

impl GpuPlan {
    pub fn new(gpu: &Arc<Wgpu>, recording: &Recording, target: &Target, poison: bool) -> Result<Self> {
        let constants =
            recording.constants.iter().map(|info| gpu.constant(info)).collect::<Result<Vec<_>>>()?;
        let mut buffers: Vec<_> = constants.iter().map(|constant| constant.buffer.clone()).collect();
        for &words in &recording.buffers {
            buffers.push(gpu.storage(words)?);
        }

        let mut proof = Proof::new(gpu, constants.len())?;
        proof.start()?;
        let commands = bind::bind(gpu, &mut proof, &buffers, recording.steps.iter().map(|(_, step)| step))?;
        let witnesses: Vec<_> =
            constants.iter().map(|constant| (&constant.buffer, constant.witness.0)).collect();
        let mapping = proof.send_home(&witnesses, [], || Ok(()))?;
        if !proof
            .arrival(mapping, constants.len())?
            .into_iter()
            .eq(constants.iter().map(|constant| constant.witness.1))
        {
            gpu.residence.evict();
            return Err(never_done());
        }

        let mut start = 0;
        let range = |steps: &[_]| {
            start += steps.len();
            start - steps.len()..start
        };
        let plan = Self {
            gpu: gpu.clone(),
            commands,
            layers: recording.steps.iter().map(|&(layer, _)| layer).collect(),
            submissions: recording.submissions(target).into_iter().map(range).collect(),
            buffers,
            constants: constants.len(),
            inputs: recording.inputs.clone(),
            outputs: recording.outputs.clone(),
            staging: Mutex::default(),
            poison,
            words: recording.buffer_words() + gpu.staging_words(recording),
        };
        if !gpu.link.is_shared {
            *plan.begin() = Some(plan.staging(proof));
        }
        Ok(plan)
    }

    fn staging(&self, proof: Proof) -> Staging {
        let buffers = |slices: &[Slice], usage| {
            slices.iter().map(|slice| self.gpu.link.buffer(slice.words.len(), usage)).collect()
        };
        Staging {
            inputs: buffers(&self.inputs, Usage::MAP_WRITE | Usage::COPY_SRC),
            outputs: buffers(&self.outputs, Usage::MAP_READ | Usage::COPY_DST),
            proof,
        }
    }

    pub fn submissions(&self) -> impl Iterator<Item = &[Command]> {
        self.submissions.iter().map(|range| &self.commands[range.clone()])
    }

    /// Waits until no other run has the buffers.
    pub fn begin(&self) -> MutexGuard<'_, Option<Staging>> {
        self.staging.lock()
    }

    fn upload(&self, Staging { inputs: mapped, proof, .. }: &mut Staging, inputs: &[&[f32]]) -> Result<()> {
        if self.poison {
            for buffer in &self.buffers[self.constants..] {
                self.gpu.link.queue.write_buffer(buffer, 0, &vec![0xff; buffer.size() as usize]);
            }
        }
        proof.start()?;
        for ((slice, staging), values) in self.inputs.iter().zip(mapped).zip(inputs) {
            let (start, size) = (bytes(slice.words.start), bytes(values.len()));
            staging
                .get_mapped_range_mut(..size)
                .map_err(failed)?
                .copy_from_slice(bytemuck::cast_slice(values));
            staging.unmap();
            proof.copies().copy_buffer_to_buffer(staging, 0, &self.buffers[slice.buffer], start, size);
        }
        Ok(())
    }

    /// Submits all but the last submission, keeping one queued behind the one that runs.
    fn submit(&self, proof: &mut Proof) -> Result<()> {
        let mut running = None;
        for (index, commands) in self.submissions().enumerate() {
            if index > 0 {
                proof.send(|| Ok(()))?;
                if let Some(earlier) = running.replace(self.gpu.link.when_done()) {
                    self.gpu.link.wait(&earlier)?;
                }
                interrupt::check()?;
            }
            proof.encode(commands, None);
        }
        Ok(())
    }

    /// Runs each submission, or each layer's part of it, alone.
    fn time(&self, proof: &mut Proof, by_layer: bool) -> Result<Timing> {
        let (stopwatch, mut timing) = (Stopwatch::new(&self.gpu.link), Timing::default());
        let parts = self
            .submissions
            .iter()
            .flat_map(|all| self.layers[all.clone()].chunk_by(|a, b| !by_layer || a == b));
        let mut rest = &self.commands[..];
        for layers in parts {
            interrupt::check()?;
            let commands;
            (commands, rest) = rest.split_at(layers.len());
            let stopwatch = stopwatch.as_ref().filter(|_| commands.iter().any(Command::is_dispatch));
            proof.encode(commands, stopwatch);
            let start = Instant::now();
            proof.finish()?;
            let waited = start.elapsed();
            let stamped = stopwatch.map_or(Ok(None), |stopwatch| stopwatch.read(&self.gpu.link))?;
            // A time longer than the wait for it is from a faulty clock.
            let stamped = stamped.filter(|&stamped| stamped <= waited);
            timing.timestamps |= stamped.is_some();
            timing.add(by_layer.then_some(layers[0]), stamped.unwrap_or(waited));
        }
        Ok(timing)
    }

    fn download(
        &self,
        Staging { inputs, outputs: results, proof }: &mut Staging,
        outputs: &mut [Vec<f32>],
    ) -> Result<()> {
        for (slice, staging) in self.outputs.iter().zip(&*results) {
            let (start, size) = (bytes(slice.words.start), bytes(slice.words.len()));
            proof.copies().copy_buffer_to_buffer(&self.buffers[slice.buffer], start, staging, 0, size);
        }
        let mapped =
            inputs.iter().zip(repeat(MapMode::Write)).chain(results.iter().zip(repeat(MapMode::Read)));
        let mapping = proof.send_home(&[], mapped, || Ok(()))?;
        proof.arrival(mapping, 0)?;
        for ((slice, staging), output) in self.outputs.iter().zip(&*results).zip(outputs) {
            make_room(output, slice.words.len())?;
            let view = staging.get_mapped_range(..bytes(slice.words.len())).map_err(failed)?;
            output.extend_from_slice(bytemuck::try_cast_slice(&view).map_err(failed)?);
            drop(view);
            staging.unmap();
        }
        Ok(())
    }

    fn alone<T>(&self, work: impl FnOnce(&mut Staging) -> Result<T>) -> Result<T> {
        let link = &self.gpu.link;
        link.refuse_if_pausing()?;
        let mut kept = self.begin();
        link.turns.take(|| {
            let fresh = || guarded(&link.device, || Ok(self.staging(Proof::new(&self.gpu, 0)?)));
            let mut staging = kept.take().map_or_else(fresh, Ok)?;
            let result = guarded(&link.device, || work(&mut staging))?;
            *kept = Some(staging);
            Ok(result)
        })
    }
}

impl Plan for Held<GpuPlan> {
    fn run(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>]) -> Result<()> {
        self.alone(|staging| {
            self.upload(staging, inputs)?;
            self.submit(&mut staging.proof)?;
            self.download(staging, outputs)
        })
    }

    fn measure(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>], by_layer: bool) -> Result<Timing> {
        self.alone(|staging| {
            let start = Instant::now();
            self.upload(staging, inputs)?;
            staging.proof.finish()?;
            let (there, timing) = (start.elapsed(), self.time(&mut staging.proof, by_layer)?);
            let start = Instant::now();
            self.download(staging, outputs)?;
            Ok(Timing { transfer: Some(there + start.elapsed()), ..timing })
        })
    }

    fn memory(&self) -> u64 {
        4 * self.words + self.buffers[..self.constants].iter().map(wgpu::Buffer::size).sum::<u64>()
    }
}
