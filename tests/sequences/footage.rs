//! Numbered frames, both directions, linear light and cuts.

use std::fs;

use anywarp::Frame;
use anywarp::internals::Random;
use serde_json::{Value, json};

use crate::support::light::{channels, linear, write_exr};
use crate::support::scratch::{Scratch, frame};

const SIZE: [usize; 2] = [48, 40];

/// Writes `in/shot.1001.exr` and on, each with a shift and a gain.
fn shot(frames: &[(f32, f32)]) -> Scratch {
    let scratch = Scratch::new();
    for (number, &(shift, gain)) in (1001..).zip(frames) {
        plate(&scratch, number, &frame(SIZE, shift), gain);
    }
    scratch
}

fn plate(scratch: &Scratch, number: i32, frame: &Frame, gain: f32) {
    let light: Vec<_> = linear(frame).iter().map(|light| light * gain).collect();
    write_exr(&scratch.place(&format!("in/shot.{number}.exr")), SIZE[0], &light);
}

fn counts(report: &Value) -> [u64; 3] {
    ["pairs", "skipped", "older"].map(|field| report[field].as_u64().unwrap())
}

#[test]
fn numbered_frames_keep_their_numbers() {
    let scratch = shot(&[(0.0, 1.0), (1.0, 1.0), (3.0, 1.0), (6.0, 1.0)]);
    scratch.write("in/other.1002.exr", "another shot");
    scratch.json(
        "flow in/shot.%04d.exr --frames 1002-1004 -o out -o in/mv_####.exr --confidence in/sure.%d.png",
    );
    assert_eq!(scratch.list("out"), [".anywarp-record", "shot.1002.flo", "shot.1003.flo"]);
    let names = ["out/shot.1002.flo", "in/mv_1002.exr", "in/mv_1003.exr"];
    assert_eq!(names.map(|name| scratch.motion(name)), [[2, 0], [2, 0], [3, 0]]);
    assert!(scratch.path("in/sure.1003.png").exists());

    // The results of other parts of the shot are not older ones.
    assert_eq!(counts(&scratch.json("flow in/shot.####.exr --frames 1001-1002 -o out")), [1, 0, 0]);
    assert_eq!(counts(&scratch.json("flow in/shot.%04d.exr -o out --resume")), [0, 3, 0]);
    scratch.json("flow in/shot.%04d.exr --frames 1001-1004x2 --backward -o far/%d.flo");
    assert_eq!((scratch.list("far").len(), scratch.motion("far/1003.flo")), (2, [-3, 0]));

    scratch.assert_refused(&[(
        "warp in/shot.%04d.exr far/%d.flo --backward --frames 1002-1003 -o x",
        1,
        &["step of 2"],
    )]);

    fs::remove_file(scratch.path("in/shot.1003.exr")).unwrap();
    scratch.assert_refused(&[
        ("flow in/shot.%04d.exr -o x", 1, &["frame 1003", "missing"]),
        ("flow in/shot.%04d.exr --frames 1000-1002 -o x", 1, &["frame 1000", "from 1001 to 1004"]),
        ("flow in/shot.%05d.exr -o x", 1, &["shot.00001.exr"]),
        ("flow in/shot.%04d.exr --frames 1002-1001 -o x", 2, &["earlier"]),
        ("flow in/shot.%04d.exr --frames 1001-1002 -o in/shot.%04d.exr", 1, &["also the input"]),
        ("flow in/shot.%04d.exr --frames 1001-1002 -o in --format exr", 1, &["also the input"]),
        ("flow in/shot.%04d.exr --frames 1001-1002 -o x.exr", 1, &["one file", "pattern"]),
        ("flow in/shot.%04d.exr --frames 1001-1002 --occlusion x/%d.exr", 1, &[".png"]),
        ("flow in/shot.%04d.exr --frames 1001-1002 --layer beauty -o x", 1, &["beauty", "--layer"]),
        ("flow in/shot.%04d.exr -o x --both --backward", 2, &["--both"]),
    ]);
}

#[test]
fn a_folder_has_numbers_too_and_passes_beside_its_frames_are_left_out() {
    let scratch = shot(&[(0.0, 1.0), (1.0, 1.0), (3.0, 1.0)]);
    frame(SIZE, 0.0).save(scratch.path("in/preview.png")).unwrap();
    scratch.json("flow in --frames 1002-1003 -o out/%04d.flo");
    assert_eq!((scratch.list("out").len(), scratch.motion("out/1002.flo")), (2, [2, 0]));

    scratch.frames("plain", SIZE, &[0.0, 4.0]);
    scratch.write("plain/0.exr", "depth");
    assert_eq!(scratch.json("flow plain -o more")["pairs"], 1);
}

#[test]
fn both_directions_are_those_of_two_runs() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 1.0, 3.0]);
    scratch.json("flow in -o both --occlusion both --both");
    scratch.json("flow in -o forward --occlusion forward");
    scratch.json("flow in -o backward --occlusion backward --backward");
    assert_eq!(scratch.list("both/backward"), scratch.list("backward"));
    for (one, other) in [("both/1", "forward/1"), ("both/backward/2", "backward/2")] {
        for ending in [".flo", ".png"] {
            assert!(
                scratch.read(&[one, ending].concat()) == scratch.read(&[other, ending].concat()),
                "{one}{ending}"
            );
        }
    }
    assert_eq!(counts(&scratch.json("flow in -o both --occlusion both --both --resume")), [0, 2, 0]);

    scratch.json("flow in/1.png in/2.png --both -o a.v2.flo -o a.kitti.png -o a.exr --confidence c.png");
    let names = ["a.v2.flo", "a.v2.backward.flo", "a.backward.kitti.png", "a.exr"];
    assert_eq!(names.map(|name| scratch.motion(name)[0]), [2, -2, -2, 2]);
    assert_eq!(channels(&scratch.path("a.backward.exr"))[4].0, "backward.u");
    assert!(scratch.path("c.backward.png").exists());
}

#[test]
fn one_openexr_file_holds_both_directions_of_its_own_frame() {
    let scratch = shot(&[(0.0, 1.0), (1.0, 1.0), (3.0, 1.0), (6.0, 1.0), (7.0, 1.0)]);
    let command = "flow in/shot.%04d.exr --both -o out/mv.%04d.exr --resume";
    // Ranges look one frame beyond their ends, so they add up to the whole shot.
    assert_eq!(counts(&scratch.json(&format!("{command} --frames 1002-1003"))), [3, 0, 0]);
    assert_eq!(scratch.list("out"), [".anywarp-record", "mv.1002.exr", "mv.1003.exr"]);
    assert_eq!(counts(&scratch.json(command)), [3, 1, 0]);
    assert_eq!(counts(&scratch.json(&format!("{command} --frames 1002-1004"))), [0, 4, 0]);
    let motion = |number: i32, flag: &str| {
        let ran = scratch.run(&format!("convert out/mv.{number}.exr one.flo{flag}"));
        ran.status.success().then(|| scratch.motion("one.flo")[0])
    };
    let numbers = [1001, 1002, 1003, 1004, 1005];
    assert_eq!(
        numbers.map(|number| motion(number, " --backward")),
        [None, Some(-1), Some(-2), Some(-3), Some(-1)]
    );
    assert_eq!(numbers.map(|number| motion(number, "")), [Some(1), Some(2), Some(3), Some(1), None]);
    scratch.json("convert out/mv.1002.exr copy.exr");
    assert!(scratch.read("copy.exr") == scratch.read("out/mv.1002.exr"));

    let files = || numbers.map(|number| scratch.read(&format!("out/mv.{number}.exr")));
    let whole = files();
    for (lost, pairs) in [(1001, 1), (1003, 2), (1005, 1)] {
        fs::remove_file(scratch.path(&format!("out/mv.{lost}.exr"))).unwrap();
        assert_eq!(counts(&scratch.json(command)), [pairs, 4 - pairs, 0]);
        assert!(files() == whole, "without {lost}");
    }
    scratch.assert_refused(&[(&command.replace(" --both", ""), 1, &["with --both"])]);
}

/// Blocks of random shades, moved to the right.
fn blocks(shift: usize) -> Frame {
    let random = &mut Random::new(3);
    let shades: Vec<_> = (0..400).map(|_| (128.0 + 100.0 * random.signed()) as u8).collect();
    let pixel = |at: usize| [shades[at / SIZE[0] / 3 * 20 + (at % SIZE[0] + 6 - shift) / 3]; 3];
    Frame::from_rgb8(SIZE[0], SIZE[1], &(0..SIZE[0] * SIZE[1]).flat_map(pixel).collect::<Vec<_>>()).unwrap()
}

#[test]
fn a_cut_is_flagged_and_each_shot_keeps_one_exposure() {
    let scratch = shot(&[(0.0, 64.0), (1.0, 48.0), (2.0, 32.0), (3.0, 24.0)]);
    [(1005, 0), (1006, 2)]
        .iter()
        .for_each(|&(number, shift)| plate(&scratch, number, &blocks(shift), 1.0 / 256.0));
    let flagged = |line: &str| {
        let ran = scratch.run(line);
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(
            said.lines().count() == 1 && said.contains("scene cut") && said.contains("shot.1005"),
            "{said}"
        );
        serde_json::from_slice::<Value>(&ran.stdout).unwrap()
    };
    let cuts = json!([{ "frame": 1005, "from": "shot.1004", "to": "shot.1005" }]);
    assert_eq!(flagged("flow in -o out --json")["cuts"], cuts);
    assert_eq!(scratch.motion("out/shot.1005.flo"), [2, 0]);
    let record = String::from_utf8(scratch.read("out/.anywarp-record")).unwrap();
    let exposure =
        |line| serde_json::from_str::<Value>(line).unwrap()["notes"]["exposure"]["stops"].as_i64().unwrap();
    let stops: Vec<_> = record.lines().map(exposure).collect();
    assert!(stops[..3] == [stops[0]; 3] && stops[0] < -4 && stops[4] > 6, "{stops:?}");

    // A resume knows both from the record.
    let whole = scratch.read("out/shot.1003.flo");
    fs::remove_file(scratch.path("out/shot.1003.flo")).unwrap();
    let resumed = flagged("flow in -o out --json --resume");
    assert_eq!((counts(&resumed), &resumed["cuts"]), ([1, 4, 0], &cuts));
    assert!(scratch.read("out/shot.1003.flo") == whole);

    assert_eq!(flagged("flow in/shot.1004.exr in/shot.1005.exr -o a.flo --json")["cut"], true);
    assert_eq!(scratch.json("flow in/shot.1005.exr in/shot.1006.exr -o a.flo")["cut"], false);
}
