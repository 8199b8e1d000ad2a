//! The conclusion of a benchmark: which device to use for each model.

use std::fmt;

use super::report::{DeviceReport, Measurement, figure};
use crate::tools::workloads::OPERATORS;

/// With a larger [spread](super::report::Summary::spread), something else was using the machine, or it was throttled.
const STEADY: f64 = 0.1;

/// The fastest device for one model.
#[derive(Debug)]
pub struct Fastest {
    case: String,
    work: String,
    device: String,
    frames_per_second: f64,
    /// The largest among the devices that could have been the fastest.
    spread: f64,
}

/// For each case that is a whole model and ran somewhere.
pub fn fastest(devices: &[DeviceReport]) -> Vec<Fastest> {
    let timed = devices.iter().flat_map(|device| {
        let models = device.results.iter().filter(|result| !OPERATORS.contains(&result.case.as_str()));
        models.filter_map(move |result| Some((device, result, result.times?.total)))
    });
    let mut verdicts: Vec<Fastest> = Vec::new();
    for (_, Measurement { case, work, .. }, _) in timed.clone() {
        let rivals = timed.clone().filter(|(_, other, _)| (&other.case, &other.work) == (case, work));
        let winner = rivals.clone().min_by(|a, b| a.2.median_ms.total_cmp(&b.2.median_ms));
        let is_new = !verdicts.iter().any(|known| (&known.case, &known.work) == (case, work));
        let Some((device, _, best)) = winner.filter(|_| is_new) else { continue };
        let close = rivals.filter(|(.., times)| times.min_ms <= best.median_ms);
        verdicts.push(Fastest {
            case: case.clone(),
            work: work.clone(),
            device: device.title(),
            frames_per_second: 1e3 / best.median_ms,
            spread: close.map(|(.., times)| times.spread).fold(0.0, f64::max),
        });
    }
    verdicts
}

impl fmt::Display for Fastest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, work, device, frames_per_second, spread } = self;
        write!(f, "{case} at {work} is fastest on {device}: {} frames a second", figure(*frames_per_second))?;
        if *spread > STEADY {
            let advice = "close other programs, or raise --seconds";
            write!(f, ". The times spread by {:.0}%, too much to trust; {advice}", 100.0 * spread)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each result is a case, its median and least time, and its spread.
    fn device(name: &str, results: &[(&str, f64, f64, f64)]) -> DeviceReport {
        let result = |&(case, median, least, spread): &(&str, f64, f64, f64)| {
            let time = json!({ "median_ms": median, "min_ms": least, "spread": spread });
            let times = json!({
                "error": 0, "tuned": false, "runs": 9, "setup_ms": 1, "total": time, "compute": time,
                "timestamps": false, "gflops": 1, "gbps": 1, "peak_share": 1,
            });
            json!({ "case": case, "work": "8x8", "status": "ok", "times": times })
        };
        let results: Vec<_> = results.iter().map(result).collect();
        serde_json::from_value(
            json!({ "name": name, "backend": "vulkan", "kind": "", "driver": "", "results": results }),
        )
        .unwrap()
    }

    #[test]
    fn each_model_gets_its_fastest_device_and_only_a_spread_that_matters_is_flagged() {
        let devices = [
            device(
                "A",
                &[
                    ("channelnorm", 1.0, 1.0, 0.0),
                    ("builtin", 20.0, 19.0, 0.02),
                    ("pwcnet", 110.0, 90.0, 0.3),
                ],
            ),
            device("B", &[("builtin", 80.0, 50.0, 0.5), ("pwcnet", 100.0, 99.0, 0.01)]),
        ];
        assert_eq!(
            fastest(&devices).iter().map(Fastest::to_string).collect::<Vec<_>>(),
            [
                "builtin at 8x8 is fastest on A (vulkan): 50.0 frames a second",
                "pwcnet at 8x8 is fastest on B (vulkan): 10.0 frames a second. The times spread by 30%, too much to \
                 trust; close other programs, or raise --seconds",
            ]
        );
    }
}
