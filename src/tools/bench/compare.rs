//! Two benchmarks side by side.
#![expect(missing_docs, reason = "docs/benchmarks.md has the fields")]

use serde::Serialize;

use super::report::{DeviceReport, Measurement, Report};
use crate::base::error::{Error, Result};
use crate::base::precision::Precision;

/// A smaller difference is called none, however steady the times.
const LEAST_DIFFERENCE: f64 = 0.03;

#[derive(Debug, Serialize)]
pub struct Comparisons {
    pub comparisons: Vec<Comparison>,
    /// The devices that have no case in common with one of the other file.
    pub unpaired: Vec<String>,
}

/// A device of the first file, and one of the second.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub a: String,
    pub b: String,
    pub cases: Vec<Row>,
    /// The geometric mean of the cases' ratios.
    pub ratio: f64,
    /// The cases that only one of them timed, with the other's reason.
    pub unmatched: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub case: String,
    pub work: String,
    pub a_ms: f64,
    pub b_ms: f64,
    pub a_tuned: bool,
    pub b_tuned: bool,
    pub a_precision: Precision,
    pub b_precision: Precision,
    /// A's time over B's.
    pub ratio: f64,
    pub compute_ratio: f64,
    /// What B is.
    pub verdict: &'static str,
}

/// Pairs each device with itself, or else with one of its backend, or else with the next that is left.
pub fn compare(a: &Report, b: &Report) -> Result<Comparisons> {
    let rules: [fn(&DeviceReport, &DeviceReport) -> bool; 3] =
        [|a, b| a.title() == b.title(), |a, b| a.backend == b.backend, |_, _| true];
    let (mut partners, mut free) = (vec![None; a.devices.len()], b.devices.iter().collect::<Vec<_>>());
    for rule in rules {
        for (device, partner) in a.devices.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none())
        {
            *partner = free.iter().position(|other| rule(device, other)).map(|index| free.remove(index));
        }
    }
    let (mut comparisons, mut unpaired) = (Vec::new(), Vec::new());
    for (device, partner) in a.devices.iter().zip(partners) {
        match partner.map(|other| devices([a, b], device, other)).filter(|pair| !pair.cases.is_empty()) {
            Some(comparison) => comparisons.push(comparison),
            None => {
                unpaired.push(format!("A: {}", device.title()));
                free.extend(partner);
            }
        }
    }
    unpaired.extend(free.iter().map(|device| format!("B: {}", device.title())));
    if comparisons.is_empty() {
        return Err(Error::invalid("the two files have no timed case in common")
            .with_help("run both benchmarks with the same --case and --size"));
    }
    Ok(Comparisons { comparisons, unpaired })
}

fn devices(files: [&Report; 2], a: &DeviceReport, b: &DeviceReport) -> Comparison {
    let row = |first: &Measurement| {
        let second =
            b.results.iter().find(|other| (&other.case, &other.work) == (&first.case, &first.work))?;
        let (a, b) = (first.times?, second.times?);
        let ratio = a.total.median_ms / b.total.median_ms;
        let noise = 1.0 + a.total.spread.max(b.total.spread).max(LEAST_DIFFERENCE);
        Some(Row {
            case: first.case.clone(),
            work: first.work.clone(),
            a_ms: a.total.median_ms,
            b_ms: b.total.median_ms,
            a_tuned: a.tuned,
            b_tuned: b.tuned,
            a_precision: a.precision,
            b_precision: b.precision,
            ratio,
            compute_ratio: a.compute.median_ms / b.compute.median_ms,
            verdict: if ratio > noise {
                "faster"
            } else if ratio * noise < 1.0 {
                "slower"
            } else {
                "same"
            },
        })
    };
    let cases: Vec<Row> = a.results.iter().filter_map(row).collect();
    let is_matched =
        |result: &Measurement| cases.iter().any(|row| (&row.case, &row.work) == (&result.case, &result.work));
    let timed = a
        .results
        .iter()
        .map(|result| (result, "A", b))
        .chain(b.results.iter().map(|result| (result, "B", a)));
    let unmatched = timed.filter(|(result, ..)| result.times.is_some() && !is_matched(result)).map(
        |(result, side, other)| {
            let excuse =
                other.results.iter().filter(|other| other.case == result.case).find_map(Measurement::excuse);
            format!(
                "only {side} timed {} at {}{}",
                result.case,
                result.work,
                excuse.map_or(String::new(), |why| format!("; the other {why}"))
            )
        },
    );
    let describe = |file: &Report, device: &DeviceReport| {
        format!("{}; {}; anywarp {}", device.title(), device.about(), file.anywarp)
    };
    Comparison {
        a: describe(files[0], a),
        b: describe(files[1], b),
        ratio: (cases.iter().map(|row| row.ratio.ln()).sum::<f64>() / cases.len() as f64).exp(),
        unmatched: unmatched.collect(),
        cases,
    }
}
