//! Runs a [recording](crate::backend::gpu::recording::Recording) on an NVIDIA card, with nothing but its driver.

mod api;
mod cards;
mod context;
mod plan;
pub(crate) mod ptx;
mod stream;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::program::{Interface, Program};
use super::recording::Recording;
use super::target::Target;
use super::{Driver, values_of};
use crate::backend::Plan;
use crate::base::error::Result;
use crate::graph::ValueInfo;
use crate::graph::constant::Residence;
pub(crate) use cards::search;
use context::{Context, Function, Memory};
use plan::CudaPlan;
use stream::Stream;

struct Cuda {
    residence: Residence,
    context: Arc<Context>,
    pipelines: Mutex<HashMap<Program, Arc<Pipeline>>>,
}

/// A shader that the driver has compiled for this card.
struct Pipeline {
    function: Function,
    interface: Interface,
}

impl Cuda {
    fn new(context: Arc<Context>) -> Self {
        Self { residence: Residence::new(), context, pipelines: Mutex::default() }
    }

    /// A constant's memory, which is made once for this device and shared by all plans.
    fn constant(&self, info: &ValueInfo, stream: &Stream) -> Result<Arc<Memory>> {
        self.residence.hold(info, || {
            let (values, memory) = (values_of(info)?, self.context.allocate(info.words())?);
            stream.run(|queue| queue.upload(&values, memory.span(0..values.len())?))?;
            Ok(memory)
        })
    }

    fn pipeline(&self, program: &Program) -> Result<Arc<Pipeline>> {
        // PTX is the same whether or not inputs are declared writable.
        let mut program = program.clone();
        program.all_writable = false;
        let mut known = self.pipelines.lock();
        if let Some(pipeline) = known.get(&program) {
            return Ok(pipeline.clone());
        }
        crate::base::interrupt::check()?;
        let (kernel, interface) = translate(&program)?;
        let pipeline = Arc::new(Pipeline { function: self.context.compile(kernel)?, interface });
        known.insert(program, pipeline.clone());
        Ok(pipeline)
    }
}

pub(crate) fn translate(program: &Program) -> Result<(ptx::Kernel, Interface)> {
    let (module, interface) = program.parse()?;
    Ok((ptx::translate(program.source.name, &module)?, interface))
}

impl Driver for Cuda {
    fn plan(&self, recording: &Recording, target: &Target, poison: bool) -> Result<Box<dyn Plan>> {
        Ok(Box::new(CudaPlan::new(self, recording, target, poison)?))
    }

    fn lose(&self) {
        self.context.abandon();
    }
}
