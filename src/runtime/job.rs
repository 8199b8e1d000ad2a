//! A compiled graph that moves to another device when its own fails, and a cache of them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Limits;
use super::fallback::{Fallback, Placed};
use super::profile::Profile;
use super::recent::{Recent, Room};
use super::verify::{Measure, Verification, extra_memory, verify};
use crate::backend::info::DeviceInfo;
use crate::backend::{Engine, Run, Word};
use crate::base::error::{ErrorKind, Result};
use crate::base::interrupt;
use crate::base::memory;
use crate::base::precision::Precision;
use crate::graph::Graph;
use crate::graph::choice::Choice;
use crate::op::Op;

pub(crate) struct Job {
    pub graph: Graph,
    placed: Mutex<Arc<Placed>>,
    /// The bytes that its caller holds besides the graph's inputs and outputs.
    beside: u64,
    budget: u64,
}

impl Job {
    pub(crate) fn new(
        fallback: &Fallback,
        graph: Graph,
        first_choice: Arc<dyn Engine>,
        beside: u64,
    ) -> Result<Self> {
        let placed = Mutex::new(Arc::new(fallback.place(&graph, first_choice, beside)?));
        Ok(Self { graph, placed, beside, budget: fallback.limits().budget })
    }

    fn placed(&self) -> Arc<Placed> {
        self.placed.lock().clone()
    }

    /// The device that it is on now.
    pub fn device(&self) -> DeviceInfo {
        self.placed().engine.info().clone()
    }

    #[cfg(feature = "onnx")]
    pub fn engine(&self) -> Arc<dyn Engine> {
        self.placed().engine.clone()
    }

    /// What that device computes it in.
    pub fn precision(&self) -> Precision {
        self.placed().precision
    }

    /// The bytes that it holds, its weights included.
    pub fn memory(&self) -> u64 {
        self.placed().plan.memory()
    }

    #[cfg(feature = "onnx")]
    pub fn dispatches(&self) -> usize {
        self.placed().plan.dispatches()
    }

    /// The bytes of the budget that a run leaves.
    pub fn spare(&self) -> u64 {
        self.budget.saturating_sub(self.placed().needs)
    }

    /// Refuses work that holds `more` bytes during a run, if the budget does not allow that.
    pub fn afford(&self, more: u64) -> Result<()> {
        if more <= self.spare() {
            return Ok(());
        }
        let needed = self.placed().needs.saturating_add(more).div_ceil(1 << 20);
        Err(memory::over_budget(format_args!("{needed} MiB"), self.budget))
    }

    pub fn profile(&self, inputs: &[&[f32]]) -> Result<Profile> {
        let Placed { engine, plan, variants, .. } = &*self.placed();
        let timing = plan.measure(inputs, &mut vec![Vec::new(); self.graph.outputs.len()], true)?;
        Ok(Profile::new(&self.graph, engine.as_ref(), Choice::Tuned(variants), &timing))
    }

    pub(crate) fn verify(&self, inputs: &[&[f32]], measure: Measure, limits: Limits) -> Result<Verification> {
        let Placed { engine, plan, variants, .. } = &*self.placed();
        let more = extra_memory(&self.graph, engine.as_ref(), plan.as_ref());
        self.afford(more).map_err(|error| error.within("verifying"))?;
        let verified = verify(
            &self.graph,
            inputs,
            engine.as_ref(),
            plan.as_ref(),
            Choice::Tuned(variants),
            measure,
            limits,
        );
        verified.map_err(|error| error.within(format_args!("verifying {}", engine.info())))
    }

    /// Gives what came to the host of each output. It stays on its device, where the operands may be.
    pub(crate) fn run(&self, run: &Run<'_>) -> Result<Vec<Vec<u32>>> {
        let mut results = vec![Vec::new(); self.graph.outputs.len()];
        self.placed().plan.run(run, &mut results).map(|_| results)
    }

    /// As [`Job::run`], with each layer timed and added to `profile`.
    #[cfg(feature = "onnx")]
    pub(crate) fn run_timed(&self, run: &Run<'_>, profile: &mut Profile) -> Result<Vec<Vec<u32>>> {
        let (Placed { engine, plan, variants, .. }, mut results) =
            (&*self.placed(), vec![Vec::new(); self.graph.outputs.len()]);
        let timing = plan.run(&Run { timed: Some(true), ..*run }, &mut results)?;
        profile.append(Profile::new(&self.graph, engine.as_ref(), Choice::Tuned(variants), &timing));
        Ok(results)
    }

    /// Moves to the next device if its own fails, or gives what `accept` refuses.
    pub(crate) fn run_on_host<T: Word>(
        &self,
        fallback: &Fallback,
        inputs: &[&[T]],
        accept: impl Fn(&[Vec<T>]) -> Result<()>,
    ) -> Result<Vec<Vec<T>>> {
        interrupt::check()?;
        let mut outputs = vec![Vec::new(); self.graph.outputs.len()];
        let (mut placed, mut passed_over) = (self.placed(), Vec::new());
        loop {
            let verdict = match placed.plan.run_on_host(inputs, &mut outputs) {
                // An overflow of f16 is no device's fault.
                Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
                ran => ran.and_then(|()| accept(&outputs)),
            };
            let Err(error) = verdict else { return Ok(outputs) };
            fallback.step_down(&placed.engine, error)?;
            passed_over.push(placed.engine.clone());
            placed = Arc::new(fallback.place(&self.graph, fallback.best(&passed_over), self.beside)?);
            *self.placed.lock() = placed.clone();
        }
    }
}

/// The jobs of single operators.
#[derive(Default)]
pub(crate) struct Cache(Mutex<Recent<Key, Arc<Job>>>);

#[derive(PartialEq)]
struct Key {
    op: Op,
    /// For a backward pass, the inputs whose gradients it gives.
    wanted: Vec<usize>,
    shapes: Vec<Vec<usize>>,
}

/// [`Cache::insert`] keeps out an operator with a NaN among its parameters.
impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (std::mem::discriminant(&self.op), &self.shapes).hash(state);
    }
}

impl Cache {
    /// More than the distinct operator calls in one pass of a network.
    const ROOM: Room = Room { items: 64, bytes: 1 << 29 };

    pub fn find(&self, op: Op, wanted: &[usize], shapes: &[&[usize]]) -> Option<Arc<Job>> {
        let shapes = shapes.iter().map(|shape| shape.to_vec()).collect();
        self.0.lock().get(&Key { op, wanted: wanted.into(), shapes })
    }

    pub fn insert(&self, op: Op, wanted: &[usize], job: Job) -> Arc<Job> {
        let shapes = job.graph.inputs.iter().map(|&input| job.graph.shape(input).to_vec()).collect();
        let (key, job) = (Key { op, wanted: wanted.into(), shapes }, Arc::new(job));
        if key.op == op {
            self.0.lock().insert(key, job.clone(), Some(&job), Self::ROOM);
        }
        job
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use bytemuck::cast_slice;

    use super::*;
    use crate::backend::gpu::Gpu;
    use crate::backend::{Compile, Input, Output};
    use crate::runtime::{DeviceOptions, survey};

    /// A run asks its permit once it has uploaded, and otherwise only in its own turn. The first run stays until then.
    #[test]
    fn the_next_run_uploads_during_this_one() {
        let options = DeviceOptions::from_env().unwrap();
        let graph = Graph::single(Op::ChannelNorm, &[&[1, 2, 1, 1]]).unwrap();
        for found in survey::matching(&options).unwrap() {
            // On GL, threads take turns.
            let Some(adapter) = found.adapter.filter(|_| found.info.backend != crate::Backend::Gl) else {
                continue;
            };
            let mut engine = Gpu::open(&adapter).unwrap();
            // Otherwise there would be no upload.
            engine.target.features.mapped_storage = false;
            let plan = engine.compile(&graph, &Compile::new(Choice::Defaults, u64::MAX)).unwrap();
            let norm = |sides: [f32; 2], hooks: Run<'_>| {
                let (inputs, mut results) = ([Input::Host(cast_slice(&sides))], [Vec::new()]);
                plan.run(&Run { inputs: &inputs, outputs: &[Output::Host], ..hooks }, &mut results).unwrap();
                f32::from_bits(results[0][0]).round()
            };
            for scale in [1.0, 2.0, 3.0] {
                let ((running, is_running), (uploaded, has_uploaded)) = (channel(), channel());
                std::thread::scope(|scope| {
                    scope.spawn(move || {
                        is_running.recv().unwrap();
                        let permit = || {
                            uploaded.send(()).unwrap();
                            Ok(())
                        };
                        let next = Run { permit: &permit, ..Run::new(&[], &[]) };
                        assert_eq!(norm([5.0 * scale, 12.0 * scale], next), 13.0 * scale);
                    });
                    let accept = |_: &[Vec<u32>]| {
                        running.send(()).unwrap();
                        has_uploaded.recv_timeout(Duration::from_secs(60)).expect("no upload came");
                        Ok(())
                    };
                    let first = Run { accept: &accept, ..Run::new(&[], &[]) };
                    assert_eq!(norm([3.0 * scale, 4.0 * scale], first), 5.0 * scale);
                });
            }
        }
    }
}
