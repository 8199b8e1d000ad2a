//! The built-in cases of integers, booleans and the types that are only stored. All must be exact, and so must their faults.

use crate::base::dtype::Dtype::{self, Bool, F32, I32};
use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::graph::Graph;
use crate::op::Op;
use crate::op::function::Function::*;
use crate::op::tensor_ops::{Reduction, Strided, TensorOp};
use crate::op::top_k::TopK;
use crate::runtime::case::Case;

/// A type, and the words of a tensor of that type.
type Typed = (Dtype, Tensor);

/// Where a float stops being exact, and where a sum, a product or a power overflows. Each comes with both signs.
const INTEGERS: [i32; 13] =
    [0, 1, 2, 3, 7, 31, 33, 46_341, 65_536, (1 << 24) + 1, (1 << 25) + 6, 1 << 30, i32::MAX];
/// The same for casts, with ties and the limits of `f16`.
const FLOATS: [f32; 15] = [
    0.0,
    1e-40,
    2.9802322e-8,
    8.940697e-8,
    6.1e-5,
    0.5,
    1.003_906_3,
    1.5,
    2049.0,
    2051.0,
    65_519.0,
    65_520.0,
    2_147_483_648.0,
    f32::INFINITY,
    f32::NAN,
];

pub(super) fn case(name: &str, op: TensorOp, inputs: Vec<Typed>) -> Result<Case> {
    let mut graph = Graph::default();
    let values: Vec<_> =
        inputs.iter().map(|(dtype, tensor)| graph.typed_input(tensor.shape(), *dtype)).collect();
    graph.outputs = graph.node(Op::TensorOp(op), &values)?;
    Case::of_graph(name.to_lowercase(), graph, inputs.into_iter().map(|(_, tensor)| tensor).collect())
}

pub(super) fn random_integers(random: &mut Random, shape: &[usize], reach: i32) -> Typed {
    (
        I32,
        Tensor::from_fn(shape, |_| {
            f32::from_bits(((reach as f32 * random.signed()).floor() as i32).cast_unsigned())
        }),
    )
}

/// The notable words of a type.
fn samples(dtype: Dtype) -> Vec<u32> {
    match dtype {
        F32 => FLOATS.iter().flat_map(|&size| [size, -size]).map(f32::to_bits).collect(),
        Bool => vec![0, 1, 1],
        _ => INTEGERS
            .iter()
            .flat_map(|&size| [size, -size])
            .chain([i32::MIN])
            .map(i32::cast_unsigned)
            .collect(),
    }
}

/// Each has an axis of its own, so that broadcasting makes all combinations.
fn combinations(dtypes: &[Dtype]) -> Vec<Typed> {
    let operand = |(axis, &dtype): (usize, &Dtype)| {
        let (words, mut shape) = (samples(dtype), vec![1; dtypes.len()]);
        shape[axis] = words.len();
        (dtype, Tensor::from_fn(shape, |index| f32::from_bits(words[index])))
    };
    dtypes.iter().enumerate().map(operand).collect()
}

pub(super) fn pointwise(random: &mut Random) -> Result<Vec<Case>> {
    let of_integers =
        [Identity, Abs, Sign, Add, Subtract, Multiply, Divide, Remainder, Power, Max, Min, BitAnd];
    let mut rows: Vec<_> = of_integers.map(|function| (function, vec![I32; function.arity()])).into();
    rows.extend(
        [Equal, Same, Less, LessOrEqual]
            .into_iter()
            .flat_map(|function| [I32, F32].map(|dtype| (function, vec![dtype; 2]))),
    );
    rows.extend(
        [[F32, I32], [F32, Bool], [I32, F32], [I32, Bool], [Bool, F32], [Bool, I32]]
            .map(|[from, to]| (Cast(to), vec![from])),
    );
    rows.extend([(Min, vec![Bool; 2]), (Select, vec![Bool, I32, I32]), (Select, vec![Bool, F32, F32])]);
    let row = |(function, dtypes): (_, Vec<Dtype>)| {
        let name =
            format!("{function:?}-of-{}", dtypes[dtypes.len() - 1].name()).replace('(', "-").replace(')', "");
        case(&name, TensorOp::Typed(function), combinations(&dtypes))
    };
    let long = vec![random_integers(random, &[17_011], i32::MAX), random_integers(random, &[1], 1 << 30)];
    rows.into_iter().map(row).chain([case("add-longer-than-a-task", TensorOp::Typed(Add), long)]).collect()
}

/// Small integers are subnormal as floats, and negative ones NaN, so a kernel that moves floats could spoil them.
pub(super) fn movement(random: &mut Random) -> Result<Vec<Case>> {
    let mut rows = vec![(
        "integers".to_owned(),
        TensorOp::Gather,
        vec![random_integers(random, &[3, 9, 37], 99), random_integers(random, &[1, 12, 1], 9)],
    )];
    rows.extend(
        Strided::new(0, &[(70, 1), (6, 70)]).map(|walk| {
            ("integers".into(), TensorOp::Strided(walk), vec![random_integers(random, &[420], 99)])
        }),
    );
    // Some sums and products overflow.
    for (reduction, reach) in [
        (Reduction::Sum, 1 << 30),
        (Reduction::Product, 200),
        (Reduction::Max, 99),
        (Reduction::Min, i32::MAX),
    ] {
        let name = format!("{reduction:?}-of-integers");
        rows.push((
            name.clone(),
            TensorOp::Reduce(reduction, 5),
            vec![random_integers(random, &[2, 23, 19], reach)],
        ));
        let operands = [([2, 3, 70], reach), ([2, 9, 70], 3), ([2, 9, 70], reach)]
            .map(|(shape, reach)| random_integers(random, &shape, reach));
        rows.push((name, TensorOp::Scatter(Some(reduction)), operands.into()));
    }
    rows.into_iter().map(|(name, op, inputs)| case(&name, op, inputs)).collect()
}

pub(super) fn top_k(random: &mut Random) -> Result<Vec<Case>> {
    let notable = |dtype: Dtype| {
        let words = samples(dtype);
        (dtype, Tensor::from_fn([1, 2 * words.len()], |index| f32::from_bits(words[index % words.len()])))
    };
    let rows = [
        // (why, input, k, largest)
        ("nan-first-and-zeros-equal", notable(F32), 60, true),
        ("nan-last", notable(F32), 60, false),
        ("extreme-integers", notable(I32), 50, true),
        ("ties-by-index", random_integers(random, &[3, 333], 4), 21, false),
        ("rows-of-one-pass", (F32, random.tensor([70, 5], 1.0)), 2, true),
        ("one-element", (F32, random.tensor([3, 1], 1.0)), 1, true),
        ("last-run-shorter-than-k", (F32, random.tensor([2, 4099], 1.0)), 37, true),
        ("each-better-than-the-last", (F32, Tensor::from_fn([1, 700], |index| index as f32)), 1, true),
    ];
    let row = |(why, input, k, largest)| case(why, TensorOp::TopK(TopK { k, largest }), vec![input]);
    rows.into_iter().map(row).collect()
}

/// There and back, in a graph whose inputs are the words of each.
pub(super) fn conversions(random: &mut Random) -> Result<Vec<Case>> {
    use Dtype::{Bf16, F16, I8, I16, I64, U8, U16, U32, U64};
    const COUNT: usize = 131;
    let convert = |name: String, [from, to]: [Dtype; 2], word: &mut dyn FnMut(usize) -> u32| {
        let mut graph = Graph::default();
        let input = graph.typed_input(&[COUNT], from);
        graph.outputs = graph.node(Op::TensorOp(TensorOp::Convert(to)), &[input])?;
        let words = Tensor::from_fn([graph.words(input)], |index| f32::from_bits(word(index)));
        Case::of_graph(name, graph, vec![words]).map(|case| case.by_element(0.0))
    };
    let mut cases = Vec::new();
    for stored in [F16, Bf16, I8, U8, I16, U16, U32, I64, U64] {
        let (computed, notable) = (stored.computed(), samples(stored.computed()));
        let mut word = |index: usize| match notable.get(index) {
            Some(&word) => word,
            None if stored.bytes() == 8 && index % 2 == 1 => [0, u32::MAX, 1][index / 2 % 3],
            None => random.signed().to_bits().wrapping_mul(2_654_435_761),
        };
        cases.push(convert(format!("to-{}", stored.name()), [computed, stored], &mut word)?);
        cases.push(convert(format!("from-{}", stored.name()), [stored, computed], &mut word)?);
    }
    Ok(cases)
}
