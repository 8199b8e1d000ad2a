//! Broken drivers and cards. `auto` finishes the job elsewhere with one warning, and a named backend fails with the reason.
#![cfg(all(feature = "cli", feature = "cuda", target_os = "linux"))]

mod support;

use std::collections::BTreeSet;

use support::machine::{Machine, cuda, difference, folder, vulkan};
use support::say;
use support::scratch::Scratch;

const PAIR: &str = "flow frames/0.png frames/2.png";
/// Backends agree to this many pixels, and any two of the sequence's pairs differ by a hundred times as much.
const CLOSE: f32 = 0.01;

fn assert_one_warning(machine: Machine, scratch: &Scratch, line: &str, reason: &str, next: &str) {
    let ran = machine.run(scratch, &format!("{line} --json"));
    assert_eq!(ran.code, Some(0), "{machine:?}: {ran:?}");
    assert!(matches!(ran.warnings()[..], [only] if only.contains(reason)), "{machine:?}: {ran:?}");
    let report = ran.json();
    assert_eq!(
        format!("{} {}", report["backend"].as_str().unwrap(), report["device"].as_str().unwrap())
            .get(..next.len()),
        Some(next)
    );
}

fn assert_fails(machine: Machine, scratch: &Scratch, line: &str, reason: &str) {
    let ran = machine.run(scratch, line);
    // A driver may print before us.
    let error = ran.err.lines().rfind(|line| line.starts_with("error"));
    assert!(ran.code == Some(1) && error.is_some_and(|error| error.contains(reason)), "{machine:?}: {ran:?}");
    assert!(ran.err.contains("help: ") && ran.warnings().is_empty(), "{machine:?}: {ran:?}");
}

/// Under `auto`, the pair must end on `next`.
fn survives(machine: Machine, backend: &str, reason: &str, next: &str) {
    let scratch = folder();
    scratch.json(&format!("{PAIR} -o right.flo --occlusion right.png"));
    assert_one_warning(machine, &scratch, &format!("{PAIR} -o auto.flo --occlusion auto.png"), reason, next);
    assert!(difference(&scratch, ["auto.flo", "right.flo"]) < CLOSE, "{machine:?}");

    scratch.write("named.flo", "an earlier result");
    assert_fails(machine, &scratch, &format!("{PAIR} -o named.flo --backend {backend}"), reason);
    assert_eq!(scratch.read("named.flo"), b"an earlier result");
}

/// The fault must strike after the first pair and before the last.
fn survives_in_a_sequence(machine: Machine, backend: &str, reason: &str) {
    let scratch = folder();
    scratch.json("flow frames -o right/");
    assert_one_warning(machine, &scratch, "flow frames -o auto/", reason, "cpu");
    assert_fails(machine, &scratch, &format!("flow frames -o named/ --backend {backend}"), reason);

    let results =
        |folder| scratch.list(folder).into_iter().filter(|name| name.ends_with(".flo")).collect::<Vec<_>>();
    let all = results("right");
    assert_eq!(results("auto"), all);
    assert!((1..all.len()).contains(&results("named").len()), "{machine:?}: {:?}", results("named"));
    for output in ["auto", "named"] {
        for name in results(output) {
            let names = [output, "right"].map(|folder| format!("{folder}/{name}"));
            assert!(difference(&scratch, [&names[0], &names[1]]) < CLOSE, "{machine:?}: {output}/{name}");
        }
    }
}

#[test]
fn no_libcuda() {
    let (scratch, bare) =
        (folder(), Machine { variables: &[("CUDA_VISIBLE_DEVICES", "0")], ..Machine::default() });
    let report = bare.json(&scratch, "doctor");
    let cuda = report["backends"].as_array().unwrap().iter().find(|api| api["backend"] == "cuda").unwrap();
    if !cuda["problems"][0]["help"].as_str().is_some_and(|help| help.starts_with("if this machine has")) {
        return say("NOT TESTED: a machine without libcuda, as this one has an NVIDIA card or driver");
    }
    let container =
        Machine { variables: &[("CUDA_VISIBLE_DEVICES", "0"), ("NVIDIA_VISIBLE_DEVICES", "all")], ..bare };
    survives(container, "cuda", "libcuda.so.1, was not found", "cpu");

    // Where nothing points to an NVIDIA card, there is nothing to warn of.
    assert_eq!(bare.json(&scratch, &format!("{PAIR} -o out.flo"))["backend"], "cpu");
    assert_fails(bare, &scratch, &format!("{PAIR} -o out.flo --backend cuda"), "libcuda.so.1, was not found");
}

#[test]
fn a_cuda_driver_that_cannot_start() {
    for (settings, reason) in [
        ("version=8000", "too old: it has CUDA 8.0, and 9.0 is needed"),
        ("lacks=cuLaunchKernel", "lacks `cuLaunchKernel`"),
        ("lacks=cuDriverGetVersion", "lacks `cuDriverGetVersion`"),
        ("start=no-device", "finds no card"),
        ("start=stub", "the toolkit's stub"),
        ("start=mismatch", "of different versions"),
        ("cards=21", "it is sm_21, and sm_30 is needed"),
    ] {
        survives(cuda(settings), "cuda", reason, "cpu");
    }
}

#[test]
fn the_drivers_own_library_is_loaded_and_its_failure_is_told() {
    let scratch = folder();
    let mut command = cuda("").command(&scratch, &format!("{PAIR} -o out.flo --backend cuda"));
    // As the toolkit's stub would, this loads and is no driver.
    let mut stub = scratch.read("drivers/libcuda.so.1");
    let name = stub.windows(7).position(|bytes| bytes == b"cuInit\0").unwrap();
    stub[name] = b'_';
    scratch.write("drivers/libcuda.so", stub);
    assert!(command.output().unwrap().status.success());

    std::fs::remove_file(scratch.path("drivers/libcuda.so")).unwrap();
    scratch.write("drivers/libcuda.so.1", "");
    let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(said.contains("cannot be loaded") && said.contains("drivers/libcuda.so.1"), "{said}");
}

#[test]
fn cards_that_are_hidden_on_purpose_draw_no_warning() {
    let (scratch, hidden) = (folder(), Machine { variables: &[("CUDA_VISIBLE_DEVICES", "")], ..cuda("") });
    assert_eq!(hidden.json(&scratch, &format!("{PAIR} -o out.flo"))["backend"], "cpu");
    assert_fails(hidden, &scratch, &format!("{PAIR} -o out.flo --backend cuda"), "CUDA_VISIBLE_DEVICES");
}

#[test]
fn rejected_ptx() {
    // In the self-check, and after it.
    survives(cuda("reject=correlation"), "cuda", "rejected a kernel's PTX", "cpu");
    survives(cuda("reject=flow_median"), "cuda", "flow_median: the NVIDIA driver rejected", "cpu");
    survives(cuda("reject=flow_median"), "cuda", "an injected refusal", "cpu");
}

#[test]
fn out_of_memory() {
    for free in ["free=1000", "free=200000"] {
        survives(cuda(free), "cuda", "out of memory", "cpu");
    }
    if let Some(machine) = vulkan("out-of-memory,0") {
        survives(machine, "vulkan", "Not enough memory", "cpu");
    }
    // Large enough to need more than the blocks that the self-check left.
    if let Some(machine) = vulkan("out-of-memory,1") {
        let scratch = Scratch::new();
        scratch.frames("frames", [640, 480], &[0.0, 0.0, 3.0]);
        assert_one_warning(machine, &scratch, &format!("{PAIR} -o auto.flo"), "out of memory", "cpu");
        assert_eq!(scratch.motion("auto.flo"), [3, 0]);
        assert_fails(machine, &scratch, &format!("{PAIR} -o named.flo --backend vulkan"), "out of memory");
    }
}

#[test]
fn a_failed_launch() {
    survives(cuda("launch=crashes"), "cuda", "failed its self-check", "cpu");
    survives(cuda("launch=refused,after=1"), "cuda", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "cpu");
    survives(cuda("launch=crashes,after=1"), "cuda", "CUDA_ERROR_LAUNCH_FAILED", "cpu");
    survives_in_a_sequence(cuda("launch=crashes,after=3"), "cuda", "CUDA_ERROR_LAUNCH_FAILED");
}

#[test]
fn the_next_card_takes_over() {
    survives(
        cuda("cards=86+61,launch=crashes,after=1"),
        "cuda",
        "Stand-in card 0 (cuda)",
        "cuda Stand-in card 1",
    );
}

#[test]
#[ignore = "slow: it waits for the timeout, twice"]
fn full_size_wait_for_a_cuda_card_that_hangs() {
    survives(cuda("launch=hangs,after=1"), "cuda", "stopped answering", "cpu");
}

#[test]
#[ignore = "slow: it waits for the timeout, twice"]
fn full_size_wait_for_a_vulkan_card_that_hangs() {
    if let Some(machine) = vulkan("hangs,1") {
        survives(machine, "vulkan", "stopped answering", "cpu");
    }
}

#[test]
fn a_wgpu_device_lost_in_a_run() {
    for machine in ["lost-in-submit,1", "lost-in-wait,1", "lost-in-silence,1"].into_iter().filter_map(vulkan)
    {
        survives(machine, "vulkan", "failed or was lost", "cpu");
    }
}

#[test]
fn a_wgpu_device_lost_in_a_sequence() {
    for machine in ["lost-in-submit,3", "lost-in-wait,3", "lost-in-silence,3"].into_iter().filter_map(vulkan)
    {
        survives_in_a_sequence(machine, "vulkan", "failed or was lost");
    }
}

#[test]
fn cuda_takes_over_from_vulkan_on_the_same_card() {
    if let Some(machine) = vulkan("lost-in-wait,1") {
        survives(
            Machine { cuda: Some(""), ..machine },
            "vulkan",
            "Stand-in card 0 (vulkan)",
            "cuda Stand-in card 0",
        );
    }
}

#[test]
fn wrong_numbers() {
    for kernel in ["wrong=resample2d", "wrong=correlation", "wrong=conv_tiled"] {
        survives(cuda(kernel), "cuda", "failed its self-check", "cpu");
    }
    if let Some(machine) = vulkan("wrong,0") {
        survives(machine, "vulkan", "failed its self-check", "cpu");
    }
}

#[test]
fn the_self_check_has_every_kernel_of_the_built_in_estimator() {
    let scratch = Scratch::new();
    scratch.frames("frames", [48, 16], &[0.0, 1.0, 3.0]);
    let report = scratch.json(&format!("{PAIR} -o right.flo --profile"));
    let layers = report["profile"]["layers"].as_array().unwrap();
    let kernels: BTreeSet<_> =
        layers.iter().map(|layer| layer["op"].as_str().unwrap()).chain(["widen"]).collect();
    assert!(kernels.len() > 12, "{kernels:?}");
    for kernel in kernels {
        let shader = if kernel == "pointwise" { "polynomial" } else { kernel };
        let machine = cuda(format!("wrong={shader}").leak());
        assert_one_warning(machine, &scratch, &format!("{PAIR} -o auto.flo"), "failed its self-check", "cpu");
        assert_eq!(scratch.read("auto.flo"), scratch.read("right.flo"), "{kernel}");
    }
    let report = cuda("wrong=flow_relax").json(&scratch, "doctor");
    assert_eq!(report["devices"][0]["adapters"][0]["passed"], false);
}

#[test]
fn nan_from_a_kernel_that_has_passed_the_self_check() {
    survives(cuda("nan=flow_choose,after=1"), "cuda", "overflowed to NaN", "cpu");
}

#[test]
fn verify_names_the_first_layer_that_differs() {
    let (scratch, line) = (folder(), format!("{PAIR} -o out.flo --verify"));
    for (fault, layer) in [
        ("wrong=flow_relax", "flow_relax"),
        ("nan=flow_median", "flow_median"),
        ("wrong=correlation", "correlation"),
        ("wrong=flow_", "flow_features"),
    ] {
        assert_fails(cuda(fault), &scratch, &line, layer);
        let ran = cuda(fault).run(&scratch, &format!("{line} --json"));
        assert_eq!((ran.code, &ran.json()["verify"]["first_difference"]["layer"]), (Some(1), &layer.into()));
        assert!(!scratch.path("out.flo").exists());
    }
    let report = cuda("").json(&scratch, &line);
    assert!(
        report["backend"] == "cuda" && report["verify"]["agrees"] == true && scratch.path("out.flo").exists(),
        "{report}"
    );
    assert!(
        report["verify"]["layers"].as_u64().unwrap() > 20
            && report["verify"]["flow_difference"].as_f64().unwrap() < 0.01
    );
}
