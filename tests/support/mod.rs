//! What the tests share: the devices under test, and the data that is not in the repository.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod app;
#[cfg(all(feature = "cli", feature = "cuda", target_os = "linux"))]
pub mod drivers;
pub mod light;
#[cfg(all(feature = "cli", feature = "cuda", target_os = "linux"))]
pub mod machine;
#[cfg(feature = "cli")]
pub mod scratch;
pub mod weights;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anywarp::internals::{Case, Outcome, Status, Subject};
use anywarp::{Backend, Device, DeviceKind, DeviceOptions, Frame};

/// Every device here, or those that `ANYWARP_BACKEND` and `ANYWARP_DEVICE` choose, best first.
pub static ALL: LazyLock<Vec<Subject>> = LazyLock::new(|| {
    let spare = |subject: Subject| {
        if subject.info().kind == DeviceKind::Software { subject.only(some_tiles) } else { subject }
    };
    Subject::all(&DeviceOptions::from_env().unwrap()).unwrap().into_iter().map(spare).collect()
});

/// A GEMM's tiles are one shader with different constants, and a software driver takes a second to compile each. So each case
/// gets its default tile and a quarter of the others, unless `ANYWARP_THOROUGH` is `all`.
pub fn some_tiles(case: &Case, rank: usize, variant: &str) -> bool {
    let is_tile = ["tiled-", "matrix-"]
        .iter()
        .any(|kind| variant.strip_prefix(kind).is_some_and(|size| size.contains('x')));
    let is_drawn = crc32fast::hash(format!("{} {}", case.op, case.name).as_bytes()) as usize % 4 == rank % 4;
    !is_tile || rank == 0 || is_drawn || std::env::var_os("ANYWARP_THOROUGH").is_some_and(|how| how == "all")
}

/// Whether every device is to get every case, however long that takes.
fn is_thorough() -> bool {
    ["ANYWARP_THOROUGH", "ANYWARP_BACKEND", "ANYWARP_DEVICE"]
        .iter()
        .any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
}

/// The devices that get every case. Unless the run is thorough, they are the CPU and the best real GPU, since a software driver
/// takes many minutes.
pub static SUBJECTS: LazyLock<Vec<&Subject>> = LazyLock::new(|| {
    let is_quick =
        |index: usize, kind| kind == DeviceKind::Cpu || (index == 0 && kind != DeviceKind::Software);
    let (taken, left): (Vec<_>, Vec<_>) = ALL
        .iter()
        .enumerate()
        .partition(|(index, subject)| is_thorough() || is_quick(*index, subject.info().kind));
    for (_, subject) in left {
        say(&format!("NOT TESTED: the long cases on {}; set ANYWARP_THOROUGH=1", subject.info()));
    }
    taken.into_iter().map(|(_, subject)| subject).collect()
});

/// The same devices, through the public API.
pub fn devices() -> Vec<Device> {
    let open = |subject: &&Subject| {
        Device::open(&DeviceOptions::new().backend(subject.info().backend).device(&subject.info().name))
            .unwrap()
    };
    SUBJECTS.iter().map(open).collect()
}

/// The devices that run WGSL, for a quick test: the best one, unless the run is thorough.
pub fn adapters(test: &str) -> Vec<&'static Subject> {
    with_shaders(test, ALL.iter()).into_iter().take(if is_thorough() { usize::MAX } else { 1 }).collect()
}

/// Those among the [`SUBJECTS`], for a long test.
pub fn adapters_for_long(test: &str) -> Vec<&'static Subject> {
    with_shaders(test, SUBJECTS.iter().copied())
}

/// If there is none, the test says that it did not run.
fn with_shaders(test: &str, subjects: impl Iterator<Item = &'static Subject>) -> Vec<&'static Subject> {
    let adapters: Vec<_> = subjects.filter(|subject| subject.info().backend != Backend::Cpu).collect();
    if adapters.is_empty() {
        say(&format!("NOT TESTED: {test}, for want of a GPU"));
    }
    adapters
}

/// Prints past the test harness, which hides what passing tests print.
pub fn say(text: &str) {
    writeln!(std::io::stderr().lock(), "{text}").unwrap();
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A path under `ANYWARP_TEST_DATA`. Tests that call this are `#[ignore]`d.
pub fn test_data(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("ANYWARP_TEST_DATA").expect("set ANYWARP_TEST_DATA")).join(path)
}

/// The file in a folder that has this name before its ending.
pub fn named(folder: &Path, stem: &str) -> PathBuf {
    let mut paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.file_stem().is_some_and(|found| found == stem)).unwrap()
}

pub fn pair(folder: &Path) -> [Frame; 2] {
    ["frame1", "frame2"].map(|stem| Frame::open(named(folder, stem)).unwrap())
}

/// Each real pair's name and folder, with the error of a baseline on it.
pub fn real_pairs(baseline: &str) -> Vec<(String, PathBuf, f64)> {
    let baselines: serde_json::Value =
        serde_json::from_slice(&std::fs::read(test_data("data/baselines.json")).unwrap()).unwrap();
    let row = |(name, errors): (&String, &serde_json::Value)| {
        (name.clone(), test_data("data/pairs").join(name), errors[baseline].as_f64().unwrap())
    };
    baselines["epe"].as_object().unwrap().iter().map(row).collect()
}

/// Fails unless something ran and all of it passed, naming every case that did not.
pub fn assert_all_ok(outcomes: impl IntoIterator<Item = Outcome>) {
    let (ok, bad): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(|outcome| outcome.status == Status::Ok);
    assert!(bad.is_empty(), "{}", bad.iter().map(|outcome| format!("{outcome:?}\n")).collect::<String>());
    assert!(!ok.is_empty(), "nothing ran");
}
