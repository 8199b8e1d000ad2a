//! `anywarp run`.

use crate::internals::{
    Destination, Feed, Fit, Inputs, ModelOptions, ModelSequence, Session, Summary, Wanted, first_choice,
};
use crate::{Device, DeviceInfo, Model, Precision};
use serde_json::{Value, json};

use super::Outcome;
use super::args::{Run, RunSequence};
use super::findings::{Findings, timed};
use super::terminal::progress;

pub fn run(args: &Run, json: bool) -> Outcome {
    let (options, inputs) = (
        args.compute.options(),
        Inputs { fit: args.fit, size: args.size, ..args.inputs.inputs(&args.levels) },
    );
    let wanted = Wanted {
        out: args.out.clone(),
        chosen: args.output.clone(),
        formats: args.format.clone(),
        deep: args.bits == 16,
        range: args.out_range,
        boxes: args.boxes.clone(),
        flow: args.flow,
        max_flow: args.max_flow,
    };
    let device = || if args.verify { first_choice(&options) } else { Device::open(&options) };
    let model = timed(|| Ok(Model::open(&device()?, &args.model)?.precision(args.precision.get())))?;
    if inputs.has_sequence(&model.0) {
        sequence(args, model, &inputs, &wanted, json)
    } else {
        single(args, model, &inputs, &wanted, json)
    }
}

fn single(
    args: &Run,
    (model, open_ms): (Model, f64),
    inputs: &Inputs,
    wanted: &Wanted,
    json: bool,
) -> Outcome {
    // A folder whose name is mistyped should be reported as missing, so the inputs are read first.
    let Feed { arrays, fits } = inputs.feed(&model)?;
    let RunSequence { window, ends, resume, fps } = args.sequence;
    if resume || window.is_some() || ends.is_some() || fps.is_some() {
        super::missing(
            "run",
            "--resume, --window, --ends and --fps need a folder of frames or a video: give one with -i",
        );
    }
    let session = Session(&model, &arrays);
    let (device, plan_ms) = timed(|| session.device())?;
    let destination = Destination::check(wanted, &model, inputs)?;

    let mut findings = Findings::default();
    if args.verify {
        findings.verified(session.verify()?, &device, json)?;
    }
    let (outputs, run_ms) = timed(|| model.run(&arrays))?;
    let (device, precision, setup_ms) = (session.device()?, session.precision()?, open_ms + plan_ms);
    // The budget has room for one run's outputs, and encoding them needs memory too.
    let kept = args.profile.then_some((model, arrays));
    let outputs = destination.write(outputs, &fits)?;
    findings.profile = kept.map(|(model, arrays)| Session(&model, &arrays).profile()).transpose()?;

    let ran = Ran { device, precision, outputs, fits, setup_ms, run_ms };
    findings.print(ran.report(), ran.lines("", &format!("{run_ms:.1} ms")), json)
}

fn sequence(
    args: &Run,
    (model, open_ms): (Model, f64),
    inputs: &Inputs,
    wanted: &Wanted,
    json: bool,
) -> Outcome {
    let RunSequence { window, ends, resume, fps } = args.sequence;
    let options =
        ModelOptions { window: window.map(usize::from), ends: ends.unwrap_or_default(), resume, rate: fps };
    let job = ModelSequence::open(&model, inputs, wanted, &options)?;
    let (session, fits) = (Session(&model, &job.first().arrays), job.first().fits.clone());
    let (device, plan_ms) = timed(|| session.device())?;

    let mut findings = Findings::default();
    if args.verify {
        findings.verified(session.verify()?, &device, json)?;
    }
    findings.profile = args.profile.then(|| session.profile()).transpose()?;
    let (precision, window, count) = (session.precision()?, job.window(), job.results());
    let unit = if window == 2 { "pair" } else { "frame" };
    let ((outputs, max_flow, Summary { computed, skipped, older }), run_ms) = timed(|| {
        let (units, bar) = (format!("{unit}s"), progress("run", count, &format!("{unit}s")));
        bar.tick();
        let mut job = job.start()?;
        drop(bar);
        let bar = progress("colour scale", job.samples().len(), &units);
        let max_flow = job.colour_scale(move || bar.inc(1))?;
        let bar = progress("run", count, &units);
        // Skipped frames would make the rest look quick.
        let tick = move |computed| if computed { bar.inc(1) } else { bar.dec_length(1) };
        Ok((job.outputs(), max_flow, job.run(tick)?))
    })?;

    let ran = Ran { device, precision, outputs, fits, setup_ms: open_ms + plan_ms, run_ms };
    let mut report = ran.report();
    (report["frames"], report["skipped"], report["older"], report["window"], report["max_flow"]) =
        (computed.into(), skipped.into(), older.into(), window.into(), max_flow.into());
    let windows = if window > 2 { format!(", each from a window of {window},") } else { String::new() };
    let what = format!("{computed} {unit}{}{windows} ", if computed == 1 { "" } else { "s" });
    let mut lines = ran.lines(&what, &format!("{:.2} s", run_ms / 1e3));
    if skipped > 0 {
        lines += &format!("; {skipped} already done");
    }
    if let Some(max_flow) = max_flow {
        lines += &format!("; full colour at {max_flow} px");
    }
    findings.print(report, lines, json)
}

/// What there is to say of a single run, or of a sequence and its first frame.
struct Ran {
    device: DeviceInfo,
    precision: Precision,
    outputs: Vec<(String, &'static str, Vec<usize>)>,
    fits: Vec<(String, Fit)>,
    setup_ms: f64,
    run_ms: f64,
}

impl Ran {
    fn report(&self) -> Value {
        let outputs =
            self.outputs.iter().map(|(name, ty, shape)| json!({ "name": name, "type": ty, "shape": shape }));
        let mut report = json!({
            "backend": self.device.backend.name(),
            "device": self.device.name,
            "precision": self.precision,
            "outputs": outputs.collect::<Vec<_>>(),
            "setup_ms": self.setup_ms,
            "run_ms": self.run_ms,
        });
        for (name, fit) in &self.fits {
            report["fit"][name] = json!(fit);
        }
        report
    }

    fn lines(&self, what: &str, time: &str) -> String {
        let Self { device, precision, outputs, fits, setup_ms, .. } = self;
        let fits: String = fits.iter().map(|(name, fit)| format!("{name}: {fit}\n")).collect();
        let outputs: String =
            outputs.iter().map(|(name, ty, shape)| format!("{name}: {ty} {shape:?}\n")).collect();
        let in_half = precision.choose("", " in f16");
        format!("{fits}{outputs}{what}on {device}{in_half}: {time}, after {setup_ms:.1} ms of set-up")
    }
}
