//! Compiled shaders, kept for as long as their device.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::program::Program;
use crate::base::error::Result;
use crate::base::{interrupt, threads};

/// Each compiler holds tens of megabytes while it works.
const MOST_THREADS: usize = 8;
/// Drivers' compilers recurse, and expect the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

pub(super) struct Pipelines<P> {
    known: Mutex<HashMap<Program, Arc<P>>>,
    threads: usize,
}

impl<P: Send + Sync> Pipelines<P> {
    /// `is_concurrent` says whether the driver can compile on other threads than the caller's.
    pub fn new(is_concurrent: bool) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self { known: Mutex::default(), threads: if is_concurrent { cores.min(MOST_THREADS) } else { 1 } }
    }

    pub fn get(&self, program: &Program, build: impl FnOnce(&Program) -> Result<P>) -> Result<Arc<P>> {
        let mut known = self.known.lock();
        if let Some(pipeline) = known.get(program) {
            return Ok(pipeline.clone());
        }
        interrupt::check()?;
        let pipeline = Arc::new(build(program)?);
        known.insert(program.clone(), pipeline.clone());
        Ok(pipeline)
    }

    /// Compiles those that are new, side by side. It starts no more after one has failed.
    pub fn prepare<'a>(
        &self,
        programs: impl IntoIterator<Item = &'a Program>,
        build: impl Fn(&Program) -> Result<P> + Sync,
    ) -> Result<()> {
        let (mut known, mut seen) = (self.known.lock(), HashSet::new());
        let waiting: Vec<_> = programs
            .into_iter()
            .filter(|&program| !known.contains_key(program) && seen.insert(program))
            .collect();
        let count = self.threads.min(waiting.len());
        let (waiting, built) = (Mutex::new(waiting.into_iter()), Mutex::new(Vec::new()));
        let next = || waiting.lock().next();
        let work = || {
            while let Some(program) = next() {
                let pipeline = interrupt::check().and_then(|()| build(program));
                if pipeline.is_err() {
                    *waiting.lock() = Default::default();
                }
                built.lock().push((program, pipeline));
            }
        };
        thread::scope(|scope| {
            // This thread does the share of any that cannot start.
            for _ in 1..count {
                drop(threads::start(|builder| builder.stack_size(STACK_BYTES).spawn_scoped(scope, work)));
            }
            work();
        });
        let keep = |(program, pipeline): (&Program, Result<P>)| {
            pipeline.map(|pipeline| drop(known.insert(program.clone(), Arc::new(pipeline))))
        };
        built.into_inner().into_iter().map(keep).fold(Ok(()), Result::and)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::backend::gpu::program::Source;
    use crate::base::error::Error;

    #[test]
    fn each_program_is_built_once_and_a_failure_is_not_kept() {
        let programs =
            [1, 2, 1, 3, 2, 4].map(|threads| Program::new(Source { name: "", parts: &[] }, threads));
        let (pipelines, builds) = (Pipelines { known: Mutex::default(), threads: 3 }, AtomicUsize::new(0));
        let build = |program: &Program| {
            builds.fetch_add(1, Ordering::Relaxed);
            Ok(program.threads)
        };
        let fail =
            |program: &Program| if program.threads == 3 { Err(Error::device("no")) } else { build(program) };
        assert_eq!(pipelines.prepare(&programs, fail).unwrap_err().cause(), "no");
        pipelines.prepare(&programs, build).unwrap();
        for program in &programs {
            assert_eq!(*pipelines.get(program, build).unwrap(), program.threads);
        }
        assert_eq!(builds.into_inner(), 4);
    }
}
