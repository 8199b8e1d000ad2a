//! Operators on other libraries' CUDA memory, on their streams. The Python package reaches it through DLPack.

use std::sync::Arc;

use super::device::Device;
use crate::backend::gpu::cuda::{Pool, Span, StreamHandle, share};
use crate::backend::{Input, Output, Run};
use crate::base::error::Result;
use crate::op::Op;
use crate::runtime::DeviceOptions;
use crate::runtime::fallback::Fallback;
use crate::runtime::self_check::checked;

/// An NVIDIA card, in the primary context that the process's other libraries use.
pub struct Card {
    device: Device,
    /// For results that no other library allocates.
    pub pool: Arc<Pool>,
}

impl Card {
    /// The card that CUDA gives this number, if it passes the self-check.
    pub fn open(ordinal: i32, options: &DeviceOptions) -> Result<Self> {
        let (engine, pool) = share(ordinal)?;
        Ok(Self {
            device: Device::on(Fallback::of(checked(Arc::new(engine))?, std::iter::empty(), options)),
            pool,
        })
    }

    /// Queues an operator that has one output.
    pub fn apply(
        &self,
        op: Op,
        shapes: &[&[usize]],
        inputs: &[Span],
        output: Span,
        stream: StreamHandle,
    ) -> Result<()> {
        if op.output_shapes(shapes)?[0].contains(&0) {
            return Ok(());
        }
        let job = self.device.job(op, shapes, &[])?;
        let inputs: Vec<_> = inputs.iter().copied().map(Input::Cuda).collect();
        job.run(&Run { stream: Some(stream), ..Run::new(&inputs, &[Output::Cuda(output)]) }).map(drop)
    }
}
