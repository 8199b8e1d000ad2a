//! How a model is laid out: the order of its nodes, the ranks of its values, and its files.

use std::fs;

use anywarp::internals::Random;
use anywarp::{Device, ErrorKind, Model, SpatialCorrelation, Tensor};

use crate::forge::*;
use crate::support::devices;
use crate::support::scratch::Scratch;
use crate::{error_of, open};

#[test]
fn nodes_may_come_in_any_order() {
    let mut lines = ["a = Neg x", "b = Relu a", "c = Mul a a", "y = Sub c b"];
    let x = Tensor::new([2], vec![-3.0, 2.0]).unwrap();
    for turn in 0..8 {
        lines.rotate_left(1);
        lines.swap(0, turn % 3);
        let parts = [input("x", FLOAT, "n"), lines.map(node).concat(), output("y")];
        let outputs =
            open(&Device::cpu().unwrap(), &model(&parts)).unwrap().run(&[("x", (&x).into())]).unwrap();
        assert_eq!(outputs["y"].as_f32().unwrap(), [6.0, 4.0], "{lines:?}");
    }
}

#[test]
fn a_spatial_correlations_five_axes_go_into_any_node() {
    let x = Random::new(3).tensor([2, 4, 5, 8], 1.0);
    let volume = Device::cpu().unwrap().spatial_correlation(&x, &x, SpatialCorrelation::new([3, 3])).unwrap();
    type Row = (&'static str, fn(f32) -> f32);
    let rows: [Row; 6] = [
        ("LeakyRelu v alpha=0.5", |v| v.max(0.5 * v)),
        ("Div v four", |v| v / 4.0),
        ("Mul v v", |v| v * v),
        ("Identity v", |v| v),
        ("Reshape v shape", |v| v),
        ("Flatten v", |v| v),
    ];
    let mut parts = vec![
        input("x", FLOAT, "n c h w"),
        floats("four", &[], &[4.0]),
        integers("shape", &[4], &[2, 9, 5, 8]),
        node("v = anywarp::SpatialCorrelation x x patch_size=3"),
        output("v"),
    ];
    for (index, (line, _)) in rows.iter().enumerate() {
        parts.extend([node(&format!("{index} = {line}")), output(&index.to_string())]);
    }
    for device in devices() {
        let outputs = open(&device, &model(&parts)).unwrap().run(&[("x", (&x).into())]).unwrap();
        assert_eq!(outputs["v"].shape(), [2, 3, 3, 5, 8]);
        for (index, (line, function)) in rows.iter().enumerate() {
            let want: Vec<f32> = volume.as_slice().iter().map(|&value| function(value)).collect();
            assert!(error_of(outputs[&index.to_string()].as_f32().unwrap(), &want) < 1e-5, "{line}");
        }
    }
}

#[test]
fn an_open_model_keeps_its_external_weights_or_fails() {
    let bytes = |value: f32| value.to_le_bytes().repeat(100);
    // Enough files that some are not kept open.
    for count in [1, 20] {
        for change in ["touched", "replaced", "deleted", "rewritten", "truncated"] {
            let (scratch, names): (_, Vec<_>) =
                (Scratch::new(), (0..count).map(|n| format!("w{n}")).collect());
            let mut parts =
                vec![input("x", FLOAT, "1"), node(&format!("y = Sum x {}", names.join(" "))), output("y")];
            for name in &names {
                scratch.write(name, bytes(2.0));
                parts.push(tensor(name, FLOAT, &[100], external(name, 0)));
            }
            scratch.write("model.onnx", model(&parts));
            let model = Model::open(&Device::cpu().unwrap(), scratch.path("model.onnx")).unwrap();

            let last = &names[count - 1];
            let (path, time) =
                (scratch.path(last), scratch.path(last).metadata().unwrap().modified().unwrap());
            match change {
                "touched" => scratch.write(last, bytes(2.0)),
                "replaced" => {
                    scratch.write("new", bytes(3.0));
                    fs::rename(scratch.path("new"), path).unwrap();
                }
                "deleted" => fs::remove_file(path).unwrap(),
                "rewritten" => {
                    scratch.write(last, bytes(3.0));
                    fs::File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
                }
                _ => scratch.write(last, [0; 10]),
            }
            let is_kept = change == "touched" || (count == 1 && matches!(change, "replaced" | "deleted"));
            let sum = model.run(&[("x", Tensor::new([1], vec![0.0]).unwrap().into())]);
            let sum = sum.map(|outputs| outputs["y"].as_f32().unwrap()[99]).map_err(|error| error.kind());
            assert_eq!(
                sum,
                if is_kept { Ok(2.0 * count as f32) } else { Err(ErrorKind::Io) },
                "{change}, of {count}"
            );
        }
    }
}

#[test]
fn weights_that_arrive_in_a_run_give_what_constants_do() {
    let random = &mut Random::new(5);
    let [x, w, b, offsets] =
        [&[2, 6, 9, 11][..], &[6, 3, 3, 3], &[6], &[2, 18, 7, 9]].map(|shape| random.tensor(shape, 1.0));
    let nodes = [
        "plain = Conv x w b group=2",
        "wide = ConvTranspose x w b group=2 strides=2,1 dilations=1,2",
        "moved = DeformConv x w offsets b group=2",
    ];
    let common = [
        input("x", FLOAT, "2 6 9 11"),
        input("offsets", FLOAT, "2 18 7 9"),
        nodes.map(node).concat(),
        ["plain", "wide", "moved"].map(output).concat(),
    ];
    let given =
        [("x", &x), ("offsets", &offsets), ("w", &w), ("b", &b)].map(|(name, tensor)| (name, tensor.into()));
    let stored =
        model(&[common.concat(), floats("w", &[6, 3, 3, 3], w.as_slice()), floats("b", &[6], b.as_slice())]);
    let want = open(&Device::cpu().unwrap(), &stored).unwrap().run(&given[..2]).unwrap();
    for device in devices() {
        let open =
            open(&device, &model(&[common.concat(), input("w", FLOAT, "6 3 3 3"), input("b", FLOAT, "6")]))
                .unwrap();
        for (name, got) in open.run(&given).unwrap() {
            assert!(
                error_of(got.as_f32().unwrap(), want[&name].as_f32().unwrap()) < 2e-5,
                "{}: {name}",
                device.info()
            );
        }
    }
}
