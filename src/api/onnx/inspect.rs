//! What is in an ONNX model or a checkpoint, and whether it can be run. `docs/onnx.md` has the fields.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::workload::generated;
use crate::api::flow::FlowModel;
use crate::api::flow::FlowOptions;
use crate::base::dtype::Dtype;
use crate::base::error::{ErrorKind, Result};
use crate::graph::Graph;
use crate::import::flow::onnx::looks_like_flow;
use crate::import::onnx::{Network, Port, Side, is_onnx};
use crate::io::{Checkpoint, source::unreadable};

/// These are the fields of `anywarp inspect --json`.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs, reason = "docs/onnx.md has the fields")]
pub struct Inspection {
    pub format: &'static str,
    pub about: String,
    pub opsets: BTreeMap<String, i64>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub operators: BTreeMap<String, usize>,
    pub parameters: usize,
    pub bytes: u64,
    pub gflop: Option<f64>,
    pub runnable: bool,
    pub problems: Vec<String>,
    pub flow: bool,
}

/// Whether a file is an ONNX model with the inputs and outputs of a flow network.
pub fn is_onnx_flow(path: &Path) -> bool {
    is_onnx(path) && Network::open(path).is_ok_and(|network| looks_like_flow(&network))
}

/// Fails only if the file cannot be read.
pub fn inspect(path: &Path) -> Result<Inspection> {
    let found = if is_onnx(path) { model(path)? } else { checkpoint(path)? };
    let bytes = path.metadata().map_err(|error| unreadable(error).within(path.display()))?.len();
    Ok(Inspection { bytes, runnable: found.problems.is_empty(), ..found })
}

fn model(path: &Path) -> Result<Inspection> {
    let network = Network::open(path)?;
    let (mut problems, mut gflop) = (network.problems.clone(), None);
    // With fixed shapes, making the graph finds whatever else would stop it.
    let is_fixed = |port: &Port| {
        port.shape.as_ref().is_some_and(|sides| sides.iter().all(|side| matches!(side, Side::Fixed(_))))
    };
    let arrays = network.inputs.iter().map(|port| is_fixed(port).then(|| generated(port, None).ok())?);
    if let Some(arrays) = arrays.collect::<Option<Vec<_>>>().filter(|_| problems.is_empty()) {
        match network.lower(&arrays.iter().map(Into::into).collect::<Vec<_>>(), Dtype::computed) {
            Ok((graph, lowered)) => {
                gflop = lowered.rest.is_none().then(|| graph.optimised().total_cost().flops / 1e9)
            }
            Err(error) => problems.push(error.cause().into()),
        }
    }
    Ok(Inspection {
        format: "onnx",
        flow: looks_like_flow(&network),
        operators: network.operators(),
        parameters: network.parameters(),
        about: network.producer,
        opsets: network
            .opsets
            .into_iter()
            .map(|(domain, version)| (if domain.is_empty() { "ai.onnx".into() } else { domain }, version))
            .collect(),
        inputs: network.inputs,
        outputs: network.outputs,
        gflop,
        problems,
        ..Inspection::default()
    })
}

fn checkpoint(path: &Path) -> Result<Inspection> {
    let found = Inspection { format: "checkpoint", ..Inspection::default() };
    let model = match FlowModel::open(path) {
        Err(error) if error.kind() == ErrorKind::Format => {
            let file = Checkpoint::open(path)?;
            let weights = file.tensors().filter(|(key, _)| file.is_real(key));
            return Ok(Inspection {
                parameters: weights.map(|(_, shape)| shape.iter().product::<usize>()).sum(),
                about: format!("{} tensors", file.tensors().count()),
                problems: vec![error.cause().into()],
                ..found
            });
        }
        model => model?,
    };
    let (graph, mut operators): (Graph, _) =
        (model.0.graph([256, 256], &FlowOptions::new().settings)?, BTreeMap::new());
    graph.optimised().nodes.iter().for_each(|node| *operators.entry(node.op.name().into()).or_default() += 1);
    Ok(Inspection {
        about: model.name(),
        flow: true,
        parameters: model.0.known().map_or(Ok(0), |known| known.parameters())?,
        inputs: vec![Port::image("first", 3), Port::image("second", 3)],
        outputs: vec![Port::image("flow", 2)],
        operators,
        ..found
    })
}
