//! A compiled graph that moves to another device when its own fails, and a cache of them.

use std::sync::{Arc, Mutex, PoisonError};

use super::Limits;
use super::ladder::{Ladder, Placed};
use crate::backend::info::DeviceInfo;
use crate::backend::{Engine, Plan};
use crate::error::Result;
use crate::graph::Graph;
use crate::graph::choice::Choice;
use crate::op::Op;
use crate::profile::Profile;
use crate::verify::{Measure, Verification, verify};

pub(crate) struct Job {
    pub graph: Graph,
    placed: Mutex<Arc<Placed>>,
}

impl Job {
    pub(super) fn new(ladder: &Ladder, graph: Graph, first_choice: Arc<dyn Engine>) -> Result<Self> {
        Ok(Self { placed: Mutex::new(Arc::new(ladder.place(&graph, first_choice)?)), graph })
    }

    fn placed(&self) -> Arc<Placed> {
        self.placed.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn with_plan<T>(&self, work: impl FnOnce(&dyn Plan) -> T) -> T {
        work(self.placed().plan.as_ref())
    }

    /// The device that it is on now.
    pub fn device(&self) -> DeviceInfo {
        self.placed().engine.info().clone()
    }

    /// The bytes that it holds, its weights included.
    pub fn memory(&self) -> u64 {
        self.placed().plan.memory()
    }

    pub fn profile(&self, inputs: &[&[f32]]) -> Result<Profile> {
        let Placed { engine, plan, variants } = &*self.placed();
        let timing = plan.measure(inputs, &mut vec![Vec::new(); self.graph.outputs.len()], true)?;
        Ok(Profile::new(&self.graph, engine.as_ref(), Choice::Tuned(variants), &timing))
    }

    pub(super) fn verify(&self, inputs: &[&[f32]], measure: Measure, limits: Limits) -> Result<Verification> {
        let Placed { engine, plan, variants } = &*self.placed();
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

    pub(super) fn run(
        &self,
        ladder: &Ladder,
        inputs: &[&[f32]],
        accept: impl Fn(&[Vec<f32>]) -> Result<()>,
    ) -> Result<Vec<Vec<f32>>> {
        let mut outputs = vec![Vec::new(); self.graph.outputs.len()];
        let (mut placed, mut passed_over) = (self.placed(), Vec::new());
        while let Err(error) = placed.plan.run(inputs, &mut outputs).and_then(|()| accept(&outputs)) {
            ladder.step_down(&placed.engine, error)?;
            passed_over.push(placed.engine.clone());
            placed = Arc::new(ladder.place(&self.graph, ladder.best(&passed_over))?);
            *self.placed.lock().unwrap_or_else(PoisonError::into_inner) = placed.clone();
        }
        Ok(outputs)
    }
}

/// The jobs of single operators, most recently used last.
#[derive(Default)]
pub(super) struct Cache(Mutex<Vec<Entry>>);

struct Entry {
    op: Op,
    /// For a backward pass, the inputs whose gradients it gives.
    wanted: Vec<usize>,
    job: Arc<Job>,
}

impl Cache {
    /// More than the distinct operator calls in one pass of a network.
    const JOBS: usize = 64;
    /// The latest job is kept even if it alone holds more.
    const BYTES: u64 = 1 << 29;

    pub fn find(&self, op: Op, wanted: &[usize], shapes: &[&[usize]]) -> Option<Arc<Job>> {
        let mut jobs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let same = |entry: &Entry| {
            let graph = &entry.job.graph;
            (entry.op, &entry.wanted[..]) == (op, wanted)
                && graph.inputs.iter().map(|&input| graph.shape(input)).eq(shapes.iter().copied())
        };
        let position = jobs.iter().rposition(same)?;
        jobs[position..].rotate_left(1);
        jobs.last().map(|entry| entry.job.clone())
    }

    pub fn insert(&self, op: Op, wanted: &[usize], job: Job) -> Arc<Job> {
        let job = Arc::new(job);
        let mut jobs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        jobs.push(Entry { op, wanted: wanted.into(), job: job.clone() });
        let bytes = |jobs: &[Entry]| jobs.iter().map(|entry| entry.job.memory()).sum::<u64>();
        while jobs.len() > Self::JOBS || (jobs.len() > 1 && bytes(&jobs) > Self::BYTES) {
            jobs.remove(0);
        }
        job
    }
}
