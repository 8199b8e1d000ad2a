//! `anywarp flow`.

use std::fmt::Display;
use std::path::Path;

use crate::internals::{
    Cut, Direction, Product, Request, Sequence, SequenceOptions, Summary, first_choice, is_cut, open_layers,
    profile, verify,
};
use crate::{Device, DeviceInfo, DeviceOptions, FlowEstimator, Precision};
use serde_json::{Value, json};

use super::Outcome;
use super::args::Flow;
use super::estimator::Loaded;
use super::findings::{Findings, timed};
use super::terminal::{note, print, progress};

pub fn pair(args: &Flow, second: &Path, json: bool) -> Outcome {
    let (options, request) = (args.compute.options(), request(args));
    let weights = args.model.files();
    let inputs: Vec<&Path> =
        [&args.first, second].into_iter().chain(weights.iter().map(AsRef::as_ref)).collect();
    let outputs = request.files(&inputs)?.like(&args.first);
    let frames = open_layers(&args.first, second, args.layer.as_deref())?;
    let (width, height) = (frames[0].width(), frames[0].height());
    let cut = is_cut(frames.each_ref());
    if cut {
        warn_of_cut(args.first.display(), second.display());
    }

    let ((model, estimator), setup_ms) = timed(|| set_up(args, &options, width, height))?;
    let mut findings = Findings::default();
    if args.verify {
        findings.verified(
            verify(&estimator, request.directed(frames.each_ref()))?,
            &estimator.device(),
            json,
        )?;
    }
    let (products, run_ms) = timed(|| request.compute(&model.device, &estimator, frames.each_ref()))?;
    let (name, device, precision) = (model.model.name(), estimator.device(), estimator.precision());
    let in_half = precision.choose("", " in f16");
    findings.profile =
        args.profile.then(|| profile(&estimator, request.directed(frames.each_ref()))).transpose()?;
    // Encoding needs memory too.
    drop((estimator, model, frames));
    outputs.write_products(&products, args.max_flow)?;

    let line = format!(
        "{width}x{height} by {name} on {device}{in_half}: {run_ms:.1} ms, after {setup_ms:.1} ms of set-up"
    );
    let mut report = report(&name, &device, precision, [width, height], setup_ms, run_ms);
    report["cut"] = cut.into();
    findings.print(report, line, json)
}

pub fn sequence(args: &Flow, json: bool) -> Outcome {
    let options = args.compute.options();
    let flags = &args.sequence;
    let ((model, method), open_ms) = timed(|| args.model.identify())?;
    let settings = SequenceOptions {
        formats: flags.format.clone(),
        resume: flags.resume,
        rate: flags.fps,
        method,
        weights: args.model.files(),
        frames: flags.frames,
    };
    let sequence = Sequence::open(&args.first, request(args), &settings)?;
    let (width, height) = sequence.size();

    let ((estimator, model), plan_ms) = timed(|| {
        // How much of a resumed job is left shows only as its frames are read.
        let pairs = if flags.resume { 1 } else { sequence.pairs() };
        let model = args.model.place(model, Device::open(&options)?, pairs).both(args.both);
        Ok((model.estimator(width, height)?, model))
    })?;
    let (setup_ms, mut cuts) = (open_ms + plan_ms, Vec::new());
    let ((max_flow, Summary { computed: pairs, skipped, older }), run_ms) = timed(|| {
        let bar = progress("colour scale", sequence.samples(), "pairs");
        let max_flow = sequence.colour_scale(&estimator, move || bar.inc(1))?;
        let bar = progress("flow", sequence.pairs(), "pairs");
        let tick = |computed, cut: Option<Cut>| {
            cuts.extend(cut.inspect(|cut| bar.suspend(|| warn_of_cut(&cut.from, &cut.to))));
            // Skipped pairs would make the rest look quick.
            if computed { bar.inc(1) } else { bar.dec_length(1) }
        };
        Ok((max_flow, sequence.run(&model.device, &estimator, max_flow, tick)?))
    })?;
    let (name, device, precision) = (model.model.name(), estimator.device(), estimator.precision());
    let in_half = precision.choose("", " in f16");

    if json {
        let mut report = report(&name, &device, precision, [width, height], setup_ms, run_ms);
        (report["pairs"], report["skipped"], report["older"], report["max_flow"]) =
            (pairs.into(), skipped.into(), older.into(), max_flow.into());
        report["cuts"] = json!(cuts);
        return print(report);
    }
    let mut line = format!(
        "{pairs} {} of {width}x{height} by {name} on {device}{in_half}",
        if pairs == 1 { "pair" } else { "pairs" }
    );
    line += &format!(": {:.2} s, after {setup_ms:.1} ms of set-up", run_ms / 1e3);
    if skipped > 0 {
        line += &format!("; {skipped} already done");
    }
    if let Some(max_flow) = max_flow {
        line += &format!("; full colour at {max_flow} px");
    }
    print(line)
}

fn warn_of_cut(from: impl Display, to: impl Display) {
    note(format_args!("warning: there is a scene cut between {from} and {to}, so their flow means nothing"));
}

fn request(args: &Flow) -> Request {
    let outputs = (args.output.iter().map(|name| (Product::Flow, name.clone())))
        .chain(args.occlusion.clone().map(|name| (Product::Occlusion, name)))
        .chain(args.confidence.clone().map(|name| (Product::Confidence, name)));
    let direction = match (args.both, args.backward) {
        (true, _) => Direction::Both,
        (_, true) => Direction::Backward,
        _ => Direction::Forward,
    };
    Request { outputs: outputs.collect(), direction, max_flow: args.max_flow, layer: args.layer.clone() }
}

fn set_up(
    args: &Flow,
    options: &DeviceOptions,
    width: usize,
    height: usize,
) -> crate::Result<(Loaded, FlowEstimator)> {
    let model = args
        .model
        .load(|| if args.verify { first_choice(options) } else { Device::open(options) })?
        .both(args.both);
    let estimator = model.estimator(width, height)?;
    Ok((model, estimator))
}

fn report(
    model: &str,
    device: &DeviceInfo,
    precision: Precision,
    [width, height]: [usize; 2],
    setup_ms: f64,
    run_ms: f64,
) -> Value {
    json!({
        "backend": device.backend.name(),
        "device": device.name,
        "precision": precision,
        "model": model,
        "width": width,
        "height": height,
        "setup_ms": setup_ms,
        "run_ms": run_ms,
    })
}
