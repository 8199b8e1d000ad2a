//! Two benchmarks side by side.
#![expect(missing_docs, reason = "docs/benchmarks.md has the fields")]

use serde::Serialize;

use super::report::{DeviceReport, Measurement, Report};
use crate::error::{Error, Result};

/// A smaller difference is called none, however steady the times.
const LEAST_DIFFERENCE: f64 = 0.03;

/// A device of the first file, and one of the second.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub a: String,
    pub b: String,
    pub cases: Vec<Row>,
    /// The geometric mean of the cases' ratios.
    pub ratio: f64,
    /// The cases that only one of them timed.
    pub unmatched: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub case: String,
    pub work: String,
    pub a_ms: f64,
    pub b_ms: f64,
    /// A's time over B's.
    pub ratio: f64,
    pub compute_ratio: f64,
    /// What B is.
    pub verdict: &'static str,
}

/// Pairs each device with itself, or else with one of its backend, or else with the next that is left.
pub fn compare(a: &Report, b: &Report) -> Result<Vec<Comparison>> {
    let rules: [fn(&DeviceReport, &DeviceReport) -> bool; 3] =
        [|a, b| a.title() == b.title(), |a, b| a.backend == b.backend, |_, _| true];
    let (mut partners, mut free) = (vec![None; a.devices.len()], b.devices.iter().collect::<Vec<_>>());
    for rule in rules {
        for (device, partner) in a.devices.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none())
        {
            *partner = free.iter().position(|other| rule(device, other)).map(|index| free.remove(index));
        }
    }
    let pairs = a.devices.iter().zip(partners).filter_map(|(a, b)| Some(devices(a, b?)));
    let comparisons: Vec<_> = pairs.filter(|comparison| !comparison.cases.is_empty()).collect();
    if comparisons.is_empty() {
        return Err(Error::invalid("the two files have no timed case in common")
            .with_help("run both benchmarks with the same --case and --size"));
    }
    Ok(comparisons)
}

fn devices(a: &DeviceReport, b: &DeviceReport) -> Comparison {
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
    let timed =
        a.results.iter().chain(&b.results).filter(|result| result.times.is_some() && !is_matched(result));
    let describe = |device: &DeviceReport| format!("{}; {}", device.title(), device.about());
    Comparison {
        a: describe(a),
        b: describe(b),
        ratio: (cases.iter().map(|row| row.ratio.ln()).sum::<f64>() / cases.len() as f64).exp(),
        unmatched: timed.map(|result| format!("{} at {}", result.case, result.work)).collect(),
        cases,
    }
}
