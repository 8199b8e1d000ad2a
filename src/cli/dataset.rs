//! `anywarp eval DATASET`.

use crate::internals::{Dataset, Row, Score};
use serde_json::json;

use super::Outcome;
use super::args::Eval;
use super::terminal::{print, progress, table};

pub fn run(args: &Eval, json: bool) -> Outcome {
    let options = args.compute.options();
    let dataset = Dataset::open(&args.estimate)?;
    let model = args.model.load(|| crate::Device::open(&options))?;
    let bar = progress(dataset.name, dataset.pairs(), "pairs");
    let Score { device, precision, scenes, passes, total } =
        dataset.evaluate(|width, height| model.estimator(width, height), move || bar.inc(1))?;

    if json {
        return print(json!({
            "dataset": dataset.name,
            "model": model.model.name(),
            "backend": device.backend.name(),
            "device": device.name,
            "precision": precision,
            "pairs": total.pairs,
            "pixels": total.pixels,
            "epe": total.epe,
            "outliers": total.outliers,
            "passes": passes,
            "scenes": scenes,
        }));
    }
    let cells = |row: &Row| {
        let scene = row.scene.as_deref().unwrap_or("all");
        let name = row.pass.map_or(scene.to_owned(), |pass| format!("{pass}/{scene}"));
        [name, row.pairs.to_string(), format!("{:.4}", row.epe), format!("{:.3}", row.outliers)]
    };
    // Sintel's passes are reported apart.
    let rows = scenes.iter().chain(&passes).chain(passes.is_empty().then_some(&total)).map(cells);
    print(format_args!(
        "{} by {} on {device}{}\n{}",
        dataset.name,
        model.model.name(),
        precision.choose("", " in f16"),
        table(["scene", "pairs", "epe", "outliers"], rows)
    ))
}
