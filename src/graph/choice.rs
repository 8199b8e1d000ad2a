//! Which kernel variant each layer runs with.

use std::collections::BTreeMap;

use super::{Graph, Node};
use crate::op::Op;
use crate::op::channels_last::ChannelsLast;

/// Variants by [`Graph::signature`].
pub(crate) type Tuned = BTreeMap<String, String>;

/// A layer that does not have the variant chosen for it keeps its default.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Choice<'a> {
    Defaults,
    Named(&'a str),
    Tuned(&'a Tuned),
}

impl<'a> Choice<'a> {
    /// For each node of an optimised graph. No variant has the empty name.
    pub fn by_layer(self, graph: &Graph) -> Vec<&'a str> {
        let variant = |node| match self {
            Self::Defaults => "",
            Self::Named(name) => name,
            Self::Tuned(tuned) if tuned.is_empty() => "",
            Self::Tuned(tuned) => tuned.get(&graph.signature(node)).map_or("", String::as_str),
        };
        graph.nodes.iter().map(variant).collect()
    }
}

/// `wanted` if it is among a layer's variants, and otherwise the default, which is the first.
pub(crate) fn pick<'a>(variants: &'a [impl AsRef<str>], wanted: &str) -> &'a str {
    variants.iter().find(|name| name.as_ref() == wanted).or(variants.first()).map_or("", AsRef::as_ref)
}

impl Graph {
    /// Unless it has a name, a convolution goes by its weight's key, and any other node by its operator.
    pub fn label(&self, node: &Node) -> String {
        if let Some(name) = &node.name {
            return name.to_string();
        }
        let weight = matches!(node.op, Op::Conv(_) | Op::ChannelsLast(ChannelsLast::Conv(_)))
            .then(|| self.values[node.inputs[1].0].constant.as_ref());
        let layer =
            weight.flatten().and_then(|weight| weight.name.trim_start_matches('(').split_once(".weight"));
        layer.map_or(node.op.name(), |(layer, _)| layer).to_owned()
    }

    /// Equal for graphs that have the same nodes and constants, however their values are numbered.
    #[cfg(feature = "onnx")]
    pub fn fingerprint(&self) -> String {
        let mut numbers = std::collections::HashMap::new();
        let mut list = |values: &[super::Value]| {
            let describe = |value: &super::Value| {
                let (info, next) = (&self.values[value.0], numbers.len());
                (*numbers.entry(*value).or_insert(next), &info.shape, info.dtype, &info.constant)
            };
            format!("{:?}", values.iter().map(describe).collect::<Vec<_>>())
        };
        let mut text = format!("{} {} {:?}", list(&self.inputs), list(&self.outputs), self.checks);
        for node in &self.nodes {
            text += &format!("{:?} {:?} {} {}", node.name, node.op, list(&node.inputs), list(&node.outputs));
        }
        text
    }

    /// Equal for nodes that do the same work.
    pub fn signature(&self, node: &Node) -> String {
        format!("{:?} {:?} {:?}", node.op, self.shapes(&node.inputs), self.dtypes(&node.inputs))
    }
}
