//! `anywarp run` and `inspect`, and the other commands on ONNX models.

use anywarp::Frame;
use serde_json::json;

use crate::forge::*;
use crate::support::scratch::{Scratch, frame};
use crate::support::weights::{entries, write};

/// `same.onnx` gives its input back, and its channels' means.
fn folder(ty: i64, shape: &str, axes: &str) -> Scratch {
    let scratch = Scratch::new();
    let nodes = [
        node("same/x = Identity x"),
        node("real = Cast x to=1"),
        node(&format!("means = ReduceMean real axes={axes} keepdims=0")),
    ];
    scratch.write(
        "same.onnx",
        model_of_opset(
            13,
            &[&nodes[..], &[input("x", ty, shape), output("same/x"), output("means")]].concat(),
        ),
    );
    Frame::from_rgb8(2, 2, &[255, 51, 0].repeat(4)).unwrap().save(scratch.path("orange.png")).unwrap();
    frame([20, 12], 0.0).save(scratch.path("waves.png")).unwrap();
    scratch
}

/// The header, and the floats.
fn npy(scratch: &Scratch, name: &str) -> (String, Vec<f32>) {
    let bytes = scratch.read(name);
    let (header, data) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1);
    (String::from_utf8_lossy(header).into(), bytemuck::pod_collect_to_vec(data))
}

#[test]
fn pictures_take_the_layout_and_the_range_that_are_asked_for() {
    let rows: [(_, _, _, _, &str, &[f32]); 7] = [
        (FLOAT, "1 3 h w", "2,3", "", "(1, 3, )", &[1.0, 0.2, 0.0]),
        (
            FLOAT,
            "1 3 h w",
            "2,3",
            " --bgr --range 255 --mean 1,1,55 --std 2",
            "(1, 3, )",
            &[-0.5, 25.0, 100.0],
        ),
        (FLOAT, "n h w 3", "1,2", " -i orange.png", "(2, 3, )", &[1.0, 0.2, 0.0, 1.0, 0.2, 0.0]),
        (FLOAT, "1 t 3 h w", "2,3,4", " -i x=orange.png", "(1, 2, )", &[0.4, 0.4]),
        (FLOAT, "3 h w", "1,2", "", "(3, )", &[1.0, 0.2, 0.0]),
        (FLOAT, "1 1 h w", "2,3", "", "(1, 1, )", &[0.4164]),
        (INT64, "1 3 h w", "2,3", " --mean 9", "(1, 3, )", &[255.0, 51.0, 0.0]),
    ];
    for (ty, shape, axes, flags, means_shape, want) in rows {
        let scratch = folder(ty, shape, axes);
        scratch.json(&format!("run same.onnx -i x=orange.png -o out{flags}"));
        let (header, means) = npy(&scratch, "out/means.npy");
        assert!(
            header.contains(means_shape) && crate::error_of(&means, want) < 1e-4,
            "{shape}{flags}: {header} {means:?}"
        );
    }
}

#[test]
fn outputs_go_back_in_as_inputs() {
    let (scratch, levels) = (folder(FLOAT, "1 3 h w", "2,3"), "--bgr --mean 0.4,0.5,0.6 --std 0.2,0.3,0.1");
    let report = scratch.json(&format!("run same.onnx -i waves.png -o out/ {levels} --verify --profile"));
    assert_eq!(report["outputs"][0], json!({ "name": "same/x", "type": "float32", "shape": [1, 3, 12, 20] }));
    assert!(
        report["verify"]["agrees"] == true && report["profile"]["layers"][0]["name"] == "make means",
        "{report}"
    );
    scratch.json(&format!("run same.onnx -i out/same_x.npy -o back.png --output same/x {levels}"));
    let [before, after] =
        ["waves.png", "back.png"].map(|name| Frame::open(scratch.path(name)).unwrap().to_rgb8());
    assert_eq!(before, after);

    scratch.json("run same.onnx -i x=out/same_x.npy -o all.safetensors");
    scratch.write(
        "next.onnx",
        model(&[
            input("means", FLOAT, "1 3"),
            input("same/x", FLOAT, "1 3 h w"),
            node("y = Neg means"),
            output("y"),
        ]),
    );
    scratch.json("run next.onnx -i all.safetensors -o y.npy");
    assert_eq!(
        npy(&scratch, "y.npy").1,
        npy(&scratch, "out/means.npy").1.iter().map(|mean| -mean).collect::<Vec<_>>()
    );
}

#[test]
fn arrays_of_any_order_are_read() {
    let scratch = folder(INT64, "2 3", "1");
    let header = format!("{:117}\n", "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }");
    let values = [1_i16, -10, 2, -20, 3, -30].map(i16::to_be_bytes).concat();
    scratch.write("x.npy", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &values].concat());
    scratch.json("run same.onnx -i x.npy -o means.npy --output means");
    assert_eq!(npy(&scratch, "means.npy").1, [2.0, -20.0]);
}

#[test]
fn mistakes_are_named_and_change_no_file() {
    folder(FLOAT, "1 3 2 2", "2,3").assert_refused(&[
        ("run same.onnx -o out", 1, &["\"x\" is missing", "float32 [1, 3, 2, 2]"]),
        ("run same.onnx -i waves.png -o out", 1, &["was given shape [1, 3, 12, 20]"]),
        ("run same.onnx -i image=orange.png -o out", 1, &["no input \"image\""]),
        ("run same.onnx -i x=absent.npy -o out", 1, &["absent.npy: no such file"]),
        ("run same.onnx -i orange.png -i waves.png -o out", 1, &["differ in size"]),
        ("run same.onnx -i orange.png -o out.png", 1, &["there are 2", "--output"]),
        ("run same.onnx -i orange.png -o out.png --output z", 1, &["no output \"z\"", "means"]),
        ("run same.onnx -i orange.png -o orange.png --output same/x", 1, &["also the input"]),
        ("run same.onnx -i orange.png -o out.jpg", 1, &["unknown ending"]),
        ("run same.onnx -i orange.png -o out --std 0", 2, &["above 0"]),
        ("run orange.png -o out", 1, &["not an ONNX model"]),
        ("inspect absent.onnx", 1, &["no such file"]),
    ]);
}

#[test]
fn no_output_replaces_a_file_that_the_job_reads() {
    let scratch = folder(FLOAT, "1 3 2 2", "2,3");
    let stored = ["w.safetensors", "y.npy", "unused.png"];
    let mut parts =
        vec![input("x", FLOAT, "1 3 2 2"), node("sum = Add x w0"), node("y = Mul sum w1"), output("y")];
    for (index, file) in stored.into_iter().enumerate() {
        scratch.write(&format!("net/{file}"), 2_f32.to_le_bytes());
        parts.push(tensor(&format!("w{index}"), FLOAT, &[1], external(file, 0)));
    }
    scratch.write("net/m.onnx", model(&parts));
    std::fs::hard_link(scratch.path("net/w.safetensors"), scratch.path("link.safetensors")).unwrap();
    let run = ["net/w.safetensors", "link.safetensors", "net/../net/y.npy", "net", "net/unused.png"];
    let bench = ["net/m.onnx", "net/w.safetensors", "orange.png"];
    let lines = (run.map(|out| format!("run net/m.onnx -i orange.png -o {out}")).into_iter())
        .chain(bench.map(|out| format!("bench net/m.onnx -i x=orange.png --seconds 0 --html {out}")));
    lines.for_each(|line| scratch.assert_refused(&[(&line, 1, &["also the input"])]));
    scratch.json("run net/m.onnx -i orange.png -o net/other.npy");
}

#[test]
fn a_highlight_reaches_the_model_and_a_picture_hides_nothing() {
    let scratch = folder(FLOAT, "1 1 h w", "2,3");
    let mut samples: Vec<f32> = (0..64 * 48).map(|index| (index % 256) as f32 / 255.0).collect();
    samples[100] = 40.0;
    let mut tiff =
        tiff::encoder::TiffEncoder::new(std::fs::File::create(scratch.path("x.tif")).unwrap()).unwrap();
    tiff.write_image::<tiff::encoder::colortype::Gray32Float>(64, 48, &samples).unwrap();
    scratch.json("run same.onnx -i x.tif -o out");
    let found = npy(&scratch, "out/same_x.npy").1;
    assert!(found.len() == samples.len() && found.iter().zip(&samples).all(|(a, b)| (a - b).abs() < 1e-5));

    let ran = scratch.run("run same.onnx -i x.tif -o y.png --output same/x");
    assert!(ran.status.success() && ran.stderr.starts_with(b"warning: 1 of the output's values"), "{ran:?}");
    scratch.write("nan.onnx", model(&[input("x", FLOAT, "1 1 h w"), node("y = Div x x"), output("y")]));
    scratch.assert_refused(&[("run nan.onnx -i x.tif -o y.png", 1, &["NaN", ".npy"])]);
}

#[test]
fn inspect_describes_models_and_checkpoints() {
    let scratch = folder(FLOAT, "1 3 h w", "2,3");
    let found = scratch.json("inspect same.onnx");
    assert_eq!(found["inputs"], json!([{ "name": "x", "type": "float32", "shape": [1, 3, "h", "w"] }]));
    assert!(found["operators"]["ReduceMean"] == 1 && found["runnable"] == true, "{found}");

    scratch.write("odd.onnx", model(&[input("x", FLOAT, "2 3"), node("y = MatMul x x"), output("y")]));
    assert!(
        scratch
            .printed("inspect odd.onnx")
            .contains("cannot run it:\n  node \"make y\" (MatMul): the shapes")
    );

    write(&scratch.path("raft.safetensors"), &entries("RAFT small"));
    let found = scratch.json("inspect raft.safetensors");
    assert!(
        found["about"] == "RAFT small" && found["parameters"] == 990_162 && found["runnable"] == true,
        "{found}"
    );
    write(&scratch.path("part.safetensors"), &entries("RAFT small")[..6]);
    assert_eq!(scratch.json("inspect part.safetensors")["runnable"], false);
}

#[test]
fn bench_and_tune_take_models() {
    let scratch = Scratch::new();
    let weight = floats("w", &[8, 3, 3, 3], &[0.1; 216]);
    scratch.write(
        "net.onnx",
        model(&[input("x", FLOAT, "n 3 h w"), weight, node("y = Conv x w pads=1,1,1,1"), output("y")]),
    );
    scratch.printed("tune net.onnx --size 40x30");
    for line in ["bench net.onnx", "bench --weights net.onnx"] {
        let report: serde_json::Value =
            serde_json::from_str(&scratch.printed(&format!("{line} --size 40x30 --seconds 0 --json")))
                .unwrap();
        let results = report["devices"][0]["results"].as_array().unwrap();
        assert!(
            results.len() == 1 && results[0]["work"] == "1x3x30x40" && results[0]["times"]["tuned"] == true,
            "{report}"
        );
    }
    scratch.assert_refused(&[("bench net.onnx", 1, &["give --size"])]);
}

#[test]
fn labels_are_a_pictures_stored_numbers() {
    let rows: [(_, _, &[u8], _); 3] = [
        (png::ColorType::Indexed, png::BitDepth::Two, &[0b0111_0000], 2.0),
        (png::ColorType::Grayscale, png::BitDepth::Sixteen, &[0, 1, 0x65, 0x91], 13001.0),
        (png::ColorType::Rgb, png::BitDepth::Eight, &[4, 4, 4, 8, 8, 8], 6.0),
    ];
    let scratch = folder(INT64, "1 1 h w", "2,3");
    for (colour, depth, row, mean) in rows {
        let mut encoder = png::Encoder::new(std::fs::File::create(scratch.path("labels.png")).unwrap(), 2, 1);
        encoder.set_color(colour);
        encoder.set_depth(depth);
        if colour == png::ColorType::Indexed {
            encoder.set_palette([200; 12].as_slice());
        }
        encoder.write_header().unwrap().write_image_data(row).unwrap();
        scratch.json("run same.onnx -i labels.png -o out");
        assert_eq!(npy(&scratch, "out/means.npy").1, [mean]);
    }
    let refusal = scratch.command("run same.onnx -i orange.png -o out").output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("not 8-bit grey"));
}
