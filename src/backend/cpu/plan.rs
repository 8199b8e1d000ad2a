//! A graph's steps with their memory laid out.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use super::kernel::{Output, Step, Task};
use super::pages::Pages;
use super::team::Team;
use super::vector::LINE;
use crate::backend::{Compile, Plan, Timing, make_room};
use crate::error::Result;
use crate::graph::memory::Buffers;
use crate::graph::{Graph, Value, ValueInfo};

/// The number by which [constants](crate::graph::constant) know this backend.
const HOST: u64 = 0;
/// The most inputs, and the most outputs, of any node.
const MAX_OPERANDS: usize = 6;
/// [Work](crate::op::Cost::work) that takes about as long as waking a thread.
const WORK_PER_THREAD: f64 = 2e6;

pub(super) struct CpuPlan {
    team: Arc<Team>,
    threads: usize,
    nodes: Vec<Bound>,
    constants: Vec<Arc<Pages>>,
    /// See [`Team::run`].
    ends: Vec<usize>,
    input_words: Vec<usize>,
    output_words: Vec<usize>,
    /// A workspace holds the graph's inner values, then each thread's scratch.
    value_words: usize,
    scratch_words: usize,
    /// Workspaces that no run is using. Concurrent runs each get their own.
    idle: Mutex<Vec<Pages>>,
    poison: bool,
}

struct Bound {
    step: Step,
    layer: usize,
    inputs: Vec<Place>,
    outputs: Vec<Place>,
}

/// Where a value lives: `words` from `start` on in some region.
#[derive(Clone, Copy)]
struct Place {
    region: Region,
    start: usize,
    words: usize,
}

/// The graph's inputs and outputs are used where the caller has them.
#[derive(Clone, Copy)]
enum Region {
    Input(usize),
    Output(usize),
    Constant(usize),
    Workspace,
}

impl CpuPlan {
    pub fn new(graph: &Graph, steps: Vec<Step>, team: Arc<Team>, options: &Compile<'_>) -> Result<Self> {
        let buffers =
            Buffers::plan(graph, |value| graph.inputs.contains(&value) || graph.outputs.contains(&value));
        // The spare line keeps buffers whose size is a power of two out of each other's cache sets.
        let room = |words: usize| words.next_multiple_of(LINE) + LINE;
        let starts = running_totals(buffers.words.iter().map(|&words| room(words)));
        let constants = graph.constants();
        let place = |&value: &Value| {
            let ((root, start), words) = (graph.root(value), graph.words(value));
            if let Some(buffer) = buffers.of(root) {
                return Place { region: Region::Workspace, start: starts[buffer] + start, words };
            }
            let among = |values: &[Value]| values.iter().position(|&other| other == root);
            let external =
                among(&graph.inputs).map(Region::Input).or(among(&graph.outputs).map(Region::Output));
            let region = external.or_else(|| among(&constants).map(Region::Constant));
            Place { region: region.expect("a node's operand is planned unless it is external"), start, words }
        };
        let work = graph.total_cost().work();
        let most_tasks = steps.iter().map(|step| step.tasks).max().unwrap_or(1);
        let words = |values: &[Value]| values.iter().map(|&value| graph.words(value)).collect();
        let mut plan = Self {
            constants: Vec::new(),
            threads: team.threads().min(most_tasks).min((work / WORK_PER_THREAD) as usize).max(1),
            team,
            ends: running_totals(steps.iter().map(|step| step.tasks))[1..].to_vec(),
            input_words: words(&graph.inputs),
            output_words: words(&graph.outputs),
            value_words: starts[buffers.words.len()],
            scratch_words: room(steps.iter().map(|step| step.scratch).max().unwrap_or(0).min(usize::MAX / 2)),
            nodes: (graph.nodes.iter().zip(steps))
                .map(|(node, step)| Bound {
                    step,
                    layer: node.layer,
                    inputs: node.inputs.iter().map(place).collect(),
                    outputs: node.outputs.iter().map(place).collect(),
                })
                .collect(),
            idle: Mutex::default(),
            poison: options.poison,
        };
        let constants: Vec<_> = constants.iter().map(|value| graph.values[value.0].clone()).collect();
        let outputs: usize = plan.output_words.iter().sum();
        options.afford(plan.workspace_words().saturating_add(outputs) as u64, &constants)?;
        plan.constants = load(&constants, &plan.team)?;
        Ok(plan)
    }

    fn workspace_words(&self) -> usize {
        self.scratch_words.saturating_mul(self.threads).saturating_add(self.value_words)
    }

    /// `begin` is told when each node's first task does.
    fn execute(
        &self,
        inputs: &[&[f32]],
        outputs: &mut [Vec<f32>],
        begin: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut workspace = spare.map_or_else(|| Pages::new(self.workspace_words()), Ok)?;
        assert!(inputs.iter().map(|input| input.len()).eq(self.input_words.iter().copied()));
        assert_eq!(outputs.len(), self.output_words.len());
        for (output, &words) in outputs.iter_mut().zip(&self.output_words) {
            make_room(output, words)?;
            if self.poison {
                output.resize(words, f32::NAN);
                output.clear();
            }
        }
        if self.poison {
            workspace.fill(f32::NAN);
        }
        let (values, scratch) = workspace.split_at_mut(self.value_words);
        let memory = Memory {
            inputs,
            constants: &self.constants,
            outputs: outputs.iter_mut().map(Vec::as_mut_ptr).zip(self.output_words.iter().copied()).collect(),
            values: (values.as_mut_ptr(), values.len()),
        };
        let scratches = scratch.chunks_exact_mut(self.scratch_words).take(self.threads);
        self.team.run(&self.ends, scratches, |node, task, scratch| {
            if task == 0 {
                begin(node);
            }
            memory.run(&self.nodes[node], task, scratch);
        });
        for (output, &words) in outputs.iter_mut().zip(&self.output_words) {
            // SAFETY: the capacity was reserved above. Nodes make all of each of the graph's outputs, all
            // of their tasks have run, and by `Kernel`'s contract they wrote every element.
            unsafe { output.set_len(words) };
        }
        idle().push(workspace);
        Ok(())
    }
}

/// Reads and packs constants on all threads.
fn load(constants: &[ValueInfo], team: &Team) -> Result<Vec<Arc<Pages>>> {
    let place = |info: &ValueInfo| {
        let mut pages = Pages::new(info.words())?;
        info.fill(&mut pages).map(|()| pages)
    };
    let placed: Vec<OnceLock<_>> = constants.iter().map(|_| OnceLock::new()).collect();
    let words: usize = constants.iter().map(ValueInfo::words).sum();
    let threads = team.threads().min(words >> 18).max(1);
    team.run(&[constants.len()], (0..threads).map(|_| Default::default()), |_, index, _| {
        placed[index].get_or_init(|| constants[index].on_device(HOST, || place(&constants[index])));
    });
    placed.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// 0, and the sum up to each item.
fn running_totals(items: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut totals = vec![0];
    for item in items {
        totals.push(totals[totals.len() - 1] + item);
    }
    totals
}

impl Plan for CpuPlan {
    fn run(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>]) -> Result<()> {
        self.execute(inputs, outputs, &|_| ())
    }

    fn measure(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>], by_layer: bool) -> Result<Timing> {
        let begun: Vec<OnceLock<Instant>> = self.nodes.iter().map(|_| OnceLock::new()).collect();
        self.execute(inputs, outputs, &|node| _ = begun[node].set(Instant::now()))?;
        let (mut timing, mut end) = (Timing::default(), Instant::now());
        for (node, start) in self.nodes.iter().zip(begun).rev() {
            let start = start.into_inner().unwrap_or(end);
            timing.add(by_layer.then_some(node.layer), end - start);
            end = start;
        }
        Ok(timing)
    }

    fn memory(&self) -> u64 {
        4 * (self.workspace_words() + self.constants.iter().map(|pages| pages.len()).sum::<usize>()) as u64
    }
}

/// One run's memory, shared by its threads.
struct Memory<'a> {
    inputs: &'a [&'a [f32]],
    outputs: Vec<(*mut f32, usize)>,
    constants: &'a [Arc<Pages>],
    values: (*mut f32, usize),
}

// SAFETY: the pointers come from exclusive borrows that outlive the run. Threads use them only in
// `Memory::run`, which says why they do not race.
unsafe impl Sync for Memory<'_> {}

impl Memory<'_> {
    fn locate(&self, place: Place) -> (*mut f32, usize) {
        let read_only = |values: &[f32]| (values.as_ptr().cast_mut(), values.len());
        let (base, length) = match place.region {
            Region::Input(index) => read_only(self.inputs[index]),
            Region::Constant(index) => read_only(&self.constants[index]),
            Region::Output(index) => self.outputs[index],
            Region::Workspace => self.values,
        };
        assert!(place.start + place.words <= length);
        (base.wrapping_add(place.start), place.words)
    }

    fn run(&self, node: &Bound, index: usize, scratch: &mut [f32]) {
        let mut inputs: [&[f32]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
        for (position, &place) in node.inputs.iter().enumerate() {
            let (start, words) = self.locate(place);
            // SAFETY: the place is in bounds, and was filled by the caller or by an earlier node, all of
            // whose tasks `Team` has waited for. Only this node runs now, and its outputs overlap
            // none of its inputs, even as views of one value, so nothing writes here.
            inputs[position] = unsafe { std::slice::from_raw_parts(start, words) };
        }
        let outputs: [Output; MAX_OPERANDS] = std::array::from_fn(|position| {
            let (start, words) =
                node.outputs.get(position).map_or((self.values.0, 0), |&place| self.locate(place));
            // SAFETY: a node's output is never in a constant or an input of the graph, so it is writable.
            // No value that is ready and still needed has any of its memory, and only this node's tasks run now.
            unsafe { Output::new(start, words) }
        });
        let (inputs, outputs) = (&inputs[..node.inputs.len()], &outputs[..node.outputs.len()]);
        (node.step.run)(Task { index, inputs, outputs, scratch });
    }
}
