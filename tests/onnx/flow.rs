//! Flow networks as ONNX files. `flow_exports.py` holds real exports against PyTorch.

use anywarp::{
    Device, ErrorKind, FlowEstimator, FlowField, FlowModel, FlowOptions, Frame, Model, OnnxFlow, wgpu31,
};

use crate::error_of;
use crate::forge::*;
use crate::support::app::apps;
use crate::support::devices;
use crate::support::scratch::{Scratch, frame, uniform};
use crate::support::weights::{checkpoint, entries};

const UINT8: i64 = 2;
/// What each component of the flow takes from the first frame's three channels and the second's.
const MIX: [[f32; 6]; 2] = [[1.0, 2.0, 4.0, -3.0, 0.5, -1.5], [-2.0, 0.25, 1.0, 5.0, -4.0, 3.0]];
const TWO: &[(&str, i64, &str)] = &[("a", FLOAT, "n 3 h w"), ("b", FLOAT, "n 3 h w")];
const JOIN: &str = "x = Concat a b axis=1";
const MIXED: &str = "y = Conv x mix";

/// `keep` is the weight of a convolution that changes nothing.
fn network(inputs: &[(&str, i64, &str)], nodes: &[&str], outputs: &str) -> Vec<u8> {
    let mut parts: Vec<_> = inputs.iter().map(|&(name, ty, shape)| input(name, ty, shape)).collect();
    parts.extend([
        floats("mix", &[2, 6, 1, 1], MIX.as_flattened()),
        floats("keep", &[2, 2, 1, 1], &[1.0, 0.0, 0.0, 1.0]),
        floats("eightfold", &[4], &[1.0, 1.0, 8.0, 8.0]),
        integers("zero", &[1], &[0]),
        integers("one", &[1], &[1]),
        integers("two", &[1], &[2]),
        integers("three", &[1], &[3]),
        integers("six_planes", &[4], &[1, 6, 0, 0]),
        graph(nodes, outputs),
    ]);
    model(&parts)
}

fn pair(size: [usize; 2]) -> [Frame; 2] {
    [frame(size, 0.0), frame(size, 3.0)]
}

fn estimate_on(
    device: &Device,
    bytes: &[u8],
    how: &OnnxFlow,
    [a, b]: &[Frame; 2],
) -> anywarp::Result<FlowField> {
    let model = FlowModel::from_bytes(bytes.into(), how)?;
    FlowEstimator::new(device, &model, a.width(), a.height(), &FlowOptions::new())?.estimate(a, b)
}

fn estimate(bytes: &[u8], how: &OnnxFlow, frames: &[Frame; 2]) -> anywarp::Result<FlowField> {
    estimate_on(&Device::cpu().unwrap(), bytes, how, frames)
}

/// The mixture of each pixel's channels, after `convert`.
fn mixed(frames: &[Frame; 2], convert: impl Fn([f32; 3]) -> [f32; 3]) -> Vec<f32> {
    let [first, second] = frames.each_ref().map(Frame::to_rgb8);
    let motion = |(first, second): (&[u8; 3], &[u8; 3])| {
        let channels = [first, second].map(|pixel| convert(pixel.map(f32::from)));
        MIX.map(|mix| {
            mix.iter().zip(channels.as_flattened()).map(|(weight, value)| weight * value).sum::<f32>()
        })
    };
    first.as_chunks().0.iter().zip(second.as_chunks().0).flat_map(motion).collect()
}

fn levels() -> OnnxFlow {
    OnnxFlow::new().range(255.0)
}

#[test]
fn every_form_of_export_gives_the_same_flow() {
    let last = "y = Transpose planes perm=0,2,3,1";
    let list = [
        JOIN,
        "first = Conv x mix",
        "wrong = Neg first",
        "2 = Conv wrong keep",
        "m = Neg 2",
        "3 = Conv m keep",
    ];
    let stack = [JOIN, "last = Conv x mix", "early = Neg last", "y = Concat early early last axis=0"];
    let coarse = "flow_low = AveragePool flow_up kernel_shape=8,8 strides=8,8";
    let rows: &[(&str, &[_], &[_], &str)] = &[
        ("two inputs", TWO, &[JOIN, MIXED], "y"),
        (
            "a larger, fixed size",
            &[("a", FLOAT, "1 3 32 48"), ("b", FLOAT, "1 3 32 48")],
            &[JOIN, MIXED],
            "y",
        ),
        ("a fixed height", &[("x", FLOAT, "1 6 24 w")], &[MIXED], "y"),
        (
            "no batch",
            &[("f", FLOAT, "6 h w")],
            &["x = Unsqueeze f zero", "z = Conv x mix", "y = Squeeze z zero"],
            "y",
        ),
        ("a batch of two", &[("f", FLOAT, "2 3 h w")], &["x = Reshape f six_planes", MIXED], "y"),
        (
            "ptlflow's",
            &[("f", FLOAT, "1 2 3 h w")],
            &["s = Squeeze f zero", "x = Reshape s six_planes", "z = Conv x mix", "y = Unsqueeze z one"],
            "y",
        ),
        (
            "FlowNet2's",
            &[("f", FLOAT, "1 3 2 h w")],
            &["s = Squeeze f zero", "t = Transpose s perm=1,0,2,3", "x = Reshape t six_planes", MIXED],
            "y",
        ),
        (
            "channels last",
            &[("a", FLOAT, "1 h w 3"), ("b", FLOAT, "1 h w 3")],
            &["j = Concat a b axis=3", "x = Transpose j perm=0,3,1,2", "planes = Conv x mix", last],
            "y",
        ),
        (
            "stacked bytes, channels last",
            &[("f", UINT8, "1 h w 6")],
            &["r = Cast f to=1", "x = Transpose r perm=0,3,1,2", MIXED],
            "y",
        ),
        ("half floats", &[("f", FLOAT16, "1 6 h w")], &["x = Cast f to=1", MIXED], "y"),
        (
            "inputs in TensorFlow's order",
            &[("image2:0", FLOAT, "1 3 h w"), ("image1:0", FLOAT, "1 3 h w")],
            &["x = Concat image1:0 image2:0 axis=1", MIXED],
            "y",
        ),
        ("RAFT's two resolutions", TWO, &[JOIN, "flow_up = Conv x mix", coarse], "flow_low flow_up"),
        ("other outputs beside it", TWO, &[JOIN, MIXED, "shape = Shape x"], "x y shape"),
        ("a list of iterations", TWO, &list, "wrong 2 3"),
        ("the last iteration twice", TWO, &[&list[..], &["final = Identity 3"]].concat(), "final wrong 2 3"),
        ("the last iteration first", TWO, &list, "3 2"),
        ("stacked iterations", TWO, &stack, "y"),
    ];
    let frames = pair([21, 13]);
    let want = mixed(&frames, |levels| levels);
    for device in devices() {
        let wrong = rows.iter().filter_map(|&(why, inputs, nodes, outputs)| {
            let flow = estimate_on(&device, &network(inputs, nodes, outputs), &levels(), &frames);
            let error = flow.map(|flow| error_of(flow.as_slice(), &want));
            (!error.as_ref().is_ok_and(|&error| error < 1e-5)).then(|| format!("{why}: {error:?}"))
        });
        assert_eq!(wrong.collect::<Vec<_>>(), [""; 0], "{}", device.info());
    }
}

#[test]
fn levels_mean_what_they_do_for_run() {
    let scratch = Scratch::new();
    scratch.frames("in", [20, 12], &[0.0, 3.0]);
    scratch.write("colour.onnx", network(TWO, &[JOIN, MIXED], "y"));
    scratch.write(
        "grey.onnx",
        network(&[("a", FLOAT, "1 1 h w"), ("b", FLOAT, "1 1 h w")], &["y = Concat a b axis=1"], "y"),
    );
    for flags in ["--range 1", "--range 2 --mean 1", "--range 255 --mean 10,20,90 --std 2,4,5 --bgr"] {
        for model in ["colour.onnx", "grey.onnx"] {
            scratch.json(&format!("run {model} -i a=in/0.png -i b=in/1.png -o run.flo {flags}"));
            let report =
                scratch.json(&format!("flow in/0.png in/1.png -o flow.flo --weights {model} {flags}"));
            let [run, flow] =
                ["run.flo", "flow.flo"].map(|name| FlowField::open(scratch.path(name)).unwrap());
            assert!(
                report["model"] == model && error_of(flow.as_slice(), run.as_slice()) < 1e-5,
                "{model} {flags}"
            );
        }
    }
    let (frames, how) =
        (pair([20, 12]), OnnxFlow::new().range(1.0).mean([0.1, 0.2, 0.3]).std([1.0, 2.0, 4.0]).bgr(true));
    let want =
        mixed(&frames, |[r, g, b]| [b / 255.0 - 0.1, (g / 255.0 - 0.2) / 2.0, (r / 255.0 - 0.3) / 4.0]);
    assert!(
        error_of(estimate(&scratch.read("colour.onnx"), &how, &frames).unwrap().as_slice(), &want) < 1e-5
    );
}

/// Each model needs sizes of its own, which its file does not say.
#[test]
fn open_sizes_are_padded_until_the_model_takes_them() {
    let down = "low = AveragePool m kernel_shape=8,8 strides=8,8 ceil_mode=1";
    let (up, none) = ("up = Resize low  eightfold", "none = Sub up up");
    let rows: &[(&str, &[_])] = &[
        ("a skip connection", &[JOIN, "m = Conv x mix", down, up, none, "y = Add m none"]),
        (
            "a division by the rows of a coarse level, less one",
            &[
                JOIN,
                "m = Conv x mix",
                "low = AveragePool m kernel_shape=8,8 strides=8,8",
                "shape = Shape low",
                "rows = Slice shape two three",
                "less = Sub rows one",
                "real = Cast less to=1",
                "part = Div m real",
                "y = Mul part real",
            ],
        ),
    ];
    let frames = pair([21, 13]);
    for (why, nodes) in rows {
        let flow = estimate(&network(TWO, nodes, "y"), &levels(), &frames).unwrap();
        assert!(error_of(flow.as_slice(), &mixed(&frames, |levels| levels)) < 1e-5, "{why}");
    }
    // Like RAFT, it runs at any size but rounds its flow's up.
    let flow =
        estimate(&network(TWO, &[JOIN, "m = Conv x mix", down, up], "up"), &levels(), &frames).unwrap();
    // The frames lie one row and one column inside 24x16, so the first block ends after seven of each.
    assert!(
        flow.get(0, 0) == flow.get(6, 6)
            && flow.get(6, 6) != flow.get(7, 6)
            && flow.get(6, 6) != flow.get(6, 7)
    );
}

/// Red grows with x and green with y, so a resampled frame's values still say where they are.
fn ramps([width, height]: [usize; 2]) -> [Frame; 2] {
    let pixels =
        (0..width * height).flat_map(|at| [(at % width) as u8, (at / width) as u8, 0]).collect::<Vec<_>>();
    [(); 2].map(|()| Frame::from_rgb8(width, height, &pixels).unwrap())
}

#[test]
fn flow_comes_back_to_the_frames_size_and_pixels() {
    let place = "y = Slice a zero two one";
    let quarter = [place, "low = AveragePool y kernel_shape=4,4 strides=4,4"];
    let fixed = |shape| [("a", FLOAT, shape), ("b", FLOAT, shape)];
    let rows = [
        ("shrunk", network(&fixed("1 3 12 16"), &[place], "y"), levels(), 1.0, [4.0, 3.0]),
        (
            "shrunk across and padded down",
            network(&fixed("1 3 50 32"), &[place], "y"),
            levels(),
            1.0,
            [2.0, 1.0],
        ),
        ("at half scale", network(TWO, &[place], "y"), levels(), 0.5, [2.0, 2.0]),
        ("in units of 20", network(TWO, &[place], "y"), levels().unit(20.0), 1.0, [20.0; 2]),
        ("coarse", network(TWO, &quarter, "low"), levels().unit(4.0), 1.0, [4.0; 2]),
        (
            "coarse and named",
            network(TWO, &quarter, "y low"),
            levels().output("low").unit(3.0),
            1.0,
            [3.0; 2],
        ),
        (
            "coarse and shrunk",
            network(&fixed("1 3 36 32"), &quarter, "low"),
            levels().unit(4.0),
            1.0,
            [8.0, 4.0],
        ),
    ];
    let [first, second] = ramps([64, 36]);
    for (why, bytes, how, scale, factors) in rows {
        let (model, options) = (FlowModel::from_bytes(bytes, &how).unwrap(), FlowOptions::new().scale(scale));
        let estimator = FlowEstimator::new(&Device::cpu().unwrap(), &model, 64, 36, &options).unwrap();
        let flow = estimator.estimate(&first, &second).unwrap();
        for [x, y] in [[20, 10], [33, 17], [45, 26]] {
            let (got, want) =
                (&flow.as_slice()[2 * (64 * y + x)..][..2], [x as f32 * factors[0], y as f32 * factors[1]]);
            assert!(error_of(got, &want) < 1e-5, "{why}: {got:?} is not {want:?}");
        }
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_the_fix() {
    let directions =
        [JOIN, "flow_fw = Conv x mix", "swapped = Concat b a axis=1", "flow_bw = Conv swapped mix"];
    let stacked = [&directions[..], &["y = Concat flow_fw flow_bw axis=0"]].concat();
    let unsure = [JOIN, "flow = Conv x mix", "sigma = Conv flow keep"];
    let coarse = [JOIN, "mask = Conv x mix", "flow = AveragePool mask kernel_shape=4,4 strides=4,4"];
    let warm = [TWO, &[("flow_init", FLOAT, "1 2 h w")]].concat();
    let traced = [JOIN, "m = Conv x mix", "y = MatMul m eightfold"];
    let plain = network(TWO, &[JOIN, MIXED], "y");
    let rows: [(_, _, &[&str]); 15] = [
        (plain.clone(), OnnxFlow::new(), &["--range 255", "--range 1 ", "--range 2 --mean 1"]),
        (plain.clone(), OnnxFlow::new().range(f32::NAN), &["range must be above 0"]),
        (plain.clone(), levels().std([1.0, 0.0, 1.0]), &["std must be above 0"]),
        (plain.clone(), levels().output("flow"), &["no output \"flow\"", "\"y\" is [1, 2, 12, 20]"]),
        (plain, levels().output("y:1"), &["is number 0"]),
        (
            network(TWO, &directions, "flow_fw flow_bw"),
            levels(),
            &["several outputs", "flow_bw", "--flow-output"],
        ),
        (network(TWO, &stacked, "y"), levels(), &["two fields", "--flow-output y:0"]),
        (network(TWO, &unsure, "flow sigma"), levels(), &["--flow-output"]),
        (network(TWO, &coarse, "flow mask"), levels(), &["--flow-output"]),
        (
            network(TWO, &coarse, "flow"),
            levels(),
            &["5x3 for frames of 20x12", "--flow-unit 4", "--flow-unit 20"],
        ),
        (network(TWO, &[JOIN], "x"), levels(), &["two channels", "[1, 6, 12, 20]"]),
        (network(&warm, &[JOIN, MIXED], "y"), levels(), &["two frames", "flow_init"]),
        (network(&[("x", FLOAT, "1 3 h w")], &[], "x"), levels(), &["two frames", "anywarp run"]),
        (network(TWO, &traced, "y"), levels(), &["make y", "without dynamic axes"]),
        (network(TWO, &[JOIN, "y = NonZero x"], "y"), levels(), &["make y", "depends on the data"]),
    ];
    let frames = pair([20, 12]);
    let wrong = rows.into_iter().filter_map(|(bytes, how, words)| {
        let said =
            estimate(&bytes, &how, &frames).map_or_else(|error| error.to_string(), |_| "it ran".into());
        (!words.iter().all(|word| said.contains(word))).then(|| format!("{words:?}: {said}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);

    let backward = mixed(&[frames[1].clone(), frames[0].clone()], |levels| levels);
    for (nodes, outputs, name) in [(&directions[..], "flow_fw flow_bw", "flow_bw"), (&stacked, "y", "y:1")] {
        let flow = estimate(&network(TWO, nodes, outputs), &levels().output(name), &frames).unwrap();
        assert!(error_of(flow.as_slice(), &backward) < 1e-5, "{name}");
    }
}

/// Exports from before `GridSample` gather by computed indices. This one is the brightest value, and picks a factor of 1 if it is 0.
const GATHER: &[&str] = &[
    JOIN,
    "m = Conv x mix",
    "top = ReduceMax a keepdims=0",
    "index = Cast top to=7",
    "s = Gather eightfold index",
    "y = Mul m s",
];

#[test]
fn an_index_out_of_range_fails_the_run() {
    let (bytes, frames) = (network(TWO, GATHER, "y"), pair([20, 12]));
    for device in devices() {
        let flow = estimate_on(&device, &bytes, &OnnxFlow::new().range(0.5), &frames).unwrap();
        assert!(
            error_of(flow.as_slice(), &mixed(&frames, |levels| levels.map(|level| level / 510.0))) < 1e-5
        );
        let error = estimate_on(&device, &bytes, &levels(), &frames).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("make s"), "{error}");
    }
}

/// Its check is one more output of the graph.
#[test]
fn it_runs_on_an_apps_device() {
    let (bytes, frames) = (network(TWO, GATHER, "y"), pair([20, 12]));
    for app in apps("it_runs_on_an_apps_device") {
        let (gpu, motion) = (app.gpu(), app.buffer(&[0; 8 * 20 * 12]));
        let run = |range| {
            let model = FlowModel::from_bytes(bytes.clone(), &OnnxFlow::new().range(range))?;
            let flow = wgpu31::Flow::new(&gpu, &model, 20, 12, &FlowOptions::new().both(true))?;
            let outputs = [wgpu31::Output::motion(wgpu31::Resource::floats(&motion))];
            flow.submit(&app.frame(&frames[0]), &app.frame(&frames[1]), &outputs)?.wait()
        };
        run(0.5).unwrap();
        let got: Vec<f32> = bytemuck::pod_collect_to_vec(&app.read_buffer(&motion));
        assert!(error_of(&got, &mixed(&frames, |levels| levels.map(|level| level / 510.0))) < 1e-5);
        assert!(run(255.0).unwrap_err().to_string().contains("make s"));
    }
}

/// The frames go through the same layer, so the second's features are kept for the next pair.
#[test]
fn a_video_and_both_directions_give_what_single_pairs_do() {
    let nodes = [
        "p = Slice a zero two one",
        "q = Slice b zero two one",
        "f = Conv p keep",
        "g = Conv q keep",
        "h = Add g g",
        "y = Sub f h",
    ];
    let (bytes, frames) = (network(TWO, &nodes, "y"), [0.0, 2.0, 5.0].map(|shift| frame([20, 12], shift)));
    let model = FlowModel::from_bytes(bytes.clone(), &levels()).unwrap();
    let alone = |from: usize, to: usize| {
        estimate(&bytes, &levels(), &[frames[from].clone(), frames[to].clone()]).unwrap()
    };
    for device in devices() {
        for both in [false, true] {
            let estimator =
                FlowEstimator::new(&device, &model, 20, 12, &FlowOptions::new().both(both)).unwrap();
            for at in 0..2 {
                let flow = estimator.estimate(&frames[at], &frames[at + 1]).unwrap();
                assert!(error_of(flow.as_slice(), alone(at, at + 1).as_slice()) < 1e-5);
            }
            let flows = estimator.estimate_both(&frames[0], &frames[1]).unwrap();
            for (flow, want) in flows.iter().zip([alone(0, 1), alone(1, 0)]) {
                assert!(error_of(flow.as_slice(), want.as_slice()) < 1e-5);
            }
        }
    }
}

#[test]
fn models_open_from_memory() {
    let (file, cpu, [first, second]) =
        (checkpoint(&entries("RAFT small")), Device::cpu().unwrap(), pair([24, 16]));
    let bytes = std::fs::read(file.path()).unwrap();
    let models = [FlowModel::open(file.path()), FlowModel::from_bytes(bytes.clone(), &OnnxFlow::new())];
    let [opened, held] = models.map(|model| {
        let estimator = FlowEstimator::new(&cpu, &model.unwrap(), 24, 16, &FlowOptions::new().iterations(1));
        estimator.unwrap().estimate(&first, &second).unwrap()
    });
    assert_eq!(opened.as_slice(), held.as_slice());

    let outside = model(&[
        input("x", FLOAT, "2"),
        tensor("w", FLOAT, &[2], external("w.bin", 0)),
        node("y = Add x w"),
        output("y"),
    ]);
    let refusals = [
        (FlowModel::from_bytes(bytes[..bytes.len() / 2].into(), &OnnxFlow::new()).err(), "truncated"),
        (FlowModel::from_bytes(bytes, &levels()).err(), "this is RAFT small"),
        (FlowModel::from_bytes(Vec::new(), &OnnxFlow::new()).err(), "(SHA-256 e3b0c442): the file is empty"),
        (Model::from_bytes(&cpu, outside).err(), "another file"),
    ];
    for (error, word) in refusals {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(word)), "{word}: {error:?}");
    }
    let negated =
        Model::from_bytes(&cpu, model(&[input("x", FLOAT, "2"), node("y = Neg x"), output("y")])).unwrap();
    assert_eq!(
        negated.run(&[("x", crate::array(&[2], &[1.0, -2.0]))]).unwrap()["y"].as_f32().unwrap(),
        [-1.0, 2.0]
    );
}

#[test]
fn every_command_takes_it_as_weights() {
    let scratch = Scratch::new();
    scratch.frames("in", [20, 12], &[0.0, 0.0, 0.0]);
    let stored = tensor("w", FLOAT, &[2, 6, 1, 1], external("w.flo", 0));
    let nodes = graph(&["y = Conv x w"], "y");
    scratch.write("net.onnx", model(&[input("x", FLOAT, "1 6 h w"), stored, nodes]));
    let store = |weights: [[f32; 6]; 2]| scratch.write("w.flo", bytemuck::cast_slice(&weights));
    store([[1.0, 0.0, 0.0, -1.0, 0.0, 0.0]; 2]);
    let weights = "--weights net.onnx --range 1";

    scratch.json(&format!("flow in/0.png in/1.png --occlusion hidden.png --confidence sure.png {weights}"));
    let levels = |name| Frame::open(scratch.path(name)).unwrap().to_rgb8();
    assert!(
        levels("hidden.png").iter().all(|&level| level == 0)
            && levels("sure.png").iter().all(|&level| level == 255)
    );

    for name in ["frame10", "frame11"] {
        frame([20, 12], 0.0).save(scratch.place(&format!("mb/other-data/Venus/{name}.png"))).unwrap();
    }
    uniform([20, 12], [3.0, 4.0]).save(scratch.place("mb/other-gt-flow/Venus/flow10.flo")).unwrap();
    assert!((scratch.json(&format!("eval mb {weights}"))["epe"].as_f64().unwrap() - 5.0).abs() < 1e-4);

    scratch.printed(&format!("tune --size 40x30 {weights}"));
    let report = scratch.printed(&format!("bench --size 40x30 --seconds 0 --json {weights}"));
    let result = &serde_json::from_str::<serde_json::Value>(&report).unwrap()["devices"][0]["results"][0];
    assert!(result["work"] == "40x30" && result["times"]["tuned"] == true, "{report}");
    assert_eq!(scratch.json("inspect net.onnx")["flow"], true);

    assert_eq!(scratch.json(&format!("flow in -o out {weights}"))["pairs"], 2);
    assert_eq!(scratch.json(&format!("flow in -o out --resume {weights}"))["skipped"], 2);
    let resumed =
        |flags: &str| scratch.run(&format!("flow in -o out --resume --json --weights net.onnx {flags}"));
    let skips = |flags: &str| String::from_utf8_lossy(&resumed(flags).stdout).contains("\"skipped\":2");
    for flags in
        ["--range 2", "--range 1 --mean 1", "--range 1 --std 2", "--range 1 --bgr", "--range 1 --flow-unit 2"]
    {
        scratch.json(&format!("flow in -o out {weights}"));
        assert!(skips("--range 1") && !skips(flags), "{flags}");
    }
    scratch.json(&format!("flow in -o out {weights}"));
    store(MIX);
    assert!(!skips("--range 1"));

    scratch.assert_refused(&[
        ("flow in/0.png in/1.png -o f.flo --weights net.onnx", 1, &["net.onnx", "--range 255"]),
        ("flow in -o new --weights net.onnx", 1, &["--range 255"]),
        ("eval mb --weights net.onnx", 1, &["--range 255"]),
        ("flow in/0.png in/1.png -o w.flo --weights net.onnx --range 1", 1, &["also the input"]),
        ("bench --weights net.onnx", 1, &["--range 255"]),
        (
            "flow in/0.png in/1.png -o f.flo --weights net.onnx --range 1 --iterations 3",
            1,
            &["when it was exported"],
        ),
        ("flow in/0.png in/1.png -o f.flo --range 255", 1, &["built-in", "leave out --range"]),
    ]);
}
