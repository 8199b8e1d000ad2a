//! `anywarp flow`.

use std::time::Instant;

use anywarp::internals::Outputs;
use anywarp::{Device, FlowEstimator, Frame};
use serde_json::json;

use crate::Outcome;
use crate::args::Flow;
use crate::terminal::print;

pub fn run(args: &Flow, json: bool) -> Outcome {
    let options = args.compute.options()?;
    let outputs = Outputs::check(&args.output, &[&args.first, &args.second])?;
    let (first, second) = (Frame::open(&args.first)?, Frame::open(&args.second)?);
    let (width, height) = (first.width(), first.height());
    if (second.width(), second.height()) != (width, height) {
        return Err(format!(
            "the frames differ in size: {} is {width}x{height}, but {} is {}x{}\n  \
             help: resize or crop them to the same size",
            args.first.display(),
            args.second.display(),
            second.width(),
            second.height()
        )
        .into());
    }

    let (estimator, setup_ms) = timed(|| FlowEstimator::builtin(&Device::open(&options)?, width, height))?;
    let (flow, run_ms) = timed(|| estimator.estimate(&first, &second))?;
    let device = estimator.device();
    // Encoding needs memory too.
    drop((estimator, first, second));
    outputs.write(&flow)?;

    if json {
        return print(json!({
            "backend": device.backend.name(),
            "device": device.name,
            "width": width,
            "height": height,
            "setup_ms": setup_ms,
            "run_ms": run_ms,
        }));
    }
    print(format_args!("{width}x{height} on {device}: {run_ms:.1} ms, after {setup_ms:.1} ms of set-up"))
}

/// The result, and the milliseconds that it took.
fn timed<T>(work: impl FnOnce() -> anywarp::Result<T>) -> anywarp::Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_micros() as f64 / 1e3))
}
