//! `anywarp flow`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anywarp::internals::{
    Difference, Layer, Product, Profile, Request, Sequence, SequenceOptions, Verification, figure,
    first_choice, open_pair, profile, verify,
};
use anywarp::{Device, DeviceInfo, DeviceOptions, FlowEstimator};
use serde_json::{Value, json};

use crate::args::Flow;
use crate::model::Loaded;
use crate::terminal::{print, progress, table};
use crate::{Outcome, interrupt};

pub fn pair(args: &Flow, second: &Path, json: bool) -> Outcome {
    let (options, request) = (args.compute.options(), request(args));
    let inputs: Vec<&Path> = [&args.first, second].into_iter().chain(args.model.weights.as_deref()).collect();
    let outputs = request.files(&inputs)?;
    let frames = open_pair(&args.first, second)?;
    let (width, height) = (frames[0].width(), frames[0].height());

    let ((model, estimator), setup_ms) = timed(|| set_up(args, &options, width, height))?;
    let verification =
        args.verify.then(|| verify(&estimator, request.directed(frames.each_ref()))).transpose()?;
    let verdict = verification.as_ref().map(|found| judge(found, &estimator.device())).transpose();
    if json && verdict.is_err() {
        let device = estimator.device();
        print(json!({ "backend": device.backend.name(), "device": device.name, "verify": verification }))?;
    }
    let verdict = verdict?;
    let (products, run_ms) = timed(|| request.compute(&model.device, &estimator, frames.each_ref()))?;
    let (name, device) = (model.model.name(), estimator.device());
    let layers =
        args.profile.then(|| profile(&estimator, request.directed(frames.each_ref()))).transpose()?;
    // Encoding needs memory too.
    drop((estimator, model, frames));
    outputs.write_products(&products, args.max_flow)?;

    if json {
        let mut report = report(&name, &device, width, height, setup_ms, run_ms);
        if let Some(layers) = layers {
            report["profile"] = json!(layers);
        }
        if let Some(verification) = verification {
            report["verify"] = json!(verification);
        }
        return print(report);
    }
    verdict.map_or(Ok(()), print)?;
    layers.map_or(Ok(()), |layers| print(describe(&layers)))?;
    print(format_args!(
        "{width}x{height} by {name} on {device}: {run_ms:.1} ms, after {setup_ms:.1} ms of set-up"
    ))
}

pub fn sequence(args: &Flow, json: bool) -> Outcome {
    let options = args.compute.options();
    let flags = &args.sequence;
    let settings = SequenceOptions { formats: flags.format.clone(), resume: flags.resume, rate: flags.fps };
    interrupt::clean_up_first();
    let sequence = Sequence::open(&args.first, request(args), &settings)?;
    let ((width, height), skipped) = (sequence.size(), sequence.skipped());

    let ((model, estimator), setup_ms) = timed(|| set_up(args, &options, width, height))?;
    let ((max_flow, pairs), run_ms) = timed(|| {
        let bar = progress("colour scale", sequence.samples(), "pairs");
        let max_flow = sequence.colour_scale(&estimator, move || bar.inc(1))?;
        let bar = progress("flow", sequence.remaining(), "pairs");
        Ok((max_flow, sequence.run(&model.device, &estimator, max_flow, move || bar.inc(1))?))
    })?;
    let (name, device) = (model.model.name(), estimator.device());

    if json {
        let mut report = report(&name, &device, width, height, setup_ms, run_ms);
        (report["pairs"], report["skipped"], report["max_flow"]) =
            (pairs.into(), skipped.into(), max_flow.into());
        return print(report);
    }
    let mut line = format!(
        "{pairs} {} of {width}x{height} by {name} on {device}",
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

/// What to say of a verification, as a result or as an error.
fn judge(verification: &Verification, device: &DeviceInfo) -> Result<String, String> {
    let Verification { layers, first_difference, flow_difference, agrees } = verification;
    let flow = format!("the flow differs by {flow_difference:.1e} px on average");
    let cause = match first_difference {
        None if *agrees => {
            return Ok(format!("all {layers} layers on {device} agree with the CPU, and {flow}"));
        }
        None => format!("each layer alone on {device} agrees with the CPU, but {flow}"),
        Some(Difference { index, layer, variant, shape, detail, .. }) => format!(
            "{device} first differs from the CPU in layer {index} of {layers}, {layer} (variant {variant}, output \
             {shape:?}): {detail}; {flow}"
        ),
    };
    Err(format!(
        "{cause}\n  help: nothing was written; update the driver or use another backend, and report this with \
         `anywarp doctor --json`"
    ))
}

/// Each layer in order, and then each operator by its time.
fn describe(Profile { transfer_ms, layers }: &Profile) -> String {
    let total: f64 = layers.iter().map(|layer| layer.ms).sum();
    let share = |ms: f64| format!("{:.1}%", 100.0 * ms / total);
    let rows = layers.iter().map(|Layer { name, variant, shape, calls, ms, gflop, gb, .. }| {
        let shape = shape[1..].iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        let [gflops, gbps] = [gflop, gb].map(|amount| figure(1e3 * amount / ms.max(1e-6)));
        [name.clone(), variant.clone(), shape, calls.to_string(), figure(*ms), share(*ms), gflops, gbps]
    });
    let mut ops: BTreeMap<&str, f64> = BTreeMap::new();
    layers.iter().for_each(|layer| *ops.entry(layer.op).or_default() += layer.ms);
    let mut ops: Vec<_> = ops.into_iter().collect();
    ops.sort_by(|a, b| b.1.total_cmp(&a.1));
    let transfer = transfer_ms.map_or(String::new(), |ms| format!(", and {} ms in transfers", figure(ms)));
    format!(
        "{}\n\n{}\n\n{} ms in layers{transfer}",
        table(["layer", "variant", "output", "calls", "ms", "share", "GFLOP/s", "GB/s"], rows),
        table(
            ["operator", "ms", "share"],
            ops.into_iter().map(|(op, ms)| [op.into(), figure(ms), share(ms)])
        ),
        figure(total),
    )
}

fn request(args: &Flow) -> Request {
    let outputs = (args.output.iter().map(|name| (Product::Flow, name.clone())))
        .chain(args.occlusion.clone().map(|name| (Product::Occlusion, name)))
        .chain(args.confidence.clone().map(|name| (Product::Confidence, name)));
    Request { outputs: outputs.collect(), backward: args.backward, max_flow: args.max_flow }
}

fn set_up(
    args: &Flow,
    options: &DeviceOptions,
    width: usize,
    height: usize,
) -> anywarp::Result<(Loaded, FlowEstimator)> {
    let model =
        args.model.load(|| if args.verify { first_choice(options) } else { Device::open(options) })?;
    let estimator = model.estimator(width, height)?;
    Ok((model, estimator))
}

fn report(
    model: &str,
    device: &DeviceInfo,
    width: usize,
    height: usize,
    setup_ms: f64,
    run_ms: f64,
) -> Value {
    json!({
        "backend": device.backend.name(),
        "device": device.name,
        "model": model,
        "width": width,
        "height": height,
        "setup_ms": setup_ms,
        "run_ms": run_ms,
    })
}

/// The result, and the milliseconds that it took.
fn timed<T>(work: impl FnOnce() -> anywarp::Result<T>) -> anywarp::Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_micros() as f64 / 1e3))
}
