//! `anywarp run`: typed numbers and fitted pictures in, and JSON, deep pictures and flow out.

use anywarp::{FlowField, Frame};
use serde_json::{Value, json};

use crate::forge::*;
use crate::support::scratch::{Scratch, frame};

const BOOLEAN: i64 = 9;

/// `NAME.onnx`, with one output `y`.
pub fn write_model(scratch: &Scratch, name: &str, inputs: &[(&str, i64, &str)], nodes: &[&str]) {
    let inputs = inputs.iter().map(|&(name, ty, shape)| input(name, ty, shape));
    let parts: Vec<_> = inputs.chain(nodes.iter().map(|line| node(line))).chain([output("y")]).collect();
    scratch.write(&format!("{name}.onnx"), model_of_opset(11, &parts));
}

pub fn read_json(scratch: &Scratch, name: &str) -> Value {
    serde_json::from_slice(&scratch.read(name)).unwrap()
}

pub fn write_grey(scratch: &Scratch, name: &str, width: usize, levels: &[u8]) {
    let pixels: Vec<_> = levels.iter().flat_map(|&level| [level; 3]).collect();
    Frame::from_rgb8(width, levels.len() / width, &pixels).unwrap().save(scratch.place(name)).unwrap();
}

#[test]
fn numbers_get_the_declared_type_and_shape() {
    let scratch = Scratch::new();
    let rows = [
        (FLOAT, "", "0.5", json!(0.5)),
        (FLOAT, "1", "-2", json!([-2.0])),
        (FLOAT, "n", "\u{2212}1E-1", json!([-0.1])),
        (FLOAT, "2 1", "3", json!([[3.0], [3.0]])),
        (FLOAT, "3", "nan,inf,-inf", json!(["NaN", "Infinity", "-Infinity"])),
        (FLOAT, "n 2", "1,2,3,4", json!([[1.0, 2.0], [3.0, 4.0]])),
        (FLOAT, "n 5", "[]", json!([])),
        (INT64, "", "7.0", json!(7)),
        (INT64, "n 2", "(480,640)", json!([[480, 640]])),
        (INT64, "a b", "[[1,2,3],[4,5,6]]", json!([[1, 2, 3], [4, 5, 6]])),
        (INT64, "a b", "1,2;3,4", json!([[1, 2], [3, 4]])),
        (INT64, "a b", "1,2\r\n3,4\r\n", json!([[1, 2], [3, 4]])),
        (INT64, "a b", "[[1.\t2.\n3.]\n[4.\t5.\n6.]]", json!([[1, 2, 3], [4, 5, 6]])),
        (INT64, "a b c", "[[[1],[2]],[[3],[4]]]", json!([[[1], [2]], [[3], [4]]])),
        (INT64, "n", "1;2", json!([1, 2])),
        (INT64, "n", "(3,)", json!([3])),
        (BOOLEAN, "3", "True,false,1", json!([true, false, true])),
    ];
    for (ty, shape, text, want) in rows {
        write_model(&scratch, "m", &[("t", ty, shape)], &["y = Identity t"]);
        scratch.json(&format!("run m.onnx -i t={text} -o y.json"));
        assert_eq!(read_json(&scratch, "y.json")["outputs"]["y"]["values"], want, "{text}");
    }

    // One number fills the axes that it shares with a picture, and a file of its name comes first.
    write_model(
        &scratch,
        "m",
        &[("x", FLOAT, "1 1 h w"), ("t", FLOAT, "1 1 h w")],
        &["y = Concat x t axis=1"],
    );
    write_grey(&scratch, "a.png", 2, &[0, 255]);
    let values = || {
        scratch.json("run m.onnx -i a.png -i t=0.5 -o y.json");
        read_json(&scratch, "y.json")["outputs"]["y"]["values"][0].take()
    };
    assert_eq!(values(), json!([[[0.0, 1.0]], [[0.5, 0.5]]]));
    scratch.write("0.5", scratch.read("a.png"));
    assert_eq!(values(), json!([[[0.0, 1.0]], [[0.0, 1.0]]]));
}

#[test]
fn a_number_that_does_not_fit_is_refused() {
    let scratch = Scratch::new();
    for (name, ty, shape) in [("real", FLOAT, ""), ("whole", INT64, "3 2"), ("flag", BOOLEAN, "1")] {
        write_model(&scratch, name, &[("t", ty, shape)], &["y = Identity t"]);
    }
    scratch.assert_refused(&[
        ("run real.onnx -i t=0,5 -o y.json", 1, &["2 numbers", "with a point"]),
        ("run real.onnx -i t=50% -o y.json", 1, &["no number", "no such file"]),
        ("run real.onnx -i t= -o y.json", 1, &["no number"]),
        ("run real.onnx -i t=1e40 -o y.json", 1, &["1e40", "3.4e38"]),
        ("run real.onnx -i t=1 -i s=1 -o y.json", 1, &["no input \"s\""]),
        ("run real.onnx -i t=1 -i t=2 -o y.json", 1, &["twice"]),
        ("run whole.onnx -i t=0.5 -o y.json", 1, &["0.5", "whole number"]),
        ("run whole.onnx -i t=1,,2 -o y.json", 1, &["no number"]),
        ("run whole.onnx -i t=[[1,2,3],[4,5,6]] -o y.json", 1, &["[3, 2]", "of shape [2, 3]"]),
        ("run whole.onnx -i t=,1,2,3,4,5,6 -o y.json", 1, &["no number"]),
        ("run whole.onnx -i t=[[1,2],[3,4,5,6]] -o y.json", 1, &["rows of one length"]),
        ("run whole.onnx -i t=]1,2,3,4,5,6[ -o y.json", 1, &["no number"]),
        ("run flag.onnx -i t=2 -o y.json", 1, &["true or false"]),
    ]);
}

#[test]
fn a_picture_is_fitted_as_the_json_says() {
    let scratch = Scratch::new();
    write_grey(&scratch, "a.png", 2, &[0, 80]);
    write_grey(&scratch, "wide.png", 8, &[[0, 0, 0, 0, 70, 70, 70, 70]; 2].concat());
    write_model(&scratch, "m", &[("x", INT64, "1 3 4 4")], &["y = Identity x"]);
    let (ramp, bar) = ([0, 20, 60, 80], [114; 4]);
    let rows = [
        ("a.png --fit", [ramp; 4], [2.0, 4.0], [0, 0]),
        ("a.png --fit pad", [[0, 80, 80, 80]; 4], [1.0, 1.0], [0, 0]),
        ("a.png --fit letterbox", [bar, ramp, ramp, bar], [2.0, 2.0], [0, 1]),
        // Pillow's bilinear filter gives these.
        ("wide.png --fit pad", [[0, 9, 61, 70]; 4], [0.5, 0.5], [0, 0]),
    ];
    for (flags, plane, scale, offset) in rows {
        let report = scratch.json(&format!("run m.onnx -o y.json -i {flags}"));
        let found = read_json(&scratch, "y.json");
        assert_eq!(found["outputs"]["y"]["values"][0][1], json!(plane), "{flags}");
        let fit = &found["fit"]["x"];
        assert_eq!(
            [&fit["scale"], &fit["offset"], &fit["input"]],
            [&json!(scale), &json!(offset), &json!([4, 4])]
        );
        assert_eq!(report["fit"], found["fit"]);
    }
    scratch.assert_refused(&[
        ("run m.onnx -i a.png -o y.json", 1, &["[1, 3, 1, 2]", "--fit"]),
        ("run m.onnx -i a.png -o y.json --fit --size 8x8", 1, &["--size is 8x8", "[1, 3, 4, 4]"]),
    ]);
}

#[test]
fn boxes_come_back_to_the_pictures_pixels() {
    let scratch = Scratch::new();
    write_grey(&scratch, "a.png", 8, &[0; 8 * 4]);
    write_model(&scratch, "m", &[("x", FLOAT, "1 3 4 4"), ("b", FLOAT, "1 n k")], &["y = Identity b"]);
    let line = "run m.onnx -i a.png -o y.json -i b=[[1,1,4,3,0.5],[0,2,2,2,0.25]]";
    let rows = [
        ("--fit letterbox", json!([[1.0, 1.0, 4.0, 3.0, 0.5], [0.0, 2.0, 2.0, 2.0, 0.25]])),
        ("--boxes y --fit letterbox", json!([[2.0, 0.0, 8.0, 4.0, 0.5], [0.0, 2.0, 4.0, 2.0, 0.25]])),
        ("--boxes y --fit pad", json!([[2.0, 2.0, 8.0, 6.0, 0.5], [0.0, 4.0, 4.0, 4.0, 0.25]])),
        ("--boxes y --fit", json!([[2.0, 1.0, 8.0, 3.0, 0.5], [0.0, 2.0, 4.0, 2.0, 0.25]])),
    ];
    for (flags, want) in rows {
        scratch.json(&format!("{line} {flags}"));
        assert_eq!(read_json(&scratch, "y.json")["outputs"]["y"]["values"][0], want, "{flags}");
    }
    assert!(
        scratch.printed(&format!("{line} --fit letterbox")).starts_with("x: 8x4 became 4x2, at 0,1 in 4x4\n")
    );
    scratch.assert_refused(&[
        (&format!("{line} --fit --boxes z"), 1, &["no output \"z\""]),
        ("run m.onnx -i a.png -o y.json -i b=1,2,3 --fit --boxes y", 1, &["[1, 1, 3]", "no boxes"]),
    ]);
}

#[test]
fn an_output_may_have_a_range_of_its_own() {
    let scratch = Scratch::new();
    write_grey(&scratch, "a.png", 2, &[40, 200]);
    for shape in ["1 1 h w", "1 3 h w"] {
        write_model(&scratch, "m", &[("x", FLOAT, shape)], &["y = Identity x"]);
        scratch.json("run m.onnx -i a.png -o y.png --range 255 --mean 20 --out-range 510");
        assert_eq!(
            Frame::open(scratch.path("y.png")).unwrap().to_rgb8(),
            [10, 10, 10, 90, 90, 90],
            "{shape}"
        );
    }
    scratch.assert_refused(&[(
        "run m.onnx -i a.png -o y.npy --out-range 2",
        1,
        &["--out-range is for pictures"],
    )]);
}

#[test]
fn pictures_and_labels_come_back_to_the_sources_geometry() {
    let scratch = Scratch::new();
    frame([10, 6], 0.0).save(scratch.path("a.png")).unwrap();
    write_grey(&scratch, "labels.png", 3, &[1, 9, 5, 7, 0, 200]);
    let pixels = |name| Frame::open(scratch.path(name)).unwrap().to_rgb8();
    let rows = [
        (FLOAT, "1 3 16 12", "a.png", "pad"),
        (FLOAT, "1 16 10 3", "a.png", "letterbox"),
        (FLOAT, "1 3 h w", "a.png", "pad --size 16x8"),
        (INT64, "1 1 7 8", "labels.png", "resize"),
        (INT64, "1 1 16 8", "labels.png", "letterbox"),
    ];
    for (ty, shape, name, fit) in rows {
        write_model(&scratch, "m", &[("x", ty, shape)], &["y = Identity x"]);
        scratch.json(&format!("run m.onnx -i {name} -o y.png --fit {fit}"));
        assert_eq!(pixels("y.png"), pixels(name), "{shape}");
    }

    // A model that doubles the size doubles the source's.
    let nodes = ["four = Concat x x x x axis=1", "y = DepthToSpace four blocksize=2"];
    write_model(&scratch, "m", &[("x", FLOAT, "1 3 12 10")], &nodes);
    scratch.json("run m.onnx -i a.png -o y.png --fit letterbox");
    let (small, large) = (pixels("a.png"), pixels("y.png"));
    let doubled = (0..20 * 12).flat_map(|at| &small[3 * (at / 40 * 10 + at % 20 / 2)..][..3]);
    assert!(large.iter().eq(doubled));
}

#[test]
fn flow_is_scaled_back_in_every_format() {
    let scratch = Scratch::new();
    write_grey(&scratch, "a.png", 16, &[255; 16 * 12]);
    write_grey(&scratch, "b.png", 16, &[51; 16 * 12]);
    let inputs = [("first", FLOAT, "1 1 4 8"), ("second", FLOAT, "1 1 4 8")];
    write_model(&scratch, "m", &inputs, &["y = Concat first second axis=1"]);
    let run = |out: &str| scratch.json(&format!("run m.onnx -i a.png -i b.png --range 5 --fit -o {out}"));
    for (name, flags) in [("y.flo", ""), ("y.kitti.png", ""), ("y.pfm", ""), ("y.npy", " --flow")] {
        run(&format!("{name}{flags}"));
        let flow = FlowField::open(scratch.path(name)).unwrap();
        let is_right = |motion: &[f32]| (motion[0] - 10.0).abs() + (motion[1] - 3.0).abs() < 1e-4;
        assert!(
            (flow.width(), flow.height()) == (16, 12) && flow.as_slice().chunks(2).all(is_right),
            "{name}"
        );
    }
    run("y.png");
    scratch.json("convert y.flo wheel.png");
    assert_eq!(scratch.read("y.png"), scratch.read("wheel.png"));

    write_model(&scratch, "same", &[("x", FLOAT, "1 3 h w")], &["y = Identity x"]);
    scratch.assert_refused(&[
        ("run same.onnx -i a.png -o z.flo", 1, &["[1, 3, 12, 16]", "2 channels"]),
        ("run same.onnx -i a.png -o z.npy --bits 16", 1, &["--bits 16 is for pictures"]),
        ("run same.onnx -i a.png -o z.npy --format png", 1, &["--format", "folder"]),
        ("run same.onnx -i a.png -o z.mp4", 1, &["sequence"]),
        ("run same.onnx -i a.png -o z --resume", 2, &["folder of frames or a video"]),
    ]);
}

#[test]
fn sixteen_bits_go_through_unchanged() {
    let scratch = Scratch::new();
    let samples = [0_u16, 1, 255, 256, 40001, 65535].map(u16::to_be_bytes).concat();
    let rows = [
        (FLOAT, "1 3 h w", png::ColorType::Rgb),
        (FLOAT, "1 1 h w", png::ColorType::Grayscale),
        (INT64, "1 h w", png::ColorType::Grayscale),
    ];
    for (ty, shape, colour) in rows {
        let file = std::fs::File::create(scratch.path("a.png")).unwrap();
        let mut encoder = png::Encoder::new(file, 6 / colour.samples() as u32, 1);
        encoder.set_color(colour);
        encoder.set_depth(png::BitDepth::Sixteen);
        encoder.write_header().unwrap().write_image_data(&samples).unwrap();
        write_model(&scratch, "m", &[("x", ty, shape)], &["y = Identity x"]);
        scratch.json("run m.onnx -i a.png -o out --bits 16");
        let mut reader =
            png::Decoder::new(std::io::Cursor::new(scratch.read("out/y.png"))).read_info().unwrap();
        let mut found = vec![0; reader.output_buffer_size().unwrap()];
        assert_eq!(
            (reader.next_frame(&mut found).unwrap().color_type, &found),
            (colour, &samples),
            "{shape}"
        );
    }
}
