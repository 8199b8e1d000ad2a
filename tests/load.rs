//! Interrupts, budgets, and memory that the system refuses. `benches/busy.py` has the speed beside busy processes.
#![cfg(feature = "cli")]

#[allow(dead_code, reason = "these tests need only small models")]
#[path = "onnx/forge.rs"]
mod forge;
mod support;

use std::cell::Cell;

use anywarp::internals::{Operator, Random, Session, auto_with, interruptible};
use anywarp::{
    Backend, CancelToken, Correlation, Device, DeviceOptions, ErrorKind, FlowEstimator, FlowModel,
    FlowOptions, Model, Result, Tensor,
};
use forge::{FLOAT, floats, input, model, node, output};
use support::adapters;
use support::scratch::{Scratch, frame};
use support::weights::{checkpoint, entries};

fn cpu(threads: usize) -> DeviceOptions {
    DeviceOptions::new().backend(Backend::Cpu).threads(threads).no_cache()
}

/// Interrupts `work` when it asks for the `nth` time. Also gives how often it asked.
fn interrupted<T>(nth: usize, work: impl FnOnce() -> T) -> (T, usize) {
    thread_local!(static ASKED: Cell<[usize; 2]> = const { Cell::new([0; 2]) });
    let should_stop = || {
        let [asked, nth] = ASKED.get();
        ASKED.set([asked + 1, nth]);
        asked + 1 >= nth
    };
    ASKED.set([0, nth]);
    (interruptible(should_stop, work), ASKED.get()[0])
}

/// With one thread, `work` must ask at least `often`. With any number, it must stop when told, and then still be right.
fn assert_interruptible<T: PartialEq>(why: &str, often: usize, work: impl Fn(&Device) -> Result<T>) {
    for threads in [1, 3] {
        let device = Device::open(&cpu(threads)).unwrap();
        let (expected, asked) = interrupted(usize::MAX, || work(&device).unwrap());
        assert!(threads > 1 || asked >= often, "{why} asks {asked} times");
        for nth in if threads == 1 { vec![1, 2, often / 2, often - 1] } else { vec![1, 2] } {
            // Other threads may end the work before this one has asked so often.
            let (result, asked) = interrupted(nth, || work(&device));
            let expected_error = (threads == 1 || asked >= nth).then_some(ErrorKind::Cancelled);
            assert_eq!(result.err().map(|error| error.kind()), expected_error, "{why}, at {nth}");
            assert!(work(&device).unwrap() == expected, "{why}, after {nth}");
        }
    }
}

#[test]
fn a_call_stops_when_it_is_interrupted_and_can_be_made_again() {
    let random = &mut Random::new(1);
    let (tall, image) = (random.tensor([1, 64, 200, 8], 1.0), random.tensor([1, 2, 32, 32], 1.0));
    assert_interruptible("a correlation that is one task", 200, |device| {
        device.correlation(&tall, &tall, Correlation::new(4))
    });

    let boxes = Tensor::new([100, 5], [0.0, 0.0, 0.0, 31.0, 31.0].repeat(100)).unwrap();
    let given = random.tensor([100, 2, 4, 4], 1.0);
    let align = Operator::new("roi_align", r#"{"output_size": 4}"#).unwrap();
    assert_interruptible("a gradient that is one task", 100, |device| {
        align.backward(device, &[image.view(), boxes.view(), given.view()], &[0])
    });

    let frames = [0.0, 1.0].map(|shift| frame([64, 48], shift));
    assert_interruptible("flow", 30, |device| {
        Ok(FlowEstimator::builtin(device, 64, 48)?.estimate(&frames[0], &frames[1])?.into_vec())
    });

    let file = checkpoint(&entries("RAFT small"));
    assert_interruptible("packing weights", 50, |device| {
        let options = FlowOptions::new().iterations(1);
        FlowEstimator::new(device, &FlowModel::open(file.path())?, 64, 48, &options).map(drop)
    });
}

#[test]
fn a_token_stops_only_the_calls_that_watch_it() {
    let (device, still) = (Device::open(&cpu(2)).unwrap(), frame([40, 30], 0.0));
    let estimator = FlowEstimator::builtin(&device, 40, 30).unwrap();
    let failure = || estimator.estimate(&still, &still).err().map(|error| error.kind());
    let (cancelled, other) = (CancelToken::new(), CancelToken::new());
    cancelled.clone().cancel();
    assert_eq!(cancelled.watch(failure), Some(ErrorKind::Cancelled));
    assert_eq!(cancelled.watch(|| other.watch(failure)), Some(ErrorKind::Cancelled));
    assert_eq!(other.watch(|| [cancelled.watch(failure), failure()]), [Some(ErrorKind::Cancelled), None]);
    assert_eq!(cancelled.watch(|| std::thread::scope(|scope| scope.spawn(failure).join().unwrap())), None);
    assert_eq!(failure(), None);
}

#[test]
fn an_interrupt_is_not_held_against_a_gpu() {
    let still = frame([40, 30], 0.0);
    for adapter in adapters("interrupting a GPU") {
        let (device, _) = auto_with(adapter, &DeviceOptions::new().no_cache()).unwrap().unwrap();
        let planned = interrupted(1, || FlowEstimator::builtin(&device, 40, 30)).0;
        assert_eq!(planned.unwrap_err().kind(), ErrorKind::Cancelled);
        let estimator = FlowEstimator::builtin(&device, 40, 30).unwrap();
        let ran = interrupted(1, || estimator.estimate(&still, &still)).0;
        assert_eq!(ran.unwrap_err().kind(), ErrorKind::Cancelled);
        assert!(
            estimator.estimate(&still, &still).unwrap().as_slice().iter().all(|motion| motion.abs() < 0.01)
        );
        assert_eq!([estimator.device(), device.info()], [0; 2].map(|_| adapter.info().clone()));
    }
}

#[test]
fn a_gradient_that_is_wanted_twice_is_written_twice() {
    let (x, given) =
        (Tensor::new([1, 2, 1, 1], vec![3.0, 4.0]).unwrap(), Tensor::new([1; 4], vec![10.0]).unwrap());
    let norm = Operator::new("channelnorm", "{}").unwrap();
    let gradients = norm.backward(&Device::cpu().unwrap(), &[x.view(), given.view()], &[0, 0]).unwrap();
    let rounded: Vec<f32> = gradients.iter().flat_map(Tensor::as_slice).map(|value| value.round()).collect();
    assert_eq!(rounded, [6.0, 8.0, 6.0, 8.0]);
}

#[test]
fn inputs_count_against_the_budget() {
    // 4 MiB in, and 64 KiB out.
    let x = Random::new(1).tensor([1, 64, 128, 128], 1.0);
    let norm = |mebibytes: u64| Device::open(&cpu(1).max_memory(mebibytes << 20)).unwrap().channelnorm(&x);
    assert!(norm(4).unwrap_err().to_string().contains("needs 5 MiB"));
    norm(5).unwrap();
}

/// `wide.onnx` makes 64 channels of one, and `narrow.onnx` has those only on the way.
fn with_models() -> Scratch {
    let scratch = Scratch::new();
    let wide = [input("x", FLOAT, "1 1 h w"), floats("w", &[64, 1, 1, 1], &[1.0; 64]), node("y = Conv x w")];
    scratch.write("wide.onnx", model(&[&wide[..], &[output("y")]].concat()));
    scratch.write(
        "narrow.onnx",
        model(&[&wide[..], &[node("z = anywarp::ChannelNorm y"), output("z")]].concat()),
    );
    scratch
}

#[test]
fn kept_plans_give_way_to_the_one_that_runs() {
    let scratch = with_models();
    // Each plan holds 4 MiB.
    for (mebibytes, kept) in [(6, 1), (10, 2), (100, 4)] {
        let device = Device::open(&cpu(1).max_memory(mebibytes << 20)).unwrap();
        let model = Model::open(&device, scratch.path("narrow.onnx")).unwrap();
        for height in [16, 32, 64, 128] {
            let x = Tensor::new([1, 1, height, 16384 / height], vec![1.0; 16384]).unwrap();
            assert_eq!(model.run(&[("x", x.into())]).unwrap()["z"].as_f32().unwrap(), [8.0; 16384]);
        }
        assert_eq!(Session(&model, &[]).plans(), kept, "in {mebibytes} MiB");
    }
}

#[cfg(target_os = "linux")]
mod limited {
    use std::process::Command;

    use super::{Scratch, with_models};

    /// Runs a command under a `ulimit`. Gives its error, which must leave no file.
    fn run(scratch: &Scratch, flag: &str, kibibytes: usize, line: &str) -> Result<(), String> {
        let (before, inner) = (scratch.list("."), scratch.command(line));
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("ulimit {flag} {kibibytes} && exec \"$@\""), "sh"]);
        shell.arg(inner.get_program()).args(inner.get_args()).current_dir(scratch.path("."));
        let ran = shell.env("ANYWARP_BACKEND", "cpu").env_remove("ANYWARP_DEVICE").output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr).into_owned();
        match ran.status.code() {
            Some(0) => Ok(()),
            Some(1) if said.contains("error: ") && scratch.list(".") == before => Err(said),
            _ => panic!("{line} with {flag} {kibibytes}: {}: {said}", ran.status),
        }
    }

    fn picture(scratch: &Scratch, name: &str, [width, height]: [usize; 2]) {
        let levels = (0..width * height).map(|index| (index % 251) as u8);
        scratch.write(name, format!("P5 {width} {height} 255\n").bytes().chain(levels).collect::<Vec<_>>());
    }

    /// The system's limit on data stands in for the peak of resident memory, which a parent cannot read without `libc`.
    #[test]
    fn a_job_stays_near_its_budget_or_is_refused_with_what_it_needs() {
        const PROGRAM: usize = 12;
        let scratch = with_models();
        picture(&scratch, "x.pgm", [512, 256]);
        picture(&scratch, "in/0.pgm", [640, 400]);
        (1..4).for_each(|index| scratch.write(&format!("in/{index}.pgm"), scratch.read("in/0.pgm")));
        for line in [
            "run wide.onnx -i x.pgm -o y.safetensors",
            "run wide.onnx -i x.pgm -o y.npy --profile",
            "run narrow.onnx -i x.pgm -o z.npy --verify",
            "flow in/0.pgm in/1.pgm -o out.kitti.png --occlusion mask.png --scale 0.25",
            "flow in -o out --scale 0.25",
        ] {
            let (mut budget, mut refusals) = (1, 0);
            let within = |budget| format!("{line} --threads 1 --no-cache --max-memory {budget}M");
            while let Err(said) =
                run(&scratch, "-d", (budget + PROGRAM + 16 * usize::from(budget == 1)) << 10, &within(budget))
            {
                let needs =
                    said.split_once("this needs ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
                (budget, refusals) =
                    (needs.unwrap_or_else(|| panic!("{}: {said}", within(budget))), refusals + 1);
                assert!(refusals <= 3, "{line}: {said}");
            }
            assert!(refusals > 0 && budget < 120, "{line} takes {budget} MiB");
        }
    }

    #[test]
    fn memory_that_the_system_refuses_is_an_error() {
        let scratch = with_models();
        picture(&scratch, "x.pgm", [256, 256]);
        super::frame([640, 400], 0.0).save(scratch.place("in/0.png")).unwrap();
        (1..3).for_each(|index| scratch.write(&format!("in/{index}.png"), scratch.read("in/0.png")));
        super::support::scratch::uniform([640, 400], [1.0, 2.0])
            .save(scratch.path("true.kitti.png"))
            .unwrap();
        let starts = |kibibytes: &usize| {
            let script = format!("ulimit -v {kibibytes} && exec \"$0\" --version");
            let ran = Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_anywarp")]).output();
            ran.unwrap().status.success()
        };
        let least = (8..4096).map(|mebibytes| mebibytes << 10).find(starts).unwrap() + 1024;
        for line in [
            "run wide.onnx -i x.pgm -o y.safetensors --threads 3",
            "flow in/0.png in/1.png -o out.png --confidence mask.png --scale 0.1 --threads 3",
            "flow in -o in --scale 0.1 --threads 3",
            "warp in/0.png true.kitti.png -o warped.png",
            "convert true.kitti.png other.kitti.png",
            "eval true.kitti.png true.kitti.png",
        ] {
            let limits = (0..100).map(|step| least + 700 * step + 40 * step * step);
            let errors: Vec<_> = limits.map_while(|limit| run(&scratch, "-v", limit, line).err()).collect();
            assert!((1..100).contains(&errors.len()), "{line}: {:?}", errors.last());
            assert!(errors.iter().all(|said| said.contains("memory")), "{line}: {errors:?}");
        }
    }
}
