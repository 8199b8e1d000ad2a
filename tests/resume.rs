//! `anywarp flow --resume`, and the record that it goes by.
#![cfg(feature = "cli")]

mod support;

use std::fs;

use support::scratch::{SIZE, Scratch, frame};
use support::weights::{entries, write};

const RECORD: &str = "out/.anywarp-record";

/// Frames in `in`, whose pairs move by 1, 2 and 3 pixels.
fn folder() -> Scratch {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 1.0, 3.0, 6.0]);
    scratch
}

/// The pairs computed, the pairs skipped and the older results; and the warnings.
fn counts(scratch: &Scratch, line: &str) -> ([u64; 3], String) {
    let ran = scratch.run(&format!("{line} --json"));
    assert!(ran.status.success(), "{line}: {ran:?}");
    let report: serde_json::Value = serde_json::from_slice(&ran.stdout).unwrap();
    let counts = ["pairs", "skipped", "older"].map(|name| report[name].as_u64().unwrap());
    (counts, String::from_utf8(ran.stderr).unwrap())
}

/// Resumes, which must compute so many pairs and give what a fresh run does.
#[track_caller]
fn assert_resumes(scratch: &Scratch, flags: &str, pairs: u64) {
    assert_eq!(counts(scratch, &format!("flow in -o out --resume{flags}")).0[0], pairs);
    scratch.json(&format!("flow in -o fresh{flags}"));
    for name in scratch.list("fresh").iter().filter(|name| !name.starts_with('.')) {
        assert!(scratch.read(&format!("out/{name}")) == scratch.read(&format!("fresh/{name}")), "{name}");
    }
    fs::remove_dir_all(scratch.path("fresh")).unwrap();
}

#[test]
fn other_settings_are_refused_by_name() {
    let scratch = folder();
    scratch.frames("wide", [80, 48], &[0.0, 1.0]);
    scratch.json("flow in -o out --format flo,png --scale 0.3333333333333333 --max-flow 4 --occlusion mask");
    let same = "--resume --scale 0.3333333333333333";
    scratch.assert_refused(&[
        ("flow in -o out --resume", 1, &["2.flo", "with --scale 0.3333333333333333, but", "--scale 1"]),
        (&format!("flow in -o out {same} --backward"), 1, &["without --backward, but"]),
        (&format!("flow in -o out {same} --format png"), 1, &["with --max-flow 4, but"]),
        (&format!("flow in --occlusion out {same}"), 1, &["for flow (-o), but", "--occlusion"]),
        (&format!("flow in --confidence mask {same}"), 1, &["for --occlusion, but", "--confidence"]),
        (&format!("flow wide -o out {same}"), 1, &["64x48, but", "80x48"]),
    ]);
    // The colour scale is nothing to flow files and masks.
    assert_eq!(scratch.json(&format!("flow in -o out {same} --max-flow 9 --occlusion mask"))["skipped"], 3);
    // Results that are gone stand in no one's way.
    (0..3).for_each(|pair| fs::remove_file(scratch.path(&format!("mask/{pair}.png"))).unwrap());
    assert_eq!(scratch.json("flow in --confidence mask --resume")["pairs"], 3);
}

#[test]
fn a_model_is_known_by_its_content() {
    let scratch = Scratch::new();
    scratch.frames("in", SIZE, &[0.0, 1.0]);
    let mut tensors = entries("RAFT small");
    write(&scratch.path("best.pth"), &tensors);
    scratch.json("flow in -o out --weights best.pth");
    fs::rename(scratch.path("best.pth"), scratch.path("moved.pth")).unwrap();
    tensors.iter_mut().find(|tensor| tensor.scale > 0.0).unwrap().seed.push('!');
    write(&scratch.path("best.pth"), &tensors);
    assert_eq!(scratch.json("flow in -o out --resume --weights moved.pth --iterations 20")["skipped"], 1);
    scratch.assert_refused(&[
        ("flow in -o out --resume --weights best.pth", 1, &["--weights"]),
        ("flow in -o out --resume", 1, &["RAFT small", "built-in"]),
        ("flow in -o out --resume --weights moved.pth --iterations 2", 1, &["--iterations 2"]),
    ]);
}

#[test]
fn a_pair_whose_frames_have_changed_is_computed_again() {
    let scratch = Scratch::new();
    let put = |name: &str, shift| frame(SIZE, shift).save(scratch.place(&format!("in/{name}.png"))).unwrap();
    [("0", 0.0), ("2", 2.0), ("4", 4.0), ("6", 6.0), ("8", 8.0)]
        .into_iter()
        .for_each(|(name, shift)| put(name, shift));
    scratch.json("flow in -o out");
    put("4", 4.0);
    assert_resumes(&scratch, "", 0);
    put("4", 5.0);
    assert_resumes(&scratch, "", 2);
    put("1", 1.0);
    assert_resumes(&scratch, "", 2);
    fs::remove_file(scratch.path("in/6.png")).unwrap();
    assert_resumes(&scratch, "", 1);
    // The record keeps one entry for each file, however often that was written.
    assert_eq!(String::from_utf8(scratch.read(RECORD)).unwrap().lines().count(), 5);
}

#[test]
fn a_result_that_something_else_has_replaced_is_computed_again() {
    let scratch = folder();
    scratch.json("flow in -o out --format flo,png");
    scratch.json("flow in/3.png in/0.png -o out/0.flo -o out/2.png");
    assert_resumes(&scratch, " --format flo,png", 2);
    scratch.write("out/1.flo", scratch.read("out/2.flo"));
    assert_resumes(&scratch, " --format flo,png", 1);
}

#[test]
fn no_crash_makes_a_stale_file_count_as_done() {
    let scratch = folder();
    let state = || ["out/0.flo", "out/1.flo", "out/2.flo", RECORD].map(|name| scratch.read(name));
    scratch.json("flow in -o out --scale 0.5");
    let old = state();
    scratch.json("flow in -o out");
    let new = state();
    let lines: Vec<_> = new[3].split_inclusive(|&byte| byte == b'\n').collect();
    // A run without --resume was replacing the old results. Each row has the files that it wrote, and its entries.
    for (files, entries, left) in [
        (1, lines[..2].concat(), 2),
        (2, lines[..1].concat(), 2),
        (1, [lines[0], &lines[1][..90]].concat(), 2),
        (2, [lines[0], &[0; 64], b"\n", lines[1]].concat(), 1),
        (3, lines.concat(), 0),
    ] {
        (0..3)
            .for_each(|n| scratch.write(&format!("out/{n}.flo"), if n < files { &new[n] } else { &old[n] }));
        scratch.write(RECORD, [&old[3][..], &entries].concat());
        scratch.assert_refused(&[("flow in -o out --resume --scale 0.5", 1, &["--scale 1, but"])]);
        assert_eq!(counts(&scratch, "flow in -o out --resume").0, [left, 3 - left, 0]);
        assert!(state() == new, "{files} files");
    }
}

#[test]
fn older_results_are_reported_and_kept() {
    let scratch = folder();
    scratch.write("out/notes.txt", "no result");
    scratch.json("flow in -o out --format npy");
    // These are of the same flow, so the first ones are still right.
    scratch.json("flow in -o out --occlusion out");
    let (found, said) = counts(&scratch, "flow in -o out --backward");
    assert!(found == [3, 0, 7] && said.contains("out still holds 7 older results"), "{found:?} {said}");
    assert_eq!(counts(&scratch, "flow in -o out --backward --resume").0, [0, 3, 7]);
    scratch.assert_refused(&[("flow in -o out --resume", 1, &["with --backward, but"])]);

    scratch.json("flow in -o shorter");
    fs::remove_file(scratch.path("in/3.png")).unwrap();
    for flags in [" --resume", ""] {
        let (found, said) = counts(&scratch, &format!("flow in -o shorter{flags}"));
        assert!(found[2] == 1 && said.contains("older result") && said.contains("2.flo"), "{said}");
    }
    assert_eq!(scratch.motion("shorter/2.flo"), [3, 0]);

    // A run that fails leaves its results beside those that it did not reach.
    scratch.write("in/2.png", "no picture");
    let said = String::from_utf8(scratch.run("flow in -o shorter --scale 0.5").stderr).unwrap();
    assert!(said.contains("2 older results") && said.contains("error: in"), "{said}");
}

/// The first release wrote the same files, no record, and an empty `.anywarp-backward` after a backward run.
#[test]
fn a_folder_without_a_record_resumes() {
    let scratch = folder();
    scratch.frames("wide", [80, 48], &[0.0, 1.0]);
    for (direction, other, cause) in
        [("", " --backward", "without --backward, but"), (" --backward", "", "with --backward, but")]
    {
        let flags = format!(" --format flo,png{direction}");
        scratch.json(&format!("flow in -o out{flags}"));
        let whole = scratch.tree("out");
        fs::remove_file(scratch.path(RECORD)).unwrap();
        if !direction.is_empty() {
            scratch.write("out/.anywarp-backward", "");
        }
        fs::remove_file(scratch.path("out/2.flo")).unwrap();
        scratch.assert_refused(&[
            (&format!("flow in -o out --resume{other}"), 1, &[cause]),
            (&format!("flow wide -o out --resume{direction}"), 1, &["64x48", "80x48"]),
            (&format!("flow in --occlusion out --resume{direction}"), 1, &["for flow (-o), but"]),
        ]);
        let (found, said) = counts(&scratch, &format!("flow in -o out --resume{flags}"));
        assert!(found == [3, 0, 0] && said.lines().count() == 1 && said.contains("no record"), "{said}");
        assert!(scratch.tree("out") == whole);
        fs::remove_dir_all(scratch.path("out")).unwrap();
    }
}

/// Users have such records, so every later release must read this one. The digests are from xxHash's own code.
#[test]
fn version_1_of_the_record_is_read_and_a_later_one_is_kept() {
    let scratch = Scratch::new();
    scratch.write("in/a.pgm", "P2 2 1 255 0 255\n");
    scratch.write("in/b.pgm", "P2 2 1 255 255 0\n");
    scratch.write("out/a.flo", "stored");
    let entry = concat!(
        r#"{"version":1,"file":"a.flo","content":"5c49ee74bed006902af05f46a1e2a84d","#,
        r#""frames":["49f1562e867937042c7a64e57cf0360d","ef151e2812532960d2013d1ce19fbe30"],"#,
        r#""settings":{"product":"flow","ending":".flo","size":[2,1],"backward":false,"#,
        r#""method":{"model":"the built-in estimator","iterations":null,"scale":"1"},"max_flow":null}}"#,
    );
    scratch.write(RECORD, format!("{entry}\r\n"));
    assert_eq!(scratch.json("flow in -o out --resume")["skipped"], 1);

    let later = r#"{"version":2,"of":"b.flo"}"#;
    scratch.write(RECORD, format!("{entry}\n{later}\n"));
    scratch.assert_refused(&[("flow in -o out --resume", 1, &[".anywarp-record", "later release"])]);
    scratch.json("flow in -o out");
    assert!(String::from_utf8(scratch.read(RECORD)).unwrap().contains(later));
}
