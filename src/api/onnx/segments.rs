//! Runs the segments of a model whose sizes depend on its data, and keeps their plans.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use bytemuck::{cast_slice, cast_vec};
use parking_lot::Mutex;

use crate::api::device::Device;
use crate::api::program::{Given, Kept, Made, Program};
use crate::backend::{Compile, Engine};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::base::precision::Precision;
use crate::graph::Graph;
use crate::graph::choice::Choice;
use crate::import::onnx::chain::{LARGE, Remote, Runner, Stored};
use crate::io::digest::Digest;
use crate::runtime::profile::{Layer, Profile};
use crate::runtime::recent::{Recent, Room};
use crate::runtime::verify::{Measure, Verification};

/// What all runs of a model share.
#[derive(Default)]
pub(super) struct Segments {
    programs: Mutex<Recent<Digest, Arc<Program>>>,
    /// The devices that have failed it.
    passed_over: Mutex<Vec<Arc<dyn Engine>>>,
    pub compiled: AtomicUsize,
}

/// What a run also finds out.
pub(super) enum Watch {
    Nothing,
    Profile(Profile),
    Verify(Option<Verification>),
}

/// One run.
pub(super) struct Segmented<'a> {
    segments: &'a Segments,
    device: &'a Device,
    precision: Precision,
    /// The bytes that the model holds besides.
    beside: u64,
    pub watch: Watch,
    visit: Visit,
    failed: Option<Arc<dyn Engine>>,
}

/// The host's work since the device's last segment.
struct Visit {
    start: Instant,
    node: Option<String>,
    words: usize,
}

/// A large result. The CPU's counts as being on the device too, so that a run takes the same steps on all backends.
enum Large {
    Cpu(Arc<Vec<f32>>),
    Gpu(Kept),
}

impl Remote for Large {
    fn words(&self) -> usize {
        match self {
            Self::Cpu(words) => words.len(),
            Self::Gpu(kept) => kept.words(),
        }
    }
}

fn large(remote: &Arc<dyn Remote>) -> &Large {
    (&**remote as &dyn Any).downcast_ref().expect("only this runner makes them")
}

impl Segments {
    /// A segment's plan often serves one count in many, so there is room for more of them than of whole models.
    const ROOM: Room = Room { items: 128, bytes: 4 << 30 };

    pub fn start<'a>(&'a self, device: &'a Device, precision: Precision, beside: u64) -> Segmented<'a> {
        Segmented {
            segments: self,
            device,
            precision,
            beside,
            watch: Watch::Nothing,
            visit: Visit::new(0),
            failed: None,
        }
    }
}

impl Visit {
    fn new(words: usize) -> Self {
        Self { start: Instant::now(), node: None, words }
    }
}

impl Segmented<'_> {
    /// `key` is the digest of the graph's [fingerprint](Graph::fingerprint).
    pub fn program(&self, key: Digest, graph: impl FnOnce() -> Graph) -> Result<Arc<Program>> {
        if let Some(program) = self.segments.programs.lock().get(&key) {
            return Ok(program);
        }
        let mut graph = graph();
        (graph.precision, graph.is_resident) = (self.precision, true);
        let results = &graph.outputs[..graph.outputs.len() - usize::from(!graph.checks.is_empty())];
        let stays: Vec<_> = results.iter().map(|&value| graph.words(value) >= LARGE).collect();
        let passed_over = self.segments.passed_over.lock().clone();
        let program =
            Arc::new(Program::of(self.device.prepare_past(graph, &passed_over, self.beside)?, &stays));
        self.segments.compiled.fetch_add(1, Ordering::Relaxed);
        self.segments.programs.lock().insert(key, program.clone(), Some(program.job()), Segments::ROOM);
        Ok(program)
    }

    /// Gives back the `error` of a run, unless that can be made again on another device.
    pub fn recover(&mut self, error: Error) -> Result<()> {
        let Some(engine) = self.failed.take() else { return Err(error) };
        self.device.step_down(&engine, error)?;
        self.segments.passed_over.lock().push(engine);
        *self.segments.programs.lock() = Recent::default();
        Ok(())
    }

    pub fn run(&mut self, program: &Program, inputs: &[Given<'_>]) -> Result<Vec<Stored>> {
        self.end_visit();
        if let Watch::Verify(so_far) = &mut self.watch {
            let words = inputs.iter().map(Given::read).collect::<Result<Vec<_>>>()?;
            let words: Vec<&[f32]> = words.iter().map(|words| cast_slice(words)).collect();
            let found = self.device.verify(program.job(), &words, Measure::Outputs)?;
            *so_far = Some(match so_far.take() {
                Some(earlier) => earlier.followed_by(found),
                None => found,
            });
        }
        let profile = if let Watch::Profile(profile) = &mut self.watch { Some(profile) } else { None };
        let (made, [_, downloaded]) = program.execute(inputs, profile).inspect_err(|error| {
            self.failed = (error.kind() != ErrorKind::InvalidInput).then(|| program.job().engine());
        })?;
        self.visit = Visit::new(downloaded / 4);
        let stored = |made| match made {
            Made::Host(words) if words.len() < LARGE => Stored::Host(Arc::new(cast_vec(words))),
            Made::Host(words) => Stored::Device(Arc::new(Large::Cpu(Arc::new(cast_vec(words))))),
            Made::Kept(kept) => Stored::Device(Arc::new(Large::Gpu(kept))),
        };
        Ok(made.into_iter().map(stored).collect())
    }

    /// Adds it to a profile, unless nothing has happened.
    pub fn end_visit(&mut self) {
        let Visit { start, node, words } = std::mem::replace(&mut self.visit, Visit::new(0));
        let Watch::Profile(profile) = &mut self.watch else { return };
        if node.is_some() || !profile.layers.is_empty() {
            profile.add(Layer {
                name: node.map_or("host".into(), |node| format!("host, for {node}")),
                op: "host",
                variant: "visit".into(),
                shape: vec![1, words],
                calls: 1,
                ms: 1e3 * start.elapsed().as_secs_f64(),
                gflop: 0.0,
                gb: 4e-9 * words as f64,
            });
        }
    }
}

impl Runner for Segmented<'_> {
    fn on_device(&mut self, graph: Graph, inputs: &[Stored]) -> Result<Vec<Stored>> {
        let program = self.program(Digest::of(graph.fingerprint().as_bytes()), || graph)?;
        let kept = |stored: &Stored| match stored {
            Stored::Device(remote) if let Large::Gpu(kept) = large(remote) => {
                Some(kept.clone()).filter(|kept| program.takes(kept))
            }
            _ => None,
        };
        let words = inputs
            .iter()
            .map(|stored| kept(stored).map_or_else(|| self.download(stored), |_| Ok(Arc::default())));
        let words = words.collect::<Result<Vec<_>>>()?;
        let given = inputs
            .iter()
            .zip(&words)
            .map(|(stored, words)| kept(stored).map_or(Given::Host(cast_slice(words)), Given::Kept));
        self.run(&program, &given.collect::<Vec<_>>())
    }

    fn on_host(&mut self, graph: &Graph, inputs: &[Stored]) -> Result<Vec<Stored>> {
        let words = inputs.iter().map(|stored| self.download(stored)).collect::<Result<Vec<_>>>()?;
        let ((cpu, budget), mut outputs) = (self.device.host()?, vec![Vec::new(); graph.outputs.len()]);
        let beside = self.beside + words.iter().map(|words| 4 * words.len() as u64).sum::<u64>();
        let plan = cpu.compile(graph, &Compile { beside, ..Compile::new(Choice::Defaults, budget) })?;
        plan.run_on_host(&words.iter().map(|words| &words[..]).collect::<Vec<_>>(), &mut outputs)?;
        graph.judge(&outputs)?;
        Ok(outputs.into_iter().map(|words| Stored::Host(Arc::new(words))).collect())
    }

    fn download(&mut self, stored: &Stored) -> Result<Arc<Vec<f32>>> {
        match stored {
            Stored::Host(words) => Ok(words.clone()),
            Stored::Device(remote) => match large(remote) {
                Large::Cpu(words) => Ok(words.clone()),
                Large::Gpu(kept) => {
                    self.visit.words += kept.words();
                    let words = kept.read().inspect_err(|_| self.failed = Some(kept.engine()))?;
                    Ok(Arc::new(cast_vec(words)))
                }
            },
        }
    }

    fn afford(&self, words: usize) -> Result<()> {
        let (needed, budget) = (self.beside + 4 * words as u64, self.device.host()?.1);
        if needed > budget {
            return Err(memory::over_budget(
                format_args!("at least {} MiB", needed.div_ceil(1 << 20)),
                budget,
            ));
        }
        Ok(())
    }

    fn visited(&mut self, node: &str) {
        self.visit.node.get_or_insert_with(|| node.into());
    }
}
