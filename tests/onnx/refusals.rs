//! Models and inputs that are wrong.

use anywarp::internals::Random;
use anywarp::{Array, Backend, Device, DeviceOptions, ErrorKind, Model, Tensor};

use crate::forge::*;
use crate::open;
use crate::support::scratch::Scratch;

fn around(lines: &[&str]) -> Vec<Vec<u8>> {
    [input("x", FLOAT, "1 3 h w"), output("y")]
        .into_iter()
        .chain(lines.iter().map(|line| node(line)))
        .collect()
}

#[test]
fn all_unsupported_nodes_are_listed_at_once() {
    let lines = [
        "a = LSTM x",
        "b = vendor::Magic a",
        "unused = Loop x",
        "c = Resize b mode=area",
        "d = Relu c slope=2",
        "e y = Dropout d",
    ];
    let error = open(&Device::cpu().unwrap(), &model_of_opset(9, &around(&lines))).unwrap_err();
    let text = error.to_string();
    for words in [
        "opset 9",
        "LSTM (1 node, \"make a\")",
        "vendor::Magic (1 node",
        "mode \"area\"",
        "attribute \"slope\"",
        "Dropout (1 node, \"make e y\"): only its first",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    assert!(error.kind() == ErrorKind::Unsupported && !text.contains("Loop"), "{text}");
}

#[test]
fn a_missing_operator_is_listed_once_with_its_count_in_all_graphs() {
    let arms = |inner: Vec<u8>| [("then_branch", inner), ("else_branch", graph(&["q = LSTM a"], "q"))];
    let deepest = graph(&["m = Det a", "n = LSTM m"], "n");
    let inner = [node_around("p = If c", &arms(deepest)), output("p")].concat();
    let parts =
        [around(&["a = LSTM x"]).concat(), input("c", BOOL, ""), node_around("y = If c", &arms(inner))];
    let text = open(&Device::cpu().unwrap(), &model(&parts)).unwrap_err().to_string();
    assert!(text.contains("LSTM (4 nodes") && text.contains("Det (1 node"), "{text}");
    assert_eq!([text.matches("LSTM").count(), text.matches("Det").count()], [1, 1], "{text}");
}

#[test]
fn wrong_inputs_say_what_was_expected() {
    let model = open(&Device::cpu().unwrap(), &model(&around(&["y = Relu x"]))).unwrap();
    let zeros = |shape: &[usize]| Array::from(Tensor::new(shape, vec![0.0; shape.iter().product()]).unwrap());
    let right = || ("x", zeros(&[1, 3, 2, 2]));
    for (inputs, words) in [
        (vec![("image", zeros(&[1, 3, 2, 2]))], "no input \"image\""),
        (vec![], "\"x\" is missing"),
        (vec![right(), right()], "given twice"),
        (vec![("x", zeros(&[3, 2, 2]))], "add a batch axis"),
        (vec![("x", zeros(&[1, 2, 2, 3]))], "channels-last"),
        (vec![("x", Array::integers([1, 3, 1, 1], vec![0; 3]).unwrap())], "was given int64"),
    ] {
        let error = model.run(&inputs).unwrap_err();
        let text = error.to_string();
        assert!(
            error.kind() == ErrorKind::InvalidInput
                && text.contains(words)
                && text.contains("float32 [1, 3, h, w]"),
            "{text}"
        );
    }
}

#[test]
fn damaged_files_are_refused() {
    let scratch = Scratch::new();
    scratch.write("secret.bin", [0; 400]);
    scratch.write("model/short.bin", [0; 399]);
    let stored = |data| model(&[around(&["y = Add x w"]), vec![tensor("w", FLOAT, &[100], data)]].concat());
    // A graph in an attribute of a node of a graph, and so on.
    let nested = (0..2000).fold(Vec::new(), |graph, _| {
        field(1, [field(2, "y"), field(4, "If"), field(5, field(6, graph))].concat())
    });
    let whole = stored(field(9, [0; 400]));
    let mut rows = vec![
        (whole[..whole.len() / 2].to_vec(), "truncated"),
        (Vec::new(), "empty"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "Git LFS"),
        (model(&around(&["a = Add x y", "y = Relu a"])), "cycle"),
        (model(&around(&["y = Relu y"])), "cycle"),
        (model(&around(&["y = Relu a"])), "which nothing makes"),
        (model(&around(&["y = Relu x", "y = Relu x"])), "a second time"),
        (model(&around(&[])), "nothing makes the output"),
        (model(&[nested, output("y")]), "message: recursion limit"),
        (vec![0x7b; 100_000], "recursion limit"),
        (stored(field(9, [0; 8])), "needs 400 bytes"),
        (stored(external("../secret.bin", 0)), "outside the model's folder"),
        (stored(external(scratch.path("secret.bin").to_str().unwrap(), 0)), "outside the model's folder"),
        (stored(external("short.bin", 0)), "truncated"),
        (stored(external("absent.bin", 0)), "absent.bin: no such file"),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../secret.bin", scratch.path("model/link.bin")).unwrap();
        rows.push((stored(external("link.bin", 0)), "outside the model's folder"));
    }
    for (bytes, words) in rows {
        scratch.write("model/model.onnx", bytes);
        let text =
            Model::open(&Device::cpu().unwrap(), scratch.path("model/model.onnx")).unwrap_err().to_string();
        assert!(text.contains(words) && text.contains("model.onnx"), "{words}: {text}");
    }
}

/// Every operator, with random operands and attributes from awkward values. It may refuse, but not panic.
#[test]
fn nonsense_nodes_never_panic() {
    let cpu =
        Device::open(&DeviceOptions::new().backend(Backend::Cpu).threads(1).max_memory(1 << 26)).unwrap();
    let soak: u64 = std::env::var("ANYWARP_SOAK").map_or(1, |text| text.parse().unwrap());
    let random = &mut Random::new(soak);
    let mut pick = |count: usize| ((random.signed() + 1.0) / 2.0 * count as f32) as usize % count;
    let numbers = [0, 0, 1, 1, 1, 2, 2, 3, -1, -2, 7, 1 << 40, i64::MAX, i64::MIN];
    let (table, scratch, mut ran) = (anywarp::internals::operator_table(), Scratch::new(), 0);
    for row in table.lines().skip(2).flat_map(|row| (0..60 * soak).map(move |_| row)) {
        let cells: Vec<&str> = row.split('|').collect();
        let (mut line, mut parts, mut inputs) =
            (format!("y = {}", cells[1].trim().trim_matches('`')), Vec::new(), Vec::new());
        for name in ["a", "b", "c", "d", "e"].into_iter().take([1, 1, 2, 2, 2, 3, 3, 4, 5][pick(9)]) {
            let shape: Vec<i64> = (0..[0, 1, 1, 2, 3, 4, 4, 4, 5, 5, 6][pick(11)])
                .map(|_| [0, 1, 1, 1, 2, 2, 2, 2, 3, 4][pick(10)])
                .collect();
            let values: Vec<i64> =
                (0..shape.iter().product()).map(|_| numbers[pick(numbers.len())]).collect();
            let reals: Vec<f32> = values.iter().map(|&value| value as f32).collect();
            line += &format!(" {name}");
            parts.push(match pick(3) {
                // The only values that have five axes in the graph too.
                _ if shape.len() == 5 && !shape.contains(&0) && pick(2) == 0 => {
                    let source = format!("source_{name}");
                    let sides = [shape[0], 1, shape[3], shape[4]];
                    let patch = format!("patch_size={},{}", shape[1], shape[2]);
                    let made =
                        node(&format!("{name} = anywarp::SpatialCorrelation {source} {source} {patch}"));
                    [floats(&source, &sides, &reals[..sides.iter().product::<i64>() as usize]), made].concat()
                }
                0 => integers(name, &shape, &values),
                1 => floats(name, &shape, &reals),
                _ => {
                    let sides: Vec<usize> = shape.iter().map(|&side| side as usize).collect();
                    inputs.push((name, Array::from(Tensor::new(sides, reals).unwrap())));
                    input(name, FLOAT, &"n ".repeat(shape.len()))
                }
            });
        }
        for attribute in cells[2].split('`').skip(1).step_by(2) {
            let values: Vec<_> =
                (0..[1, 1, 2, 4][pick(4)]).map(|_| numbers[pick(numbers.len())].to_string()).collect();
            if pick(3) == 0 {
                line += &format!(" {attribute}={}", values.join(","));
            }
        }
        scratch.write("model.onnx", model(&[parts, vec![node(&line), output("y")]].concat()));
        let run = std::panic::AssertUnwindSafe(|| {
            Model::open(&cpu, scratch.path("model.onnx")).and_then(|model| model.run(&inputs))
        });
        ran += usize::from(
            std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("{line} with {inputs:?}")).is_ok(),
        );
    }
    assert!(ran > 500, "only {ran} got as far as running");
}
