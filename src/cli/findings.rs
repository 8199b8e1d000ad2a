//! What `flow` and `run` say of a network's layers, and how they time it.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::DeviceInfo;
use crate::internals::{Difference, Layer, Profile, Verification, Whole, figure};
use serde_json::{Value, json};

use super::Outcome;
use super::terminal::{print, table};

/// What `--verify` and `--profile` add to a command's result.
#[derive(Default)]
pub struct Findings {
    verified: Option<(Verification, String)>,
    pub profile: Option<Profile>,
}

impl Findings {
    /// Fails if the device differs from the CPU. JSON is printed even so.
    pub fn verified(&mut self, verification: Verification, device: &DeviceInfo, json: bool) -> Outcome {
        let verdict = judge(&verification, device);
        if json && verdict.is_err() {
            print(
                json!({ "backend": device.backend.name(), "device": device.name, "verify": verification }),
            )?;
        }
        self.verified = Some((verification, verdict?));
        Ok(())
    }

    /// Prints the result, as `report` or as `line`, with the findings.
    pub fn print(self, mut report: Value, line: String, json: bool) -> Outcome {
        if !json {
            let lines =
                [self.verified.map(|(_, verdict)| verdict), self.profile.as_ref().map(describe), Some(line)];
            return lines.into_iter().flatten().try_for_each(print);
        }
        if let Some((verification, _)) = self.verified {
            report["verify"] = json!(verification);
        }
        if let Some(profile) = self.profile {
            report["profile"] = json!(profile);
        }
        print(report)
    }
}

/// What to say of a verification, as a result or as an error.
fn judge(verification: &Verification, device: &DeviceInfo) -> Result<String, String> {
    let Verification { layers, first_difference, whole, agrees } = verification;
    let flow = match whole {
        Whole::FlowDifference(pixels) => format!("the flow differs by {pixels:.1e} px on average"),
        Whole::OutputDifference(share) => {
            format!("the outputs differ by up to {share:.1e} of their largest values")
        }
    };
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

/// The result, and the milliseconds that it took.
pub fn timed<T>(work: impl FnOnce() -> crate::Result<T>) -> crate::Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_micros() as f64 / 1e3))
}
