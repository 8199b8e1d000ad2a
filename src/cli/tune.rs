//! `anywarp tune`.

use crate::internals::{Tuning, Workload, devices_to_tune, figure, tune};
use crate::{Device, DeviceInfo, DeviceKind, ErrorKind};
use serde_json::json;

use super::Outcome;
use super::args::Tune;
use super::terminal::{note, print, progress, table};

pub fn run(args: &Tune, json: bool) -> Outcome {
    let workload = match (args.model.onnx(&args.onnx, args.inputs.is_empty()), args.size) {
        (Some(path), size) => Workload::onnx(path, &args.inputs.inputs(&args.model.levels), size)?
            .in_precision(args.model.precision.get()),
        (None, Some(size)) => args.model.workload(size, args.both)?,
        (None, None) => super::missing("tune", "give the size of the frames, as in --size 1920x1080"),
    };
    let options = args.compute.options();
    let (mut tunings, mut failures) = (Vec::new(), Vec::new());
    for subject in devices_to_tune(&options)? {
        note(format_args!("tuning {} at {} on {}", workload.name, workload.work, subject.info()));
        let bar = progress("tune", 1, "layers");
        let advance = |done, all| {
            bar.set_length(all as u64);
            bar.set_position(done as u64);
        };
        let tuning = tune(&options, &subject, &workload, &advance);
        drop(bar);
        match tuning {
            Ok(tuning) => {
                if !json {
                    print(describe(&tuning))?;
                }
                tunings.push((subject.info().clone(), tuning));
            }
            // No other device would fare better.
            Err(error)
                if matches!(error.kind(), ErrorKind::Io | ErrorKind::Format | ErrorKind::InvalidInput) =>
            {
                return Err(error.into());
            }
            Err(error) => failures.push(format!("{}: {error}", subject.info())),
        }
    }

    let time = |wanted: &dyn Fn(&DeviceInfo) -> bool| tunings.iter().find(|(info, _)| wanted(info));
    let best = Device::auto()?.info();
    let auto = time(&|info| *info == best).zip(time(&|info| info.kind == DeviceKind::Cpu));
    let auto = auto.map(|(best, cpu)| if cpu.1.tuned_ms < best.1.tuned_ms { &cpu.0 } else { &best.0 });
    if json {
        let devices: Vec<_> = tunings.iter().map(|(_, tuning)| tuning).collect();
        let auto = auto.map(|info| json!({ "backend": info.backend.name(), "device": info.name }));
        print(json!({ "model": workload.name, "work": workload.work, "devices": devices, "auto": auto }))?;
    } else if let Some(auto) = auto {
        print(format_args!("for this model and size, auto picks {auto}"))?;
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

fn describe(Tuning { backend, device, default_ms, tuned_ms, changes }: &Tuning) -> String {
    let (title, tuned) = (format!("{device} ({backend})"), figure(*tuned_ms));
    if changes.is_empty() {
        return format!("{title}: {tuned} ms; the defaults are the fastest");
    }
    let before =
        if default_ms.is_finite() { format!("{} ms", figure(*default_ms)) } else { "a wrong result".into() };
    let rows = changes
        .iter()
        .map(|change| [change.layer.clone(), change.from.clone(), change.to.clone(), figure(change.ms)]);
    format!("{title}: {tuned} ms, from {before}\n{}\n", table(["layer", "default", "chosen", "ms"], rows))
}
