//! Queues work on a card, and waits for it without ever blocking in the driver, where a hung card would hold a
//! thread for good.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUresult, CUstream, CUstream_flags};

use super::api::{Api, call};
use super::context::{Context, Function, Owned, Span};
use crate::backend::gpu::patiently;
use crate::backend::make_room;
use crate::base::error::{Error, Result};

/// A launch blocks while the driver's queue, of about a thousand commands, is full. Twice this many are queued.
const BATCH: usize = 256;

pub(super) struct Stream {
    raw: Owned<CUstream>,
    /// The end of the last batch, and the two ends of what is timed.
    events: [Owned<CUevent>; 3],
}

/// A stream while its context is current. What it is lent stays borrowed until the card has finished.
pub(super) struct Queue<'a> {
    stream: &'a Stream,
    api: &'static Api,
    raw: CUstream,
    commands: usize,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        // It neither waits for other libraries' work on the default stream, nor holds that up.
        let (api, flags) = (context.api, CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: it writes one handle, which `cuStreamDestroy` frees.
        let raw = unsafe {
            context.own(null_mut(), |raw| call!(api, cuStreamCreate(raw, flags)), api.cuStreamDestroy_v2)
        }?;
        // SAFETY: it writes one handle, which `cuEventDestroy` frees.
        let event = || unsafe {
            context.own(null_mut(), |raw| call!(api, cuEventCreate(raw, 0)), api.cuEventDestroy_v2)
        };
        Ok(Self { raw, events: [event()?, event()?, event()?] })
    }

    /// Lets `fill` queue work, and waits for all of it, also if `fill` fails. Gives the card's own time for it.
    pub fn run<'a>(&'a self, fill: impl FnOnce(&mut Queue<'a>) -> Result<()>) -> Result<Duration> {
        let (context, [_, start, end]) = (&self.raw.context, &self.events);
        let _current = context.enter()?;
        let mut queue = Queue { stream: self, api: context.api, raw: self.raw.raw.0, commands: 0 };
        queue.mark(start)?;
        let filled = fill(&mut queue);
        filled.and(queue.mark(end).and_then(|()| queue.wait(end)))?;
        let mut milliseconds = 0.0;
        // SAFETY: it writes one number, and both events are alive.
        unsafe { call!(context.api, cuEventElapsedTime(&raw mut milliseconds, start.raw.0, end.raw.0)) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }

    /// Replaces the content of `output`. The card is idle between runs, so this takes no longer than the copy.
    pub fn download(&self, from: Span, output: &mut Vec<f32>) -> Result<()> {
        make_room(output, from.words)?;
        let to: *mut c_void = output.as_mut_ptr().cast();
        // SAFETY: `output` has room for the span. It is ordinary memory, so the copy ends before the call does.
        self.run(|queue| unsafe {
            call!(queue.api, cuMemcpyDtoHAsync_v2(to, from.address, 4 * from.words, queue.raw))
        })?;
        // SAFETY: the copy has written that many words, and any bits are an `f32`.
        unsafe { output.set_len(from.words) };
        Ok(())
    }
}

impl<'a> Queue<'a> {
    pub fn upload(&mut self, values: &'a [f32], to: Span) -> Result<()> {
        if values.len() != to.words {
            return Err(Error::device(format!("{} values were given for {}", values.len(), to.words)));
        }
        self.pace()?;
        // SAFETY: it reads all of `values`, which stay borrowed until `run` has waited for it.
        unsafe {
            call!(self.api, cuMemcpyHtoDAsync_v2(to.address, values.as_ptr().cast(), 4 * to.words, self.raw))
        }
    }

    pub fn copy(&mut self, from: Span, to: Span) -> Result<()> {
        self.pace()?;
        // SAFETY: it touches only the card's memory, within both spans.
        unsafe {
            call!(
                self.api,
                cuMemcpyDtoDAsync_v2(to.address, from.address, 4 * from.words.min(to.words), self.raw)
            )
        }
    }

    pub fn fill(&mut self, span: Span, bits: u32) -> Result<()> {
        self.pace()?;
        // SAFETY: it touches only the card's memory, within the span.
        unsafe { call!(self.api, cuMemsetD32Async(span.address, bits, span.words, self.raw)) }
    }

    /// # Safety
    ///
    /// `arguments` must be from the function's own [`Kernel::arguments`](super::ptx::Kernel::arguments), for spans
    /// whose memory outlives the run.
    pub unsafe fn launch(&mut self, function: &Function, [x, y]: [u32; 2], arguments: &[u32]) -> Result<()> {
        self.pace()?;
        let mut block = [arguments.as_ptr().cast_mut().cast::<c_void>()];
        let (raw, threads, block) = (function.raw.0, function.kernel.threads, block.as_mut_ptr());
        // SAFETY: the driver copies the kernel's one parameter, whose size `arguments` has, and writes nothing.
        // The kernel clamps each index to its span.
        unsafe {
            call!(self.api, cuLaunchKernel(raw, x, y, 1, threads, 1, 1, 0, self.raw, block, null_mut()))
        }
    }

    fn pace(&mut self) -> Result<()> {
        self.commands += 1;
        if self.commands < BATCH { Ok(()) } else { self.end_batch() }
    }

    /// Keeps one batch queued behind the one that runs. Windows gathers commands until it is asked about them, and
    /// its watchdog times them together.
    pub fn end_batch(&mut self) -> Result<()> {
        let [batch, ..] = &self.stream.events;
        self.commands = 0;
        self.wait(batch)?;
        crate::base::interrupt::check()?;
        self.mark(batch)?;
        self.is_reached(batch).map(drop)
    }

    fn mark(&self, event: &Owned<CUevent>) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { call!(self.api, cuEventRecord(event.raw.0, self.raw)) }
    }

    /// A kernel that failed is noticed here at the latest.
    fn is_reached(&self, event: &Owned<CUevent>) -> Result<bool> {
        event.context.is_answering()?;
        // SAFETY: the event is alive.
        match unsafe { (self.api.cuEventQuery)(event.raw.0) } {
            status if status == CUresult::CUDA_ERROR_NOT_READY as u32 => Ok(false),
            status => self.api.check("cuEventQuery", status).map(|()| true),
        }
    }

    fn wait(&self, event: &Owned<CUevent>) -> Result<()> {
        patiently(|| Ok(self.is_reached(event)?.then_some(())))?.ok_or_else(|| event.context.abandon())
    }
}
