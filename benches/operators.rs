//! `cargo bench -- FILTER`. `ANYWARP_BACKEND` and `ANYWARP_DEVICE` choose the device, and
//! `ANYWARP_BENCH_THREADS` the CPU's threads.
//!
//! - `call/CASE` is what a caller waits for: from host memory to a new tensor in host memory.
//! - `kernel/CASE/VARIANT` is one kernel variant with its repacking, and without transfers.

use std::time::{Duration, Instant};

use anywarp::internals::{Subject, Workload};
use anywarp::{Device, DeviceOptions};
use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};

/// The options that name the device in use, so that `auto` does not move single operators to the CPU.
fn options() -> DeviceOptions {
    let mut options = DeviceOptions::from_env().unwrap();
    if let Ok(threads) = std::env::var("ANYWARP_BENCH_THREADS") {
        options = options.threads(threads.parse().unwrap());
    }
    let info = Device::open(&options).unwrap().info();
    eprintln!("on {info}, {}", info.driver);
    options.backend(info.backend).device(info.name)
}

fn calls(criterion: &mut Criterion) {
    let device = Device::open(&options()).unwrap();
    let mut group = criterion.benchmark_group("call");
    for workload in Workload::all() {
        group.sampling_mode(SamplingMode::Flat);
        group.bench_function(workload.name, |bencher| bencher.iter(|| workload.run(&device).unwrap()));
    }
}

fn kernels(criterion: &mut Criterion) {
    let subject = Subject::all(&options()).unwrap().swap_remove(0);
    let mut group = criterion.benchmark_group("kernel");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for workload in Workload::all() {
        for variant in workload.variants(&subject).unwrap() {
            let mut compiled = None;
            group.bench_function(format!("{}/{variant}", workload.name), |bencher| {
                let compiled = compiled.get_or_insert_with(|| workload.compile(&subject, &variant).unwrap());
                let mut time = |times| {
                    let start = Instant::now();
                    compiled.repeat(times).unwrap();
                    start.elapsed()
                };
                // Both terms include one transfer each way, which so cancels.
                bencher.iter_custom(|times| {
                    time(times as usize + 1).saturating_sub(time(1)).max(Duration::from_nanos(1))
                });
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = calls, kernels
}
criterion_main!(benches);
