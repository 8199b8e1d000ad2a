//! `anywarp run` and `anywarp inspect`.

use std::path::Path;

use crate::internals::{self, Destination, Inspection, Port, Session, figure, first_choice};
use crate::{Device, Model};
use serde_json::json;

use super::Outcome;
use super::args::Run;
use super::findings::{Findings, timed};
use super::terminal::{print, table};

pub fn run(args: &Run, json: bool) -> Outcome {
    let (options, inputs) = (args.compute.options(), args.inputs.inputs());
    let device = || if args.verify { first_choice(&options) } else { Device::open(&options) };
    let (model, open_ms) =
        timed(|| Ok(Model::open(&device()?, &args.model)?.precision(args.precision.get())))?;
    let arrays = inputs.read(&model)?;
    let session = Session(&model, &arrays);
    let (device, plan_ms) = timed(|| session.device())?;
    let destination = Destination::check(&args.out, &args.output, &model, &inputs)?;

    let mut findings = Findings::default();
    if args.verify {
        findings.verified(session.verify()?, &device, json)?;
    }
    let (outputs, run_ms) = timed(|| model.run(&arrays))?;
    let (device, precision, setup_ms) = (session.device()?, session.precision()?, open_ms + plan_ms);
    // The budget has room for one run's outputs, and encoding them needs memory too.
    let kept = args.profile.then_some((model, arrays));
    let written = destination.write(outputs)?;
    findings.profile = kept.map(|(model, arrays)| Session(&model, &arrays).profile()).transpose()?;

    let outputs: Vec<_> =
        written.iter().map(|(name, ty, shape)| json!({ "name": name, "type": ty, "shape": shape })).collect();
    let report = json!({ "backend": device.backend.name(), "device": device.name, "precision": precision, "outputs": outputs, "setup_ms": setup_ms, "run_ms": run_ms });
    let lines: String = written.iter().map(|(name, ty, shape)| format!("{name}: {ty} {shape:?}\n")).collect();
    findings.print(
        report,
        format!(
            "{lines}on {device}{}: {run_ms:.1} ms, after {setup_ms:.1} ms of set-up",
            precision.choose("", " in f16")
        ),
        json,
    )
}

pub fn inspect(file: &Path, json: bool) -> Outcome {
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
    print(parts.join("\n\n"))
}
