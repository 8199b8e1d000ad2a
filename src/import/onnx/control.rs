//! `If`, `Loop` and the operators that only rearrange a sequence. They compute nothing themselves, so they serve both while a
//! graph is made and during a run.

use std::collections::HashMap;

use super::port::{Port, Side};
use super::proto::{Graph, Node};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::base::values::Number;
use crate::graph::builder::Term;
use crate::graph::builder::term::among;

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Item<T> {
    Tensor(T),
    Sequence(Vec<T>),
}

pub(super) type Scope<'a, T> = HashMap<&'a str, Item<T>>;

impl<T> Item<T> {
    pub fn tensors(&self) -> &[T] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(tensors) => tensors,
        }
    }

    pub fn tensors_mut(&mut self) -> &mut [T] {
        match self {
            Self::Tensor(tensor) => std::slice::from_mut(tensor),
            Self::Sequence(tensors) => tensors,
        }
    }

    pub fn try_map<U>(&self, mut change: impl FnMut(&T) -> Result<U>) -> Result<Item<U>> {
        match self {
            Self::Tensor(tensor) => change(tensor).map(Item::Tensor),
            Self::Sequence(tensors) => tensors.iter().map(change).collect::<Result<_>>().map(Item::Sequence),
        }
    }

    pub fn tensor(self) -> Result<T> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Sequence(_) => Err(Error::invalid("it needs a tensor, but has a sequence")),
        }
    }

    fn sequence(self) -> Result<Vec<T>> {
        match self {
            Self::Sequence(tensors) => Ok(tensors),
            Self::Tensor(_) => Err(Error::invalid("it needs a sequence, but has a tensor")),
        }
    }
}

/// The tensors that an ordinary operator gets of a node's inputs.
pub(super) fn operands<T>(node: &Node, inputs: Vec<Option<Item<T>>>) -> Result<Vec<Option<T>>> {
    if node.op_type != "ConcatFromSequence" {
        return inputs.into_iter().map(|input| input.map(Item::tensor).transpose()).collect();
    }
    Ok(present(inputs.into_iter().next().flatten())?.sequence()?.into_iter().map(Some).collect())
}

/// A node's outputs, from the tensors that an ordinary operator gives.
pub(super) fn results<T>(node: &Node, tensors: Vec<T>) -> Vec<Item<T>> {
    match &*node.op_type {
        "SplitToSequence" => vec![Item::Sequence(tensors)],
        _ => tensors.into_iter().map(Item::Tensor).collect(),
    }
}

fn present<T>(input: Option<T>) -> Result<T> {
    input.ok_or_else(|| Error::invalid("one of its inputs is missing"))
}

/// Gives `None` from the function if the value cannot be had yet.
macro_rules! ready {
    ($value:expr) => {
        match $value? {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}

/// The elements that one loop holds.
#[derive(Default)]
pub(super) struct Growth {
    /// The most that a turn has passed to the next.
    pub carried: usize,
    pub scanned: usize,
}

/// What takes the other nodes. Wherever it gives `None`, so does [`Evaluator::control`].
pub(super) trait Evaluator<'a> {
    type Tensor: Clone;

    fn constant(term: Term) -> Self::Tensor;

    fn known(&mut self, node: &Node, tensor: &Self::Tensor) -> Result<Option<Term>>;

    /// A graph's outputs. `is_turn` says whether it is a loop's.
    fn graph(
        &mut self,
        graph: &'a Graph,
        scope: Scope<'a, Self::Tensor>,
        is_turn: bool,
    ) -> Result<Option<Vec<Item<Self::Tensor>>>>;

    /// A loop has taken a turn. It gave the `carried` values, and has collected `scanned` besides.
    fn turned(
        &mut self,
        _: &mut Growth,
        _carried: &[Item<Self::Tensor>],
        _scanned: &[Item<Self::Tensor>],
    ) -> Result<()> {
        Ok(())
    }

    /// At least one tensor, along a new first axis.
    fn stack(&mut self, node: &Node, parts: Vec<Self::Tensor>) -> Result<Self::Tensor>;

    fn number(&mut self, node: &Node, item: Item<Self::Tensor>) -> Result<Option<i64>> {
        let term = ready!(self.known(node, &item.tensor()?));
        Ok(Some(term.reshaped([])?.values()?.get(0).integer()))
    }

    /// The outputs of a node whose operator [is control](super::ops::Operator::is_control).
    fn control(
        &mut self,
        node: &'a Node,
        mut inputs: Vec<Option<Item<Self::Tensor>>>,
    ) -> Result<Option<Vec<Item<Self::Tensor>>>> {
        let mut input = |index: usize| inputs.get_mut(index).and_then(Option::take);
        let item = match &*node.op_type {
            "If" => {
                let is_true = ready!(self.number(node, present(input(0))?)) != 0;
                let branch = inner(node, if is_true { "then_branch" } else { "else_branch" })?;
                return self.graph(branch, captured(node, inputs, 1), false);
            }
            "Loop" => return self.repeat(node, inputs),
            "Identity" => present(input(0))?,
            "SequenceEmpty" | "SequenceConstruct" => Item::Sequence(
                inputs.into_iter().map(|input| present(input)?.tensor()).collect::<Result<_>>()?,
            ),
            "SequenceLength" => {
                Item::Tensor(Self::constant(Term::integer(present(input(0))?.sequence()?.len() as i64)))
            }
            name => {
                let (mut tensors, inserts) = (present(input(0))?.sequence()?, name == "SequenceInsert");
                let length = tensors.len();
                let position = match input(1 + usize::from(inserts)) {
                    Some(position) => ready!(self.number(node, position)),
                    None => length as i64 - i64::from(!inserts),
                };
                let at = among(position, length).or((inserts && position == length as i64).then_some(length));
                let at = at.ok_or_else(|| {
                    Error::invalid(format!("a sequence of {length} tensors has no position {position}"))
                })?;
                match name {
                    "SequenceAt" => return Ok(Some(vec![Item::Tensor(tensors.swap_remove(at))])),
                    "SequenceInsert" => tensors.insert(at, present(input(1))?.tensor()?),
                    _ => drop(tensors.remove(at)),
                }
                Item::Sequence(tensors)
            }
        };
        Ok(Some(vec![item]))
    }

    fn repeat(
        &mut self,
        node: &'a Node,
        mut inputs: Vec<Option<Item<Self::Tensor>>>,
    ) -> Result<Option<Vec<Item<Self::Tensor>>>> {
        let body = inner(node, "body")?;
        let own = body.inputs.len();
        if own < 2 || body.outputs.len() < own - 1 {
            return Err(Error::invalid("its body must take and give a condition and each carried value"));
        }
        let turns = match inputs[0].take() {
            Some(turns) => ready!(self.number(node, turns)),
            None => i64::MAX,
        };
        // Without a condition to start with, the standard ignores the body's. ONNX Runtime heeds it, and exporters rely on that.
        let yes = Term::computed(&[], Dtype::Bool, &|_| Number::Integer(1))?;
        inputs[1].get_or_insert(Item::Tensor(Self::constant(yes)));
        let mut carried =
            inputs[1..own].iter_mut().map(|input| present(input.take())).collect::<Result<Vec<_>>>()?;
        let (outside, mut scans) =
            (captured(node, inputs, own), vec![Vec::new(); body.outputs.len() + 1 - own]);
        let mut growth = Growth::default();
        for turn in 0..turns {
            if ready!(self.number(node, carried[0].clone())) == 0 {
                break;
            }
            interrupt::check()?;
            let (mut scope, count) = (outside.clone(), Item::Tensor(Self::constant(Term::integer(turn))));
            scope
                .extend(body.inputs.iter().map(|input| &*input.name).zip([count].into_iter().chain(carried)));
            carried = ready!(self.graph(body, scope, true));
            let scanned = carried.split_off(own - 1);
            self.turned(&mut growth, &carried, &scanned)?;
            for (scan, item) in scans.iter_mut().zip(scanned) {
                scan.push(item.tensor()?);
            }
        }
        carried.remove(0);
        for (scan, port) in scans.into_iter().zip(body.outputs[own - 1..].iter().map(Port::of)) {
            let side = |side: &Side| if let Side::Fixed(length) = side { *length } else { 0 };
            let shape: Vec<_> = [0].into_iter().chain(port.shape.iter().flatten().map(side)).collect();
            carried.push(Item::Tensor(match scan.is_empty() {
                true => Self::constant(Term::empty(&shape, port.dtype.unwrap_or(Dtype::F32))?),
                false => self.stack(node, scan)?,
            }));
        }
        Ok(Some(carried))
    }
}

fn inner<'a>(node: &'a Node, name: &str) -> Result<&'a Graph> {
    let graph = node.attributes.iter().find(|attribute| attribute.name == name);
    graph
        .and_then(|attribute| attribute.graph.as_deref())
        .ok_or_else(|| Error::invalid(format!("it has no {name}")))
}

/// What a node's graphs read from outside. That follows its `own` inputs.
fn captured<T>(node: &Node, inputs: Vec<Option<Item<T>>>, own: usize) -> Scope<'_, T> {
    node.inputs.iter().zip(inputs).skip(own).filter_map(|(name, item)| Some((name.as_str(), item?))).collect()
}
