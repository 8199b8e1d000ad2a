//! The trained networks: recognition, sizes, memory, and the originals' results.

mod support;

use std::path::Path;

use anywarp::internals::{Checkpoint, Random, networks, profile};
use anywarp::{
    Backend, Device, DeviceOptions, ErrorKind, FlowEstimator, FlowField, FlowModel, FlowOptions, Frame,
    Vid2Vid,
};
use serde_json::Value;
use support::weights::{Entry, checkpoint, entries, entries_of, hollow_checkpoint};
use support::{adapters_for_long, devices, in_repository, named, pair, real_pairs, test_data};

fn estimate(
    device: &Device,
    model: &FlowModel,
    [first, second]: &[Frame; 2],
    options: &FlowOptions,
) -> FlowField {
    let estimator = FlowEstimator::new(device, model, first.width(), first.height(), options).unwrap();
    estimator.estimate(first, second).unwrap()
}

fn noise(width: usize, height: usize) -> [Frame; 2] {
    let random = &mut Random::new(5);
    [(); 2].map(|()| {
        let pixels: Vec<u8> =
            (0..3 * width * height).map(|_| (128.0 + 100.0 * random.signed()) as u8).collect();
        Frame::from_rgb8(width, height, &pixels).unwrap()
    })
}

fn largest_difference(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

fn cpu_with(bytes: u64) -> Device {
    Device::open(&DeviceOptions::new().backend(Backend::Cpu).max_memory(bytes)).unwrap()
}

#[test]
fn every_network_is_recognised_even_inside_a_wrapper() {
    let names: Vec<String> = networks().unwrap().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names.len(), 23);
    for (name, wrapper) in names.iter().zip(["", "module.", "trainer.flow_net."].into_iter().cycle()) {
        let wrap = |entry: Entry| Entry { key: format!("{wrapper}{}", entry.key), ..entry };
        let file = hollow_checkpoint(&entries(name).into_iter().map(wrap).collect::<Vec<_>>());
        assert_eq!(FlowModel::open(file.path()).unwrap().name(), *name);
    }
}

#[test]
fn a_checkpoint_that_does_not_fit_names_the_cause_and_the_nearest_model() {
    type Damage = fn(&mut Vec<Entry>);
    let rows: [(&str, Damage, &[&str]); 5] = [
        ("FlowNet2", |all| drop(all.pop()), &["`flownetfusion.predict_flow0.bias` is missing", "FlowNet2,"]),
        ("PWC-Net", |all| all[0].shape[1] = 4, &["[16, 4, 3, 3] instead of [16, 3, 3, 3]", "PWC-Net"]),
        (
            "RAFT large",
            |all| all.push(Entry { key: "att.weight".into(), ..all[0].clone() }),
            &["no `att.weight`", "RAFT large"],
        ),
        ("RAFT small", |all| all.truncate(6), &["another network", "RAFT small, shares 6"]),
        (
            "RAFT small",
            |all| all.iter_mut().for_each(|entry| entry.key += "s"),
            &["another network", "no known model"],
        ),
    ];
    for (network, damage, words) in rows {
        let mut entries = entries(network);
        damage(&mut entries);
        let file = hollow_checkpoint(&entries);
        let error = FlowModel::open(file.path()).unwrap_err();
        let text = error.to_string();
        assert!(
            error.kind() == ErrorKind::Format && text.starts_with(file.path().to_str().unwrap()),
            "{text}"
        );
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
}

#[test]
fn weights_that_give_no_finite_flow_are_an_error() {
    let (cpu, [first, second]) = (Device::cpu().unwrap(), noise(16, 16));
    let build = |scale| {
        let file = checkpoint(
            &entries("PWC-Net").into_iter().map(|entry| Entry { scale, ..entry }).collect::<Vec<_>>(),
        );
        FlowEstimator::new(&cpu, &FlowModel::open(file.path()).unwrap(), 16, 16, &FlowOptions::new())
    };
    assert!(build(f64::NAN).unwrap_err().to_string().contains("gives NaN"));
    assert!(build(1e6).unwrap().estimate(&first, &second).unwrap_err().to_string().contains("overflowed"));
}

#[test]
fn any_size_gives_finite_flow_and_backends_agree() {
    let (cpu, devices) = (Device::cpu().unwrap(), devices());
    let twice = FlowOptions::new().iterations(2);
    for (network, options) in [
        ("RAFT small", &twice),
        ("RAFT large", &twice),
        ("NeuFlow v2", &twice),
        ("SEA-RAFT S", &FlowOptions::new().iterations(1)),
        ("PWC-Net", &FlowOptions::new()),
        ("FlowNet2C", &FlowOptions::new()),
    ] {
        let file = checkpoint(&entries(network));
        let model = FlowModel::open(file.path()).unwrap();
        for [width, height] in [[150, 100], [88, 88], [1, 1], [3, 130]] {
            let flow = estimate(&cpu, &model, &noise(width, height), options);
            assert_eq!([flow.width(), flow.height()], [width, height]);
            assert!(flow.as_slice().iter().all(|value| value.is_finite() && *value != 0.0), "{network}");
        }
        let frames = noise(50, 37);
        let expected = estimate(&cpu, &model, &frames, options);
        for device in &devices {
            let difference = largest_difference(
                estimate(device, &model, &frames, options).as_slice(),
                expected.as_slice(),
            );
            assert!(difference < 2e-3, "{network} on {}: {difference}", device.info());
        }
    }
}

#[test]
fn a_lower_scale_gives_flow_in_the_frames_own_pixels() {
    let truth = FlowField::open(in_repository("examples/sample/truth.kitti.png")).unwrap();
    let (cpu, frames) = (Device::cpu().unwrap(), pair(&in_repository("examples/sample")));
    for (scale, most) in [(0.7, 1.0), (0.5, 1.0), (0.3, 2.0), (1e-9, 10.0)] {
        let flow = estimate(&cpu, &FlowModel::builtin(), &frames, &FlowOptions::new().scale(scale));
        let error = flow.evaluate(&truth).unwrap();
        assert!(error.epe < most, "at {scale}: {error:?}");
    }
}

#[test]
fn options_that_a_model_does_not_take_are_refused() {
    let (file, new) = (hollow_checkpoint(&entries("RAFT small")), FlowOptions::new);
    let (raft, builtin, cpu) =
        (FlowModel::open(file.path()).unwrap(), FlowModel::builtin(), Device::cpu().unwrap());
    for (model, options, words) in [
        (&builtin, new().iterations(3), "only RAFT"),
        (&raft, new().iterations(0), "from 1 to 256"),
        (&raft, new().scale(0.0), "above 0"),
        (&raft, new().scale(f64::NAN), "above 0"),
        (&raft, new().scale(2.0), "at most 1"),
    ] {
        let error = FlowEstimator::new(&cpu, model, 64, 64, &options).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words), "{error}");
    }
    assert!(Vid2Vid::new(&cpu, &raft, 64, 64).unwrap_err().to_string().contains("RAFT small"));
}

/// Plans are made, which allocates only the weights.
#[test]
fn real_sizes_fit_their_budgets_and_larger_ones_are_refused() {
    for (network, [width, height], mebibytes) in
        [("RAFT large", [2560, 1440], 2500), ("FlowNet2", [1920, 1080], 3600)]
    {
        let file = hollow_checkpoint(&entries(network));
        let (model, cpu) = (FlowModel::open(file.path()).unwrap(), cpu_with(mebibytes << 20));
        let plan = |factor: usize, options| {
            FlowEstimator::new(&cpu, &model, factor * width, factor * height, &options)
        };
        let error = plan(2, FlowOptions::new()).unwrap_err();
        let text = error.to_string();
        assert!(
            error.kind() == ErrorKind::OutOfMemory && text.contains("needs") && text.contains("--scale"),
            "{text}"
        );
        plan(1, FlowOptions::new()).unwrap();
        plan(2, FlowOptions::new().scale(0.45)).unwrap();
    }
}

/// Runs a fixture's cases, and gives what is beyond the limit.
fn check_fixture(folder: &Path, devices: &[Device]) -> Vec<String> {
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(folder.join("manifest.json")).unwrap()).unwrap();
    let path = |value: &Value| folder.join(value.as_str().unwrap());
    let generated = (manifest["weights"] == "formula").then(|| checkpoint(&entries_of(&manifest)));
    let model =
        FlowModel::open(generated.as_ref().map_or(path(&manifest["weights"]), |file| file.path().into()))
            .unwrap();
    let mut failures = Vec::new();
    // We have the warp that PWC-Net was trained with, not the one that later PyTorch made of it.
    for case in
        manifest["cases"].as_array().unwrap().iter().filter(|case| case["warp_align_corners"] != false)
    {
        let frames @ [first, second] =
            &["frame1", "frame2"].map(|name| Frame::open(path(&case[name])).unwrap());
        let options = case["iterations"]
            .as_u64()
            .map_or(FlowOptions::new(), |count| FlowOptions::new().iterations(count as usize));
        for device in devices {
            let label = format!("{} {} on {}", model.name(), case["flow"], device.info());
            let flow = if case["pipeline"] == "vid2vid" {
                let vid2vid = Vid2Vid::new(device, &model, first.width(), first.height()).unwrap();
                let (flow, confidence) = vid2vid.estimate(first, second).unwrap();
                let expected = Checkpoint::open(&path(&case["confidence"])).unwrap().read("conf").unwrap();
                // A pixel on the threshold may fall to either side.
                let wrong = confidence
                    .as_slice()
                    .iter()
                    .zip(&expected)
                    .filter(|(a, b)| (*a - *b).abs() > 1e-3)
                    .count();
                failures.extend((wrong > 12).then(|| format!("{label}: {wrong} pixels of confidence")));
                flow
            } else {
                estimate(device, &model, frames, &options)
            };
            let difference =
                largest_difference(flow.as_slice(), FlowField::open(path(&case["flow"])).unwrap().as_slice());
            println!("{label}: {difference:.1e} px");
            let limit = if case["flow"] == "vid2vid-odd.flo" { 1e-2 } else { 2e-3 };
            failures.extend((difference > limit).then(|| format!("{label}: {difference} px")));
        }
    }
    failures
}

fn check_fixtures(names: &[&str]) {
    // Older software drivers would take an hour.
    let mut devices = devices();
    devices.retain(|device| !device.info().driver.contains("Mesa 22"));
    let failures =
        names.iter().flat_map(|name| check_fixture(&test_data("fixtures/models").join(name), &devices));
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0]);
}

#[test]
#[ignore = "needs ANYWARP_TEST_DATA"]
fn the_originals_flow_is_reproduced() {
    check_fixtures(&["raft-small", "raft-large", "pwcnet", "flownet2c", "flownet2s", "flownet2sd"]);
}

#[test]
#[ignore = "slow, and needs ANYWARP_TEST_DATA"]
fn full_size_stacks_reproduce_the_originals_flow() {
    check_fixtures(&["flownet2cs", "flownet2css", "flownet2", "flownet2-batchnorm"]);
}

/// Its largest tensor has 143 MiB, more than a software driver binds.
#[test]
#[ignore = "slow"]
fn full_size_flownet2_agrees_between_backends() {
    let file = checkpoint(&entries("FlowNet2"));
    let (model, frames) = (FlowModel::open(file.path()).unwrap(), noise(1024, 436));
    let on = |device: &Device| estimate(device, &model, &frames, &FlowOptions::new());
    if !adapters_for_long("FlowNet2 at a real size").is_empty() {
        let expected = on(&Device::cpu().unwrap());
        for device in devices().iter().filter(|device| device.info().backend != Backend::Cpu) {
            let difference = largest_difference(on(device).as_slice(), expected.as_slice());
            println!("{}: {difference:.1e} px", device.info());
            assert!(difference < 2e-3, "{}: {difference} px", device.info());
        }
    }
}

#[test]
#[ignore = "slow, and needs ANYWARP_TEST_DATA"]
fn full_size_pairs_give_trained_raft_its_known_errors() {
    let (model, cpu) =
        (FlowModel::open(test_data("data/weights/raft-small.pth")).unwrap(), Device::cpu().unwrap());
    for (name, folder, known) in real_pairs("raft_small") {
        let flow = estimate(&cpu, &model, &pair(&folder), &FlowOptions::new());
        let epe = flow.evaluate(&FlowField::open(named(&folder, "flow")).unwrap()).unwrap().epe;
        println!("{name}: {epe:.4} against {known:.4}");
        assert!((epe / known - 1.0).abs() < 0.01, "{name}: {epe} against {known}");
    }
}

#[test]
fn reusing_a_frames_features_changes_no_flow() {
    let ([a, b], c) = (noise(64, 64), Frame::from_rgb8(64, 64, &[[9, 90, 200]; 64 * 64].concat()).unwrap());
    for (network, options) in [
        ("RAFT small", FlowOptions::new().iterations(1)),
        ("NeuFlow v2", FlowOptions::new().iterations(1)),
        ("PWC-Net", FlowOptions::new()),
    ] {
        let file = checkpoint(&entries(network));
        let model = FlowModel::open(file.path()).unwrap();
        for device in devices() {
            let estimator = FlowEstimator::new(&device, &model, 64, 64, &options).unwrap();
            let estimate = |first, second| estimator.estimate(first, second).unwrap().into_vec();
            // No pair of the first three starts where the one before it ended.
            let alone = [estimate(&c, &a), estimate(&b, &c), estimate(&a, &b)];
            let chained = [estimate(&b, &c), estimate(&c, &a), estimate(&a, &b)];
            assert!(
                [&chained[1], &chained[0], &chained[2]] == alone.each_ref(),
                "{network} on {}",
                device.info()
            );
            assert!(alone[0] != alone[1]);
        }
    }
}

#[test]
fn both_directions_are_those_of_two_runs_for_less_work() {
    let (cpu, twice, new) = (Device::cpu().unwrap(), FlowOptions::new().iterations(2), FlowOptions::new);
    // With the most work that both may take, as a multiple of one's.
    for (network, [width, height], options, most) in [
        ("", [70, 50], new(), 1.9),
        // Too large to be matched at full size.
        ("", [250, 170], new(), 1.9),
        ("NeuFlow v2", [70, 50], twice.clone(), 1.5),
        ("SEA-RAFT S", [70, 50], twice.clone(), 1.6),
        ("RAFT large (mmflow)", [70, 50], twice.clone().scale(0.8), 1.8),
        ("PWC-Net", [70, 50], new(), 1.99),
        ("FlowNet2C", [70, 50], new(), 1.8),
    ] {
        let [a, b] = noise(width, height);
        let file = (!network.is_empty()).then(|| checkpoint(&entries(network)));
        let model = file.as_ref().map_or(FlowModel::builtin(), |file| FlowModel::open(file.path()).unwrap());
        let [one, both] = [false, true].map(|both| {
            FlowEstimator::new(&cpu, &model, width, height, &options.clone().both(both)).unwrap()
        });
        // The second pair reuses a frame's features.
        for [first, second] in [[&a, &b], [&b, &a]] {
            let apart = [one.estimate(first, second).unwrap(), one.estimate(second, first).unwrap()];
            for (together, apart) in both.estimate_both(first, second).unwrap().iter().zip(apart) {
                let difference = largest_difference(together.as_slice(), apart.as_slice());
                assert!(difference < 1e-4, "{}: {difference}", model.name());
            }
        }
        let [one, both] = [one, both].map(|estimator| {
            profile(&estimator, [&b, &a]).unwrap().layers.iter().map(|layer| layer.gflop).sum::<f64>()
        });
        assert!(one < both && both < most * one, "{}: {}", model.name(), both / one);
    }
}
