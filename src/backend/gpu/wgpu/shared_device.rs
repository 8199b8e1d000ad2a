//! Runs plans on an app's device, from its textures and buffers to others of them.
//!
//! The app's resources are only ever copied, to and from buffers of ours. One pair of kernels therefore serves all
//! formats, no format needs to be fit for storage, and sRGB levels are not converted.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use super::bind;
use super::guard::{guarded, guarded_or, one_line};
use super::link::{Link, STORAGE, bytes};
use super::plan::GpuPlan;
use super::proof::{Proof, Word};
use super::turns::Held;
use super::{Wgpu, adapter, gate, quirks};
use crate::backend::Plan;
use crate::backend::gpu::Gpu;
use crate::backend::gpu::kernels::pixels::{self, Pixels, Planes};
use crate::backend::gpu::recording::{Slice, Step};
use crate::backend::gpu::target::Target;
use crate::base::error::{Error, Result};
use crate::media::Size;

pub(crate) struct SharedDevice {
    gpu: Arc<Wgpu>,
    target: Target,
}

#[derive(Clone, Debug)]
pub(crate) enum Handle {
    Texture(wgpu::Texture),
    Buffer(wgpu::Buffer),
}

/// A resource of the app's that has been checked against a tensor.
pub(crate) struct Port {
    pub handle: Handle,
    /// How much of it is copied.
    pub words: usize,
    /// `None` for floats in the tensor's own order.
    pub picture: Option<(Pixels, Planes)>,
}

/// A run's inputs as they were when it was submitted, and the proof that began with their copies.
pub(crate) struct Snapshot {
    inputs: Vec<(wgpu::Buffer, Option<(Pixels, Planes)>)>,
    proof: Proof,
}

/// Where one of a plan's outputs goes.
pub(crate) struct Delivery {
    pub output: usize,
    pub port: Held<Port>,
    /// Paints flow, with this motion in full colour, or else the largest.
    pub wheel: Option<Option<f32>>,
}

/// The few numbers that come back to the host, to be checked before anything is delivered.
pub(crate) enum Watch {
    /// Of the first output, which is flow of this size.
    LargestMotion(Size),
    /// These outputs, which each have one value.
    #[cfg_attr(not(feature = "onnx"), expect(dead_code))]
    Outputs(Range<usize>),
}

impl Watch {
    fn words(&self) -> usize {
        if let Self::Outputs(outputs) = self { outputs.len() } else { 1 }
    }
}

impl SharedDevice {
    /// Also gives the engine that makes its plans.
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<(Self, Gpu)> {
        let (about, limits) = (device.adapter_info(), device.limits());
        let info = adapter::identify(&about, &limits).map_err(|error| {
            error.with_help("request the device with `anywarp::wgpu31::limits`; if that does not help, use a `Device::auto` beside it")
        })?;
        let mut target = quirks::target(&info, &limits);
        target.work_cap = quirks::shared_work_cap(&target);
        let turns = quirks::turns(&info);
        gate::admit(turns);
        let link =
            Link { device: device.clone(), queue: queue.clone(), blocks: false, is_shared: true, turns };
        let gpu = Wgpu::on(link, None);
        Ok((Self { gpu: gpu.clone(), target }, Gpu::of(info, target, Box::new(gpu))))
    }

    /// Takes an output, if it can be written.
    pub fn hold(&self, port: Port) -> Result<Held<Port>> {
        self.check_size(&port).map(|()| self.gpu.link.turns.hold(port))
    }

    /// Compiles what the usual formats need, so that the first run does not have to.
    pub fn warm_up(&self) -> Result<()> {
        self.step(|| {
            pixels::usual()
                .iter()
                .try_for_each(|program| self.gpu.pipelines.get(&self.gpu.link.device, program).map(drop))
        })
    }

    fn step<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.gpu.link.turns.take(|| guarded(&self.gpu.link.device, work))
    }

    /// A step that copies `what`. If that is refused by a device that still takes work, the app's resource is at fault.
    fn copying<T>(&self, what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let link = &self.gpu.link;
        let blame = |error| match self.step(|| link.send(None)) {
            Ok(()) => Error::invalid(format!("{what} cannot be copied: {}", one_line(error)))
                .with_help("it must belong to this device, and be neither mapped nor destroyed"),
            Err(lost) => lost,
        };
        link.turns.take(|| guarded_or(&link.device, work, blame))
    }

    fn check_size(&self, port: &Port) -> Result<()> {
        match port.words <= self.target.buffer_words {
            true => Ok(()),
            false => Err(Error::unsupported("a picture is larger than this device's buffers can be")
                .with_help("request the device with `anywarp::wgpu31::limits`")),
        }
    }

    /// Queues a copy of each input, and does not wait.
    pub fn snapshot(&self, inputs: &[Port], watch: &Watch) -> Result<Held<Snapshot>> {
        let link = &self.gpu.link;
        // Callbacks that are due would otherwise be called by the submission, under our error scopes.
        link.poll(false)?;
        self.copying("an input", || {
            let mut proof = Proof::new(&self.gpu, watch.words())?;
            proof.start()?;
            let encoder = proof.copies();
            let copy = |port: &Port| {
                self.check_size(port)?;
                let buffer = link.buffer(port.words, STORAGE);
                match &port.handle {
                    Handle::Buffer(from) => {
                        encoder.copy_buffer_to_buffer(from, 0, &buffer, 0, bytes(port.words))
                    }
                    Handle::Texture(from) => {
                        encoder.copy_texture_to_buffer(
                            from.as_image_copy(),
                            port.rows_in(&buffer),
                            one_layer(from),
                        );
                    }
                }
                Ok((buffer, port.picture))
            };
            let inputs = inputs.iter().map(copy).collect::<Result<_>>()?;
            proof.send(|| Ok(()))?;
            Ok(link.turns.hold(Snapshot { inputs, proof }))
        })
    }

    /// Blocks. `permit` is asked before each submission, and `accept` before the only one that writes to the app's resources.
    pub fn run(
        &self,
        plan: &dyn Plan,
        (Snapshot { inputs, proof }, outputs): (&mut Snapshot, &[Delivery]),
        watch: &Watch,
        accept: impl FnOnce(&[f32]) -> Result<()>,
        permit: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let plan = (plan as &dyn Any).downcast_ref::<Held<GpuPlan>>().expect("this device made it");
        let (link, _alone) = (&self.gpu.link, plan.begin());
        // The next submission is encoded while one runs, but not queued: the app's own work can then go between.
        // Waits are outside the error scopes, since they call the app's callbacks.
        let wait =
            |running: Option<Receiver<()>>| running.map_or_else(|| link.poll(false), |done| link.wait(&done));
        let mut running = None;
        self.step(|| {
            inputs
                .iter()
                .zip(&plan.inputs)
                .try_for_each(|((buffer, picture), to)| self.unpack(proof, plan, buffer, *picture, to))
        })?;
        for (index, commands) in plan.submissions().enumerate() {
            if index > 0 {
                wait(running.take())?;
            }
            self.step(|| {
                if index > 0 {
                    proof.send(&permit)?;
                    running = Some(link.when_done());
                }
                proof.encode(commands, None);
                Ok(())
            })?;
        }
        wait(running)?;
        let mapping = self.step(|| {
            let largest;
            let words: Vec<Word<'_>> = match watch {
                Watch::LargestMotion(size) => {
                    largest = link.buffer(1, STORAGE);
                    proof.copies().clear_buffer(&largest, 0, None);
                    self.encode(proof, plan, &largest, |to| {
                        pixels::largest(&plan.outputs[0], *size, to, &self.target)
                    })?;
                    vec![(&largest, 0)]
                }
                Watch::Outputs(outputs) => plan.outputs[outputs.clone()]
                    .iter()
                    .map(|slice| (&plan.buffers[slice.buffer], slice.words.start))
                    .collect(),
            };
            proof.send_home(&words, [], &permit)
        })?;
        let seen: Vec<f32> = bytemuck::cast_vec(proof.arrival(mapping, watch.words())?);
        accept(&seen)?;
        let largest = seen.first().copied().unwrap_or(0.0).max(f32::MIN_POSITIVE);
        let mapping = self.copying("an output", || {
            proof.start()?;
            outputs.iter().try_for_each(|delivery| self.pack(proof, plan, delivery, largest))?;
            proof.send_home(&[], [], &permit)
        })?;
        proof.arrival(mapping, 0).map(drop)
    }

    /// `steps` gets the number by which its slices know `buffer`, beside the plan's.
    fn encode(
        &self,
        proof: &mut Proof,
        plan: &GpuPlan,
        buffer: &wgpu::Buffer,
        steps: impl FnOnce(usize) -> Result<Vec<Step>>,
    ) -> Result<()> {
        let buffers = [&plan.buffers[..], std::slice::from_ref(buffer)].concat();
        let commands = bind::bind(&self.gpu, proof, &buffers, steps(plan.buffers.len())?.iter())?;
        proof.encode(&commands, None);
        Ok(())
    }

    fn unpack(
        &self,
        proof: &mut Proof,
        plan: &GpuPlan,
        from: &wgpu::Buffer,
        picture: Option<(Pixels, Planes)>,
        to: &Slice,
    ) -> Result<()> {
        self.encode(proof, plan, from, |buffer| match picture {
            Some((pixels, planes)) => pixels.unpack(buffer, to, planes, &self.target),
            None => Ok(vec![Step::Copy { from: Slice { buffer, words: 0..to.words.len() }, to: to.clone() }]),
        })
    }

    fn pack(
        &self,
        proof: &mut Proof,
        plan: &GpuPlan,
        Delivery { output, port, wheel }: &Delivery,
        largest: f32,
    ) -> Result<()> {
        let from = &plan.outputs[*output];
        let (mut source, mut start) = (plan.buffers[from.buffer].clone(), bytes(from.words.start));
        if let Some((pixels, planes)) = port.picture {
            (source, start) = (self.gpu.link.buffer(port.words, STORAGE), 0);
            let wheel = wheel.map(|full| full.unwrap_or(largest));
            self.encode(proof, plan, &source, |to| pixels.pack(from, to, planes, wheel, &self.target))?;
        }
        let encoder = proof.copies();
        match &port.handle {
            Handle::Buffer(to) => encoder.copy_buffer_to_buffer(&source, start, to, 0, bytes(port.words)),
            Handle::Texture(to) => {
                encoder.copy_buffer_to_texture(port.rows_in(&source), to.as_image_copy(), one_layer(to))
            }
        }
        Ok(())
    }
}

impl Port {
    fn rows_in<'a>(&self, buffer: &'a wgpu::Buffer) -> wgpu::TexelCopyBufferInfo<'a> {
        let bytes_per_row = self.picture.map(|(pixels, _)| pixels.stride as u32);
        wgpu::TexelCopyBufferInfo {
            buffer,
            layout: wgpu::TexelCopyBufferLayout { offset: 0, bytes_per_row, rows_per_image: None },
        }
    }
}

fn one_layer(texture: &wgpu::Texture) -> wgpu::Extent3d {
    wgpu::Extent3d { depth_or_array_layers: 1, ..texture.size() }
}
