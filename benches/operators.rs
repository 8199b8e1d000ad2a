//! `cargo bench -- FILTER`, over the cases of `anywarp bench`. `ANYWARP_BACKEND` and `ANYWARP_DEVICE` choose the
//! device, and `ANYWARP_BENCH_THREADS` the CPU's threads.
//!
//! - `call/CASE` is what a caller waits for: from host memory to new host memory.
//! - `kernel/CASE/VARIANT` is one kernel variant of an operator with its repacking, and without transfers.

use std::cell::OnceCell;
use std::time::Duration;

use anywarp::internals::{OPERATORS, Prepared, Subject, Workload};
use anywarp::{Device, DeviceOptions};
use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};

fn subject() -> Subject {
    let mut options = DeviceOptions::from_env().unwrap();
    if let Ok(threads) = std::env::var("ANYWARP_BENCH_THREADS") {
        options = options.threads(threads.parse().unwrap());
    }
    let info = Device::open(&options).unwrap().info();
    eprintln!("on {info}, {}", info.driver);
    Subject::all(&options.backend(info.backend).device(info.name)).unwrap().swap_remove(0)
}

fn cases(criterion: &mut Criterion) {
    let subject = subject();
    for name in Workload::names() {
        let workload = Workload::named(name).unwrap();
        let variants = if OPERATORS.contains(&name) {
            Prepared::variants(&workload, &subject).unwrap()
        } else {
            Vec::new()
        };
        for variant in [None].into_iter().chain(variants.iter().map(|variant| Some(variant.as_str()))) {
            let mut group = criterion.benchmark_group(if variant.is_some() { "kernel" } else { "call" });
            // Preparing checks the result, which takes long, so it waits until the filter has passed the case.
            let prepared = OnceCell::new();
            let id = variant.map_or(name.to_owned(), |variant| format!("{name}/{variant}"));
            group.sampling_mode(SamplingMode::Flat).sample_size(10).bench_function(id, |bencher| {
                let case = prepared.get_or_init(|| Prepared::new(&workload, &subject, variant).unwrap());
                let once = |_| if variant.is_some() { case.compute() } else { case.call() }.unwrap();
                bencher.iter_custom(|times| (0..times).map(once).sum());
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = cases
}
criterion_main!(benches);
