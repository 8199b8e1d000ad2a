//! ONNX models through the library. `node_tests.py` and `exports.py` hold them against ONNX's own cases and PyTorch.
#![cfg(feature = "cli")]

mod command;
mod forge;
mod integers;
mod numbers;
mod refusals;
mod structure;
#[path = "../support/mod.rs"]
mod support;

use anywarp::internals::{Inputs, Random, Session, operator_table};
use anywarp::{Array, Correlation, Deform, Device, Model, Pooling, Resample2d, RoiAlign, Tensor};
use forge::*;
use support::scratch::Scratch;
use support::{devices, in_repository, test_data};

fn open(device: &Device, bytes: &[u8]) -> anywarp::Result<Model> {
    let scratch = Scratch::new();
    scratch.write("model.onnx", bytes);
    Model::open(device, scratch.path("model.onnx"))
}

fn error_of(got: &[f32], want: &[f32]) -> f32 {
    assert_eq!(got.len(), want.len());
    let largest =
        |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).max_by(f32::total_cmp).unwrap();
    largest(&mut got.iter().zip(want).map(|(a, b)| a - b)) / largest(&mut want.iter().copied())
}

#[test]
#[ignore = "needs ANYWARP_TEST_DATA"]
fn the_fixtures_give_pytorchs_outputs() {
    let names = [
        "rrsgan",
        "edvr",
        "dcn-resnet-roialign",
        "pix2pixhd",
        "raft-small",
        "deformable-attention",
        "aliked-t16",
    ];
    for device in devices() {
        for (name, size) in names.map(|name| (name, "")).into_iter().chain([("aliked-t16", "-tall")]) {
            let folder = test_data("fixtures/onnx").join(name);
            let model = Model::open(&device, folder.join("model.onnx")).unwrap();
            let read = |stem| {
                Inputs { files: vec![folder.join(format!("{stem}{size}.safetensors"))], ..Inputs::default() }
                    .read(&model)
                    .unwrap()
            };
            let outputs = model.run(&read("inputs")).unwrap();
            assert_eq!(outputs.len(), read("outputs").len());
            for (output, want) in read("outputs") {
                assert_eq!(outputs[&output].shape(), want.shape(), "{name}: {output}");
                let error = error_of(outputs[&output].as_f32().unwrap(), want.as_f32().unwrap());
                println!("{name}{size} on {}: {output} is off by {error:.1e}", device.info());
                assert!(error <= 1e-4);
            }
        }
    }
}

#[test]
fn custom_nodes_are_the_public_operators() {
    let random = &mut Random::new(4);
    let [x, other, flow, offset, mask, weight] =
        [[2, 4, 7, 9], [2, 4, 7, 9], [2, 2, 7, 9], [2, 18, 7, 6], [2, 9, 7, 6], [6, 4, 3, 3]]
            .map(|shape| random.tensor(shape, 2.0));
    let rois = Tensor::new([2, 5], vec![1.0, 1.5, 2.0, 14.0, 9.0, 0.0, 0.0, 0.0, 5.0, 5.0]).unwrap();
    let (cpu, taps) = (Device::cpu().unwrap(), Deform::new().stride([1, 2]).padding([1, 2]));
    let pooling = RoiAlign::new([2, 3]).spatial_scale(0.5).aligned(true).mode(Pooling::Max);
    let rows = [
        (
            "anywarp::Correlation x other max_displacement=2 stride2=2",
            cpu.correlation(&x, &other, Correlation::new(2).stride2(2)),
        ),
        ("anywarp::Resample2d x flow", cpu.resample2d(&x, &flow, Resample2d::bilinear())),
        ("anywarp::Resample2d x flow bilinear=0", cpu.resample2d(&x, &flow, Resample2d::nearest())),
        ("anywarp::ChannelNorm x", cpu.channelnorm(&x)),
        (
            "mmcv::MMCVDeformConv2d x offset weight stride=1,2 padding=1,2 bias=0",
            cpu.deform_conv(&x, &offset, None, &weight, None, taps),
        ),
        (
            "mmdeploy::MMCVDeformConv2d x offset weight stride=1,2 padding=1,1,2,2",
            cpu.deform_conv(&x, &offset, None, &weight, None, taps),
        ),
        (
            "mmcv::MMCVModulatedDeformConv2d x offset mask weight stride=1,2 padding=1,2 dilation=1",
            cpu.deform_conv(&x, &offset, Some(mask.view()), &weight, None, taps),
        ),
        (
            "mmcv::MMCVRoiAlign x rois output_height=2 output_width=3 spatial_scale=0.5 aligned=1 mode=max",
            cpu.roi_align(&x, &rois, pooling),
        ),
    ];
    let inputs = [
        ("x", &x),
        ("other", &other),
        ("flow", &flow),
        ("offset", &offset),
        ("mask", &mask),
        ("rois", &rois),
    ];
    let mut parts: Vec<_> =
        inputs.iter().map(|(name, tensor)| input(name, FLOAT, &"n ".repeat(tensor.shape().len()))).collect();
    parts.push(floats("weight", &[6, 4, 3, 3], weight.as_slice()));
    parts.extend(
        rows.iter()
            .enumerate()
            .flat_map(|(index, (line, _))| [node(&format!("{index} = {line}")), output(&index.to_string())]),
    );
    for device in devices() {
        let outputs = open(&device, &model(&parts))
            .unwrap()
            .run(&inputs.map(|(name, tensor)| (name, tensor.into())))
            .unwrap();
        for (index, (line, want)) in rows.iter().enumerate() {
            let (got, want) = (&outputs[&index.to_string()], want.as_ref().unwrap());
            assert!(
                got.shape() == want.shape() && error_of(got.as_f32().unwrap(), want.as_slice()) < 2e-5,
                "{}: {line}",
                device.info()
            );
        }
    }
}

/// Each output is the input, a view of it, a constant, or something that another output is too.
#[test]
fn any_size_runs_and_few_plans_are_kept() {
    let nodes = [
        "shape = Shape x",
        "rows = Slice shape zero one",
        "wanted = Concat rows open axis=0",
        "flat = Reshape x wanted",
        "twice = Concat flat flat axis=1",
        "sums = ReduceSum twice one keepdims=0",
        "again = Identity sums",
        "first = Slice x zero one",
    ];
    let mut parts = vec![
        input("x", FLOAT, "n 2 3"),
        integers("zero", &[1], &[0]),
        integers("one", &[1], &[1]),
        integers("open", &[1], &[6]),
    ];
    parts.extend(nodes.map(node).into_iter().chain(["x", "shape", "sums", "again", "first"].map(output)));
    for device in devices() {
        let model = open(&device, &model(&parts)).unwrap();
        for rows in (0..12).chain([11, 3]) {
            let x = Tensor::new([rows, 2, 3], (0..6 * rows).map(|value| value as f32).collect()).unwrap();
            let outputs = model.run(&[("x", (&x).into())]).unwrap();
            let sums: Vec<f32> = (0..rows).map(|row| (72 * row + 30) as f32).collect();
            assert_eq!(
                (outputs["sums"].as_f32(), outputs["again"].as_f32()),
                (Some(&sums[..]), Some(&sums[..]))
            );
            assert_eq!(outputs["shape"].as_i64().unwrap(), [rows as i64, 2, 3]);
            assert_eq!(
                (outputs["x"].as_f32().unwrap(), outputs["first"].as_f32().unwrap()),
                (x.as_slice(), &x.as_slice()[..6 * rows.min(1)])
            );
        }
        assert_eq!(Session(&model, &[]).plans(), 8);
    }
}

#[test]
fn half_precision_weights_are_read_from_beside_the_model() {
    let (scratch, weights): (_, Vec<f32>) =
        (Scratch::new(), (0..100).map(|value| value as f32 / 4.0).collect());
    let halves = weights.iter().flat_map(|&value| half::f16::from_f32(value).to_le_bytes());
    scratch.write("data/weights.bin", [0; 7].into_iter().chain(halves).collect::<Vec<_>>());
    let stored = tensor("w", FLOAT16, &[100, 1, 1, 1], external("data/weights.bin", 7));
    scratch.write(
        "model.onnx",
        model(&[
            input("x", FLOAT, "1 1 1 1"),
            stored,
            node("wide = Cast w to=1"),
            node("y = Conv x wide"),
            output("y"),
        ]),
    );
    for device in devices() {
        let model = Model::open(&device, scratch.path("model.onnx")).unwrap();
        let outputs = model.run(&[("x", Tensor::new([1; 4], vec![1.0]).unwrap().into())]).unwrap();
        assert_eq!(outputs["y"].as_f32().unwrap(), weights);
    }
}

#[test]
fn an_index_out_of_range_names_the_node_and_the_value() {
    let common = [
        input("label", INT64, "1 1 2"),
        floats("zeros", &[1, 35, 2], &[0.0; 70]),
        floats("ones", &[1, 1, 2], &[1.0; 2]),
    ];
    let rows = [
        (
            "y = ScatterElements zeros label ones axis=1",
            200,
            "(ScatterElements): the index 200 is outside -35 to 34",
        ),
        ("y = Gather zeros label axis=1", -36, "(Gather): the index -36 is outside"),
        ("y = GatherElements zeros label axis=1", 35, "the index 35 is outside"),
        ("y = Mul label label", 50_000, "(Mul): a result is not an integer of 32 bits"),
        ("y = Cast label to=2", 256, "the integer 256 is outside 0 to 255"),
    ];
    for device in devices() {
        for (line, label, words) in rows {
            let model = open(&device, &model(&[&common[..], &[node(line), output("y")]].concat())).unwrap();
            let run = |label| model.run(&[("label", Array::integers([1, 1, 2], vec![3, label]).unwrap())]);
            let error = run(label).unwrap_err().to_string();
            assert!(error.contains("node \"make y\"") && error.contains(words), "{}: {error}", device.info());
            assert!(run(34).is_ok());
        }
    }
}

/// Known indices must not be left to the device just because they are many: its scatter is serial.
#[test]
fn an_assignment_to_a_large_slice_runs_everywhere() {
    const HALF: usize = 600_000;
    let mut parts =
        vec![input("x", FLOAT, "2 n"), input("new", FLOAT, "n"), integers("shape", &[2], &[HALF as i64, 2])];
    parts.extend(
        [("zero", 0), ("one", 1), ("half", HALF as i64)].map(|(name, value)| integers(name, &[], &[value])),
    );
    parts.extend([
        integers("second", &[2], &[0, 1]),
        integers("first", &[2], &[1, 0]),
        integers("last", &[1], &[1]),
    ]);
    let nodes = [
        "count = Range zero half one",
        "column = Unsqueeze count last",
        "wide = Expand column shape",
        "places = Mul wide second",
        "pairs = Add places first",
        "y = ScatterND x pairs new",
    ];
    parts.extend(nodes.map(node).into_iter().chain([output("y")]));
    let (x, new) = (Random::new(1).tensor([2, HALF], 1.0), Random::new(2).tensor([HALF], 1.0));
    for device in devices() {
        let outputs = open(&device, &model(&parts))
            .unwrap()
            .run(&[("x", (&x).into()), ("new", (&new).into())])
            .unwrap();
        assert!(outputs["y"].as_f32().unwrap() == [&x.as_slice()[..HALF], new.as_slice()].concat());
    }
}

#[test]
fn relu_clears_what_was_masked_with_infinity() {
    let x = Tensor::new([3], vec![f32::NEG_INFINITY, -1.0, 2.0]).unwrap();
    for device in devices() {
        let model =
            open(&device, &model(&[input("x", FLOAT, "n"), node("y = Relu x"), output("y")])).unwrap();
        assert_eq!(model.run(&[("x", (&x).into())]).unwrap()["y"].as_f32().unwrap(), [0.0, 0.0, 2.0]);
    }
}

#[test]
fn the_docs_list_the_operators_that_there_are() {
    let path = in_repository("docs/onnx-operators.md");
    let page = std::fs::read_to_string(&path).unwrap().replace('\r', "");
    let wanted = format!("{}{}", &page[..page.find("| Operator |").unwrap()], operator_table());
    if std::env::var_os("ANYWARP_WRITE_DOCS").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    }
    assert!(page == wanted, "the table is out of date; run this test with ANYWARP_WRITE_DOCS=1");
}
