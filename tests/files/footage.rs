//! OpenEXR and HDF5 files from their reference libraries and from Blender. `footage.py` writes the fixtures.

use std::fs;

use anywarp::internals::{Direction, Vectors};
use anywarp::{FlowField, Frame};

use super::{Report, fixture, list, rows, sample};

fn bytes(name: &str) -> Vec<u8> {
    Frame::open(fixture(name)).unwrap().to_rgb8()
}

#[test]
fn every_form_of_openexr_gives_the_clean_picture() {
    let (mut report, files) = (Report::default(), list(&fixture("footage/frames")));
    assert!(files.len() > 20, "fixtures are missing");
    for path in files {
        let name = path.file_name().unwrap().to_str().unwrap();
        let clean = bytes(if name.starts_with("grey") {
            "pictures/grey.alpha.png"
        } else {
            "pictures/rgb.plain.png"
        });
        let found = Frame::open(&path).map(|frame| frame.to_rgb8()).map_err(|error| error.to_string());
        let worst = found
            .map(|found| (found.len(), found.iter().zip(&clean).map(|(a, b)| a.abs_diff(*b)).max().unwrap()));
        let tolerance = if name.contains("lossy") { 3 } else { 0 };
        report.equal(
            name,
            worst.map(|(count, worst)| (count, worst.max(tolerance))),
            Ok((clean.len(), tolerance)),
        );
    }
    report.finish();
}

#[test]
fn a_small_data_window_keeps_its_place_on_black() {
    let mut expected = bytes("pictures/rgb.plain.png");
    for (at, pixel) in expected.chunks_mut(3).enumerate() {
        if !((3..15).contains(&(at % 19)) && (4..9).contains(&(at / 19))) {
            pixel.fill(0);
        }
    }
    assert_eq!(bytes("footage/cropped.exr"), expected);
}

#[test]
fn what_cannot_be_read_is_named() {
    let mut report = Report::default();
    for (name, words) in [
        ("refused/two-view-layers.exr", &["Back.Combined", "Front.Combined", "--layer"][..]),
        ("refused/htj2k.exr", &["HTJ2K"]),
        ("refused/deep.exr", &["deep"]),
        ("refused/chroma.exr", &["subsampled"]),
        ("refused/nan.exr", &["NaN"]),
        ("flow/nuke.exr", &["expected a frame", "forward.u"]),
        ("flow/blender.exr", &["expected a frame"]),
        ("flow/spring.flo5", &["HDF5"]),
    ] {
        report.refused(name, Frame::open(fixture("footage").join(name)), words);
    }
    for (name, words) in
        [("unnamed.exr", ["\"R\"", "--channels"]), ("refused/disparity.dsp5", ["HDF5", "\"flow\""])]
    {
        report.refused(name, FlowField::open(fixture("footage").join(name)), &words);
    }
    report.finish();
}

#[test]
fn a_cut_off_or_damaged_file_is_an_error_or_a_picture() {
    let (file, mut report) = (tempfile::NamedTempFile::new().unwrap(), Report::default());
    for name in
        ["frames/rgb.piz-f2.exr", "frames/rgb.lossy-dwaa-f2.exr", "frames/rgb.tiles.exr", "flow/spring.flo5"]
    {
        let whole = fs::read(fixture("footage").join(name)).unwrap();
        let open = |bytes: &[u8]| {
            fs::write(&file, bytes).unwrap();
            if name.ends_with("exr") {
                Frame::open(&file).map(drop)
            } else {
                FlowField::open(&file).map(drop)
            }
        };
        for at in (0..whole.len()).step_by(13) {
            report.refused(&format!("{name} cut at {at}"), open(&whole[..at]), &[]);
            let mut damaged = whole.clone();
            damaged[at] ^= 0x55;
            let panicked = open(&damaged).is_err_and(|error| error.to_string().contains("panicked"));
            report.equal(&format!("{name} damaged at {at}"), panicked, false);
        }
    }
    report.finish();
}

#[test]
fn flow_from_nuke_blender_spring_and_pytorch_is_read() {
    let mut report = Report::default();
    let doubled =
        FlowField::new(3, 2, sample().as_slice().iter().map(|value| 2.0 * value).collect()).unwrap();
    let read = |vectors: Vectors, name: &str| {
        vectors
            .open(&fixture("footage").join(name))
            .map(|(flow, _)| rows(&flow))
            .map_err(|error| error.to_string())
    };
    for path in list(&fixture("footage/flow")) {
        let name = format!("flow/{}", path.file_name().unwrap().display());
        report.equal(&name, read(Vectors::default(), &name), Ok(rows(&sample())));
        if name.ends_with("exr") {
            let backward = Vectors { direction: Some(Direction::Backward), channels: None };
            report.equal(&name, read(backward, &name), Ok(rows(&doubled)));
        }
    }
    let named = Vectors { direction: None, channels: Some(["r".into(), "-G".into()]) };
    report.equal("named channels", read(named, "unnamed.exr"), Ok(rows(&sample())));
    report.finish();
}

#[test]
fn the_vectors_that_blender_renders_have_the_scenes_motion() {
    for (direction, expected) in [(Direction::Forward, [3.0, -1.0]), (Direction::Backward, [-1.0, 2.0])] {
        let vectors = Vectors { direction: Some(direction), channels: None };
        let (flow, _) = vectors.open(&fixture("footage/blender.0002.exr")).unwrap();
        assert_eq!(flow.get(20, 20), Some(expected));
    }
}

#[test]
fn flow_is_written_with_the_signs_of_nuke_and_blender() {
    let folder = tempfile::tempdir().unwrap();
    FlowField::new(1, 1, vec![3.0, -1.0]).unwrap().save(folder.path().join("a.exr")).unwrap();
    let image = exr::prelude::read_first_flat_layer_from_file(folder.path().join("a.exr")).unwrap();
    let channels = image.layer_data.channel_data.list.iter();
    let found: Vec<_> = channels
        .map(|one| format!("{} {}", one.name, one.sample_data.value_by_flat_index(0).to_f32()))
        .collect();
    let vector = ["W -1", "X -3", "Y -1", "Z -3"].map(|channel| format!("ViewLayer.Vector.{channel}"));
    assert_eq!(found, [&vector[..], &["forward.u 3".into(), "forward.v 1".into()]].concat());
}
