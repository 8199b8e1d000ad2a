//! `anywarp inspect`.

use std::path::Path;

use crate::internals::{self, Inspection, Port, figure};
use serde_json::json;

use super::Outcome;
use super::terminal::{print, table};

pub fn run(file: &Path, json: bool) -> Outcome {
    let found = internals::inspect(file)?;
    if json {
        return print(json!(found));
    }
    let Inspection {
        format,
        about,
        opsets,
        inputs,
        outputs,
        operators,
        parameters,
        bytes,
        gflop,
        problems,
        ..
    } = &found;
    let kind = if *format == "onnx" { "an ONNX model" } else { "a checkpoint" };
    let opsets = opsets.iter().map(|(domain, version)| format!("{domain} {version}"));
    let facts: Vec<_> =
        [kind.into(), about.clone()].into_iter().chain(opsets).filter(|fact| !fact.is_empty()).collect();
    let work = gflop.map_or(String::new(), |gflop| format!(", {} GFLOP a run", figure(gflop)));
    let mut parts = vec![format!(
        "{}\n{parameters} parameters, a file of {} MB{work}",
        facts.join(", "),
        figure(*bytes as f64 / 1e6)
    )];
    for (role, ports) in
        [("input", inputs), ("output", outputs)].into_iter().filter(|(_, ports)| !ports.is_empty())
    {
        let row = |port: &Port| [port.name.clone(), port.type_name.into(), port.shape_text()];
        parts.push(table([role, "type", "shape"], ports.iter().map(row)));
    }
    let counts: Vec<_> = operators.iter().map(|(name, count)| format!("{name} {count}")).collect();
    parts.extend((!counts.is_empty()).then(|| format!("operators: {}", counts.join(", "))));
    parts.push(match (problems.is_empty(), *format, gflop) {
        (false, ..) => format!("anywarp cannot run it:\n  {}", problems.join("\n  ")),
        (true, "onnx", Some(_)) => "`anywarp run` can run it".into(),
        (true, "onnx", None) => {
            "`anywarp run` has all of its operators; their shapes are checked when it gets the inputs".into()
        }
        (true, ..) => "`anywarp flow --weights` can run it".into(),
    });
    parts.extend(
        (found.flow && found.runnable && *format == "onnx").then(|| {
            "It looks like a flow network, which `anywarp flow --weights` takes with --range".into()
        }),
    );
    print(parts.join("\n\n"))
}
