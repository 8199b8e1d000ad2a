//! A graph's steps with their memory laid out.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::kernel::{Output, Step, Task};
use super::pages::Pages;
use super::thread_pool::ThreadPool;
use super::vector::LINE;
use crate::backend::reuse::Frames;
use crate::backend::{Compile, Plan, Run, Timing, make_room};
use crate::base::error::{Error, Result};
use crate::graph::memory::Buffers;
use crate::graph::{Graph, Node, Value, ValueInfo};

/// The number by which [constants](crate::graph::constant) know this backend.
const HOST: u64 = 0;
/// The most inputs, and the most outputs, of any node.
const MAX_OPERANDS: usize = 6;
/// A NaN that no arithmetic gives. Parity and debug builds fill outputs with it, to hold kernels to their contract.
const UNWRITTEN: u32 = 0x7fd5_a3c9;
/// [Work](crate::op::Cost::work) that takes about as long as waking a thread.
const WORK_PER_THREAD: f64 = 2e6;

pub(super) struct CpuPlan {
    pool: Arc<ThreadPool>,
    threads: usize,
    nodes: Vec<Bound>,
    constants: Vec<Arc<Pages>>,
    /// How many each node has.
    tasks: Vec<usize>,
    /// The same in a run that continues a video, if that skips any.
    further_tasks: Option<Vec<usize>>,
    input_words: Vec<usize>,
    output_words: Vec<usize>,
    /// A workspace holds the graph's inner values, then each thread's scratch.
    value_words: usize,
    scratch_words: usize,
    /// Workspaces that no run is using, each with the frames of its last run. Concurrent runs each get their own.
    idle: Mutex<Vec<(Pages, Frames)>>,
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

impl Place {
    fn range(&self) -> Range<usize> {
        self.start..self.start + self.words
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.region == other.region && self.start.max(other.start) < self.range().end.min(other.range().end)
    }
}

/// Whether each word of `whole` is in one of `parts`, which it sorts.
fn covers(parts: &mut [Range<usize>], whole: Range<usize>) -> bool {
    parts.sort_by_key(|part| part.start);
    let reach = |end: usize, part: &Range<usize>| if part.start <= end { end.max(part.end) } else { end };
    parts.iter().fold(whole.start, reach) >= whole.end
}

/// The graph's inputs and outputs are used where the caller has them.
#[derive(Clone, Copy, PartialEq)]
enum Region {
    Input(usize),
    Output(usize),
    Constant(usize),
    Workspace,
}

impl CpuPlan {
    pub fn new(
        graph: &Graph,
        steps: Vec<Step>,
        pool: Arc<ThreadPool>,
        options: &Compile<'_>,
    ) -> Result<Self> {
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
            threads: pool.threads().min(most_tasks).min((work / WORK_PER_THREAD) as usize).max(1),
            pool,
            tasks: steps.iter().map(|step| step.tasks).collect(),
            further_tasks: (!graph.kept.is_empty()).then(|| {
                let tasks =
                    |(node, step): (&Node, &Step)| if graph.is_reused(node.layer) { 0 } else { step.tasks };
                graph.nodes.iter().zip(&steps).map(tasks).collect()
            }),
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
        plan.check_places()?;
        let constants: Vec<_> = constants.iter().map(|value| graph.values[value.0].clone()).collect();
        let outputs: usize = plan.output_words.iter().sum();
        options.afford(plan.workspace_words().saturating_add(outputs) as u64, &constants)?;
        plan.constants = load(&constants, &plan.pool, options.room_beside(&constants))?;
        Ok(plan)
    }

    /// Proves what the unsafe code of a run relies on, whatever built the graph. A run's outputs start uninitialised,
    /// since clearing them would take as long as a memory-bound operator does.
    fn check_places(&self) -> Result<()> {
        let flaw = |what| Err(Error::unsupported(format!("a bug in anywarp: this plan {what}")));
        let mut written: Vec<Vec<Range<usize>>> = vec![Vec::new(); self.output_words.len()];
        for Bound { step, inputs, outputs, .. } in &self.nodes {
            for input in inputs {
                if matches!(input.region, Region::Output(index) if !covers(&mut written[index], input.range()))
                {
                    return flaw("reads an output before it is written");
                }
            }
            for (position, output) in outputs.iter().enumerate().filter(|(_, output)| output.words > 0) {
                if inputs.iter().chain(&outputs[..position]).any(|other| other.overlaps(output)) {
                    return flaw("writes over an operand");
                }
                match output.region {
                    Region::Input(_) | Region::Constant(_) => return flaw("writes to an input or a weight"),
                    _ if step.tasks == 0 => return flaw("has a node that does nothing"),
                    Region::Output(index) => written[index].push(output.range()),
                    Region::Workspace => {}
                }
            }
        }
        match written.iter_mut().zip(&self.output_words).all(|(parts, &words)| covers(parts, 0..words)) {
            true => Ok(()),
            false => flaw("leaves a part of an output unwritten"),
        }
    }

    fn workspace_words(&self) -> usize {
        self.scratch_words.saturating_mul(self.threads).saturating_add(self.value_words)
    }

    /// `begin` is told the node of each task that does.
    fn execute(
        &self,
        inputs: &[&[u32]],
        outputs: &mut [Vec<u32>],
        frames: Frames,
        begin: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        let idle = || self.idle.lock();
        let spare = idle().pop();
        let fresh = || Ok((Pages::new(self.workspace_words())?, Frames::default()));
        let (mut workspace, last) = spare.map_or_else(fresh, Ok)?;
        let tasks = self.further_tasks.as_ref().filter(|_| frames.follow(last)).unwrap_or(&self.tasks);
        assert!(inputs.iter().map(|input| input.len()).eq(self.input_words.iter().copied()));
        assert_eq!(outputs.len(), self.output_words.len());
        let is_watched = self.poison || cfg!(debug_assertions);
        for (output, &words) in outputs.iter_mut().zip(&self.output_words) {
            make_room(output, words)?;
            if is_watched {
                output.resize(words, UNWRITTEN);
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
            outputs: (outputs.iter_mut().zip(&self.output_words))
                .map(|(output, &words)| (output.as_mut_ptr().cast(), words))
                .collect(),
            values: (values.as_mut_ptr(), values.len()),
        };
        let scratches = scratch.chunks_exact_mut(self.scratch_words).take(self.threads);
        let finished = self.pool.run(tasks, scratches, |node, task, scratch, should_stop| {
            begin(node);
            memory.run(&self.nodes[node], task, scratch, should_stop);
        });
        idle().push((workspace, if finished.is_ok() { frames } else { Frames::default() }));
        finished?;
        for (output, &words) in outputs.iter_mut().zip(&self.output_words) {
            // SAFETY: the capacity was reserved above. `check_places` saw that the nodes' outputs cover it. No such node
            // is skipped, all of their tasks have run and none was told to stop, so by `Kernel`'s contract they wrote every element.
            unsafe { output.set_len(words) };
            debug_assert!(self.poison || !output.contains(&UNWRITTEN), "a kernel left an element unwritten");
        }
        Ok(())
    }
}

/// Reads and packs constants, on as many threads as `room` bytes beside them allow.
fn load(constants: &[ValueInfo], pool: &ThreadPool, room: u64) -> Result<Vec<Arc<Pages>>> {
    let place = |info: &ValueInfo| {
        let mut pages = Pages::new(info.words())?;
        info.fill(&mut pages).map(|()| pages)
    };
    let placed: Vec<OnceLock<_>> = constants.iter().map(|_| OnceLock::new()).collect();
    let words: usize = constants.iter().map(ValueInfo::words).sum();
    // A thread holds a constant twice while it packs it.
    let largest = 4 * constants.iter().map(ValueInfo::words).max().unwrap_or(0) as u64;
    let affordable = room.checked_div(largest).map_or(1, |threads| threads.try_into().unwrap_or(usize::MAX));
    let threads = pool.threads().min(words >> 18).min(affordable).max(1);
    pool.run(&[constants.len()], (0..threads).map(|_| Default::default()), |_, index, _, _| {
        placed[index].get_or_init(|| constants[index].on_device(HOST, || place(&constants[index])));
    })?;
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
    fn run(&self, run: &Run<'_>, results: &mut [Vec<u32>]) -> Result<Timing> {
        let begun = vec![OnceLock::new(); run.timed.map_or(0, |_| self.nodes.len())];
        let begin = |node: usize| _ = begun.get(node).map(|start| start.get_or_init(Instant::now));
        let (inputs, reuses) =
            (run.host_inputs()?, self.further_tasks.is_some() && !self.poison && run.timed.is_none());
        self.execute(&inputs, results, if reuses { Frames::of(&inputs) } else { Frames::default() }, &begin)?;
        let (mut timing, mut end, by_layer) = (Timing::default(), Instant::now(), run.timed == Some(true));
        for (node, start) in self.nodes.iter().zip(begun).rev() {
            let start = start.into_inner().unwrap_or(end);
            timing.add(by_layer.then_some(node.layer), end - start);
            end = start;
        }
        (run.accept)(results).map(|()| timing)
    }

    fn memory(&self) -> u64 {
        4 * (self.workspace_words() + self.constants.iter().map(|pages| pages.len()).sum::<usize>()) as u64
    }
}

/// One run's memory, shared by its threads.
struct Memory<'a> {
    inputs: &'a [&'a [u32]],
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
            Region::Input(index) => read_only(bytemuck::cast_slice(self.inputs[index])),
            Region::Constant(index) => read_only(&self.constants[index]),
            Region::Output(index) => self.outputs[index],
            Region::Workspace => self.values,
        };
        assert!(place.start + place.words <= length);
        (base.wrapping_add(place.start), place.words)
    }

    fn run(&self, node: &Bound, index: usize, scratch: &mut [f32], should_stop: &dyn Fn() -> bool) {
        let mut inputs: [&[f32]; MAX_OPERANDS] = [&[]; MAX_OPERANDS];
        for (position, &place) in node.inputs.iter().enumerate() {
            let (start, words) = self.locate(place);
            // SAFETY: the place is in bounds. It is initialised: the workspace starts as zeros, and `check_places` saw
            // that a part of an output is written by earlier nodes, which `ThreadPool` has waited for. Only this node runs
            // now, and `check_places` saw that its outputs overlap none of its inputs, so nothing writes here.
            inputs[position] = unsafe { std::slice::from_raw_parts(start, words) };
        }
        let outputs: [Output; MAX_OPERANDS] = std::array::from_fn(|position| {
            let (start, words) =
                node.outputs.get(position).map_or((self.values.0, 0), |&place| self.locate(place));
            // SAFETY: the place is in bounds, and `check_places` saw that it is in no constant or input of the graph, so
            // it is writable, and that no other operand overlaps it. Only this node's tasks run now.
            unsafe { Output::new(start, words) }
        });
        let (inputs, outputs) = (&inputs[..node.inputs.len()], &outputs[..node.outputs.len()]);
        (node.step.run)(Task { index, inputs, outputs, scratch, should_stop });
    }
}
