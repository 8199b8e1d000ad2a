//! A recording with its buffers and bind groups, and how it is run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use wgpu::{BufferUsages as Usage, MapMode};

use super::command::Command;
use super::guard::{never_done, without_panic};
use super::port::Resident;
use super::proof::Proof;
use super::stopwatch::Stopwatch;
use super::transfer::{READ, WRITTEN, read, write};
use super::turns::Held;
use super::{Uploaded, Wgpu, bind};
use crate::backend::gpu::Driver;
use crate::backend::gpu::pace::Pace;
use crate::backend::gpu::recording::{Inputs, Recording, Slice};
use crate::backend::gpu::target::Target;
use crate::backend::gpu::upload::Upload;
use crate::backend::reuse::Frames;
use crate::backend::{Input, Output, Plan, Run, Timing};
use crate::base::error::Result;
use crate::base::interrupt;

pub(super) struct GpuPlan {
    target: Target,
    buffers: Vec<wgpu::Buffer>,
    /// Those in the first buffers. Other plans find one for as long as any plan holds it.
    constants: Vec<Arc<Held<Uploaded>>>,
    inputs: Inputs,
    outputs: Vec<Slice>,
    commands: Vec<Command>,
    /// Each command's [layer](crate::graph::Node::layer).
    layers: Vec<usize>,
    pace: Pace,
    /// See [`Recording::is_mapped`]. Such buffers are mapped only while the host copies.
    is_mapped: bool,
    /// See [`Recording::is_resident`].
    is_resident: bool,
    poison: bool,
    words: u64,
    /// Runs take turns at this lock, since they share the buffers. One that stops early leaves no staging behind.
    staging: Mutex<Option<Held<Staging>>>,
    /// A second set of [`Staging::inputs`], which the next run fills while it waits for its turn.
    spare: Mutex<Option<Held<Vec<Option<wgpu::Buffer>>>>>,
    /// It is dropped last, so that no buffer outlives the device's [`Owner`](super::lifetime::Owner).
    gpu: Arc<Wgpu>,
}

/// The buffers through which the host reaches a plan. Those that it writes are mapped between runs.
struct Staging {
    inputs: Vec<Option<wgpu::Buffer>>,
    outputs: Vec<Option<wgpu::Buffer>>,
    proof: Proof,
    /// Those of the last run.
    frames: Frames,
    /// Whether `inputs` already hold this run's.
    is_written: bool,
}

type Turn<'a> = MutexGuard<'a, Option<Held<Staging>>>;

impl GpuPlan {
    pub fn new(gpu: &Arc<Wgpu>, recording: &Recording, target: &Target, poison: bool) -> Result<Self> {
        let constants =
            recording.constants.iter().map(|info| gpu.constant(info)).collect::<Result<Vec<_>>>()?;
        let mut buffers: Vec<_> = constants.iter().map(|constant| constant.buffer.clone()).collect();
        let Inputs { words: floats, bytes: levels, .. } = &recording.inputs;
        let mapped = [
            (if levels.is_empty() { floats } else { levels }, Usage::MAP_WRITE),
            (&recording.outputs, Usage::MAP_READ),
        ];
        for &words in &recording.buffers {
            let is_in = |slices: &[Slice]| {
                recording.is_mapped && slices.iter().any(|slice| slice.buffer == buffers.len())
            };
            let usage = mapped
                .iter()
                .filter(|(slices, _)| is_in(slices))
                .fold(Usage::empty(), |all, &(_, usage)| all | usage);
            let buffer = gpu.storage(words, usage)?;
            if usage.contains(Usage::MAP_WRITE) {
                buffer.unmap();
            }
            buffers.push(buffer);
        }

        gpu.compile(recording.dispatches().map(|dispatch| &dispatch.program))?;
        let mut proof = Proof::new(gpu, constants.len().max(recording.outputs.len()))?;
        proof.start()?;
        let commands = bind::bind(gpu, &mut proof, &buffers, recording.steps.iter().map(|(_, step)| step))?;
        let witnesses: Vec<_> =
            constants.iter().map(|constant| (&constant.buffer, constant.witness.0)).collect();
        let mapping = proof.send_home(&witnesses, [], || Ok(()))?;
        if !proof
            .arrival(&mapping, constants.len())?
            .into_iter()
            .eq(constants.iter().map(|constant| constant.witness.1))
        {
            gpu.residence.evict();
            return Err(never_done());
        }

        let plan = Self {
            gpu: gpu.clone(),
            target: *target,
            commands,
            layers: recording.steps.iter().map(|&(layer, _)| layer).collect(),
            pace: Pace::new(recording, target),
            buffers,
            constants,
            inputs: recording.inputs.clone(),
            outputs: recording.outputs.clone(),
            staging: Mutex::default(),
            spare: Mutex::default(),
            is_mapped: recording.is_mapped,
            is_resident: recording.is_resident,
            poison,
            words: recording.buffer_words() + gpu.staging_words(recording),
        };
        *plan.staging.lock() = Some(plan.staging(proof));
        Ok(plan)
    }

    /// Where most operands stay on the GPU or are mapped, a buffer is made only when a run needs it.
    fn staging(&self, proof: Proof) -> Held<Staging> {
        let link = &self.gpu.link;
        let buffers = |slices: &[Slice], usage| {
            slices
                .iter()
                .map(|slice| {
                    (!link.is_shared && !self.is_mapped && !self.is_resident)
                        .then(|| link.buffer(slice.words.len(), usage))
                })
                .collect()
        };
        link.turns.hold(Staging {
            inputs: buffers(&self.inputs.words, WRITTEN),
            outputs: buffers(&self.outputs, READ),
            proof,
            frames: Frames::default(),
            is_written: false,
        })
    }

    fn resident<'a>(&'a self, slice: &'a Slice) -> Resident<'a> {
        Resident { gpu: &self.gpu, target: &self.target, buffers: &self.buffers, slice }
    }

    /// Whether the inputs go straight into the buffers that kernels read.
    fn maps(&self, upload: &Upload<'_>) -> bool {
        self.is_mapped && (upload.is_bytes() || self.inputs.bytes.is_empty())
    }

    /// Writes the inputs that come from the host into staging buffers.
    fn stage(&self, buffers: &mut [Option<wgpu::Buffer>], upload: &Upload<'_>) -> Result<()> {
        for ((whole, buffer), (input, _)) in self.inputs.words.iter().zip(buffers).zip(upload.inputs()) {
            if let Input::Host(words) = input {
                write(buffer.get_or_insert_with(|| self.gpu.link.buffer(whole.words.len(), WRITTEN)), words)?;
            }
        }
        Ok(())
    }

    /// Waits until the plan is free, and takes its staging. If it must wait, it uploads meanwhile.
    fn turn(&self, upload: &Upload<'_>, run: &Run<'_>) -> Result<(Turn<'_>, Held<Staging>)> {
        let link = &self.gpu.link;
        let (mut turn, written) = match self.staging.try_lock() {
            Some(turn) => (turn, None),
            None if self.maps(upload) => (self.staging.lock(), None),
            None => {
                let mut spare = self.spare.lock();
                let mut buffers =
                    spare.take().unwrap_or_else(|| link.turns.hold(vec![None; run.inputs.len()]));
                link.step(|| self.stage(&mut buffers, upload))?;
                (run.permit)()?;
                (self.staging.lock(), Some((spare, buffers)))
            }
        };
        let fresh = || link.step(|| Ok(self.staging(Proof::new(&self.gpu, self.outputs.len())?)));
        let mut staging = turn.take().map_or_else(fresh, Ok)?;
        staging.is_written = written.is_some();
        if let Some((mut spare, mut buffers)) = written {
            std::mem::swap(&mut staging.inputs, &mut buffers);
            *spare = Some(buffers);
        }
        Ok((turn, staging))
    }

    fn load(
        &self,
        Staging { inputs, proof, is_written, .. }: &mut Staging,
        upload: &Upload<'_>,
    ) -> Result<()> {
        let link = &self.gpu.link;
        if !*is_written && !self.maps(upload) {
            self.stage(inputs, upload)?;
        }
        let is_poisoned = |buffer: &&wgpu::Buffer| self.poison && !buffer.usage().contains(Usage::MAP_WRITE);
        for buffer in self.buffers[self.constants.len()..].iter().filter(is_poisoned) {
            link.queue.write_buffer(buffer, 0, &vec![0xff; buffer.size() as usize]);
        }
        proof.start()?;
        for (staging, (input, slice)) in inputs.iter().zip(upload.inputs()) {
            match input {
                Input::Host(words) if self.maps(upload) => {
                    link.map(&self.buffers[slice.buffer], MapMode::Write)?;
                    write(&self.buffers[slice.buffer], words)?;
                }
                Input::Host(_) => staging.iter().for_each(|from| self.resident(slice).copy_from(proof, from)),
                Input::Wgpu(buffer, None) => self.resident(slice).copy_from(proof, buffer),
                Input::Wgpu(buffer, Some(picture)) => self.resident(slice).unpack(proof, buffer, picture)?,
                #[cfg(feature = "cuda")]
                Input::Cuda(_) => return Err(crate::backend::elsewhere()),
            }
        }
        Ok(())
    }

    /// Encodes all submissions, and sends all but the last. Each is encoded while the one before it runs. It is also
    /// queued meanwhile, except on an app's device, whose own work can then go between.
    fn submit(&self, proof: &mut Proof, first_step: usize, continues: bool, run: &Run<'_>) -> Result<()> {
        let (link, mut unfinished) = (&self.gpu.link, VecDeque::new());
        for (index, range) in self.pace.submissions(first_step).into_iter().enumerate() {
            link.step(|| {
                if index > 0 {
                    proof.send(run.permit)?;
                    unfinished.push_back(link.when_done());
                }
                for steps in self.inputs.taken(range, continues) {
                    proof.encode(&self.commands[steps], None);
                }
                Ok(())
            })?;
            // These call an app's callbacks, so they are outside the error scopes.
            if unfinished.len() > usize::from(!link.is_shared) {
                unfinished.pop_front().map_or(Ok(()), |earliest| link.wait(&earliest))?;
            } else if link.is_shared {
                link.poll(false)?;
            }
        }
        Ok(())
    }

    /// Runs each submission, or each layer's part of it, alone.
    fn time(&self, proof: &mut Proof, first_step: usize, by_layer: bool) -> Result<Timing> {
        let (stopwatch, mut timing) = (Stopwatch::new(&self.gpu.link), Timing::default());
        let parts = (self.pace.submissions(first_step).into_iter())
            .flat_map(|all| self.layers[all].chunk_by(|a, b| !by_layer || a == b));
        let mut rest = &self.commands[first_step..];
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

    /// Sends the last submission, and brings to the host what is to go there.
    fn download(
        &self,
        Staging { inputs, outputs, proof, .. }: &mut Staging,
        upload: &Upload<'_>,
        run: &Run<'_>,
        results: &mut [Vec<u32>],
    ) -> Result<()> {
        let (link, mut motions) = (&self.gpu.link, 0);
        let mapping = link.step(|| {
            let written = inputs
                .iter()
                .zip(run.inputs)
                .filter(|(_, input)| matches!(input, Input::Host(_)) && !self.maps(upload));
            let mut mapped: Vec<_> =
                written.flat_map(|(staging, _)| staging).map(|staging| (staging, MapMode::Write)).collect();
            let mut largest = Vec::new();
            for ((slice, staging), output) in self.outputs.iter().zip(&mut *outputs).zip(run.outputs) {
                match *output {
                    Output::Host if self.is_mapped => {}
                    Output::Host => {
                        let staging = staging.get_or_insert_with(|| link.buffer(slice.words.len(), READ));
                        self.resident(slice).copy_to(proof, staging);
                        mapped.push((staging, MapMode::Read));
                    }
                    Output::Wgpu { flow: Some(size), .. } => {
                        largest.push(self.resident(slice).largest_motion(proof, size)?)
                    }
                    Output::Wgpu { flow: None, .. } => {}
                    #[cfg(feature = "cuda")]
                    Output::Cuda(_) => return Err(crate::backend::elsewhere()),
                }
            }
            motions = largest.len();
            proof.send_home(&largest.iter().map(|buffer| (buffer, 0)).collect::<Vec<_>>(), mapped, run.permit)
        })?;
        let mut motions = proof.arrival(&mapping, motions)?.into_iter();
        link.step(|| {
            for ((slice, staging), (output, result)) in
                self.outputs.iter().zip(&*outputs).zip(run.outputs.iter().zip(results))
            {
                match (output, staging) {
                    (Output::Host, staging) => {
                        let buffer = staging.as_ref().unwrap_or(&self.buffers[slice.buffer]);
                        if self.is_mapped {
                            link.map(buffer, MapMode::Read)?;
                        }
                        read(buffer, slice.words.len(), result)?;
                    }
                    (Output::Wgpu { flow: Some(_), .. }, _) => *result = Vec::from_iter(motions.next()),
                    _ => result.clear(),
                }
            }
            Ok(())
        })
    }

    /// Writes all ports, in one submission.
    fn deliver(&self, proof: &mut Proof, run: &Run<'_>, results: &[Vec<u32>]) -> Result<()> {
        let mapping = self.gpu.link.copying("an output", || {
            proof.start()?;
            for ((slice, output), result) in self.outputs.iter().zip(run.outputs).zip(results) {
                let Output::Wgpu { ports, .. } = output else { continue };
                let largest_motion = result.first().map_or(0.0, |&bits| f32::from_bits(bits));
                ports
                    .iter()
                    .try_for_each(|port| self.resident(slice).deliver(proof, port, largest_motion))?;
            }
            proof.send_home(&[], [], run.permit)
        })?;
        proof.arrival(&mapping, 0).map(drop)
    }

    fn execute(
        &self,
        staging: &mut Staging,
        upload: &Upload<'_>,
        run: &Run<'_>,
        results: &mut [Vec<u32>],
    ) -> Result<Timing> {
        let (link, start) = (&self.gpu.link, Instant::now());
        let Upload { first_step, frames, .. } = upload;
        let continues = frames.follow(std::mem::replace(&mut staging.frames, *frames)) && !self.poison;
        link.step(|| self.load(staging, upload))?;
        let mut timing = match run.timed {
            None => self.submit(&mut staging.proof, *first_step, continues, run).map(|()| Timing::default()),
            Some(by_layer) => link.step(|| {
                staging.proof.finish()?;
                Ok(Timing {
                    transfer: Some(start.elapsed()),
                    ..self.time(&mut staging.proof, *first_step, by_layer)?
                })
            }),
        }?;
        let computed = Instant::now();
        self.download(staging, upload, run, results)?;
        timing.transfer = timing.transfer.map(|there| there + computed.elapsed());
        // An app's frames wait behind each submission, so its device keeps the short ones.
        if !link.is_shared && run.timed.is_none() {
            self.pace.observe(start.elapsed());
        }
        (run.accept)(results)?;
        if run.outputs.iter().any(|output| matches!(output, Output::Wgpu { .. })) {
            self.deliver(&mut staging.proof, run, results)?;
        }
        Ok(timing)
    }
}

impl Plan for Held<GpuPlan> {
    fn run(&self, run: &Run<'_>, results: &mut [Vec<u32>]) -> Result<Timing> {
        let link = &self.gpu.link;
        link.refuse_if_pausing()?;
        // Before the lock, so that it overlaps the run of another thread.
        let upload = Upload::new(&self.inputs, run)?;
        let (mut kept, mut staging) = self.turn(&upload, run)?;
        let work = || self.execute(&mut staging, &upload, run, results);
        // On a device of our own, no handler but these scopes would catch an error during a wait.
        let timing = if link.is_shared { without_panic(work) } else { link.step(work) }?;
        *kept = Some(staging);
        Ok(timing)
    }

    fn dispatches(&self) -> usize {
        self.commands.len()
    }

    fn memory(&self) -> u64 {
        4 * self.words + self.buffers[..self.constants.len()].iter().map(wgpu::Buffer::size).sum::<u64>()
    }
}
