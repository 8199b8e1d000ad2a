//! `anywarp run` through folders and videos.

use std::fs;
use std::process::Command;

use anywarp::{FlowField, Frame};
use serde_json::{Value, json};

use crate::conversions::{read_json, write_grey, write_model};
use crate::forge::*;
use crate::support::scratch::Scratch;

/// `in/N.png` is all of level `10 * N`. `same.onnx` gives a picture back.
fn clip(frames: u8) -> Scratch {
    let scratch = Scratch::new();
    (0..frames).for_each(|n| write_grey(&scratch, &format!("in/{n}.png"), 10, &[10 * n; 80]));
    write_model(&scratch, "same", &[("x", FLOAT, "1 3 h w")], &["y = Identity x"]);
    scratch
}

fn lines(scratch: &Scratch, name: &str) -> Vec<Value> {
    let text = String::from_utf8(scratch.read(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// For each result, the frames whose levels it holds, as in `012 123`.
fn windows(scratch: &Scratch, flags: &str, repeats: usize) -> String {
    scratch.json(&format!("run m.onnx --range 25.5 -o y.jsonl {flags}"));
    let digits = |line: &Value| {
        let levels = line["outputs"]["y"]["values"][0].as_array().unwrap().iter();
        levels.step_by(repeats).map(|level| level.as_f64().unwrap().round().to_string()).collect::<String>()
    };
    lines(scratch, "y.jsonl").iter().map(digits).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_window_slides_over_the_frames() {
    let rows = [
        // (frames, shape, axes of a frame, channels left of each, flags, windows)
        (6, "1 5 3 8 10", "2,3,4", 1, "", "21012 10123 01234 12345 23454 34543"),
        (4, "1 5 3 h w", "2,3,4", 1, " --ends repeat", "00012 00123 01233 12333"),
        (2, "1 5 3 h w", "2,3,4", 1, "", "01010 10101"),
        (1, "1 3 3 h w", "2,3,4", 1, "", "000"),
        (5, "1 t 3 h w", "2,3,4", 1, " --window 4", "1012 0123 1234 2343 3432"),
        (3, "1 3 2 h w", "1,3,4", 1, "", "01 12"),
        (3, "1 6 h w", "2,3", 3, "", "01 12"),
        (3, "1 8 10 6", "1,2", 3, "", "01 12"),
        (3, "1 9 h w", "2,3", 3, "", "101 012 121"),
        (3, "1 2 h w", "2,3", 1, " --window 2", "01 12"),
        (3, "n 3 h w", "2,3", 3, "", "0 1 2"),
    ];
    for (frames, shape, axes, repeats, flags, want) in rows {
        let scratch = clip(frames);
        write_model(
            &scratch,
            "m",
            &[("x", FLOAT, shape)],
            &[&format!("y = ReduceMean x axes={axes} keepdims=0")],
        );
        assert_eq!(windows(&scratch, &format!("-i in{flags}"), repeats), want, "{shape}{flags}");
    }
}

#[test]
fn two_inputs_get_neighbours_or_two_sequences_in_step() {
    let scratch = clip(3);
    (0..3).for_each(|n| write_grey(&scratch, &format!("right/{n}.png"), 10, &[10 * (7 + n); 80]));
    let inputs = [("a", FLOAT, "1 1 h w"), ("t", FLOAT, ""), ("b", FLOAT, "1 1 h w")];
    let nodes =
        ["both = Concat a b axis=1", "means = ReduceMean both axes=2,3 keepdims=0", "y = Mul means t"];
    write_model(&scratch, "m", &inputs, &nodes);
    for (flags, want) in [
        ("-i in -i t=1", "01 12"),
        ("-i 2 -i in", "02 24"),
        ("-i b=in/ -i a=in -i t=2", "02 24"),
        ("-i b=right -i a=in -i t=1", "07 18 29"),
        ("-i in -i right -i t=1", "07 18 29"),
        ("-i a=right/0.png -i b=in -i t=1", "70 71 72"),
    ] {
        assert_eq!(windows(&scratch, flags, 1), want, "{flags}");
    }
    fs::remove_file(scratch.path("right/2.png")).unwrap();
    scratch.assert_refused(&[(
        "run m.onnx -i a=in -i b=right -i t=1 -o out",
        1,
        &["in has 3 frames, but right has 2"],
    )]);
}

#[test]
fn a_folder_gets_the_files_that_suit_the_results() {
    let scratch = clip(3);
    let names = |folder| scratch.list(folder)[1..].join(" ");
    let level = |name| Frame::open(scratch.path(name)).unwrap().to_rgb8()[0];
    write_grey(&scratch, "in/01.png", 3, &[99; 6]);
    assert_eq!(scratch.json("run same.onnx -i in -o pictures --verify --profile")["frames"], 4);
    assert_eq!((names("pictures"), level("pictures/01.png")), ("0.png 01.png 1.png 2.png".into(), 99));
    fs::remove_file(scratch.path("in/01.png")).unwrap();

    // Of a picture for each frame of the window, the middle one is written.
    for (shape, window) in [("1 3 3 h w", 3), ("1 3 5 h w", 5), ("1 3 t h w", 3)] {
        write_model(&scratch, "m", &[("x", FLOAT, shape)], &["y = Identity x"]);
        scratch.json(&format!("run m.onnx -i in -o middle --window {window}"));
        assert_eq!(["middle/0.png", "middle/1.png", "middle/2.png"].map(level), [0, 10, 20], "{shape}");
        fs::remove_dir_all(scratch.path("middle")).unwrap();
    }

    // Three scores are no picture.
    write_model(&scratch, "m", &[("x", FLOAT, "1 3 h w")], &["y = GlobalAveragePool x"]);
    scratch.json("run m.onnx -i in -o scores");
    assert_eq!(names("scores"), "0.npy 1.npy 2.npy");

    write_model(&scratch, "m", &[("x", FLOAT, "1 2 h w")], &["y = Identity x"]);
    scratch.json("run m.onnx -i in -o flow --window 2 --range 255");
    assert_eq!((names("flow"), scratch.motion("flow/1.flo")), ("0.flo 1.flo".into(), [10, 20]));

    let parts = [
        input("x", FLOAT, "1 3 h w"),
        node("a/b = Neg x"),
        node("top = ReduceMax x keepdims=0"),
        output("a/b"),
        output("top"),
    ];
    scratch.write("m.onnx", model_of_opset(11, &parts));
    scratch.json("run m.onnx -i in -o arrays");
    assert!(names("arrays").starts_with("0.a_b.npy 0.top.npy 1.a_b.npy"));
    scratch.json("run m.onnx -i in -o in --format json,safetensors --output top --range 255");
    let top = json!({ "top": { "type": "float32", "shape": [], "values": 20.0 } });
    assert_eq!(read_json(&scratch, "in/2.json"), json!({ "name": "2", "outputs": top }));
    scratch.json("run m.onnx -i in -o all.json --output top --range 255");
    assert_eq!(read_json(&scratch, "all.json")[2], json!({ "frame": 2, "name": "2", "outputs": top }));
}

#[test]
fn results_may_change_in_size_or_be_empty() {
    let scratch = clip(0);
    for (n, levels) in [[0, 0, 0], [9, 0, 9], [0, 0, 0], [0, 9, 0]].iter().enumerate() {
        write_grey(&scratch, &format!("in/{n} é,'=.png"), 3, levels);
    }
    write_model(&scratch, "m", &[("x", FLOAT, "1 1 h w")], &["y = NonZero x"]);
    scratch.json("run m.onnx -i in -o y.jsonl");
    let found = lines(&scratch, "y.jsonl");
    let columns: Vec<_> = found.iter().map(|line| &line["outputs"]["y"]["values"][3]).collect();
    assert_eq!((json!(columns), &found[1]["name"]), (json!([[], [0, 2], [], [1]]), &json!("1 é,'=")));
    assert_eq!(scratch.json("run m.onnx -i in -o out --format npy,safetensors,json")["frames"], 4);
    assert_eq!(scratch.json("run m.onnx -i in -o out --resume")["skipped"], 4);
}

#[test]
fn a_resume_computes_what_is_missing_and_refuses_another_job() {
    let scratch = clip(6);
    let inputs = [("x", FLOAT, "1 3 3 4 4"), ("t", FLOAT, "")];
    write_model(&scratch, "m", &inputs, &["mean = ReduceMean x axes=1 keepdims=0", "y = Mul mean t"]);
    write_model(&scratch, "other", &inputs, &["mean = ReduceMax x keepdims=0", "y = Mul mean t"]);
    let line = "run m.onnx -i in -i t=1 --fit -o out --resume";
    let computed = |line: &str| scratch.json(line)["frames"].take();
    assert_eq!(computed(line), 6);
    let whole = scratch.tree("out");
    fs::remove_file(scratch.path("out/0.png")).unwrap();
    fs::remove_file(scratch.path("out/4.png")).unwrap();
    scratch.write("moved/copy.onnx", scratch.read("m.onnx"));
    let report = scratch.json(&line.replace("m.onnx", "moved/copy.onnx").replace("t=1", "t=1.0"));
    assert_eq!([&report["frames"], &report["skipped"], &report["window"]], [2, 4, 3]);
    assert_eq!(scratch.tree("out")[1..], whole[1..]);

    // Three windows have this frame.
    write_grey(&scratch, "in/2.png", 10, &[200; 80]);
    assert_eq!(computed(line), 3);
    scratch.assert_refused(&[
        (&line.replace("m.onnx", "other.onnx"), 1, &["with the model of checksum", "leave out --resume"]),
        (&line.replace("t=1", "t=0.5"), 1, &["with -i t=1, but this run is with -i t=0.5"]),
        (&line.replace("--fit", "--fit pad"), 1, &["with --fit resize, but this run is with --fit pad"]),
        (&format!("{line} --mean 0.5 --bgr"), 1, &["without --bgr and with --mean 0,0,0"]),
        (&format!("{line} --ends repeat"), 1, &["with --ends reflect"]),
        (&format!("{line} --bits 16"), 1, &["without --bits"]),
        (&format!("{line} --precision f16 --format npy"), 1, &["with --precision f32"]),
        ("flow in -o out --format png --resume", 1, &["of `anywarp run`"]),
        (&line.replace("-o out", "-o y.jsonl"), 1, &["cannot be resumed", "--format json"]),
        (&line.replace("-o out", "-o y.mp4"), 1, &["cannot be resumed"]),
    ]);
}

#[test]
fn mistakes_in_a_sequence_are_named_and_change_no_file() {
    let scratch = clip(3);
    for (name, shape) in
        [("open", "1 t 3 h w"), ("pair", "1 6 h w"), ("batch", "4 3 h w"), ("fixed", "1 3 4 4")]
    {
        write_model(&scratch, name, &[("x", FLOAT, shape)], &["y = Identity x"]);
    }
    write_grey(&scratch, "one/0.png", 2, &[0; 4]);
    write_grey(&scratch, "mixed/0.png", 2, &[0; 4]);
    write_grey(&scratch, "mixed/1.png", 4, &[0; 4]);
    scratch.write("none/notes.txt", "");
    scratch.write("linked/.keep", "");
    fs::hard_link(scratch.path("in/1.png"), scratch.path("linked/2.png")).unwrap();
    scratch.write("arrays/1.npy", scratch.read("same.onnx"));
    scratch.assert_refused(&[
        ("run same.onnx -i in -o in", 1, &["input folder"]),
        ("run same.onnx -i in -o linked", 1, &["2.png", "also the input"]),
        ("run arrays/1.npy -i in -o arrays --format npy", 1, &["also the input"]),
        ("run same.onnx -i in -o out.png", 1, &["names one file"]),
        ("run same.onnx -i in -o out.csv", 1, &["names one file", ".jsonl"]),
        ("run same.onnx -i in -o out.safetensors", 1, &["names one file"]),
        ("run same.onnx -i in -o out --format flo", 1, &["0.png", "2 channels"]),
        ("run same.onnx -i in -o out.mp4 --bits 16", 1, &["8 bits"]),
        ("run same.onnx -i none -o out", 1, &["the folder has 0"]),
        ("run same.onnx -i absent -o out --resume", 1, &["absent: no such file"]),
        ("run same.onnx -i z=in -o out", 1, &["no input \"z\""]),
        ("run fixed.onnx -i in -o new/out", 1, &["0.png", "--fit"]),
        ("run open.onnx -i in -o out", 1, &["--window 5"]),
        ("run batch.onnx -i in -o out", 1, &["--window 4", "batch of 1"]),
        ("run pair.onnx -i in -o out --window 3", 1, &["--window is 3, but the model takes 2"]),
        ("run pair.onnx -i one -o out", 1, &["at least 2 frames, but this has 1"]),
        ("run pair.onnx -i mixed -o out", 1, &["2x2 and 4x1"]),
        ("run pair.onnx -i in/0.png -o out", 1, &["pictures that it takes is 2"]),
    ]);

    // A damaged frame keeps a folder's results before it, and no file of all frames.
    scratch.write("in/2.png", &scratch.read("in/2.png")[..40]);
    scratch.assert_refused(&[("run same.onnx -i in -o y.jsonl", 1, &["2.png"])]);
    assert!(!scratch.run("run same.onnx -i in -o out").status.success());
    assert_eq!(scratch.list("out"), [".anywarp-record", "0.png", "1.png"]);
}

#[test]
fn videos_are_read_and_written() {
    let scratch = clip(5);
    let ffmpeg =
        |line: &str| Command::new("ffmpeg").current_dir(scratch.path(".")).args(line.split(' ')).output();
    if ffmpeg("-framerate 12 -i in/%d.png -c:v png in.mkv").is_err() {
        assert!(std::env::var_os("ANYWARP_EXPECT").is_none(), "ffmpeg is missing");
        return crate::support::say("NOT TESTED: `anywarp run` on video, which needs ffmpeg");
    }
    write_model(&scratch, "m", &[("x", FLOAT, "1 3 3 16 16")], &["y = ReduceMax x axes=1 keepdims=0"]);
    assert_eq!(scratch.json("run m.onnx -i in.mkv --fit pad -o out.mp4")["frames"], 5);
    let said = String::from_utf8(ffmpeg("-i out.mp4").unwrap().stderr).unwrap();
    assert!(said.contains("10x8") && said.contains("12 fps"), "{said}");
    scratch.json("run same.onnx -i out.mp4 -o back");
    for (n, want) in [10, 20, 30, 40, 40].into_iter().enumerate() {
        let pixels = Frame::open(scratch.path(&format!("back/00000{n}.png"))).unwrap().to_rgb8();
        assert!(pixels.iter().all(|level| level.abs_diff(want) <= 3), "{n}: {pixels:?}");
    }
    fs::remove_file(scratch.path("back/000003.png")).unwrap();
    assert_eq!(scratch.json("run same.onnx -i out.mp4 -o back --resume")["skipped"], 4);

    // Sound is kept, also in a container that needs another codec for it, unless the speed changes.
    assert!(
        ffmpeg("-i in.mkv -f lavfi -i sine=d=0.4 -c:v copy -c:a pcm_s16le loud.mkv")
            .unwrap()
            .status
            .success()
    );
    for (out, flags, sound) in
        [("a.mkv", "", Some("pcm")), ("a.mp4", "", Some("")), ("a.mkv", " --fps 6", None)]
    {
        scratch.json(&format!("run same.onnx -i loud.mkv -o {out}{flags}"));
        let said = String::from_utf8(ffmpeg(&format!("-i {out}")).unwrap().stderr).unwrap();
        assert_eq!(said.contains(&format!("Audio: {}", sound.unwrap_or(""))), sound.is_some(), "{said}");
    }

    // The last pair moves by (30, 40).
    write_model(
        &scratch,
        "pair",
        &[("a", FLOAT, "1 1 h w"), ("b", FLOAT, "1 1 h w")],
        &["y = Concat a b axis=1"],
    );
    let scale = scratch.json("run pair.onnx -i in.mkv --range 255 -o flow.mkv")["max_flow"].as_f64().unwrap();
    assert!((50.0..=50.1).contains(&scale), "{scale}");
    scratch.json("run pair.onnx -i in.mkv --range 255 -o flow --flow --format npy");
    assert_eq!(
        FlowField::open(scratch.path("flow/000003.npy")).unwrap().get(0, 0).unwrap().map(f32::round),
        [30.0, 40.0]
    );

    write_grey(&scratch, "in/5.png", 2, &[0; 4]);
    scratch.assert_refused(&[
        ("run same.onnx -i pair.onnx -o out", 1, &["an input is a picture"]),
        ("run same.onnx -i in.mkv -o in.mkv", 1, &["also the input"]),
        ("run same.onnx -i in -o new.mp4", 1, &["5.png", "2x2", "10x8"]),
        (
            "run pair.onnx -i a=in.mkv -i b=in --fit --size 4x4 -o y.jsonl",
            1,
            &["in.mkv has 5 frames, but in has more"],
        ),
    ]);
}
