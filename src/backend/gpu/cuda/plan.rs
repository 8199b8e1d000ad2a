//! A recording with its memory and its kernels' arguments.
//!
//! An operand that is on the card takes the place of the plan's buffer for it where it can, and is copied otherwise.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::context::{Context, Memory, Span};
use super::ptx::Kernel;
use super::replay::{Recorder, Replay};
use super::stream::{Queue, Stream};
use super::{Cuda, Pipeline};
use crate::backend::gpu::pace::Pace;
use crate::backend::gpu::program::named;
use crate::backend::gpu::recording::{Inputs, Recording, Slice, Step};
use crate::backend::gpu::target::Target;
use crate::backend::gpu::upload::Upload;
use crate::backend::reuse::Frames;
use crate::backend::{Input, Output, Plan, Run, Timing, elsewhere};
use crate::base::error::{Error, Result};

/// Kernels load and store up to this many bytes at once.
const ALIGNMENT: u64 = 16;
/// A graph pays for a plan of so many commands, once it has run so often. By then its submissions have their sizes.
const REPLAYED_COMMANDS: usize = 16;
const PLAIN_RUNS: usize = 2;

pub(super) struct CudaPlan {
    /// Runs take turns, since they share the buffers. It is dropped first, which waits for those still queued.
    /// Beside it are the frames of the last run, if that succeeded.
    stream: Mutex<(Stream, Frames)>,
    /// Where the next run puts its inputs while it waits for its turn.
    landing: Mutex<Option<Landing>>,
    context: Arc<Context>,
    buffers: Vec<Buffer>,
    /// The first of the buffers that are filled with NaN before a run.
    poisoned: usize,
    inputs: Inputs,
    outputs: Vec<Slice>,
    /// Each with its [layer](crate::graph::Node::layer).
    commands: Vec<(usize, Command)>,
    pace: Pace,
    /// The runs so far that could have been replayed.
    plain_runs: AtomicUsize,
    /// A graph for each submission of each kind of run: from bytes or not, and continuing a video or not. `None` if the
    /// driver made none.
    replays: [[OnceLock<Option<Vec<Replay>>>; 2]; 2],
}

/// Memory for each input, and a stream that fills it while the plan's own is busy.
struct Landing {
    stream: Stream,
    inputs: Vec<Memory>,
}

struct Buffer {
    words: usize,
    /// Whether an operand can take its place.
    is_replaceable: bool,
    /// If it usually is replaced, this is allocated only when a run needs it.
    memory: OnceLock<Arc<Memory>>,
}

enum Command {
    Launch(Launch),
    Copy { from: Slice, to: Slice },
}

struct Launch {
    pipeline: Arc<Pipeline>,
    grid: [u32; 2],
    /// Without the addresses of `slices`.
    arguments: Vec<u32>,
    slices: Vec<Slice>,
}

impl Launch {
    fn arguments(&self, places: &Places) -> Result<Vec<u32>> {
        let mut block = self.arguments.clone();
        for (index, slice) in self.slices.iter().enumerate() {
            Kernel::rebind(&mut block, index, places.of(slice)?.address);
        }
        Ok(block)
    }
}

/// Where each of a plan's buffers is during one run.
struct Places(Vec<Span>);

impl Places {
    fn of(&self, slice: &Slice) -> Result<Span> {
        self.0[slice.buffer].part(&slice.words)
    }
}

impl CudaPlan {
    pub fn new(cuda: &Cuda, recording: &Recording, target: &Target, poison: bool) -> Result<Self> {
        let (stream, constants) = (Stream::new(&cuda.context)?, recording.constants.len());
        let mut is_written = vec![false; constants + recording.buffers.len()];
        let mut pipelines = cuda.pipelines(recording)?.into_iter();
        let mut command = |step: &Step| -> Result<Command> {
            let dispatch = match step {
                Step::Dispatch(dispatch) => dispatch,
                Step::Copy { from, to } => {
                    is_written[to.buffer] = true;
                    return Ok(Command::Copy { from: from.clone(), to: to.clone() });
                }
            };
            let pipeline = pipelines.next().expect("each dispatch has one");
            let slice = |name: &str| named(&dispatch.bindings, name);
            let Pipeline { function, interface } = &*pipeline;
            for storage in &interface.storage {
                is_written[slice(&storage.name)?.buffer] |= storage.writable;
            }
            let uniforms = interface.encode(&dispatch.uniforms)?;
            Ok(Command::Launch(Launch {
                arguments: function.kernel.arguments(&uniforms, |name| Ok((0, slice(name)?.words.len())))?,
                slices: function.kernel.buffers().map(|name| slice(name).cloned()).collect::<Result<_>>()?,
                grid: dispatch.grid,
                pipeline,
            }))
        };
        let commands = recording
            .steps
            .iter()
            .map(|(layer, step)| Ok((*layer, command(step)?)))
            .collect::<Result<_>>()?;

        let constant = |info| {
            let memory = cuda.constant(info, &stream)?;
            Ok(Buffer { words: memory.words, is_replaceable: false, memory: memory.into() })
        };
        // Other values may share a buffer. An output's memory can be lent to them, and an input's cannot.
        let other = |(&words, index): (&usize, usize)| {
            let holder = |slices: &[Slice]| {
                slices.iter().find(|slice| slice.buffer == index).map(|slice| slice.words == (0..words))
            };
            let is_replaceable = match holder(&recording.inputs.words) {
                Some(is_whole) => is_whole && !is_written[index],
                None => holder(&recording.outputs) == Some(true),
            };
            let buffer = Buffer { words, is_replaceable, memory: OnceLock::new() };
            if !(is_replaceable && cuda.is_shared) {
                buffer.own(&cuda.context)?;
            }
            Ok(buffer)
        };
        let others = recording.buffers.iter().zip(constants..).map(other);
        Ok(Self {
            buffers: recording.constants.iter().map(constant).chain(others).collect::<Result<_>>()?,
            poisoned: if poison { constants } else { usize::MAX },
            inputs: recording.inputs.clone(),
            outputs: recording.outputs.clone(),
            commands,
            pace: Pace::new(recording, target),
            plain_runs: AtomicUsize::new(0),
            replays: Default::default(),
            landing: Mutex::default(),
            context: cuda.context.clone(),
            stream: Mutex::new((stream, Frames::default())),
        })
    }

    fn places(&self, run: &Run<'_>) -> Result<Places> {
        let mut offered = vec![None; self.buffers.len()];
        for (slice, output) in self.outputs.iter().zip(run.outputs) {
            match *output {
                Output::Host => {}
                Output::Cuda(span) => offered[slice.buffer] = Some(span.part(&(0..slice.words.len()))?),
                Output::Wgpu { .. } => return Err(elsewhere()),
            }
        }
        for (slice, input) in self.inputs.words.iter().zip(run.inputs) {
            offered[slice.buffer] = match *input {
                Input::Host(_) => None,
                Input::Cuda(span) => Some(span.part(&(0..slice.words.len()))?),
                Input::Wgpu(..) => return Err(elsewhere()),
            };
        }
        let place = |(buffer, offered): (&Buffer, Option<Span>)| match offered {
            Some(span)
                if buffer.is_replaceable
                    && span.words == buffer.words
                    && span.address.is_multiple_of(ALIGNMENT) =>
            {
                Ok(span)
            }
            _ => buffer.own(&self.context),
        };
        self.buffers.iter().zip(offered).map(place).collect::<Result<_>>().map(Places)
    }

    /// Uploads inputs that are all on the host, beside the run that is under way.
    fn land(&self, landing: &mut Option<Landing>, upload: &Upload<'_>) -> Result<()> {
        let allocate = |slice: &Slice| self.context.allocate(slice.words.len());
        let Landing { stream, inputs } = match landing {
            Some(landing) => landing,
            None => landing.insert(Landing {
                stream: Stream::new(&self.context)?,
                inputs: self.inputs.words.iter().map(allocate).collect::<Result<_>>()?,
            }),
        };
        let fill = |queue: &mut _| {
            upload.inputs().zip(&*inputs).try_for_each(|((input, _), memory)| match input {
                Input::Host(words) => Queue::upload(queue, words, memory.span().part(&(0..words.len()))?),
                _ => Err(elsewhere()),
            })
        };
        stream.enter(None)?.finish(fill).map(drop)
    }

    fn load<'a>(
        &self,
        queue: &mut Queue<'a>,
        places: &Places,
        upload: &'a Upload<'_>,
        landed: Option<&Landing>,
    ) -> Result<()> {
        for memory in self.buffers.iter().skip(self.poisoned).filter_map(|buffer| buffer.memory.get()) {
            queue.fill(memory.span(), u32::MAX)?;
        }
        if let Some(Landing { inputs, .. }) = landed {
            let mut pairs = inputs.iter().zip(upload.inputs());
            return pairs.try_for_each(|(from, (_, slice))| queue.copy(from.span(), places.of(slice)?));
        }
        upload.inputs().try_for_each(|(input, slice)| match (input, places.of(slice)?) {
            (Input::Host(words), to) => queue.upload(words, to),
            (Input::Cuda(from), to) if from.address != to.address => queue.copy(from, to),
            _ => Ok(()),
        })
    }

    /// A graph holds its addresses, so it serves only runs in the plan's own memory.
    fn replays(
        &self,
        run: &Run<'_>,
        places: &Places,
        first_step: usize,
        continues: bool,
    ) -> Option<&[Replay]> {
        let is_plain = run.timed.is_none() && run.stream.is_none() && run.host_inputs().is_ok();
        if !is_plain
            || self.commands.len() < REPLAYED_COMMANDS
            || self.plain_runs.fetch_add(1, Ordering::Relaxed) < PLAIN_RUNS
        {
            return None;
        }
        let record = |steps: Range<usize>| {
            let mut recorder = Recorder::new(&self.context)?;
            for (_, command) in
                self.inputs.taken(steps, continues).into_iter().flat_map(|steps| &self.commands[steps])
            {
                let Command::Launch(launch) = command else {
                    return Err(Error::unsupported("the plan has copies"));
                };
                // SAFETY: as in `submit`. The memory and the kernel are the plan's, and so last as long as the graph.
                unsafe {
                    recorder.launch(&launch.pipeline.function, launch.grid, &launch.arguments(places)?)
                }?;
            }
            recorder.finish()
        };
        let made = self.replays[usize::from(first_step == 0)][usize::from(continues)].get_or_init(|| {
            let replays = self.pace.submissions(first_step).into_iter().map(record).collect::<Result<_>>();
            replays.inspect_err(|error| log::debug!("launching without a CUDA graph: {}", error.cause())).ok()
        });
        made.as_deref()
    }

    /// Queues those of its commands that are in `wanted`, a submission at a time.
    fn compute(
        &self,
        queue: &mut Queue<'_>,
        places: &Places,
        wanted: Range<usize>,
        continues: bool,
    ) -> Result<()> {
        let clip = |steps: Range<usize>| steps.start..steps.end.min(wanted.end);
        for steps in
            self.pace.submissions(wanted.start).into_iter().map(clip).filter(|steps| !steps.is_empty())
        {
            if steps.start > wanted.start {
                queue.end_batch()?;
            }
            for steps in self.inputs.taken(steps, continues) {
                Self::submit(queue, places, &self.commands[steps])?;
            }
        }
        Ok(())
    }

    /// `commands` are some of this plan's.
    fn submit(queue: &mut Queue<'_>, places: &Places, commands: &[(usize, Command)]) -> Result<()> {
        commands.iter().try_for_each(|(_, command)| match command {
            Command::Copy { from, to } => queue.copy(places.of(from)?, places.of(to)?),
            Command::Launch(launch) => {
                // SAFETY: `new` made the arguments with this kernel, for slices of these lengths. Their memory is the
                // plan's, which waits before it frees any, or a `Span` of the caller's.
                unsafe { queue.launch(&launch.pipeline.function, launch.grid, &launch.arguments(places)?) }
            }
        })
    }
}

impl Buffer {
    fn own(&self, context: &Arc<Context>) -> Result<Span> {
        if self.memory.get().is_none() {
            drop(self.memory.set(Arc::new(context.allocate(self.words)?)));
        }
        Ok(self.memory.wait().span())
    }
}

impl Plan for CudaPlan {
    fn run(&self, run: &Run<'_>, results: &mut [Vec<u32>]) -> Result<Timing> {
        // Before the lock, so that it overlaps the run of another thread.
        let upload = Upload::new(&self.inputs, run)?;
        let is_next = self.stream.is_locked() && run.timed.is_none() && run.host_inputs().is_ok();
        let mut landing = is_next.then(|| self.landing.lock());
        if let Some(landing) = &mut landing {
            self.land(landing, &upload)?;
            (run.permit)()?;
        }
        let (stream, last) = &mut *self.stream.lock();
        let continues = upload.frames.follow(std::mem::take(last)) && self.poisoned == usize::MAX;
        let (mut queue, places, start) = (stream.enter(run.stream)?, self.places(run)?, Instant::now());
        // The landing is free for the run after this as soon as it has been copied.
        if let Some(landing) = landing {
            queue.finish(|queue| self.load(queue, &places, &upload, landing.as_ref()))?;
        }
        let load = |queue: &mut _| if is_next { Ok(()) } else { self.load(queue, &places, &upload, None) };
        let replays = self.replays(run, &places, upload.first_step, continues);
        let compute = |queue: &mut Queue<'_>| match replays {
            Some(replays) => replays.iter().try_for_each(|replay| queue.replay(replay)),
            None => self.compute(queue, &places, upload.first_step..self.commands.len(), continues),
        };
        let waits = run.stream.is_none() || run.outputs.iter().any(|output| matches!(output, Output::Host));
        let mut timing = Timing::default();
        if let Some(by_layer) = run.timed {
            queue.finish(load)?;
            (timing.transfer, timing.timestamps) = (Some(start.elapsed()), true);
            let mut steps = 0..upload.first_step;
            for commands in self.commands[steps.end..].chunk_by(|a, b| !by_layer || a.0 == b.0) {
                steps = steps.end..steps.end + commands.len();
                timing.add(
                    by_layer.then_some(commands[0].0),
                    queue.finish(|queue| self.compute(queue, &places, steps.clone(), false))?,
                );
            }
        } else if waits {
            queue.finish(|queue| load(queue).and_then(|()| compute(queue)))?;
            self.pace.observe(start.elapsed());
        } else if run.inputs.iter().any(|input| matches!(input, Input::Host(_))) {
            queue.finish(load).and_then(|_| compute(&mut queue))?;
        } else {
            load(&mut queue).and_then(|()| compute(&mut queue))?;
        }

        let start = Instant::now();
        for ((slice, output), result) in self.outputs.iter().zip(run.outputs).zip(&mut *results) {
            result.clear();
            match (places.of(slice)?, output) {
                (from, Output::Host) => queue.download(from, result)?,
                (from, &Output::Cuda(to)) if from.address == to.address => {}
                (from, &Output::Cuda(to)) if run.stream.is_some() => queue.copy(from, to)?,
                (from, &Output::Cuda(to)) => drop(queue.finish(|queue| queue.copy(from, to))?),
                (_, Output::Wgpu { .. }) => return Err(elsewhere()),
            }
        }
        timing.transfer = timing.transfer.map(|there| there + start.elapsed());
        (run.accept)(results)?;
        *last = upload.frames;
        Ok(timing)
    }

    fn dispatches(&self) -> usize {
        self.commands.len()
    }

    fn memory(&self) -> u64 {
        self.buffers
            .iter()
            .filter_map(|buffer| buffer.memory.get())
            .map(|memory| 4 * memory.words as u64)
            .sum()
    }
}
