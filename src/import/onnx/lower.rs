//! A model and its inputs' shapes as a graph, and that graph's results as the model's outputs.

use std::collections::HashMap;

use super::call::Call;
use super::file::Network;
use super::ops;
use super::port::{Given, Port};
use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::base::values::{Number, Values};
use crate::graph::Graph;
use crate::graph::builder::{Builder, Term};
use crate::op::function::Function;

/// What a run needs besides its graph.
pub(crate) struct Lowered {
    /// For each of the graph's inputs, which of the model's it is.
    pub inputs: Vec<usize>,
    /// Those that are not constants are the graph's first outputs, in order.
    pub outputs: Vec<Term>,
}

impl Network {
    /// What is given, in the order of the inputs, each checked.
    pub fn arrange<'a>(&self, given: impl Iterator<Item = (&'a str, Given<'a>)>) -> Result<Vec<Given<'a>>> {
        let given: Vec<_> = given.collect();
        let refusal = |cause: String| {
            let inputs = self.inputs.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
            Error::invalid(cause).with_help(if inputs.is_empty() {
                "the model has no input".into()
            } else {
                inputs
            })
        };
        if let Some((name, _)) =
            given.iter().find(|(name, _)| self.inputs.iter().all(|input| input.name != *name))
        {
            return Err(refusal(format!("the model has no input {name:?}")));
        }
        let find =
            |input: &Port| match given.iter().filter(|(name, _)| *name == input.name).collect::<Vec<_>>()[..]
            {
                [&(_, one)] => input.check(one).map(|()| one),
                [] => Err(refusal(format!("input {:?} is missing", input.name))),
                _ => Err(refusal(format!("input {:?} is given twice", input.name))),
            };
        self.inputs.iter().map(find).collect()
    }

    /// For inputs that have been [arranged](Self::arrange). It has no problems. The graph gives an output in the type that `stored`
    /// makes of its own: [`Dtype::computed`] for [`Lowered::arrays`].
    pub fn lower(&self, given: &[Given<'_>], stored: fn(Dtype) -> Dtype) -> Result<(Graph, Lowered)> {
        let (mut builder, mut inputs) = (Builder::new(&self.store), Vec::new());
        let mut terms: HashMap<&str, Term> = HashMap::new();
        for (index, (port, &given)) in self.inputs.iter().zip(given).enumerate() {
            let (name, dtype) = (&port.name, port.dtype.clone()?);
            let term = match port.key(given) {
                Some(values) => Term::known(given.shape, dtype, values.to_owned()?),
                None if given.shape.contains(&0) => Term::empty(given.shape, dtype)?,
                None => {
                    inputs.push(index);
                    builder.within(name, format!("input {name:.200?}"), |b| {
                        b.stored_input(given.shape, dtype, given.stored)
                    })?
                }
            };
            terms.insert(name, term);
        }
        let find =
            |terms: &HashMap<&str, Term>, name: &str| terms.get(name).or(self.stored.get(name)).cloned();
        for node in &self.nodes {
            interrupt::check()?;
            let call = Call {
                node,
                opset: self.opsets.get(&node.domain).copied().unwrap_or(1),
                inputs: node
                    .inputs
                    .iter()
                    .map(|name| find(&terms, name).filter(|_| !name.is_empty()))
                    .collect(),
                tensor: self.stored.get(&node.outputs[0]),
            };
            let results = builder.within(node.label(), node.place(), |b| ops::find(node)?.lower(b, &call))?;
            terms.extend(
                node.outputs.iter().map(String::as_str).zip(results).filter(|(name, _)| !name.is_empty()),
            );
        }
        let missing = || Error::invalid("a node does not make all the outputs that it names");
        let outputs = self
            .outputs
            .iter()
            .map(|port| find(&terms, &port.name).ok_or_else(missing))
            .collect::<Result<Vec<_>>>()?;
        let store = |(Port { name, .. }, term): (&Port, &Term)| {
            builder
                .within(name, format!("output {name:.200?}"), |b| b.stored_output(term, stored(term.dtype)))
        };
        let results = self.outputs.iter().zip(&outputs).map(store).collect::<Result<Vec<_>>>()?;
        Ok((builder.finish(&results.iter().collect::<Vec<_>>())?, Lowered { inputs, outputs }))
    }
}

impl Lowered {
    /// The shape of each of the model's outputs, and which of the graph's it is, unless it is known on the host.
    pub fn places(&self) -> impl Iterator<Item = (&[usize], Option<usize>)> {
        let mut numbers = 0..;
        self.outputs
            .iter()
            .map(move |term| (&term.shape[..], if term.is_constant() { None } else { numbers.next() }))
    }

    /// The model's outputs, from the words of the graph's.
    pub fn arrays(&self, results: Vec<Vec<f32>>) -> Result<Vec<Array<'static>>> {
        let mut results = results.into_iter();
        let array = |term: &Term| {
            Self::array(term, if term.is_constant() { None } else { results.next() }.unwrap_or_default())
        };
        self.outputs.iter().map(array).collect()
    }

    /// One of the model's outputs. A constant needs no `words`.
    pub fn array(term: &Term, words: Vec<f32>) -> Result<Array<'static>> {
        let mut values = match term.is_constant() {
            true => {
                let (values, dtype) =
                    (term.values()?, if term.dtype.is_float() { Dtype::F32 } else { term.dtype });
                Values::computed(dtype, values.len(), &|index| Ok(values.get(index)))?
            }
            false => Values::of_words(term.dtype.computed(), words)?,
        };
        if let (Values::Real(values), Dtype::F16 | Dtype::Bf16) = (&mut values, term.dtype) {
            let round = |value: f32| {
                Function::Cast(term.dtype)
                    .apply([Number::Real(value.into()); 3])
                    .map_or(value, |rounded| rounded.real() as f32)
            };
            values.to_mut().iter_mut().for_each(|value| *value = round(*value));
        }
        Array::new(term.shape.clone(), values)
    }
}
