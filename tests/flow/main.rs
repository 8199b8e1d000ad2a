//! The built-in estimator: its accuracy, its agreement between backends, and odd frames.

mod footage;
#[path = "../support/mod.rs"]
mod support;
mod units;

use std::path::PathBuf;

use anywarp::internals::Random;
use anywarp::{Backend, Device, DeviceOptions, ErrorKind, FlowEstimator, FlowField, Frame};
use support::{adapters_for_long, devices, in_repository, named, pair, real_pairs, say};

fn estimate(device: &Device, [first, second]: &[Frame; 2]) -> FlowField {
    FlowEstimator::builtin(device, first.width(), first.height()).unwrap().estimate(first, second).unwrap()
}

fn median_distance(a: &FlowField, b: impl Fn(usize) -> [f32; 2]) -> f32 {
    let distance = |(pixel, a): (usize, &[f32])| (a[0] - b(pixel)[0]).hypot(a[1] - b(pixel)[1]);
    let mut distances: Vec<f32> = a.as_slice().chunks(2).enumerate().map(distance).collect();
    assert!(distances.iter().all(|distance| distance.is_finite()));
    distances.sort_by(f32::total_cmp);
    distances[distances.len() / 2]
}

fn assert_backends_agree(name: &str, frames: &[Frame; 2], devices: &[Device]) {
    let on_cpu = estimate(&Device::cpu().unwrap(), frames);
    for device in devices {
        let median =
            median_distance(&estimate(device, frames), |pixel| on_cpu.as_slice().as_chunks().0[pixel]);
        println!("{name} on {}: {median:.1e} px from the CPU", device.info());
        assert!(median < 0.01, "{name} on {}: {median} px from the CPU", device.info());
    }
}

/// Two views of one texture, which has moved by `shift` between them.
fn shifted(width: usize, height: usize, shift: [f32; 2], tint: fn(f32) -> [f32; 3]) -> [Frame; 2] {
    let random = &mut Random::new(7);
    let waves: Vec<_> =
        (0..48).map(|i| [0.9 / 1.08_f32.powi(i), 3.2 * random.signed(), 3.2 * random.signed()]).collect();
    [0.0, 1.0].map(|time| {
        let pixel = |index: usize| {
            let (x, y) = ((index % width) as f32 - time * shift[0], (index / width) as f32 - time * shift[1]);
            let wave =
                |[rate, angle, phase]: &[f32; 3]| (rate * (x * angle.cos() + y * angle.sin()) + phase).sin();
            tint(8.0 * waves.iter().map(wave).sum::<f32>()).map(|level| (128.0 + level).round() as u8)
        };
        Frame::from_rgb8(width, height, &(0..width * height).flat_map(pixel).collect::<Vec<_>>()).unwrap()
    })
}

#[test]
fn the_sample_is_estimated_well_and_alike_on_every_backend() {
    let frames = pair(&in_repository("examples/sample"));
    let truth = FlowField::open(in_repository("examples/sample/truth.kitti.png")).unwrap();
    let error = estimate(&Device::cpu().unwrap(), &frames).evaluate(&truth).unwrap();
    assert!(error.epe < 0.5 && error.outliers < 4.0, "{error:?}");
    assert_backends_agree("the sample", &frames, &devices());
}

#[test]
fn shifts_small_and_large_are_recovered() {
    let grey: fn(f32) -> [f32; 3] = |level| [level; 3];
    let rows = [
        ("a fraction of a pixel", [200, 120], [0.3, -0.45], grey),
        ("a quarter of the width", [400, 200], [-100.5, 9.0], grey),
        ("a tall frame of odd size", [75, 333], [2.0, 60.25], grey),
        ("too small for a pyramid", [32, 24], [3.5, -2.0], grey),
        ("colour without brightness", [200, 120], [1.5, 2.0], |level| [level, -0.509 * level, 0.0]),
    ];
    for (why, [width, height], shift, tint) in rows {
        let flow = estimate(&Device::cpu().unwrap(), &shifted(width, height, shift, tint));
        let error = median_distance(&flow, |_| shift);
        assert!(error < 0.1, "{why}: off by {error} px");
    }
}

#[test]
fn a_repeating_pattern_gets_its_shortest_motion_and_a_dim_one_is_seen() {
    let texture =
        |x: f32, y: f32| (0.9 * x + (0.7 * y).sin()).sin() + (0.5 * y + 2.0 * (0.31 * x).sin()).sin();
    type Pattern<'a> = &'a dyn Fn(f32, f32) -> f32;
    let rows: [(&str, Pattern); 3] = [
        ("a chessboard", &|x, y| 128.0 + 100.0 * (8.0 * (x / 8.0).sin() * (y / 8.0).sin()).tanh()),
        ("tiles", &|x, y| 128.0 + 50.0 * texture(x.rem_euclid(41.0) / 2.0, y.rem_euclid(37.0) / 2.0)),
        ("a dim frame", &|x, y| 6.0 + 2.5 * texture(x / 2.0, y / 2.0)),
    ];
    for (why, pattern) in rows {
        let frames = [[0.0, 0.0], [2.0, 1.0]].map(|[dx, dy]| {
            let pixel =
                |index: usize| [pattern((index % 320) as f32 - dx, (index / 320) as f32 - dy) as u8; 3];
            Frame::from_rgb8(320, 240, &(0..320 * 240).flat_map(pixel).collect::<Vec<_>>()).unwrap()
        });
        let error = median_distance(&estimate(&Device::cpu().unwrap(), &frames), |_| [2.0, 1.0]);
        assert!(error < 0.1, "{why}: off by {error} px");
    }
}

#[test]
fn any_size_in_gives_the_same_size_out() {
    let devices = devices();
    for [width, height] in [[1, 1], [2, 1], [1, 50], [3, 3], [41, 2], [17, 83], [2001, 3]] {
        let frames = shifted(width, height, [0.5, 0.0], |level| [level; 3]);
        for device in &devices {
            let flow = estimate(device, &frames);
            assert_eq!([flow.width(), flow.height()], [width, height]);
            assert!(
                flow.as_slice().iter().all(|value| value.abs() < 100.0),
                "{width}x{height} on {}",
                device.info()
            );
        }
    }
}

#[test]
fn a_frame_against_itself_stands_still() {
    let [textured, _] = shifted(90, 70, [0.0; 2], |level| [level; 3]);
    let flat = |level| Frame::from_rgb8(90, 70, &[level; 90 * 70 * 3]).unwrap();
    for device in devices() {
        for frames in [[textured.clone(), textured.clone()], [flat(0), flat(0)], [flat(10), flat(250)]] {
            let largest =
                estimate(&device, &frames).as_slice().iter().fold(0.0, |most, value| value.abs().max(most));
            assert!(largest < 0.01, "{largest} px on {}", device.info());
        }
    }
}

#[test]
fn wrong_sizes_and_budgets_are_errors() {
    let cpu = Device::cpu().unwrap();
    for (width, height) in [(0, 5), (100_000, 100_000), (usize::MAX, 1)] {
        assert_eq!(FlowEstimator::builtin(&cpu, width, height).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let [right, wrong] =
        [[4, 3], [3, 4]].map(|[width, height]| Frame::from_rgb8(width, height, &[0; 36]).unwrap());
    let error = FlowEstimator::builtin(&cpu, 4, 3).unwrap().estimate(&right, &wrong).unwrap_err();
    assert!(error.to_string().contains("second frame is 3x4"), "{error}");

    // Memory grows with pixels: 8K fits in 160 bytes for each and 8 for the returned flow, and not in 50.
    for (bytes, fits) in [(168, true), (50, false)] {
        let options = DeviceOptions::new().backend(Backend::Cpu).max_memory(bytes * 7680 * 4320);
        let planned = FlowEstimator::builtin(&Device::open(&options).unwrap(), 7680, 4320);
        assert_eq!(planned.err().map(|error| error.kind()), (!fits).then_some(ErrorKind::OutOfMemory));
    }
}

#[test]
#[ignore = "needs ANYWARP_TEST_DATA"]
fn real_pairs_are_estimated_better_than_by_dis() {
    let ratio = |(name, folder, dis): (String, PathBuf, f64)| {
        let truth = FlowField::open(named(&folder, "flow")).unwrap();
        let epe = estimate(&Device::cpu().unwrap(), &pair(&folder)).evaluate(&truth).unwrap().epe;
        println!("{name}: {epe:.3} against {dis:.3}");
        epe / dis
    };
    let ratios: Vec<f64> = real_pairs("dis_medium_fullres").into_iter().map(ratio).collect();
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let worst = ratios.iter().copied().fold(0.0, f64::max);
    say(&format!(
        "EPE over that of DIS on {} pairs: geometric mean {mean:.3}, worst {worst:.3}",
        ratios.len()
    ));
    assert!(mean <= 0.95 && worst <= 1.5, "{ratios:.2?}");
}

#[test]
#[ignore = "slow, and needs ANYWARP_TEST_DATA"]
fn full_size_pairs_agree_between_backends() {
    if !adapters_for_long("agreement on real pairs").is_empty() {
        let devices = devices();
        real_pairs("dis_medium_fullres")
            .iter()
            .for_each(|(name, folder, _)| assert_backends_agree(name, &pair(folder), &devices));
    }
}
