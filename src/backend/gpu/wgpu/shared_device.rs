//! An app's own device, and copies of its resources for the runs that wait their turn.

use std::sync::Arc;

use super::link::Link;
use super::port::{Picture, Port};
use super::proof::{Mapping, Proof};
use super::turns::Held;
use super::{Wgpu, adapter, features, gate, quirks};
use crate::backend::Input;
use crate::backend::gpu::Gpu;
use crate::backend::gpu::kernels::pixels;
use crate::backend::gpu::target::Target;
use crate::base::error::{Error, Result};

pub(crate) struct SharedDevice {
    gpu: Arc<Wgpu>,
    target: Target,
}

/// A run's inputs as they were when it was submitted.
pub(crate) struct Snapshot {
    copies: Vec<(wgpu::Buffer, Option<Picture>)>,
    proof: Proof,
    mapping: Mapping,
}

impl SharedDevice {
    /// Also gives the engine that makes its plans.
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<(Self, Gpu)> {
        let (about, limits) = (device.adapter_info(), device.limits());
        let info = adapter::identify(&about, &limits).map_err(|error| {
            error.with_help("request the device with `anywarp::wgpu31::limits`; if that does not help, use a `Device::auto` beside it")
        })?;
        let mut target = quirks::target(&info, &limits, features::plain(device.features(), &limits));
        target.work_cap = quirks::shared_work_cap(&target);
        let turns = quirks::turns(&info);
        gate::admit(turns);
        let link =
            Link { device: device.clone(), queue: queue.clone(), blocks: false, is_shared: true, turns };
        let gpu = Wgpu::on(link, None);
        Ok((Self { gpu: gpu.clone(), target }, Gpu::of(info, target, Box::new(gpu))))
    }

    /// Keeps something that has the app's resources in it, for another thread to drop.
    pub fn hold<T>(&self, value: T) -> Held<T> {
        self.gpu.link.turns.hold(value)
    }

    /// Compiles what the usual formats need, so that the first run does not have to.
    pub fn warm_up(&self) -> Result<()> {
        self.gpu.link.step(|| self.gpu.compile(&pixels::usual()))
    }

    pub fn check_size(&self, port: &Port) -> Result<()> {
        match port.words <= self.target.buffer_words {
            true => Ok(()),
            false => Err(Error::unsupported("a picture is larger than this device's buffers can be")
                .with_help("request the device with `anywarp::wgpu31::limits`")),
        }
    }

    /// Queues a copy of each input, and does not wait.
    pub fn snapshot(&self, inputs: &[Port]) -> Result<Held<Snapshot>> {
        let link = &self.gpu.link;
        inputs.iter().try_for_each(|port| self.check_size(port))?;
        // Callbacks that are due would otherwise be called by the submission, under our error scopes.
        link.poll(false)?;
        link.copying("an input", || {
            let mut proof = Proof::new(&self.gpu, 0)?;
            proof.start()?;
            let copies = inputs.iter().map(|port| (port.copy(link, proof.copies()), port.picture)).collect();
            let mapping = proof.send_home(&[], [], || Ok(()))?;
            Ok(self.hold(Snapshot { copies, proof, mapping }))
        })
    }
}

impl Snapshot {
    pub fn inputs(&self) -> Vec<Input<'_>> {
        self.copies.iter().map(|(buffer, picture)| Input::Wgpu(buffer, *picture)).collect()
    }

    /// Waits for the proof that the copies were made. It can be had once.
    pub fn confirm(&self) -> Result<()> {
        self.proof.arrival(&self.mapping, 0).map(drop)
    }
}
