//! What `anywarp warp` keeps of a picture, and sequences.

use std::fs;

use anywarp::{FlowField, Frame};
use exr::image::FlatSamples;
use image::{ColorType, DynamicImage, ImageBuffer};

use crate::support::in_repository;
use crate::support::light::channels;
use crate::support::scratch::{Scratch, frame, uniform};

/// With a fixture as `in`, and flow of its size that is still and that is half a pixel to the right.
fn with(fixture: &str) -> Scratch {
    let scratch = Scratch::new();
    fs::copy(in_repository("tests/files").join(fixture), scratch.path("in")).unwrap();
    uniform([19, 17], [0.0; 2]).save(scratch.path("still.flo")).unwrap();
    uniform([19, 17], [0.5, 0.0]).save(scratch.path("half.flo")).unwrap();
    scratch
}

#[test]
fn depth_and_alpha_are_kept_through_every_format() {
    for (fixture, kind) in [
        ("rgb.plain.png", ColorType::Rgb8),
        ("rgb.alpha.png", ColorType::Rgba8),
        ("rgb.lossless-alpha.webp", ColorType::Rgba8),
        ("grey.alpha.png", ColorType::La8),
        ("grey16.plain.png", ColorType::L16),
        ("rgb16.opencv.png", ColorType::Rgb16),
    ] {
        let scratch = with(&format!("pictures/{fixture}"));
        let open = |name: &str| image::load_from_memory(&scratch.read(name)).unwrap();
        scratch.json("warp in still.flo -o same.png");
        assert!(open("same.png").color() == kind && open("same.png") == open("in"), "{fixture}");
        for (between, tolerance) in
            [("a.tif", 0), ("a.exr", if kind.bytes_per_pixel() > kind.channel_count() { 1 } else { 48 })]
        {
            scratch.json(&format!("warp in still.flo -o {between}"));
            scratch.json(&format!("warp {between} still.flo -o back.png"));
            let [back, first] = ["back.png", "in"].map(|name| open(name).to_rgba16().into_raw());
            assert!(
                back.iter().zip(first).all(|(a, b)| a.abs_diff(b) <= tolerance),
                "{fixture} through {between}"
            );
        }
    }
}

#[test]
fn a_transparent_colour_does_not_bleed_and_unknown_motion_is_transparent() {
    let scratch = Scratch::new();
    let pixels = [[60001, 0, 0, 65535], [0, 65535, 0, 0], [9; 4]].concat();
    DynamicImage::ImageRgba16(ImageBuffer::from_raw(3, 1, pixels).unwrap())
        .save(scratch.path("in.png"))
        .unwrap();
    FlowField::new(3, 1, vec![0.25, 0.0, 0.0, 0.0, f32::NAN, 0.0])
        .unwrap()
        .save(scratch.path("f.flo"))
        .unwrap();
    scratch.json("warp in.png f.flo -o out.png");
    let found = image::open(scratch.path("out.png")).unwrap().into_rgba16().into_raw();
    assert_eq!(found, [[60001, 0, 0, 49151], [0, 65535, 0, 0], [0; 4]].concat());
}

#[test]
fn openexr_keeps_all_its_channels_and_their_types() {
    let scratch = with("footage/passes.exr");
    scratch.json("warp in still.flo -o same.exr");
    assert!(channels(&scratch.path("same.exr")) == channels(&scratch.path("in")));
    let meta = exr::meta::MetaData::read_from_file(scratch.path("same.exr"), true).unwrap();
    assert_eq!((meta.headers.len(), meta.headers[0].shared_attributes.pixel_aspect), (2, 2.0));

    scratch.json("warp in half.flo -o half.exr");
    let found = channels(&scratch.path("half.exr"));
    let [(_, FlatSamples::F16(alpha)), .., (_, FlatSamples::F32(depth)), (_, FlatSamples::U32(ids))] =
        &found[..]
    else {
        panic!("{found:?}")
    };
    assert_eq!(alpha[0].to_f32(), 1.0 - 0.5 / 32.0);
    assert_eq!(
        (&depth[7..10], &ids[7..10]),
        (&[1007.75, f32::INFINITY, f32::INFINITY][..], &[0xffc0_0001, 7, 7][..])
    );

    let said = String::from_utf8(scratch.run("warp in still.flo -o clipped.png").stderr).unwrap();
    assert!(said.contains("clipped"), "{said}");
    let layers = with("footage/refused/two-view-layers.exr");
    layers.json("warp in still.flo --layer front -o front.png");
    let [found, clean] =
        [layers.path("front.png"), in_repository("tests/files/pictures/rgb.plain.png")].map(Frame::open);
    assert_eq!(found.unwrap().to_rgb8(), clean.unwrap().to_rgb8());
}

#[test]
fn each_frame_of_a_sequence_is_rebuilt_from_its_neighbour() {
    const SIZE: [usize; 2] = [48, 40];
    let scratch = Scratch::new();
    let shifts = [0.0, 1.0, 3.0];
    scratch.frames("in", SIZE, &shifts);
    scratch.json("flow in --both -o flow -o mv/%d.exr");
    let is_frame = |name: &str, number: usize| {
        let [found, real] =
            [Frame::open(scratch.path(name)).unwrap(), frame(SIZE, shifts[number])].map(|one| one.to_rgb8());
        let middle = 3 * (20 * SIZE[0] + 8)..3 * (20 * SIZE[0] + 40);
        assert!(middle.into_iter().all(|at| found[at].abs_diff(real[at]) <= 3), "{name}");
    };
    assert_eq!(scratch.json("warp in flow -o forward")["frames"], 2);
    scratch.json("warp in flow --backward -o backward");
    scratch.json("warp in/%d.png mv/%d.exr --backward --frames 1-2 -o part/w.%03d.exr");
    assert_eq!(scratch.list("part"), [".anywarp-record", "w.002.exr"]);
    for (name, number) in [
        ("forward/0.png", 0),
        ("forward/1.png", 1),
        ("backward/1.png", 1),
        ("backward/2.png", 2),
        ("part/w.002.exr", 2),
    ] {
        is_frame(name, number);
    }
    scratch.assert_refused(&[
        ("warp in flow -o in", 1, &["input folder"]),
        ("warp in/%d.png mv/%d.exr -o mv/%d.exr", 1, &["also the input"]),
        ("warp in flow/backward -o x", 1, &["no flow for", "0.png", "--backward"]),
        ("warp in flow/backward --frames 1-2 -o x", 1, &["backward flow", "add --backward"]),
        ("warp in flow/0.flo -o x", 1, &["one file"]),
        ("warp in/0.png flow -o x.png", 1, &["sequence of frames"]),
        ("warp in flow -o x/%d.jpg", 1, &[".png, .tif or .exr"]),
    ]);
}

#[test]
fn indices_and_a_finite_sky_are_not_blended() {
    use exr::prelude::{Image, SpecificChannels, Vec2, WritableImage};

    let scratch = with("footage/passes.exr");
    let passes =
        SpecificChannels::build().with_channel::<f32>("L.Depth.Z").with_channel::<f32>("L.IndexOB.X");
    let passes = passes.with_pixel_fn(|Vec2(x, _)| if x < 9 { (x as f32, 7.0_f32) } else { (1e10, 0.0) });
    Image::from_channels((19, 17), passes).write().to_file(scratch.path("sky.exr")).unwrap();
    scratch.json("warp sky.exr half.flo -o out.exr");
    let edge = |(_, samples): (_, FlatSamples)| [7, 8].map(|x| samples.value_by_flat_index(x).to_f32());
    assert_eq!(
        channels(&scratch.path("out.exr")).into_iter().map(edge).collect::<Vec<_>>(),
        [[7.5, 1e10], [7.0, 0.0]]
    );
}

#[test]
fn flow_gets_the_window_and_the_pixel_aspect_of_its_frames() {
    for (fixture, expected) in [("passes.exr", ((0, 0), 2.0)), ("frames/rgb.moved.exr", ((100, -50), 1.0))] {
        let scratch = with(&format!("footage/{fixture}"));
        scratch.json("flow in in -o f.exr");
        let meta = exr::meta::MetaData::read_from_file(scratch.path("f.exr"), true).unwrap();
        let shared = &meta.headers[0].shared_attributes;
        assert_eq!((shared.display_window.position.into(), shared.pixel_aspect), expected);
    }
}
