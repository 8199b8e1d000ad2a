//! Memory stays flat and results right: over many pairs, over many sizes, and under eight threads.
//!
//! It is one test, since it measures the whole process.
#![cfg(feature = "cli")]

mod support;

use anywarp::wgpu31::{Flow, Output, wgpu};
use anywarp::{Device, FlowEstimator, FlowModel, FlowOptions, Frame};
use support::app::{App, apps_on, floats};
use support::scratch::frame;
use support::weights::{checkpoint, entries};

const SIZE: [usize; 2] = [32, 24];
const THREADS: usize = 8;
/// What the allocator and a driver's pools may still take after the first fifth of a run.
const SLACK: f64 = 4.0;

type Estimate<'a> = Box<dyn Fn(&[Frame; 2]) -> Vec<f32> + Send + Sync + 'a>;
type Prepare<'a> = dyn Fn(&FlowModel, [usize; 2]) -> Estimate<'a> + Sync + 'a;

fn options(model: &FlowModel) -> FlowOptions {
    if model.name().contains("RAFT") { FlowOptions::new().iterations(1) } else { FlowOptions::new() }
}

fn through_the_host<'a>(device: &Device, model: &FlowModel, [width, height]: [usize; 2]) -> Estimate<'a> {
    let estimator = FlowEstimator::new(device, model, width, height, &options(model)).unwrap();
    Box::new(move |[first, second]| estimator.estimate(first, second).unwrap().into_vec())
}

fn in_textures<'a>(app: &'a App, flow: Flow, size: [usize; 2]) -> Estimate<'a> {
    Box::new(move |frames| {
        let ([first, second], motion) = (
            frames.each_ref().map(|frame| app.frame(frame)),
            app.texture(size, wgpu::TextureFormat::Rg32Float),
        );
        drop(flow.submit(&second, &first, &[]).unwrap());
        flow.submit(&first, &second, &[Output::motion(&motion)]).unwrap().wait().unwrap();
        floats(&app.read(&motion))
    })
}

/// In MiB. Software drivers keep the GPU's memory here too.
fn resident() -> f64 {
    let (mut system, own) = (sysinfo::System::new(), sysinfo::get_current_pid().unwrap());
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[own]), false);
    system.process(own).unwrap().memory() as f64 / f64::from(1 << 20)
}

/// A leak raises even the lowest reading, so the second fifth's highest is held against the last fifth's lowest.
fn assert_flat(what: &str, steps: usize, step: impl Fn(usize)) {
    let mut readings = Vec::new();
    for index in 0..steps {
        step(index);
        if (index + 1) % (steps / 20) == 0 {
            readings.push(resident());
        }
    }
    let early = readings[4..8].iter().copied().fold(0.0, f64::max);
    let late = readings[16..].iter().copied().fold(f64::MAX, f64::min);
    support::say(&format!("{what}: from {early:.1} to {late:.1} MiB"));
    assert!(late < early + SLACK, "{what}: {readings:.1?}");
}

fn endure(name: &str, prepare: &Prepare<'_>, [pairs, sizes]: [usize; 2]) {
    let pair = |size, shift: usize| [frame(size, 0.0), frame(size, 0.5 * shift as f32)];
    let (builtin, file) = (FlowModel::builtin(), checkpoint(&entries("RAFT small")));
    let (estimate, frames) = (prepare(&builtin, SIZE), [0, 1, 2, 3, 4].map(|shift| pair(SIZE, shift)));
    let firsts = frames.each_ref().map(&estimate);
    assert!(
        firsts
            .iter()
            .enumerate()
            .all(|(shift, flow)| (flow[2 * (12 * 32 + 16)] - 0.5 * shift as f32).abs() < 0.1)
    );
    let again = |estimate: &Estimate<'_>, index: usize| {
        assert!(estimate(&frames[index % 5]) == firsts[index % 5], "{name}: pair {index}")
    };
    assert_flat(&format!("{pairs} pairs on {name}"), pairs, |index| again(&estimate, index));

    // No size comes twice, and every tenth is a trained network's.
    let (raft, cpu) = (FlowModel::open(file.path()).unwrap(), Device::cpu().unwrap());
    assert_flat(&format!("{sizes} sizes on {name}"), sizes, |index| {
        let (model, size) =
            (if index % 10 == 0 { &raft } else { &builtin }, [32 + index * 7 % 37, 24 + index * 5 % 29]);
        let frames = pair(size, 2);
        let (got, want) = (prepare(model, size)(&frames), through_the_host(&cpu, model, size)(&frames));
        let error =
            got.iter().zip(&want).map(|(got, want)| (got - want).abs()).sum::<f32>() / got.len() as f32;
        assert!(error < 1e-3, "{name}: {size:?} is off by {error}");
    });

    // Half of them share an estimator, and the others keep making their own. Those last until a round ends, so that every
    // round has the same peak.
    let threads = rayon::ThreadPoolBuilder::new().num_threads(THREADS).build().unwrap();
    assert_flat(&format!("{THREADS} threads on {name}"), 20, |_| {
        threads.broadcast(|thread| {
            let own = (thread.index() % 2 == 0).then(|| prepare(&builtin, SIZE));
            (0..pairs.div_ceil(1000))
                .for_each(|index| again(own.as_ref().unwrap_or(&estimate), thread.index() + index));
            own
        });
        release_free_pages();
    });
}

/// glibc has an arena for each thread, and each keeps what was freed in it.
fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's signature, and any thread may call it at any time.
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> i32;
        }
        malloc_trim(0);
    }
}

fn everywhere(counts: [usize; 2]) {
    // The CUDA stand-in would take days, and GL shares all but its driver with Vulkan.
    let is_quick =
        |device: &Device| !matches!(device.info().backend, anywarp::Backend::Gl | anywarp::Backend::Cuda);
    for device in support::devices().into_iter().filter(is_quick) {
        endure(&device.info().to_string(), &|model, size| through_the_host(&device, model, size), counts);
    }
    for app in apps_on(&support::adapters_for_long("long runs")).iter().filter(|app| !app.is_gl()) {
        let gpu = app.gpu();
        let prepare = |model: &FlowModel, size: [usize; 2]| {
            in_textures(app, Flow::new(&gpu, model, size[0], size[1], &options(model)).unwrap(), size)
        };
        endure(&format!("an app's {gpu:?}"), &prepare, counts);
    }
}

/// `ANYWARP_LONG=1` gives it its full length.
#[test]
fn memory_stays_flat_and_results_right() {
    everywhere(if std::env::var_os("ANYWARP_LONG").is_some() { [10_000, 1000] } else { [200, 40] });
}
