//! Turns a graph into a [`Recording`]: picks each node's kernel, and cuts it to fit the device.

mod rewrite;
mod split;

use super::kernels::candidates;
use super::recording::Recording;
use super::target::{Features, Target};
use crate::base::error::{Error, Result};
use crate::graph::choice::{Choice, pick};
use crate::graph::memory::Buffers;
use crate::graph::{Graph, Node};
use rewrite::Rewrite;

/// The names of the variants that can run a node, its default first.
pub(crate) fn variants(graph: &Graph, node: &Node, target: &Target) -> Vec<&'static str> {
    let target = &target.in_precision(graph.precision);
    let (paying, others): (Vec<_>, Vec<_>) =
        Rewrite::offered(graph, node, target).into_iter().partition(|rewrite| rewrite.pays(target));
    let kernels = candidates(graph, node, target).into_iter().map(|kernel| kernel.variant());
    let mut names: Vec<_> = paying
        .into_iter()
        .map(Rewrite::name)
        .chain(kernels)
        .chain(others.into_iter().map(Rewrite::name))
        .collect();
    names.dedup();
    names
}

/// Plans `graph` for `target`.
pub(crate) fn record(graph: &Graph, target: &Target, choice: Choice<'_>) -> Result<Recording> {
    let (mut graph, target) = (graph.optimised(), &target.in_precision(graph.precision));
    let label =
        |node: &Node| format!("{} (layer {} of {})", graph.label(node), node.layer + 1, graph.nodes.len());
    let watched = target.features.half.then(|| graph.nodes.iter().map(label).collect());
    let wanted = choice.by_layer(&graph);
    for node in std::mem::take(&mut graph.nodes) {
        let names = variants(&graph, &node, target);
        let name = pick(&names, wanted[node.layer]);
        match Rewrite::offered(&graph, &node, target).iter().find(|rewrite| rewrite.name() == name) {
            Some(rewrite) => rewrite.apply(&mut graph, &node)?,
            None => graph.nodes.push(node),
        }
    }
    graph.make_views();
    let overflow = target.features.half.then(|| graph.add_flag());
    let byte_inputs = graph.add_byte_inputs();
    let is_mapped = target.features.mapped_storage && !graph.is_resident;
    if is_mapped {
        let inputs = &graph.inputs[if byte_inputs > 0 { graph.inputs.len() - byte_inputs } else { 0 }..];
        graph.kept.extend([inputs, &graph.outputs].concat());
    }
    let without_matrices =
        &Target { features: Features { single_matrices: false, ..target.features }, ..*target };
    let choose = |graph: &Graph, node: &Node| {
        let target = if wanted[node.layer] == Rewrite::WITHOUT_MATRICES { without_matrices } else { target };
        let mut kernels = candidates(graph, node, target);
        let named = kernels.iter().position(|kernel| kernel.variant() == wanted[node.layer]);
        (!kernels.is_empty()).then(|| kernels.swap_remove(named.unwrap_or(0)))
    };
    let graph =
        graph.with_layouts(|node| choose(&graph, node).map(|kernel| kernel.layouts()).unwrap_or_default());
    // Kernels count in elements, and so are chosen for the graph as it was.
    let halved = overflow.map(|_| graph.with_halves(target.binding_words));
    let stored = halved.as_ref().unwrap_or(&graph);
    let buffers = Buffers::plan(stored, |_| false);
    let constants = stored.constants().into_iter().map(|value| stored.words(value));
    if let Some(words) =
        constants.chain(buffers.words.iter().copied()).find(|&words| words > target.buffer_words)
    {
        return Err(Error::unsupported(format!(
            "a tensor needs {} MiB, but this device's buffers hold at most {} MiB",
            words.div_ceil(1 << 18),
            target.buffer_words >> 18
        )));
    }

    let mut recorder = split::Recorder::new(stored, &buffers, target, overflow);
    for node in &graph.nodes {
        choose(&graph, node)
            .ok_or_else(|| {
                let shapes = graph.shapes(&node.inputs);
                Error::unsupported(format!("no kernel on this device takes operands of shapes {shapes:?}"))
                    .with_help("use the `cpu` backend")
            })
            .and_then(|kernel| recorder.record(node, kernel.as_ref()))
            .map_err(|error| error.within(node.op.name()))
            .map_err(|error| {
                node.name.iter().fold(error, |error, name| error.within(format_args!("node {name:?}")))
            })?;
    }
    Ok(Recording { is_mapped, watched, ..recorder.finish(byte_inputs) })
}
