//! Networks in f16: their accuracy, their overflows, and the devices that have no f16 or compute it wrongly.
#![cfg(all(feature = "cli", feature = "cuda", target_os = "linux"))]

mod support;

use anywarp::{FlowEstimator, FlowField, FlowModel, FlowOptions, Precision};
use support::machine::{Machine, cuda, difference, folder, vulkan};
use support::scratch::Scratch;
use support::weights::{Entry, entries, write};
use support::{devices, named, pair, real_pairs, say, test_data};

const MODEL: &str = "--weights raft.safetensors --iterations 1";

fn with_model(change: impl Fn(&mut Entry)) -> Scratch {
    let (scratch, mut tensors) = (folder(), entries("RAFT small"));
    tensors.iter_mut().for_each(change);
    write(&scratch.path("raft.safetensors"), &tensors);
    scratch
}

fn flow(name: &str, flags: &str) -> String {
    format!("flow frames/0.png frames/2.png {MODEL} -o {name} {flags}").trim_end().into()
}

/// f16 must show in the flow, but only just.
fn assert_is_rounded(scratch: &Scratch, name: &str) {
    let apart = difference(scratch, [name, "single.flo"]);
    assert!((1e-5..0.02).contains(&apart), "{name}: {apart}");
}

#[test]
fn every_generation_of_cards_gives_nearly_the_flow_of_f32() {
    let scratch = with_model(|_| ());
    scratch.json(&flow("single.flo", ""));
    for (cards, flags, has_matrices) in
        [("cards=61", "", false), ("cards=75", "", true), ("cards=86", "--verify", true)]
    {
        let machine = cuda(cards);
        let report =
            machine.json(&scratch, &flow("half.flo", &format!("--precision fp16 --profile {flags}")));
        assert_eq!(report["precision"], "f16");
        assert_eq!(report["profile"].to_string().contains("matrix-"), has_matrices, "{machine:?}");
        assert_is_rounded(&scratch, "half.flo");
    }
}

#[test]
fn what_has_no_f16_computes_in_f32_and_says_so() {
    let scratch = with_model(|_| ());
    scratch.json(&flow("single.flo", ""));
    for (machine, line, words) in [
        (Machine::default(), flow("half.flo", ""), "has no f16"),
        (Machine::default(), format!("bench {MODEL} --size 64x64 --seconds 0"), "has no f16"),
        (cuda(""), "flow frames/0.png frames/1.png -o builtin.flo".into(), "always computes in f32"),
        (
            cuda(""),
            "bench --case builtin --size 32x32 --seconds 0 --backend cpu".into(),
            "always computes in f32",
        ),
    ] {
        let ran = machine.run(&scratch, &format!("{line} --precision f16 --json"));
        assert!(matches!(ran.warnings()[..], [only] if only.contains(words)), "{ran:?}");
        assert!(ran.code == Some(0) && ran.out.contains("f32") && !ran.out.contains("f16"), "{ran:?}");
    }
    assert_eq!(scratch.read("half.flo"), scratch.read("single.flo"));
    scratch.json(&format!("flow frames {MODEL} -o out/"));
    scratch.assert_refused(&[
        (&flow("a.flo", "--precision bf16"), 2, &["bf16", "f32 or f16"]),
        (&format!("flow frames {MODEL} -o out/ --resume --precision f16"), 1, &["--precision f32"]),
    ]);
}

#[test]
fn an_overflow_is_an_error_that_names_the_layer() {
    let layer = "cnet.layer2.0.conv2";
    for (key, offset) in [("bias", 7e4), ("weight", 7e4)] {
        let scratch = with_model(|entry| {
            entry.offset += if entry.key == format!("{layer}.{key}") { offset } else { 0.0 }
        });
        for machine in [cuda("")].into_iter().chain(vulkan("")) {
            let ran = machine.run(&scratch, &flow("half.flo", "--precision f16"));
            let is_named = ran.err.contains(layer)
                && ran.err.contains("overflows f16")
                && ran.err.contains("--precision f32");
            assert!(ran.code == Some(1) && is_named && ran.warnings().is_empty(), "{machine:?}: {ran:?}");
            assert!(!scratch.path("half.flo").exists());
        }
    }
}

#[test]
fn a_card_whose_optional_features_fail_goes_on_without_them() {
    let scratch = with_model(|_| ());
    scratch.json(&flow("single.flo", ""));
    for fault in ["wrong=matrices", "reject=matrices"] {
        let ran =
            cuda(fault).run(&scratch, &flow("half.flo", "--precision f16 --backend cuda --profile --json"));
        assert!(matches!(ran.warnings()[..], [only] if only.contains("without matrix units")), "{ran:?}");
        assert!(ran.json()["precision"] == "f16" && !ran.out.contains("matrix-"), "{ran:?}");
        assert_is_rounded(&scratch, "half.flo");
    }
}

#[test]
#[ignore = "slow, and needs ANYWARP_TEST_DATA"]
fn full_size_error_against_the_truth_is_within_two_percent_of_f32s() {
    let model = FlowModel::open(test_data("data/weights/raft-small.pth")).unwrap();
    let (cpu, mut missed) = (anywarp::Device::cpu().unwrap(), Vec::new());
    for device in devices().iter().filter(|device| device.info().backend != anywarp::Backend::Cpu) {
        for (name, folder, _) in real_pairs("zero") {
            let ([first, second], truth) = (pair(&folder), FlowField::open(named(&folder, "flow")).unwrap());
            let [single, half] =
                [(&cpu, Precision::F32), (device, Precision::F16)].map(|(device, precision)| {
                    let options = FlowOptions::new().precision(precision);
                    let estimator =
                        FlowEstimator::new(device, &model, first.width(), first.height(), &options).unwrap();
                    assert_eq!(estimator.precision(), precision);
                    estimator.estimate(&first, &second).unwrap().evaluate(&truth).unwrap().epe
                });
            say(&format!("{name} on {}: {single:.4} px in f32, {half:.4} in f16", device.info()));
            let is_within = (half / single - 1.0).abs() < 0.02;
            missed.extend((!is_within).then_some(name));
        }
    }
    assert!(missed.is_empty(), "{missed:?}");
}
