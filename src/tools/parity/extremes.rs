//! The built-in cases of NaN, infinity, tiny and huge values, and of results that must be exact.

use super::tensor_ops::OTHER_FUNCTIONS;
use super::typed::case;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::op::conv::Conv;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;
use crate::op::raft::Lookup;
use crate::op::roi_align::{Pooling, RoiAlign};
use crate::op::taps::Taps;
use crate::op::tensor_ops::{Reduction, TensorOp};
use crate::op::{NORM_EPSILON, Op};
use crate::runtime::case::Case;
use crate::runtime::random_graph::RandomGraph;

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;
/// Each comes with both signs.
const SIZES: [f32; 16] =
    [0.0, 1e-30, 1e-6, 0.3, 0.5, 1.0, 1.001, 2.5, 3.0, 10.0, 20.0, 41.0, 80.0, 3e9, f32::MAX, INFINITY];

/// Short rows are repeated, so that they run with the shaders that other cases have compiled.
fn row(values: impl IntoIterator<Item = f32>) -> Tensor {
    let values: Vec<f32> = values.into_iter().collect();
    Tensor::from_fn([1, 1, 1, values.len().max(64)], |index| values[index % values.len()])
}

fn signed(sizes: &[f32]) -> Vec<f32> {
    sizes.iter().chain(&[NAN]).flat_map(|&size| [size, -size]).collect()
}

/// All combinations of `values`, as that many operands.
fn combinations(values: &[f32], arity: usize) -> Vec<Tensor> {
    let power = |exponent: usize| values.len().pow(exponent as u32);
    let operand = |which| row((0..power(arity)).map(|index| values[index / power(which) % values.len()]));
    (0..arity).map(operand).collect()
}

fn function(name: &str, function: Function, inputs: Vec<Tensor>) -> Result<Case> {
    Case::new(format!("{}-{name}", function.name()), Op::Pointwise(Pointwise::of(function)), inputs)
}

pub(super) fn pointwise(random: &mut Random) -> Result<Vec<Case>> {
    use Function::*;
    let mut cases = Vec::new();
    for one in OTHER_FUNCTIONS {
        let values = if one.arity() == 3 { signed(&[0.0, 1e-6, 2.5, INFINITY]) } else { signed(&SIZES) };
        let mut inputs = combinations(&values, one.arity());
        if one == Elu {
            inputs = vec![row(signed(&SIZES)), row([1.5]), row([0.5])];
        }
        let tolerance = match one {
            Exp | Log | Erf | Sin | Cos | Softplus | Power | Elu | Prelu | LeakyGradient => 1e-6,
            Expm1 | Log1p | Atan => 1e-6,
            _ => 0.0,
        };
        cases.push(function("extremes", one, inputs)?.by_element(tolerance));
    }
    // The rounding of a square is multiplied by that square.
    cases.push(function("extremes", Gelu, vec![row(signed(&SIZES))])?.by_element(1e-5));
    cases.push(function("extremes", Capped(6.0), vec![row(signed(&SIZES))])?.by_element(0.0));
    for one in [HardSigmoid, HardSwish] {
        cases.push(function("extremes", one, vec![row(signed(&SIZES))])?.by_element(1e-6));
    }
    for activation in [Leaky(0.0), Leaky(0.1), Sigmoid, Tanh, Swish(1.0), Swish(-0.5)] {
        let op = Op::Pointwise(Pointwise { function: Function::Identity, activation });
        let name = format!("{activation:?}-extremes").to_lowercase().replace(['(', ')'], "");
        // WGSL's `exp` may be off by two units in the last place for each unit of its argument.
        cases.push(Case::new(name, op, vec![row(signed(&SIZES))])?.by_element(2e-5));
    }

    let whole = |count: u16| (1..=count).map(f32::from);
    let powers =
        [(10.0, 7), (3.0, 15), (2.0, 127), (0.5, 126), (1.5, 15), (-7.0, 8), (255.0, 3), (4095.0, 2)];
    let powers =
        powers.into_iter().flat_map(|(base, most)| whole(most).map(move |exponent| [base, exponent]));
    let roots = whole(60).flat_map(|root| [[root * root, 0.5], [root.powi(4), 0.25], [root * root, 1.5]]);
    let pairs: Vec<[f32; 2]> = powers.chain(roots).collect();
    let exact = [
        (Divide, combinations(&whole(50).collect::<Vec<_>>(), 2)),
        (Sqrt, vec![row(whole(4096).map(|root| root * root))]),
        (Power, [0, 1].map(|side| row(pairs.iter().map(|pair| pair[side]))).into()),
        (Log, vec![row((-126..128).map(|exponent| 2_f32.powi(exponent)).chain([10.0, 100.0, 1e3, 1e6]))]),
        (Exp, vec![row([0.0, -200.0])]),
        (Cos, vec![row([0.0, std::f32::consts::PI])]),
    ];
    for (one, inputs) in exact {
        cases.push(function("exact", one, inputs)?.by_element(0.0));
    }
    for one in [Sin, Cos] {
        let angles = (0..4 * 127).map(|step| 2_f32.powi(step / 4) * random.signed());
        cases.push(function("large", one, vec![row(angles.chain([355.0, 103_993.0]))])?.by_element(1e-6));
    }
    let sides = whole(300).map(|n| 3.0 * n).chain(whole(300).map(|n| 4.0 * n));
    cases.push(
        Case::new("exact", Op::ChannelNorm, vec![Tensor::new([1, 2, 1, 300], sides.collect())?])?
            .by_element(0.0),
    );
    Ok(cases)
}

pub(super) fn layers(random: &mut Random) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    // Planes with NaN first, in the middle and last, with either infinity, and with nothing but one.
    let mut planted = |[height, width]: [usize; 2]| {
        let pixels = height * width;
        Tensor::from_fn([1, 8, height, width], |index| match (index / pixels, index % pixels) {
            (plane @ 0..3, pixel) if pixel == plane * (pixels - 1) / 2 => NAN,
            (3, 1) | (5, _) => INFINITY,
            (4, 1) | (6, _) => -INFINITY,
            _ => random.signed(),
        })
    };
    for reduction in [Reduction::Sum, Reduction::Max, Reduction::Min] {
        let name = |form: &str| format!("{reduction:?}-{form}-nan").to_lowercase();
        let mut planes = |size: [usize; 2]| {
            Tensor::new([8, size[0], size[1]], planted(size).into_vec()).map(|planes| (Dtype::F32, planes))
        };
        for (form, size) in [("columns", [7, 30]), ("rows", [45, 1])] {
            cases.push(case(&name(form), TensorOp::Reduce(reduction, size[0]), vec![planes(size)?])?);
        }
        let indices = (Dtype::I32, Tensor::from_fn([8, 5, 3], |index| f32::from_bits(index as u32 % 2)));
        cases.push(case(
            &name("updates"),
            TensorOp::Scatter(Some(reduction)),
            vec![planes([2, 3])?, indices, planes([5, 3])?],
        )?);
    }
    // Windows of two, then a single pixel, and then nothing.
    let table = [[0, 1, 1, 1], [2, 1, 3, 1], [3, 1, 0, 0], [0; 4]].concat();
    let table = Tensor::new([4, 2, 2], table.into_iter().map(|number: u8| number.into()).collect())?;
    for (name, max, fill) in [("sum-nan", false, 0.0), ("max-nan", true, -INFINITY)] {
        cases.push(Case::new(
            name,
            Op::Taps(Taps { max, fill }),
            vec![planted([4, 4]), table.clone(), table.clone()],
        )?);
    }
    let mut spoiled = planted([5, 9]);
    // The mean of a plane with an infinity may be that or NaN.
    spoiled.as_mut_slice()[3 * 45..7 * 45].fill(1.0);
    cases.push(Case::new("nan", Op::Moments(NORM_EPSILON), vec![spoiled])?);

    let max = RoiAlign::new([2, 2]).mode(Pooling::Max).sampling_ratio(2);
    for (name, op) in [
        ("nan", RoiAlign::new([2, 2])),
        ("max-nan", max),
        ("max-of-corners-nan", RoiAlign { by_corner: true, ..max }),
    ] {
        let mut image = random.tensor([1, 3, 9, 9], 1.0);
        image.as_mut_slice()[2 * 9 + 2] = NAN;
        let rois = Tensor::new(
            [3, 5],
            [[0.0, 1.1, 1.2, 6.3, 6.6], [0.0, NAN, 1.0, 5.0, 5.0], [0.0, 4.0, 4.0, 7.0, NAN]].concat(),
        )?;
        cases.push(Case::new(name, Op::RoiAlign(op), vec![image, rois])?);
    }

    let mut logits = random.tensor([1, 9, 3, 4], 2.0);
    for (at, value) in
        [(0, NAN), (8 * 12 + 1, NAN), (4 * 12 + 2, INFINITY), (3, -INFINITY), (12 + 4, -INFINITY)]
    {
        logits.as_mut_slice()[at] = value;
    }
    cases.push(Case::new("nan", Op::ConvexUpsample(1), vec![random.tensor([1, 2, 3, 4], 5.0), logits])?);

    let mut d = RandomGraph::new(random);
    let [first, second, flow] = [4, 4, 2].map(|channels| d.input([1, channels, 9, 5], 1.0));
    // The last pixel is far from the top rows' windows, which reach outside the image.
    for (input, at, value) in [(1, 44, NAN), (2, 3, NAN), (2, 45 + 7, INFINITY)] {
        d.inputs[input].as_mut_slice()[at] = value;
    }
    // And the other windows are far from the image.
    d.inputs[2].as_mut_slice()[45 + 15..].fill(50.0);
    let windows =
        d.b.apply(Op::Lookup(Lookup { radius: 1, levels: 1, relative: true }), &[&first, &second, &flow])?;
    cases.push(d.case("nan", &[&windows])?);

    let mut d = RandomGraph::new(random);
    let [first, second, flow] = [0; 3].map(|_| d.input([1, 2, 9, 9], 0.9));
    d.inputs[1].as_mut_slice()[40] = NAN;
    let windows =
        d.b.apply(Op::Lookup(Lookup { radius: 1, levels: 1, relative: true }), &[&first, &second, &flow])?;
    cases.push(d.case("nan-in-a-neighbours-window", &[&windows])?);

    for (name, activation) in
        [("relu", Function::Leaky(0.0)), ("sigmoid", Function::Sigmoid), ("tanh", Function::Tanh)]
    {
        let mut d = RandomGraph::new(random);
        let x = d.input([1, 5, 3, 19], 1.0);
        d.inputs[0].as_mut_slice()[..3].copy_from_slice(&[NAN, INFINITY, -INFINITY]);
        let y = d.conv(&x, Conv { activation, ..Conv::PLAIN }, 6, [1, 1])?;
        cases.push(d.case(&format!("{name}-of-nan"), &[&y])?);
    }
    Ok(cases)
}
