//! `If`, `Loop` and sequences.

use anywarp::internals::Session;
use anywarp::{Array, Backend, Device, DeviceOptions, ErrorKind};

use crate::forge::*;
use crate::support::devices;
use crate::{array, open};

fn numbers() -> Vec<u8> {
    [("zero", 0.0), ("two", 2.0), ("hundred", 100.0)]
        .map(|(name, value)| floats(name, &[], &[value]))
        .concat()
}

/// A loop's body, which carries `carried`.
fn body(lines: &[&str], outputs: &str) -> [(&'static str, Vec<u8>); 1] {
    let inputs = [input("turn", INT64, ""), input("going", BOOL, ""), input("carried", FLOAT, "n")];
    [("body", [inputs.concat(), graph(lines, outputs)].concat())]
}

#[test]
fn only_the_branch_that_the_data_choose_runs() {
    // Both name their result alike, and the second would fail for the first's input.
    let arms = [
        ("then_branch", graph(&["r = Concat x x axis=0"], "r")),
        ("else_branch", graph(&["places = Cast x to=7", "r = Gather x places"], "r")),
    ];
    let test = graph(&["sum = ReduceSum x", "is_positive = Greater sum zero"], "y");
    let parts = [input("x", FLOAT, "2"), numbers(), test, node_around("y = If is_positive", &arms)];
    for device in devices() {
        let model = open(&device, &model(&parts)).unwrap();
        for (x, want) in [([9.0, 1.0], &[9.0, 1.0, 9.0, 1.0][..]), ([-1.0, -2.0], &[-2.0, -1.0])] {
            assert_eq!(model.run(&[("x", array(&[2], &x))]).unwrap()["y"].as_f32().unwrap(), want);
        }
    }
}

#[test]
fn a_loop_ends_by_its_count_or_its_condition() {
    let lines = ["next = Mul carried two", "peak = ReduceMax next keepdims=0", "more = Less peak hundred"];
    let doubling = node_around("y peaks = Loop turns  x", &body(&lines, "more next peak"));
    let parts =
        [input("x", FLOAT, "2"), input("turns", INT64, ""), numbers(), doubling, graph(&[], "y peaks")];
    for device in devices() {
        let model = open(&device, &model(&parts)).unwrap();
        for (turns, peaks) in [(2, &[30.0, 60.0][..]), (50, &[30.0, 60.0, 120.0]), (0, &[])] {
            let turns = Array::integers([], vec![turns]).unwrap();
            let got = model.run(&[("x", array(&[2], &[15.0, -15.0])), ("turns", turns)]).unwrap();
            let last = *peaks.last().unwrap_or(&15.0);
            assert_eq!(got["peaks"].as_f32().unwrap(), peaks);
            assert_eq!(got["y"].as_f32().unwrap(), [last, -last]);
        }
    }
}

#[test]
fn a_loop_stacks_what_each_turn_gives() {
    let adding =
        node_around("y all = Loop turns  x", &body(&["next = Add carried two"], "going next carried"));
    let parts = [input("x", FLOAT, "100"), input("turns", INT64, ""), numbers(), adding, graph(&[], "y all")];
    let x: Vec<f32> = (0..100_u8).map(f32::from).collect();
    let want: Vec<f32> = (0..5_u8).flat_map(|turn| x.iter().map(move |x| x + f32::from(2 * turn))).collect();
    for device in devices() {
        let inputs = [("x", array(&[100], &x)), ("turns", Array::integers([], vec![5]).unwrap())];
        let got = open(&device, &model(&parts)).unwrap().run(&inputs).unwrap();
        assert_eq!((got["all"].shape(), got["all"].as_f32().unwrap()), (&[5, 100][..], &want[..]));
    }
}

#[test]
fn a_loop_of_known_length_is_part_of_one_graph() {
    let doubling = node_around("y = Loop turns  x", &body(&["next = Mul carried two"], "going next"));
    let parts = [input("x", FLOAT, "1"), integers("turns", &[], &[5]), numbers(), doubling, output("y")];
    let (model, inputs) =
        (open(&Device::cpu().unwrap(), &model(&parts)).unwrap(), [("x".into(), array(&[1], &[3.0]))]);
    assert_eq!(model.run(&inputs).unwrap()["y"].as_f32().unwrap(), [96.0]);
    assert!(Session(&model, &inputs).profile().unwrap().layers.iter().all(|layer| layer.op != "host"));
}

#[test]
fn a_loop_gathers_tensors_of_different_lengths_in_a_sequence() {
    let lines = [
        "least = Gather x turn",
        "is_above = Greater x least",
        "above = Compress x is_above",
        "longer = SequenceInsert carried above",
    ];
    let gathering = node_around("all = Loop turns  none", &body(&lines, "going longer"));
    let around = [
        "none = SequenceEmpty",
        "turns = Size x",
        "y = ConcatFromSequence all axis=0",
        "n = SequenceLength all",
    ];
    for device in devices() {
        let model =
            open(&device, &model(&[input("x", FLOAT, "n"), graph(&around, "y n"), gathering.clone()]))
                .unwrap();
        let got = model.run(&[("x", array(&[3], &[1.0, 5.0, 2.0]))]).unwrap();
        assert_eq!(
            (got["y"].as_f32().unwrap(), got["n"].as_i64().unwrap()),
            (&[5.0, 2.0, 5.0][..], &[3][..])
        );
    }
}

#[test]
fn a_loop_that_does_not_end_is_stopped() {
    let cpu = Device::open(&DeviceOptions::new().backend(Backend::Cpu).max_memory(64 << 20)).unwrap();
    for (line, outputs, length, kind, words) in [
        ("next = Identity carried", "going next", 1, ErrorKind::InvalidInput, "100000 turns"),
        ("next = Concat carried x axis=0", "going next", 1, ErrorKind::InvalidInput, "10000 in which"),
        // It collects 1 MiB in each turn.
        ("next = Identity carried", "going next next", 1 << 18, ErrorKind::OutOfMemory, "budget"),
    ] {
        let endless = node_around("y = Loop   x", &body(&[line], outputs));
        let parts = [input("x", FLOAT, "n"), endless, output("y")];
        let error = open(&cpu, &model(&parts))
            .unwrap()
            .run(&[("x", array(&[length], &vec![1.0; length]))])
            .unwrap_err();
        let text = error.to_string();
        assert!(error.kind() == kind && text.contains(words) && text.contains("\"make y\" (Loop)"), "{text}");
    }
}
