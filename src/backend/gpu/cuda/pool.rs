//! Memory for results that stay on a card. Freeing waits for the whole card, so what is given back is used again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::api::call;
use super::context::{Context, Memory, Span};
use super::stream::{Event, Stream, StreamHandle};
use crate::base::error::Result;

/// Beyond either, the spare blocks are freed when a new one is needed.
const SPARE_BLOCKS: usize = 64;
const SPARE_WORDS: usize = 64 << 20;

/// A card's memory outside any plan, and transfers to and from it on other libraries' streams.
pub struct Pool {
    context: Arc<Context>,
    transfers: Mutex<Stream>,
    /// Each with the one stream that may still be using it, and so can safely have it next.
    spare: Mutex<Vec<(Option<StreamHandle>, Memory)>>,
}

/// A block of a [`Pool`]'s, which goes back when it is dropped. That calls no driver, so any thread may do it.
pub struct Buffer {
    pool: Arc<Pool>,
    memory: Option<Memory>,
    stream: StreamHandle,
    has_other_streams: AtomicBool,
}

impl Pool {
    pub(super) fn new(context: Arc<Context>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { transfers: Mutex::new(Stream::new(&context)?), context, spare: Mutex::default() }))
    }

    /// At least so many words, for use on `stream`. Their content is undefined.
    pub fn allocate(self: &Arc<Self>, words: usize, stream: StreamHandle) -> Result<Buffer> {
        // Up to an eighth more, so that results of nearly the same size share blocks.
        let step = (words / 16).checked_next_power_of_two().unwrap_or(1).max(128);
        let (words, mut spare) = (words.min(usize::MAX / 8).next_multiple_of(step), self.spare.lock());
        let found = spare.iter().rposition(|(user, memory)| *user == Some(stream) && memory.words == words);
        let found = found.map(|position| spare.swap_remove(position).1);
        let is_full = spare.len() > SPARE_BLOCKS
            || spare.iter().map(|(_, memory)| memory.words).sum::<usize>() > SPARE_WORDS;
        drop(spare);
        let memory = match found.or_else(|| if is_full { None } else { self.context.allocate(words).ok() }) {
            Some(memory) => memory,
            None => self.free_spare().and_then(|()| self.context.allocate(words))?,
        };
        let has_other_streams = AtomicBool::new(stream == StreamHandle::PER_THREAD);
        Ok(Buffer { pool: self.clone(), memory: Some(memory), stream, has_other_streams })
    }

    fn free_spare(&self) -> Result<()> {
        let (_current, _spare) = (self.context.enter()?, std::mem::take(&mut *self.spare.lock()));
        // SAFETY: it takes no pointer.
        unsafe { call!(self.context.api, cuCtxSynchronize()) }
    }

    /// The end of what has been queued on `stream` so far.
    pub fn mark(&self, stream: StreamHandle) -> Result<Event> {
        Event::after(&self.context, stream)
    }

    /// Queues that, and does not wait.
    pub fn clear(&self, span: Span, stream: StreamHandle) -> Result<()> {
        if span.words == 0 { Ok(()) } else { self.transfers.lock().enter(Some(stream))?.fill(span, 0) }
    }

    /// Waits for `stream`.
    pub fn upload(&self, words: &[u32], to: Span, stream: StreamHandle) -> Result<()> {
        if !words.is_empty() {
            let to = to.part(&(0..words.len()))?;
            self.transfers.lock().enter(Some(stream))?.finish(|queue| queue.upload(words, to))?;
        }
        Ok(())
    }

    /// Waits for `stream`.
    pub fn download(&self, from: Span, stream: StreamHandle) -> Result<Vec<u32>> {
        let (transfers, mut words) = (self.transfers.lock(), Vec::new());
        if from.words > 0 {
            let mut queue = transfers.enter(Some(stream))?;
            queue.finish(|_| Ok(())).and_then(|_| queue.download(from, &mut words))?;
        }
        Ok(words)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        drop(self.free_spare());
    }
}

impl Buffer {
    /// It starts at a multiple of 256 bytes.
    pub fn span(&self) -> Span {
        self.memory.as_ref().expect("it is there until it is dropped").span()
    }

    /// Notes that work on `stream`, or on one that is not known, may use it.
    pub fn lend(&self, stream: Option<StreamHandle>) {
        self.has_other_streams.fetch_or(stream != Some(self.stream), Ordering::Relaxed);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let user = (!*self.has_other_streams.get_mut()).then_some(self.stream);
        self.pool.spare.lock().extend(self.memory.take().map(|memory| (user, memory)));
    }
}
