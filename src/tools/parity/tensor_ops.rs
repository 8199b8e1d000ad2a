//! The built-in cases of the operators that imported networks need.

use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::op::Op;
use crate::op::attention::Operands;
use crate::op::conv::Conv;
use crate::op::deform::{Deform, DeformConv};
use crate::op::formula::Formula;
use crate::op::pointwise::{Activation, Function, Pointwise};
use crate::op::roi_align::{Pooling, RoiAlign};
use crate::op::tensor_ops::{AXES, Reduction, Strided, TensorOp};
use crate::runtime::case::Case;
use crate::runtime::random_graph::RandomGraph;

fn whole_numbers(random: &mut Random, shape: [usize; 4], reach: f32) -> Tensor {
    Tensor::from_fn(shape, |_| (reach * random.signed()).floor())
}

pub(super) fn formulas(random: &mut Random) -> Result<Vec<Case>> {
    let case = |formula: Formula| {
        // The first has one channel and the second one pixel, so the output is larger than either.
        let shapes = [[2, 1, 5, 19], [1, 3, 1, 1], [2, 3, 5, 19]];
        let mut inputs: Vec<_> =
            shapes[..formula.arity()].iter().map(|&shape| random.motion(shape, 4.0)).collect();
        match formula {
            Formula::Sin | Formula::Cos => inputs[0] = random.tensor(shapes[0], 300.0),
            Formula::Log => inputs[0].as_mut_slice().iter_mut().for_each(|value| *value = value.abs() + 0.01),
            Formula::Divide | Formula::Remainder => inputs[1] = Tensor::new(shapes[1], vec![1.5, -0.7, 3.0])?,
            Formula::Power => inputs[1] = Tensor::new(shapes[1], vec![0.0, 3.0, 1.5])?,
            Formula::Equal | Formula::Less | Formula::LessOrEqual => {
                inputs[1] = whole_numbers(random, shapes[1], 3.0)
            }
            Formula::Quotient => {
                inputs = vec![
                    whole_numbers(random, shapes[0], 50.0),
                    Tensor::new(shapes[1], vec![3.0, -7.0, 0.0])?,
                ]
            }
            _ => {}
        }
        let op = Pointwise { function: Function::Formula(formula), activation: Activation::None };
        Case::new(format!("{formula:?}").to_lowercase(), Op::Pointwise(op), inputs)
    };
    Formula::ALL.into_iter().map(case).collect()
}

pub(super) fn operators(random: &mut Random) -> Result<Vec<Case>> {
    let mut rows: Vec<(String, TensorOp, Vec<Tensor>)> = Vec::new();
    let walks: [(_, _, &[_], _); 5] = [
        ("transposed", 0, &[(70, 1), (60, 70)], [42, 100]),
        ("sliced-rows", 73, &[(50, 70), (40, 1)], [1, 2000]),
        ("backwards-and-repeated", 4199, &[(3, 0), (20, -210), (33, -2)], [60, 33]),
        ("six-short-axes", 0, &[(2, 1), (3, 500), (5, 2), (4, 1000), (7, 10), (2, 100)], [40, 42]),
        ("longer-than-a-task", 5, &[(9000, 0)], [90, 100]),
    ];
    for (name, start, own, size) in walks {
        let mut axes = [(1, 0); AXES];
        axes[AXES - own.len()..].copy_from_slice(own);
        rows.push((
            name.into(),
            TensorOp::Strided(Strided { start, axes, size }),
            vec![random.tensor([1, 1, 60, 70], 1.0)],
        ));
    }
    for (name, max, input, [height, width]) in
        [("sum", false, [2, 3, 9, 14], [11, 21]), ("max-small", true, [1, 5, 4, 3], [2, 9])]
    {
        // Of the weights, a third are 0, so some outputs have no tap.
        let mut table = |lines, side: usize| {
            Tensor::from_fn([1, 1, lines, 4], |i| {
                if i % 2 == 0 {
                    (side as f32 * random.signed()).floor()
                } else {
                    (1.5 * random.signed()).round() * 0.7
                }
            })
        };
        let tables = [table(height, input[2]), table(width, input[3])];
        rows.push((
            name.into(),
            TensorOp::Taps { max, fill: -0.25 },
            [vec![random.tensor(input, 1.0)], tables.into()].concat(),
        ));
    }
    // Some indices are out of range.
    for (name, data, indices) in
        [("rows", [1, 3, 9, 37], [1, 1, 12, 1]), ("elements", [1, 4, 9, 3], [1, 4, 5, 3])]
    {
        rows.push((
            name.into(),
            TensorOp::Gather,
            vec![random.tensor(data, 1.0), whole_numbers(random, indices, 11.0)],
        ));
    }
    let reductions = [Reduction::Sum, Reduction::Product, Reduction::Max, Reduction::Min];
    for (reduction, inner) in reductions.map(Some).into_iter().chain([None]).zip([70, 1, 3, 3, 70]) {
        let operands = vec![
            random.tensor([1, 2, 5, inner], 1.0),
            whole_numbers(random, [1, 2, 7, inner], 6.0),
            random.tensor([1, 2, 7, inner], 1.0),
        ];
        rows.push((
            reduction.map_or("replace".into(), |reduction| format!("{reduction:?}")),
            TensorOp::Scatter(reduction),
            operands,
        ));
    }
    for reduction in reductions {
        for (name, shape) in [("columns", [1, 2, 7, 300]), ("rows", [1, 9, 45, 1]), ("long", [1, 2, 2100, 1])]
        {
            let input = Tensor::from_fn(shape, |_| 1.0 + 0.05 * random.signed());
            rows.push((format!("{reduction:?}-{name}"), TensorOp::Reduce(reduction), vec![input]));
        }
    }
    for (name, a, b) in [
        ("ragged-shared-weight", [2, 1, 125, 19], [1, 1, 19, 7]),
        ("wide-batch", [3, 1, 5, 33], [3, 1, 33, 135]),
        ("shared-first", [1, 1, 1, 1], [2, 1, 1, 3]),
    ] {
        rows.push((name.into(), TensorOp::MatMul, vec![random.tensor(a, 1.0), random.tensor(b, 1.0)]));
    }
    rows.into_iter()
        .map(|(name, op, inputs)| Case::new(name.to_lowercase(), Op::TensorOp(op), inputs))
        .collect()
}

/// From the value, the locations and the weights, in the shapes that callers use.
pub(super) fn attention(
    name: &str,
    levels: &[[usize; 2]],
    [value, locations, weights]: [Tensor; 3],
) -> Result<Case> {
    let operands = Operands::new(value.shape(), levels, locations.shape(), weights.shape())?;
    let locations = Tensor::new(operands.locations, locations.into_vec())?;
    let weights = Tensor::new(operands.weights, weights.into_vec())?;
    Case::new(name, Op::DeformAttention, vec![value, operands.levels, locations, weights])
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
        cases.push(attention(name, &[[3, 5], [2, 1]], operands)?);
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

    let mut draft = RandomGraph::new(random);
    let (x, offset) = (draft.input([1, 6, 5, 7], 1.0), draft.input([1, 18, 5, 7], 2.0));
    let [weight, bias, scale, shift] =
        [&[10, 6, 3, 3][..], &[10], &[1, 10, 1, 1], &[1, 10, 1, 1]].map(|shape| draft.constant(shape, 1.0));
    let op = DeformConv { taps: Deform::new().padding([1, 1]), masked: false, biased: true };
    let y = draft.g.apply(Op::DeformConv(op), &[x, offset, weight, bias])?;
    let y = draft.g.pointwise(Function::MultiplyAdd, &[y, scale, shift])?;
    let flat = draft.g.apply(Op::Reshape([1, 2, 25, 7]), &[y])?;
    let joined = draft.g.concat(&[flat, flat])?;
    cases.push(draft.case("constant-weights-normalised-and-reshaped", &[joined])?);

    let mut draft = RandomGraph::new(random);
    let mut inputs =
        [[2, 8, 9, 7], [2, 72, 4, 5], [2, 36, 4, 5]].map(|shape| draft.input(shape, 2.0)).to_vec();
    inputs.push(draft.constant(&[40, 4, 3, 3], 1.0));
    let op = DeformConv {
        taps: Deform::new().stride([2, 1]).padding([0, 1]).dilation([1, 2]),
        masked: true,
        biased: false,
    };
    let y = draft.g.apply(Op::DeformConv(op), &inputs)?;
    cases.push(draft.case("constant-weights-in-groups", &[y])?);
    Ok(cases)
}
