//! The built-in cases of the operators that imported networks need.

use super::typed::{case, random_integers};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::op::Op;
use crate::op::attention::node_inputs;
use crate::op::conv::Conv;
use crate::op::deform::{Deform, DeformConv};
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;
use crate::op::roi_align::{Pooling, RoiAlign};
use crate::op::taps::Taps;
use crate::op::tensor_ops::{Reduction, Strided, TensorOp};
use crate::runtime::case::Case;
use crate::runtime::random_graph::RandomGraph;

/// The functions of floats that are neither activations nor polynomials.
pub(super) const OTHER_FUNCTIONS: [Function; 23] = {
    use Function::*;
    [
        Abs,
        Floor,
        Round,
        Sqrt,
        Exp,
        Log,
        Erf,
        Expm1,
        Log1p,
        Atan,
        Sin,
        Cos,
        Sign,
        Softplus,
        Divide,
        Remainder,
        Power,
        Max,
        Min,
        Prelu,
        Clip,
        Elu,
        LeakyGradient,
    ]
};

pub(super) fn functions(random: &mut Random) -> Result<Vec<Case>> {
    let case = |function: Function| {
        // The first has one channel and the second one pixel, so the output is larger than either.
        let shapes = [[2, 1, 5, 19], [1, 3, 1, 1], [2, 3, 5, 19]];
        let mut inputs: Vec<_> =
            shapes[..function.arity()].iter().map(|&shape| random.motion(shape, 4.0)).collect();
        match function {
            Function::Sin | Function::Cos => inputs[0] = random.tensor(shapes[0], 300.0),
            Function::Log => {
                inputs[0].as_mut_slice().iter_mut().for_each(|value| *value = value.abs() + 0.01)
            }
            Function::Divide | Function::Remainder => {
                inputs[1] = Tensor::new(shapes[1], vec![1.5, -0.7, 3.0])?
            }
            Function::Power => inputs[1] = Tensor::new(shapes[1], vec![0.0, 3.0, 1.5])?,
            _ => {}
        }
        Case::new(function.name(), Op::Pointwise(Pointwise::of(function)), inputs)
    };
    OTHER_FUNCTIONS.into_iter().map(case).collect()
}

pub(super) fn operators(random: &mut Random) -> Result<Vec<Case>> {
    let mut rows: Vec<(String, TensorOp, Vec<_>)> = Vec::new();
    let floats = |random: &mut Random, shape: [usize; 3]| (Dtype::F32, random.tensor(shape, 1.0));
    let walks: [(_, _, &[_]); 5] = [
        ("transposed", 0, &[(70, 1), (60, 70)]),
        ("sliced-rows", 73, &[(50, 70), (40, 1)]),
        ("backwards-and-repeated", 4199, &[(3, 0), (20, -210), (33, -2)]),
        ("six-short-axes", 0, &[(2, 1), (3, 500), (5, 2), (4, 1000), (7, 10), (2, 100)]),
        ("longer-than-a-task", 5, &[(9000, 0)]),
    ];
    for (name, start, axes) in walks {
        rows.extend(
            Strided::new(start, axes)
                .map(|walk| (name.into(), TensorOp::Strided(walk), vec![floats(random, [1, 60, 70])])),
        );
    }
    let mut cases = Vec::new();
    for (name, max, input, [height, width]) in
        [("sum", false, [2, 3, 9, 14], [11, 21]), ("max-small", true, [1, 5, 4, 3], [2, 9])]
    {
        // Of the weights, a third are 0, so some outputs have no tap.
        let mut table = |lines, side: usize| {
            Tensor::from_fn([lines, 2, 2], |i| {
                if i % 2 == 0 {
                    (side as f32 * random.signed().abs()).floor()
                } else {
                    (1.5 * random.signed()).round() * 0.7
                }
            })
        };
        let tables = [table(height, input[2]), table(width, input[3])];
        cases.push(Case::new(
            name,
            Op::Taps(Taps { max, fill: -0.25 }),
            [vec![random.tensor(input, 1.0)], tables.into()].concat(),
        )?);
    }
    // Some indices are out of range.
    for (name, data, indices) in [("rows", [3, 9, 37], [1, 12, 1]), ("elements", [4, 9, 3], [4, 5, 3])] {
        rows.push((
            name.into(),
            TensorOp::Gather,
            vec![floats(random, data), random_integers(random, &indices, 11)],
        ));
    }
    let reductions = [Reduction::Sum, Reduction::Product, Reduction::Max, Reduction::Min];
    for (reduction, inner) in reductions.map(Some).into_iter().chain([None]).zip([70, 1, 3, 3, 70]) {
        let operands = vec![
            floats(random, [2, 5, inner]),
            random_integers(random, &[2, 7, inner], 6),
            floats(random, [2, 7, inner]),
        ];
        rows.push((
            reduction.map_or("replace".into(), |reduction| format!("{reduction:?}")),
            TensorOp::Scatter(reduction),
            operands,
        ));
    }
    for reduction in reductions {
        for (name, shape, run) in
            [("columns", [2, 7, 300], 7), ("rows", [9, 45, 1], 45), ("long-in-runs", [2, 4500, 1], 2100)]
        {
            let input = Tensor::from_fn(shape, |_| 1.0 + 0.05 * random.signed());
            rows.push((
                format!("{reduction:?}-{name}"),
                TensorOp::Reduce(reduction, run),
                vec![(Dtype::F32, input)],
            ));
        }
    }
    for (name, a, b) in [
        ("ragged-shared-weight", [2, 125, 19], [1, 19, 7]),
        ("wide-batch", [3, 5, 33], [3, 33, 135]),
        ("several-tiles", [2, 70, 37], [1, 37, 75]),
        ("shared-first", [1, 1, 1], [2, 1, 3]),
    ] {
        rows.push((name.into(), TensorOp::MatMul, vec![floats(random, a), floats(random, b)]));
    }
    cases
        .into_iter()
        .map(Ok)
        .chain(rows.into_iter().map(|(name, op, inputs)| case(&name, op, inputs)))
        .collect()
}

pub(super) fn detection(random: &mut Random) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    let max = RoiAlign::new([3, 2]).mode(Pooling::Max).aligned(true);
    for (name, op) in [
        ("adaptive", RoiAlign::new([7, 7]).spatial_scale(0.5).aligned(true)),
        ("legacy-large-bins", RoiAlign::new([9, 8]).spatial_scale(0.5).sampling_ratio(2)),
        ("max", max),
        ("max-of-corners", RoiAlign { by_corner: true, ..max.sampling_ratio(3) }),
    ] {
        let mut rois = Tensor::from_fn([9, 5], |i| {
            [(i / 5 % 2) as f32, 4.0, 3.0, 13.0, 12.0][i % 5] + (i % 5).min(1) as f32 * 9.0 * random.signed()
        });
        // One far larger than the image, and one outside the batch.
        rois.as_mut_slice()[..10].copy_from_slice(&[1.0, -90.3, -70.1, 120.2, 99.7, 2.0, 0.0, 0.0, 5.0, 5.0]);
        cases.push(Case::new(name, Op::RoiAlign(op), vec![random.tensor([2, 19, 6, 8], 1.0), rois])?);
    }
    for (name, [n, queries, heads, channels]) in
        [("ragged-batch", [2, 131, 2, 5]), ("wide-heads", [1, 3, 4, 70])]
    {
        let locations = Tensor::from_fn([n, queries, heads, 2, 3, 2], |_| 0.5 + 0.7 * random.signed());
        let operands = [
            random.tensor([n, 17, heads, channels], 1.0),
            locations,
            random.tensor([n, queries, heads, 2, 3], 1.0),
        ];
        cases.push(Case::new(name, Op::DeformAttention, node_inputs(&[[3, 5], [2, 1]], operands)?)?);
    }
    Ok(cases)
}

pub(super) fn passes(random: &mut Random) -> Result<Vec<Case>> {
    let strided = Conv { stride: [2, 2], ..Conv::PLAIN };
    let mut cases = vec![
        Case::conv(
            "padded-at-the-end",
            random,
            [1, 5, 12, 14],
            Conv { overhang: [1, 2], ..strided },
            9,
            [3, 3],
        )?,
        Case::conv(
            "padded-at-the-start",
            random,
            [1, 5, 9, 8],
            Conv { padding: [1, 2], overhang: [-1, -2], ..Conv::PLAIN },
            9,
            [3, 3],
        )?,
        Case::conv(
            "output-padding",
            random,
            [1, 5, 6, 7],
            Conv { transposed: true, padding: [1, 0], overhang: [-1, -1], ..strided },
            9,
            [3, 3],
        )?,
    ];

    let mut d = RandomGraph::new(random);
    let (x, offset) = (d.input([1, 6, 5, 7], 1.0), d.input([1, 18, 5, 7], 2.0));
    let [weight, bias, scale, shift] =
        [&[10, 6, 3, 3][..], &[10], &[1, 10, 1, 1], &[1, 10, 1, 1]].map(|shape| d.weight(shape, 1.0));
    let op = DeformConv { taps: Deform::new().padding([1, 1]), masked: false, biased: true };
    let y = d.b.apply(Op::DeformConv(op), &[&x, &offset, &weight, &bias])?;
    let y = d.b.map(Function::MultiplyAdd, &[&y, &scale, &shift])?;
    let flat = y.reshaped([1, 2, 25, 7])?;
    let joined = d.b.join(&[&flat, &flat])?;
    cases.push(d.case("constant-weights-normalised-and-reshaped", &[&joined])?);

    let mut d = RandomGraph::new(random);
    let mut inputs = [[2, 8, 9, 7], [2, 72, 4, 5], [2, 36, 4, 5]].map(|shape| d.input(shape, 2.0)).to_vec();
    inputs.push(d.weight(&[40, 4, 3, 3], 1.0));
    let op = DeformConv {
        taps: Deform::new().stride([2, 1]).padding([0, 1]).dilation([1, 2]),
        masked: true,
        biased: false,
    };
    let y = d.b.apply(Op::DeformConv(op), &inputs.iter().collect::<Vec<_>>())?;
    cases.push(d.case("constant-weights-in-groups", &[&y])?);
    Ok(cases)
}
