//! A model and its inputs' shapes as a graph, and that graph's results as the model's outputs.

use std::collections::HashSet;

use super::call::Call;
use super::chain::segment::{self, Source};
use super::chain::{History, Rest};
use super::control::{Evaluator, Item, Scope, operands, results};
use super::file::Network;
use super::output::{output_array, unmade};
use super::port::{Given, Port};
use super::proto::Node;
use super::{ops, proto};
use crate::base::array::Array;
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::graph::Graph;
use crate::graph::builder::{Builder, Term};

/// What a run needs besides its graph.
pub(crate) struct Lowered {
    /// For each of the graph's inputs, which of the model's it is.
    pub inputs: Vec<usize>,
    /// Those that are not constants are the graph's first outputs, in order.
    pub outputs: Vec<Term>,
    /// If sizes depend on the data. The graph is then only the first segment, and there are no `outputs`.
    pub rest: Option<Rest>,
}

/// A whole model inside a larger graph.
pub(crate) struct Inlined {
    pub outputs: Vec<Term>,
    /// The first node that divides by a constant 0 with these shapes.
    pub division_by_zero: Option<String>,
}

/// Adds nodes to the graph, and with them each branch and each turn that is known to be taken.
struct Inliner<'a, 'b> {
    network: &'a Network,
    builder: &'b mut Builder,
    /// The nodes of loops' turns that the graph may still take.
    room: usize,
}

impl Inliner<'_, '_> {
    /// A longer loop runs turn by turn, since planning it whole would take seconds.
    const ROOM: usize = 8192;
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
        let (mut builder, mut inputs) = (self.builder(), Vec::new());
        let mut terms = Scope::new();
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
            terms.insert(name.as_str(), Item::Tensor(term));
        }
        let (mut inliner, mut later) =
            (Inliner { network: self, builder: &mut builder, room: Inliner::ROOM }, Vec::new());
        for (index, node) in self.nodes.iter().enumerate() {
            later.extend((!inliner.add(node, &mut terms)?).then_some(index));
        }
        if !later.is_empty() {
            return self.cut(builder, &inputs, terms, later);
        }
        let output = |port: &Port| self.find(&port.name, &terms, Term::clone).ok_or_else(unmade)?.tensor();
        let outputs = self.outputs.iter().map(output).collect::<Result<Vec<_>>>()?;
        let store = |(Port { name, .. }, term): (&Port, &Term)| {
            builder
                .within(name, format!("output {name:.200?}"), |b| b.stored_output(term, stored(term.dtype)))
        };
        let results = self.outputs.iter().zip(&outputs).map(store).collect::<Result<Vec<_>>>()?;
        Ok((builder.finish(&results.iter().collect::<Vec<_>>())?, Lowered { inputs, outputs, rest: None }))
    }

    /// Adds all of the model to a graph from its own [`builder`](Self::builder). There is a term for each input, of its shape and type.
    pub fn inline(&self, builder: &mut Builder, inputs: Vec<Term>) -> Result<Inlined> {
        let names = self.inputs.iter().map(|port| port.name.as_str());
        let mut terms: Scope<'_, Term> = names.zip(inputs.into_iter().map(Item::Tensor)).collect();
        let (mut inliner, mut division_by_zero) =
            (Inliner { network: self, builder, room: Inliner::ROOM }, None);
        for node in &self.nodes {
            if !inliner.add(node, &mut terms)? {
                let cause = format!(
                    "{} depends on the data for a size or a branch, or is a very long loop",
                    node.place()
                );
                return Err(Error::unsupported(cause).with_help(
                    "export the model by tracing, with a fixed number of iterations; or use `anywarp run`",
                ));
            }
            if let ("Div", [_, divisor], None) = (node.op_type.as_str(), &node.inputs[..], &division_by_zero)
                && let Some(Item::Tensor(divisor)) = terms.get(divisor.as_str())
                && divisor.is_constant()
                && divisor.count() <= 2
                && divisor.values()?.iter().any(|number| number.real() == 0.0)
            {
                division_by_zero = Some(node.place());
            }
        }
        let output = |port: &Port| self.find(&port.name, &terms, Term::clone).ok_or_else(unmade)?.tensor();
        Ok(Inlined { outputs: self.outputs.iter().map(output).collect::<Result<_>>()?, division_by_zero })
    }

    /// Ends the graph before the nodes that come `later`.
    fn cut(
        &self,
        builder: Builder,
        inputs: &[usize],
        terms: Scope<'_, Term>,
        later: Vec<usize>,
    ) -> Result<(Graph, Lowered)> {
        let read = later.iter().flat_map(|&index| &self.nodes[index].inputs);
        let (read, mut seen) = (read.chain(self.outputs.iter().map(|port| &port.name)), HashSet::new());
        let value = |name: &String| Some((name.clone(), terms.get(name.as_str())?.clone()));
        let values: Vec<_> = read.filter(|name| seen.insert(*name)).filter_map(value).collect();
        let computed = values.iter().flat_map(|(_, item)| item.tensors()).filter(|term| !term.is_constant());
        let (graph, mut sources, taken) = segment::finish(builder, &computed.collect::<Vec<_>>())?;
        for source in &mut sources {
            if let Source::Input(index) = source {
                *index = inputs[*index];
            }
        }
        let rest = Some(Rest { nodes: later, values, sources, history: History::default() });
        Ok((
            graph,
            Lowered { inputs: taken.iter().map(|&index| inputs[index]).collect(), outputs: Vec::new(), rest },
        ))
    }

    fn find<T: Clone>(
        &self,
        name: &str,
        scope: &Scope<'_, T>,
        stored: impl Fn(&Term) -> T,
    ) -> Option<Item<T>> {
        scope.get(name).cloned().or_else(|| self.stored.get(name).map(stored).map(Item::Tensor))
    }

    /// `None` unless all have been made.
    pub(super) fn inputs_of<T: Clone>(
        &self,
        node: &Node,
        scope: &Scope<'_, T>,
        stored: impl Fn(&Term) -> T,
    ) -> Option<Vec<Option<Item<T>>>> {
        let input = |name: &String| {
            if name.is_empty() { Some(None) } else { self.find(name, scope, &stored).map(Some) }
        };
        node.inputs.iter().map(input).collect()
    }

    pub(super) fn call<'a>(&'a self, node: &'a Node, inputs: Vec<Option<Term>>) -> Call<'a> {
        let opset = self.opsets.get(&node.domain).copied().unwrap_or(1);
        Call { node, opset, inputs, tensor: self.attached.get(&node.outputs[0]) }
    }
}

impl<'a> Inliner<'a, '_> {
    /// Whether the node could be added.
    fn add(&mut self, node: &'a Node, scope: &mut Scope<'a, Term>) -> Result<bool> {
        interrupt::check()?;
        let (network, room, op) = (self.network, self.room, ops::find(node)?);
        let Some(inputs) = network.inputs_of(node, scope, Term::clone) else { return Ok(false) };
        let made = if op.is_control() {
            let attempt = |builder: &mut Builder| {
                let mut inner = Inliner { network, builder, room };
                let made = inner.control(node, inputs);
                self.room = inner.room;
                made
            };
            self.builder.attempt(attempt).map_err(|error| error.within(node.place()))?
        } else {
            self.builder.within(node.label(), node.place(), |b| {
                let call = network.call(node, operands(node, inputs)?);
                let is_decided =
                    op.deciding().all(|index| call.optional(index).is_none_or(Term::is_constant));
                is_decided.then(|| Ok(results(node, op.lower(b, &call)?))).transpose()
            })?
        };
        let Some(made) = made else { return Ok(false) };
        scope.extend(node.outputs.iter().map(String::as_str).zip(made).filter(|(name, _)| !name.is_empty()));
        Ok(true)
    }
}

impl<'a> Evaluator<'a> for Inliner<'a, '_> {
    type Tensor = Term;

    fn constant(term: Term) -> Term {
        term
    }

    fn known(&mut self, _: &Node, term: &Term) -> Result<Option<Term>> {
        Ok(term.is_constant().then(|| term.clone()))
    }

    fn graph(
        &mut self,
        graph: &'a proto::Graph,
        mut scope: Scope<'a, Term>,
        is_turn: bool,
    ) -> Result<Option<Vec<Item<Term>>>> {
        let Some(room) = self.room.checked_sub(if is_turn { graph.nodes.len() + 1 } else { 0 }) else {
            return Ok(None);
        };
        self.room = room;
        for node in &graph.nodes {
            if !self.add(node, &mut scope)? {
                return Ok(None);
            }
        }
        Ok(graph.outputs.iter().map(|output| self.network.find(&output.name, &scope, Term::clone)).collect())
    }

    fn stack(&mut self, node: &Node, parts: Vec<Term>) -> Result<Term> {
        self.builder.enter(node.label(), node.place());
        ops::stack(self.builder, &parts.iter().collect::<Vec<_>>(), 0)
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
        let array = |term: &Term| output_array(term, if term.is_constant() { None } else { results.next() });
        self.outputs.iter().map(array).collect()
    }
}
