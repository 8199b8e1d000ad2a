//! Models whose sizes depend on their data.

use anywarp::internals::{Random, Session};
use anywarp::{Array, Backend, Device, ErrorKind};

use crate::forge::*;
use crate::support::devices;
use crate::support::scratch::Scratch;
use crate::{array, error_of, open};

#[test]
fn the_data_select_rows_or_none() {
    let lines = [
        "is_above = Greater x least",
        "places = NonZero is_above",
        "kept = Compress x is_above",
        "total = ReduceSum kept",
        "count = Shape kept",
        "best order = TopK x count",
        "joined = Concat kept x axis=0",
    ];
    let ends = "places kept total best order joined";
    let parts = [input("x", FLOAT, "5"), input("least", FLOAT, ""), graph(&lines, ends)];
    let x = [3.0, -1.0, 7.0, 3.0, 0.5];
    for device in devices() {
        let model = open(&device, &model(&parts)).unwrap();
        for (least, places) in [(1.0, &[0, 2, 3][..]), (9.0, &[]), (5.0, &[2]), (-2.0, &[0, 1, 2, 3, 4])] {
            let got = model.run(&[("x", array(&[5], &x)), ("least", array(&[], &[least]))]).unwrap();
            let (count, kept) = (places.len(), places.iter().map(|&at| x[at as usize]).collect::<Vec<_>>());
            assert_eq!(got["places"].shape(), [1, count]);
            assert_eq!(got["places"].as_i64().unwrap(), places);
            assert_eq!(got["kept"].as_f32().unwrap(), kept);
            assert_eq!(got["total"].as_f32().unwrap(), [kept.iter().sum::<f32>()]);
            assert_eq!(got["best"].as_f32().unwrap(), &[7.0, 3.0, 3.0, 0.5, -1.0][..count]);
            assert_eq!(got["order"].as_i64().unwrap(), &[2, 0, 3, 4, 1][..count]);
            assert_eq!(got["joined"].as_f32().unwrap(), [&kept[..], &x].concat());
        }
    }
}

const CANDIDATES: usize = 60;
/// The words of the feature map that both stages read.
const FEATURES: usize = 16 * 128 * 128;

/// A detector of two stages. Without its NMS, it takes the chosen boxes as an input and is one graph.
fn detector(suppresses: bool) -> Vec<u8> {
    let weight = |name: &str, shape: &[i64]| {
        let count = shape.iter().product::<i64>() as usize;
        floats(name, shape, Random::new(count as u64).tensor([count], 0.2).as_slice())
    };
    let choice = [
        "triples = NonMaxSuppression boxes scores most overlap least",
        "chosen = Gather triples two axis=1",
        "listed = Squeeze boxes first",
        "regions = Gather listed chosen",
    ];
    let stages = [
        "features = Conv image stem",
        "count = Shape regions end=1",
        "zeros = ConstantOfShape count",
        "batch = Cast zeros to=7",
        "pooled = RoiAlign features regions batch output_height=4 output_width=4 sampling_ratio=2",
        "mixed = Conv pooled head pads=1,1,1,1",
        "active = Relu mixed",
        "flat = Flatten active",
        "logits = Gemm flat classes",
        "shares = Softmax logits",
        // This one would see any padding of the rows.
        "total = ReduceSum logits first",
    ];
    let source = match suppresses {
        true => [input("boxes", FLOAT, "1 n 4"), input("scores", FLOAT, "1 1 n"), graph(&choice, "chosen")]
            .concat(),
        false => input("regions", FLOAT, "n 4"),
    };
    model(&[
        input("image", FLOAT, "1 3 128 128"),
        source,
        weight("stem", &[16, 3, 1, 1]),
        weight("head", &[24, 16, 3, 3]),
        weight("classes", &[384, 12]),
        [("most", 1000), ("first", 0)].map(|(name, value)| integers(name, &[1], &[value])).concat(),
        integers("two", &[], &[2]),
        ["overlap", "least"].map(|name| floats(name, &[1], &[0.5])).concat(),
        graph(&stages, "shares total"),
    ])
}

/// Boxes that lie apart, of which the first `count` score above the threshold, in falling order.
fn scene(count: usize) -> Vec<(String, Array<'static>)> {
    let corner = |at: usize| [(at % 8) as f32 * 15.0, (at / 8) as f32 * 15.0];
    let boxes: Vec<f32> = (0..CANDIDATES).map(corner).flat_map(|[x, y]| [x, y, x + 11.5, y + 9.0]).collect();
    let scores: Vec<f32> = (0..CANDIDATES).map(|at| 0.5 + (count as f32 - at as f32 - 0.5) / 200.0).collect();
    vec![
        ("image".into(), Random::new(count as u64).tensor([1, 3, 128, 128], 1.0).into()),
        ("boxes".into(), array(&[1, CANDIDATES, 4], &boxes)),
        ("scores".into(), array(&[1, 1, CANDIDATES], &scores)),
    ]
}

#[test]
fn a_changing_number_of_boxes_soon_plans_nothing_more() {
    let plain = open(&Device::cpu().unwrap(), &detector(false)).unwrap();
    for device in devices() {
        let (model, mut planned) = (open(&device, &detector(true)).unwrap(), Vec::new());
        let counts = [20, 45, 13, 0, 1, 60, 2, 33, 0, 7, 16, 32, 59, 8];
        for count in counts {
            let inputs = scene(count);
            let got = model.run(&inputs).unwrap();
            planned.push(Session(&model, &inputs).segments_planned());
            assert!(got["chosen"].as_i64().unwrap().iter().copied().eq(0..count as i64));
            assert_eq!(got["shares"].shape(), [count, 12]);
            if count == 0 {
                assert_eq!(got["total"].as_f32().unwrap(), [0.0; 12]);
                continue;
            }
            let regions = array(&[count, 4], &inputs[1].1.as_f32().unwrap()[..4 * count]);
            let want = plain.run(&[("image", inputs[0].1.clone()), ("regions", regions)]).unwrap();
            for name in ["shares", "total"] {
                let error = error_of(got[name].as_f32().unwrap(), want[name].as_f32().unwrap());
                assert!(error < 2e-5, "{name} of {count} boxes on {}: {error}", device.info());
            }
        }
        assert_eq!(planned[2], planned[counts.len() - 1], "{}: {planned:?}", device.info());
    }
}

#[test]
fn boxes_behind_an_axis_of_one_soon_plan_nothing_more() {
    let weight: Vec<f32> = (0..256 * 256).map(|at| (at % 13) as f32 / 64.0 - 0.09).collect();
    let layers = ["a = MatMul kept weight", "b = Add a kept", "c = Softmax b", "y = MatMul c weight"];
    let weight = floats("weight", &[256, 256], &weight);
    let choosing = [input("x", FLOAT, "1 64 256"), input("scores", FLOAT, "64"), floats("zero", &[], &[0.0])];
    let choice = ["keep = Greater scores zero", "kept = Compress x keep axis=1"].map(node).concat();
    let whole = model(&[choosing.concat(), weight.clone(), choice, graph(&layers, "y")]);
    let plain = model(&[input("kept", FLOAT, "1 n 256"), weight, graph(&layers, "y")]);
    let plain = open(&Device::cpu().unwrap(), &plain).unwrap();
    let x: Vec<f32> = (0..64 * 256).map(|at| (at % 29) as f32 / 29.0).collect();
    for device in devices() {
        let (model, mut planned) = (open(&device, &whole).unwrap(), Vec::new());
        for count in [40, 50, 33, 64, 1, 41, 20] {
            let scores: Vec<f32> = (0..64).map(|at| f32::from(at < count)).collect();
            let inputs = [("x".into(), array(&[1, 64, 256], &x)), ("scores".into(), array(&[64], &scores))];
            let got = model.run(&inputs).unwrap();
            planned.push(Session(&model, &inputs).segments_planned());
            let want = plain.run(&[("kept", array(&[1, count, 256], &x[..256 * count]))]).unwrap();
            assert_eq!(got["y"].shape(), [1, count, 256]);
            assert!(error_of(got["y"].as_f32().unwrap(), want["y"].as_f32().unwrap()) < 2e-5);
        }
        assert_eq!(planned[1], planned[6], "{}: {planned:?}", device.info());
    }
}

#[test]
fn large_tensors_stay_on_the_device_and_the_profile_shows_the_visit() {
    for device in devices() {
        let (model, inputs) = (open(&device, &detector(true)).unwrap(), scene(20));
        let layers = Session(&model, &inputs).profile().unwrap().layers;
        let place = |name: &str| layers.iter().position(|layer| layer.name.contains(name));
        let places = ["make features", "host, for make triples", "make pooled", "make logits"].map(place);
        assert!(places[0].is_some() && places.is_sorted(), "{layers:?}");
        let downloaded: usize =
            layers.iter().filter(|layer| layer.op == "host").map(|visit| visit.shape[1]).sum();
        assert!(downloaded < FEATURES / 10, "{layers:?}");
        assert_eq!(downloaded > 0, device.info().backend != Backend::Cpu);
        assert!(Session(&model, &inputs).verify().unwrap().agrees);
    }
}

#[test]
fn threads_with_different_counts_share_a_model() {
    for device in devices() {
        let model = open(&device, &detector(true)).unwrap();
        let total = |count| model.run(&scene(count)).unwrap().remove("total").unwrap();
        let counts = [5, 40, 18];
        let together = std::thread::scope(|scope| {
            counts
                .map(|count| scope.spawn(move || [(); 3].map(|()| total(count))))
                .map(|one| one.join().unwrap())
        });
        for (count, runs) in counts.into_iter().zip(together) {
            let want = total(count);
            assert!(runs.iter().all(|got| error_of(got.as_f32().unwrap(), want.as_f32().unwrap()) < 2e-5));
        }
    }
}

#[test]
fn an_index_beyond_the_rows_is_an_error_though_padding_lies_there() {
    let lines = ["kept = Compress x keep axis=0", "mixed = MatMul kept w", "y = Gather mixed index"];
    let weight = floats("w", &[64, 8192], &vec![0.5; 64 * 8192]);
    let parts = [input("x", FLOAT, "64 64"), input("keep", BOOL, "64"), input("index", INT64, "1"), weight];
    for device in devices() {
        let model = open(&device, &model(&[parts.concat(), graph(&lines, "y")])).unwrap();
        let x: Vec<f32> = (0..64 * 64).map(|at| (at / 64) as f32).collect();
        let run = |count: usize, index: i64| {
            let keep = Array::booleans([64], (0..64).map(|at| at < count).collect::<Vec<_>>()).unwrap();
            let index = Array::integers([1], vec![index]).unwrap();
            let outputs = model.run(&[("x", array(&[64, 64], &x)), ("keep", keep), ("index", index)]);
            outputs.map(|outputs| outputs["y"].as_f32().unwrap()[0] / 32.0).map_err(|error| error.kind())
        };
        assert_eq!([run(40, 39), run(50, 3), run(45, -2)], [Ok(39.0), Ok(3.0), Ok(43.0)]);
        assert_eq!(run(45, 45), Err(ErrorKind::InvalidInput));
    }
}

#[test]
fn the_command_profiles_and_times_all_segments() {
    let scratch = Scratch::new();
    scratch.write("net.onnx", detector(true));
    let report = scratch.printed("bench net.onnx --seconds 0 --json");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let times = &report["devices"][0]["results"][0]["times"];
    let flops = 1e6 * times["gflops"].as_f64().unwrap() * times["total"]["median_ms"].as_f64().unwrap();
    assert!(flops >= 6.0 * FEATURES as f64, "{report}");

    // Here all the work follows the host's.
    let lines = [
        "is_kept = Less x two",
        "kept = Compress x is_kept",
        "row = Unsqueeze kept first",
        "y = MatMul row w",
    ];
    let constants =
        [floats("two", &[], &[2.0]), integers("first", &[1], &[0]), floats("w", &[100, 900], &[1.0; 90_000])];
    scratch.write("late.onnx", model(&[input("x", FLOAT, "100"), constants.concat(), graph(&lines, "y")]));
    let report: serde_json::Value =
        serde_json::from_str(&scratch.printed("bench late.onnx --seconds 0 --json")).unwrap();
    let times = &report["devices"][0]["results"][0]["times"];
    assert!(
        1e6 * times["gflops"].as_f64().unwrap() * times["total"]["median_ms"].as_f64().unwrap() > 179_000.0
    );
}
