//! `anywarp eval` and `anywarp convert`.

use anywarp::FlowField;
use anywarp::internals::Outputs;
use serde_json::json;

use crate::Outcome;
use crate::args::{Convert, Eval};
use crate::terminal::print;

pub fn eval(args: &Eval, json: bool) -> Outcome {
    let (estimate, truth) = (FlowField::open(&args.estimate)?, FlowField::open(&args.truth)?);
    let error = (estimate.evaluate(&truth))
        .map_err(|error| format!("{} against {}: {error}", args.estimate.display(), args.truth.display()))?;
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
