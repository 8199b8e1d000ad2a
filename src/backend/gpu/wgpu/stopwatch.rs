//! Times compute passes by the GPU's own clock.

use std::sync::mpsc;
use std::time::Duration;

use wgpu::BufferUsages as Usage;

use super::guard::failed;
use super::link::Link;
use crate::base::error::Result;

/// Two timestamps.
const BYTES: u64 = 16;

pub(super) struct Stopwatch {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readable: wgpu::Buffer,
}

impl Stopwatch {
    /// `None` if the device has no timestamps.
    pub fn new(link: &Link) -> Option<Self> {
        let (device, buffer) = (&link.device, |usage| link.buffer(BYTES as usize / 4, usage));
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then(|| Self {
            queries: device.create_query_set(&descriptor),
            resolved: buffer(Usage::QUERY_RESOLVE | Usage::COPY_SRC),
            readable: buffer(Usage::MAP_READ | Usage::COPY_DST),
        })
    }

    /// What a pass writes if it is the first or the last of those that are timed.
    pub fn marks(&self, first: bool, last: bool) -> Option<wgpu::ComputePassTimestampWrites<'_>> {
        (first || last).then(|| wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: first.then_some(0),
            end_of_pass_write_index: last.then_some(1),
        })
    }

    /// The time between the marks of passes that have finished. `None` if the clock did not advance.
    pub fn read(&self, link: &Link) -> Result<Option<Duration>> {
        let mut encoder = link.encoder();
        encoder.resolve_query_set(&self.queries, 0..2, &self.resolved, 0);
        encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readable, 0, BYTES);
        link.send(Some(encoder))?;
        let (sender, mapped) = mpsc::channel();
        self.readable.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
        link.wait(&mapped)?.map_err(failed)?;
        let [start, end]: [u64; 2] =
            bytemuck::pod_read_unaligned(&self.readable.get_mapped_range(..).map_err(failed)?);
        self.readable.unmap();
        let nanoseconds = end.saturating_sub(start) as f64 * f64::from(link.queue.get_timestamp_period());
        Ok((nanoseconds >= 1.0).then(|| Duration::from_nanos(nanoseconds as u64)))
    }
}
