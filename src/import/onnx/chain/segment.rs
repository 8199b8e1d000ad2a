//! The graph of the nodes that run together, between two visits to the host or during one.

use std::sync::Arc;

use super::Runner;
use super::tensor::{Data, Stored, Tensor};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::memory;
use crate::base::values::{Number, Values};
use crate::graph::builder::{Builder, Term};
use crate::graph::constant::Store;
use crate::graph::{Graph, Value};

/// The host folds operands of up to this many elements, as shapes are. Its kernels are faster for more.
pub(super) const TINY: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Host,
    Device,
}

pub(super) struct Segment {
    pub builder: Builder,
    pub place: Place,
    inputs: Vec<(Stored, Term)>,
    /// Whether it has a node whose rows are padded, and whether it takes no more. Each number of rows in a segment
    /// multiplies its plans.
    pub is_padded: bool,
    pub is_full: bool,
}

/// Where a tensor is once its graph has run.
#[derive(Clone, Copy)]
pub(in crate::import::onnx) enum Source {
    Input(usize),
    Output(usize),
}

/// The graph that gives some pending terms, where it leaves each, and which of the builder's inputs it takes.
pub(in crate::import::onnx) fn finish(
    builder: Builder,
    wanted: &[&Term],
) -> Result<(Graph, Vec<Source>, Vec<usize>)> {
    let (mut outputs, mut sources): (Vec<&Term>, _) = (Vec::new(), Vec::new());
    for &term in wanted {
        let value: Option<Value> = term.value();
        let input = builder.inputs().iter().position(|&input| Some(input) == value).map(Source::Input);
        let output = outputs.iter().position(|other| other.value() == value).map(Source::Output);
        sources.push(input.or(output).unwrap_or_else(|| {
            outputs.push(term);
            Source::Output(outputs.len() - 1)
        }));
    }
    let mut graph = builder.finish(&outputs)?;
    let taken = graph.drop_unused();
    Ok((graph, sources, taken))
}

impl Segment {
    pub fn new(store: &Store, place: Place) -> Self {
        Self { builder: Builder::new(store), place, inputs: Vec::new(), is_padded: false, is_full: false }
    }

    /// A tensor as an operand, with this many rows if that is given. On the device, that must be as many as it holds.
    pub fn term(&mut self, tensor: &Tensor, rows: Option<usize>) -> Result<Term> {
        let mut shape = tensor.shape.clone();
        shape.iter_mut().zip(rows).for_each(|(first, rows)| *first = rows);
        let count = shape.iter().product();
        let whole = match &tensor.data {
            Data::Pending(term) => term.clone(),
            Data::Fixed(term) if count == term.count() => term.clone(),
            Data::Known(term) if self.place == Place::Host && count <= TINY => term.clone(),
            Data::Stored(stored @ Stored::Device(_)) => self.input(stored.clone(), tensor.dtype)?,
            Data::Repeated(source) => {
                let has_rows = source.shape.len() == shape.len() && source.shape[0] > 1;
                let source = self.upload(source, rows.filter(|_| has_rows))?;
                self.builder.expand(&source, &shape)?
            }
            _ => self.upload(tensor, rows)?,
        };
        let flat = whole.reshaped([whole.count()])?;
        self.builder.narrow(&flat, 0, 0, count)?.reshaped(shape)
    }

    /// The same with so many rows along an axis, before which all have length 1.
    pub fn padded(&mut self, tensor: &Tensor, axis: usize, rows: usize) -> Result<Term> {
        let (ones, shape) = tensor.shape.split_at(axis);
        let term = self.term(&Tensor { shape: shape.to_vec(), ..tensor.clone() }, Some(rows))?;
        term.reshaped([ones, &term.shape].concat())
    }

    /// One that is on the host, as an input. Further rows repeat its last.
    fn upload(&mut self, tensor: &Tensor, rows: Option<usize>) -> Result<Term> {
        let (mut shape, count) = (tensor.shape.clone(), tensor.count());
        let mut words = match &tensor.data {
            Data::Stored(Stored::Host(words)) => words.clone(),
            Data::Fixed(term) | Data::Known(term) => Arc::new(memory::copy(&term.values()?.words()?)?),
            _ => unreachable!("it is on the host"),
        };
        let row = count / shape.first().unwrap_or(&1);
        shape.iter_mut().zip(rows).for_each(|(first, rows)| *first = rows);
        let wanted = shape.iter().product();
        if words.len() != wanted || count != wanted {
            let padded = words[..count].iter().chain(words[count - row..count].iter().cycle());
            let mut copy = memory::with_capacity(wanted)?;
            copy.extend(padded.take(wanted));
            words = Arc::new(copy);
        }
        self.input(Stored::Host(words), tensor.dtype)?.reshaped(shape)
    }

    fn input(&mut self, stored: Stored, dtype: Dtype) -> Result<Term> {
        let is_same = |other: &Stored| match (other, &stored) {
            (Stored::Host(a), Stored::Host(b)) => Arc::ptr_eq(a, b),
            (Stored::Device(a), Stored::Device(b)) => Arc::ptr_eq(a, b),
            _ => false,
        };
        if let Some((_, term)) = self.inputs.iter().find(|(other, _)| is_same(other)) {
            return Ok(term.declared_as(dtype));
        }
        let words = match &stored {
            Stored::Host(words) => words.len(),
            Stored::Device(remote) => remote.words(),
        };
        let term = self.builder.stored_input(&[words], dtype, dtype.computed())?;
        self.inputs.push((stored, term.clone()));
        Ok(term)
    }

    /// `data` with its rows `replaced` by those of `updates`. Both may be padded, and `data` really has `rows`.
    pub fn replace_rows(
        &mut self,
        [data, updates]: [&Term; 2],
        rows: usize,
        replaced: &[usize],
    ) -> Result<Term> {
        let mut sources: Vec<i64> = memory::collect((0..rows).map(|row| row as i64))?;
        replaced.iter().enumerate().for_each(|(update, &row)| sources[row] = (data.shape[0] + update) as i64);
        let sources = Tensor::of(Term::known(&[rows], Dtype::I64, Values::Integer(sources.into())), false);
        let (sources, both) =
            (self.upload(&sources, Some(data.shape[0]))?, self.builder.concat(&[data, updates], 0)?);
        let picked = self
            .builder
            .gather(&both.reshaped(both.around(0))?, &sources.reshaped([1, data.shape[0], 1])?)?;
        picked.reshaped(&data.shape[..])
    }

    /// Runs it, which leaves none of `tensors` pending.
    pub fn run<'a>(
        self,
        tensors: impl Iterator<Item = &'a mut Tensor>,
        runner: &mut dyn Runner,
    ) -> Result<()> {
        let pending = |tensor: &'a mut Tensor| match &tensor.data {
            Data::Pending(term) => Some((term.clone(), tensor)),
            _ => None,
        };
        let mut pending: Vec<_> = tensors.filter_map(pending).collect();
        // Scopes have no order, and equal segments must give equal graphs.
        pending.sort_by_key(|(term, _)| term.value().map(|value| value.0));
        let (graph, sources, taken) =
            finish(self.builder, &pending.iter().map(|(term, _)| term).collect::<Vec<_>>())?;
        let inputs: Vec<Stored> = taken.iter().map(|&index| self.inputs[index].0.clone()).collect();
        let outputs = match self.place {
            _ if graph.outputs.is_empty() => Vec::new(),
            Place::Host => runner.on_host(&graph, &inputs)?,
            Place::Device => runner.on_device(graph, &inputs)?,
        };
        for ((_, tensor), source) in pending.into_iter().zip(sources) {
            tensor.data = Data::Stored(match source {
                Source::Input(index) => self.inputs[index].0.clone(),
                Source::Output(index) => outputs[index].clone(),
            });
        }
        Ok(())
    }
}

/// The values of a repeated tensor, for the rare node that reads one on the host.
pub(super) fn spelled_out(source: &Term, shape: &[usize]) -> Result<Term> {
    let (values, walk) = (source.values()?, source.repeated(shape));
    let number = |index| -> Number { values.get(crate::base::tensor::offset(&walk, index) as usize) };
    Term::computed(shape, source.dtype, &number)
}
