//! A recording with its memory and its kernels' arguments.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::context::{Memory, Span};
use super::stream::{Queue, Stream};
use super::{Cuda, Pipeline};
use crate::backend::gpu::program::named;
use crate::backend::gpu::recording::{Recording, Slice, Step};
use crate::backend::gpu::target::Target;
use crate::backend::{Plan, Timing};
use crate::base::error::Result;

pub(super) struct CudaPlan {
    /// Every span below is into these. The first hold constants.
    buffers: Vec<Arc<Memory>>,
    inputs: Vec<Span>,
    outputs: Vec<Span>,
    /// What is filled with NaN before a run.
    poisoned: Vec<Span>,
    /// Each with its [layer](crate::graph::Node::layer).
    commands: Vec<(usize, Command)>,
    /// Runs take turns, since they share the buffers.
    stream: Mutex<Stream>,
}

enum Command {
    Launch { pipeline: Arc<Pipeline>, grid: [u32; 2], arguments: Vec<u32> },
    Copy { from: Span, to: Span },
    EndOfSubmission,
}

impl CudaPlan {
    pub fn new(cuda: &Cuda, recording: &Recording, target: &Target, poison: bool) -> Result<Self> {
        let stream = Stream::new(&cuda.context)?;
        let constants = recording.constants.iter().map(|info| cuda.constant(info, &stream));
        let others = recording.buffers.iter().map(|&words| cuda.context.allocate(words).map(Arc::new));
        let buffers = constants.chain(others).collect::<Result<Vec<_>>>()?;

        let span = |slice: &Slice| buffers[slice.buffer].span(slice.words.clone());
        let command = |step: &Step| -> Result<Command> {
            Ok(match step {
                Step::Copy { from, to } => Command::Copy { from: span(from)?, to: span(to)? },
                Step::Dispatch(dispatch) => {
                    let pipeline = cuda.pipeline(&dispatch.program)?;
                    let uniforms = pipeline.interface.encode(&dispatch.uniforms)?;
                    let arguments = pipeline.function.kernel.arguments(&uniforms, |name| {
                        span(named(&dispatch.bindings, name)?).map(|span| (span.address, span.words))
                    })?;
                    Command::Launch { pipeline, grid: dispatch.grid, arguments }
                }
            })
        };
        let mut commands = Vec::new();
        for steps in recording.submissions(target) {
            commands.extend(commands.last().map(|&(layer, _)| (layer, Command::EndOfSubmission)));
            for (layer, step) in steps {
                commands.push((*layer, command(step)?));
            }
        }
        let scratch = buffers[recording.constants.len()..].iter().filter(|_| poison);
        Ok(Self {
            inputs: recording.inputs.iter().map(span).collect::<Result<_>>()?,
            outputs: recording.outputs.iter().map(span).collect::<Result<_>>()?,
            poisoned: scratch.map(|memory| memory.span(0..memory.words)).collect::<Result<_>>()?,
            commands,
            buffers,
            stream: Mutex::new(stream),
        })
    }

    fn upload<'a>(&self, queue: &mut Queue<'a>, inputs: &[&'a [f32]]) -> Result<()> {
        self.poisoned.iter().try_for_each(|&span| queue.fill(span, u32::MAX))?;
        self.inputs.iter().zip(inputs).try_for_each(|(&span, values)| queue.upload(values, span))
    }

    /// `commands` are some of this plan's.
    fn submit(queue: &mut Queue<'_>, commands: &[(usize, Command)]) -> Result<()> {
        commands.iter().try_for_each(|(_, command)| match command {
            Command::Copy { from, to } => queue.copy(*from, *to),
            Command::EndOfSubmission => queue.end_batch(),
            // SAFETY: `new` made the arguments with this kernel, from buffers that the plan holds.
            Command::Launch { pipeline, grid, arguments } => unsafe {
                queue.launch(&pipeline.function, *grid, arguments)
            },
        })
    }

    fn download(&self, stream: &Stream, outputs: &mut [Vec<f32>]) -> Result<()> {
        self.outputs.iter().zip(outputs).try_for_each(|(&span, output)| stream.download(span, output))
    }
}

impl Plan for CudaPlan {
    fn run(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>]) -> Result<()> {
        let stream = self.stream.lock();
        stream.run(|queue| self.upload(queue, inputs).and_then(|()| Self::submit(queue, &self.commands)))?;
        self.download(&stream, outputs)
    }

    fn measure(&self, inputs: &[&[f32]], outputs: &mut [Vec<f32>], by_layer: bool) -> Result<Timing> {
        let stream = self.stream.lock();
        let start = Instant::now();
        stream.run(|queue| self.upload(queue, inputs))?;
        let (there, mut timing) = (start.elapsed(), Timing { timestamps: true, ..Timing::default() });
        for commands in self.commands.chunk_by(|a, b| !by_layer || a.0 == b.0) {
            timing.add(by_layer.then_some(commands[0].0), stream.run(|queue| Self::submit(queue, commands))?);
        }
        let start = Instant::now();
        self.download(&stream, outputs)?;
        Ok(Timing { transfer: Some(there + start.elapsed()), ..timing })
    }

    fn memory(&self) -> u64 {
        self.buffers.iter().map(|memory| 4 * memory.words as u64).sum()
    }
}
