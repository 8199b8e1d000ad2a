//! A card's context, the objects in it, and its streams of work.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Instant;

use cudarc::driver::sys::CUresult::{self, *};
use parking_lot::Mutex;

use crate::execute::Launch;
use crate::parse::Kernel;
use crate::settings::SETTINGS;
use crate::{Outcome, memory, object};

/// The commands that a stream holds before a real driver would block.
const QUEUE: usize = 1024;
/// A self-check has fewer launches in a run.
const JOB: usize = 20;

pub static CARDS: LazyLock<Vec<Card>> = LazyLock::new(|| {
    let card = |(number, &architecture)| Card { number, architecture, ..Card::default() };
    SETTINGS.cards.iter().enumerate().map(card).collect()
});

thread_local! {
    static CONTEXTS: RefCell<Vec<&'static Card>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Card {
    pub number: usize,
    pub architecture: u32,
    holders: AtomicUsize,
    objects: Mutex<HashMap<usize, Object>>,
    /// What the handles 0 and 1 stand for.
    default_stream: Arc<Stream>,
    /// A kernel's fault, which every later call returns.
    fault: OnceLock<CUresult>,
    is_hung: AtomicBool,
    /// The jobs whose results have been downloaded.
    jobs: AtomicUsize,
    /// Since the last download.
    launches: AtomicUsize,
}

#[derive(Clone)]
pub enum Object {
    Memory(Arc<[AtomicU32]>),
    Module(Vec<Arc<Kernel>>),
    Stream(Arc<Stream>),
    Event(Arc<Event>),
    Graph(Arc<Mutex<Vec<Launch>>>),
    Executable(Vec<Launch>),
}

type Work = Box<dyn FnOnce(&Card) -> Outcome + Send>;

#[derive(Default)]
pub struct Stream {
    work: Mutex<VecDeque<Work>>,
    pub is_capturing: AtomicBool,
}

/// Its stream, and when that reached it.
type Mark = (Arc<Stream>, Arc<OnceLock<Instant>>);

#[derive(Default)]
pub struct Event(Mutex<Option<Mark>>);

/// A method that finds one kind of object by its handle.
macro_rules! finder {
    ($name:ident, $variant:ident, $type:ty) => {
        pub fn $name(&self, handle: usize) -> Outcome<$type> {
            match self.objects.lock().get(&handle) {
                Some(Object::$variant(found)) => Ok(found.clone()),
                _ => Err(object(
                    CUDA_ERROR_INVALID_HANDLE,
                    concat!("this card has no such ", stringify!($name)),
                )),
            }
        }
    };
}

impl Card {
    finder!(module, Module, Vec<Arc<Kernel>>);
    finder!(created_stream, Stream, Arc<Stream>);
    finder!(event, Event, Arc<Event>);
    finder!(graph, Graph, Arc<Mutex<Vec<Launch>>>);
    finder!(executable, Executable, Vec<Launch>);

    pub fn stream(&self, handle: usize) -> Outcome<Arc<Stream>> {
        if handle <= 1 { Ok(self.default_stream.clone()) } else { self.created_stream(handle) }
    }

    pub fn synchronize(&self) -> Outcome {
        self.may_block("synchronizing");
        let stream =
            |held: &Object| if let Object::Stream(stream) = held { Some(stream.clone()) } else { None };
        let streams: Vec<_> = self.objects.lock().values().filter_map(stream).collect();
        streams.iter().chain([&self.default_stream]).for_each(|stream| stream.finish(self));
        self.health()
    }

    pub fn memory(&self, number: usize) -> Option<Arc<[AtomicU32]>> {
        if let Object::Memory(words) = self.objects.lock().get(&number)? { Some(words.clone()) } else { None }
    }

    pub fn retain(&self) {
        self.holders.fetch_add(1, Relaxed);
    }

    pub fn release(&self) {
        let objects = self.objects.lock();
        if self.holders.fetch_sub(1, Relaxed) == 1 && !objects.is_empty() {
            object(CUDA_SUCCESS, format!("{} objects were never freed", objects.len()));
        }
    }

    pub fn push(&'static self) -> Outcome {
        if self.holders.load(Relaxed) == 0 {
            return Err(object(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained"));
        }
        CONTEXTS.with_borrow_mut(|stack| stack.push(self));
        Ok(())
    }

    pub fn pop() -> Outcome<&'static Self> {
        CONTEXTS
            .with_borrow_mut(Vec::pop)
            .ok_or_else(|| object(CUDA_ERROR_INVALID_CONTEXT, "no context is current"))
    }

    fn top() -> Outcome<&'static Self> {
        Self::pop().and_then(|card| card.push().map(|()| card))
    }

    /// The thread's card, unless that has failed.
    pub fn current() -> Outcome<&'static Self> {
        Self::top().and_then(|card| card.health().map(|()| card))
    }

    pub fn health(&self) -> Outcome {
        self.fault.get().map_or(Ok(()), |&fault| Err(fault))
    }

    /// For calls that wait for the card, and so never return from a hung one.
    pub fn may_block(&self, what: &str) {
        assert!(!self.is_hung.load(Relaxed), "stand-in driver: {what} would block for ever");
    }

    pub fn add(&self, new: Object) -> usize {
        // The lower ones are the default streams'.
        static HANDLES: AtomicUsize = AtomicUsize::new(3);
        let handle = HANDLES.fetch_add(1, Relaxed);
        self.objects.lock().insert(handle, new);
        handle
    }

    pub fn free(handle: usize) -> Outcome {
        let card = Self::top()?;
        card.may_block("freeing");
        let freed = card.objects.lock().remove(&handle);
        freed.ok_or_else(|| object(CUDA_ERROR_INVALID_HANDLE, "this card has no such object to free"))?;
        card.health()
    }

    pub fn allocate(&self, bytes: usize) -> Outcome<u64> {
        let size = |held: &Object| if let Object::Memory(words) = held { 4 * words.len() } else { 0 };
        let used: usize = self.objects.lock().values().map(size).sum();
        match bytes {
            0 => Err(object(CUDA_ERROR_INVALID_VALUE, "an allocation is empty")),
            _ if used + bytes > SETTINGS.free => Err(CUDA_ERROR_OUT_OF_MEMORY),
            _ => {
                Ok(memory::start(self.add(Object::Memory((0..bytes / 4).map(|_| u32::MAX.into()).collect()))))
            }
        }
    }

    pub fn count_download(&self) {
        self.jobs.fetch_add((self.launches.swap(0, Relaxed) >= JOB).into(), Relaxed);
    }

    /// An injected fault never hits a run's first launch, so that some of the work has been done.
    pub fn is_due(&self) -> bool {
        match SETTINGS.after {
            0 => self.launches.load(Relaxed) > 1,
            after => self.launches.load(Relaxed) >= JOB && self.jobs.load(Relaxed) + 1 >= after,
        }
    }

    /// A graph takes little room in a stream's queue, however many launches it has.
    pub fn replay(&self, stream: &Stream, launches: &[Launch]) -> Outcome {
        for launches in launches.chunks(QUEUE) {
            let inner = Stream::default();
            launches.iter().try_for_each(|launch| self.launch(&inner, launch.clone()))?;
            stream.queue(move |card| {
                inner.finish(card);
                Ok(())
            });
        }
        Ok(())
    }

    pub fn launch(&self, stream: &Stream, launch: Launch) -> Outcome {
        self.launches.fetch_add(1, Relaxed);
        match SETTINGS.launch.as_deref().filter(|_| self.is_due() && self.number == 0) {
            None => stream.queue(move |card| launch.run(card)),
            Some("refused") => return Err(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES),
            Some("crashes") => stream.queue(|_| Err(CUDA_ERROR_LAUNCH_FAILED)),
            Some("hangs") => {
                self.is_hung.store(true, Relaxed);
                stream.queue(|_| Ok(()));
            }
            Some(other) => panic!("a launch cannot be {other}"),
        }
        Ok(())
    }
}

impl Stream {
    pub fn queue(&self, work: impl FnOnce(&Card) -> Outcome + Send + 'static) {
        let mut queue = self.work.lock();
        queue.push_back(Box::new(work));
        assert!(queue.len() <= QUEUE, "stand-in driver: a full queue would block for ever if the card hung");
    }

    pub fn finish(&self, card: &Card) {
        self.run_until(card, || false);
    }

    pub fn queued(&self) -> usize {
        self.work.lock().len()
    }

    fn run_until(&self, card: &Card, is_done: impl Fn() -> bool) {
        while !is_done() && card.health().is_ok() {
            let mut queue = self.work.lock();
            let Some(work) = queue.pop_front() else { return };
            if let Err(fault) = work(card) {
                card.fault.get_or_init(|| fault);
            }
        }
    }
}

impl Event {
    pub fn record(&self, stream: Arc<Stream>) {
        let reached = Arc::new(OnceLock::new());
        *self.0.lock() = Some((stream.clone(), reached.clone()));
        stream.queue(move |_| {
            reached.get_or_init(Instant::now);
            Ok(())
        });
    }

    /// `waiter` goes on only when the stream has reached what is recorded now.
    pub fn hold_up(&self, waiter: &Stream) {
        if let Some((stream, reached)) = self.0.lock().clone() {
            waiter.queue(move |card| {
                stream.run_until(card, || reached.get().is_some());
                Ok(())
            });
        }
    }

    /// The first time, the work before it is done but reported as not ready.
    pub fn poll(&self, card: &Card) -> Outcome {
        let mark = self.0.lock().clone();
        match mark {
            Some((stream, reached)) if reached.get().is_none() => {
                if !card.is_hung.load(Relaxed) {
                    stream.run_until(card, || reached.get().is_some());
                }
                Err(CUDA_ERROR_NOT_READY)
            }
            _ => Ok(()),
        }
    }

    pub fn time(&self) -> Outcome<Instant> {
        let reached = self.0.lock().as_ref().and_then(|(_, reached)| reached.get().copied());
        reached.ok_or_else(|| object(CUDA_ERROR_NOT_READY, "an event is timed before it was reached"))
    }
}
