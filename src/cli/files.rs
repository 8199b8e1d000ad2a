//! The commands that estimate nothing: `eval` of two files, `convert` and `warp`.

use std::path::Path;

use crate::Device;
use crate::internals::{Direction, Outputs, Summary, Vectors, WarpSequence, is_frame_name, is_sequence};
use serde_json::json;

use super::Outcome;
use super::args::{Convert, Eval, Warp};
use super::terminal::{print, progress};

pub fn eval(args: &Eval, truth: &Path, json: bool) -> Outcome {
    let direction = args.backward.then_some(Direction::Backward);
    let (estimate, direction) = Vectors { direction, channels: None }.open(&args.estimate)?;
    let error = (estimate.evaluate(&Vectors { direction, channels: None }.open(truth)?.0))
        .map_err(|error| format!("{} against {}: {error}", args.estimate.display(), truth.display()))?;
    if json {
        return print(json!({ "epe": error.epe, "outliers": error.outliers, "pixels": error.pixels }));
    }
    print(format_args!("epe {:.4}\noutliers {:.3}\npixels {}", error.epe, error.outliers, error.pixels))
}

pub fn convert(args: &Convert, json: bool) -> Outcome {
    let outputs = Outputs::check(std::slice::from_ref(&args.output), &[&args.input])?;
    let wanted =
        Vectors { direction: args.backward.then_some(Direction::Backward), channels: args.channels.clone() };
    let (flow, direction) = wanted.open(&args.input)?;
    // From OpenEXR to OpenEXR, a second direction comes along if there is one.
    let has_room = args.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("exr"));
    let other = Vectors { direction: Some(Direction::Backward), channels: None };
    let backward = (has_room && direction == Some(Direction::Forward) && args.channels.is_none())
        .then(|| other.open(&args.input).ok().map(|(flow, _)| flow))
        .flatten();
    let flows = if args.backward { [None, Some(&flow)] } else { [Some(&flow), backward.as_ref()] };
    outputs.like(&args.input).write_directed(flows)?;
    if json { print(json!({ "width": flow.width(), "height": flow.height() })) } else { Ok(()) }
}

pub fn warp(args: &Warp, json: bool) -> Outcome {
    let options = args.compute.options();
    let warp = crate::internals::Warp {
        image: &args.image,
        flow: &args.flow,
        output: &args.output,
        direction: args.backward.then_some(Direction::Backward),
        layer: args.layer.as_deref(),
    };
    // ffmpeg reads too many formats to know a video by its name.
    let has_many_flows = is_sequence(&args.flow) || args.frames.is_some();
    if !is_sequence(&args.image) && (!has_many_flows || is_frame_name(&args.image)) {
        if has_many_flows {
            let help = "give a folder, a pattern such as shot.%04d.exr, or a video";
            let image = args.image.display();
            return Err(
                format!("{image}: a sequence of flow needs a sequence of frames\n  help: {help}").into()
            );
        }
        let (width, height) = warp.run(|| Device::open(&options))?;
        return if json { print(json!({ "width": width, "height": height })) } else { Ok(()) };
    }
    let sequence = WarpSequence::open(&warp, args.frames, args.fps)?;
    let ((width, height), bar) = (sequence.size(), progress("warp", sequence.results(), "frames"));
    let Summary { computed, older, .. } = sequence.run(&Device::open(&options)?, move || bar.inc(1))?;
    if json {
        print(json!({ "width": width, "height": height, "frames": computed, "older": older }))
    } else {
        Ok(())
    }
}
