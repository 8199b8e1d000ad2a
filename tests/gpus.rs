//! What sound GPUs and their drivers do, imitated: small mappable heaps, hidden cards, aborted command buffers.
#![cfg(all(feature = "cli", feature = "cuda", target_os = "linux"))]

#[allow(dead_code, reason = "the ONNX tests use the rest")]
#[path = "onnx/forge.rs"]
mod forge;
mod support;

use std::process::Command;

use anywarp::internals::{Case, Conv, Random, Status, Subject};
use anywarp::wgpu31::{Flow, Output, wgpu};
use anywarp::{Array, Device, DeviceOptions, ErrorKind, FlowModel, FlowOptions, Model, Tensor};
use support::drivers::{faulty_vulkan, with_vulkan, without_drivers};
use support::machine::{Machine, cuda, folder, vulkan};
use support::scratch::{Scratch, frame};

const PAIR: &str = "flow frames/0.png frames/2.png -o out.flo";

/// Runs the calling test again in a process that has the faulty Vulkan driver. `test` runs only there.
fn on_the_faulty_driver(fault: &'static str, test: impl FnOnce()) {
    if std::env::var_os("FAULTY_VULKAN").is_some() {
        return test();
    }
    if vulkan(fault).is_some() {
        let (scratch, mut again) = (Scratch::new(), Command::new(std::env::current_exe().unwrap()));
        with_vulkan(without_drivers(&mut again), &scratch.path("drivers"), fault);
        again.env("ANYWARP_BACKEND", "vulkan").env("FAULTY_VULKAN_LIBRARY", faulty_vulkan());
        let ran = again.args(["--exact", std::thread::current().name().unwrap()]).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stdout);
        assert!(
            ran.status.success() && said.contains("1 passed"),
            "{said}{}",
            String::from_utf8_lossy(&ran.stderr)
        );
    }
}

/// A function of the faulty driver's.
fn exported<T: Copy>(name: &str) -> T {
    // SAFETY: it is the tests' own driver, which the loader loads too, and callers give its functions' types.
    unsafe {
        let driver = libloading::Library::new(std::env::var("FAULTY_VULKAN_LIBRARY").unwrap()).unwrap();
        *Box::leak(Box::new(driver)).get::<T>(name).unwrap()
    }
}

/// Calls `attempt` with its first command buffer aborted, then with its second, and so on, and once with none. It says whether
/// it got an error, and must itself refuse a wrong result. Gives the number of errors.
fn abort_each(mut attempt: impl FnMut() -> bool) -> usize {
    let (abort, mut errors) = (exported::<extern "C" fn(usize) -> usize>("abort_command_buffer"), 0);
    for nth in 1.. {
        abort(nth);
        let has_failed = attempt();
        if abort(0) > 0 {
            assert!(!has_failed, "it failed with nothing aborted");
            break;
        }
        errors += usize::from(has_failed);
    }
    errors
}

fn is_noticed(error: &anywarp::Error) -> bool {
    assert!(error.kind() == ErrorKind::Device && error.to_string().contains("never did"), "{error}");
    true
}

#[test]
fn an_aborted_command_buffer_among_pieces_and_copies_is_an_error() {
    on_the_faulty_driver("", || {
        let subject = &Subject::all(&DeviceOptions::from_env().unwrap()).unwrap()[0];
        let subject = subject.limited(|target| (target.binding_words, target.work_cap) = (700, 3e4)).unwrap();
        let case = Case::conv("", &mut Random::new(1), [1, 4, 12, 30], Conv::PLAIN, 3, [1, 1]).unwrap();
        let errors = abort_each(|| {
            let is_failure = |one: &anywarp::internals::Outcome| one.status == Status::Failed;
            let failed: Vec<_> = subject.check(&case).into_iter().filter(is_failure).collect();
            assert!(
                failed.iter().all(|one| one.reason.as_ref().unwrap().contains("never did")),
                "{failed:?}"
            );
            !failed.is_empty()
        });
        assert!(errors > 8, "{errors}");
    });
}

#[test]
fn a_model_runs_again_after_an_aborted_upload_or_pass() {
    on_the_faulty_driver("", || {
        let (scratch, device) = (Scratch::new(), Device::open(&DeviceOptions::from_env().unwrap()).unwrap());
        let weights = forge::floats("w", &[3], &[2.0, 3.0, 0.0]);
        let parts =
            [forge::input("x", forge::FLOAT, "3"), weights, forge::node("y = Mul x w"), forge::output("y")];
        scratch.write("model.onnx", forge::model(&parts));
        let errors = abort_each(|| {
            let model = Model::open(&device, scratch.path("model.onnx")).unwrap();
            let run = |x: f32| {
                let y = model.run(&[("x", Array::from(Tensor::new([3], vec![x; 3]).unwrap()))])?;
                assert_eq!(y["y"].as_f32().unwrap(), [2.0 * x, 3.0 * x, 0.0]);
                Ok(())
            };
            let errors =
                [1.0, 5.0].into_iter().filter(|&x| run(x).is_err_and(|error| is_noticed(&error))).count();
            assert!(errors < 2);
            errors > 0
        });
        assert!(errors >= 8, "{errors}");
    });
}

#[test]
fn an_aborted_command_buffer_on_an_apps_device_is_an_error() {
    on_the_faulty_driver("", || {
        let (app, size) = (&support::app::apps("aborts")[0], [12, 8]);
        let flow = Flow::new(&app.gpu(), &FlowModel::builtin(), 12, 8, &FlowOptions::new()).unwrap();
        let frames = [0.0, 1.0].map(|shift| app.frame(&frame(size, shift)));
        let motion = app.texture(size, wgpu::TextureFormat::Rg32Float);
        let run = || flow.submit(&frames[0], &frames[1], &[Output::motion(&motion)]).unwrap().wait();
        run().unwrap();
        let mut attempts = 0;
        let errors = abort_each(|| {
            attempts += 1;
            run().is_err_and(|error| is_noticed(&error))
        });
        assert!(errors >= 9 && errors + 1 == attempts, "{errors} of {attempts}");
    });
}

#[test]
fn weights_leave_a_device_that_is_dropped() {
    on_the_faulty_driver("", || {
        let allocations = exported::<extern "C" fn() -> usize>("live_allocations");
        let file = support::weights::checkpoint(&support::weights::entries("RAFT small"));
        let model = FlowModel::open(file.path()).unwrap();
        let device = Device::open(&DeviceOptions::from_env().unwrap()).unwrap();
        drop(
            anywarp::FlowEstimator::new(&device, &model, 64, 64, &FlowOptions::new().iterations(1)).unwrap(),
        );
        assert!(allocations() > 0);
        drop(device);
        assert_eq!(allocations(), 0, "{model:?}");
    });
}

#[test]
fn an_upload_may_be_larger_than_the_mappable_video_memory() {
    on_the_faulty_driver("small-bar,0", || {
        let device = Device::open(&DeviceOptions::from_env().unwrap()).unwrap();
        let norms =
            device.channelnorm(&Tensor::new([1, 4, 1024, 1024], vec![3.0; 4 << 20]).unwrap()).unwrap();
        assert!(norms.as_slice().iter().all(|&norm| norm == 6.0));
    });
}

#[test]
fn a_card_whose_memory_is_taken_is_passed_over() {
    if let Some(machine) = vulkan("full,0") {
        let ran = machine.run(&folder(), &format!("{PAIR} --json"));
        assert!(ran.json()["backend"] == "cpu" && ran.warnings()[0].contains("out of memory"), "{ran:?}");
    }
}

#[test]
fn cuda_visible_devices_holds_for_nvidias_cards_on_vulkan() {
    let Some(nvidia) = vulkan("nvidia,0") else { return };
    let scratch = folder();
    let cards = |machine: Machine, list: &'static str| {
        let machine = Machine { variables: vec![("CUDA_VISIBLE_DEVICES", list)].leak(), ..machine };
        let report = machine.json(&scratch, "devices");
        let listed = report["devices"].as_array().unwrap().iter().filter(|card| card["backend"] == "vulkan");
        (
            machine,
            listed
                .map(|card| card["name"].as_str().unwrap().replace("Stand-in card ", ""))
                .collect::<String>(),
        )
    };
    let with_driver = Machine { vulkan: nvidia.vulkan, ..cuda("cards=86+86+86") };
    let rows = [
        (nvidia, "", ""),
        (nvidia, "-1", ""),
        (nvidia, "0", "0"),
        (nvidia, "1", "1"),
        (nvidia, "1, 0", "10"),
        (nvidia, "0,7,1", "0"),
        (nvidia, "0,0", ""),
        (nvidia, "GPU-a1a1a1a1-a1a1", "1"),
        (nvidia, "GPU-a", ""),
        (nvidia, "MIG-a0a0a0a0", ""),
        (nvidia, "NoDevFiles", ""),
        (with_driver, "1", "1"),
        // The third card draws no graphics, so only CUDA knows that the list goes on after it.
        (with_driver, "2,1,0", "10"),
        (with_driver, "2", ""),
        (vulkan("").unwrap(), "", "0"),
        (vulkan("").unwrap(), "1", "0"),
    ];
    let wrong = rows.into_iter().map(|(machine, list, want)| (cards(machine, list), want));
    assert_eq!(format!("{:?}", wrong.filter(|((_, got), want)| got != want).collect::<Vec<_>>()), "[]");

    assert_eq!(cards(nvidia, "1").0.json(&scratch, PAIR)["device"], "Stand-in card 1");
    let (hidden, _) = cards(nvidia, "");
    assert_eq!(hidden.json(&scratch, PAIR)["backend"], "cpu");
    assert!(
        hidden.run(&scratch, &format!("{PAIR} --backend vulkan")).err.contains("CUDA_VISIBLE_DEVICES hides")
    );
}
