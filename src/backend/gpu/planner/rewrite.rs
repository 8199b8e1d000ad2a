//! Variants that take several dispatches. Those of a convolution have a GEMM in the middle, with its default tile.

use crate::backend::gpu::kernels::fused::spread_inputs;
use crate::backend::gpu::target::Target;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::graph::fusion::walks;
use crate::graph::{Graph, Node, Value};
use crate::op::Op;
use crate::op::bins::{self, Bins};
use crate::op::conv::{Conv, Gemm};
use crate::op::conv_pass::ConvPass;
use crate::op::deform::Convolution;
use crate::op::function::Function;
use crate::op::fused::{Attention, Fused, Steps};
use crate::op::gradient::{Gradient, Sampler};
use crate::op::samples::Samples;
use crate::op::spread::{Pass, Spread};
use crate::op::tensor_ops::{Reduction, Strided, TensorOp};
use crate::op::top_k::{Merge, TopK};
use crate::op::winograd::Winograd;

/// The side of the default tile, in results and in pixels.
const TILE: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Rewrite {
    Winograd(Winograd),
    /// The same on a device with matrix units, without them.
    TiledWinograd(Winograd),
    /// Slices of the channels as groups, whose outputs are then added. It gives small maps more workgroups.
    Split(Gemm, usize),
    /// A deformable convolution that samples once, into memory, rather than once for each tile of outputs.
    Columns(Convolution),
    /// The gradient of a sampled image. See [`op::spread`](crate::op::spread).
    Sorted(Samples),
    /// The slopes of bins, channel by channel, and then their sum.
    Summed(Bins),
    /// The best of each row, by a merge sort.
    Merged(TopK),
    /// Attention on copies of these inputs, in which one matrix is spread over more than a binding.
    Gathered(Attention, [bool; 5]),
}

impl Rewrite {
    pub const WITHOUT_MATRICES: &str = "winograd-tiled";

    /// Those that a node can take, best first. What passes between their parts fits one binding.
    pub fn offered(graph: &Graph, node: &Node, target: &Target) -> Vec<Self> {
        let (inputs, output) = (graph.shapes(&node.inputs), node.outputs[0]);
        let fits = |words: usize| words.saturating_add(target.align_words) <= target.binding_words;
        if let Op::DeformConv(op) = node.op {
            let geometry @ Convolution { sampling, .. } = op.geometry(&inputs);
            let sides = [sampling.batch, sampling.channels, sampling.taps(), sampling.out_pixels()];
            let is_packed = graph.values[node.inputs[op.weight_index()].0].constant.is_some();
            let can = is_packed && fits(sides.into_iter().fold(1, usize::saturating_mul));
            return can.then_some(Self::Columns(geometry)).into_iter().collect();
        }
        if let Op::Gradient(Gradient::Image(sampler)) = node.op
            && !matches!(sampler, Sampler::Roi(_))
        {
            return vec![Self::Sorted(Samples::new(sampler, &inputs))];
        }
        if let Op::Bins(op @ Bins { pass: bins::Pass::Slopes, .. }) = node.op {
            return vec![Self::Summed(op)];
        }
        if let Op::TensorOp(TensorOp::TopK(op)) = node.op {
            return vec![Self::Merged(op)];
        }
        if let Op::Fused(Fused::Attention(op)) = node.op {
            let is_spread = spread_inputs(&op, target);
            return is_spread.contains(&true).then_some(Self::Gathered(op, is_spread)).into_iter().collect();
        }
        let Op::Conv(op @ Conv { groups: 1, .. }) = node.op else { return Vec::new() };
        let gemm = op.geometry(inputs[0], inputs[1], graph.shape(output));
        let part_fits = |part: ConvPass| fits(part.output_shape().into_iter().fold(1, usize::saturating_mul));
        // Its transforms would multiply the rounding of f16 some twenty times.
        let winograd = Winograd::of(gemm).filter(|_| !target.features.half).filter(|&form| {
            let weights =
                (form.points() * form.depth()).saturating_mul(gemm.results().next_multiple_of(2 * TILE));
            part_fits(ConvPass::Points(form))
                && part_fits(ConvPass::Products(form))
                && weights <= target.buffer_words
        });
        // Enough for 256 workgroups if there is the depth, and otherwise two, for tuning to try.
        let most = (256 / workgroups(&gemm)).min(gemm.group_channels * gemm.taps() / 512).clamp(2, 8);
        let slices = (2..=most).rev().find(|&slices| gemm.group_channels.is_multiple_of(slices));
        let slices = slices.filter(|slices| fits(slices * graph.words(output)));
        winograd
            .map(Self::Winograd)
            .into_iter()
            .chain(
                winograd
                    .filter(|_| target.features.single_matrices && !target.software)
                    .map(Self::TiledWinograd),
            )
            .chain(slices.map(|slices| Self::Split(gemm, slices)))
            .collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Winograd(_) => "winograd",
            Self::TiledWinograd(_) => Self::WITHOUT_MATRICES,
            Self::Split(..) => "split-depth",
            Self::Columns(_) => "columns",
            Self::Sorted(_) => "sorted",
            Self::Summed(_) => "summed",
            Self::Merged(_) => "merged",
            Self::Gathered(..) => "gathered",
        }
    }

    /// Whether it is the default, rather than one dispatch.
    pub fn pays(self, target: &Target) -> bool {
        /// Multiply-adds in the time that a word is written and read back. Laptop GPUs are near this, and cards below.
        const TRAFFIC: f64 = 80.0;
        /// The multiply-adds that a further word of weights must save in each run.
        const WEIGHT: f64 = 100.0;
        /// The most further words in a layer, so that large frames do not fill a small card with weights.
        const MOST_GROWTH: f64 = 8e6;
        match self {
            Self::Winograd(form) | Self::TiledWinograd(form) => {
                let ([rows, columns], gemm) = (form.tiles(), form.gemm);
                let [depth, results] =
                    [form.depth(), gemm.results().next_multiple_of(TILE / 2)].map(|n| n as f64);
                let points = (form.points() * (rows * columns).next_multiple_of(TILE)) as f64;
                form.growth() <= MOST_GROWTH
                    && points * (depth * results + TRAFFIC * (depth + results)) + WEIGHT * form.growth()
                        < gemm.products()
            }
            Self::Split(gemm, _) => {
                let is_deep = gemm.group_channels * gemm.taps() >= 2048;
                !target.software && is_deep && gemm.results() > TILE / 4 && workgroups(&gemm) <= 128
            }
            // A software driver gathers lane by lane.
            Self::Columns(geometry) => target.software && geometry.group_outputs >= TILE,
            Self::Sorted(_) | Self::Summed(_) | Self::Merged(_) | Self::Gathered(..) => true,
        }
    }

    /// Adds the nodes that stand for `node`.
    pub fn apply(self, graph: &mut Graph, node: &Node) -> Result<()> {
        let (first, input) = (graph.nodes.len(), node.inputs[0]);
        let weight = node.inputs.get(1).copied().unwrap_or(input);
        let (first_value, is_precise) = (graph.values.len(), graph.values[weight.0].is_precise);
        let ending =
            |part: ConvPass, sums: Value| (Op::ConvPass(part), [&[sums], &node.inputs[2..]].concat());
        let (op, inputs) = match self {
            Self::Winograd(form) | Self::TiledWinograd(form) => {
                let points = graph.apply(Op::ConvPass(ConvPass::Points(form)), &[input])?;
                let zeros = graph.zeros(form.points() * form.gemm.results());
                ending(
                    ConvPass::Tiles(form),
                    graph.apply(Op::ConvPass(ConvPass::Products(form)), &[points, weight, zeros])?,
                )
            }
            Self::Split(gemm, slices) => {
                let op = Conv {
                    groups: slices,
                    activation: Function::Identity,
                    residual: None,
                    gate: None,
                    ..gemm.op
                };
                // A transposed weight has its channels first, so it is in groups as it stands.
                let weight = if op.transposed { weight } else { sliced(graph, weight, slices)? };
                let zeros = graph.zeros(slices * gemm.group_outputs);
                ending(ConvPass::Sum(gemm, slices), graph.apply(Op::Conv(op), &[input, weight, zeros])?)
            }
            Self::Columns(Convolution { op, groups, group_channels, group_outputs, sampling }) => {
                let (sampled, rest) = node.inputs.split_at(op.weight_index());
                let columns = graph.apply(Op::DeformSample(sampling.op), sampled)?;
                let flat = graph.values[rest[0].0].recipe().reordered("for columns", <[f32]>::to_vec);
                let weight = graph.constant(
                    &[groups * group_outputs, group_channels * sampling.taps(), 1, 1],
                    Dtype::F32,
                    flat,
                );
                let bias = rest.get(1).copied().unwrap_or_else(|| graph.zeros(groups * group_outputs));
                (Op::Conv(Conv { groups, ..Conv::PLAIN }), vec![columns, weight, bias])
            }
            Self::Summed(op) => {
                let terms = graph.apply(Op::Bins(Bins { pass: bins::Pass::Terms, ..op }), &node.inputs)?;
                let (channels, sums) = (graph.shape(terms)[3], graph.words(node.outputs[0]));
                let rows = graph.view(terms, 0, &[sums, channels, 1]);
                let total = graph.apply(Op::TensorOp(TensorOp::Reduce(Reduction::Sum, channels)), &[rows])?;
                graph.values[first_value..].iter_mut().for_each(|info| info.is_precise = true);
                (Op::View(0), vec![total])
            }
            Self::Merged(top) => {
                let (mut runs, mut pass) = (input, Merge { top, length: graph.shape(input)[1], span: 1 });
                while !pass.is_last() {
                    (runs, pass) = (graph.apply(Op::TensorOp(TensorOp::Merge(pass)), &[runs])?, pass.next());
                }
                (Op::TensorOp(TensorOp::Merge(pass)), vec![runs])
            }
            Self::Gathered(mut op, is_spread) => {
                let mut inputs = node.inputs.clone();
                for (index, input) in inputs.iter_mut().enumerate().filter(|(index, _)| is_spread[*index]) {
                    (*input, op.inputs[index]) = gathered(graph, *input, &op, index)?;
                }
                (Op::Fused(Fused::Attention(op)), inputs)
            }
            Self::Sorted(samples) => {
                let (part, given) =
                    (|pass| Op::Spread(Spread { samples, pass }), node.inputs[node.inputs.len() - 1]);
                let (mut entries, mut run) = (graph.apply(part(Pass::Entries), &node.inputs)?, 1);
                while run < graph.shape(entries)[3] {
                    (entries, run) = (graph.apply(part(Pass::Merge(run)), &[entries])?, run * Spread::WAYS);
                }
                let blocks = graph.apply(part(Pass::Blocks), &[entries, given])?;
                graph.values[first_value..].iter_mut().for_each(|info| info.is_precise = true);
                (part(Pass::Pixels), vec![entries, given, blocks])
            }
        };
        if matches!(self, Self::Split(..)) {
            graph.values[first_value..].iter_mut().for_each(|info| info.is_precise = is_precise);
        }
        graph.nodes.push(Node { op, inputs, ..node.clone() });
        graph.nodes[first..].iter_mut().for_each(|part| part.layer = node.layer);
        Ok(())
    }
}

fn workgroups(gemm: &Gemm) -> usize {
    gemm.batch * gemm.results().div_ceil(TILE) * (gemm.y.grid * gemm.x.grid).div_ceil(TILE)
}

/// One of attention's inputs with each matrix in one run. What it repeats is copied once.
fn gathered(graph: &mut Graph, input: Value, op: &Attention, index: usize) -> Result<(Value, Steps)> {
    let (Steps { start, batch, row, column }, [rows, columns]) = (op.inputs[index], op.sides(index));
    let lengths = op.batch.map(|side| side as usize).into_iter().chain([rows, columns]);
    let axis = |(length, step): (usize, u32)| (if step == 0 { 1 } else { length }, step as isize);
    let axes: Vec<_> = lengths.zip(batch.into_iter().chain([row, column])).map(axis).collect();
    let walk = Strided::new(start as usize, &walks::merged(&axes)).expect("five axes fit");
    let copy = graph.apply(Op::TensorOp(TensorOp::Strided(walk)), &[input])?;
    graph.values[copy.0].is_precise = graph.values[input.0].is_precise;
    let shape: Vec<_> = axes.iter().map(|&(length, _)| length).collect();
    let dense = walks::broadcast(&shape, &shape);
    let [outer, middle, inner, row, column] = std::array::from_fn(|axis| dense[axis].1 as u32);
    Ok((copy, Steps { start: 0, batch: [outer, middle, inner], row, column }))
}

/// From `[output][slice][rest]` to `[slice][output][rest]`.
fn sliced(graph: &mut Graph, weight: Value, slices: usize) -> Result<Value> {
    let mut shape = graph.shape(weight).to_vec();
    (shape[0], shape[1]) = (shape[0] * slices, shape[1] / slices);
    let rest: usize = shape[1..].iter().product();
    let Some(constant) = &graph.values[weight.0].constant else {
        let walk = Strided::new(
            0,
            &[(slices, rest as isize), (shape[0] / slices, (slices * rest) as isize), (rest, 1)],
        );
        let turned =
            graph.apply(Op::TensorOp(TensorOp::Strided(walk.expect("three axes fit"))), &[weight])?;
        return Ok(graph.view(turned, 0, &shape));
    };
    let reorder = move |values: &[f32]| {
        let slice = |slice| values.chunks_exact(rest).skip(slice).step_by(slices);
        (0..slices).flat_map(slice).collect::<Vec<_>>().concat()
    };
    let constant = constant.reordered(&format!("in {slices} slices"), reorder);
    Ok(graph.constant(&shape, Dtype::F32, constant))
}
