//! Submits to a device, and waits for it.
//!
//! `Device::poll` panics when the device is lost meanwhile. `Instance::poll_all` does not, but it can block only
//! without a timeout, so it is called again and again instead.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use super::guard::failed;
use crate::backend::gpu::{PATIENCE, patiently};
use crate::error::Result;

/// When a wait first asks whether the device is lost, since nothing would then arrive. It asks ever more rarely.
const PROBE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Link {
    pub instance: wgpu::Instance,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// Nothing loses a software driver, and it needs the core that polling would take.
    pub is_software: bool,
}

impl Link {
    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default())
    }

    pub fn send(&self, encoder: Option<wgpu::CommandEncoder>) -> Result<()> {
        let index = self.queue.submit(encoder.map(wgpu::CommandEncoder::finish));
        index.map(drop).ok_or_else(|| failed("the driver takes no more work"))
    }

    /// Gets a message when all that has been sent so far is done.
    pub fn when_done(&self) -> Receiver<()> {
        let (sender, done) = mpsc::channel();
        // The receiver is gone only if the run has already failed.
        self.queue.on_submitted_work_done(move || sender.send(()).unwrap_or_default());
        done
    }

    /// Sends, and waits until it is done.
    pub fn finish(&self, encoder: Option<wgpu::CommandEncoder>) -> Result<()> {
        self.send(encoder).and_then(|()| self.wait(&self.when_done()))
    }

    /// Maps each buffer once the work that uses it is done. A lost device is noticed here at the latest.
    pub fn map<'a>(
        &self,
        buffers: impl IntoIterator<Item = (&'a wgpu::Buffer, wgpu::MapMode)>,
    ) -> Result<()> {
        let (sender, mapped) = mpsc::channel();
        let ask = |(buffer, mode): (&wgpu::Buffer, _)| {
            let sender = sender.clone();
            buffer.map_async(mode, .., move |result| drop(sender.send(result)));
        };
        let count = buffers.into_iter().map(ask).count();
        drop(sender);
        (0..count).try_for_each(|_| self.wait(&mapped)?.map_err(failed))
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
            if self.is_software {
                self.device
                    .poll(wgpu::PollType::Wait { submission_index: None, timeout: Some(PATIENCE) })
                    .map_err(failed)?;
            } else if start.elapsed() < probe {
                self.instance.poll_all(false);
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
