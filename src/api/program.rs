//! A [drafted](Draft) graph on a device, whose weights and results can stay there between runs.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::cast_slice;
use parking_lot::Mutex;

use super::device::Device;
use crate::backend::gpu::Resident;
use crate::backend::{Engine, Input, Output, Run};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::precision::Precision;
use crate::graph::{Graph, Value};
use crate::import::instructions::Draft;
use crate::io::digest::Digest;
use crate::runtime::Job;
use crate::runtime::profile::Profile;

/// It stays on the best device, and fails rather than move to another.
pub struct Program {
    job: Job,
    engine: Arc<dyn Engine>,
    /// For each output that stays on a GPU, the memory that earlier runs left it in. What no caller holds is used again.
    pools: Vec<Option<Pool>>,
}

type Pool = Mutex<Vec<Arc<dyn Resident>>>;

/// A value on a GPU.
#[derive(Clone)]
pub struct Kept {
    engine: Arc<dyn Engine>,
    resident: Arc<dyn Resident>,
}

/// The copy that a GPU has of a weight, with what tells whether that has changed.
#[derive(Default)]
pub struct Mirror(Mutex<Option<(Digest, Kept)>>);

/// Floats, 32-bit integers, or a word for each boolean.
pub enum Given<'a> {
    /// It is uploaded for this run.
    Host(&'a [u32]),
    /// It is uploaded if it differs from its mirror.
    Weight(&'a [u32], &'a Mirror),
    /// It is from a program of the same device.
    Kept(Kept),
}

/// One output of a run.
pub enum Made {
    /// As in [`Given`].
    Host(Vec<u32>),
    /// Only on a GPU.
    Kept(Kept),
}

impl Given<'_> {
    pub(super) fn read(&self) -> Result<Cow<'_, [u32]>> {
        match self {
            Self::Host(words) | Self::Weight(words, _) => Ok(Cow::Borrowed(words)),
            Self::Kept(kept) => kept.read().map(Cow::Owned),
        }
    }
}

impl Kept {
    pub(super) fn words(&self) -> usize {
        self.resident.words()
    }

    pub(super) fn engine(&self) -> Arc<dyn Engine> {
        self.engine.clone()
    }

    /// Brings it to the host.
    pub fn read(&self) -> Result<Vec<u32>> {
        self.engine.driver().expect("only a GPU keeps values").download(self.resident.as_ref())
    }
}

impl Program {
    /// Each output is a term's number, and whether it is to stay on a GPU.
    pub fn new(
        device: &Device,
        draft: Draft,
        outputs: &[(usize, bool)],
        precision: Precision,
    ) -> Result<Self> {
        let mut graph = draft.finish(&outputs.iter().map(|&(term, _)| term).collect::<Vec<_>>())?;
        (graph.precision, graph.is_resident) = (precision, true);
        let sizes = sizes(&graph);
        let job = device.prepare_on_best(graph).map_err(|error| explained(error, &sizes))?;
        Ok(Self::of(job, &outputs.iter().map(|&(_, stays)| stays).collect::<Vec<_>>()))
    }

    /// `stays` has an item for each output but the checks.
    pub(super) fn of(job: Job, stays: &[bool]) -> Self {
        let engine = job.engine();
        let pools =
            stays.iter().map(|&stays| (stays && engine.driver().is_some()).then(Mutex::default)).collect();
        Self { job, engine, pools }
    }

    pub(super) fn job(&self) -> &Job {
        &self.job
    }

    /// Whether it is on this program's device.
    pub(super) fn takes(&self, kept: &Kept) -> bool {
        Arc::ptr_eq(&kept.engine, &self.engine)
    }

    /// Those of one run on a GPU.
    pub fn dispatches(&self) -> usize {
        self.job.dispatches()
    }

    /// Gives the outputs, and the bytes that went to a GPU and came back.
    pub fn run(&self, inputs: &[Given<'_>]) -> Result<(Vec<Made>, [usize; 2])> {
        self.execute(inputs, None).map_err(|error| explained(error, &sizes(&self.job.graph)))
    }

    pub(super) fn execute(
        &self,
        given: &[Given<'_>],
        profile: Option<&mut Profile>,
    ) -> Result<(Vec<Made>, [usize; 2])> {
        let graph = &self.job.graph;
        let words = |given: &Given<'_>| match given {
            Given::Host(words) | Given::Weight(words, _) => words.len(),
            Given::Kept(kept) if self.takes(kept) => kept.resident.words(),
            Given::Kept(_) => 0,
        };
        if !given.iter().map(words).eq(graph.inputs.iter().map(|&input| graph.words(input))) {
            return Err(Error::invalid(
                "an operand has another size than it was compiled for, or another device",
            ));
        }
        let (on_device, mut uploaded) = self.upload_weights(given)?;
        let input = |(given, kept): (&'_ Given<'_>, &'_ Option<Kept>)| -> Option<usize> {
            kept.is_none().then(|| words(given))
        };
        uploaded += given.iter().zip(&on_device).filter_map(input).sum::<usize>();
        let inputs: Vec<_> = (given.iter().zip(&on_device))
            .map(|pair| match pair {
                (Given::Kept(kept), _) | (_, Some(kept)) => kept.resident.as_input(),
                (Given::Host(words) | Given::Weight(words, _), None) => Input::Host(words),
            })
            .collect();

        let place = |(pool, &value): (&Option<Pool>, &Value)| {
            pool.as_ref().map(|pool| self.take(&mut pool.lock(), graph.words(value))).transpose()
        };
        let places = self.pools.iter().zip(&graph.outputs).map(place).collect::<Result<Vec<_>>>()?;
        let output =
            |index| places.get(index).and_then(Option::as_deref).map_or(Output::Host, Resident::as_output);
        let outputs: Vec<_> = (0..graph.outputs.len()).map(output).collect();
        let run = Run::new(&inputs, &outputs);
        let results =
            profile.map_or_else(|| self.job.run(&run), |profile| self.job.run_timed(&run, profile))?;
        graph.judge(&results)?;

        let moved = [uploaded, results.iter().map(Vec::len).sum()];
        let made = |(place, words): (Option<_>, _)| {
            place.map_or(Made::Host(words), |resident| {
                Made::Kept(Kept { engine: self.engine.clone(), resident })
            })
        };
        let word_bytes = if self.engine.driver().is_some() { 4 } else { 0 };
        Ok((places.into_iter().zip(results).map(made).collect(), moved.map(|words| word_bytes * words)))
    }

    fn allocate(&self, words: usize) -> Result<Arc<dyn Resident>> {
        self.engine.driver().expect("only a GPU keeps values").allocate(words)
    }

    fn take(&self, pool: &mut Vec<Arc<dyn Resident>>, words: usize) -> Result<Arc<dyn Resident>> {
        if let Some(free) = pool.iter().find(|resident| Arc::strong_count(resident) == 1) {
            return Ok(free.clone());
        }
        pool.push(self.allocate(words)?);
        Ok(pool[pool.len() - 1].clone())
    }

    /// Where each input is on a GPU, if it is, and the words that were uploaded for that. A weight is known by its values,
    /// since a write through PyTorch's `.data` or through NumPy leaves no other trace.
    fn upload_weights(&self, given: &[Given<'_>]) -> Result<(Vec<Option<Kept>>, usize)> {
        let Some(driver) = self.engine.driver() else { return Ok((vec![None; given.len()], 0)) };
        let is_here = |(_, kept): &(Digest, Kept)| Arc::ptr_eq(&kept.engine, &self.engine);
        let (mut placed, mut changed) = (Vec::new(), Vec::new());
        for given in given {
            placed.push(match *given {
                Given::Host(_) => None,
                Given::Kept(ref kept) => Some(kept.clone()),
                Given::Weight(words, Mirror(lock)) => {
                    let (digest, mut mirror) = (Digest::of(cast_slice(words)), lock.lock());
                    if let Some((_, kept)) = mirror.as_ref().filter(|old| old.0 == digest && is_here(old)) {
                        Some(kept.clone())
                    } else {
                        // Until the upload is done, the mirror is empty. Another thread's run may still read the old copy.
                        let old = mirror.take().filter(is_here).map(|(_, kept)| kept.resident);
                        let free =
                            old.filter(|old| Arc::strong_count(old) == 1 && old.words() == words.len());
                        let resident = free.map_or_else(|| self.allocate(words.len()), Ok)?;
                        let kept = Kept { engine: self.engine.clone(), resident };
                        changed.push((words, kept.clone(), lock, digest));
                        Some(kept)
                    }
                }
            });
        }
        let copies: Vec<_> = changed.iter().map(|(words, kept, ..)| (*words, &*kept.resident)).collect();
        if !copies.is_empty() {
            driver.upload(&copies)?;
        }
        let uploaded = copies.iter().map(|(words, _)| words.len()).sum();
        for (_, kept, mirror, digest) in changed {
            *mirror.lock() = Some((digest, kept));
        }
        Ok((placed, uploaded))
    }
}

/// The MiB of a graph's inputs and outputs.
fn sizes(graph: &Graph) -> [usize; 2] {
    [&graph.inputs, &graph.outputs]
        .map(|values| values.iter().map(|&value| graph.words(value)).sum::<usize>().div_ceil(1 << 18))
}

fn explained(error: Error, [inputs, outputs]: &[usize; 2]) -> Error {
    match error.kind() {
        ErrorKind::OutOfMemory => error
            .within(format_args!(
                "a pass with {inputs} MiB of weights and inputs, and {outputs} MiB of results"
            ))
            .with_help("use a smaller batch or smaller pictures, or checkpoint some layers"),
        _ => error,
    }
}
