//! `anywarp flow` on a folder of frames.
#![cfg(feature = "cli")]

mod support;

use std::fs;

use anywarp::Frame;
use support::scratch::{SIZE, Scratch, frame};

#[test]
fn frames_go_in_natural_order_and_strays_are_ignored() {
    let scratch = Scratch::new();
    for (name, shift) in [("f2.png", 0.0), ("F9.PNG", 1.0), ("f10.kitti.png", 3.0), ("f11.png", 6.0)] {
        frame(SIZE, shift).save(scratch.place(&format!("in/{name}"))).unwrap();
    }
    for stray in ["._f2.png", ".DS_Store", "notes.txt", "f3.png/inner.png"] {
        scratch.write(&format!("in/{stray}"), "stray");
    }
    let report = scratch.json("flow in -o new/out");
    assert_eq!((&report["pairs"], &report["skipped"], &report["width"]), (&3.into(), &0.into(), &64.into()));
    assert_eq!(scratch.list("new/out"), ["F9.flo", "f10.kitti.flo", "f2.flo"]);
    let motions = ["f2", "F9", "f10.kitti"].map(|stem| scratch.motion(&format!("new/out/{stem}.flo")));
    assert_eq!(motions, [[1, 0], [2, 0], [3, 0]]);

    // A stem that looks like an ending does not choose the format.
    scratch.json("flow in -o more --format png,NPY --format kitti");
    scratch.json("flow in/f10.kitti.png in/f11.png -o one.png -o one.flo");
    assert_eq!(scratch.list("more").len(), 9);
    assert!(scratch.read("more/f10.kitti.png") == scratch.read("one.png"));
    assert!(scratch.read("new/out/f10.kitti.flo") == scratch.read("one.flo"));
}

#[test]
fn backward_results_are_named_after_the_frame_they_start_from() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 2.0, 5.0]);
    scratch.json("flow in -o out --backward --occlusion out --confidence sure");
    assert_eq!(scratch.list("out"), [".anywarp-backward", "1.flo", "1.png", "2.flo", "2.png"]);
    assert_eq!(scratch.motion("out/2.flo"), [-3, 0]);
    scratch.json("flow in/2.png in/1.png --occlusion o.png --confidence c.png");
    assert!(
        scratch.read("out/2.png") == scratch.read("o.png")
            && scratch.read("sure/2.png") == scratch.read("c.png")
    );
}

#[test]
fn a_resume_never_mixes_the_directions() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 1.0, 2.0, 3.0]);
    scratch.json("flow in -o out --backward");
    // As an interrupted run leaves it.
    fs::remove_file(scratch.path("out/3.flo")).unwrap();
    scratch.assert_refused(&[("flow in -o out --resume", 1, &["with --backward"])]);
    assert_eq!(scratch.json("flow in -o out --resume --backward")["pairs"], 1);
    scratch.json("flow in -o out");
    assert_eq!(scratch.json("flow in -o out --resume")["skipped"], 3);
    scratch.json("flow in -o out --backward");
    scratch.assert_refused(&[
        ("flow in -o out --resume", 1, &["with --backward"]),
        ("flow in -o out --resume --backward", 1, &["without --backward"]),
    ]);
}

#[test]
fn a_bad_frame_is_named_and_a_resume_does_only_the_rest() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    let good = scratch.read("in/3.png");
    frame([8, 8], 0.0).save(scratch.path("small.png")).unwrap();
    for (bad, cause) in [(&good[..200], "truncated"), (&scratch.read("small.png"), "8x8")] {
        scratch.write("in/3.png", bad);
        let ran = scratch.run("flow in -o out --format flo,png");
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(ran.status.code() == Some(1) && said.contains("3.png") && said.contains(cause), "{said}");
        assert_eq!(scratch.list("out"), ["0.flo", "0.png", "1.flo", "1.png"]);
    }
    scratch.write("in/3.png", good);
    let modified = || fs::metadata(scratch.path("out/1.flo")).unwrap().modified().unwrap();
    let (before, resume) = (modified(), "flow in -o out --format flo,png --resume");
    let report = scratch.json(resume);
    assert_eq!((&report["pairs"], &report["skipped"], modified()), (&3.into(), &2.into(), before));
    assert_eq!(scratch.json(resume)["pairs"], 0);

    let whole = scratch.tree("out");
    fs::remove_file(scratch.path("out/0.png")).unwrap();
    for cut in ["out/2.flo", "out/4.png"] {
        scratch.write(cut, &scratch.read(cut)[..100]);
    }
    scratch.write("out/.anywarp-killed.part", "half");
    assert!(scratch.run(resume).stdout.starts_with(b"3 pairs of 64x48"));
    assert!(scratch.tree("out") == whole);
}

#[test]
fn a_refusal_names_its_cause_and_harms_no_file() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 1.0, 2.0]);
    scratch.frames("wide", [80, 48], &[0.0, 1.0, 2.0]);
    scratch.frames("one", SIZE, &[0.0]);
    scratch.frames("twins", SIZE, &[0.0, 1.0]);
    scratch.write("twins/1.jpg", scratch.read("in/2.png"));
    scratch.write("file", "text");
    scratch.json("flow in -o out --format flo,png");
    scratch.assert_refused(&[
        ("flow one -o new", 1, &["one", "at least 2"]),
        ("flow . -o new", 1, &["sub-folders"]),
        ("flow absent -o new", 1, &["absent", "no such file"]),
        ("flow twins -o new", 1, &["1.jpg", "1.png", "same name"]),
        ("flow in -o new -o in/ --format png", 1, &["input folder"]),
        ("flow in -o new --occlusion ./in", 1, &["input folder"]),
        ("flow in --occlusion new --confidence new/../new", 1, &["twice"]),
        ("flow in -o new.flo", 1, &["new.flo", "name a folder"]),
        ("flow in -o file", 1, &["file", "name a folder"]),
        ("flow in -o new/er --max-memory 1K", 1, &["--max-memory"]),
        ("flow in -o new.mp4 --resume", 1, &["new.mp4", "--resume"]),
        ("flow in -o new.mp4 --format npy", 1, &["--format"]),
        ("flow wide -o out --resume", 1, &["0.flo", "64x48", "80x48"]),
        ("flow wide -o out --resume --format png", 1, &["0.png", "64x48", "80x48"]),
        ("flow in -o out --resume --backward", 1, &["without --backward"]),
        ("flow in -o new --format jpg", 2, &["jpg", "pfm"]),
        ("flow in -o new --max-flow 0", 2, &["above 0"]),
        ("flow in/0.png -o new.flo", 2, &["<B>"]),
        ("flow in/0.png in/1.png -o new.flo --resume", 2, &["--resume"]),
    ]);
}

#[test]
fn max_flow_fixes_the_colours() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 1.0, 3.0, 9.0]);
    scratch.json("flow in -o out --format png --max-flow 4");
    // Rightward motion is red: paler below the scale, and dimmed beyond it.
    for (name, expected) in [("0", [255, 191]), ("1", [255, 127]), ("2", [191, 0])] {
        let picture = Frame::open(scratch.path(&format!("out/{name}.png"))).unwrap().to_rgb8();
        let centre = &picture[3 * (24 * 64 + 32)..][..2];
        assert!(
            centre.iter().zip(expected).all(|(found, expected)| found.abs_diff(expected) < 16),
            "{centre:?}"
        );
    }
}

#[test]
#[cfg(unix)]
fn frames_that_are_links_into_the_output_folder_are_spared() {
    let scratch = Scratch::new();
    scratch.frames("real", SIZE, &[0.0, 1.0, 2.0]);
    scratch.frames("in", SIZE, &[0.0]);
    for name in ["1.png", "2.png"] {
        std::os::unix::fs::symlink(format!("../real/{name}"), scratch.path("in").join(name)).unwrap();
    }
    scratch.assert_refused(&[("flow in -o real --format png", 1, &["real/1.png", "also the input"])]);
}

#[test]
#[cfg(unix)]
fn a_signal_leaves_only_whole_files() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0]);
    (1..600)
        .for_each(|n| fs::hard_link(scratch.path("in/0.png"), scratch.path(&format!("in/{n}.png"))).unwrap());
    for (signal, out) in [(2, "interrupted"), (9, "killed")] {
        scratch.interrupt(&format!("flow in -o {out}"), out, signal);
        for (name, bytes) in scratch.tree(out) {
            let unavoidable = signal == 9 && !cfg!(target_os = "linux") && name.ends_with(".part");
            assert!(unavoidable || (name.ends_with(".flo") && bytes.len() == 12 + 8 * 64 * 48), "{name}");
        }
    }
}
