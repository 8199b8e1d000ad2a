//! A call of one operator, or of its backward pass, from any language.

use std::sync::Arc;

use super::Device;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::tensor::{Tensor, TensorView};
use crate::graph::Graph;
use crate::op::schema::{Role, Schema};
use crate::op::{Op, named};
use crate::runtime::Job;

/// A declared operator with its parameters. It takes the inputs of its schema, less the optional ones that it is without.
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    op: Op,
    /// Its declaration.
    pub schema: &'static Schema,
}

impl Operator {
    /// `parameters` is a JSON object. It also says which optional inputs are given, as in `"mask": true`.
    pub fn new(name: &str, parameters: &str) -> Result<Self> {
        let (schema, given) = (named::find(name)?, named::parse(parameters)?);
        Self::with_inputs(name, parameters, |index| {
            given.get(schema.inputs[index].0).is_some_and(|flag| flag == true)
        })
    }

    /// The same for one that `has` the optional inputs at these places of its schema.
    pub fn with_inputs(name: &str, parameters: &str, has: impl Fn(usize) -> bool) -> Result<Self> {
        let (schema, given) = (named::find(name)?, named::parse(parameters)?);
        schema.check_names(&given)?;
        Ok(Self { op: schema.op(given, has)?, schema })
    }

    /// From Rust's own types.
    pub fn of(op: Op) -> Result<Self> {
        Ok(Self { op, schema: named::find(op.name())? })
    }

    /// Checks what can be told without values.
    pub fn output_shapes(self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        (self.schema.call_shapes)(self.op, inputs)
    }

    /// Its outputs.
    pub fn forward(self, device: &Device, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        let results = self.output_shapes(&shapes(inputs))?;
        self.run(device, inputs, &[], results).map_err(|error| error.within(self.schema.name))
    }

    /// The gradients of the inputs that are `wanted`. The operands are the inputs, and then each output's gradient.
    pub fn backward(
        self,
        device: &Device,
        operands: &[TensorView<'_>],
        wanted: &[usize],
    ) -> Result<Vec<Tensor>> {
        let (name, shapes) = (self.schema.name, shapes(operands));
        let (inputs, given) = shapes.split_at(shapes.len().saturating_sub(self.schema.outputs.len()));
        if let Some((output, given)) =
            self.output_shapes(inputs)?.iter().zip(given).find(|(output, given)| output != given)
        {
            return Err(Error::invalid(format!(
                "{name}: grad_output needs shape {output:?}, but has shape {given:?}"
            )));
        }
        let result = |&index: &usize| {
            let shape =
                inputs.get(index).ok_or_else(|| Error::invalid(format!("{name} has no input {index}")))?;
            Ok(shape.to_vec())
        };
        let results = wanted.iter().map(result).collect::<Result<_>>()?;
        self.run(device, operands, wanted, results).map_err(|error| error.within(name))
    }

    /// Whether the host needs this input's values, wherever the operator runs.
    pub fn is_read_on_host(self, input: usize) -> bool {
        [Role::Boxes, Role::Sizes].into_iter().any(|role| self.schema.position(role) == Some(input))
    }

    /// The one place where operands become a job. Their shapes have been checked, and `results` are those that the caller
    /// gets. With no gradients `wanted`, it is the forward pass. `None` if the results are all zeros.
    pub(crate) fn prepare<'a>(
        self,
        device: &Device,
        shapes: &[&[usize]],
        values: impl Fn(usize) -> Result<&'a [f32]>,
        wanted: &[usize],
        results: &[Vec<usize>],
    ) -> Result<Option<Call>> {
        if let Some(at) = self.schema.position(Role::Boxes) {
            check_images(TensorView::new(shapes[at], values(at)?)?, shapes[0][0])?;
        }
        let arranged;
        let (mut shapes, mut table) = (shapes.to_vec(), None);
        if let Some((at, arrange)) = self.schema.position(Role::Sizes).zip(self.schema.arrange) {
            arranged = arrange(&shapes, values(at)?)?;
            shapes = arranged.shapes.iter().take(shapes.len()).map(Vec::as_slice).collect();
            table = Some((at, arranged.table));
        }
        if shapes.iter().any(|shape| shape.contains(&0)) || results.iter().all(|shape| shape.contains(&0)) {
            return Ok(None);
        }
        Ok(Some(Call { job: device.job(self.op, &shapes, wanted)?, table }))
    }

    fn run(
        self,
        device: &Device,
        operands: &[TensorView<'_>],
        wanted: &[usize],
        results: Vec<Vec<usize>>,
    ) -> Result<Vec<Tensor>> {
        let values = |index: usize| operands[index].as_slice();
        let outputs = if let Some(call) =
            self.prepare(device, &shapes(operands), |index| Ok(values(index)), wanted, &results)?
        {
            let inputs: Vec<_> =
                (0..operands.len()).map(|index| call.table(index).unwrap_or(values(index))).collect();
            device.run(&call.job, &inputs, |_| Ok(()))?
        } else {
            // Sums of nothing. Empty inputs can ask for any number of them.
            let zeros = |shape: &Vec<usize>| {
                memory::zeroed(shape.iter().fold(1, |all, &side| side.saturating_mul(all)))
            };
            results.iter().map(zeros).collect::<Result<_>>()?
        };
        results.into_iter().zip(outputs).map(|(shape, values)| Tensor::new(shape, values)).collect()
    }
}

/// What is left of a call once its checks have passed.
pub(crate) struct Call {
    pub job: Arc<Job>,
    table: Option<(usize, Vec<f32>)>,
}

impl Call {
    /// What the job reads in place of this input, if not the caller's.
    pub fn table(&self, input: usize) -> Option<&[f32]> {
        self.table.as_ref().filter(|(at, _)| *at == input).map(|(_, table)| &table[..])
    }
}

impl Device {
    /// A cached graph of one operator or, if gradients are `wanted`, of its [backward pass](Graph::backward).
    fn job(&self, op: Op, shapes: &[&[usize]], wanted: &[usize]) -> Result<Arc<Job>> {
        let (fallback, cache) = (&self.0.fallback, &self.0.cache);
        if let Some(job) = cache.find(op, wanted, shapes) {
            return Ok(job);
        }
        let graph =
            if wanted.is_empty() { Graph::forward(op, shapes) } else { Graph::backward(op, shapes, wanted) }?;
        let engine = fallback.for_host_data(graph.total_cost());
        Ok(cache.insert(op, wanted, Job::new(fallback, graph, engine, 0)?))
    }
}

fn shapes<'a>(tensors: &[TensorView<'a>]) -> Vec<&'a [usize]> {
    tensors.iter().map(TensorView::shape).collect()
}

/// See [`Role::Boxes`].
fn check_images(boxes: TensorView<'_>, batch: usize) -> Result<()> {
    let indices = boxes.as_slice().iter().step_by(boxes.shape()[boxes.shape().len() - 1]);
    match indices.enumerate().find(|(_, index)| !(0.0..batch as f32).contains(index)) {
        None => Ok(()),
        Some((row, index)) => {
            Err(Error::invalid(format!("box {row} is in image {index}, but the batch has {batch}"))
                .with_help("each row starts with its image's index in the batch"))
        }
    }
}
