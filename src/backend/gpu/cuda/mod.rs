//! Runs a [recording](crate::backend::gpu::recording::Recording) on an NVIDIA card, with nothing but its driver.

mod api;
mod cards;
mod context;
mod plan;
mod pool;
pub(crate) mod ptx;
mod replay;
mod stream;

use std::sync::Arc;

use super::Resident;
use super::pipelines::Pipelines;
use super::program::{Interface, Program};
use super::recording::Recording;
use super::target::Target;
use super::{Driver, values_of};
use crate::backend::{Input, Output, Plan, elsewhere};
use crate::base::error::Result;
use crate::graph::ValueInfo;
use crate::graph::constant::Residence;
pub(crate) use cards::{search, share};
pub use context::Span;
use context::{Context, Function, Memory};
use plan::CudaPlan;
pub use pool::{Buffer, Pool};
use stream::Stream;
pub use stream::{Event, StreamHandle};

struct Cuda {
    residence: Residence,
    context: Arc<Context>,
    pipelines: Pipelines<Pipeline>,
    /// Whether it works for another library, so that operands are mostly on the card already.
    is_shared: bool,
    architecture: u32,
}

/// A shader that the driver has compiled for this card.
struct Pipeline {
    function: Function,
    interface: Interface,
}

impl Cuda {
    fn new(context: Arc<Context>, architecture: u32, is_shared: bool) -> Self {
        Self {
            residence: Residence::new(),
            context,
            pipelines: Pipelines::new(true),
            is_shared,
            architecture,
        }
    }

    /// A constant's memory, which is made once for this device and shared by all plans.
    fn constant(&self, info: &ValueInfo, stream: &Stream) -> Result<Arc<Memory>> {
        self.residence.hold(info, || {
            let (values, memory) = (values_of(info)?, self.context.allocate(info.words())?);
            stream.enter(None)?.finish(|queue| queue.upload(bytemuck::cast_slice(&values), memory.span()))?;
            Ok(memory)
        })
    }

    /// That of each dispatch.
    fn pipelines(&self, recording: &Recording) -> Result<Vec<Arc<Pipeline>>> {
        // PTX is the same whether or not inputs are declared writable.
        let mut programs: Vec<_> = recording.dispatches().map(|dispatch| dispatch.program.clone()).collect();
        programs.iter_mut().for_each(|program| program.all_writable = false);
        let build = |program: &Program| {
            let (kernel, interface) = translate(program, self.architecture)?;
            Ok(Pipeline { function: self.context.compile(kernel)?, interface })
        };
        self.pipelines.prepare(&programs, build)?;
        programs.iter().map(|program| self.pipelines.get(program, build)).collect()
    }
}

pub(crate) fn translate(program: &Program, architecture: u32) -> Result<(ptx::Kernel, Interface)> {
    let (module, interface) = program.parse()?;
    let registers = if program.is_set("HEAVY") { 256 } else { 128 };
    Ok((ptx::translate(program.source.name, &module, architecture, registers)?, interface))
}

impl Resident for Memory {
    fn words(&self) -> usize {
        self.words
    }

    fn as_input(&self) -> Input<'_> {
        Input::Cuda(self.span())
    }

    fn as_output(&self) -> Output {
        Output::Cuda(self.span())
    }
}

fn span_of(resident: &dyn Resident) -> Result<Span> {
    if let Input::Cuda(span) = resident.as_input() { Ok(span) } else { Err(elsewhere()) }
}

impl Driver for Cuda {
    fn plan(&self, recording: &Recording, target: &Target, poison: bool) -> Result<Box<dyn Plan>> {
        Ok(Box::new(CudaPlan::new(self, recording, target, poison)?))
    }

    fn allocate(&self, words: usize) -> Result<Arc<dyn Resident>> {
        self.context.allocate(words).map(|memory| Arc::new(memory) as _)
    }

    fn upload(&self, values: &[(&[u32], &dyn Resident)]) -> Result<()> {
        let stream = Stream::new(&self.context)?;
        let mut queue = stream.enter(None)?;
        queue
            .finish(|queue| values.iter().try_for_each(|(words, to)| queue.upload(words, span_of(*to)?)))
            .map(drop)
    }

    fn download(&self, from: &dyn Resident) -> Result<Vec<u32>> {
        let (stream, mut words) = (Stream::new(&self.context)?, Vec::new());
        stream.enter(None)?.download(span_of(from)?, &mut words)?;
        Ok(words)
    }

    fn lose(&self) {
        self.context.abandon();
    }
}
