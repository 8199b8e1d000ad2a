//! `anywarp bench`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Precision;
use crate::internals::{
    self, Bench, MODELS, Measurement, OPERATORS, Page, Report, Status, Subject, Workload, figure,
};
use serde_json::json;

use super::terminal::{note, print, progress, table};
use super::{Outcome, args};

/// Unless it was asked for, a case that might take longer than this for one run is skipped.
const LONGEST: Duration = Duration::from_secs(10);
/// For `--weights`.
const SIZE: [usize; 2] = [1024, 436];

pub fn run(args: &args::Bench, json: bool) -> Outcome {
    let options = args.compute.options();
    let page = args.html.as_ref().map(|name| page(name, args)).transpose()?;
    let subjects = Subject::all(&options)?;
    let workloads = workloads(args)?;

    let mut devices = Vec::new();
    for subject in &subjects {
        note(format_args!("timing {}", subject.info()));
        let (bar, mut bench) = (progress("bench", workloads.len(), "cases"), Bench::new(subject, &options));
        for (workload, asked) in &workloads {
            bar.set_message(workload.name.clone());
            bench.add(workload, args.seconds, (!asked).then_some(LONGEST));
            bar.inc(1);
        }
        drop(bar);
        let device = bench.report;
        if !json {
            let mut lines = vec![device.title(), device.about()];
            lines.push(table(Measurement::COLUMNS, device.results.iter().filter_map(Measurement::cells)));
            lines.extend(device.results.iter().filter_map(Measurement::excuse));
            print(format_args!("{}\n", lines.join("\n")))?;
        }
        devices.push(device);
    }

    let report = Report::new(devices);
    if json {
        print(serde_json::to_string_pretty(&report)?)?;
    } else {
        internals::fastest(&report.devices).iter().try_for_each(print)?;
    }
    page.map_or(Ok(()), |page| page.write(&report))?;
    let results = || report.devices.iter().flat_map(|device| &device.results);
    let with = |status| results().filter(move |result| result.status == status);
    match (with(Status::Failed).find_map(Measurement::excuse), with(Status::Ok).count()) {
        (Some(first), _) => {
            Err(format!("{} of {} cases failed; {first}", with(Status::Failed).count(), results().count())
                .into())
        }
        (None, 0) => {
            Err(format!("nothing ran; {}", results().find_map(Measurement::excuse).unwrap_or_default())
                .into())
        }
        _ => Ok(()),
    }
}

fn page(name: &Path, args: &args::Bench) -> crate::Result<Page> {
    let read = match args.model.onnx(&args.onnx, args.inputs.is_empty()) {
        Some(model) => args.inputs.inputs(&args.model.levels).files_with(model)?,
        None => args.model.files(),
    };
    Page::check(name, &read.iter().map(PathBuf::as_path).collect::<Vec<_>>())
}

/// Each with whether it was asked for by its own name.
fn workloads(args: &args::Bench) -> crate::Result<Vec<(Workload, bool)>> {
    let has = |name: &str| args.case.iter().any(|case| case.eq_ignore_ascii_case(name));
    let own = match args.model.onnx(&args.onnx, args.inputs.is_empty()) {
        Some(path) => Some(
            Workload::onnx(path, &args.inputs.inputs(&args.model.levels), args.size)
                .map(|own| own.in_precision(args.model.precision.get())),
        ),
        None => args.model.weights.as_ref().map(|_| args.model.workload(args.size.unwrap_or(SIZE), false)),
    };
    let all = args.case.is_empty() && own.is_none();
    let names = OPERATORS
        .map(|name| (name, "operators"))
        .into_iter()
        .chain(MODELS.map(|(name, ..)| (name, "models")));
    let named = (names.filter(|(name, group)| all || has(name) || has(group)))
        .map(|(name, _)| Ok((Workload::named_with(name, args.size, &args.model.scaled())?, has(name))));
    own.map(|own| Ok((own?, true))).into_iter().chain(named).collect()
}

pub fn compare(first: &Path, second: &Path, json: bool) -> Outcome {
    let both = internals::compare(&Report::open(first)?, &Report::open(second)?)?;
    if json {
        return print(json!(both));
    }
    let time = |ms, precision: Precision, tuned| {
        figure(ms) + precision.choose("", ", f16") + if tuned { ", tuned" } else { "" }
    };
    for comparison in both.comparisons {
        let rows = comparison.cases.iter().map(|row| {
            let [ratio, compute] = [row.ratio, row.compute_ratio].map(|ratio| format!("{ratio:.2}"));
            [
                row.case.clone(),
                row.work.clone(),
                time(row.a_ms, row.a_precision, row.a_tuned),
                time(row.b_ms, row.b_precision, row.b_tuned),
                ratio,
                compute,
                row.verdict.into(),
            ]
        });
        print(format_args!("A: {}\nB: {}", comparison.a, comparison.b))?;
        print(table(["case", "work", "A ms", "B ms", "A / B", "compute alone", "B is"], rows))?;
        comparison.unmatched.iter().try_for_each(print)?;
        print(format_args!("B is {:.2} times as fast as A, by the geometric mean\n", comparison.ratio))?;
    }
    both.unpaired.iter().try_for_each(|device| print(format_args!("not compared, {device}")))
}
