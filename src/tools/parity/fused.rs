//! The built-in cases of transformers' layers. Each is built from its parts, as an importer builds it, so the reference judges
//! the fusion too.

use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::precision::Precision;
use crate::base::random::Random;
use crate::graph::builder::{Builder, Term};
use crate::op::Op;
use crate::op::conv::Conv;
use crate::op::function::Function::{self, *};
use crate::op::fused::{Fused, Undefined};
use crate::runtime::case::{Case, TOLERANCE};
use crate::runtime::random_graph::RandomGraph;

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;
const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

/// A case of one output, under the name of the layer that it is about.
fn case(
    random: &mut Random,
    [op, name]: [&'static str; 2],
    build: impl FnOnce(&mut RandomGraph<'_>) -> Result<Term>,
) -> Result<Case> {
    let mut d = RandomGraph::new(random);
    let output = build(&mut d)?;
    Ok(Case { op, tolerance: TOLERANCE, ..d.case(name, &[&output])?.forward_only() })
}

/// An input whose first rows of `length` have: NaN first and last, either infinity, and nothing but the negative one, the lowest
/// float, or the negative one until the last element.
fn planted(d: &mut RandomGraph<'_>, shape: &[usize], reach: f32) -> Term {
    let (term, length) = (d.input(shape, reach), shape[shape.len() - 1]);
    let values = d.inputs.last_mut().expect("one was just added").as_mut_slice();
    for (index, value) in values.iter_mut().enumerate() {
        *value = match (index / length, length - 1 - index % length) {
            (0, to_last) if to_last == length - 1 => NAN,
            (1, 0) => NAN,
            (2, 1) => INFINITY,
            (3, 1) | (4, _) | (6, 1..) => -INFINITY,
            (5, _) => f32::MIN,
            _ => *value,
        };
    }
    term
}

fn linear(d: &mut RandomGraph<'_>, x: &Term, outputs: usize) -> Result<Term> {
    let depth = x.shape[x.rank() - 1];
    let (weight, bias) =
        (d.weight(&[depth, outputs], 2.0 / (depth as f32).sqrt()), d.weight(&[outputs], 1.0));
    d.b.matmul(x, &weight).and_then(|product| d.b.map(Add, &[&product, &bias]))
}

fn normalised(b: &mut Builder, x: &Term) -> Result<Term> {
    let length = x.shape[x.rank() - 1];
    let rows = x.reshaped([1, x.count() / length, length])?;
    let moments = b.results(Op::Moments(1e-5), &[&rows])?;
    b.map(Normalise, &[&rows, &moments[0], &moments[1]])?.reshaped(x.shape.clone())
}

fn layer_norm(d: &mut RandomGraph<'_>, x: &Term) -> Result<Term> {
    let [scale, shift] = [(); 2].map(|()| d.weight(&x.shape[x.rank() - 1..], 1.0));
    normalised(&mut d.b, x).and_then(|normal| d.b.map(MultiplyAdd, &[&normal, &scale, &shift]))
}

/// Along the last axis.
fn softmax(b: &mut Builder, x: &Term, undefined: Undefined) -> Result<Term> {
    match undefined {
        Undefined::Nan => b.softmax(x, &[x.rank() - 1]),
        _ => b.apply(Op::Fused(Fused::Softmax(x.shape[x.rank() - 1], undefined)), &[x]),
    }
}

/// The operands have four axes, of which the last two are tokens and channels. A mask of booleans replaces scores by a
/// number that still counts.
fn attend(
    b: &mut Builder,
    [queries, keys, values]: [&Term; 3],
    masks: &[&Term],
    undefined: Undefined,
) -> Result<Term> {
    let products = b.transpose(keys, &[0, 1, 3, 2]).and_then(|keys| b.matmul(queries, &keys))?;
    let scores = b.scale(&products, (queries.shape[3] as f32).sqrt().recip())?;
    let masked = masks.iter().try_fold(scores, |scores, mask| match mask.dtype {
        Dtype::Bool => b.map(Select, &[mask, &Term::scalar(-3.0), &scores]),
        _ => b.map(Add, &[&scores, mask]),
    })?;
    softmax(b, &masked, undefined).and_then(|weights| b.matmul(&weights, values))
}

/// Of `[batch, tokens, 3 * heads * depth]`, as `[batch, tokens, heads * depth]`.
fn self_attention(b: &mut Builder, packed: &Term, heads: usize, masks: &[&Term]) -> Result<Term> {
    let [batch, tokens, depth] = [packed.shape[0], packed.shape[1], packed.shape[2] / 3 / heads];
    let parts = b.transpose(&packed.reshaped([batch, tokens, 3, heads, depth])?, &[2, 0, 3, 1, 4])?;
    let mut part = |index| b.narrow(&parts, 0, index, 1)?.reshaped([batch, heads, tokens, depth]);
    let [queries, keys, values] = [part(0)?, part(1)?, part(2)?];
    let mixed = attend(b, [&queries, &keys, &values], masks, Undefined::Nan)?;
    b.transpose(&mixed, &SWAP_HEADS)?.reshaped([batch, tokens, heads * depth])
}

/// One block of a vision transformer.
fn block(d: &mut RandomGraph<'_>, x: &Term, heads: usize, masks: &[&Term]) -> Result<Term> {
    let width = x.shape[2];
    let packed = layer_norm(d, x).and_then(|normal| linear(d, &normal, 3 * width))?;
    let mixed = self_attention(&mut d.b, &packed, heads, masks).and_then(|mixed| linear(d, &mixed, width))?;
    let x = d.b.map(Add, &[x, &mixed])?;
    let hidden = layer_norm(d, &x).and_then(|normal| linear(d, &normal, 2 * width))?;
    let change = d.b.activate(&hidden, Gelu).and_then(|hidden| linear(d, &hidden, width))?;
    d.b.map(Add, &[&x, &change])
}

/// In a convolution's store, before a residual and after it. [`extremes`](super::extremes) has each by itself.
pub(super) fn activations(random: &mut Random) -> Result<Vec<Case>> {
    let rows: [(_, [Function; 2]); 3] = [
        ("gelu-and-hard-swish", [Gelu, HardSwish]),
        ("silu-and-relu6", [Swish(1.0), Capped(6.0)]),
        ("relu-and-hard-sigmoid", [Leaky(0.0), HardSigmoid]),
    ];
    let case = |(name, [first, after]): (_, [Function; 2])| {
        case(random, ["fusion", name], |d| {
            let x = d.input([1, 12, 5, 9], 4.0);
            let y = d.conv(&x, Conv { padding: [1, 1], ..Conv::PLAIN }, 12, [3, 3])?;
            let sum = d.b.activate(&y, first).and_then(|y| d.b.map(Add, &[&x, &y]))?;
            d.b.activate(&sum, after)
        })
    };
    rows.into_iter().map(case).collect()
}

pub(super) fn linear_layers(random: &mut Random) -> Result<Vec<Case>> {
    let rows = [
        ("several-tiles", [2, 37, 45], 70, Identity, Some(Identity)),
        ("one-row", [1, 1, 300], 33, Leaky(0.0), None),
        ("one-column", [1, 67, 5], 1, Sigmoid, None),
        ("gelu", [1, 19, 33], 130, Gelu, None),
        ("activations-around-a-residual", [3, 5, 17], 19, Swish(1.702), Some(Capped(1.5))),
    ];
    let row = |(name, shape, outputs, activation, residual): (_, [usize; 3], _, _, Option<Function>)| {
        case(random, ["linear", name], |d| {
            let x = d.input(shape, 2.0);
            let mut y = linear(d, &x, outputs).and_then(|sums| d.b.activate(&sums, activation))?;
            if let Some(after) = residual {
                let other = d.input(&y.shape, 1.0);
                y = d.b.map(Add, &[&other, &y]).and_then(|sum| d.b.activate(&sum, after))?;
            }
            Ok(y)
        })
    };
    let mut cases = rows.into_iter().map(row).collect::<Result<Vec<_>>>()?;
    cases.push(case(random, ["linear", "weights-as-inputs"], |d| {
        d.has_weights_as_inputs = true;
        let x = d.input([1, 21, 35], 1.0);
        linear(d, &x, 41)
    })?);
    cases.push(case(random, ["linear", "layer-scale"], |d| {
        let (x, scale) = (d.input([1, 21, 35], 1.0), d.weight(&[35], 1.0));
        let scaled = linear(d, &x, 35).and_then(|y| d.b.map(Multiply, &[&scale, &y]))?;
        d.b.map(Add, &[&scaled, &x])
    })?);
    cases.push(case(random, ["linear", "nan"], |d| {
        let x = planted(d, &[1, 5, 35], 1.0);
        linear(d, &x, 19).and_then(|sums| d.b.activate(&sums, Leaky(0.0)))
    })?);
    Ok(cases)
}

pub(super) fn rows(random: &mut Random) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (name, shape) in [("ragged", [2, 19, 197]), ("short-rows", [1, 150, 3]), ("long-rows", [1, 2, 1499])]
    {
        cases.push(case(random, ["layer_norm", name], |d| {
            let x = d.input(shape, 3.0);
            layer_norm(d, &x)
        })?);
        cases.push(case(random, ["softmax", name], |d| {
            let x = d.input(shape, 6.0);
            softmax(&mut d.b, &x, Undefined::Nan)
        })?);
    }
    // The parts round the mean, so this has the layer itself.
    cases.push(case(random, ["layer_norm", "mean-far-above-deviation"], |d| {
        let x = d.input([3, 96], 1.0);
        d.inputs[0].as_mut_slice().iter_mut().for_each(|value| *value += 3000.0);
        d.b.apply(Op::Fused(Fused::LayerNorm(96, 1e-6)), &[&x])
    })?);
    cases.push(case(random, ["layer_norm", "nan"], |d| {
        let x = planted(d, &[9, 45], 1.0);
        // A row of one number has no deviation.
        d.inputs[0].as_mut_slice()[5 * 45..6 * 45].fill(2.0);
        normalised(&mut d.b, &x)
    })?);
    cases.push(case(random, ["softmax", "large-scores"], |d| {
        let x = d.input([7, 45], 3000.0);
        softmax(&mut d.b, &x, Undefined::Nan)
    })?);
    for (name, undefined) in UNDEFINED {
        cases.push(case(random, ["softmax", name], |d| {
            let x = planted(d, &[9, 45], 4.0);
            softmax(&mut d.b, &x, undefined)
        })?);
    }
    Ok(cases)
}

const UNDEFINED: [(&str, Undefined); 3] = [
    ("nan", Undefined::Nan),
    ("zeros-if-masked", Undefined::ZeroIfMasked),
    ("zeros-for-nan", Undefined::Zero),
];

/// The sides are the images, heads, queries, keys, and the channels of a key and of a value.
fn plain_attention(random: &mut Random, name: &'static str, sides: [usize; 6], reach: f32) -> Result<Case> {
    let [images, heads, queries, keys, depth, value_depth] = sides;
    case(random, ["attention", name], |d| {
        let sides = [[queries, depth], [keys, depth], [keys, value_depth]];
        let operands = sides.map(|[tokens, channels]| d.input([images, heads, tokens, channels], reach));
        attend(&mut d.b, operands.each_ref(), &[], Undefined::Nan)
    })
}

pub(super) fn attention(random: &mut Random) -> Result<Vec<Case>> {
    let rows = [
        ("several-tiles", [1, 2, 70, 99, 19, 35], 2.0),
        ("one-query", [2, 3, 1, 33, 8, 8], 2.0),
        ("two-keys-of-one-channel", [1, 1, 5, 2, 1, 1], 2.0),
        ("deepest", [1, 1, 3, 5, 256, 250], 2.0),
        ("many-keys", [1, 1, 3, 1300, 4, 3], 3.0),
        ("sharp", [1, 2, 9, 70, 4, 7], 8.0),
    ];
    let row = |(name, sides, reach)| plain_attention(random, name, sides, reach);
    let mut cases = rows.into_iter().map(row).collect::<Result<Vec<_>>>()?;
    cases.push(case(random, ["attention", "packed-heads-of-many-images"], |d| {
        let packed = d.input([9, 37, 3 * 3 * 7], 2.0);
        self_attention(&mut d.b, &packed, 3, &[])
    })?);
    cases.push(case(random, ["attention", "tokens-before-images"], |d| {
        let packed = d.input([25, 19, 3 * 2 * 8], 2.0);
        let by_image = d.b.transpose(&packed, &[1, 0, 2])?;
        self_attention(&mut d.b, &by_image, 2, &[])
    })?);
    cases.push(case(random, ["attention", "channels-first"], |d| {
        let planes = [(); 3].map(|()| d.input([2, 2, 11, 41], 2.0));
        let mut tokens = |index: usize| d.b.transpose(&planes[index], &[0, 1, 3, 2]);
        let operands = [tokens(0)?, tokens(1)?, tokens(2)?];
        attend(&mut d.b, operands.each_ref(), &[], Undefined::Nan)
    })?);
    cases.push(case(random, ["attention", "bias-for-each-head-and-mask-for-each-image"], |d| {
        let (packed, bias) = (d.input([4, 85, 3 * 3 * 4], 2.0), d.weight(&[1, 3, 85, 85], 2.0));
        let mask = d.input([4, 1, 1, 85], 1.0);
        d.inputs[1].as_mut_slice().iter_mut().for_each(|one| *one = if *one < 0.0 { -INFINITY } else { 0.0 });
        self_attention(&mut d.b, &packed, 3, &[&bias, &mask])
    })?);
    for (name, biases) in [("masked-fill", 0), ("bias-and-masked-fill", 1)] {
        cases.push(case(random, ["attention", name], |d| {
            let operands = [9, 45, 45].map(|tokens| d.input([2, 2, tokens, 5], 2.0));
            let (mask, bias) = (d.input([2, 1, 1, 45], 1.0), d.weight(&[9, 45], 1.0));
            // The first key is NaN, and is masked.
            (d.inputs[1].as_mut_slice()[0], d.inputs[3].as_mut_slice()[0]) = (NAN, -1.0);
            let mask = d.b.map(Less, &[&mask, &Term::scalar(0.0)])?;
            attend(&mut d.b, operands.each_ref(), &[&bias, &mask][1 - biases..], Undefined::Nan)
        })?);
    }
    for (name, undefined) in UNDEFINED {
        cases.push(case(random, ["attention", name], |d| {
            let operands = [9, 45, 45].map(|tokens| d.input([1, 4, tokens, 5], 2.0));
            // A query of the second head, a key of the third, and a value of the fourth.
            for (input, at) in [(0, (9 + 7) * 5), (1, (2 * 45 + 44) * 5), (2, (3 * 45 + 44) * 5)] {
                d.inputs[input].as_mut_slice()[at] = NAN;
            }
            let mask = planted(d, &[9, 45], 2.0);
            attend(&mut d.b, operands.each_ref(), &[&mask], undefined)
        })?);
    }
    Ok(cases)
}

pub(crate) fn blocks(random: &mut Random) -> Result<Vec<Case>> {
    // The outer layers keep the block's values from being inputs and outputs, which are in f32.
    let build = |d: &mut RandomGraph<'_>| {
        let (x, mask) = (d.input([1, 35, 5], 1.0), d.input([35], 1.0));
        let mask = d.b.activate(&mask, Leaky(0.0)).and_then(|mask| d.b.scale(&mask, -1e9))?;
        let y = linear(d, &x, 33).and_then(|x| block(d, &x, 1, &[&mask]))?;
        linear(d, &y, 3)
    };
    Ok(vec![
        case(random, ["fusion", "transformer-block"], build)?,
        case(random, ["f16", "transformer-block"], build)?.in_precision(Precision::F16),
    ])
}

#[cfg(all(test, feature = "onnx"))]
mod tests {
    use super::*;
    use crate::backend::gpu::planner::record;
    use crate::backend::gpu::recording::Recording;
    use crate::backend::gpu::target::Target;
    use crate::graph::Graph;
    use crate::graph::choice::Choice;

    #[test]
    fn each_case_is_one_layer_of_its_kind() {
        let tables = [activations, linear_layers, rows, attention];
        for case in tables.into_iter().flat_map(|table| table(&mut Random::new(1)).unwrap()) {
            let mut layers: Vec<_> = case.graph.optimised().nodes.iter().map(|node| node.op.name()).collect();
            // These make a mask.
            layers.retain(|&name| name != "typed_pointwise");
            assert_eq!(layers, [if case.op == "fusion" { "conv" } else { case.op }], "{}", case.name);
        }
    }

    /// With ViT-S's width and heads.
    fn vit_block(tokens: usize) -> Graph {
        let random = &mut Random::new(1);
        let mut d = RandomGraph::new(random);
        let x = d.b.input(&[1, tokens, 384]);
        let y = block(&mut d, &x, 6, &[]).unwrap();
        d.b.finish(&[&y]).unwrap()
    }

    fn planned(graph: &Graph) -> Recording {
        record(graph, &Target::WEBGPU, Choice::Defaults).unwrap()
    }

    #[test]
    fn a_transformer_block_takes_under_half_the_dispatches_of_its_parts() {
        let graph = vit_block(257);
        let parts = graph.nodes.iter().filter(|node| !matches!(node.op, Op::View(_))).count();
        assert_eq!([parts, planned(&graph).steps.len()], [28, 7]);
    }

    #[test]
    fn a_blocks_memory_grows_with_its_tokens_and_its_shaders_stay() {
        let [small, large] = [1000, 8000].map(|tokens| planned(&vit_block(tokens)));
        assert!(large.buffer_words() <= 8 * small.buffer_words());
        assert!(large.dispatches().all(|one| small.dispatches().any(|other| one.program == other.program)));
    }

    /// It is no case for every device, since these keys exceed the low limits that GPUs are tested with.
    #[test]
    fn the_cpu_takes_keys_beyond_its_cache_in_blocks() {
        let case = plain_attention(&mut Random::new(1), "", [1, 1, 53, 501, 150, 131], 1.0).unwrap();
        let cpu = crate::backend::cpu::Cpu::open(None).unwrap();
        let variants = crate::backend::Engine::variants(&cpu, &case.graph);
        for variant in variants.iter().map(|name| Some(name.as_str())).chain([None]) {
            assert_eq!(case.run(&cpu, variant, u64::MAX).unwrap().failure, None, "{variant:?}");
        }
    }

    #[test]
    fn attention_is_cut_to_fit_a_binding_and_a_dispatchs_time() {
        let cases = attention(&mut Random::new(1)).unwrap();
        let limits =
            [Target { binding_words: 20_000, ..Target::WEBGPU }, Target { work_cap: 6e5, ..Target::WEBGPU }];
        for target in limits {
            let pieces =
                |case: &Case| record(&case.graph, &target, Choice::Defaults).unwrap().dispatches().count();
            assert!(cases.iter().filter(|case| pieces(case) > 1).count() >= 2);
        }
    }
}
