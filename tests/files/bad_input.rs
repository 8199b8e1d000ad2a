//! Files that cannot be read get an error with the file, the cause and the fix.

use std::fs;
use std::path::Path;

use anywarp::{FlowField, Frame};

use crate::{Report, fixture, list};

type Open = fn(&Path) -> anywarp::Result<String>;
const FRAME: Open = |path| Frame::open(path).map(|frame| format!("{frame:?}"));
const FLOW: Open = |path| FlowField::open(path).map(|flow| format!("{flow:?}"));
const NAME: &str = "the input";

fn read(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

fn open_bytes(open: Open, bytes: &[u8]) -> anywarp::Result<String> {
    let file = tempfile::NamedTempFile::with_prefix(NAME).unwrap();
    fs::write(&file, bytes).unwrap();
    open(file.path())
}

/// Every valid fixture: its name, its bytes and what reads it.
fn valid_files() -> impl Iterator<Item = (String, Vec<u8>, Open)> {
    [("pictures", FRAME), ("flow", FLOW)].into_iter().flat_map(|(folder, open)| {
        let paths = list(&fixture(folder)).into_iter();
        paths.map(move |path| (path.display().to_string(), fs::read(path).unwrap(), open))
    })
}

/// A fixture with `new` written `offset` bytes after the first occurrence of `landmark`.
fn patched(name: &str, landmark: &[u8], offset: usize, new: &[u8]) -> Vec<u8> {
    let mut bytes = read(name);
    let at = bytes.windows(landmark.len()).position(|window| window == landmark).unwrap() + offset;
    bytes[at..at + new.len()].copy_from_slice(new);
    bytes
}

#[test]
fn the_wrong_kind_of_file_is_named() {
    let mut report = Report::default();
    for open in [FRAME, FLOW] {
        report.refused("missing", open(&fixture("absent.png")), &["absent.png", "no such file"]);
        report.refused("directory", open(&fixture("pictures")), &["pictures", "directory"]);
        for (bytes, cause) in [
            (&b""[..], "empty"),
            (b"\n\n<!DOCTYPE html>\n<html>", "HTML"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
            (b"GIF89a", "GIF"),
            (b"BMW and other words in a text file", "unknown format"),
        ] {
            report.refused(cause, open_bytes(open, bytes), &[NAME, cause]);
        }
    }
    for (open, name, cause) in [
        (FRAME, "flow/opencv.flo", "flow field"),
        (FRAME, "refused/rgb.arithmetic.jpg", "arithmetic-coded"),
        (FRAME, "refused/grey.signed.tif", "signed 16-bit"),
        (FRAME, "refused/grey1.group3.tif", "Group 3"),
        (FRAME, "refused/rgb.lab.tif", "Lab"),
        (FLOW, "pictures/rgb.plain.png", "8-bit"),
        (FLOW, "pictures/grey16.plain.png", "disparity"),
        (FLOW, "pictures/rgb16.opencv.png", "blue channel"),
        (FLOW, "pictures/grey.lossy.jpg", "JPEG"),
        (FLOW, "refused/integers.npy", "<i2"),
    ] {
        let path = fixture(name);
        report.refused(name, open(&path), &[&path.to_string_lossy(), cause]);
    }
    report.finish();
}

#[test]
fn damage_is_not_papered_over() {
    let jpeg = read("pictures/rgb.lossy-420.jpg");
    let progressive = read("pictures/rgb.lossy-progressive.jpg");
    let first_scan = progressive.windows(2).position(|marker| marker == b"\xff\xda").unwrap();
    let cases = [
        ("JPEG data cut, then closed", FRAME, [&jpeg[..jpeg.len() - 40], b"\xff\xd9"].concat(), "damaged"),
        (
            "likewise, progressive",
            FRAME,
            [&progressive[..first_scan + 16], b"\xff\xd9"].concat(),
            "truncated",
        ),
        ("a PNG's checksum", FRAME, patched("pictures/rgb.plain.png", b"IDAT", 20, b"??"), "damaged"),
        ("a sample over the maximum", FRAME, b"P5 1 1 15\n\x10".to_vec(), "maximum"),
        ("a maximum of zero", FRAME, b"P5 1 1 0\n\0".to_vec(), "maximum"),
        ("a .flo too long", FLOW, patched("flow/opencv.flo", b"PIEH", 4, &[2]), "2x2"),
        ("a negative size", FLOW, patched("flow/opencv.flo", b"PIEH", 4, &[0xff; 4]), "negative"),
        ("no pixels", FLOW, b"PIEH\0\0\0\0\0\0\0\0".to_vec(), "no pixels"),
        ("a one-channel PFM", FLOW, b"Pf 1 1 -1\n\0\0\0\0".to_vec(), "disparity"),
    ];
    let mut report = Report::default();
    for (why, open, bytes, cause) in cases {
        report.refused(why, open_bytes(open, &bytes), &[NAME, cause]);
    }
    report.finish();
}

#[test]
fn truncation_is_noticed() {
    let mut report = Report::default();
    for (name, bytes, open) in valid_files() {
        // These end in bytes that no pixel depends on: metadata, white space or an end code.
        let spare = match &name {
            name if name.ends_with(".tif") => bytes.len() / 2,
            name if name.contains(".ascii.") || name.contains(".rle.") => 3,
            _ => 0,
        };
        let end = bytes.len() - spare;
        for length in (1..end).step_by(end / 20).chain([end - 1]) {
            report.refused(
                &format!("{name} cut to {length}"),
                open_bytes(open, &bytes[..length]),
                &[NAME, "truncated"],
            );
        }
    }
    report.finish();
}

#[test]
fn a_huge_size_in_a_tiny_file_is_not_believed() {
    let mut report = Report::default();
    for (side, cause) in [(16000_u16, "too large"), (8192, "need at least")] {
        let [big, little] = [side.to_be_bytes(), side.to_le_bytes()].map(|bytes| bytes.repeat(2));
        let [wide_big, wide_little] =
            [u32::to_be_bytes, u32::to_le_bytes].map(|bytes| bytes(side.into()).repeat(2));
        let mut tiff = read("pictures/grey.packbits.tif");
        // The width, the height and the rows in a strip.
        for tag in [0, 1, 0x16] {
            let entry = tiff.windows(8).position(|entry| entry == [tag, 1, 3, 0, 1, 0, 0, 0]).unwrap();
            tiff[entry + 8..entry + 10].copy_from_slice(&side.to_le_bytes());
        }
        let shape = format!("({side}, {side}, 2)}}");
        let cases = [
            ("PNG", FRAME, patched("pictures/rgb.plain.png", b"IHDR", 4, &wide_big)),
            ("JPEG", FRAME, patched("pictures/rgb.lossy-progressive.jpg", b"\xff\xc2", 5, &big)),
            ("BMP", FRAME, patched("pictures/rgb.plain.bmp", b"BM", 18, &wide_little)),
            ("RLE BMP", FRAME, patched("pictures/few.rle.bmp", b"BM", 18, &wide_little)),
            ("WebP", FRAME, patched("pictures/rgb.lossy.webp", b"\x9d\x01\x2a", 3, &little)),
            ("TIFF", FRAME, tiff),
            ("PPM", FRAME, format!("P6 {side} {side} 255\nabc").into_bytes()),
            ("plain PGM", FRAME, format!("P2 {side} {side} 255\n1 2 3\n").into_bytes()),
            (".flo", FLOW, patched("flow/opencv.flo", b"PIEH", 4, &wide_little)),
            ("KITTI", FLOW, patched("flow/kitti.png", b"IHDR", 4, &wide_big)),
            ("PFM", FLOW, format!("PF {side} {side} -1\nabcd").into_bytes()),
            (".npy", FLOW, patched("flow/f4.npy", b"(", 0, shape.as_bytes())),
        ];
        for (why, open, bytes) in cases {
            report.refused(why, open_bytes(open, &bytes), &[NAME, cause, &format!("{side}x{side}")]);
        }
    }
    report.finish();
}

#[test]
fn mutated_files_never_panic() {
    const ROUNDS: usize = 60;
    // Xorshift, seeded so that a failure repeats.
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |bound: usize| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state % bound as u64) as usize
    };
    let mut report = Report::default();
    for (name, clean, open) in valid_files() {
        for round in 0..ROUNDS {
            let mut bytes = clean.clone();
            for _ in 0..=below(3) {
                // Headers are at the start, or at the end in a TIFF.
                let near = below(bytes.len().min(200));
                let at = [near, bytes.len() - 1 - near, below(bytes.len())][below(3)];
                bytes[at] = [0, 0xff, below(8) as u8, below(256) as u8][below(4)];
            }
            let panicked =
                open_bytes(open, &bytes).is_err_and(|error| error.to_string().contains("panicked"));
            report.equal(&format!("{name} panics in round {round}"), panicked, false);
        }
    }
    report.finish();
}

#[test]
fn npy_headers_of_every_version_are_read_and_none_is_believed() {
    let file = |version: u8, dtype: &str, shape: &str| {
        let text = format!("{{'descr': {dtype}, 'fortran_order': False, 'shape': {shape}, }}\n");
        let length = &(text.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
        [&b"\x93NUMPY"[..], &[version, 0], length, text.as_bytes(), &[0; 24]].concat()
    };
    let mut report = Report::default();
    let expected = format!("{:?}", FlowField::new(3, 1, vec![0.0; 6]).unwrap());
    for (version, shape) in [(1, "(1L, 3L, 2L)"), (1, "(1,3,2,)"), (2, "(1, 3, 2)"), (3, "(1, 3, 2)")] {
        let found = open_bytes(FLOW, &file(version, "'<f4'", shape)).map_err(|error| error.to_string());
        report.equal(&format!("version {version}, {shape}"), found, Ok(expected.clone()));
    }
    for (bytes, cause) in [
        (file(4, "'<f4'", "(1, 3, 2)"), "version"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "4294967295 bytes"),
        (file(1, "[('x', '<f4'), ('y', '<f4')]", "(1, 3)"), "records"),
        (file(1, "'<f4'", &"[".repeat(50_000)), "damaged"),
        (file(1, "'<f4'", "(4294967296, 4294967296, 2)"), "too large"),
        (file(1, "'<f4'", "(-1, 3, 2)"), "negative"),
        (file(1, "'<f4'", "(1, 3, 2"), "syntax"),
        (file(1, "'|O'", "(1, 3, 2)"), "|O"),
    ] {
        report.refused(cause, open_bytes(FLOW, &bytes), &[NAME, cause]);
    }
    report.finish();
}
