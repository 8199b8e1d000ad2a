//! Work that has been submitted, and the thread that does it.

use std::cell::Cell;
use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Gpu;
use super::queue::Room;
use crate::backend::gpu::wgpu::port::Port;
use crate::backend::gpu::wgpu::{gate, without_panic};
use crate::backend::{self, Output};
use crate::base::error::{Error, ErrorKind, Result};
use crate::runtime::Job;

thread_local! {
    /// The app's callbacks and wakers can run on the worker, where they must not wait for it.
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Work in a [`Gpu`]'s queue. Await it, [wait](Self::wait) for it, or [ask](Self::is_finished) once a frame; it
/// advances either way. Dropping it cancels it.
///
/// The outputs are written together, by the last submission. A run that fails or is cancelled before that leaves them
/// as they were.
///
/// Each holds a copy of its inputs until it ends. A `Gpu` therefore takes at most 256 unfinished runs, whose inputs have at
/// most 1 GiB or the [memory budget](crate::DeviceOptions::max_memory), but always one.
#[must_use = "dropping a run cancels it"]
pub struct Run {
    shared: Arc<Shared>,
    _worker: Arc<Worker>,
}

/// A run that has written its outputs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Done {
    /// From when its turn came until its outputs were written, with whatever the app had the GPU do meanwhile.
    pub time: Duration,
    /// For flow, the length of the largest motion in pixels: what has full colour in a picture with no `max_flow`.
    pub largest_motion: Option<f32>,
}

/// It is given the question whether it may still submit, and gives the largest motion.
type Task = Box<dyn FnOnce(&dyn Fn() -> Result<()>) -> Result<Option<f32>> + Send>;

struct Shared {
    state: Mutex<State>,
    is_cancelled: AtomicBool,
}

struct State {
    /// Until its turn comes.
    task: Option<Task>,
    result: Option<Result<Done>>,
    waker: Option<Waker>,
}

impl Run {
    /// Copies the inputs now, and leaves the job's blocking run to the worker.
    pub(super) fn start(
        gpu: &Gpu,
        job: Arc<Job>,
        inputs: &[Port],
        outputs: Vec<Output>,
        accept: impl Fn(&[Vec<u32>]) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        for output in &outputs {
            if let Output::Wgpu { ports, .. } = output {
                ports.iter().try_for_each(|port| gpu.shared.check_size(port))?;
            }
        }
        let place = gpu.worker.room.admit(inputs.iter().map(|port| 4 * port.words as u64).sum())?;
        let (snapshot, outputs) = (gpu.shared.snapshot(inputs)?, gpu.shared.hold(outputs));
        let task = move |permit: &dyn Fn() -> Result<()>| {
            let _until_it_ends = place;
            let accept = &|results: &[Vec<u32>]| snapshot.confirm().and_then(|()| accept(results));
            let results =
                job.run(&backend::Run { accept, permit, ..backend::Run::new(&snapshot.inputs(), &outputs) })?;
            let is_flow = matches!(outputs.first(), Some(Output::Wgpu { flow: Some(_), .. }));
            Ok(is_flow.then(|| f32::from_bits(results[0][0])))
        };
        let state = Mutex::new(State { task: Some(Box::new(task)), result: None, waker: None });
        let shared = Arc::new(Shared { state, is_cancelled: AtomicBool::new(false) });
        let sent = gpu.worker.queue.as_ref().and_then(|queue| queue.send(Arc::downgrade(&shared)).ok());
        sent.ok_or_else(|| Error::device("the thread that submits has ended"))?;
        Ok(Self { shared, _worker: gpu.worker.clone() })
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_finished(&self) -> bool {
        self.shared.state.lock().result.is_some()
    }

    /// Blocks until it has finished.
    ///
    /// # Errors
    ///
    /// [`Cancelled`](ErrorKind::Cancelled). [`Device`](ErrorKind::Device) if the device was lost.
    /// [`InvalidInput`](ErrorKind::InvalidInput) if an output has been destroyed, the flow overflowed, or a model's
    /// index was out of range.
    pub fn wait(self) -> Result<Done> {
        if !self.is_finished() {
            gate::refuse_if_pausing()?;
            if IS_WORKER.get() {
                return Err(Error::invalid("a callback or a waker cannot wait for a run")
                    .with_help("wait on another thread"));
            }
        }
        pollster::block_on(self)
    }

    /// Stops the run before its next submission, and does not wait for that. It ends as
    /// [`Cancelled`](ErrorKind::Cancelled), unless its last submission has begun.
    pub fn cancel(&self) {
        self.shared.is_cancelled.store(true, Ordering::SeqCst);
        if self.shared.take_task().is_some() {
            self.shared.end(Err(cancelled()));
        }
    }
}

impl Future for Run {
    type Output = Result<Done>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.shared.state.lock();
        state.result.clone().map(Poll::Ready).unwrap_or_else(|| {
            state.waker = Some(context.waker().clone());
            Poll::Pending
        })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("is_finished", &self.is_finished()).finish_non_exhaustive()
    }
}

impl Shared {
    fn take_task(&self) -> Option<Task> {
        self.state.lock().task.take()
    }

    fn end(&self, result: Result<Done>) {
        let mut state = self.state.lock();
        state.result = Some(result);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

/// No task holds it, so it ends with the last handle that the app has.
pub(super) struct Worker {
    queue: Option<mpsc::Sender<Weak<Shared>>>,
    room: Room,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn start(budget: u64) -> Result<Self> {
        let (queue, runs) = mpsc::channel::<Weak<Shared>>();
        let work = move || {
            IS_WORKER.set(true);
            for run in runs.iter().filter_map(|run| run.upgrade()) {
                if let Some(task) = run.take_task() {
                    let start = Instant::now();
                    let permit =
                        || if run.is_cancelled.load(Ordering::SeqCst) { Err(cancelled()) } else { Ok(()) };
                    let result = without_panic(|| task(&permit))
                        .map(|largest_motion| Done { time: start.elapsed(), largest_motion });
                    // A waker that panics must not strand the runs behind it.
                    drop(without_panic(|| {
                        run.end(result);
                        Ok(())
                    }));
                }
            }
        };
        let thread = thread::Builder::new().name("anywarp-submit".into()).spawn(work);
        let thread = thread
            .map_err(|error| Error::new(ErrorKind::OutOfMemory, format!("cannot start a thread: {error}")))?;
        Ok(Self { queue: Some(queue), room: Room::new(budget), thread })
    }
}

impl Drop for Worker {
    /// Every run is cancelled by now, so this takes at most one submission. A thread that is still in the driver when
    /// the process exits can crash it. The wait is bounded, since the thread may be in a callback that waits for this one.
    fn drop(&mut self) {
        self.queue = None;
        let (start, patience) = (Instant::now(), Duration::from_secs(2));
        while !(IS_WORKER.get() || self.thread.is_finished() || start.elapsed() > patience) {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the run was cancelled")
}
