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

    /// The gradients of the inputs that are `wanted`. The operands are the inputs, and then each output's gradient. Only
    /// the CPU has the kernels.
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

    /// The one place where operands become a run. Their shapes have been checked, and `results` are those that the caller
    /// gets. With no gradients `wanted`, it is the forward pass.
    fn run(
        self,
        device: &Device,
        operands: &[TensorView<'_>],
        wanted: &[usize],
        results: Vec<Vec<usize>>,
    ) -> Result<Vec<Tensor>> {
        let (mut shapes, mut values) =
            (shapes(operands), operands.iter().map(TensorView::as_slice).collect::<Vec<_>>());
        if let Some(at) = self.schema.position(Role::Boxes) {
            check_images(operands[at], shapes[0][0])?;
        }
        let arranged;
        if let Some((at, arrange)) = self.schema.position(Role::Sizes).zip(self.schema.arrange) {
            arranged = arrange(&shapes, values[at])?;
            shapes = arranged.shapes.iter().take(operands.len()).map(Vec::as_slice).collect();
            values[at] = &arranged.table;
        }
        let outputs = if shapes.iter().any(|shape| shape.contains(&0))
            || results.iter().all(|shape| shape.contains(&0))
        {
            // Sums of nothing. Empty inputs can ask for any number of them.
            let zeros = |shape: &Vec<usize>| {
                memory::zeroed(shape.iter().fold(1, |all, &side| side.saturating_mul(all)))
            };
            results.iter().map(zeros).collect::<Result<_>>()?
        } else {
            device.run(&*device.job(self.op, &shapes, wanted)?, &values, |_| Ok(()))?
        };
        results.into_iter().zip(outputs).map(|(shape, values)| Tensor::new(shape, values)).collect()
    }
}

impl Device {
    /// A cached graph of one node or, if gradients are `wanted`, of its [backward pass](Graph::backward).
    pub(crate) fn job(&self, op: Op, shapes: &[&[usize]], wanted: &[usize]) -> Result<Arc<Job>> {
        let (fallback, cache) = (&self.0.fallback, &self.0.cache);
        if let Some(job) = cache.find(op, wanted, shapes) {
            return Ok(job);
        }
        let (engine, graph) = if wanted.is_empty() {
            let graph = Graph::single(op, shapes)?;
            (fallback.for_host_data(graph.total_cost()), graph)
        } else {
            (fallback.best(&[]), Graph::backward(op, shapes, wanted)?)
        };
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
