//! Where a network's time goes.

use serde::Serialize;

use crate::backend::{Engine, Timing};
use crate::graph::Graph;
use crate::graph::choice::{Choice, pick};

/// One run. These are the fields that `anywarp flow --profile --json` adds.
#[derive(Debug, Default, Serialize)]
pub struct Profile {
    /// To the device and back. `None` on the CPU.
    pub transfer_ms: Option<f64>,
    /// In the order of their first run.
    pub layers: Vec<Layer>,
}

/// All runs of a layer, with whatever was fused into it and the repacking of its inputs.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/benchmarks.md has the fields")]
pub struct Layer {
    pub name: String,
    pub op: &'static str,
    pub variant: String,
    pub shape: Vec<usize>,
    pub calls: usize,
    pub ms: f64,
    pub gflop: f64,
    pub gb: f64,
}

impl Profile {
    pub(crate) fn new(graph: &Graph, engine: &dyn Engine, choice: Choice<'_>, timing: &Timing) -> Self {
        let graph = engine.layers(graph);
        let mut layers: Vec<(String, Layer)> = Vec::new();
        for ((node, wanted), time) in graph.nodes.iter().zip(choice.by_layer(&graph)).zip(&timing.layers) {
            let (name, signature, cost) = (graph.label(node), graph.signature(node), graph.cost(node));
            let known = layers.iter().position(|(other, layer)| *other == signature && layer.name == name);
            let index = known.unwrap_or_else(|| {
                let (op, variant) =
                    (node.op.name(), pick(&engine.layer_variants(&graph, node), wanted).to_owned());
                let shape = graph.shape(node.outputs[0]).to_vec();
                layers.push((
                    signature,
                    Layer { name, op, variant, shape, calls: 0, ms: 0.0, gflop: 0.0, gb: 0.0 },
                ));
                layers.len() - 1
            });
            let layer = &mut layers[index].1;
            layer.calls += 1;
            layer.ms += 1e3 * time.as_secs_f64();
            layer.gflop += cost.flops / 1e9;
            layer.gb += cost.bytes / 1e9;
        }
        let transfer_ms = timing.transfer.map(|time| 1e3 * time.as_secs_f64());
        Self { transfer_ms, layers: layers.into_iter().map(|(_, layer)| layer).collect() }
    }
}

/// For a run of several segments.
#[cfg(feature = "onnx")]
impl Profile {
    pub(crate) fn append(&mut self, later: Self) {
        self.transfer_ms = [self.transfer_ms, later.transfer_ms].into_iter().flatten().reduce(|a, b| a + b);
        later.layers.into_iter().for_each(|layer| self.add(layer));
    }

    /// A loop's turns share a row.
    pub(crate) fn add(&mut self, layer: Layer) {
        let is_same =
            |old: &&mut Layer| (&old.name, old.op, &old.shape) == (&layer.name, layer.op, &layer.shape);
        let Some(old) = self.layers.iter_mut().find(is_same) else { return self.layers.push(layer) };
        old.calls += layer.calls;
        old.ms += layer.ms;
        old.gflop += layer.gflop;
        old.gb += layer.gb;
    }
}
