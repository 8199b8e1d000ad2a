//! Moves the channels of images to the last axis, where a CPU's kernels are faster, for as many layers in a row as can take them so.
//!
//! Each value that is computed so has a *twin*, its transposition. A convolution asks for the twins of its inputs, and the layers
//! that follow work on twins if those are there. A copy gives the value itself to any other reader.

use std::collections::{HashMap, HashSet};

use super::fusion::walks;
use super::{Graph, Node, Value};
use crate::base::dtype::Dtype;
use crate::op::Op;
use crate::op::channels_last::{ChannelsLast, is_depthwise};
use crate::op::conv::Conv;
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;
use crate::op::tensor_ops::{Strided, TensorOp};

/// The images, channels and pixels of a value.
type Sides = [usize; 3];

/// The time of copying an element, in multiply-adds.
const COPY: f64 = 24.0;
/// Fewer outputs in a group leave most of a vector empty.
const FEWEST_OUTPUTS: usize = 8;
/// The elements that are worth a thread in a reduction.
const BAND: usize = 16 << 10;
/// The most inputs of a join.
const MOST_PARTS: usize = 6;

struct Pass {
    graph: Graph,
    /// The values of which others are only another shape.
    sources: HashMap<Value, Value>,
    /// By source.
    twins: HashMap<Value, (Sides, Value)>,
    /// The same for the twins that are copies. They are no reason for another layer to follow.
    copies: HashMap<(Value, Sides), Value>,
    /// The twins of joins, by their parts.
    joins: HashMap<Vec<Value>, Value>,
    /// In multiply-adds.
    gain: f64,
}

impl Graph {
    /// It stays as it is unless the layers gain more than the copies cost. It has been fused, and has no views yet.
    pub(super) fn move_channels_last(&mut self) {
        // A layer that is tuned or verified alone must run as it does in its network.
        if self.nodes.len() == 1 {
            return;
        }
        let graph = Self { nodes: Vec::new(), ..self.clone() };
        let (sources, twins, copies, joins) = Default::default();
        let mut pass = Pass { graph, sources, twins, copies, joins, gain: 0.0 };
        for node in &self.nodes {
            pass.graph.naming = node.name.clone();
            pass.add(node);
        }
        if pass.gain > 0.0 {
            pass.graph.naming = self.naming.clone();
            pass.graph.prune();
            pass.graph.fuse_again();
            if pass.gain > COPY * (pass.graph.copied() - self.copied()) {
                *self = pass.graph;
            }
        }
    }

    /// The elements that its nodes only move.
    fn copied(&self) -> f64 {
        // A part can lie in the memory of only one whole, and only if it is one run there.
        let mut placed = HashSet::new();
        let moved = |node: &Node| match node.op {
            Op::TensorOp(TensorOp::Strided(_)) | Op::ChannelsLast(ChannelsLast::Concat) => {
                self.words(node.outputs[0])
            }
            Op::Concat(axis) => {
                let is_one_run = self.shape(node.outputs[0])[..axis].iter().all(|&side| side == 1);
                node.inputs
                    .iter()
                    .filter(|&&part| !(is_one_run && placed.insert(part)))
                    .map(|&part| self.words(part))
                    .sum()
            }
            _ => 0,
        };
        self.nodes.iter().map(moved).sum::<usize>() as f64
    }
}

fn sides_of(shape: &[usize]) -> Sides {
    [shape[0], shape[1], shape[2..].iter().product()]
}

/// The walk that swaps the last two sides.
fn swapping([n, rows, columns]: Sides) -> walks::Axes {
    walks::merged(&[(n, (rows * columns) as isize), (columns, 1), (rows, columns as isize)])
}

fn swap(sides: Sides) -> Op {
    match swapping(sides)[..] {
        [] | [(_, 1)] => Op::View(0),
        ref axes => Op::TensorOp(TensorOp::Strided(Strided::new(0, axes).expect("there are three axes"))),
    }
}

impl Pass {
    fn add(&mut self, node: &Node) {
        let output = node.outputs[0];
        if self.graph.is_reshaping(node) {
            self.sources.insert(output, self.source(node.inputs[0]));
        } else if let Some((sides @ [n, c, pixels], twin)) = self.convert(node) {
            self.twins.insert(output, (sides, twin));
            return self.graph.push(swap([n, pixels, c]), &[twin], &[output]);
        } else if let Some(reduced) = self.reduction(node) {
            return self.graph.push(Op::View(0), &[reduced], &[output]);
        } else if let Some(sides) = self.transposition(node) {
            self.twins.insert(output, (sides, node.inputs[0]));
        }
        self.graph.nodes.push(node.clone());
    }

    fn source(&self, value: Value) -> Value {
        self.sources.get(&value).copied().unwrap_or(value)
    }

    /// The sides of a value that has been computed as its twin.
    fn sides(&self, value: Value) -> Option<Sides> {
        self.twins.get(&self.source(value)).map(|&(sides, _)| sides)
    }

    /// A value's twin, in this shape.
    fn twin(&mut self, value: Value, sides: Sides, shape: &[usize]) -> Value {
        let source = self.source(value);
        let twin = match (self.twins.get(&source), self.copies.get(&(source, sides))) {
            (Some(&(known, twin)), _) if known == sides => twin,
            (_, Some(&copy)) => copy,
            _ => {
                let copy = self.graph.value(shape.to_vec(), Dtype::F32);
                self.graph.push(swap(sides), &[value], &[copy]);
                self.copies.insert((source, sides), copy);
                copy
            }
        };
        if self.graph.shape(twin) == shape { twin } else { self.graph.view(twin, 0, shape) }
    }

    /// The twin of a node's output, if the node can and should give it.
    fn convert(&mut self, node: &Node) -> Option<(Sides, Value)> {
        let (inputs, output) = (self.graph.shapes(&node.inputs), self.graph.shape(node.outputs[0]));
        let follows = |&input: &Value| matches!(self.graph.shape(input), shape @ [_, _, _, _] if self.sides(input) == Some(sides_of(shape)));
        let moved = || (self.graph.words(node.inputs[0]) + self.graph.words(node.outputs[0])) as f64;
        let (op, gain) = match node.op {
            Op::Conv(op @ Conv { transposed: false, gate: None, .. }) => {
                let gemm = op.geometry(inputs[0], inputs[1], output);
                let products = gemm.products() * (gemm.batch * op.groups) as f64;
                let gain = match gemm.group_outputs {
                    _ if is_depthwise(&gemm) => 4.0 * products,
                    ..FEWEST_OUTPUTS => return None,
                    // A planar kernel's vectors lie along the pixels, or it transposes its operands.
                    _ if gemm.taps() == 1 => {
                        products * 32.0 / (gemm.y.out * gemm.x.out).max(64) as f64 + 4.0 * moved()
                    }
                    _ => 8.0 * moved(),
                };
                (ChannelsLast::Conv(op), gain)
            }
            Op::DeformConv(op) => {
                let geometry = op.geometry(&inputs);
                let fills_vectors = geometry.group_outputs >= FEWEST_OUTPUTS && geometry.segment() >= 16;
                (fills_vectors.then_some(ChannelsLast::DeformConv(op, Function::Identity))?, COPY * moved())
            }
            Op::Taps(op) if follows(&node.inputs[0]) && output[1] >= FEWEST_OUTPUTS => {
                (ChannelsLast::Taps(op), 0.0)
            }
            Op::Concat(1) if node.inputs.iter().any(follows) => (ChannelsLast::Concat, 0.0),
            Op::Pointwise(op) => return self.pointwise(node, op),
            Op::View(_) | Op::TensorOp(TensorOp::Strided(_)) => return self.slice(node),
            _ => return None,
        };
        let sides = sides_of(output);
        let mut inputs = node.inputs.clone();
        for (_, input) in inputs.iter_mut().enumerate().filter(|(index, _)| op.has_channels_last(*index)) {
            let [n, c, h, w] = *self.graph.shape(*input) else { return None };
            *input = self.twin(*input, [n, c, h * w], &[n, h, w, c]);
        }
        // In a DenseNet, each join goes on from the last.
        let earlier = |count: usize| Some((count, *self.joins.get(&node.inputs[..count])?));
        if let Some((count, joined)) =
            (2..inputs.len()).rev().find_map(earlier).filter(|_| op == ChannelsLast::Concat)
        {
            inputs.splice(..count, [joined]);
        }
        while inputs.len() > MOST_PARTS {
            let joined = self.graph.apply(Op::ChannelsLast(op), &inputs[..MOST_PARTS]).ok()?;
            inputs.splice(..MOST_PARTS, [joined]);
        }
        self.gain += gain;
        let twin = self.graph.apply(Op::ChannelsLast(op), &inputs).ok()?;
        if op == ChannelsLast::Concat {
            self.joins.insert(node.inputs.clone(), twin);
        }
        Some((sides, twin))
    }

    /// Each operand must be whole or repeated along each of the three sides.
    fn pointwise(&mut self, node: &Node, op: Pointwise) -> Option<(Sides, Value)> {
        let output = self.graph.shape(node.outputs[0]).to_vec();
        let is_whole = |input: &&Value| self.graph.words(**input) == self.graph.words(node.outputs[0]);
        let sides = node.inputs.iter().filter(is_whole).find_map(|&input| self.sides(input))?;
        let own_sides = |&input: &Value| {
            let walk = walks::merged(&walks::broadcast(self.graph.shape(input), &output));
            let mut candidates =
                (0..8).map(|kept| [0, 1, 2].map(|a| if kept >> a & 1 == 1 { sides[a] } else { 1 }));
            candidates.find(|own| walks::merged(&walks::broadcast(own, &sides)) == walk)
        };
        let all: Vec<Sides> = node.inputs.iter().map(own_sides).collect::<Option<_>>()?;
        let twin = |(&input, own @ [n, c, pixels]): (&Value, Sides)| self.twin(input, own, &[n, pixels, c]);
        let inputs: Vec<Value> = node.inputs.iter().zip(all).map(twin).collect();
        Some((sides, self.graph.apply(Op::Pointwise(op), &inputs).ok()?))
    }

    /// A run of the channels.
    fn slice(&mut self, node: &Node) -> Option<(Sides, Value)> {
        let (whole @ [n, all, pixels], count) =
            (self.sides(node.inputs[0])?, self.graph.words(node.outputs[0]));
        let ((start, walk), c) = (walks::of(node, count)?, count / (n * pixels));
        let expected = walks::merged(&[(n, (all * pixels) as isize), (c * pixels, 1)]);
        if walk != expected
            || start % pixels != 0
            || count != n * c * pixels
            || c < FEWEST_OUTPUTS
            || start / pixels + c > all
        {
            return None;
        }
        let twin = self.twin(node.inputs[0], whole, &[n, pixels, all]);
        let walk = Strided::new(start / pixels, &walks::merged(&[(n * pixels, all as isize), (c, 1)]))?;
        Some(([n, c, pixels], self.graph.apply(Op::TensorOp(TensorOp::Strided(walk)), &[twin]).ok()?))
    }

    /// What reduces all pixels or all channels from a twin. The result is the same in either order.
    fn reduction(&mut self, node: &Node) -> Option<Value> {
        let Op::TensorOp(TensorOp::Reduce(reduction, run)) = node.op else { return None };
        let sides @ [n, c, pixels] = self.sides(node.inputs[0])?;
        let shape = match self.graph.shape(node.inputs[0]) {
            own if own == [n * c, pixels, 1] && run == pixels => [n, pixels, c],
            own if own == sides && run == c => [n * pixels, c, 1],
            _ => return None,
        };
        let mut twin = self.twin(node.inputs[0], sides, &shape);
        let mut reduce =
            |twin, run| self.graph.apply(Op::TensorOp(TensorOp::Reduce(reduction, run)), &[twin]).ok();
        // Bands of a large map come first, so that threads can share it.
        let band = (BAND / shape[2]).max(16);
        if run < 2 * band {
            return reduce(twin, run);
        }
        twin = reduce(twin, band)?;
        reduce(twin, run.div_ceil(band))
    }

    /// The sides of a node's output, if its input is the twin.
    fn transposition(&self, node: &Node) -> Option<Sides> {
        let Op::TensorOp(TensorOp::Strided(Strided { start: 0, axes })) = node.op else { return None };
        let walk = walks::merged(&axes);
        let sides @ [n, c, pixels] = match walk[..] {
            [(c, _), (pixels, _)] => [1, c, pixels],
            [(n, _), (c, _), (pixels, _)] => [n, c, pixels],
            _ => return None,
        };
        let is_whole = self.graph.words(node.inputs[0]) == n * c * pixels;
        (is_whole && self.graph.dtype(node.inputs[0]) == Dtype::F32 && walk == swapping([n, pixels, c]))
            .then_some(sides)
    }
}
