//! Queues work on a card, and waits for it without ever blocking in the driver, where a hung card would hold a
//! thread for good.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags};

use super::api::{Api, call};
use super::context::{Context, Current, Function, Owned, Span};
use super::replay::Replay;
use crate::backend::gpu::patiently;
use crate::backend::make_room;
use crate::base::error::{Error, Result};

/// A launch blocks while the driver's queue, of about a thousand commands, is full. Twice this many are queued.
const BATCH: usize = 256;

/// Another library's stream.
#[derive(Clone, Copy, PartialEq)]
pub struct StreamHandle(usize);

/// A point in a stream's work.
pub struct Event(Owned<CUevent>);

/// The work on one set of buffers, which stays in order whichever stream it is queued on.
pub(super) struct Stream {
    own: Owned<CUstream>,
    /// The end of the last batch, and the two ends of what is timed.
    events: [Event; 3],
    /// The end of what was last queued on another library's stream.
    borrowed: Event,
}

/// A stream while its context is current.
pub(super) struct Queue<'a> {
    stream: &'a Stream,
    api: &'static Api,
    raw: CUstream,
    is_borrowed: bool,
    commands: usize,
    _current: Current<'a>,
}

impl StreamHandle {
    /// `CU_STREAM_PER_THREAD`, which is another stream on each thread.
    pub(super) const PER_THREAD: Self = Self(2);

    /// # Safety
    ///
    /// It must be a stream of the primary context of the card that it is used with, and outlive that use; or 1 or 2, the
    /// default streams.
    pub unsafe fn new(handle: usize) -> Self {
        Self(handle)
    }

    /// A CUDA graph would go on using the addresses of a plan that has been dropped.
    fn refuse_capture(self, api: &Api) -> Result<()> {
        let (Some(ask), mut status) = (api.cuStreamIsCapturing, 0) else { return Ok(()) };
        // SAFETY: it writes one integer.
        api.check("cuStreamIsCapturing", unsafe { ask(self.raw(), &raw mut status) })?;
        match status {
            0 => Ok(()),
            _ => Err(Error::invalid("a CUDA graph cannot capture anywarp's kernels").with_help(
                "call it outside the capture; with torch.compile, use a mode without CUDA graphs",
            )),
        }
    }

    fn raw(self) -> CUstream {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

impl Event {
    fn new(context: &Arc<Context>, flags: CUevent_flags) -> Result<Self> {
        let api = context.api;
        // SAFETY: it writes one handle, which `cuEventDestroy` frees.
        unsafe {
            context.own(null_mut(), |raw| call!(api, cuEventCreate(raw, flags as u32)), api.cuEventDestroy_v2)
        }
        .map(Self)
    }

    /// The end of what has been queued on `stream` so far.
    pub(super) fn after(context: &Arc<Context>, stream: StreamHandle) -> Result<Self> {
        let (event, _current) =
            (Self::new(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)?, context.enter()?);
        stream.refuse_capture(context.api)?;
        event.record(stream.raw()).map(|()| event)
    }

    /// It does not wait. A kernel that failed is noticed here at the latest.
    pub fn is_reached(&self) -> Result<bool> {
        let (api, _current) = (self.0.context.api, self.0.context.enter()?);
        // SAFETY: the event is alive.
        match unsafe { (api.cuEventQuery)(self.0.raw.0) } {
            status if status == CUresult::CUDA_ERROR_NOT_READY as u32 => Ok(false),
            status => api.check("cuEventQuery", status).map(|()| true),
        }
    }

    /// Has what is queued on `stream` from now on wait for it. The host does not wait.
    pub fn hold_up(&self, stream: StreamHandle) -> Result<()> {
        let _current = self.0.context.enter()?;
        // SAFETY: both are alive.
        unsafe { call!(self.0.context.api, cuStreamWaitEvent(stream.raw(), self.0.raw.0, 0)) }
    }

    fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { call!(self.0.context.api, cuEventRecord(self.0.raw.0, stream)) }
    }

    /// With no limit, for an event behind a caller's own work, which may itself wait for other machines.
    fn outwait(&self) -> Result<()> {
        while patiently(|| Ok(self.is_reached()?.then_some(())))?.is_none() {}
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        patiently(|| Ok(self.is_reached()?.then_some(())))?.ok_or_else(|| self.0.context.abandon())
    }
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        // It neither waits for other libraries' work on the default stream, nor holds that up.
        let (api, flags) = (context.api, CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: it writes one handle, which `cuStreamDestroy` frees.
        let own = unsafe {
            context.own(null_mut(), |raw| call!(api, cuStreamCreate(raw, flags)), api.cuStreamDestroy_v2)
        }?;
        let event = || Event::new(context, CUevent_flags::CU_EVENT_DEFAULT);
        let borrowed = Event::new(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        Ok(Self { own, events: [event()?, event()?, event()?], borrowed })
    }

    /// Starts to queue on the `borrowed` stream, or else on its own.
    pub fn enter(&self, borrowed: Option<StreamHandle>) -> Result<Queue<'_>> {
        let (api, _current) = (self.own.context.api, self.own.context.enter()?);
        borrowed.map_or(Ok(()), |stream| stream.refuse_capture(api))?;
        let stream = borrowed.unwrap_or(StreamHandle(self.own.raw.0.expose_provenance()));
        self.borrowed.hold_up(stream)?;
        Ok(Queue {
            stream: self,
            api,
            raw: stream.raw(),
            is_borrowed: borrowed.is_some(),
            commands: 0,
            _current,
        })
    }
}

impl Drop for Stream {
    /// Its owner's memory is freed next.
    fn drop(&mut self) {
        drop(self.borrowed.outwait());
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        if self.is_borrowed {
            drop(self.stream.borrowed.record(self.raw));
        }
    }
}

impl<'a> Queue<'a> {
    /// Lets `fill` queue work, and waits for all of it, also if `fill` fails. Gives the card's own time for it.
    pub fn finish(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<Duration> {
        let [_, start, end] = &self.stream.events;
        start.record(self.raw)?;
        let (filled, is_borrowed) = (fill(self), self.is_borrowed);
        let wait = |()| if is_borrowed { start.outwait() } else { Ok(()) }.and_then(|()| end.wait());
        filled.and(end.record(self.raw).and_then(wait))?;
        let mut milliseconds = 0.0;
        // SAFETY: it writes one number, and both events are alive.
        unsafe { call!(self.api, cuEventElapsedTime(&raw mut milliseconds, start.0.raw.0, end.0.raw.0)) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }

    /// Replaces the content of `output`. It blocks in the driver, so it goes after a [`finish`](Self::finish).
    pub fn download(&mut self, from: Span, output: &mut Vec<u32>) -> Result<()> {
        make_room(output, from.words)?;
        let to: *mut c_void = output.as_mut_ptr().cast();
        // SAFETY: `output` has room for the span, and stays borrowed until the copy has been waited for.
        self.finish(|queue| unsafe {
            call!(queue.api, cuMemcpyDtoHAsync_v2(to, from.address, 4 * from.words, queue.raw))
        })?;
        // SAFETY: the copy has written that many words.
        unsafe { output.set_len(from.words) };
        Ok(())
    }

    /// It goes within a [`finish`](Self::finish).
    pub fn upload(&mut self, values: &'a [u32], to: Span) -> Result<()> {
        if values.len() != to.words {
            return Err(Error::device(format!("{} values were given for {}", values.len(), to.words)));
        }
        self.pace()?;
        // SAFETY: it reads all of `values`, which stay borrowed until `finish` has waited for it.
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

    /// As a batch of its own.
    pub fn replay(&mut self, replay: &Replay) -> Result<()> {
        // SAFETY: a queue holds its stream and its context.
        unsafe { replay.launch(self.raw) }?;
        self.end_batch()
    }

    fn pace(&mut self) -> Result<()> {
        self.commands += 1;
        if self.commands < BATCH { Ok(()) } else { self.end_batch() }
    }

    /// Keeps one batch queued behind the one that runs, unless the stream is another library's, whose host runs ahead
    /// on purpose. Windows gathers commands until it is asked about them, and its watchdog times them together.
    pub fn end_batch(&mut self) -> Result<()> {
        let [batch, ..] = &self.stream.events;
        self.commands = 0;
        if !self.is_borrowed {
            batch.wait()?;
        }
        crate::base::interrupt::check()?;
        batch.record(self.raw)?;
        batch.is_reached().map(drop)
    }
}
