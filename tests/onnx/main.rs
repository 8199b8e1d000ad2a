//! ONNX models through the library. `node_tests.py` and `exports.py` hold them against ONNX's own cases and PyTorch.
#![cfg(feature = "cli")]

mod command;
mod control;
mod conversions;
mod download;
mod flow;
mod forge;
mod frames;
mod integers;
mod numbers;
mod refusals;
mod segments;
mod server;
mod structure;
#[path = "../support/mod.rs"]
mod support;
mod suppression;

use anywarp::internals::{
    Inputs, Kind, Operator, Parameter, Random, Role, SCHEMAS, Schema, Session, operator_table,
};
use anywarp::{
    Array, Correlation, CorrelationWindow, Dcnv3, Deform, DeformPsroiPool, DeformRoiPool, Device, Model,
    Pooling, Resample2d, RoiAlign, Softsplat, SpatialCorrelation, Splatting, Tensor, Upfirdn2d,
};
use forge::*;
use support::scratch::Scratch;
use support::{devices, in_repository, test_data};

fn open(device: &Device, bytes: &[u8]) -> anywarp::Result<Model> {
    let scratch = Scratch::new();
    scratch.write("model.onnx", bytes);
    Model::open(device, scratch.path("model.onnx"))
}

fn array(shape: &[usize], values: &[f32]) -> Array<'static> {
    Tensor::new(shape, values.to_vec()).unwrap().into()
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
    let wide = Correlation::new(1).kernel_size(3);
    let [places, shares] = [&[2, 3, 7, 2, 2, 2][..], &[2, 3, 7, 2, 2]].map(|shape| random.tensor(shape, 1.0));
    let attended = cpu.ms_deform_attn(&x, &[[1, 3], [1, 1]], &places, &shares);
    let [kernel, moves, taps_down, taps_across, coords, packed, pairs, shares_by_tap] = [
        &[2, 3][..],
        &[2, 2, 2, 3],
        &[2, 3, 5, 8],
        &[2, 2, 5, 8],
        &[2, 1, 4, 7],
        &[2, 4, 6, 20],
        &[2, 4, 6, 12],
        &[2, 4, 6, 6],
    ]
    .map(|shape| random.tensor(shape, 2.0));
    let window = Dcnv3::new([1, 2]).offset_scale(0.5);
    let rows = [
        (
            "anywarp::Softsplat x flow mode=avg",
            cpu.softsplat(&x, &flow, None, Softsplat::new().mode(Splatting::Average)),
        ),
        (
            "anywarp::Dcnv3 x pairs shares_by_tap kernel_size=1,2 offset_scale=0.5",
            cpu.dcnv3(&x, &pairs, &shares_by_tap, window),
        ),
        (
            "anywarp::Dcnv4 x packed groups=3 softmax=1 kernel_size=1,2 offset_scale=0.5",
            cpu.dcnv4(&x, &packed, 3, true, window),
        ),
        (
            "anywarp::DeformRoiPool x rois moves output_size=2,3",
            cpu.deform_roi_pool(&x, &rois, Some(moves.view()), DeformRoiPool::new([2, 3])),
        ),
        (
            "anywarp::DeformPsroiPool x rois output_size=4 group_size=2",
            cpu.deform_psroi_pool(&x, &rois, None, DeformPsroiPool::new([4, 4]).group_size(2)),
        ),
        ("anywarp::Sepconv x taps_down taps_across", cpu.sepconv(&x, &taps_down, &taps_across)),
        ("anywarp::StereoLookup x coords radius=2", cpu.stereo_lookup(&x, &coords, 2)),
        (
            "anywarp::Upfirdn2d x kernel up=2 pad_before=-1,2",
            cpu.upfirdn2d(&x, &kernel, Upfirdn2d::new().up([2, 2]).pad_before([-1, 2])),
        ),
        (
            "anywarp::Correlation x other max_displacement=2 stride2=2",
            cpu.correlation(&x, &other, Correlation::new(2).stride2(2)),
        ),
        ("anywarp::Resample2d x flow", cpu.resample2d(&x, &flow, Resample2d::bilinear())),
        ("anywarp::Resample2d x flow bilinear=0", cpu.resample2d(&x, &flow, Resample2d::nearest())),
        ("anywarp::ChannelNorm x", cpu.channelnorm(&x)),
        (
            "anywarp::SpatialCorrelation x other",
            cpu.spatial_correlation(&x, &other, SpatialCorrelation::new([1, 1])),
        ),
        (
            "anywarp::SpatialCorrelation x other patch_size=3 stride=1,2",
            cpu.spatial_correlation(&x, &other, SpatialCorrelation::new([3, 3]).stride([1, 2])),
        ),
        ("anywarp::Correlation x other max_displacement=1 kernel_size=3", cpu.correlation(&x, &other, wide)),
        (
            "anywarp::Correlation x other max_displacement=1 kernel_size=3 window=caffe",
            cpu.correlation(&x, &other, wide.window(CorrelationWindow::Caffe)),
        ),
        (
            "anywarp::DeformConv x offset  weight stride=1,2 padding=1,2",
            cpu.deform_conv(&x, &offset, None, &weight, None, taps),
        ),
        (
            "anywarp::DeformSample x offset mask kernel_size=3 stride=1,2 padding=1,2",
            cpu.deform_sample(&x, &offset, Some(mask.view()), [3, 3], taps),
        ),
        (
            "anywarp::RoiAlign x rois output_size=2,3 spatial_scale=0.5 aligned=1 mode=max",
            cpu.roi_align(&x, &rois, pooling),
        ),
        ("anywarp::DeformAttention x sizes places shares", attended.clone()),
        ("mmdeploy::MMCVMultiScaleDeformableAttention x sizes starts places shares", attended),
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
        ("places", &places),
        ("shares", &shares),
        ("kernel", &kernel),
        ("moves", &moves),
        ("taps_down", &taps_down),
        ("taps_across", &taps_across),
        ("coords", &coords),
        ("packed", &packed),
        ("pairs", &pairs),
        ("shares_by_tap", &shares_by_tap),
    ];
    let mut parts: Vec<_> =
        inputs.iter().map(|(name, tensor)| input(name, FLOAT, &"n ".repeat(tensor.shape().len()))).collect();
    parts.push(floats("weight", &[6, 4, 3, 3], weight.as_slice()));
    parts.extend([integers("sizes", &[2, 2], &[1, 3, 1, 1]), integers("starts", &[2], &[0, 3])]);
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
fn a_declared_node_refuses_what_its_declaration_does() {
    let x = Tensor::new([1; 4], vec![1.0]).unwrap();
    for (line, words) in [
        ("Correlation x x", "max_displacement must be given"),
        ("CorrLookup x x x", "radius must be given"),
        ("Correlation x x max_displacement=-1", "max_displacement must be an integer from 0"),
        ("Correlation x x max_displacement=1 corr_multiply=2", "only 1"),
        ("SpatialCorrelation x x stride=1,1,1", "stride must be one or two"),
        ("ChannelNorm x norm_deg=2", "\"norm_deg\" is not supported"),
        ("RoiAlign x rois output_size=1 spatial_scale=NaN", "spatial_scale must be a finite number"),
        ("RoiAlign x rois output_size=1", "the batch index 1"),
    ] {
        let rois = floats("rois", &[1, 5], &[1.0; 5]);
        let parts = [input("x", FLOAT, "1 1 1 1"), rois, node(&format!("y = anywarp::{line}")), output("y")];
        let ran =
            open(&Device::cpu().unwrap(), &model(&parts)).and_then(|model| model.run(&[("x", (&x).into())]));
        let error = ran.unwrap_err().to_string();
        assert!(error.contains(words), "{line}: {error}");
    }
}

/// Holds the table that starts with `head` to `rows`.
fn assert_table(page: &str, head: &str, rows: impl Iterator<Item = String>) {
    let path = in_repository(page);
    let text = std::fs::read_to_string(&path).unwrap().replace('\r', "");
    let start = text.find(head).unwrap_or_else(|| panic!("{page} lacks the table {head}"));
    let old: usize =
        text[start..].split_inclusive('\n').take_while(|line| line.starts_with('|')).map(str::len).sum();
    let rule = "|---".repeat(head.matches('|').count() - 1) + "|";
    let table: String = [head.to_owned(), rule].into_iter().chain(rows).map(|line| line + "\n").collect();
    if std::env::var_os("ANYWARP_WRITE_DOCS").is_some() {
        return std::fs::write(&path, [&text[..start], &table, &text[start + old..]].concat()).unwrap();
    }
    assert!(text[start..][..old] == table, "{page} is out of date; run this test with ANYWARP_WRITE_DOCS=1");
}

#[test]
fn the_docs_and_the_methods_follow_the_declarations() {
    let list = |items: Vec<String>| items.join(", ");
    let inputs = |schema: &Schema| {
        let input =
            |&(name, role)| format!("`{name}`{}", if role == Role::Optional { " (optional)" } else { "" });
        list(schema.inputs.iter().map(input).collect())
    };
    let default = |of: &Parameter| {
        of.default.as_ref().map_or("required".into(), |value| value.to_string().replace('"', "`"))
    };
    let operators = SCHEMAS.iter().map(|schema @ Schema { name, summary, outputs, .. }| {
        format!("| `{name}` | {} | `{}` | {summary} |", inputs(schema), outputs.join("`, `"))
    });
    assert_table("docs/operators.md", "| Name | Inputs | Outputs | What it computes |", operators);
    let parameters = SCHEMAS.iter().flat_map(|schema| {
        let row = |of: Parameter| {
            format!(
                "| `{}` | `{}` | {} | {} | {} |",
                schema.name,
                of.name,
                default(&of),
                of.allowed(),
                of.doc
            )
        };
        (schema.parameters)().into_iter().map(row)
    });
    assert_table("docs/operators.md", "| Operator | Parameter | Default | Values | Meaning |", parameters);
    let nodes = SCHEMAS.iter().map(|schema| {
        let attributes =
            (schema.parameters)().iter().map(|of| format!("`{}` ({})", of.name, default(of))).collect();
        format!("| `{}` | `{}` | {} | {} |", schema.title, schema.name, inputs(schema), list(attributes))
    });
    assert_table("docs/onnx.md", "| Node | Operator | Inputs | Attributes, with their defaults |", nodes);

    let [page, methods, more] =
        ["docs/operators.md", "src/api/device/operators.rs", "src/api/device/extensions.rs"]
            .map(|path| std::fs::read_to_string(in_repository(path)).unwrap());
    let methods = methods + &more;
    for Schema { name, inputs, parameters, is_public, .. } in SCHEMAS {
        let has_formula =
            page.lines().any(|line| line.starts_with('#') && line.contains(&format!("`{name}`")));
        assert!(
            !is_public || has_formula && methods.contains(&format!("pub fn {name}<")),
            "{name} lacks its section or method"
        );
        let mut late = inputs.iter().map(|input| input.1).skip_while(|&role| role != Role::Optional);
        assert!(late.all(|role| matches!(role, Role::Tensor | Role::Optional)), "{name}: see `Role`");
        // Each default is a value that its parameter allows.
        let required = parameters().into_iter().filter(|of| of.default.is_none()).map(|of| match of.kind {
            Kind::Choice(words) => format!("{:?}: {:?}", of.name, words[0]),
            _ => format!("{:?}: 1", of.name),
        });
        Operator::new(name, &format!("{{{}}}", list(required.collect()))).unwrap();
    }
}

#[test]
fn the_docs_list_the_operators_that_there_are() {
    let table = operator_table();
    let head = table.lines().next().unwrap();
    assert_table("docs/onnx-operators.md", head, table.lines().skip(2).map(String::from));
}
