//! A model on other libraries' CUDA arrays.

use std::sync::Arc;

use super::{Model, Plan};
use crate::api::cuda::{Card, Operand, Source, View, check_outputs};
use crate::backend::gpu::cuda::StreamHandle;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory;
use crate::base::tensor::element_count;
use crate::import::onnx::{Given, output_array};

/// One run of a model on a card, whichever device the model was opened on.
pub struct ModelCall<'a> {
    card: &'a Card,
    plan: Arc<Plan>,
    /// Those that the graph reads, in its order.
    inputs: Vec<&'a Operand<'a>>,
}

impl<'a> ModelCall<'a> {
    /// Whether such an input must be given on the host, since its values decide a shape.
    pub fn is_read_on_host(model: &Model, name: &str, shape: &[usize]) -> bool {
        let count = element_count(shape).unwrap_or(usize::MAX);
        model.network.inputs.iter().any(|port| port.name == name && port.is_key(count))
    }

    /// Makes the plan if there is none.
    pub fn new(model: &Model, card: &'a Card, inputs: &'a [(&'a str, Operand<'a>)]) -> Result<Self> {
        let given = |(name, operand): &'a (&str, Operand<'a>)| match operand {
            Operand::Host(array) => (*name, array.into()),
            Operand::Cuda(view) => (*name, Given { shape: &view.shape, stored: view.stored(), values: None }),
        };
        // Half-precision results are rounded by being stored as such, and are then widened.
        let stored = |dtype| match dtype {
            Dtype::F16 | Dtype::Bf16 => dtype,
            Dtype::Bool => Dtype::U8,
            _ => returned(dtype),
        };
        let given = model.network.arrange(inputs.iter().map(given))?;
        let plan = model.plan(&given, Some(card.ordinal), card.device()?, stored)?;
        let input =
            |&index: &usize| inputs.iter().find(|(name, _)| *name == model.network.inputs[index].name);
        Ok(Self {
            card,
            inputs: plan.lowered.inputs.iter().filter_map(input).map(|(_, operand)| operand).collect(),
            plan,
        })
    }

    /// Whether sizes depend on the data, so that only [`Model::run`] can run it.
    pub fn needs_host(&self) -> bool {
        self.plan.lowered.rest.is_some()
    }

    /// Each output's shape and type.
    pub fn outputs(&self) -> impl Iterator<Item = (&[usize], Dtype)> {
        self.plan.lowered.outputs.iter().map(|term| (&term.shape[..], returned(term.dtype)))
    }

    /// Queues it, for `outputs` of those shapes and types. It waits for the stream only to upload what is on the host, and
    /// for the verdict if the model has indices or integers to check.
    pub fn run(&self, outputs: &[&View], stream: StreamHandle) -> Result<()> {
        let (Plan { lowered, job, .. }, mut computed) = (&*self.plan, Vec::new());
        check_outputs(outputs, self.outputs().map(|(shape, _)| shape))?;
        for (term, &output) in lowered.outputs.iter().zip(outputs) {
            if term.is_constant() {
                let array = output_array(term, None)?;
                let (bytes, mut words) =
                    (array.values.bytes(), memory::zeroed::<u32>(array.values.bytes().len().div_ceil(4))?);
                bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
                self.card.pool.upload(&words, output.span, stream)?;
            } else {
                computed.push(output);
            }
        }
        let words = |operand: &&'a Operand<'a>| match operand {
            Operand::Host(array) => array.values.words(),
            Operand::Cuda(_) => Ok(Default::default()),
        };
        let words = self.inputs.iter().map(words).collect::<Result<Vec<_>>>()?;
        let sources = self.inputs.iter().zip(&words).map(|(operand, words)| match operand {
            Operand::Host(_) => Source::Host(bytemuck::cast_slice(words)),
            Operand::Cuda(view) => Source::Cuda(view),
        });
        job.as_ref().map_or(Ok(()), |job| self.card.run(job, &sources.collect::<Vec<_>>(), &computed, stream))
    }
}

/// As [`Model::run`] gives it.
fn returned(dtype: Dtype) -> Dtype {
    if dtype.computed() == Dtype::I32 { Dtype::I64 } else { dtype.computed() }
}
