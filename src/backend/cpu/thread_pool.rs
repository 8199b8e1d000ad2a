//! Shares a plan's tasks among threads.
//!
//! A pyramid has hundreds of nodes that take less time than waking a thread, so threads stay with a run and spin
//! between its nodes. But any of them may lose its core to another program at any moment. Therefore:
//!
//! - A thread takes a task only when it can start it, and a run waits only for threads that hold one.
//! - Each thread starts on a share of its own, which is the same part of the picture in most nodes, and so is in its cache. Then
//!   it takes what others have left.
//! - Whoever finishes a node opens the next, so one thread alone can take a run to its end.
//! - A thread spins for about as long as it has worked, and then sleeps. It never yields, since on a busy machine that
//!   gives a whole time slice away.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::kernel::part_of;
use crate::base::error::{Error, Result};
use crate::base::{interrupt, memory};

/// More than any machine has. It keeps a mistyped count from exhausting the system.
const MAX_THREADS: usize = 1024;
/// A thread's stack, and what else starting it maps.
const THREAD_BYTES: usize = 3 << 20;
/// A thread may always spin for about as long as waking it would take.
const LEAST_SPIN: Duration = Duration::from_micros(50);
/// Several wake-ups long. Spinning for 2 ms instead costs a fifth of a run where two threads have to share one core.
const MOST_SPIN: Duration = Duration::from_micros(300);
/// How often a caller that sleeps looks for an interrupt.
const CALLERS_NAP: Duration = Duration::from_millis(50);

/// `work(node, task, scratch, should_stop)`.
type Work<'a> = dyn Fn(usize, usize, &mut [f32], &dyn Fn() -> bool) + Sync + 'a;

pub(super) struct ThreadPool {
    threads: usize,
    pool: Arc<Pool>,
}

impl ThreadPool {
    pub fn new(threads: usize) -> Result<Self> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::invalid(format!("threads must be from 1 to {MAX_THREADS}, but is {threads}")));
        }
        Ok(Self { threads, pool: Arc::default() })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Does the [`Work`] of every task, on up to one thread for each item of `scratches`. Node `i` has `tasks[i]`, which
    /// start when those of earlier nodes are done. It fails if it is [interrupted](interrupt), and so whenever
    /// `should_stop` has told a task to.
    pub fn run<'a>(
        &self,
        tasks: &[usize],
        mut scratches: impl ExactSizeIterator<Item = &'a mut [f32]>,
        work: impl Fn(usize, usize, &mut [f32], &dyn Fn() -> bool) + Sync,
    ) -> Result<()> {
        let own = scratches.next().unwrap_or_default();
        if scratches.len() == 0 {
            return alone(tasks, own, work);
        }
        self.pool.grow(scratches.len());
        // SAFETY: only the lifetime changes, and `Run::work` says how long it is used.
        let work = unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(&work) };
        let run = Arc::new(Run::new(
            tasks,
            scratches.zip(1..).map(|(scratch, share)| Seat { scratch, share }).collect(),
            work,
        ));
        self.pool.board.lock().runs.push(run.clone());
        // Nothing may unwind from here until the run is over, since helpers use what this call has borrowed.
        run.open(0, &self.pool);
        self.pool.posted.fetch_add(1, Relaxed);
        run.lead(&Seat { scratch: own, share: 0 }, &self.pool);
        self.pool.board.lock().runs.retain(|other| !Arc::ptr_eq(other, &run));
        let panicked = run.panic.lock().take();
        match panicked {
            Some(payload) => panic::resume_unwind(payload),
            None if run.is_stopped.load(Relaxed) => Err(interrupt::interrupted()),
            None => Ok(()),
        }
    }
}

fn alone(
    tasks: &[usize],
    scratch: &mut [f32],
    work: impl Fn(usize, usize, &mut [f32], &dyn Fn() -> bool),
) -> Result<()> {
    let is_stopped = Cell::new(false);
    let should_stop = || {
        is_stopped.set(is_stopped.get() || interrupt::check().is_err());
        is_stopped.get()
    };
    for (node, &tasks) in tasks.iter().enumerate() {
        (0..tasks).take_while(|_| !should_stop()).for_each(|task| work(node, task, scratch, &should_stop));
    }
    if is_stopped.get() { Err(interrupt::interrupted()) } else { Ok(()) }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.pool.board.lock().is_closed = true;
        self.pool.wake(usize::MAX);
    }
}

/// The threads besides the callers'. They help any run that has a task and a seat for them.
#[derive(Default)]
struct Pool {
    board: Mutex<Board>,
    /// How many runs there have been.
    posted: AtomicUsize,
    /// How many threads have been asked for. They start with the first run that is worth them.
    size: AtomicUsize,
}

#[derive(Default)]
struct Board {
    runs: Vec<Arc<Run>>,
    asleep: Vec<Thread>,
    is_closed: bool,
}

impl Pool {
    fn grow(self: &Arc<Self>, size: usize) {
        for index in self.size.fetch_max(size, Relaxed)..size {
            let (pool, builder) = (self.clone(), thread::Builder::new().name(format!("anywarp-{index}")));
            if memory::probe(THREAD_BYTES).is_err() || builder.spawn(move || pool.serve()).is_err() {
                return log::warn!("running on {} threads, since the system starts no more", index + 1);
            }
        }
    }

    fn serve(&self) {
        let me = thread::current();
        loop {
            let (posted, mut board) = (self.posted.load(Relaxed), self.board.lock());
            board.asleep.retain(|other| other.id() != me.id());
            if board.is_closed {
                return;
            }
            let Some((seat, run)) = board.runs.iter().find_map(|run| Some((run.sit()?, run.clone()))) else {
                // Under the same lock as the look, so whoever opens a node after it finds this thread here.
                board.asleep.push(me.clone());
                drop(board);
                thread::park();
                continue;
            };
            drop(board);
            run.help(seat, self);
            if run.is_over.load(Relaxed) {
                // Calls in a loop follow each other sooner than a thread wakes.
                spin(LEAST_SPIN, || self.posted.load(Relaxed) != posted);
            }
        }
    }

    fn wake(&self, count: usize) {
        for _ in 0..count {
            let Some(thread) = self.board.lock().asleep.pop() else { return };
            thread.unpark();
        }
    }
}

/// One thread's scratch memory in a run, and the number of its share of each node's tasks.
struct Seat {
    scratch: *mut [f32],
    share: usize,
}

// SAFETY: it stands for an exclusive borrow of floats.
unsafe impl Send for Seat {}

struct Run {
    tasks: Vec<usize>,
    /// This and the seats are borrowed from the caller, who waits until the run is over. A thread uses them only while it
    /// holds a task, and the run is not over until all tasks have been given back.
    work: *const Work<'static>,
    /// The node that is open, which cannot change while any of its tasks is held.
    node: AtomicUsize,
    /// The open node's tasks that nobody has taken. Threads that come too late take it below zero.
    untaken: Line<AtomicIsize>,
    /// For each share of those, how many a thread has tried to take.
    tried: Vec<Line<AtomicUsize>>,
    /// The open node's tasks that have not been given back.
    undone: Line<AtomicUsize>,
    /// After a panic or an interrupt, the open node's other tasks are skipped, and no other is opened.
    is_stopped: AtomicBool,
    is_over: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    free_seats: Mutex<Vec<Seat>>,
    seats: usize,
    /// The helpers that have a seat.
    seated: AtomicUsize,
    caller: Thread,
    caller_sleeps: AtomicBool,
}

/// Keeps a counter that threads write apart from what they only read. Apple's cache lines are this long.
#[derive(Default)]
#[repr(align(128))]
struct Line<T>(T);

// SAFETY: `work` points to something `Sync`, and is only read. All other fields are `Send` and `Sync`.
unsafe impl Send for Run {}
// SAFETY: as above.
unsafe impl Sync for Run {}

impl Run {
    fn new(tasks: &[usize], seats: Vec<Seat>, work: *const Work<'static>) -> Self {
        Self {
            tasks: tasks.to_vec(),
            work,
            node: AtomicUsize::new(0),
            untaken: Line::default(),
            tried: (0..=seats.len()).map(|_| Line::default()).collect(),
            undone: Line::default(),
            is_stopped: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
            panic: Mutex::new(None),
            seats: seats.len(),
            free_seats: Mutex::new(seats),
            seated: AtomicUsize::new(0),
            caller: thread::current(),
            caller_sleeps: AtomicBool::new(false),
        }
    }

    fn has_task(&self) -> bool {
        self.untaken.0.load(SeqCst) > 0
    }

    fn needs_attention(&self) -> bool {
        self.has_task() || self.is_over.load(SeqCst)
    }

    /// Opens the first node from `first` on that has tasks, or else ends the run. No task may be held.
    fn open(&self, first: usize, pool: &Pool) {
        let next = self.tasks.iter().enumerate().skip(first).find(|(_, tasks)| **tasks > 0);
        let Some((node, &tasks)) = next.filter(|_| !self.is_stopped.load(Relaxed)) else {
            self.is_over.store(true, SeqCst);
            self.wake_caller();
            return;
        };
        self.node.store(node, Relaxed);
        self.tried.iter().take(tasks).for_each(|tried| tried.0.store(0, Relaxed));
        self.undone.0.store(tasks, Relaxed);
        self.untaken.0.store(tasks.cast_signed(), SeqCst);
        // A single task is for the thread that opened it.
        if tasks > 1 {
            self.wake_caller();
            pool.wake((tasks - 1).min(self.seats).saturating_sub(self.seated.load(SeqCst)));
        }
    }

    fn wake_caller(&self) {
        if self.caller_sleeps.load(SeqCst) {
            self.caller.unpark();
        }
    }

    /// Takes a task, runs it and gives it back, if there is one.
    fn step(&self, seat: &Seat, pool: &Pool) -> bool {
        let untaken = if self.has_task() { self.untaken.0.fetch_sub(1, AcqRel) } else { 0 };
        if untaken <= 0 {
            return false;
        }
        let node = self.node.load(Relaxed);
        if !self.is_stopped.load(Relaxed) {
            let task = self.choose(self.tasks[node], seat);
            // SAFETY: this thread holds a task, so the caller's borrows last. No other thread has this seat.
            self.catching(|| unsafe { (*self.work)(node, task, &mut *seat.scratch, &|| self.should_stop()) });
        }
        if self.undone.0.fetch_sub(1, AcqRel) == 1 {
            self.open(node + 1, pool);
        }
        true
    }

    /// Which task a thread gets, once it has counted one off `untaken`. No more threads come here than there are tasks.
    fn choose(&self, tasks: usize, seat: &Seat) -> usize {
        let shares = self.tried.len().min(tasks);
        let take = |share: usize| {
            let (tried, mut own) = (&self.tried[share].0, part_of(share, shares, tasks));
            (tried.load(Relaxed) < own.len()).then(|| own.nth(tried.fetch_add(1, Relaxed)))?
        };
        (0..shares).find_map(|later| take((seat.share + later) % shares)).expect("a task is left")
    }

    fn catching<T>(&self, work: impl FnOnce() -> T) {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(work)) {
            self.panic.lock().get_or_insert(payload);
            self.is_stopped.store(true, Relaxed);
        }
    }

    /// Only on the caller's thread can this find an interrupt. The others learn of it from there.
    fn should_stop(&self) -> bool {
        if interrupt::check().is_err() {
            self.is_stopped.store(true, Relaxed);
        }
        self.is_stopped.load(Relaxed)
    }

    /// The caller's part, which lasts until the run is over.
    fn lead(&self, seat: &Seat, pool: &Pool) {
        let mut patience = Patience::new();
        while !self.is_over.load(SeqCst) {
            self.catching(|| self.should_stop());
            if !self.step(seat, pool) && !patience.wait(|| self.needs_attention()) {
                self.caller_sleeps.store(true, SeqCst);
                if !self.needs_attention() {
                    thread::park_timeout(CALLERS_NAP);
                }
                self.caller_sleeps.store(false, SeqCst);
                patience = Patience::new();
            }
        }
    }

    /// A seat for a helper, if there is one and a task for it.
    fn sit(&self) -> Option<Seat> {
        let seat = self.has_task().then(|| self.free_seats.lock().pop())??;
        self.seated.fetch_add(1, SeqCst);
        Some(seat)
    }

    /// A helper's part, which lasts until the run is over or keeps it waiting.
    fn help(&self, seat: Seat, pool: &Pool) {
        let mut patience = Patience::new();
        while !self.is_over.load(Relaxed) {
            if !self.step(&seat, pool) && !patience.wait(|| self.needs_attention()) {
                break;
            }
        }
        self.free_seats.lock().push(seat);
        self.seated.fetch_sub(1, SeqCst);
    }
}

/// How long a thread may spin. It earns the time by working, so that threads which outnumber the cores soon make way.
struct Patience {
    earned: Duration,
    working_since: Instant,
}

impl Patience {
    fn new() -> Self {
        Self { earned: Duration::ZERO, working_since: Instant::now() }
    }

    /// Whether `is_ready` came to hold in time.
    fn wait(&mut self, is_ready: impl Fn() -> bool) -> bool {
        let start = Instant::now();
        let allowed = (self.earned + (start - self.working_since)).clamp(LEAST_SPIN, MOST_SPIN);
        let came = spin(allowed, is_ready);
        self.working_since = Instant::now();
        self.earned = allowed.saturating_sub(self.working_since - start);
        came
    }
}

/// Whether `is_ready` came to hold within `limit`.
fn spin(limit: Duration, is_ready: impl Fn() -> bool) -> bool {
    const LOOKS_BETWEEN_CLOCKS: usize = 32;
    let start = Instant::now();
    loop {
        for _ in 0..LOOKS_BETWEEN_CLOCKS {
            if is_ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.elapsed() > limit {
            return false;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;

    use parking_lot::Mutex;

    use super::ThreadPool;

    #[test]
    fn every_task_runs_once_and_after_all_of_earlier_nodes() {
        let pool = ThreadPool::new(5).unwrap();
        let run = || {
            let seen = Mutex::new(Vec::new());
            let note = |node, task, _: &mut [f32], _: &dyn Fn() -> bool| {
                std::thread::yield_now();
                seen.lock().push((node, task));
            };
            pool.run(&[40, 0, 1, 59], [0.0; 5].chunks_mut(1), note).unwrap();
            let mut seen = seen.into_inner();
            assert!(seen.is_sorted_by_key(|(node, _)| node));
            seen.sort_unstable();
            let expected =
                [(0, 40), (2, 1), (3, 59)].map(|(node, tasks)| (0..tasks).map(move |task| (node, task)));
            assert_eq!(seen, expected.into_iter().flatten().collect::<Vec<_>>());
        };
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| (0..5).for_each(|_| run()))));
    }

    #[test]
    fn a_panic_does_not_leave_the_others_waiting() {
        let pool = ThreadPool::new(3).unwrap();
        let run = || pool.run(&[8, 8], [0.0; 3].chunks_mut(1), |_, task, _, _| assert_ne!(task, 5));
        assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
    }

    #[test]
    fn threads_that_fell_asleep_come_back() {
        let (pool, all) = (ThreadPool::new(4).unwrap(), Barrier::new(4));
        let work = |node, _, _: &mut [f32], _: &dyn Fn() -> bool| match node % 2 {
            0 => _ = all.wait(),
            _ => std::thread::sleep(std::time::Duration::from_millis(5)),
        };
        (0..3).for_each(|_| pool.run(&[4, 1, 4, 1, 4], [0.0; 4].chunks_mut(1), work).unwrap());
    }

    #[test]
    fn a_run_does_not_wait_for_a_thread_that_is_held_up_elsewhere() {
        let (pool, all) = (ThreadPool::new(2).unwrap(), Barrier::new(3));
        std::thread::scope(|scope| {
            scope.spawn(|| pool.run(&[2], [0.0; 2].chunks_mut(1), |_, _, _, _| _ = (all.wait(), all.wait())));
            all.wait();
            pool.run(&[8, 8], [0.0; 2].chunks_mut(1), |_, _, _, _| ()).unwrap();
            all.wait();
        });
    }
}
