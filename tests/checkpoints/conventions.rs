//! Files that ptlflow or mmflow wrote give its flow. `tests/ptlflow_models.py` compares with ptlflow's code itself.

use std::io::Write;

use anywarp::internals::{Random, plausible_range};
use anywarp::{Device, FlowEstimator, FlowField, FlowModel, FlowOptions, Frame};
use tempfile::NamedTempFile;

use crate::forge::*;
use crate::support::weights::entries;

type Fields = Vec<(&'static str, Vec<u8>)>;

/// The most elements of any network's tensor.
const LARGEST: usize = 1024 * 1024 * 9;

/// A file of a network whose tensors are views of one storage, which is zero but for what `values` gives.
fn save(
    network: &str,
    fields: &Fields,
    name: &str,
    values: impl Fn(&str, &[usize]) -> Option<Vec<f32>>,
) -> NamedTempFile {
    let (entries, mut stored, mut offsets) = (entries(network), Vec::new(), Vec::new());
    let mut shared = std::collections::HashMap::new();
    for entry in &entries {
        // Large tensors of one shape are one, which keeps the file small.
        let identity =
            (entry.shape.clone(), (entry.shape.iter().product::<usize>() < 100_000).then_some(&entry.key));
        offsets.push(*shared.entry(identity).or_insert_with(|| {
            let start = stored.len();
            stored.extend(values(&entry.key, &entry.shape)?);
            Some(start)
        }));
    }
    let count = stored.len() + LARGEST;
    let tensors = entries.iter().zip(offsets).map(|(entry, offset)| {
        let shape: Vec<_> = entry.shape.iter().map(|&side| side as i64).collect();
        let strides: Vec<i64> = (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect();
        let view = view_of(
            "torch.FloatStorage",
            count as i64,
            offset.unwrap_or(stored.len()) as i64,
            &shape,
            &strides,
        );
        (entry.key.as_str(), call("torch._utils._rebuild_tensor", &view))
    });
    let root = dict(&[&fields[..], &[("state_dict", dict(&tensors.collect::<Vec<_>>()))]].concat());
    let (head, mut file) = (legacy_head(&root, count as u64), NamedTempFile::with_suffix(name).unwrap());
    file.write_all(&head).and_then(|()| file.write_all(bytemuck::cast_slice(&stored))).unwrap();
    file.as_file().set_len((head.len() + 4 * count) as u64).unwrap();
    file
}

fn seeded(key: &str, shape: &[usize]) -> Option<Vec<f32>> {
    let ((centre, reach), mut random) = (plausible_range(key, shape), Random::named(key));
    // More than is plausible, so that the frames still matter after the last layer.
    let reach = if shape.len() == 4 { 1.4 * reach } else { reach };
    Some((0..shape.iter().product()).map(|_| centre as f32 + reach as f32 * random.signed()).collect())
}

fn lightning(version: &str, arguments: &Fields) -> Fields {
    vec![("pytorch-lightning_version", text(version)), ("hyper_parameters", dict(arguments))]
}

/// As version 0.4 saves a model.
fn ptlflow(arguments: Fields) -> Fields {
    lightning(
        "2.5.0",
        &[arguments, vec![("metric_interpolate_pred_to_target_size", b"\x89".into())]].concat(),
    )
}

/// As earlier versions do.
fn namespace(version: &str, stride: i64, arguments: Fields) -> Fields {
    let arguments = dict(&[arguments, vec![("wdecay", float(1e-4))]].concat());
    let namespace = [call("argparse.Namespace", &[]), arguments, b"b".into()].concat();
    lightning(version, &vec![("args", namespace), ("output_stride", int(stride))])
}

pub fn flow(
    file: &NamedTempFile,
    [width, height]: [usize; 2],
    options: &FlowOptions,
) -> anywarp::Result<FlowField> {
    let frames = [0, 1].map(|time| {
        let level = |at: usize| {
            let (x, y, channel) = (at / 3 % width + 3 * time, at / 3 / width + time, at % 3);
            ((x * x / 16 + x * y / (8 + 5 * channel) + 3 * y) % (90 + 60 * channel) + 30 * time) as u8
        };
        Frame::from_rgb8(width, height, &(0..3 * width * height).map(level).collect::<Vec<_>>()).unwrap()
    });
    let estimator =
        FlowEstimator::new(&Device::cpu()?, &FlowModel::open(file.path())?, width, height, options)?;
    estimator.estimate(&frames[0], &frames[1])
}

#[test]
fn the_file_decides_the_scale_of_flownet2sd() {
    let command = vec![("_class_path", text("ptlflow.models.flownet.flownetsd")), ("div_flow", int(10))];
    let rows = [
        ("the original's", vec![("epoch", int(0)), ("best_EPE", float(1e10))], ".pth.tar", 20.0),
        ("another program's", lightning("2.5.0", &vec![("div_flow", float(0.05))]), ".ckpt", 20.0),
        ("ptlflow's", ptlflow(vec![("div_flow", float(20.0))]), ".ckpt", 0.05),
        ("that of its command", lightning("2.5.0", &command), ".ckpt", 0.1),
        ("one that it publishes", vec![], "flownetsd-things-c5f3124e.ckpt", 0.05),
    ];
    for (why, fields, name, factor) in rows {
        let file = save("FlowNet2SD", &fields, name, |key, _| {
            (key == "predict_flow2.bias").then(|| vec![10.0, -4.0])
        });
        let [x, y] = flow(&file, [64; 2], &FlowOptions::new()).unwrap().get(30, 30).unwrap();
        assert!((x / factor - 10.0).abs() < 1e-3 && (y / factor + 4.0).abs() < 1e-3, "{why}: {x}, {y}");
    }
}

/// The right values are from ptlflow 0.4.2, and for Lightning 1.6 from ptlflow 0.2.7, on these weights and frames.
#[test]
#[ignore = "slow"]
fn seeded_networks_give_ptlflows_flow() {
    let rows: [(&str, Fields, [usize; 2], [f32; 6]); 6] = [
        (
            "RAFT small",
            ptlflow(vec![("iters", int(3))]),
            [141, 131],
            [1.7185, 2.8228, -0.9407, 0.872, 7.0745, -3.0469],
        ),
        (
            "RAFT small",
            namespace("1.6.5", 8, vec![("iters", int(2)), ("corr_radius", int(4))]),
            [261, 259],
            [0.0746, 1.1184, -3.6862, 3.371, 0.7978, -0.1651],
        ),
        (
            "PWC-Net",
            namespace("1.9.5", 64, vec![("div_flow", float(10.0))]),
            [141, 131],
            [0.4081, -0.5259, 0.493, -1.6776, 0.4992, -1.3889],
        ),
        (
            "PWC-Net",
            namespace("1.6.5", 64, vec![]),
            [141, 131],
            [1.2727, -2.0726, 0.9093, -4.518, 0.5914, -4.9769],
        ),
        (
            "FlowNet2S",
            namespace("1.6.5", 64, vec![]),
            [141, 131],
            [2.4201, 1.0676, 3.574, 1.134, 3.2862, 1.6],
        ),
        (
            "FlowNet2",
            ptlflow(vec![("div_flow", float(2.0))]),
            [141, 131],
            [-0.0552, 0.0159, 0.0716, 0.0762, 0.0575, 0.0717],
        ),
    ];
    let mut failures = Vec::new();
    for (row, (network, fields, size, expected)) in rows.into_iter().enumerate() {
        let file = save(network, &fields, ".ckpt", seeded);
        let flow = flow(&file, size, &FlowOptions::new()).unwrap();
        let found = [(0, 0), (70, 60), (139, 125)].map(|(x, y)| flow.get(x, y).unwrap());
        if found.as_flattened().iter().zip(expected).any(|(found, expected)| (found - expected).abs() > 5e-4)
        {
            failures.push(format!("row {row}, {network}: {found:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn stored_iterations_are_the_default() {
    // Each iteration adds the last bias, in eighths of a pixel.
    let step = |key: &str, _: &[usize]| key.ends_with("flow_head.conv2.bias").then(|| vec![0.125, 0.0]);
    for (fields, options, expected) in [
        (ptlflow(vec![("iters", int(5))]), FlowOptions::new(), 5.0),
        (ptlflow(vec![("iters", int(999))]), FlowOptions::new().iterations(2), 2.0),
        (ptlflow(vec![]), FlowOptions::new(), 32.0),
        (lightning("2.5.0", &vec![("iters", int(6))]), FlowOptions::new(), 6.0),
        (lightning("2.5.0", &vec![("iters", int(100_000))]), FlowOptions::new(), 20.0),
    ] {
        let [x, _] =
            flow(&save("RAFT small", &fields, ".ckpt", step), [16; 2], &options).unwrap().get(9, 9).unwrap();
        assert!((x - expected).abs() < 1e-3, "{x} instead of {expected}");
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_is_named() {
    for (network, name, value) in [
        ("RAFT small", "corr_radius", int(2)),
        ("RAFT large", "corr_levels", int(3)),
        ("RAFT small", "iters", int(0)),
        ("RAFT small", "iters", int(999)),
        ("SEA-RAFT S", "corr_radius", int(3)),
        ("NeuFlow v2", "iters_s8", int(999)),
        ("NeuFlow v2", "iters_s16", int(0)),
        ("PWC-Net", "md", int(3)),
        ("PWC-Net", "div_flow", text("auto")),
        ("PWC-Net", "output_stride", int(32)),
    ] {
        let file = save(network, &ptlflow(vec![(name, value)]), ".ckpt", |_, _| None);
        let error = flow(&file, [16; 2], &FlowOptions::new()).unwrap_err().to_string();
        assert!(error.contains(&format!("setting `{name}` is")), "{error}");
    }
}

/// Longer than other texts that are kept, as a real one is.
fn mmflow(config: &str) -> Fields {
    let config = format!("work_dir = '{}'\n{config}\n", "x".repeat(2000));
    vec![(
        "meta",
        dict(&[("config", [b"X", &(config.len() as u32).to_le_bytes()[..], config.as_bytes()].concat())]),
    )]
}

#[test]
fn the_newer_networks_run_the_iterations_that_their_files_ask_for() {
    let step = |key: &str, shape: &[usize]| {
        let heads = ["flow_head.2.bias", "flow_pred.predict_layer.bias", "refine_s8.conv3.bias"];
        let first = |value| [vec![value], vec![0.0; shape[0] - 1]].concat();
        (heads.iter().any(|head| key.ends_with(head)).then(|| first(0.125)))
            .or((key == "refine_s16.conv3.bias").then(|| first(100.0 / 16.0)))
    };
    let decoder = "model = dict(decoder=dict(\n type='RAFTDecoder', max_iters=9, iters=3),";
    // SEA-RAFT takes a step before its first iteration. A coarse one of NeuFlow's adds 100 pixels.
    for (network, fields, name, title, expected) in [
        ("SEA-RAFT S", vec![], ".pth", "SEA-RAFT S", 5.0),
        ("SEA-RAFT M", ptlflow(vec![]), ".ckpt", "SEA-RAFT M", 5.0),
        ("SEA-RAFT M", ptlflow(vec![("iters", int(12))]), ".ckpt", "SEA-RAFT L", 13.0),
        ("NeuFlow v2", vec![], ".pth", "", 108.0),
        ("NeuFlow v2", ptlflow(vec![("iters_s16", int(2)), ("iters_s8", int(3))]), ".ckpt", "", 203.0),
        ("RAFT large (mmflow)", vec![], ".pth", "", 32.0),
        ("RAFT large (mmflow)", vec![], "raft_8x2_100k_flyingchairs.pth", "", 12.0),
        ("RAFT large (mmflow)", mmflow(&format!("{decoder} test_cfg=dict())")), ".pth", "", 3.0),
        ("RAFT large (mmflow)", mmflow(&format!("{decoder} test_cfg=dict(iters=5))")), ".pth", "", 5.0),
    ] {
        let file = save(network, &fields, name, step);
        assert!(FlowModel::open(file.path()).unwrap().name().starts_with(title));
        // NeuFlow's blank features match the centre, which moves these two pixels equally and oppositely.
        let flow = flow(&file, [48; 2], &FlowOptions::new()).unwrap();
        let x = (flow.get(23, 24).unwrap()[0] + flow.get(24, 24).unwrap()[0]) / 2.0;
        assert!((x - expected).abs() < 1e-3, "{network}: {x} instead of {expected}");
    }
}

#[test]
fn the_file_decides_the_order_of_red_and_blue() {
    let rgb = mmflow("dict(type='Normalize', mean=[0.0, 0.0, 0.0], std=[255.0, 255.0, 255.0], to_rgb=True)");
    for (network, fields, name) in [
        ("NeuFlow v2", ptlflow(vec![]), ".ckpt"),
        ("NeuFlow v2", vec![], "neuflow2-mixed-acac1a70.ckpt"),
        ("PWC-Net (mmflow)", rgb, ".pth"),
    ] {
        // The layers that read the frames, with their channels reversed.
        let reversed = |key: &str, shape: &[usize]| {
            let values = seeded(key, shape)?;
            let [_, 3, height, width] = *shape else { return Some(values) };
            let filters = values.chunks(3 * height * width);
            Some(filters.flat_map(|filter| filter.chunks(height * width).rev()).flatten().copied().collect())
        };
        let [own, same, other] = [
            save(network, &fields, name, seeded),
            save(network, &vec![], ".pth", reversed),
            save(network, &vec![], ".pth", seeded),
        ]
        .map(|file| flow(&file, [64; 2], &FlowOptions::new()).unwrap().into_vec());
        let [same, other] =
            [same, other].map(|flow| flow.iter().zip(&own).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max));
        assert!(same < 2e-3 && other > 20.0 * same, "{network}: {same} and {other}");
    }
}

#[test]
fn a_setting_of_mmflow_that_cannot_be_honoured_is_named() {
    for (network, config, name) in [
        ("PWC-Net (mmflow)", "dict(type='PWCNetDecoder', flow_div=20.0, scaled=True)", "scaled"),
        ("PWC-Net (mmflow)", "dict(type='PWCNetDecoder', flow_div=10.0)", "flow_div"),
        ("PWC-Net (mmflow)", "dict(type='Warp', align_corners=False)", "align_corners"),
        ("RAFT large (mmflow)", "dict(type='Normalize', mean=[127.5, 127.5, 0.0])", "mean"),
        ("RAFT large (mmflow)", "test_cfg=dict(iters=0)", "iters"),
    ] {
        let error = FlowModel::open(save(network, &mmflow(config), ".pth", |_, _| None).path()).unwrap_err();
        assert!(error.to_string().contains(&format!("setting `{name}` is")), "{error}");
    }
}
