//! A model and its inputs' shapes as a graph, and that graph's results as the model's outputs.

use std::collections::HashMap;

use half::{bf16, f16};

use super::builder::{Bounds, Builder};
use super::call::Call;
use super::file::Network;
use super::ops;
use super::term::{Data, Term, Type};
use crate::base::array::{Array, Values};
use crate::base::error::{Error, Result};
use crate::base::{interrupt, memory};
use crate::graph::Graph;
use crate::io::dtype::Dtype;

/// What a run needs besides its graph.
pub(crate) struct Lowered {
    /// For each of the graph's inputs, which of the model's it is.
    pub inputs: Vec<usize>,
    /// Those on the device are the graph's first outputs, in order.
    outputs: Vec<Term>,
    /// Each has two more outputs of the graph: the least and the greatest value.
    bounds: Vec<Bounds>,
}

impl Network {
    /// The given arrays in the order of the inputs, each checked.
    pub fn arrange<'a, 'b>(&self, given: &'a [(impl AsRef<str>, Array<'b>)]) -> Result<Vec<&'a Array<'b>>> {
        let refusal = |cause: String| {
            let inputs = self.inputs.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
            Error::invalid(cause).with_help(if inputs.is_empty() {
                "the model has no input".into()
            } else {
                inputs
            })
        };
        if let Some((name, _)) =
            given.iter().find(|(name, _)| self.inputs.iter().all(|input| input.name != name.as_ref()))
        {
            return Err(refusal(format!("the model has no input {:?}", name.as_ref())));
        }
        let find = |input: &super::Port| match given
            .iter()
            .filter(|(name, _)| name.as_ref() == input.name)
            .collect::<Vec<_>>()[..]
        {
            [(_, array)] => input.check(array).map(|()| array),
            [] => Err(refusal(format!("input {:?} is missing", input.name))),
            _ => Err(refusal(format!("input {:?} is given twice", input.name))),
        };
        self.inputs.iter().map(find).collect()
    }

    /// For inputs that have been [arranged](Self::arrange). It has no problems.
    pub fn lower(&self, arrays: &[&Array<'_>]) -> Result<(Graph, Lowered)> {
        let (mut builder, mut inputs) = (Builder::default(), Vec::new());
        let mut terms: HashMap<&str, Term> = HashMap::new();
        for (index, (port, array)) in self.inputs.iter().zip(arrays).enumerate() {
            let (shape, ty) = (array.shape.clone(), port.ty.clone()?);
            if port.is_key(array) {
                terms.insert(&port.name, Term::known(shape, ty, array.values.try_doubles()?));
            } else {
                terms.insert(&port.name, builder.input(shape, ty));
                inputs.push(index);
            }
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
            let results = builder.within(node, |builder| ops::find(node)?.lower(builder, &call))?;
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
        let (graph, bounds) = builder.finish(&outputs)?;
        Ok((graph, Lowered { inputs, outputs, bounds }))
    }
}

impl Lowered {
    /// How many of the graph's outputs, the last ones, are there to be [checked](Self::check).
    pub fn extremes(&self) -> usize {
        2 * self.bounds.len()
    }

    pub fn check(&self, extremes: &[f32]) -> Result<()> {
        self.bounds
            .iter()
            .zip(extremes.as_chunks().0)
            .try_for_each(|(bounds, pair)| bounds.check(pair.map(f64::from)))
    }

    /// The shape of each of the model's outputs, and which of the graph's it is, unless it is known on the host.
    pub fn places(&self) -> impl Iterator<Item = (&[usize], Option<usize>)> {
        let mut numbers = 0..;
        self.outputs.iter().map(move |term| {
            (&term.shape[..], if matches!(term.data, Data::Device(_)) { numbers.next() } else { None })
        })
    }

    /// The model's outputs, unless an index or an integer was out of range.
    pub fn outputs(&self, mut results: Vec<Vec<f32>>) -> Result<Vec<Array<'static>>> {
        self.check(&results.split_off(results.len() - self.extremes()).concat())?;
        let mut results = results.into_iter();
        let array = |term: &Term| {
            let values = match (&term.data, term.ty.is_float()) {
                (Data::Device(_), true) => floats(term.ty, results.next().unwrap_or_default()),
                (Data::Device(_), false) => {
                    whole(term.ty, results.next().unwrap_or_default().into_iter().map(f64::from))?
                }
                (_, true) => {
                    floats(term.ty, memory::collect(term.values()?.iter().map(|&value| value as f32))?)
                }
                (_, false) => whole(term.ty, term.values()?.iter().copied())?,
            };
            Array::new(term.shape.clone(), values)
        };
        self.outputs.iter().map(array).collect()
    }
}

fn floats(ty: Type, mut values: Vec<f32>) -> Values<'static> {
    match ty.stored {
        Dtype::F16 => values.iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32()),
        Dtype::Bf16 => values.iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32()),
        _ => {}
    }
    Values::Real(values.into())
}

fn whole(ty: Type, values: impl ExactSizeIterator<Item = f64>) -> Result<Values<'static>> {
    Ok(match ty == Type::BOOL {
        true => Values::Bool(memory::collect(values.map(|value| value != 0.0))?.into()),
        false => Values::Integer(memory::collect(values.map(|value| value as i64))?.into()),
    })
}
