//! `anywarp run` and `anywarp inspect`.

use std::path::{Path, PathBuf};

use crate::internals::{self, Destination, Inputs, Inspection, Levels, Port, Session, figure, first_choice};
use crate::{Device, Model};
use clap::Args;
use serde_json::json;

use super::Outcome;
use super::args::Run;
use super::findings::{Findings, timed};
use super::terminal::{print, table};

/// The flags that give an ONNX model its inputs.
#[derive(Args)]
#[command(next_help_heading = "An ONNX model's inputs")]
pub struct InputFlags {
    /// A .npy file or a picture, or a .safetensors file that has inputs by name. May be repeated; several pictures for one
    /// name are stacked. NAME= may be left out if there is one input
    #[arg(short, long = "input", value_name = "NAME=FILE")]
    inputs: Vec<PathBuf>,
    /// What a picture's white becomes, before --mean and --std, such as 255
    #[arg(long, value_name = "N", default_value = "1", value_parser = super::args::positive)]
    range: f64,
    /// Subtracted from a picture: one number, or one for each channel
    #[arg(long, value_name = "R,G,B", default_value = "0", value_parser = channels, allow_hyphen_values = true)]
    mean: [f32; 3],
    /// What a picture is then divided by
    #[arg(long, value_name = "R,G,B", default_value = "1", value_parser = divisors)]
    std: [f32; 3],
    /// Give a picture's channels as blue, green, red. --mean and --std are then in that order too
    #[arg(long)]
    bgr: bool,
}

impl InputFlags {
    pub fn inputs(&self) -> Inputs {
        let levels = Levels { range: self.range as f32, mean: self.mean, std: self.std, bgr: self.bgr };
        Inputs { files: self.inputs.clone(), levels }
    }
}

/// Also as Python prints a list or a tuple.
fn channels(text: &str) -> Result<[f32; 3], &'static str> {
    let parts =
        text.trim().trim_matches(['[', ']', '(', ')']).split([',', ' ']).filter(|part| !part.is_empty());
    match parts.map(|part| part.parse().ok().filter(|number: &f32| number.is_finite())).collect::<Vec<_>>()[..]
    {
        [Some(all)] => Ok([all; 3]),
        [Some(r), Some(g), Some(b)] => Ok([r, g, b]),
        _ => Err("give one number or three, such as 0.485,0.456,0.406"),
    }
}

fn divisors(text: &str) -> Result<[f32; 3], &'static str> {
    channels(text)
        .and_then(|all| all.iter().all(|&one| one > 0.0).then_some(all).ok_or("give numbers above 0"))
}

pub fn run(args: &Run, json: bool) -> Outcome {
    let (options, inputs) = (args.compute.options(), args.inputs.inputs());
    let device = || if args.verify { first_choice(&options) } else { Device::open(&options) };
    let (model, open_ms) = timed(|| Model::open(&device()?, &args.model))?;
    let arrays = inputs.read(&model)?;
    let session = Session(&model, &arrays);
    let (device, plan_ms) = timed(|| session.device())?;
    let destination = Destination::check(&args.out, &args.output, &model, &inputs)?;

    let mut findings = Findings::default();
    if args.verify {
        findings.verified(session.verify()?, &device, json)?;
    }
    let (outputs, run_ms) = timed(|| model.run(&arrays))?;
    let (device, setup_ms) = (session.device()?, open_ms + plan_ms);
    // The budget has room for one run's outputs, and encoding them needs memory too.
    let kept = args.profile.then_some((model, arrays));
    let written = destination.write(outputs)?;
    findings.profile = kept.map(|(model, arrays)| Session(&model, &arrays).profile()).transpose()?;

    let outputs: Vec<_> =
        written.iter().map(|(name, ty, shape)| json!({ "name": name, "type": ty, "shape": shape })).collect();
    let report = json!({ "backend": device.backend.name(), "device": device.name, "outputs": outputs, "setup_ms": setup_ms, "run_ms": run_ms });
    let lines: String = written.iter().map(|(name, ty, shape)| format!("{name}: {ty} {shape:?}\n")).collect();
    findings.print(
        report,
        format!("{lines}on {device}: {run_ms:.1} ms, after {setup_ms:.1} ms of set-up"),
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
