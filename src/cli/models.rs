//! `anywarp models`, and fetching the model that a command names.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use serde_json::json;

use super::Outcome;
use super::args::{Command, Models};
use super::terminal::{bytes_bar, note, print, table};
use crate::download::{self, NamedModel};
use crate::{Error, ErrorKind, Result};

pub fn list(args: &Models, json: bool) -> Outcome {
    let cached = |model: &NamedModel| model.cached_in(args.cache_dir.as_deref());
    if json {
        let entry = |model: &NamedModel| {
            json!({
                "name": model.name,
                "network": model.network,
                "source": model.source(),
                "size_mb": model.megabytes,
                "licence": model.licence,
                "error": { "sintel_clean": model.error[0], "sintel_final": model.error[1], "on": model.error_on },
                "cached": cached(model).is_some(),
                "path": cached(model).map(|path| path.display().to_string()),
            })
        };
        return print(json!({ "models": download::models().iter().map(entry).collect::<Vec<_>>() }));
    }
    let row = |model: &NamedModel| {
        [
            model.name.into(),
            format!("{} MB", model.megabytes),
            model.licence.into(),
            if cached(model).is_some() { "yes" } else { "no" }.into(),
            format!("{:.2} / {:.2} px ({})", model.error[0], model.error[1], model.error_on),
        ]
    };
    let columns = ["name", "size", "licence", "cached", "published error on Sintel, clean / final"];
    print(table(columns, download::models().iter().map(row)))?;
    for model in download::models() {
        let place = cached(model).map_or(String::new(), |path| format!("\n  cached: {}", path.display()));
        print(format_args!("\n{}: {}\n  source: {}{place}", model.name, model.network, model.source()))?;
    }
    print("\nUse one with --weights NAME. Errors on different sets cannot be compared.")
}

/// Replaces the name of each model with the path of its file.
pub fn resolve(command: &mut Command) -> Result<()> {
    let (onnx, weights, cache) = match command {
        Command::Flow(flow) => (None, flow.model.weights.as_mut(), flow.compute.cache_dir()),
        Command::Eval(eval) => (None, eval.model.weights.as_mut(), eval.compute.cache_dir()),
        Command::Run(run) => (Some(&mut run.model), None, run.compute.cache_dir()),
        Command::Bench(bench) => {
            (bench.onnx.as_mut(), bench.model.weights.as_mut(), bench.compute.cache_dir())
        }
        Command::Tune(tune) => (tune.onnx.as_mut(), tune.model.weights.as_mut(), tune.compute.cache_dir()),
        Command::Inspect { file } => (None, Some(file), None),
        _ => return Ok(()),
    };
    for (path, is_flow) in onnx.map(|path| (path, false)).into_iter().chain(weights.map(|path| (path, true)))
    {
        *path = fetch_model(path, is_flow, cache)?;
    }
    Ok(())
}

/// [`download::fetch`], with its progress on standard error. Unless it `may_be_checkpoint`, the model must be an ONNX file.
#[doc(hidden)]
pub fn fetch_model(name: &Path, may_be_checkpoint: bool, cache: Option<&Path>) -> Result<PathBuf> {
    if !may_be_checkpoint && download::is_named(name) {
        return Err(Error::file(
            ErrorKind::InvalidInput,
            name,
            "this names a flow checkpoint, not an ONNX model",
        )
        .with_help("give it as the weights of a flow estimator (--weights)"));
    }
    let mut bar = ProgressBar::hidden();
    download::fetch_into(name, cache, &mut |url, done, length| {
        if done == 0 {
            bar.finish_and_clear();
            note(format_args!("downloading {url}"));
            bar = bytes_bar(length);
        }
        bar.set_position(done);
    })
}

/// For one who is watching a run of the built-in estimator end.
pub fn point_to_networks() {
    if io::stderr().is_terminal() {
        note("note: trained networks are more accurate: try --weights neuflow2, or see `anywarp models`");
    }
}
