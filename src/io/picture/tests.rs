//! Pixel values, which the public API does not show. `tests/files.rs` covers the rest.

use std::fs;
use std::path::{Path, PathBuf};

use crate::media::Frame;

const SIZE: (usize, usize) = (19, 17);

fn pictures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/pictures")
}

/// The formulas of `tests/files/generate.py`.
fn scene(name: &str, x: usize, y: usize) -> [f32; 3] {
    let index = (x / 2 + 3 * y) % 16;
    let samples = match name {
        "rgb" => [60 + 6 * x, 50 + 7 * y, 220 - 3 * x - 4 * y],
        "few" => [17 * index, 255 - 17 * index, 85 * (index % 4)],
        "grey" => [3 + 9 * x + 5 * y; 3],
        "grey4" => [17 * index; 3],
        "grey2" => [85 * (index % 4); 3],
        "grey1" => [255 * usize::from(index.is_multiple_of(3)); 3],
        "rgb16" => [1000 + 3001 * x, 77 + 3999 * y, 65535 - 1234 * x - 999 * y],
        "grey16" => [1000 + 3001 * x + 13 * y; 3],
        _ => panic!("no scene is called {name}"),
    };
    samples.map(|sample| sample as f32 / if name.ends_with("16") { 257.0 } else { 1.0 })
}

fn worst_error(frame: &Frame, name: &str) -> f32 {
    let (width, height) = SIZE;
    let expected = |at: usize| scene(name, at % width, at / width % height)[at / (width * height)];
    frame
        .visible_levels()
        .unwrap()
        .iter()
        .enumerate()
        .map(|(at, level)| (level - expected(at)).abs())
        .fold(0.0, f32::max)
}

fn open(bytes: &[u8]) -> crate::base::error::Result<Frame> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Frame::open(&file)
}

#[test]
fn every_form_gives_the_clean_picture() {
    let files: Vec<_> = fs::read_dir(pictures()).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() > 70, "fixtures are missing");
    let mut failures = Vec::new();
    for path in files {
        let name = path.file_name().unwrap().to_str().unwrap();
        let (scene, form) = name.split_once('.').unwrap();
        let tolerance = match form {
            // Chroma at a quarter of the width, on a steep ramp.
            "lossy-411.jpg" => 12.0,
            _ if form.starts_with("lossy") => 8.0,
            _ if form.starts_with("float") => 1e-4,
            _ => 0.0,
        };
        match Frame::open(&path) {
            Err(error) => failures.push(error.to_string()),
            Ok(frame) if (frame.width(), frame.height()) != SIZE => {
                failures.push(format!("{name}: {frame:?}"))
            }
            Ok(frame) if worst_error(&frame, scene) <= tolerance => {}
            Ok(frame) => failures.push(format!("{name}: off by {}", worst_error(&frame, scene))),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn netpbm_headers_are_honoured() {
    let cases: [(&str, &[u8], [f32; 2]); 7] = [
        ("comments anywhere", b"P2 # a\n2#b\n1\n# c\n255\n7 # d\n9\n", [7.0, 9.0]),
        ("a maximum of 1000 keeps fractions", b"P2 2 1 1000 500 1000\n", [127.5, 255.0]),
        ("10 bits in two bytes", b"P5 2 1 1020\n\x00\x01\x03\xfc", [0.25, 255.0]),
        ("samples that look like white space", b"P5 2 1 255\n\n ", [10.0, 32.0]),
        ("a Windows line ending", b"P5\r\n2 1\r\n255\r\n\x01\x02", [1.0, 2.0]),
        ("a carriage return, then a sample of 10", b"P5 2 1 255\r\n\x02", [10.0, 2.0]),
        ("bits with no spaces", b"P1 2 1 10", [0.0, 255.0]),
    ];
    let failures = cases.into_iter().filter_map(|(why, bytes, expected)| {
        let found = open(bytes).map(|frame| frame.planes()[..2].to_vec());
        (!found.as_ref().is_ok_and(|found| *found == expected)).then(|| format!("{why}: {found:?}"))
    });
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn harmless_jpeg_faults_change_nothing() {
    let clean = fs::read(pictures().join("rgb.lossy-420.jpg")).unwrap();
    let (after_app0, end) = (20, clean.len());
    let cases: [(&str, usize, &[u8]); 5] = [
        ("a video after the end, as phones write", end, b"\0\0\0\x18ftypmp42\xff\xd8\xff"),
        ("stray bytes between segments", after_app0, b"\0\0\0\0\0\0"),
        ("padding before the end marker", end - 2, &[0; 40]),
        ("a thumbnail's end marker, in broken EXIF", after_app0, b"\xff\xe1\0\x0cExif\0\0\xff\xd8\xff\xd9"),
        ("fill bytes", after_app0, b"\xff\xff\xff"),
    ];
    let expected = open(&clean).unwrap();
    let failures = cases.into_iter().filter_map(|(why, at, extra)| {
        let found = open(&[&clean[..at], extra, &clean[at..]].concat());
        (!found.as_ref().is_ok_and(|found| found.planes() == expected.planes()))
            .then(|| format!("{why}: {found:?}"))
    });
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn widened_samples_come_back_exactly() {
    assert!((0..=255).all(|v| super::level(257 * v, u16::MAX) == f32::from(v)));
}

#[test]
fn rgb_bytes_become_planes() {
    assert_eq!(Frame::from_rgb8(2, 1, &[1, 2, 3, 4, 5, 6]).unwrap().planes(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
}
