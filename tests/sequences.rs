//! `anywarp flow` on a folder of frames.
#![cfg(feature = "cli")]

#[path = "sequences/footage.rs"]
mod footage;
mod support;

use std::fs;

use anywarp::Frame;
use anywarp::internals::frames_in;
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
    assert_eq!(scratch.list("new/out"), [".anywarp-record", "F9.flo", "f10.kitti.flo", "f2.flo"]);
    let motions = ["f2", "F9", "f10.kitti"].map(|stem| scratch.motion(&format!("new/out/{stem}.flo")));
    assert_eq!(motions, [[1, 0], [2, 0], [3, 0]]);

    // A stem that looks like an ending does not choose the format.
    scratch.json("flow in -o more --format png,NPY --format kitti");
    scratch.json("flow in/f10.kitti.png in/f11.png -o one.png -o one.flo");
    assert_eq!(scratch.list("more").len(), 1 + 9);
    assert!(scratch.read("more/f10.kitti.png") == scratch.read("one.png"));
    assert!(scratch.read("new/out/f10.kitti.flo") == scratch.read("one.flo"));
}

#[test]
fn times_and_counts_are_told_apart_or_the_order_is_called_ambiguous() {
    let ordered = [
        "0.0 0.25 0.5 0.75 1.0",
        "0 0.25 0.5 0.75 1 1.25",
        "0.25 0.5 0.75",
        "0.1 0.15 0.2 0.3",
        "0,25 0,5 0,75 1",
        "9.5 9.75 10.0 10.25",
        "0.05 0.1 0.7 2.25",
        "0.10 0.20 0.90 1.00",
        "t=0.125s t=0.25s t=0.375s t=0.5s",
        "t0_left t0.25_left t0.5_left t0.75_left",
        "cam1.0 cam1.0.25 cam1.0.5 cam1.0.75 cam1.1",
        "0.0 2.5e-05 5e-05 7.5e-05 0.0001",
        "5.000000e-01 1.000000e+00 9.500000e+00 1.000000E+01",
        "1305031102.175304 1305031102.211214 1305031103.011215",
        "1305031102.175304 1305031102.21121 1305031102.243211 1305031102.2753",
        "1305031102.95 1305031102.983 1305031103.016 1305031103.05",
        "-1.0 -0.5 -0.25 0.0 0.25 0.5",
        "-1.5 -1.25 -0.5",
        "-10 -2 -1 0 1 +2",
        "t-2 t-1 t0 t1",
        "t_-0.5 t_-0.25",
        "frame--2 frame--1 frame-0 frame-1 frame-2",
        // Counts, and dashes that are no signs.
        "frame.2 frame.10",
        "shot1.2 shot1.10",
        "shot1.1 shot1.2 shot1.10 shot1.11 shot2.1",
        "shot1.9 shot1.11 shot1.12",
        "shot1.5 shot1.10 shot1.15",
        "1.08 1.99 1.100 1.101",
        "v1.2 v1.2.9 v1.2.10 v1.3",
        "2024.1.5 2024.1.12 2024.1.19",
        "1305031102.75304000 1305031102.175304000 1305031103.5000",
        "frame-1 frame-2 frame-10",
        "frame-0.25 frame-0.5 frame-0.75",
        "img_-000 img_-001 img_-002",
        "dQw4w9WgXc_-001 dQw4w9WgXc_-002 dQw4w9WgXc_-010",
        "clip--1 clip--2 clip--10",
        "-1 -2 -3",
        "2024-01-09 2024-01-10 2024-02-01",
        "0 2 010 99999999999999999999999 a a1 a1_2 a1_10 a02 a10 b1 é2 É10",
        // What cannot be told does not matter.
        "1_0.5 2_0.25",
        "1_-5 2_-3",
    ];
    let ambiguous = ["0.25 0.5", "0.125 0.25 0.9", "1 01 2", "0.05 0.5 0.50 0.55 0.6"];
    let rows =
        ordered.map(|names| (names, Some(names))).into_iter().chain(ambiguous.map(|names| (names, None)));
    let wrong = rows.filter_map(|(names, expected)| {
        let scratch = Scratch::new();
        names.split(' ').for_each(|name| scratch.write(&format!("{name}.png"), ""));
        let found = frames_in(&scratch.path(".")).map(|frames| {
            frames
                .iter()
                .map(|frame| frame.file_stem().unwrap().to_str().unwrap())
                .collect::<Vec<_>>()
                .join(" ")
        });
        let is_right = match &found {
            Ok(found) => expected == Some(found),
            Err(error) => expected.is_none() && error.to_string().contains("ambiguous"),
        };
        (!is_right).then(|| format!("{names}: {found:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_tight_budget_holds_the_pairs_in_flight_too() {
    let scratch = Scratch::new();
    scratch.frames("in", [512, 384], &[0.0, 1.0, 2.0]);
    let needed = |line: &str, mib: u64| {
        let ran = scratch.run(&format!("{line} --scale 0.25 --max-memory {mib}M"));
        let said = String::from_utf8(ran.stderr).unwrap();
        let number =
            || said.split_once("this needs ").expect(&said).1.split(' ').next().unwrap().parse::<u64>();
        (!ran.status.success()).then(|| number().unwrap())
    };
    let pair = needed("flow in/0.png in/1.png -o one.flo", 1).unwrap();
    let sequence = needed("flow in -o out", pair).expect("a sequence holds more than one pair");
    assert!(scratch.list("out").is_empty());
    assert_eq!(needed("flow in -o out", sequence), None);
    assert_eq!(scratch.motion("out/1.flo"), [1, 0]);
}

#[test]
fn backward_results_are_named_after_the_frame_they_start_from() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 2.0, 5.0]);
    scratch.json("flow in -o out --backward --occlusion out --confidence sure");
    assert_eq!(scratch.list("out"), [".anywarp-record", "1.flo", "1.png", "2.flo", "2.png"]);
    assert_eq!(scratch.motion("out/2.flo"), [-3, 0]);
    scratch.json("flow in/2.png in/1.png --occlusion o.png --confidence c.png");
    assert!(
        scratch.read("out/2.png") == scratch.read("o.png")
            && scratch.read("sure/2.png") == scratch.read("c.png")
    );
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
        assert_eq!(scratch.list("out"), [".anywarp-record", "0.flo", "0.png", "1.flo", "1.png"]);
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
    for name in ["endings/a", "endings/a.kitti", "endings/b", "times/0.25", "times/0.5"] {
        scratch.write(&format!("{name}.png"), scratch.read("in/0.png"));
    }
    fs::create_dir(scratch.path("empty")).unwrap();
    support::weights::write(&scratch.place("nets/1.npy"), &support::weights::entries("RAFT small"));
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
        ("flow wide -o out --resume", 1, &["1.flo", "64x48", "80x48"]),
        ("flow wide -o out --resume --format png", 1, &["1.png", "64x48", "80x48"]),
        ("flow endings -o new --format png,kitti", 1, &["a.kitti.png", "twice"]),
        ("flow times -o new", 1, &["0.25.png", "0.5.png", "ambiguous"]),
        ("flow in -o empty/new/../../empty --max-memory 1K", 1, &["--max-memory"]),
        ("flow in -o nets --format npy --weights nets/1.npy", 1, &["1.npy", "also the input"]),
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
fn no_link_leads_an_output_to_a_frame_or_to_another_output() {
    let scratch = Scratch::new();
    scratch.frames("real", SIZE, &[0.0, 1.0, 2.0]);
    scratch.frames("in", SIZE, &[0.0]);
    for name in ["1.png", "2.png"] {
        std::os::unix::fs::symlink(format!("../real/{name}"), scratch.path("in").join(name)).unwrap();
    }
    for (target, link) in
        [("real/2.png", "clip.mp4"), ("0.flo", "twice/1.flo"), ("../in/0.png", "noted/.anywarp-record")]
    {
        std::os::unix::fs::symlink(target, scratch.place(link)).unwrap();
    }
    fs::hard_link(scratch.path("in/0.png"), scratch.place("hard/1.png")).unwrap();
    scratch.assert_refused(&[
        ("flow in -o real --format png", 1, &["real/1.png", "also the input"]),
        ("flow in --occlusion hard", 1, &["hard/1.png", "also the input"]),
        ("flow in -o clip.mp4", 1, &["clip.mp4", "also the input"]),
        ("flow in -o noted", 1, &[".anywarp-record", "also the input"]),
        ("flow in -o twice", 1, &["1.flo", "twice"]),
    ]);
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
            let unavoidable = signal == 9 && name.ends_with(".part");
            let is_whole = name.ends_with(".flo") && bytes.len() == 12 + 8 * 64 * 48;
            assert!(unavoidable || is_whole || name.ends_with(".anywarp-record"), "{name}");
        }
        // Each of them has its entry.
        let record = String::from_utf8(scratch.read(&format!("{out}/.anywarp-record"))).unwrap();
        assert!(
            scratch
                .list(out)
                .iter()
                .all(|name| name.starts_with('.') || record.contains(&format!("{name:?}")))
        );
    }
}
