//! Runs plans on an app's device, from its textures and buffers to others of them.
//!
//! The app's resources are only ever copied, to and from buffers of ours. One pair of kernels therefore serves all
//! formats, no format needs to be fit for storage, and sRGB levels are not converted.

use std::any::Any;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver};

use wgpu::BufferUsages as Usage;

use super::commands::{self, encode};
use super::guard::{failed, guarded, guarded_or, never_done, one_line};
use super::link::{Link, STORAGE, bytes};
use super::plan::GpuPlan;
use super::turns::Held;
use super::{Wgpu, adapter, gate, quirks};
use crate::backend::Plan;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};
use crate::io::Size;
use crate::kernels::pixels::{self, Pixels, Planes};
use crate::kernels::target::Target;
use crate::kernels::{Slice, Step};

pub(crate) struct Guest {
    gpu: Wgpu,
    target: Target,
    receipts: AtomicU32,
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

/// An input as it was when its run was submitted.
pub(crate) struct Snapshot {
    buffer: Held<wgpu::Buffer>,
    picture: Option<(Pixels, Planes)>,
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

impl Guest {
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
        let engine = Gpu::of(info, target, Box::new(Wgpu::on(link.clone())));
        Ok((Self { gpu: Wgpu::on(link), target, receipts: AtomicU32::new(0) }, engine))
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
    pub fn snapshot(&self, inputs: &[Port]) -> Result<Vec<Snapshot>> {
        let link = &self.gpu.link;
        // Callbacks that are due would otherwise be called by the submission, under our error scopes.
        link.poll(false)?;
        self.copying("an input", || {
            let mut encoder = link.encoder();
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
                Ok(Snapshot { buffer: link.turns.hold(buffer), picture: port.picture })
            };
            let snapshots = inputs.iter().map(copy).collect::<Result<_>>()?;
            link.send(Some(encoder)).map(|()| snapshots)
        })
    }

    /// Blocks. `permit` is asked before each submission, and `accept` before the only one that writes to the app's resources.
    pub fn run(
        &self,
        plan: &dyn Plan,
        (inputs, outputs): (&[Snapshot], &[Delivery]),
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
        let (mut encoder, mut running) = (self.step(|| self.unpack(plan, inputs))?, None);
        for (index, commands) in plan.submissions().enumerate() {
            if index > 0 {
                wait(running.take())?;
            }
            encoder = self.step(|| {
                if index > 0 {
                    link.send_if(Some(std::mem::replace(&mut encoder, link.encoder())), &permit)?;
                    running = Some(link.when_done());
                }
                encode(&mut encoder, commands, None);
                Ok(encoder)
            })?;
        }
        let (status, count) = self.step(|| self.watch(plan, watch, &mut encoder))?;
        wait(running)?;
        let seen = self.step(|| self.finish(encoder, Some((status, count)), &permit))?.wait(link)?;
        accept(&seen)?;
        let largest = seen.first().copied().unwrap_or(0.0).max(f32::MIN_POSITIVE);
        let delivered =
            self.copying("an output", || self.finish(self.pack(plan, outputs, largest)?, None, &permit));
        delivered?.wait(link).map(drop)
    }

    /// `steps` gets the number by which its slices know `buffer`, beside the plan's.
    fn encode(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        plan: &GpuPlan,
        buffer: &wgpu::Buffer,
        steps: impl FnOnce(usize) -> Result<Vec<Step>>,
    ) -> Result<()> {
        let buffers = [&plan.buffers[..], std::slice::from_ref(buffer)].concat();
        let commands = commands::bind(&self.gpu, &buffers, steps(plan.buffers.len())?.iter())?;
        encode(encoder, &commands, None);
        Ok(())
    }

    fn unpack(&self, plan: &GpuPlan, inputs: &[Snapshot]) -> Result<wgpu::CommandEncoder> {
        let mut encoder = self.gpu.link.encoder();
        for (input, to) in inputs.iter().zip(&plan.inputs) {
            self.encode(&mut encoder, plan, &input.buffer, |buffer| match input.picture {
                Some((pixels, planes)) => pixels.unpack(buffer, to, planes, &self.target),
                None => {
                    Ok(vec![Step::Copy { from: Slice { buffer, words: 0..to.words.len() }, to: to.clone() }])
                }
            })?;
        }
        Ok(encoder)
    }

    /// A buffer that will hold the watched values, and their number.
    fn watch(
        &self,
        plan: &GpuPlan,
        watch: &Watch,
        encoder: &mut wgpu::CommandEncoder,
    ) -> Result<(wgpu::Buffer, usize)> {
        let count = if let Watch::Outputs(outputs) = watch { outputs.len() } else { 1 };
        let status = self.gpu.link.buffer(count, STORAGE);
        self.encode(encoder, plan, &status, |buffer| match watch {
            Watch::LargestMotion(size) => pixels::largest(&plan.outputs[0], *size, buffer, &self.target),
            Watch::Outputs(outputs) => {
                let copy = |(at, from): (usize, &Slice)| Step::Copy {
                    from: from.clone(),
                    to: Slice { buffer, words: at..at + 1 },
                };
                Ok(plan.outputs[outputs.clone()].iter().enumerate().map(copy).collect())
            }
        })?;
        Ok((status, count))
    }

    fn pack(&self, plan: &GpuPlan, outputs: &[Delivery], largest: f32) -> Result<wgpu::CommandEncoder> {
        let mut encoder = self.gpu.link.encoder();
        for Delivery { output, port, wheel } in outputs {
            let from = &plan.outputs[*output];
            let (mut source, mut start) = (plan.buffers[from.buffer].clone(), bytes(from.words.start));
            if let Some((pixels, planes)) = port.picture {
                (source, start) = (self.gpu.link.buffer(port.words, STORAGE), 0);
                let wheel = wheel.map(|full| full.unwrap_or(largest));
                self.encode(&mut encoder, plan, &source, |to| {
                    pixels.pack(from, to, planes, wheel, &self.target)
                })?;
            }
            match &port.handle {
                Handle::Buffer(to) => encoder.copy_buffer_to_buffer(&source, start, to, 0, bytes(port.words)),
                Handle::Texture(to) => {
                    encoder.copy_buffer_to_texture(port.rows_in(&source), to.as_image_copy(), one_layer(to))
                }
            }
        }
        Ok(encoder)
    }

    /// Submits, and asks for the first words of `status`.
    fn finish(
        &self,
        mut encoder: wgpu::CommandEncoder,
        status: Option<(wgpu::Buffer, usize)>,
        permit: impl FnOnce() -> Result<()>,
    ) -> Result<Receipt> {
        // The high bit tells it from what a new buffer holds.
        let number = (self.receipts.fetch_add(1, Ordering::Relaxed) | 1 << 31).to_ne_bytes();
        let (link, count) = (&self.gpu.link, status.as_ref().map_or(0, |&(_, count)| count));
        let issued = link.buffer(1, Usage::MAP_WRITE | Usage::COPY_SRC);
        let returned = link.buffer(1 + count, Usage::MAP_READ | Usage::COPY_DST);
        issued.get_mapped_range_mut(..4).map_err(failed)?.copy_from_slice(&number);
        issued.unmap();
        if let Some((status, 1..)) = status {
            encoder.copy_buffer_to_buffer(&status, 0, &returned, 4, bytes(count));
        }
        encoder.copy_buffer_to_buffer(&issued, 0, &returned, 0, 4);
        link.send_if(Some(encoder), permit)?;
        let (sender, mapped) = mpsc::channel();
        returned.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
        Ok(Receipt { number, count, returned: link.turns.hold(returned), mapped })
    }
}

/// A number that makes the round trip behind some work, and so proves that it was done, with `count` values.
struct Receipt {
    number: [u8; 4],
    count: usize,
    returned: Held<wgpu::Buffer>,
    mapped: Receiver<std::result::Result<(), wgpu::BufferAsyncError>>,
}

impl Receipt {
    fn wait(self, link: &Link) -> Result<Vec<f32>> {
        link.wait(&self.mapped)?.map_err(failed)?;
        let view = self.returned.get_mapped_range(..bytes(1 + self.count)).map_err(failed)?;
        if view[..4] == self.number {
            Ok(bytemuck::pod_collect_to_vec(&view[4..]))
        } else {
            Err(never_done())
        }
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
