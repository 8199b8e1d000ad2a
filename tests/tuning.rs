//! Tuning and its cache. Which variant wins is never asserted, since that depends on time.
#![cfg(feature = "cli")]

mod support;

use std::process::Stdio;

use anywarp::internals::auto_with;
use anywarp::{Backend, Device, DeviceOptions, FlowEstimator, FlowModel, FlowOptions};
use serde_json::{Value, json};
use support::adapters_for_long;
use support::scratch::{SIZE, Scratch, frame};
use support::weights::{entries, write};

const MODEL: &str = "--weights raft.safetensors --iterations 1";

fn with_model() -> Scratch {
    let scratch = Scratch::new();
    scratch.frames(".", SIZE, &[0.0, 2.0]);
    write(&scratch.path("raft.safetensors"), &entries("RAFT small"));
    scratch
}

fn files(scratch: &Scratch) -> Vec<String> {
    scratch.list("cache/tuning").iter().map(|name| format!("cache/tuning/{name}")).collect()
}

/// Changes what a file holds, as another tuning would have.
fn rewrite(scratch: &Scratch, file: &str, change: impl FnOnce(&mut Value)) {
    let mut stored = serde_json::from_slice(&scratch.read(file)[9..]).unwrap();
    change(&mut stored);
    let text = stored.to_string();
    scratch.write(file, format!("{:08x}\n{text}", crc32fast::hash(text.as_bytes())));
}

fn is_tuned(scratch: &Scratch, flags: &str) -> bool {
    let report: Value =
        serde_json::from_str(&scratch.printed(&format!("bench --json --seconds 0 {MODEL} {flags}"))).unwrap();
    report["devices"][0]["results"][0]["times"]["tuned"].as_bool().unwrap()
}

#[test]
fn a_tuning_is_kept_for_its_size_and_damage_is_a_miss() {
    let scratch = with_model();
    assert!(!is_tuned(&scratch, "--size 64x48") && !scratch.path("cache").exists());
    let report: Value =
        serde_json::from_str(&scratch.printed(&format!("tune --json --size 64x48 {MODEL}"))).unwrap();
    let cpu = &report["devices"][0];
    assert!(
        cpu["backend"] == "cpu" && cpu["tuned_ms"].as_f64().unwrap() <= cpu["default_ms"].as_f64().unwrap()
    );
    let hits = ["--size 64x48", "--size 80x48", "--size 64x48 --no-cache", "--size 64x48 --threads 37"];
    assert_eq!(hits.map(|flags| is_tuned(&scratch, flags)), [true, false, false, false]);

    let [file] = &files(&scratch)[..] else { panic!("{:?}", files(&scratch)) };
    let whole = String::from_utf8(scratch.read(file)).unwrap();
    let altered = whole.replace("per_second\": ", "per_second\": 1");
    for damaged in [&whole.as_bytes()[..whole.len() / 2], altered.as_bytes(), b"", &[0xff; 300]] {
        scratch.write(file, damaged);
        assert!(!is_tuned(&scratch, "--size 64x48"));
    }
    scratch.write(file, &whole);
    rewrite(&scratch, file, |stored| stored["shaders"] = json!(1));
    assert!(!is_tuned(&scratch, "--size 64x48"), "it is stale");
    scratch.printed(&format!("tune --size 64x48 {MODEL}"));
    assert!(is_tuned(&scratch, "--size 64x48"));
}

#[test]
fn flow_runs_the_variants_that_were_chosen() {
    let scratch = with_model();
    scratch.printed(&format!("tune --size 64x48 {MODEL}"));
    let variant = |flags: &str| {
        let report = scratch.json(&format!("flow 0.png 1.png -o out.flo --profile {MODEL}{flags}"));
        let layers = report["profile"]["layers"].as_array().unwrap();
        layers.iter().find(|layer| layer["name"] == "fnet.conv1").unwrap()["variant"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let stem = "Conv(Conv { stride: [2, 2], padding: [3, 3], overhang: [0, 0], dilation: [1, 1], groups: 1, \
                transposed: false, activation: Identity, residual: None, gate: None }) [[1, 3, 64, 64], [32, 3, 7, 7], [32]] \
                [F32, F32, F32]";
    let default = variant(" --no-cache");
    for (stored, runs) in [(default.replace("direct", "winograd"), "winograd"), ("retired".into(), "direct")]
    {
        rewrite(&scratch, &files(&scratch)[0], |file| file["entry"]["variants"] = json!({ stem: stored }));
        assert!(variant("").ends_with(runs) && default.ends_with("direct"));
    }
    let more = scratch.printed("bench --seconds 0 --size 64x48 --weights raft.safetensors --iterations 3");
    assert!(more.contains("3 iterations, tuned"), "{more}");
}

#[test]
fn a_tuning_that_needs_too_much_memory_is_left_out() {
    // One thread, since each has scratch memory of its own.
    let scratch = with_model();
    scratch.printed(&format!("tune --size 64x48 --threads 1 {MODEL}"));
    let gate = "Conv(Conv { stride: [1, 1], padding: [1, 1], overhang: [0, 0], dilation: [1, 1], groups: 1, \
                transposed: false, activation: Sigmoid, residual: None, gate: Some(Reset) }) \
                [[1, 178, 8, 8], [192, 178, 3, 3], [1, 192, 8, 8], [1, 96, 8, 8]] [F32, F32, F32, F32]";
    rewrite(&scratch, &files(&scratch)[0], |file| {
        file["entry"]["variants"] = json!({ gate: "best-winograd" })
    });
    assert_eq!(
        ["7M", "1G"]
            .map(|bytes| is_tuned(&scratch, &format!("--size 64x48 --threads 1 --max-memory {bytes}"))),
        [false, true]
    );
    scratch.printed(
        "flow 0.png 1.png -o out.flo --weights raft.safetensors --iterations 3 --threads 1 --max-memory 7M",
    );
}

#[test]
fn processes_share_a_cache() {
    let scratch = with_model();
    let tune = |size| {
        scratch
            .command(&format!("tune --size {size} {MODEL}"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    for mut child in ["64x48", "64x48", "64x48", "80x64"].map(|size| tune(size).unwrap()) {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(files(&scratch).len(), 2);
    assert!(is_tuned(&scratch, "--size 64x48") && is_tuned(&scratch, "--size 80x64"));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    with_model().assert_refused(&[
        ("tune", 2, &["--size"]),
        ("tune --size 0x5", 2, &["1920x1080"]),
        ("tune --size 64x48 --cache-dir 0.png", 1, &["0.png", "--cache-dir"]),
        ("tune --size 64x48 --no-cache", 1, &["no cache folder"]),
        ("tune --size 64x48 --weights 0.png", 1, &["0.png"]),
    ]);
}

#[test]
fn the_library_tunes_once_and_needs_no_folder() {
    let (scratch, frames) = (Scratch::new(), [0.0, 2.0].map(|shift| frame(SIZE, shift)));
    let estimate = |options: DeviceOptions, tune| {
        let (device, model) = (Device::open(&options.backend(Backend::Cpu)).unwrap(), FlowModel::builtin());
        let estimator =
            FlowEstimator::new(&device, &model, SIZE[0], SIZE[1], &FlowOptions::new().tune(tune)).unwrap();
        assert_eq!(
            estimator.estimate(&frames[0], &frames[1]).unwrap().get(30, 20).unwrap().map(f32::round),
            [2.0, 0.0]
        );
        scratch.tree(".")
    };
    let cached = || DeviceOptions::new().cache_dir(scratch.path("cache"));
    assert!(estimate(cached(), false).is_empty() && estimate(cached().no_cache(), true).is_empty());
    let tuned = estimate(cached(), true);
    assert_eq!(estimate(cached(), true), tuned);
    assert_eq!(
        estimate(DeviceOptions::new().cache_dir(scratch.path(&files(&scratch)[0])), true),
        tuned,
        "it is unwritable"
    );
}

#[test]
fn auto_passes_over_a_gpu_that_tuning_found_slower() {
    for adapter in adapters_for_long("tuning a GPU") {
        let scratch = Scratch::new();
        let backend = |tune| {
            let (device, _) =
                auto_with(adapter, &DeviceOptions::new().cache_dir(scratch.path("cache"))).unwrap().unwrap();
            FlowEstimator::new(&device, &FlowModel::builtin(), 40, 30, &FlowOptions::new().tune(tune))
                .unwrap()
                .device()
                .backend
        };
        assert_eq!(backend(false), adapter.info().backend);
        backend(true);
        let files = files(&scratch);
        let mut picked = [0, 1].map(|faster| {
            for (index, file) in files.iter().enumerate() {
                rewrite(&scratch, file, |stored| {
                    stored["entry"]["flops_per_second"] = json!(1 + u8::from(index == faster))
                });
            }
            backend(false).name()
        });
        picked.sort_by_key(|&name| name != "cpu");
        assert_eq!((files.len(), picked), (2, ["cpu", adapter.info().backend.name()]));
        files.iter().for_each(|file| {
            rewrite(&scratch, file, |stored| stored["entry"]["flops_per_second"] = json!(0))
        });
        assert_eq!(backend(false), Backend::Cpu, "the GPU failed");
    }
}

#[test]
fn only_a_long_job_under_auto_tunes_unasked() {
    let scratch = with_model();
    let model = FlowModel::open(scratch.path("raft.safetensors")).unwrap();
    let automatic = DeviceOptions::new().cache_dir(scratch.path("cache"));
    let estimate = |device: &DeviceOptions, options: FlowOptions| {
        let estimator = FlowEstimator::new(
            &Device::open(device).unwrap(),
            &model,
            SIZE[0],
            SIZE[1],
            &options.iterations(1),
        );
        estimator.unwrap().estimate(&frame(SIZE, 0.0), &frame(SIZE, 2.0)).unwrap().into_vec()
    };
    let is_brief = || {
        files(&scratch).iter().any(|file| {
            String::from_utf8(scratch.read(file))
                .unwrap()
                .contains(&format!(r#""brief_until": {}"#, usize::MAX))
        })
    };
    let long = || FlowOptions::new().pairs(usize::MAX);
    let untuned = estimate(&automatic, FlowOptions::new().pairs(99));
    estimate(&automatic.clone().backend(Backend::Cpu), long());
    assert!(!scratch.path("cache").exists());

    let tuned = estimate(&automatic, long());
    assert!(is_brief() && tuned.iter().zip(untuned).all(|(a, b)| (a - b).abs() < 1e-2));
    estimate(&automatic, FlowOptions::new().tune(true));
    assert!(!is_brief());
}
