//! The commands that estimate nothing: `eval` of two files, `convert` and `warp`.

use std::path::Path;

use crate::internals::{Outputs, PictureOutput};
use crate::{Device, FlowField, Frame};
use serde_json::json;

use super::Outcome;
use super::args::{Convert, Warp};
use super::terminal::print;

pub fn eval(estimate: &Path, truth: &Path, json: bool) -> Outcome {
    let error = (FlowField::open(estimate)?.evaluate(&FlowField::open(truth)?))
        .map_err(|error| format!("{} against {}: {error}", estimate.display(), truth.display()))?;
    if json {
        return print(json!({ "epe": error.epe, "outliers": error.outliers, "pixels": error.pixels }));
    }
    print(format_args!("epe {:.4}\noutliers {:.3}\npixels {}", error.epe, error.outliers, error.pixels))
}

pub fn convert(args: &Convert, json: bool) -> Outcome {
    let outputs = Outputs::check(std::slice::from_ref(&args.output), &[&args.input])?;
    let flow = FlowField::open(&args.input)?;
    outputs.write(&flow)?;
    if json { print(json!({ "width": flow.width(), "height": flow.height() })) } else { Ok(()) }
}

pub fn warp(args: &Warp, json: bool) -> Outcome {
    let options = args.compute.options();
    let output = PictureOutput::check(&args.output, &[&args.image, &args.flow])?;
    let (image, flow) = (Frame::open(&args.image)?, FlowField::open(&args.flow)?);
    let warped = (flow.warp(&Device::open(&options)?, &image))
        .map_err(|error| format!("{} along {}: {error}", args.image.display(), args.flow.display()))?;
    output.write(&warped)?;
    if json { print(json!({ "width": flow.width(), "height": flow.height() })) } else { Ok(()) }
}
