//! Layers as exporters spell them, and graphs that only look like those. The reference runs each before and after the passes.

use std::collections::HashMap;

use crate::backend::reference;
use crate::base::error::Result;
use crate::base::random::Random;
use crate::graph::builder::Term;
use crate::op::Op;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;
use crate::op::tensor_ops::{Reduction, TensorOp};
use crate::runtime::case::{Case, TOLERANCE};
use crate::runtime::random_graph::RandomGraph;

/// From steps such as `x = input 2,3; y = Add x 0.5`. A step's name may be left out, and `_` is the last result. The outputs
/// are that, and the steps whose names start with `out`.
fn spelled(text: &str) -> Result<Case> {
    let random = &mut Random::named(text);
    let (mut d, mut terms, mut outputs) = (RandomGraph::new(random), HashMap::<_, Term>::new(), Vec::new());
    for step in text.split(';').map(str::trim) {
        let (name, call) = step.split_once(" = ").unwrap_or(("_", step));
        let words: Vec<_> = call.split(' ').collect();
        let term = |word: &str| word.parse().map_or_else(|_| terms[word].clone(), Term::scalar);
        let list = |at: usize| words[at].split(',').map(|word| word.parse().unwrap()).collect::<Vec<usize>>();
        let x = || term(words[1]);
        let result = match words[0] {
            "input" => d.input(list(1), 4.0),
            "weight" => d.weight(&list(1), 1.0),
            "reshape" => x().reshaped(list(2))?,
            "transpose" => d.b.transpose(&x(), &list(2))?,
            "expand" => d.b.expand(&x(), &list(2))?,
            "narrow" => d.b.narrow(&x(), list(2)[0], list(2)[1], list(2)[2])?,
            "matmul" => d.b.matmul(&x(), &term(words[2]))?,
            "softmax" => d.b.softmax(&x(), &list(2))?,
            "sum" => d.b.reduce(&x(), &list(2), Reduction::Sum)?,
            "max" => d.b.reduce(&x(), &list(2), Reduction::Max)?,
            "affine" => d.b.affine(&x(), words[2].parse().unwrap(), words[3].parse().unwrap())?,
            "relu" => d.b.activate(&x(), Function::Leaky(0.0))?,
            "not" => d.b.map(Function::Equal, &[&x(), &x().number(0.0)?])?,
            "normalise" => {
                let moments = d.b.results(Op::Moments(1e-5), &[&x()])?;
                terms.insert("mean", moments[0].clone());
                d.b.map(Function::Normalise, &[&terms[words[1]], &moments[0], &moments[1]])?
            }
            function => {
                let operands: Vec<_> = words[1..].iter().map(|word| term(word)).collect();
                d.b.map(
                    serde_json::from_value(function.into()).unwrap(),
                    &operands.iter().collect::<Vec<_>>(),
                )?
            }
        };
        outputs.extend(name.starts_with("out").then(|| result.clone()));
        terms.extend([(name, result.clone()), ("_", result)]);
    }
    d.case(text, &outputs.iter().chain([&terms["_"]]).collect::<Vec<_>>())
}

/// The layers of a fused graph, once its results have been checked.
fn layers(text: &str) -> String {
    let case = spelled(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    let mut graph = case.graph.clone();
    graph.prune();
    graph.fuse();
    for node in graph.nodes.iter().filter(|node| matches!(node.op, Op::Fused(_))) {
        let shapes = node.op.output_shapes(&graph.shapes(&node.inputs)).unwrap();
        assert_eq!(shapes[0].iter().product::<usize>(), graph.words(node.outputs[0]), "{text}");
    }
    let outputs = reference::run(&graph, &case.inputs).unwrap().into_iter().map(|output| output.into_vec());
    let failure = Case { tolerance: TOLERANCE, ..case }.judge(&outputs.collect::<Vec<_>>()).failure;
    assert_eq!(failure, None, "{text}");
    let name = |op: Op| match op {
        Op::View(_) => None,
        Op::Pointwise(Pointwise { function: Function::Identity, activation }) => Some(activation.name()),
        Op::Pointwise(Pointwise { function, .. }) | Op::TensorOp(TensorOp::Typed(function)) => {
            Some(function.name())
        }
        _ => Some(op.name().into()),
    };
    graph.nodes.iter().filter_map(|node| name(node.op)).collect::<Vec<_>>().join(" ")
}

/// Each row's steps follow `start`, and must become its layers. `!name` asks only that there is no such layer.
fn check(start: &str, rows: &[(&str, &str)]) {
    let wrong = |&(steps, wanted): &(&str, &str)| {
        let got = layers(&format!("{start}; {steps}"));
        let fits = wanted.strip_prefix('!').map_or(got == wanted, |absent| !got.contains(absent));
        (!fits).then(|| format!("{steps}\n  gives `{got}`, not `{wanted}`\n"))
    };
    let failures: String = rows.iter().filter_map(wrong).collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn activations() {
    check(
        "x = input 5,5; z = input 5,5",
        &[
            ("Divide x 1.4142135; Erf _; Add _ 1; Multiply x _; Multiply _ 0.5", "gelu"),
            ("h = Multiply x 0.5; Multiply x 0.70710678; Erf _; Add 1 _; Multiply h _", "gelu"),
            ("Divide x 1.4142135; Erf _; Add _ 1; Multiply 0.5 _; Multiply x _", "gelu"),
            ("Divide x 1.41; Erf _; Add _ 1; Multiply x _; Multiply _ 0.5", "!gelu"),
            ("Divide x 1.4142135; Erf _; Add _ 2; Multiply x _; Multiply _ 0.5", "!gelu"),
            ("Divide x 1.4142135; Erf _; Add _ 1; Multiply x _; Multiply _ 0.25", "!gelu"),
            ("Divide x 1.4142135; Erf _; Add _ 1; Multiply z _; Multiply _ 0.5", "!gelu"),
            ("Sigmoid x; Multiply x _", "swish"),
            ("Multiply x 1.702; Sigmoid _; Multiply _ x", "swish"),
            ("out = Sigmoid x; Multiply x _", "sigmoid swish"),
            ("Add x 1; Sigmoid _; Multiply x _", "!swish"),
            ("Sigmoid z; Multiply x _", "!swish"),
            ("transpose x 1,0; Sigmoid _; Multiply x _", "!swish"),
            ("column = reshape x 25,1; reshape x 1,25; Sigmoid _; Multiply column _", "!swish"),
            ("Clip x 0 2.5", "capped"),
            ("Clip x -1 6", "!capped"),
            ("Clip x 0 -1", "!capped"),
            ("Clip x 0 z", "!capped"),
            ("affine x 0.16666667 0.5; Clip _ 0 1", "hardsigmoid"),
            ("affine x 0.2 0.5; Clip _ 0 1", "!hardsigmoid"),
            ("affine x 0.16666667 0.5; Clip _ 0 1; Multiply x _", "hardswish"),
            ("Add x 3; Clip _ 0 6; Multiply x _; Divide _ 6", "hardswish"),
            ("Add x 3; Clip _ 0 6; Divide _ 6; Multiply x _", "hardswish"),
            ("Add x 2; Clip _ 0 6; Multiply x _; Divide _ 6", "!hardswish"),
            ("Add x 3; Clip _ 0 6; Multiply x _; Divide _ 5", "!hardswish"),
        ],
    );
}

#[test]
fn softmax_and_layer_norm() {
    let centred = "sum x 2; Divide _ 9; c = Subtract x _; Multiply c c; sum _ 2";
    let normal = format!("{centred}; Divide _ 9; Add _ 1e-5; Sqrt _; Divide c _");
    check(
        "x = input 9,9,9; z = input 9,9,9; g = weight 9; b = weight 9",
        &[
            ("softmax x 2", "softmax"),
            ("softmax x 1,2", "softmax"),
            ("reshape x 243,3; softmax _ 1", "softmax"),
            ("softmax x 1", "!softmax"),
            ("s = softmax x 2; Equal s s; not _; Select _ 0 s", "softmax"),
            ("s = softmax x 2; Equal s s; not _; Select _ 1 s", "softmax equal equal select"),
            ("max x 2; Subtract x _; e = Exp _; sum e 1; Divide e _", "!softmax"),
            ("max x 2; Subtract x _; e = Exp _; sum e 2; reshape _ 9,1,9; Divide e _", "!softmax"),
            ("max x 2; Subtract x _; e = Exp _; sum z 2; Divide e _", "!softmax"),
            ("normalise x; MultiplyAdd _ g b", "layer_norm"),
            ("normalise x; MultiplyAdd _ g 0", "layer_norm"),
            ("out = normalise x; MultiplyAdd _ g b", "layer_norm multiplyadd"),
            ("n = normalise x; Add n mean", "!layer_norm"),
            ("h = reshape g 9,1; normalise x; MultiplyAdd _ h b", "layer_norm multiplyadd"),
            (&format!("{normal}; Multiply _ g; Add _ b"), "layer_norm"),
            (&format!("{normal}; Multiply _ g"), "layer_norm"),
            (&format!("{centred}; Divide _ 8; Add _ 1e-5; Sqrt _; Divide c _"), "!layer_norm"),
            (&format!("{centred}; Divide _ 9; Sqrt _; Add _ 1e-5; Divide c _"), "!layer_norm"),
            (&normal.replace("sum x 2", "sum x 1"), "!layer_norm"),
            (&normal.replace("sum _ 2", "sum _ 1"), "!layer_norm"),
            (&normal.replace("Subtract x", "Subtract z"), "!layer_norm"),
        ],
    );
}

#[test]
fn linear_layers() {
    check(
        "x = input 2,9,9; z = input 2,9,9; w = weight 9,9; b = weight 9; g = weight 9; y = matmul x w",
        &[
            ("Add b y; Gelu _", "linear"),
            ("Add y b; Multiply _ g; Add z _; relu _", "linear"),
            ("Add y z", "linear"),
            ("Add y b; relu _; Multiply _ g", "linear multiply"),
            ("Add y b; relu _; Add _ g", "linear add"),
            ("Add y b; Add _ z; Add _ x", "linear add"),
            ("out = Add y b; relu _", "linear leaky"),
            ("Add y y", "matmul add"),
            ("reshape b 9,1; Add y _", "matmul add"),
            ("reshape g 9,1; Multiply y _", "matmul multiply"),
            ("matmul x z; Add _ b", "matmul add"),
        ],
    );
}

#[test]
fn attention() {
    let safe = "s = softmax _ 3; Equal s s; not _; Select _ 0 s; matmul _ v";
    let torch = "s = Add _ hidden; m = max s 3; Equal m -inf; Select _ 0 m; Subtract s _; e = Exp _; sum e 3; Max _ 1";
    check(
        "q = input 2,3,9,4; k = input 2,3,9,4; v = input 2,3,9,5; t = transpose k 0,1,3,2; \
         bias = weight 3,9,9; input 9,1; rows = Less _ 0; input 2,1,1,9; padded = Less _ -1",
        &[
            ("matmul q t; Divide _ 2; softmax _ 3; matmul _ v; transpose _ 0,2,1,3", "attention"),
            (&format!("a = Multiply q 0.7; Multiply t 0.7; matmul a _; {safe}"), "attention"),
            (
                &format!("hidden = Select rows -inf 0; matmul q t; Add _ hidden; {safe}"),
                "less select attention",
            ),
            (
                &format!("hidden = Select rows -inf 0; matmul q t; {torch}; Divide e _; matmul _ v"),
                "less select attention",
            ),
            (
                "hidden = Select rows -inf 0; matmul q t; Add hidden _; softmax _ 3; matmul _ v",
                "less select attention",
            ),
            (
                "mask = weight 1,2,1,9,9; matmul q t; Add _ bias; reshape _ 1,2,3,9,9; Add _ mask; reshape _ 2,3,9,9; \
                 softmax _ 3; matmul _ v",
                "attention",
            ),
            ("matmul q t; softmax _ 3; matmul _ v; transpose _ 0,1,3,2", "attention strided"),
            ("matmul q t; softmax _ 3; out = matmul _ v; transpose _ 0,2,1,3", "attention strided"),
            (
                "matmul q t; Divide _ 2; Select padded -1e9 _; softmax _ 3; matmul _ v",
                "less select attention",
            ),
            ("matmul q t; Add _ bias; Select rows _ -inf; softmax _ 3; matmul _ v", "less select attention"),
            ("matmul q t; Select padded 0 _; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; Select padded bias _; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; Select padded -1 _; Add _ bias; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; Select padded -1 _; Divide _ 2; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; Select padded -1 _; Select rows -2 _; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; out = softmax _ 3; matmul _ v", "!attention"),
            ("out = matmul q t; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; softmax _ 2; matmul _ v", "!attention"),
            ("matmul q t; softmax _ 2,3; matmul _ v", "!attention"),
            ("matmul q t; transpose _ 0,1,3,2; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; Add _ bias; Multiply _ 0.5; softmax _ 3; matmul _ v", "affine attention"),
            ("matmul q t; Subtract _ bias; softmax _ 3; matmul _ v", "affine attention"),
            ("matmul q t; Subtract bias _; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; Multiply _ bias; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; Multiply _ 0; softmax _ 3; matmul _ v", "!attention"),
            ("matmul q t; softmax _ 3; Multiply _ 2; matmul _ v", "!attention"),
            ("matmul q t; softmax _ 3; matmul t _", "!attention"),
        ],
    );
}

/// Operands and results in any order of their axes, cut from larger tensors, and shared along the batch.
#[test]
fn attention_reads_and_writes_through_any_copies() {
    let (random, mut fused) = (&mut Random::new(2), 0);
    let mut below = |limit: usize| (random.signed().abs() * 1e6) as usize % limit;
    let list = |numbers: &[usize]| numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    for _ in 0..300 {
        let [outer, middle, inner, queries, depth, value_depth] = [(); 6].map(|()| 1 + below(3));
        let (keys, mut text) = (2 + below(3), String::new());
        let mut order = [0, 1, 2, 3, 4];
        let sides = [[queries, depth], [depth, keys], [keys, value_depth], [queries, keys]];
        for (name, [rows, columns]) in ["q", "t", "v", "mask"].into_iter().zip(sides) {
            let mut shape = [outer, middle, inner, rows, columns];
            let shared = if name == "q" { 0 } else { 3 + 2 * usize::from(name == "mask") };
            shape[..shared].iter_mut().for_each(|side| *side = if below(4) == 0 { 1 } else { *side });
            order.swap(below(5), below(5));
            let (mut stored, axis, first) = ([0; 5], below(5), below(2));
            (0..5).for_each(|at| stored[order[at]] = shape[at] + if at == axis { first } else { 0 });
            let (stored, order) = (list(&stored), list(&order));
            text += &format!(
                "input {stored}; transpose _ {order}; {name} = narrow _ {axis},{first},{}; ",
                shape[axis]
            );
        }
        order[..4].swap(below(4), below(4));
        text += &format!(
            "matmul q t; Divide _ 4; Add _ mask; softmax _ 4; matmul _ v; transpose _ {}",
            list(&order)
        );
        fused += usize::from(layers(&text).contains("attention"));
    }
    assert!(fused > 200, "{fused}");
}
