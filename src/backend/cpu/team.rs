//! Shares a plan's tasks among threads.
//!
//! Threads are woken once for a whole run, not for each node: a pyramid has hundreds of nodes that take
//! less time than waking a thread. They draw tasks from one counter, and a task waits only until all
//! tasks of earlier nodes are done, so a thread that starts late holds nobody up.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::error::{Error, Result};

/// More than any machine has. It keeps a mistyped count from exhausting the system.
const MAX_THREADS: usize = 1024;

pub(super) struct Team {
    threads: usize,
    /// The threads besides the caller's. They start with the first job that is worth them.
    pool: OnceLock<Option<rayon::ThreadPool>>,
}

impl Team {
    pub fn new(threads: usize) -> Result<Self> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::invalid(format!("threads must be from 1 to {MAX_THREADS}, but is {threads}")));
        }
        Ok(Self { threads, pool: OnceLock::new() })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    fn pool(&self) -> Option<&rayon::ThreadPool> {
        let start = || {
            let builder = rayon::ThreadPoolBuilder::new().num_threads(self.threads - 1);
            let pool = builder.thread_name(|index| format!("anywarp-{index}")).build();
            pool.inspect_err(|error| log::warn!("running on one thread, since no more start: {error}")).ok()
        };
        self.pool.get_or_init(start).as_ref()
    }

    /// Calls `work(node, task, scratch)` for every task, on one thread for each item of `scratches`.
    /// Tasks are numbered through all nodes, and node `i` has those below `ends[i]`.
    pub fn run<'a>(
        &self,
        ends: &[usize],
        mut scratches: impl ExactSizeIterator<Item = &'a mut [f32]>,
        work: impl Fn(usize, usize, &mut [f32]) + Sync,
    ) {
        let progress = Progress::default();
        let own = scratches.next().unwrap_or_default();
        let Some(pool) = (scratches.len() > 0).then(|| self.pool()).flatten() else {
            return progress.take_part(ends, own, &work);
        };
        pool.in_place_scope(|scope| {
            for scratch in scratches {
                scope.spawn(|_| progress.take_part(ends, scratch, &work));
            }
            progress.take_part(ends, own, &work);
            // Leaving the scope early would put this thread to sleep for longer than the others need.
            progress.wait_for(ends.last().copied().unwrap_or(0));
        });
    }
}

#[derive(Default)]
struct Progress {
    drawn: AtomicUsize,
    done: AtomicUsize,
    /// A task panicked, so `done` will never reach the end.
    abandoned: AtomicBool,
}

impl Progress {
    fn take_part(&self, ends: &[usize], scratch: &mut [f32], work: &impl Fn(usize, usize, &mut [f32])) {
        let _watch = AbandonOnPanic(self);
        let mut node = 0;
        loop {
            let task = self.drawn.fetch_add(1, Ordering::Relaxed);
            node += ends[node..].iter().take_while(|&&end| end <= task).count();
            let first = node.checked_sub(1).map_or(0, |previous| ends[previous]);
            if node == ends.len() || !self.wait_for(first) {
                return;
            }
            work(node, task - first, scratch);
            self.done.fetch_add(1, Ordering::Release);
        }
    }

    /// Whether `tasks` are done, as opposed to abandoned.
    fn wait_for(&self, tasks: usize) -> bool {
        let mut spins = 0;
        while self.done.load(Ordering::Acquire) < tasks {
            if self.abandoned.load(Ordering::Relaxed) {
                return false;
            }
            // After a few microseconds, the thread that we wait for may need this very core.
            if spins < 100 {
                spins += 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
        true
    }
}

struct AbandonOnPanic<'a>(&'a Progress);

impl Drop for AbandonOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.abandoned.store(true, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Mutex;

    use super::Team;

    #[test]
    fn every_task_runs_once_and_after_all_of_earlier_nodes() {
        let seen = Mutex::new(Vec::new());
        Team::new(5).unwrap().run(&[40, 40, 41, 100], [0.0; 5].chunks_mut(1), |node, task, _| {
            std::thread::yield_now();
            seen.lock().unwrap().push((node, task));
        });
        let mut seen = seen.into_inner().unwrap();
        assert!(seen.is_sorted_by_key(|(node, _)| node));
        seen.sort_unstable();
        let expected =
            [(0, 40), (2, 1), (3, 59)].map(|(node, tasks)| (0..tasks).map(move |task| (node, task)));
        assert_eq!(seen, expected.into_iter().flatten().collect::<Vec<_>>());
    }

    #[test]
    fn a_panic_does_not_leave_the_others_waiting() {
        let team = Team::new(3).unwrap();
        let run = || team.run(&[8, 16], [0.0; 3].chunks_mut(1), |_, task, _| assert_ne!(task, 5));
        assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
    }
}
