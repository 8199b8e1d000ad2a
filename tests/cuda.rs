//! The CUDA backend as a user meets it, on the stand-in driver. `.ci/run` runs the other tests on it too.
#![cfg(all(feature = "cli", feature = "cuda", target_os = "linux"))]

mod support;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use support::machine::{Machine, cuda, difference, folder, vulkan};
use support::weights;

const PAIR: &str = "flow frames/0.png frames/2.png";

fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn every_operator_and_variant_passes_parity_on_the_oldest_card_and_driver() {
    let (scratch, machine) = (folder(), cuda("cards=30,version=9000"));
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ops");
    std::os::unix::fs::symlink(fixtures, scratch.path("ops")).unwrap();
    let mut variants = BTreeSet::new();
    for line in ["parity --backend cuda", "parity ops --backend cuda"] {
        let cases = &machine.json(&scratch, line)["cases"];
        assert!(column(cases, "status").iter().all(|status| status == "ok"), "{cases}");
        variants.extend(column(cases, "variant").iter().map(|name| name.as_str().unwrap().to_owned()));
    }
    for shader in anywarp::internals::shaders().unwrap().into_iter().filter(|shader| shader.has_ptx) {
        assert!(variants.contains(shader.name.split('.').nth(1).unwrap()), "{} did not run", shader.name);
    }
}

#[test]
fn a_whole_network_gives_the_cpus_flow() {
    let scratch = folder();
    weights::write(&scratch.path("raft.safetensors"), &weights::entries("RAFT small"));
    let line = format!("{PAIR} --weights raft.safetensors --iterations 3");
    scratch.json(&format!("{line} -o cpu.flo"));
    let report = cuda("").json(&scratch, &format!("{line} -o cuda.flo --verify --profile"));
    assert!(report["backend"] == "cuda" && report["verify"]["agrees"] == true, "{report}");
    assert!(
        column(&report["profile"]["layers"], "ms").iter().all(|ms| ms.as_f64().unwrap() > 0.0),
        "{report}"
    );
    assert!(difference(&scratch, ["cuda.flo", "cpu.flo"]) < 1e-4);

    let ran = cuda("wrong=lookup").run(&scratch, &format!("{line} -o wrong.flo --verify"));
    assert!(ran.code == Some(1) && ran.err.contains("corr_lookup"), "{ran:?}");
}

#[test]
fn a_sequence_is_replayed_as_a_graph_where_the_driver_can() {
    let (scratch, line) = (folder(), |folder: &str| format!("flow frames -o {folder}/ --backend cuda"));
    cuda("").json(&scratch, &line("replayed"));
    for (settings, folder) in [("lacks=cuGraphLaunch", "old"), ("graphs=refused", "refused")] {
        cuda(settings).json(&scratch, &line(folder));
        for pair in 0..5 {
            assert_eq!(
                scratch.read(&format!("{folder}/{pair}.flo")),
                scratch.read(&format!("replayed/{pair}.flo"))
            );
        }
    }
    let ran = cuda("graphs=crash").run(&scratch, &line("crashed"));
    assert!(ran.code == Some(1) && ran.err.contains("cuGraphLaunch"), "{ran:?}");
}

#[test]
fn each_of_several_cards_can_be_chosen() {
    let (scratch, machine) = (folder(), cuda("cards=37+120"));
    let found = machine.json(&scratch, "devices");
    assert_eq!(column(&found["devices"], "backend"), ["cuda", "cuda", "cpu"]);
    assert_eq!((&found["auto"], &found["devices"][1]["driver"]), (&json!(0), &json!("CUDA 12.4, sm_120")));
    for flags in ["--device 1", "--backend cuda --device 1"] {
        assert_eq!(
            machine.json(&scratch, &format!("{PAIR} -o out.flo {flags}"))["device"],
            "Stand-in card 1"
        );
    }
    for (flags, words) in
        [("--backend cuda --device 2", "1: Stand-in card 1 (cuda)"), ("--backend wgpu", "no wgpu device")]
    {
        let ran = machine.run(&scratch, &format!("{PAIR} -o out.flo {flags}"));
        assert!(ran.code == Some(1) && ran.err.contains(words), "{ran:?}");
    }
}

#[test]
fn a_card_is_listed_once_and_auto_prefers_vulkan_on_it() {
    let (scratch, Some(machine)) = (folder(), vulkan("")) else { return };
    let both = Machine { cuda: Some("cards=86+75"), ..machine };
    let found = both.json(&scratch, "devices");
    assert_eq!(
        column(&found["devices"], "backends"),
        [json!(["vulkan", "cuda"]), json!(["cuda"]), json!(["cpu"])]
    );
    assert_eq!(both.json(&scratch, "devices --backend cuda")["selected"], 0);
    for (flags, backend) in [("", "vulkan"), (" --backend cuda --device 0", "cuda")] {
        let report = both.json(&scratch, &format!("{PAIR} -o out.flo{flags}"));
        assert_eq!((&report["backend"], &report["device"]), (&json!(backend), &json!("Stand-in card 0")));
    }
    // CUDA is not even started then, so what is wrong with it draws no warning.
    let broken = Machine { cuda: Some("start=mismatch"), ..machine };
    assert_eq!(broken.json(&scratch, &format!("{PAIR} -o out.flo"))["backend"], "vulkan");
}

#[test]
fn bench_and_tune_run() {
    let (scratch, machine) = (folder(), cuda(""));
    let tuned = machine.json(&scratch, "tune --size 32x24 --backend cuda");
    assert_eq!(column(&tuned["devices"], "backend"), ["cuda", "cpu"]);
    let report =
        machine.json(&scratch, "bench --backend cuda --case builtin,channelnorm --size 32x24 --seconds 0");
    let results = &report["devices"][0]["results"];
    assert_eq!(column(results, "status"), ["ok", "ok"], "{report}");
    assert!(column(results, "times").iter().any(|times| times["tuned"] == true), "{report}");
}
