//! Small cases that stand for a graph's layers in the self-check.

use super::case::Case;
use super::random_graph::RandomGraph;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::random::Random;
use crate::base::tensor::{Tensor, nchw};
use crate::graph::builder::{ResizeMode, Term};
use crate::graph::precision::LONG_SUM;
use crate::graph::{Graph, Node};
use crate::op::Op;
use crate::op::bins::{Bins, Pass};
use crate::op::builtin::{BuiltinStage, FEATURES};
use crate::op::composite::Composite;
use crate::op::conv::Conv;
use crate::op::correlation::Correlation;
use crate::op::deform::{Deform, DeformConv};
use crate::op::function::Function;
use crate::op::fused::{Attention, Fused, Steps};
use crate::op::gradient::{Correlating, Gradient, Sampler};
use crate::op::raft::Lookup;
use crate::op::resample::Resample2d;
use crate::op::roi_pool::{DeformPsroiPool, DeformRoiPool};
use crate::op::tensor_ops::{Strided, TensorOp};
use crate::op::top_k::TopK;
use crate::op::upfirdn::Upfirdn2d;
use crate::op::weight_gradient::WeightGradient;

/// Of a miniature's planes. They span two of the relaxation's tiles, and two workgroups of other kernels.
pub(super) const SIZE: [usize; 2] = [5, 37];
/// The most output channels of a miniature: those of the widest tile.
const WIDEST: usize = 128;
/// That of `--verify`. A miscompiled kernel is far beyond it, and no sound driver's rounding comes near.
const TOLERANCE: f64 = 1e-3;

/// A layer's operator on small random operands. `None` for some that no flow model has, and if the operator's
/// parameters need larger operands.
pub(super) fn miniature(graph: &Graph, node: &Node) -> Option<Case> {
    let (random, shapes) = (&mut Random::new(0), graph.shapes(&node.inputs));
    let mut d = RandomGraph::new(random);
    let mut images = |op: Op, operands: &[(usize, f32)]| {
        let image = |&(channels, reach): &(usize, f32)| d.input([1, channels, SIZE[0], SIZE[1]], reach);
        (op, operands.iter().map(image).collect())
    };
    let (op, inputs): (Op, Vec<Term>) = match node.op {
        op @ (Op::ChannelNorm | Op::Moments(_)) => images(op, &[(3, 1.0)]),
        op @ Op::Pointwise(_) => images(op, &vec![(2, 1.0); shapes.len()]),
        op @ (Op::Correlation(_) | Op::SpatialCorrelation(_)) => images(op, &[(2, 1.0); 2]),
        op @ Op::Resample2d(_) => images(op, &[(3, 1.0), (2, 3.0)]),
        op @ Op::Gradient(Gradient::ChannelNorm) => images(op, &[(3, 1.0), (1, 1.0)]),
        Op::Gradient(Gradient::Correlation { second, .. }) => {
            let op = Correlating::FlowNet(Correlation::new(1));
            images(Op::Gradient(Gradient::Correlation { op, second }), &[(2, 1.0), (2, 1.0), (9, 1.0)])
        }
        Op::Gradient(Gradient::Image(Sampler::Roi(_))) => return None,
        // The samplers share their shaders.
        Op::Gradient(op) => {
            let part = if matches!(op, Gradient::Image(_)) { Gradient::Image } else { Gradient::Positions };
            images(
                Op::Gradient(part(Sampler::Resample(Resample2d::bilinear()))),
                &[(3, 1.0), (2, 3.0), (3, 1.0)],
            )
        }
        Op::WeightGradient(op) => {
            let op = WeightGradient { kernel: [1, 1], stride: [1, 1], groups: 1, parts: 2, ..op };
            images(Op::WeightGradient(op), &[(7, 1.0), (5, 1.0)])
        }
        Op::Sepconv(of) => {
            let (padded, (op, mut inputs)): (_, (_, Vec<_>)) = (
                [1, 3, SIZE[0] + 1, SIZE[1] + 2],
                images(node.op, &[(2, 1.0), (3, 1.0), (3, 1.0)][..2 + usize::from(of.is_some())]),
            );
            inputs.insert(0, d.input(padded, 1.0));
            (op, inputs)
        }
        Op::StereoLookup(_, of) => {
            let (op, mut inputs): (_, Vec<_>) =
                images(Op::StereoLookup(1, of), &[(1, 3.0), (3, 1.0)][..1 + usize::from(of.is_some())]);
            inputs.insert(0, d.input([1, SIZE[0], SIZE[1], 4], 1.0));
            (op, inputs)
        }
        Op::Upfirdn2d(op) => {
            let op = Upfirdn2d {
                pad_before: [1, 2],
                pad_after: [shapes[1][0] as isize, shapes[1][1] as isize],
                ..op
            };
            (Op::Upfirdn2d(op), vec![d.input([1, 2, SIZE[0], SIZE[1]], 1.0), d.input(shapes[1], 1.0)])
        }
        Op::Bins(op) => return pooling(op).ok().map(|case| Case { tolerance: TOLERANCE, ..case }),
        Op::Pyramid(_) => images(Op::Pyramid(3), &[(2, 1.0)]),
        Op::Lookup(lookup) => {
            let op = Op::Lookup(Lookup { levels: lookup.levels.min(3), ..lookup });
            let (op, mut inputs): (_, Vec<_>) = images(op, &[(4, 1.0), (4, 1.0), (2, 3.0)]);
            if lookup.levels > 1 {
                inputs[1] = d.b.apply(Op::Pyramid(lookup.levels.min(3)), &[&inputs[1]]).ok()?;
            }
            (op, inputs)
        }
        op @ Op::ConvexUpsample(_) => images(op, &[(1, 1.0), (shapes[1][1], 3.0)]),
        op @ Op::DeformSample(sample) if sample.kernel == [1, 1] => {
            images(op, &[(3, 1.0), (2, 3.0), (1, 1.0)][..shapes.len()])
        }
        Op::Taps(_) => {
            let image = d.input([1, 2, SIZE[0], SIZE[1]], 1.0);
            let resized = d.b.resize(&image, [7, 53], ResizeMode::Edges).ok()?;
            return d.case("", &[&resized]).ok().map(|case| Case { tolerance: TOLERANCE, ..case });
        }
        // Some products overflow, so this also has the reduction that reports faults.
        Op::TensorOp(TensorOp::Typed(_)) => {
            let floats = d.input(SIZE, 6e4);
            let whole = d.b.cast(&floats, Dtype::I32).ok()?;
            let squares = d.b.map(Function::Multiply, &[&whole, &whole]).ok()?;
            return d.case("", &[&squares]).ok();
        }
        Op::Conv(op) => {
            d.has_weights_as_inputs = graph.values[node.inputs[1].0].constant.is_none();
            convolution(&mut d, op, shapes[1])?
        }
        Op::DeformConv(op) => {
            let [outputs, _, height, width] = nchw(shapes[op.weight_index()]);
            let (op, taps) = (DeformConv { taps: Deform::new(), biased: false, ..op }, height * width);
            let mut operands = vec![d.input([1, LONG_SUM, SIZE[0] + height - 1, SIZE[1] + width - 1], 1.0)];
            let moves = [(2 * taps, 3.0), (taps, 1.0)].into_iter().take(op.weight_index() - 1);
            operands.extend(moves.map(|(channels, reach)| d.input([1, channels, SIZE[0], SIZE[1]], reach)));
            operands.push(d.weight(&[outputs.min(WIDEST), LONG_SUM, height, width], 1.0));
            (Op::DeformConv(op), operands)
        }
        Op::TensorOp(TensorOp::TopK(op)) => {
            (Op::TensorOp(TensorOp::TopK(TopK { k: 20, ..op })), vec![d.input([2, 150], 1.0)])
        }
        Op::TensorOp(TensorOp::Strided(_)) => {
            let transposition = Strided::new(0, &[(SIZE[1], 1), (SIZE[0], SIZE[1] as isize)])?;
            (Op::TensorOp(TensorOp::Strided(transposition)), vec![d.input(SIZE, 1.0)])
        }
        op @ Op::TensorOp(TensorOp::MatMul) => {
            (op, vec![d.input([1, 70, 37], 1.0), d.input([1, 37, 70], 1.0)])
        }
        Op::Fused(op) => fused(&mut d, op, shapes.len()),
        Op::Builtin(stage) => {
            let (stage, inputs) = stage_operands(stage, shapes[0][1], &mut Random::new(0));
            return Case::new("", Op::Builtin(stage), inputs)
                .ok()
                .map(|case| Case { tolerance: TOLERANCE, ..case });
        }
        _ => return None,
    };
    let outputs = d.b.results(op, &inputs.iter().collect::<Vec<_>>()).ok()?;
    d.case("", &outputs.iter().collect::<Vec<_>>()).ok().map(|case| Case { tolerance: TOLERANCE, ..case })
}

/// With as many operands, and sides that span two tiles.
fn fused(d: &mut RandomGraph<'_>, op: Fused, operands: usize) -> (Op, Vec<Term>) {
    let (op, shapes) = match op {
        Fused::Linear(_) => (op, vec![[1, 70, 37], [1, 37, 70], [1, 1, 70], [1, 70, 70]]),
        Fused::LayerNorm(_, epsilon) => {
            (Fused::LayerNorm(70, epsilon), vec![[1, 19, 70], [1, 1, 70], [1, 1, 70]])
        }
        Fused::Softmax(_, undefined) => (Fused::Softmax(70, undefined), vec![[1, 19, 70]]),
        Fused::Attention(op) => {
            let op = Attention { batch: [1; 3], queries: 70, keys: 37, depth: 19, scale: 0.5, ..op };
            let sides: [_; 5] = std::array::from_fn(|input| op.sides(input));
            let inputs =
                sides.map(|[_, columns]| Steps { row: columns as u32, column: 1, ..Steps::default() });
            let shapes = sides.map(|[rows, columns]| [1, rows, columns]);
            (Fused::Attention(Attention { inputs, output: inputs[2], ..op }), shapes.into())
        }
    };
    (Op::Fused(op), shapes[..operands].iter().map(|shape| d.input(shape, 1.0)).collect())
}

/// The whole operator, or its backward pass.
fn pooling(bins: Bins) -> Result<Case> {
    let (random, size) = (&mut Random::new(0), [2, 3]);
    let op = Op::Composite(match bins.drops_outside {
        true => Composite::PsroiPool(DeformPsroiPool::new(size)),
        false => Composite::RoiPool(DeformRoiPool::new(size)),
    });
    let boxes = Tensor::new([2, 5], vec![0.0, 1.3, 0.9, 20.1, 3.6, 0.0, 30.2, -1.3, 41.7, 4.1])?;
    let mut inputs =
        vec![random.tensor([1, 5, SIZE[0], SIZE[1]], 1.0), boxes, random.tensor([2, 2, 2, 3], 1.0)];
    if bins.pass == Pass::Means {
        return Case::new("", op, inputs);
    }
    inputs.push(random.tensor([2, 5, 2, 3], 1.0));
    let graph = Graph::backward(op, &inputs.iter().map(Tensor::shape).collect::<Vec<_>>(), &[0, 2])?;
    Case::of_graph("", graph, inputs)
}

/// With the same window and store, and few input channels.
fn convolution(d: &mut RandomGraph<'_>, op: Conv, weight: &[usize]) -> Option<(Op, Vec<Term>)> {
    let [first, second, kernel @ ..] = nchw(weight);
    let [inputs, outputs] =
        if op.transposed { [first / op.groups, second] } else { [second, first / op.groups] };
    let taps = if op.transposed { 1 } else { kernel[0] * kernel[1] };
    let (inputs, outputs, groups) =
        (inputs.min(LONG_SUM.div_ceil(taps).max(8)), outputs.min(WIDEST), op.groups.min(2));
    let op = Conv { groups, padding: op.padding.map(|side| side.min(3)), ..op };
    let side = |axis: usize, steps: usize| match op.transposed {
        true => steps,
        false => op.dilation[axis] * (kernel[axis] - 1) + 1 + steps * op.stride[axis],
    };
    let ([height, width], reach) =
        ([side(0, 2), side(1, 8)], 3.0 / ((inputs * kernel[0] * kernel[1]) as f32).sqrt());
    if height * width > 1 << 14 {
        return None;
    }
    let [first, second] = if op.transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
    let mut operands = vec![
        d.input([1, groups * inputs, height, width], 1.0),
        d.weight(&[first, second, kernel[0], kernel[1]], reach),
        d.weight(&[groups * outputs], 1.0),
    ];
    if op.fused_inputs() > 0 {
        // It only gives the shape, and is pruned.
        let plain = Op::Conv(Conv { residual: None, gate: None, ..op });
        let shape = d.b.apply(plain, &operands.iter().collect::<Vec<_>>()).ok()?.shape;
        operands.truncate(if op.gate.is_some() { 2 } else { 3 });
        operands.resize_with(3 + op.fused_inputs(), || d.input(&shape, 1.0));
    }
    Some((Op::Conv(op), operands))
}

/// Values of the kinds that the estimator gives a stage whose first input has `channels`.
fn stage_operands(stage: BuiltinStage, channels: usize, random: &mut Random) -> (BuiltinStage, Vec<Tensor>) {
    let (stage, channels) = match stage {
        BuiltinStage::Double(_) => (BuiltinStage::Double(SIZE.map(|side| 2 * side)), channels),
        BuiltinStage::Peak { .. } => (stage, 25),
        _ => (stage, channels),
    };
    let operand = |channels: usize| {
        let [low, high] = match channels {
            3 => [0.0, 255.0],
            FEATURES => [-20.0, 20.0],
            2 => [-1.0, 1.0],
            25 => [-5e-4, 5e-4],
            // Trust, mismatches and a system's coefficients.
            _ => [0.0, 0.5],
        };
        Tensor::from_fn([1, channels, SIZE[0], SIZE[1]], |_| {
            low + (high - low) * (0.5 + 0.5 * random.signed())
        })
    };
    (stage, stage.channels(channels).0.into_iter().map(operand).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::runtime::workload::Workload;
    use crate::tools::workloads::MODELS;

    #[test]
    #[cfg(feature = "onnx")]
    fn the_gradients_have_miniatures() {
        for case in crate::tools::parity::gradient::seeded_backward().unwrap() {
            let is_checked =
                |node: &&Node| node.op.name().ends_with("gradient") && !case.op.starts_with("roi");
            for node in case.graph.nodes.iter().filter(is_checked) {
                assert!(miniature(&case.graph, node).is_some(), "{:?}", node.op);
            }
        }
    }

    #[test]
    #[cfg(feature = "onnx")]
    fn the_fused_layers_have_miniatures() {
        let graph = crate::tools::parity::fused::blocks(&mut Random::new(1)).unwrap()[0].graph.optimised();
        assert!(graph.nodes.iter().any(|node| node.op.name() == "attention"));
        for node in &graph.nodes {
            assert_eq!(miniature(&graph, node).map(|case| case.op), Some(node.op.name()));
        }
    }

    /// Some stages choose among candidates, and a near tie would fail a sound driver.
    #[test]
    fn every_layer_of_a_flow_model_has_a_miniature_that_rounding_cannot_fail() {
        let (mut seen, random) = (HashSet::new(), &mut Random::new(1));
        for (name, ..) in MODELS {
            let graph = Workload::named(name).unwrap().graph.optimised();
            for node in graph.nodes.iter().filter(|node| seen.insert(format!("{:?}", node.op))) {
                let case = miniature(&graph, node).unwrap_or_else(|| panic!("{name}: {:?}", node.op));
                for _ in 0..if matches!(node.op, Op::Builtin(_)) { 8 } else { 0 } {
                    let nudge = |input: &Tensor| {
                        let values =
                            input.as_slice().iter().map(|value| value * (1.0 + 1e-5 * random.signed()));
                        Tensor::new(input.shape(), values.collect::<Vec<_>>()).unwrap()
                    };
                    let nudged = crate::backend::reference::run(
                        &case.graph,
                        &case.inputs.iter().map(nudge).collect::<Vec<_>>(),
                    );
                    let outputs: Vec<_> = nudged.unwrap().into_iter().map(Tensor::into_vec).collect();
                    assert_eq!(case.judge(&outputs).failure, None, "{:?}", node.op);
                }
            }
        }
    }
}
