//! Pictures and flow files as people have them. `files/generate.py` writes the fixtures.

#[path = "files/bad_input.rs"]
mod bad_input;
#[path = "files/footage.rs"]
mod footage;
#[path = "files/outputs.rs"]
mod outputs;

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use anywarp::{ErrorKind, FlowField, Frame};

/// Collects the failing rows of a table.
#[derive(Default)]
struct Report {
    failures: Vec<String>,
}

impl Report {
    fn equal<T: PartialEq + Debug>(&mut self, why: &str, found: T, expected: T) {
        if found != expected {
            self.failures.push(format!("{why}: expected {expected:?}, got {found:?}"));
        }
    }

    /// Expects an error that gives a fix and contains all of `words`.
    fn refused<T: Debug>(&mut self, why: &str, result: anywarp::Result<T>, words: &[&str]) {
        let text = result.map_err(|error| error.to_string());
        let says_all = |text: &String| text.contains("help:") && words.iter().all(|word| text.contains(word));
        if !text.as_ref().is_err_and(says_all) {
            self.failures.push(format!("{why}: expected an error with {words:?}, got {text:?}"));
        }
    }

    fn finish(self) {
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n"));
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files").join(name)
}

fn list(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The field that every file in `files/flow` holds.
fn sample() -> FlowField {
    FlowField::new(3, 2, (0..12).map(|at| if at < 10 { at as f32 * 1.25 - 4.0 } else { 1e10 }).collect())
        .unwrap()
}

fn row(motions: &[[f32; 2]]) -> FlowField {
    FlowField::new(motions.len(), 1, motions.concat()).unwrap()
}

fn rows(flow: &FlowField) -> Vec<Vec<Option<[f32; 2]>>> {
    (0..flow.height()).map(|y| (0..flow.width()).map(|x| flow.get(x, y)).collect()).collect()
}

#[test]
fn flow_written_by_other_programs_is_read() {
    let mut report = Report::default();
    for path in list(&fixture("flow")) {
        let found = FlowField::open(&path).map(|flow| rows(&flow)).map_err(|error| error.to_string());
        report.equal(&path.to_string_lossy(), found, Ok(rows(&sample())));
    }
    report.finish();
}

#[test]
fn flow_is_written_as_other_programs_write_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut report = Report::default();
    for name in ["opencv.flo", "f4.npy"] {
        let path = folder.path().join(name);
        sample().save(&path).unwrap();
        let mut theirs = fs::read(fixture("flow").join(name)).unwrap();
        // Our shape is the same tuple with a final comma.
        if let Some(at) = theirs.windows(6).position(|end| end == b"), }  ") {
            theirs[at..at + 6].copy_from_slice(b", ), }");
        }
        report.equal(name, fs::read(path).unwrap(), theirs);
    }
    report.finish();
}

#[test]
fn unknown_pixels_survive_every_conversion() {
    let unknown = [[f32::NAN, 0.0], [0.0, f32::NEG_INFINITY], [1e9, 0.0], [-8e8, 8e8]];
    let flow = row(&[&unknown[..], &[[-512.0, 511.984_38], [0.0, 0.0]]].concat());
    assert_eq!(rows(&flow)[0].iter().flatten().count(), 2);
    let folder = tempfile::tempdir().unwrap();
    let convert = |flow: &FlowField, name| {
        flow.save(folder.path().join(name)).unwrap();
        FlowField::open(folder.path().join(name)).unwrap()
    };
    let names = ["déjà vu.FLO", "a.Kitti.PNG", "a.pfm", "a.npy", "a.EXR"];
    let mut report = Report::default();
    for (first, second) in names.into_iter().flat_map(|first| names.map(|second| (first, second))) {
        let found = convert(&convert(&flow, first), second);
        report.equal(&format!("{first} to {second}"), rows(&found), rows(&flow));
    }
    report.finish();
}

#[test]
fn content_decides_the_format() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("été 1.JPG");
    fs::copy(fixture("pictures/rgb.plain.png"), &path).unwrap();
    assert_eq!(format!("{:?}", Frame::open(&path).unwrap()), "Frame { width: 19, height: 17, .. }");
    fs::copy(fixture("flow/f4.npy"), &path).unwrap();
    assert_eq!(format!("{:?}", FlowField::open(&path).unwrap()), "FlowField { width: 3, height: 2, .. }");
}

#[test]
fn the_colour_wheel_is_middleburys() {
    let cases = [
        ("right", [2.0, 0.0], [255, 0, 0]),
        ("down", [0.0, 2.0], [255, 229, 0]),
        ("left", [-2.0, 0.0], [0, 209, 255]),
        ("up", [0.0, -2.0], [88, 0, 255]),
        ("half as fast", [1.0, 0.0], [255, 127, 127]),
        ("still", [0.0, 0.0], [255, 255, 255]),
        ("unknown, which must not set the scale", [1e10, 1e10], [0, 0, 0]),
    ];
    let picture = row(&cases.map(|(_, motion, _)| motion)).to_rgb8();
    let mut report = Report::default();
    for ((why, _, expected), found) in cases.into_iter().zip(picture.chunks(3)) {
        report.equal(why, found, &expected);
    }
    report.equal("no motion anywhere", row(&[[0.0, 0.0]]).to_rgb8(), vec![255; 3]);
    report.finish();
}

#[test]
fn evaluation_follows_the_benchmarks() {
    let (still, unknown) = ([0.0, 0.0], [f32::NAN; 2]);
    let cases = [
        // (why, estimate, truth, (epe, outliers, pixels))
        ("3 px is not yet an outlier", [still; 2], [[3.0, 0.0], [3.0, 4.0]], (4.0, 50.0, 2)),
        ("nor is 4% of the motion", [[96.0, 0.0], [94.0, 0.0]], [[100.0, 0.0]; 2], (5.0, 50.0, 2)),
        ("unknown truth is left out", [unknown, still], [unknown, [0.0, 1.0]], (1.0, 0.0, 1)),
    ];
    let mut report = Report::default();
    for (why, estimate, truth, expected) in cases {
        let error = row(&estimate).evaluate(&row(&truth)).unwrap();
        report.equal(why, (error.epe, error.outliers, error.pixels), expected);
    }
    report.refused("a gap", row(&[unknown, still]).evaluate(&row(&[still; 2])), &["1 of the 2"]);
    report.refused("no truth", row(&[still]).evaluate(&row(&[unknown])), &["no known"]);
    report.refused("two sizes", row(&[still]).evaluate(&sample()), &["1x1", "3x2"]);
    report.finish();
}

#[test]
fn constructors_check_their_sizes() {
    let mut report = Report::default();
    for (width, height, pixels) in [(0, 0, 0), (2, 2, 3), (32769, 1, 32769), (usize::MAX, usize::MAX, 1)] {
        let frame = Frame::from_rgb8(width, height, &vec![0; 3 * pixels]).err();
        let flow = FlowField::new(width, height, vec![0.0; 2 * pixels]).err();
        let kinds = [frame, flow].map(|error| error.map(|error| error.kind()));
        report.equal(&format!("{width}x{height}"), kinds, [Some(ErrorKind::InvalidInput); 2]);
    }
    report.equal("outside", [sample().get(3, 0), sample().get(0, usize::MAX)], [None; 2]);
    report.finish();
}
