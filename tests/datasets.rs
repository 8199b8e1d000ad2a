//! `anywarp eval` on the benchmarks' folder layouts.
#![cfg(feature = "cli")]

mod support;

use anywarp::FlowField;
use serde_json::Value;
use support::scratch::{SIZE, Scratch, frame, uniform};

/// Writes a pair that does not move, so that the error is the true motion.
fn still(scratch: &Scratch, frames: [String; 2], truth: String, flow: &FlowField) {
    for name in frames {
        frame([flow.width(), flow.height()], 0.0).save(scratch.place(&name)).unwrap();
    }
    let format = if truth.ends_with(".png") { "truth.kitti.png" } else { "truth.flo" };
    flow.save(scratch.path(format)).unwrap();
    std::fs::rename(scratch.path(format), scratch.place(&truth)).unwrap();
}

fn datasets() -> Scratch {
    let scratch = Scratch::new();
    for pass in ["training/clean", "training/final", "training/albedo", "test/clean"] {
        for (scene, n, motion) in [("alley_1", 1, 1.0), ("alley_1", 2, 2.0), ("cave_2", 1, 6.0)] {
            let frames = [n, n + 1].map(|n| format!("sintel/{pass}/{scene}/frame_000{n}.png"));
            let truth = format!("sintel/training/flow/{scene}/frame_000{n}.flo");
            still(&scratch, frames, truth, &uniform(SIZE, [motion, 0.0]));
        }
    }
    for (year, images) in [(2015, "image_2"), (2012, "colored_0"), (2012, "image_0")] {
        // The second pair is larger, and has three times the pixels.
        for (n, size, motion) in [(0, [32, 32], 8.0), (1, SIZE, 2.0)] {
            for (truths, motion) in [("flow_occ", motion), ("flow_noc", 1.0)] {
                let frames = [10, 11].map(|t| format!("{year}/training/{images}/00000{n}_{t}.png"));
                let truth = format!("{year}/training/{truths}/00000{n}_10.png");
                still(&scratch, frames, truth, &uniform(size, [0.0, motion]));
            }
        }
    }
    for (scene, motion) in [("Urban2", 1.0), ("Venus", 2.0)] {
        let frames = [10, 11].map(|t| format!("mb/other-data/{scene}/frame{t}.png"));
        still(
            &scratch,
            frames,
            format!("mb/other-gt-flow/{scene}/flow10.flo"),
            &uniform(SIZE, [motion, 0.0]),
        );
    }
    scratch.write("mb/other-data/Beanbags/frame10.png", "it has no truth");
    scratch
}

fn summary(report: &Value) -> String {
    let [epe, outliers] = ["epe", "outliers"].map(|name| report[name].as_f64().unwrap());
    assert_eq!(report["precision"], "f32");
    let scenes = report["scenes"].as_array().unwrap().len();
    format!(
        "{}: {scenes} scenes, {} pairs, {epe:.1} px, {outliers:.0}%",
        report["dataset"].as_str().unwrap(),
        report["pairs"]
    )
}

#[test]
fn each_layout_is_found_from_any_of_its_folders() {
    let scratch = datasets();
    let rows = [
        ("sintel", "Sintel: 4 scenes, 6 pairs, 3.0 px, 33%"),
        ("sintel/training/", "Sintel: 4 scenes, 6 pairs, 3.0 px, 33%"),
        ("sintel/training/final", "Sintel: 2 scenes, 3 pairs, 3.0 px, 33%"),
        ("sintel/training/albedo/alley_1", "Sintel: 1 scenes, 2 pairs, 1.5 px, 0%"),
        ("sintel/test/../training/flow/cave_2", "Sintel: 2 scenes, 2 pairs, 6.0 px, 100%"),
        ("2015", "KITTI 2015: 2 scenes, 2 pairs, 5.0 px, 25%"),
        ("2012/training/image_0", "KITTI 2012: 2 scenes, 2 pairs, 5.0 px, 25%"),
        ("2012/training/flow_noc", "KITTI 2012, non-occluded: 2 scenes, 2 pairs, 1.0 px, 0%"),
        ("mb", "Middlebury: 2 scenes, 2 pairs, 1.5 px, 0%"),
        ("mb/other-data/Venus", "Middlebury: 1 scenes, 1 pairs, 2.0 px, 0%"),
    ];
    assert_eq!(
        rows.map(|(folder, _)| summary(&scratch.json(&format!("eval {folder}")))),
        rows.map(|row| row.1)
    );

    let table = String::from_utf8(scratch.run("eval sintel").stdout).unwrap();
    let names: Vec<_> = table.lines().skip(2).map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(
        names,
        ["clean/alley_1", "clean/cave_2", "final/alley_1", "final/cave_2", "clean/all", "final/all"]
    );
}

#[test]
fn an_incomplete_dataset_is_not_scored() {
    let scratch = datasets();
    std::fs::remove_file(scratch.path("sintel/training/final/cave_2/frame_0002.png")).unwrap();
    uniform([8, 8], [0.0; 2]).save(scratch.path("mb/other-gt-flow/Venus/flow10.flo")).unwrap();
    scratch.assert_refused(&[
        ("eval sintel", 1, &["frame_0002.png", "missing"]),
        ("eval sintel/test", 1, &["test sets have no true flow"]),
        ("eval mb", 1, &["flow10.flo", "8x8"]),
        ("eval absent", 1, &["absent", "no such file"]),
        ("eval mb/other-gt-flow/Venus/flow10.flo", 2, &["<TRUTH>"]),
    ]);
}
