//! Warping, occlusion and confidence, in the library and the command.
#![cfg(feature = "cli")]

#[path = "warping/footage.rs"]
mod footage;
mod support;

use anywarp::{Device, FlowEstimator, FlowField, Frame};
use support::scratch::{SIZE, Scratch, frame, uniform};

fn row(xs: &[f32]) -> FlowField {
    FlowField::new(xs.len(), 1, xs.iter().flat_map(|&x| [x, 0.0]).collect()).unwrap()
}

#[test]
fn occlusion_follows_its_definition() {
    let device = Device::cpu().unwrap();
    let far = |x| [[x].as_slice(), &[0.0; 20]].concat();
    let cases: [(&str, &[f32], &[f32], f32); 8] = [
        // (why, forward, backward, the first pixel's result)
        ("within the slack", &[0.0, 0.0], &[0.7, 0.0], 0.0),
        ("beyond it", &[0.0, 0.0], &[0.72, 0.0], 1.0),
        ("fast motion may err more", &far(20.0), &[-17.5; 21], 0.0),
        ("but not without limit", &far(20.0), &[-17.0; 21], 1.0),
        ("still on the edge pixel", &[-0.4, 0.0], &[0.4, 0.4], 0.0),
        ("leaves the frame", &[-0.6, 0.0], &[0.6, 0.6], 1.0),
        ("unknown forward", &[f32::NAN, 0.0], &[0.0, 0.0], 1.0),
        ("unknown backward", &[0.25, 0.0], &[0.0, f32::NAN], 1.0),
    ];
    let wrong = cases.iter().filter(|(_, forward, backward, expected)| {
        row(forward).occlusion(&device, &row(backward)).unwrap().as_slice()[0] != *expected
    });
    assert_eq!(wrong.map(|case| case.0).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn unknown_motion_is_black_and_has_no_confidence() {
    let (device, grey) = (Device::cpu().unwrap(), Frame::from_rgb8(3, 1, &[9; 9]).unwrap());
    let flow = row(&[f32::NAN, 500.0, 1e10]);
    assert_eq!(flow.warp(&device, &grey).unwrap().to_rgb8(), [0, 0, 0, 9, 9, 9, 0, 0, 0]);
    assert_eq!(flow.confidence(&device, &grey, &grey).unwrap().as_slice(), [0.0, 1.0, 0.0]);
}

#[test]
fn the_command_warps_and_writes_masks() {
    let scratch = Scratch::new();
    scratch.frames(".", SIZE, &[0.0, 4.0]);
    let picture = |name| Frame::open(scratch.path(name)).unwrap().to_rgb8();
    uniform(SIZE, [4.0, 0.0]).save(scratch.path("true.flo")).unwrap();
    scratch.json("warp 1.png true.flo -o warped.png");
    let (warped, first) = (picture("warped.png"), picture("0.png"));
    assert!(warped.chunks(3 * 64).zip(first.chunks(3 * 64)).all(|(a, b)| a[..3 * 60] == b[..3 * 60]));

    scratch.json("flow 0.png 1.png -o f.flo --occlusion o.png --confidence c.png");
    scratch.json("flow 0.png 1.png -o b.flo --occlusion bo.png --backward");
    assert_eq!([scratch.motion("f.flo"), scratch.motion("b.flo")], [[4, 0], [-4, 0]]);
    let left_middle_right = |name| [1, 32, 62].map(|x| picture(name)[3 * (24 * 64 + x)]);
    assert_eq!(
        ["o.png", "bo.png", "c.png"].map(left_middle_right),
        [[0, 0, 255], [255, 0, 0], [255, 255, 0]]
    );

    frame([80, 48], 0.0).save(scratch.path("wide.png")).unwrap();
    scratch.assert_refused(&[
        ("warp wide.png f.flo -o w.png", 1, &["wide.png", "80x48", "f.flo", "64x48"]),
        ("warp f.flo 1.png -o w.png", 1, &["f.flo", "expected a frame"]),
        ("warp 1.png f.flo -o 1.png", 1, &["also the input"]),
        ("warp 1.png f.flo -o w.jpg", 1, &["w.jpg", ".png"]),
        ("flow 0.png 1.png -o x.png --occlusion x.png", 1, &["twice"]),
        ("flow 0.png 1.png -o x.flo --confidence 0.png", 1, &["also the input"]),
        ("flow 0.png 1.png --occlusion x.flo", 1, &["x.flo", ".png"]),
    ]);
}

#[test]
#[ignore = "needs ANYWARP_TEST_DATA"]
fn occlusion_agrees_with_sintel() {
    let path = |name| support::test_data("data/pairs/sintel-temple3-final").join(name);
    let [a, b, truth] =
        ["frame1.png", "frame2.png", "occlusions.png"].map(|name| Frame::open(path(name)).unwrap());
    let device = Device::cpu().unwrap();
    let estimator = FlowEstimator::builtin(&device, a.width(), a.height()).unwrap();
    let found =
        estimator.estimate(&a, &b).unwrap().occlusion(&device, &estimator.estimate(&b, &a).unwrap()).unwrap();
    let mut counts = [[0.0; 2]; 2];
    for (found, truth) in found.as_slice().iter().zip(truth.to_rgb8().chunks(3)) {
        counts[usize::from(truth[0] > 0)][*found as usize] += 1.0;
    }
    let [of_visible, of_hidden] = counts.map(|[passed, marked]| marked / (passed + marked));
    assert!(of_hidden > 0.6 && of_visible < 0.15, "marked {of_hidden} of hidden, {of_visible} of visible");
}
