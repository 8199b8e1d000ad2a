//! The built-in cases of the networks' layers, and of the passes that join them.

use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::graph::builder::{Builder, ResizeMode, Term};
use crate::op::conv::Conv;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;
use crate::op::probe::Probe;
use crate::op::raft::Lookup;
use crate::op::{NORM_EPSILON, Op};
use crate::runtime::case::Case;
use crate::runtime::random_graph::RandomGraph;

impl Case {
    /// A convolution of a random input, with a random weight that has these outputs and this kernel.
    pub fn conv(
        name: &str,
        random: &mut Random,
        input: [usize; 4],
        op: Conv,
        outputs: usize,
        kernel: [usize; 2],
    ) -> Result<Self> {
        let mut d = RandomGraph::new(random);
        let x = d.input(input, 1.0);
        let y = d.conv(&x, op, outputs, kernel)?;
        d.case(name, &[&y])
    }
}

const SAME: Conv = Conv { padding: [1, 1], ..Conv::PLAIN };

pub(super) fn convolutions(random: &mut Random) -> Result<Vec<Case>> {
    let leaky = Conv { activation: Function::Leaky(0.1), ..SAME };
    let double = Conv { transposed: true, stride: [2, 2], ..leaky };
    let uneven = Conv { stride: [3, 1], padding: [0, 2], dilation: [2, 3], groups: 2, ..SAME };
    let rows = [
        ("ragged-batch", [2, 7, 11, 21], leaky, 70, [3, 3]),
        ("several-tiles-and-slices", [1, 35, 6, 140], SAME, 9, [3, 3]),
        ("depth-9216", [1, 1024, 2, 3], Conv { activation: Function::Tanh, ..SAME }, 9, [3, 3]),
        ("one-by-one-in-blocks", [1, 401, 13, 31], Conv { padding: [0, 0], ..leaky }, 19, [1, 1]),
        ("one-by-one-in-parts", [2, 18, 3, 7], Conv { groups: 2, ..Conv::PLAIN }, 400, [1, 1]),
        ("one-by-one-strided", [1, 9, 14, 37], Conv { stride: [3, 2], ..Conv::PLAIN }, 25, [1, 1]),
        ("one-pixel", [1, 1, 1, 1], SAME, 1, [3, 3]),
        ("strided", [1, 3, 13, 75], Conv { stride: [2, 2], ..leaky }, 20, [3, 3]),
        (
            "dilated-beyond-the-image",
            [1, 5, 9, 20],
            Conv { padding: [16, 16], dilation: [16, 16], ..SAME },
            6,
            [3, 3],
        ),
        ("depthwise", [2, 6, 9, 10], Conv { groups: 6, activation: Function::Sigmoid, ..SAME }, 12, [3, 3]),
        ("all-pairs-differ", [2, 6, 14, 19], uneven, 10, [2, 5]),
        (
            "five-by-five-strided",
            [1, 18, 21, 50],
            Conv { stride: [2, 2], padding: [2, 2], ..leaky },
            34,
            [5, 5],
        ),
        (
            "seven-by-seven-strided",
            [2, 4, 15, 22],
            Conv { stride: [2, 2], padding: [3, 3], ..SAME },
            3,
            [7, 7],
        ),
        ("three-tiles-of-quads", [1, 31, 5, 7], leaky, 90, [3, 3]),
        ("one-by-five", [1, 10, 7, 23], Conv { padding: [0, 2], ..leaky }, 12, [1, 5]),
        ("five-by-one-strided", [1, 10, 23, 7], Conv { stride: [1, 2], padding: [2, 0], ..SAME }, 12, [5, 1]),
        ("many-tiles", [1, 2, 45, 70], leaky, 2, [3, 3]),
        ("doubling-even-channels", [1, 8, 6, 17], double, 5, [4, 4]),
        ("doubling", [2, 9, 7, 19], double, 18, [4, 4]),
        (
            "tripling-in-groups",
            [1, 4, 5, 6],
            Conv { stride: [3, 3], padding: [4, 0], groups: 2, ..double },
            18,
            [5, 2],
        ),
    ];
    let case = |(name, input, op, outputs, kernel)| Case::conv(name, random, input, op, outputs, kernel);
    rows.into_iter().map(case).collect()
}

/// Each way of packing a weight, done by a node of the graph.
pub(super) fn weights_as_inputs(random: &mut Random) -> Result<Vec<Case>> {
    let leaky = Conv { activation: Function::Leaky(0.1), ..SAME };
    let double = Conv { transposed: true, stride: [2, 2], ..leaky };
    let rows = [
        ("ragged", [1, 18, 5, 9], leaky, 35, [3, 3]),
        ("last-quad-short", [1, 11, 4, 5], leaky, 6, [3, 3]),
        ("doubling-by-quads", [1, 8, 3, 4], double, 3, [4, 4]),
        ("in-groups", [2, 6, 9, 10], Conv { groups: 3, ..SAME }, 12, [3, 3]),
        ("strided", [1, 3, 9, 11], Conv { stride: [2, 2], padding: [2, 2], ..leaky }, 5, [5, 5]),
        ("doubling", [1, 6, 4, 5], double, 5, [4, 4]),
        (
            "tripling-in-groups",
            [1, 4, 5, 6],
            Conv { stride: [3, 3], padding: [4, 0], groups: 2, ..double },
            18,
            [5, 2],
        ),
    ];
    let case = |(name, input, op, outputs, kernel): (_, [usize; 4], _, _, _)| {
        let mut d = RandomGraph::new(random);
        d.has_weights_as_inputs = true;
        let x = d.input(input, 1.0);
        let y = d.conv(&x, op, outputs, kernel)?;
        d.case(&format!("weights-as-inputs-{name}"), &[&y])
    };
    rows.into_iter().map(case).collect()
}

/// What the passes rewrite, against the reference's run of the graph as it was built.
pub(super) fn passes(random: &mut Random) -> Result<Vec<Case>> {
    let relu = Function::Leaky(0.0);
    let mut cases = Vec::new();
    for (name, batch) in [("", 1), ("-batch", 2)] {
        let mut d = RandomGraph::new(random);
        let x = d.input([batch, 6, 7, 13], 1.0);
        let y = d.conv(&x, SAME, 6, [3, 3])?;
        let (scale, shift) = (d.weight(&[1, 6, 1, 1], 1.0), d.weight(&[1, 6, 1, 1], 1.0));
        let y = d.b.map(Function::MultiplyAdd, &[&y, &scale, &shift])?;
        let y = d.b.activate(&y, relu)?;
        let y = d.b.map(Function::Add, &[&x, &y])?;
        let y = d.b.activate(&y, relu)?;
        let mut case = d.case(&format!("residual-block{name}"), &[&y])?;
        case.op = "fusion";
        cases.push(case);

        let mut d = RandomGraph::new(random);
        let x = d.input([batch, 20, 7, 13], 1.0);
        let mut y = x.clone();
        for (before, after) in [(Function::Identity, relu), (Function::Tanh, Function::Identity)] {
            y = d.conv(&y, Conv { activation: before, ..Conv::PLAIN }, 20, [1, 1])?;
            y = d.b.map(Function::Add, &[&x, &y])?;
            y = d.b.activate(&y, after)?;
        }
        cases.push(Case { op: "fusion", ..d.case(&format!("one-by-one-residuals{name}"), &[&y])? });

        let mut d = RandomGraph::new(random);
        let x = d.input([batch, 3, 7, 13], 1.0);
        let mut dense = x.clone();
        for outputs in [5, 2, 3] {
            let new = d.conv(&dense, SAME, outputs, [3, 3])?;
            dense = d.b.join(&[&new, &dense])?;
        }
        let (middle, reversed) = (d.b.slice(&dense, 4..9)?, d.b.reverse(&x)?);
        let twice = d.b.join(&[&middle, &reversed, &middle])?;
        let last = d.b.slice(&twice, 1..12)?;
        let mut case = d.case(&format!("dense-block-and-slices{name}"), &[&last, &dense])?;
        case.op = "concat";
        cases.push(case);
    }
    Ok(cases)
}

/// Two iterations of each kind of cell that RAFT has.
pub(super) fn recurrent_cells(random: &mut Random) -> Result<Vec<Case>> {
    let case = |(name, kernels): (_, &[[usize; 2]])| {
        let mut d = RandomGraph::new(random);
        let [mut state, context, mut flow] = [5, 3, 2].map(|channels| d.input([1, channels, 6, 19], 1.0));
        let layer = |d: &mut RandomGraph<'_>, [h, w]: [usize; 2]| {
            [d.weight(&[5, 12, h, w], 0.3), d.weight(&[5], 1.0)]
        };
        let cells: Vec<_> = kernels.iter().map(|&kernel| [(); 3].map(|()| layer(&mut d, kernel))).collect();
        for _ in 0..2 {
            let motion = d.b.activate(&flow, Function::Tanh)?;
            let input = d.b.join(&[&motion, &flow]).and_then(|rest| d.b.join(&[&context, &rest]))?;
            for layers in &cells {
                state = gru(&mut d.b, layers, &state, &input)?;
            }
            flow = d.b.slice(&state, 1..3).and_then(|step| d.b.map(Function::Add, &[&flow, &step]))?;
        }
        Ok(Case { op: "recurrent", ..d.case(name, &[&state, &flow])? })
    };
    [("square", &[[3, 3]][..]), ("separable", &[[1, 5], [5, 1]])].into_iter().map(case).collect()
}

/// As exporters write it. `layers` are the weights and biases of the update, the reset and the proposal.
fn gru(b: &mut Builder, layers: &[[Term; 2]; 3], state: &Term, input: &Term) -> Result<Term> {
    let layer = |b: &mut Builder, index: usize, first: &Term, activation| {
        let ([weight, bias], joined) = (&layers[index], b.join(&[first, input])?);
        let op = Conv { padding: weight.size().map(|side| side / 2), ..Conv::PLAIN };
        b.apply(Op::Conv(op), &[&joined, weight, bias]).and_then(|sums| b.activate(&sums, activation))
    };
    let (update, reset) = (layer(b, 0, state, Function::Sigmoid)?, layer(b, 1, state, Function::Sigmoid)?);
    let kept = b.map(Function::Multiply, &[&reset, state])?;
    let proposal = layer(b, 2, &kept, Function::Tanh)?;
    let rest = b.map(Function::Subtract, &[&state.number(1.0)?, &update])?;
    let (old, new) =
        (b.map(Function::Multiply, &[&rest, state])?, b.map(Function::Multiply, &[&update, &proposal])?);
    b.map(Function::Add, &[&old, &new])
}

pub(super) fn pointwise(random: &mut Random) -> Result<Vec<Case>> {
    let (whole, channel, pixel) = ([2, 3, 5, 19], [2, 3, 1, 1], [1, 1, 5, 19]);
    let rows: [(_, _, _, &[[usize; 4]], _); 9] = [
        ("saturated-sigmoid", Function::Identity, Function::Sigmoid, &[whole], 200.0),
        ("saturated-tanh", Function::Identity, Function::Tanh, &[whole], 100.0),
        ("affine-several-tasks", Function::Affine(0.5, -1.0), Function::Tanh, &[[1, 2, 130, 131]], 4.0),
        ("add-threshold", Function::Add, Function::AtLeast(0.5), &[whole, whole], 1.0),
        ("subtract-by-channel", Function::Subtract, Function::Sigmoid, &[whole, channel], 2.0),
        ("multiply-by-pixel", Function::Multiply, Function::Leaky(0.1), &[whole, pixel], 2.0),
        ("multiply-add", Function::MultiplyAdd, Function::Identity, &[whole, [1, 3, 1, 1], [1; 4]], 2.0),
        ("normalise", Function::Normalise, Function::Leaky(0.0), &[whole, channel, channel], 2.0),
        ("one-pixel", Function::MultiplyAdd, Function::Identity, &[[1; 4]; 3], 2.0),
    ];
    let case = |(name, function, activation, shapes, reach): (_, _, _, &[[usize; 4]], _)| {
        let inputs = shapes.iter().map(|&shape| random.tensor(shape, reach)).collect();
        Case::new(name, Op::Pointwise(Pointwise { function, activation }), inputs)
    };
    rows.into_iter().map(case).collect()
}

pub(super) fn planes(random: &mut Random) -> Result<Vec<Case>> {
    use ResizeMode::{Corners, Edges, Nearest, Window};
    let (mut cases, mut rows) = (Vec::new(), Vec::<(&str, _, _)>::new());
    for (name, mode) in
        [("edges", Edges), ("corners", Corners), ("nearest", Nearest), ("window", Window([-3, 2]))]
    {
        for (kind, input, size) in [
            ("up", [2, 3, 7, 9], [28, 61]),
            ("down", [1, 2, 50, 37], [21, 1]),
            ("from-one-pixel", [1; 4], [3, 2]),
        ] {
            let mut d = RandomGraph::new(random);
            let x = d.input(input, 1.0);
            let y = d.b.resize(&x, size, mode)?;
            cases.push(d.case(&format!("{name}-{kind}"), &[&y])?);
        }
    }
    for (name, side, input) in
        [("pool-drops-an-odd-row", 2, [2, 3, 9, 41]), ("pool-one-block", 5, [1, 2, 5, 7])]
    {
        let mut d = RandomGraph::new(random);
        let x = d.input(input, 1.0);
        let y = d.b.mean_pool(&x, side)?;
        cases.push(d.case(name, &[&y])?);
    }
    rows.push(("ragged-batch", Op::Moments(NORM_EPSILON), [2, 3, 37, 41]));
    rows.push(("one-pixel", Op::Moments(NORM_EPSILON), [1; 4]));
    for (name, rounds) in [("copy", 0), ("arithmetic", 16)] {
        rows.push((name, Op::Probe(Probe { rounds }), [1, 1, 3, Probe::WIDTH]));
    }
    for (name, op, shape) in rows {
        cases.push(Case::new(name, op, vec![random.tensor(shape, 1.0)])?);
    }
    cases.push(Case::of_frames("short-last-word", random, [19, 31])?);
    let bright = Tensor::from_fn([1, 2, 30, 40], |_| 1000.0 + random.signed());
    cases.push(Case::new("mean-far-above-deviation", Op::Moments(NORM_EPSILON), vec![bright])?);
    Ok(cases)
}

pub(super) fn raft(random: &mut Random) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (name, shape @ [n, _, h, w], levels, radius, reach) in [
        ("flow-ragged-batch", [2, 19, 9, 13], 3, 3, 9.0),
        ("nearly-still", [1, 11, 5, 67], 2, 3, 1.2),
        ("far-outside", [1, 4, 3, 30], 2, 3, 1e12),
        ("one-pixel", [1, 1, 1, 1], 1, 0, 1.0),
        ("widest-window", [1, 2, 2, 3], 1, 15, 2.0),
    ] {
        let mut d = RandomGraph::new(random);
        let (first, second, flow) = (d.input(shape, 1.0), d.input(shape, 1.0), d.input([n, 2, h, w], reach));
        let pyramid = d.b.pyramid(&second, levels)?;
        let windows =
            d.b.apply(Op::Lookup(Lookup { radius, levels, relative: true }), &[&first, &pyramid, &flow])?;
        let mut case = d.case(name, &[&windows])?;
        case.op = "corr_lookup";
        cases.push(case);
    }
    cases.push(Case::new("odd-sides", Op::Pyramid(4), vec![random.tensor([2, 3, 11, 23], 1.0)])?);
    for (name, [n, c, h, w], factor, reach) in [
        ("eightfold", [1, 2, 3, 9], 8, 3.0),
        ("large-logits", [2, 3, 4, 18], 3, 300.0),
        ("one-pixel", [1; 4], 1, 1.0),
    ] {
        let inputs =
            vec![random.tensor([n, c, h, w], 5.0), random.tensor([n, 9 * factor * factor, h, w], reach)];
        cases.push(Case::new(name, Op::ConvexUpsample(factor), inputs)?);
    }
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recurrent_cells_are_rewritten() {
        for (case, cells) in recurrent_cells(&mut Random::new(1)).unwrap().iter().zip([1, 2]) {
            let nodes = case.graph.optimised().nodes;
            let count = |name| nodes.iter().filter(|node| node.op.name() == name).count();
            assert_eq!(["conv", "conv_reset", "conv_update"].map(count), [cells, 2 * cells, 2 * cells]);
        }
    }
}
