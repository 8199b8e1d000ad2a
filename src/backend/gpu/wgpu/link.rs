//! Submits to a device, and waits for it.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use wgpu::BufferUsages as Usage;

use super::gate;
use super::guard::{failed, guarded, guarded_or, one_line};
use super::turns::Turns;
use crate::backend::gpu::{PATIENCE, patiently};
use crate::base::error::{Error, Result};

pub(super) const STORAGE: Usage = Usage::STORAGE.union(Usage::COPY_SRC).union(Usage::COPY_DST);

/// When a wait first asks whether the device is lost, since nothing would then arrive. It asks ever more rarely.
const PROBE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Link {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// Whether a wait may block in the driver. That suits a software driver of our own: nothing loses it, and it needs
    /// the core that polling would take.
    pub blocks: bool,
    /// Whether it is an app's, whose submissions go through the [gate].
    pub is_shared: bool,
    pub turns: Turns,
}

pub(super) fn bytes(words: usize) -> u64 {
    4 * words as u64
}

impl Link {
    pub fn refuse_if_pausing(&self) -> Result<()> {
        if self.is_shared { gate::refuse_if_pausing() } else { Ok(()) }
    }

    /// Makes calls to wgpu in this thread's turn, and under error scopes.
    pub fn step<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.turns.take(|| guarded(&self.device, work))
    }

    /// A step that copies `what`, which is an app's. If a device that still takes work refuses, the app is at fault.
    pub fn copying<T>(&self, what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let blame = |error| match self.step(|| self.send(None)) {
            Ok(()) => Error::invalid(format!("{what} cannot be copied: {}", one_line(error)))
                .with_help("it must belong to this device, and be neither mapped nor destroyed"),
            Err(lost) => lost,
        };
        self.turns.take(|| guarded_or(&self.device, work, blame))
    }

    /// One that the host writes starts out mapped.
    pub fn buffer(&self, words: usize, usage: Usage) -> wgpu::Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("anywarp"),
            size: bytes(words.max(4)),
            usage,
            mapped_at_creation: usage.contains(Usage::MAP_WRITE),
        })
    }

    /// Waits until it is mapped, which is at once if no work uses it.
    pub fn map(&self, buffer: &wgpu::Buffer, mode: wgpu::MapMode) -> Result<()> {
        let (sender, mapped) = mpsc::channel();
        buffer.map_async(mode, .., move |result| drop(sender.send(result)));
        self.wait(&mapped)?.map_err(failed)
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor { label: Some("anywarp") })
    }

    pub fn send(&self, encoder: Option<wgpu::CommandEncoder>) -> Result<()> {
        self.send_if(encoder, || Ok(()))
    }

    /// Asks `permit` once any pause is over.
    pub fn send_if(
        &self,
        encoder: Option<wgpu::CommandEncoder>,
        permit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let commands = encoder.map(wgpu::CommandEncoder::finish);
        let submit = || {
            permit()?;
            self.queue.submit(commands).map(drop).ok_or_else(|| failed("the driver takes no more work"))
        };
        self.turns.take(|| if self.is_shared { gate::pass(submit) } else { submit() })
    }

    /// `Device::poll` would panic if the device were lost meanwhile.
    pub fn poll(&self, block: bool) -> Result<()> {
        let core = self.device.as_core().ok_or_else(|| failed("it is not one of wgpu's own devices"))?;
        let wait = wgpu::wgt::PollType::Wait { submission_index: None, timeout: Some(PATIENCE) };
        self.turns.take(|| {
            core.poll(if block { wait } else { wgpu::wgt::PollType::Poll }).map(drop).map_err(failed)
        })
    }

    /// Gets a message when all that has been sent so far is done.
    pub fn when_done(&self) -> Receiver<()> {
        let (sender, done) = mpsc::channel();
        // The receiver is gone only if the run has already failed.
        self.queue.on_submitted_work_done(move || sender.send(()).unwrap_or_default());
        done
    }

    /// For a message from one of wgpu's callbacks.
    pub fn wait<T>(&self, messages: &Receiver<T>) -> Result<T> {
        let (start, mut probe) = (Instant::now(), PROBE);
        let look = || match messages.try_recv() {
            Err(TryRecvError::Disconnected) => Err(failed("the driver dropped its work")),
            message => Ok(message.ok()),
        };
        let message = patiently(|| {
            if let Some(message) = look()? {
                return Ok(Some(message));
            }
            if self.blocks || start.elapsed() < probe {
                self.poll(self.blocks)?;
            } else {
                probe *= 2;
                self.send(None)?;
            }
            look()
        });
        message?.ok_or_else(|| {
            // Dropping the queue would wait for it, without a timeout.
            std::mem::forget(self.clone());
            failed("it has stopped answering")
        })
    }
}
