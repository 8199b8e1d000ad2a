//! The graphs inside `If` and `Loop`. Each is made to look like an ordinary part of the model: its names are unique, its
//! initializers are the model's, and what it reads from outside is added to its node's inputs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;

use super::order;
use super::proto::{Graph, Node, Tensor};
use crate::base::error::Result;
use crate::io::source::malformed;

/// Sorts the nodes of a model's graph and of all graphs inside it.
pub(super) fn resolve(graph: &mut Graph) -> Result<()> {
    let mut model = Model { taken: defined(graph).cloned().collect(), initializers: Vec::new() };
    graph.nodes.iter_mut().try_for_each(|node| model.resolve(node, &HashMap::new()))?;
    graph.initializers.append(&mut model.initializers);
    let given = graph.inputs.iter().map(|input| &*input.name);
    let given = given.chain(graph.initializers.iter().map(|tensor| &*tensor.name));
    graph.nodes = order::sorted(take(&mut graph.nodes), given, &graph.outputs)?;
    Ok(())
}

/// The nodes, and those inside them at any depth.
pub(super) fn nested(nodes: &[Node]) -> Vec<&Node> {
    let with_inner =
        |node| [node].into_iter().chain(Node::graphs(node).flat_map(|graph| nested(&graph.nodes)));
    nodes.iter().flat_map(with_inner).collect()
}

/// Drops the nodes and the trailing outputs that a graph's outputs do not need, and gives the names of what is needed.
pub(super) fn prune(graph: &mut Graph) -> HashSet<String> {
    let mut needed: HashSet<String> = graph.outputs.iter().map(|output| output.name.clone()).collect();
    graph.nodes.reverse();
    graph.nodes.retain_mut(|node| {
        node.outputs.iter_mut().skip(1).filter(|name| !needed.contains(*name)).for_each(String::clear);
        let keep = node.outputs.iter().any(|name| needed.contains(name));
        needed.extend(node.inputs.iter().filter(|name| keep && !name.is_empty()).cloned());
        keep
    });
    graph.nodes.reverse();
    needed
}

impl Node {
    pub(super) fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
    }
}

fn defined(graph: &Graph) -> impl Iterator<Item = &String> {
    let given = graph.inputs.iter().map(|input| &input.name);
    let given = given.chain(graph.initializers.iter().map(|tensor| &tensor.name));
    given.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).filter(|name| !name.is_empty())
}

struct Model {
    taken: HashSet<String>,
    initializers: Vec<Tensor>,
}

type Renamed = HashMap<String, String>;

fn rename<'a>(names: impl Iterator<Item = &'a mut String>, renamed: &Renamed) {
    names.for_each(|name| *name = renamed.get(name).cloned().unwrap_or_else(|| take(name)));
}

impl Model {
    fn resolve(&mut self, node: &mut Node, renamed: &Renamed) -> Result<()> {
        if node.domain == "ai.onnx" {
            node.domain.clear();
        }
        rename(node.inputs.iter_mut().chain(&mut node.outputs), renamed);
        let (place, mut captured) = (node.place(), BTreeSet::new());
        // The added inputs follow these.
        let own = match &*node.full_type() {
            "Loop" => Some(node.inputs.len()),
            "If" if node.inputs.len() == 1 => Some(0),
            "If" => return Err(malformed(format!("{place} needs one condition"))),
            _ => None,
        };
        for graph in node.attributes.iter_mut().filter_map(|attribute| attribute.graph.as_deref_mut()) {
            if own.is_some_and(|own| own != graph.inputs.len()) {
                return Err(malformed(format!("{place} and its graph have different inputs")));
            }
            captured
                .extend(self.resolve_inner(graph, renamed.clone()).map_err(|error| error.within(&place))?);
        }
        node.inputs.extend(captured);
        Ok(())
    }

    /// Gives the names that it reads from outside.
    fn resolve_inner(&mut self, graph: &mut Graph, mut renamed: Renamed) -> Result<Vec<String>> {
        for name in defined(graph).collect::<BTreeSet<_>>() {
            let mut unique = name.clone();
            while !self.taken.insert(unique.clone()) {
                unique = format!("{unique}#{}", self.taken.len());
            }
            if unique != *name {
                renamed.insert(name.clone(), unique);
            }
        }
        let ports = graph.inputs.iter_mut().chain(&mut graph.outputs).map(|port| &mut port.name);
        rename(ports.chain(graph.initializers.iter_mut().map(|tensor| &mut tensor.name)), &renamed);
        self.initializers.append(&mut graph.initializers);
        graph.nodes.iter_mut().try_for_each(|node| self.resolve(node, &renamed))?;

        let own: HashSet<String> = defined(graph).cloned().collect();
        let read = graph.nodes.iter().flat_map(|node| &node.inputs);
        let read = read.chain(graph.outputs.iter().map(|output| &output.name));
        let mut outside: Vec<String> = read.filter(|name| !own.contains(*name)).cloned().collect();
        let given = graph.inputs.iter().map(|input| &input.name).chain(&outside).map(String::as_str);
        graph.nodes = order::sorted(take(&mut graph.nodes), given, &graph.outputs)?;
        let needed = prune(graph);
        outside.retain(|name| needed.contains(name));
        Ok(outside)
    }
}
