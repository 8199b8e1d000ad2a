//! The rest of a model whose sizes depend on its data, from the first node that the host must decide.
//!
//! A run walks those nodes with the shapes that it really has, and gathers them into *segments*. Heavy nodes, and those that
//! read something large there, form segments for the device. The [`Runner`] knows such a segment by its graph, and so reuses
//! its plan. The light work between goes to the CPU's kernels at its exact sizes.

mod history;
mod node;
mod rows;
pub(super) mod segment;
mod tensor;

use std::collections::HashMap;
use std::sync::Arc;

use super::control::{Evaluator, Growth, Item, Scope};
use super::file::Network;
use super::ops;
use super::output::{output_array, unmade};
use super::proto::{self, Node};
use crate::base::array::Array;
use crate::base::error::{Error, Result};
use crate::base::{interrupt, memory};
use crate::graph::Graph;
use crate::graph::builder::Term;
pub(crate) use history::History;
use segment::{Place, Segment, Source};
use tensor::{Data, Tensor};
pub(crate) use tensor::{LARGE, Remote, Stored};

/// The turns of all loops in one run.
const MOST_TURNS: usize = 100_000;
/// Those after which a loop carries more than before. Each is slower than the last, so the other limit could take hours.
const MOST_GROWING_TURNS: usize = 10_000;

/// The nodes that wait for a value to be read on the host, or follow one that does.
pub(crate) struct Rest {
    pub(super) nodes: Vec<usize>,
    /// What they and the model's outputs need from the graph.
    pub(super) values: Vec<(String, Item<Term>)>,
    /// One for each of those terms that is no constant. An input's number is the model's.
    pub(super) sources: Vec<Source>,
    pub(super) history: History,
}

/// What runs segments. Both places give every output but the [checks](Graph::judge), which they have judged.
pub(crate) trait Runner {
    fn on_device(&mut self, graph: Graph, inputs: &[Stored]) -> Result<Vec<Stored>>;

    fn on_host(&mut self, graph: &Graph, inputs: &[Stored]) -> Result<Vec<Stored>>;

    fn download(&mut self, stored: &Stored) -> Result<Arc<Vec<f32>>>;

    /// Fails if the memory budget has no room for so many words.
    fn afford(&self, words: usize) -> Result<()>;

    /// This node has read a value on the host.
    fn visited(&mut self, node: &str);
}

struct Chain<'a, 'r> {
    network: &'a Network,
    history: &'a History,
    runner: &'r mut dyn Runner,
    turns: usize,
    growing_turns: usize,
}

impl Network {
    /// The model's outputs, from the `results` of the graph that came with `rest`. `input` gives the words of one of the
    /// model's inputs.
    pub fn resume(
        &self,
        rest: &Rest,
        results: Vec<Stored>,
        input: &dyn Fn(usize) -> Result<Vec<f32>>,
        runner: &mut dyn Runner,
    ) -> Result<Vec<Array<'static>>> {
        let mut sources = rest.sources.iter();
        let mut tensor = |term: &Term| {
            let mut tensor = Tensor::of(term.clone(), true);
            match if term.is_constant() { None } else { sources.next() } {
                Some(&Source::Input(index)) => {
                    tensor.data = Data::Stored(Stored::Host(Arc::new(input(index)?)))
                }
                Some(&Source::Output(index)) => tensor.data = Data::Stored(results[index].clone()),
                None => {}
            }
            Ok(tensor)
        };
        let scope = rest.values.iter().map(|(name, item)| Ok((name.as_str(), item.try_map(&mut tensor)?)));
        let scope = scope.collect::<Result<_>>()?;
        drop(results);
        let mut chain = Chain { network: self, history: &rest.history, runner, turns: 0, growing_turns: 0 };
        let nodes = rest.nodes.iter().map(|&index| &self.nodes[index]).collect();
        let items = chain.run(nodes, scope, self.outputs.iter().map(|port| &*port.name).collect())?;
        items.into_iter().map(|item| chain.array(item.tensor()?)).collect()
    }
}

impl<'a> Chain<'a, '_> {
    fn run(
        &mut self,
        mut nodes: Vec<&'a Node>,
        mut scope: Scope<'a, Tensor>,
        outputs: Vec<&'a str>,
    ) -> Result<Vec<Item<Tensor>>> {
        let mut readers: HashMap<&str, usize> = HashMap::new();
        let read = nodes.iter().flat_map(|node| &node.inputs).map(String::as_str);
        read.chain(outputs.iter().copied()).for_each(|name| *readers.entry(name).or_default() += 1);
        // The host goes first and as far as it can, so that the device's segments are few and long.
        let mut place = Place::Host;
        while !nodes.is_empty() {
            interrupt::check()?;
            let (mut segment, count) = (Segment::new(&self.network.store, place), nodes.len());
            for node in std::mem::take(&mut nodes) {
                let stored = |term: &Term| Tensor::of(term.clone(), true);
                let inputs = self.network.inputs_of(node, &scope, stored);
                let Some(made) =
                    inputs.map(|inputs| self.add(&mut segment, node, inputs)).transpose()?.flatten()
                else {
                    nodes.push(node);
                    continue;
                };
                for name in &node.inputs {
                    if *readers.entry(name).and_modify(|count| *count -= 1).or_default() == 0 {
                        scope.remove(name.as_str());
                    }
                }
                let named = node.outputs.iter().map(String::as_str).zip(made);
                scope.extend(named.filter(|(name, _)| !name.is_empty() && readers.contains_key(name)));
            }
            segment.run(scope.values_mut().flat_map(Item::tensors_mut), self.runner)?;
            place = match (place, nodes.len() < count) {
                (_, true) => Place::Host,
                (Place::Host, false) => Place::Device,
                (Place::Device, false) => return Err(unmade()),
            };
        }
        let stored =
            |name| self.network.stored.get(name).map(|term| Item::Tensor(Tensor::of(term.clone(), true)));
        outputs
            .into_iter()
            .map(|name| scope.get(name).cloned().or_else(|| stored(name)).ok_or_else(unmade))
            .collect()
    }

    /// `None` while it is pending.
    fn read(&mut self, tensor: &Tensor) -> Result<Option<Term>> {
        match &tensor.data {
            Data::Stored(stored) => tensor.holding(&self.runner.download(stored)?).map(Some),
            Data::Repeated(source) => {
                self.read(source)?.map(|source| segment::spelled_out(&source, &tensor.shape)).transpose()
            }
            _ => tensor.at_hand(),
        }
    }

    fn array(&mut self, tensor: Tensor) -> Result<Array<'static>> {
        let Data::Stored(stored) = &tensor.data else {
            return output_array(&self.read(&tensor)?.ok_or_else(unmade)?, None);
        };
        let (words, outline) = (self.runner.download(stored)?, tensor.outline());
        drop(tensor);
        let mut words = Arc::try_unwrap(words).or_else(|shared| memory::copy(&shared[..outline.count()]))?;
        words.truncate(outline.count());
        output_array(&outline, Some(words))
    }
}

impl<'a> Evaluator<'a> for Chain<'a, '_> {
    type Tensor = Tensor;

    fn constant(term: Term) -> Tensor {
        Tensor::of(term, false)
    }

    fn known(&mut self, node: &Node, tensor: &Tensor) -> Result<Option<Term>> {
        if matches!(tensor.data, Data::Stored(_)) {
            self.runner.visited(node.label());
        }
        self.read(tensor)
    }

    fn graph(
        &mut self,
        graph: &'a proto::Graph,
        scope: Scope<'a, Tensor>,
        _: bool,
    ) -> Result<Option<Vec<Item<Tensor>>>> {
        self.run(
            graph.nodes.iter().collect(),
            scope,
            graph.outputs.iter().map(|output| &*output.name).collect(),
        )
        .map(Some)
    }

    fn turned(
        &mut self,
        growth: &mut Growth,
        carried: &[Item<Tensor>],
        scanned: &[Item<Tensor>],
    ) -> Result<()> {
        // An empty tensor in a sequence takes room too.
        let size = |items: &[Item<Tensor>]| {
            items.iter().flat_map(Item::tensors).map(|one| one.count().max(1)).sum::<usize>()
        };
        let carried = size(carried);
        self.turns += 1;
        self.growing_turns += usize::from(growth.carried > 0 && carried > growth.carried);
        *growth = Growth { carried: carried.max(growth.carried), scanned: growth.scanned + size(scanned) };
        if self.turns > MOST_TURNS || self.growing_turns > MOST_GROWING_TURNS {
            return Err(Error::invalid(format!(
                "the loop has not ended: a run's loops may take {MOST_TURNS} turns in all, or {MOST_GROWING_TURNS} in \
                 which their values grow"
            ))
            .with_help("check the inputs that its count and its condition depend on"));
        }
        self.runner.afford(carried + growth.scanned)
    }

    fn stack(&mut self, _: &Node, parts: Vec<Tensor>) -> Result<Tensor> {
        if let Some(stacked) = Tensor::stacked_on_host(&parts, segment::TINY)? {
            return Ok(stacked);
        }
        let place = if parts.iter().all(Tensor::is_on_host) { Place::Host } else { Place::Device };
        let mut segment = Segment::new(&self.network.store, place);
        let terms = parts.iter().map(|part| match part.at_hand() {
            // Thousands of turns may each have given a number.
            Ok(Some(term)) if place == Place::Host && term.count() <= segment::TINY => Ok(term),
            _ => segment.term(part, None),
        });
        let terms = terms.collect::<Result<Vec<_>>>()?;
        let mut stacked =
            Tensor::of(ops::stack(&mut segment.builder, &terms.iter().collect::<Vec<_>>(), 0)?, false);
        segment.run([&mut stacked].into_iter(), self.runner).map(|()| stacked)
    }
}
