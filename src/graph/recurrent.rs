//! Rewrites convolutional GRU cells, such as RAFT's, whichever importer made them:
//!
//! ```text
//! update = sigmoid(conv([state, context, ...]))
//! reset  = sigmoid(conv([state, context, ...]))
//! new    = (1 - update) * state + update * tanh(conv([reset * state, context, ...]))
//! ```
//!
//! The context is the same in every iteration, so its share of the sums is computed once, and becomes a bias. The two gates
//! become one convolution, and the arithmetic moves into the stores. Nothing is copied, because the two convolutions' inputs
//! overlap in one run of memory: `state, ..., reset * state, update`.

use std::collections::HashMap;
use std::ops::Range;

use super::constant::Constant;
use super::{Graph, Node, Value};
use crate::base::dtype::Dtype;
use crate::base::tensor::nchw;
use crate::op::Op;
use crate::op::conv::{Conv, Gate};
use crate::op::function::Function;
use crate::op::pointwise::Pointwise;

struct Cell {
    /// The convolutions of the reset gate, the update gate and the proposal.
    layers: [Node; 3],
    state: Value,
    context: Value,
    /// What follows the context in their inputs.
    rest: Vec<Value>,
}

impl Cell {
    /// Equal for the iterations of one cell.
    fn parameters(&self) -> Vec<Value> {
        self.layers.iter().flat_map(|layer| &layer.inputs[1..]).copied().collect()
    }
}

/// A fused graph, to be read from results to their operands.
struct Finder<'a> {
    graph: &'a Graph,
    producers: HashMap<Value, &'a Node>,
}

impl<'a> Finder<'a> {
    fn operands(&self, value: Value, function: Function) -> Option<&'a [Value]> {
        let node = self.producers.get(&value)?;
        (node.op == Op::Pointwise(Pointwise::of(function))).then_some(&node.inputs)
    }

    /// Both orders of the operands of a sum or a product.
    fn either_way(&self, value: Value, function: Function) -> impl Iterator<Item = [Value; 2]> {
        self.operands(value, function).into_iter().flat_map(|pair| [[pair[0], pair[1]], [pair[1], pair[0]]])
    }

    /// `x`, if `value` is `1 - x`.
    fn complement(&self, value: Value) -> Option<Value> {
        if let Some(&[x]) = self.operands(value, Function::Affine(-1.0, 1.0)) {
            return Some(x);
        }
        let &[one, x] = self.operands(value, Function::Subtract)? else { return None };
        let constant = self.graph.values[one.0].constant.as_ref().filter(|_| self.graph.words(one) == 1)?;
        (constant.load().ok()? == [1.0]).then_some(x)
    }

    /// A convolution with constant weights and nothing fused but this activation.
    fn layer(&self, value: Value, activation: Function) -> Option<&'a Node> {
        let node = self.producers.get(&value)?;
        let Op::Conv(op @ Conv { groups: 1, transposed: false, .. }) = node.op else { return None };
        let is_constant = node.inputs[1..].iter().all(|value| self.graph.values[value.0].constant.is_some());
        (op.activation == activation && op.fused_inputs() == 0 && is_constant).then_some(node)
    }

    /// What a value is joined from along its channels. Exporters nest a few joins.
    fn parts(&self, value: Value, nesting: usize) -> Vec<Value> {
        match self.producers.get(&value) {
            Some(Node { op: Op::Concat(1), inputs, .. }) if nesting > 0 && inputs.len() <= 8 => {
                inputs.iter().flat_map(|&part| self.parts(part, nesting - 1)).collect()
            }
            _ => vec![value],
        }
    }

    /// The cell whose new state is `value`.
    fn cell(&self, value: Value) -> Option<Cell> {
        self.either_way(value, Function::Add).find_map(|[kept, added]| {
            let (update, state) = (self.either_way(kept, Function::Multiply))
                .find_map(|[share, state]| Some((self.complement(share)?, state)))?;
            let [_, proposal] = self.either_way(added, Function::Multiply).find(|pair| pair[0] == update)?;
            let (update, proposal) =
                (self.layer(update, Function::Sigmoid)?, self.layer(proposal, Function::Tanh)?);
            let [gated, proposed] = [update, proposal].map(|layer| self.parts(layer.inputs[0], 3));
            let [_, reset] =
                self.either_way(proposed[0], Function::Multiply).find(|pair| pair[0] == state)?;
            let layers = [self.layer(reset, Function::Sigmoid)?, update, proposal];

            let shape = self.graph.shape(value);
            let form = |layer: &Node| (sums_of(layer), self.graph.shape(layer.inputs[1]));
            let is_alike = layers.iter().all(|layer| form(layer) == form(update))
                && layers
                    .iter()
                    .map(|layer| layer.outputs[0])
                    .chain([state])
                    .all(|own| self.graph.shape(own) == shape);
            let is_wired = gated.len() > 2
                && gated[0] == state
                && gated[1..] == proposed[1..]
                && gated == self.parts(layers[0].inputs[0], 3);
            // Only one image's channels are a run of memory.
            (is_alike && is_wired && shape[0] == 1).then(|| Cell {
                layers: layers.map(Node::clone),
                state,
                context: gated[1],
                rest: gated[2..].to_vec(),
            })
        })
    }
}

/// A convolution without its activation.
fn sums_of(layer: &Node) -> Conv {
    let Op::Conv(op) = layer.op else { unreachable!("a cell's layers are convolutions") };
    Conv { activation: Function::Identity, ..op }
}

/// What the iterations share.
#[derive(Default)]
struct Made {
    /// The context's share of all three layers, by their [parameters](Cell::parameters) followed by the context, and their window.
    biases: Vec<((Vec<Value>, Conv), Value)>,
    /// A cell's [rest](Cell::rest) as one value.
    joins: HashMap<Vec<Value>, Value>,
}

impl Graph {
    /// It leaves the old nodes to be pruned.
    pub(super) fn rewrite_recurrent_cells(&mut self) {
        let finder = Finder {
            graph: self,
            producers: self.nodes.iter().map(|node| (node.outputs[0], node)).collect(),
        };
        let cells: Vec<_> = self.nodes.iter().map(|node| finder.cell(node.outputs[0])).collect();
        let mut contexts: HashMap<_, Vec<Value>> = HashMap::new();
        cells
            .iter()
            .flatten()
            .for_each(|cell| contexts.entry(cell.parameters()).or_default().push(cell.context));
        // Each direction of the flow has its own. One that changes with every iteration is no context.
        let has_context = |cell: &Cell| {
            let all = &contexts[&cell.parameters()];
            all.iter().filter(|&&context| context == cell.context).count() >= all.len().min(2)
        };
        let mut made = Made::default();
        for (node, cell) in std::mem::take(&mut self.nodes).into_iter().zip(cells) {
            match cell.filter(has_context) {
                Some(cell) => self.add_cell(&cell, node.outputs[0], &mut made),
                None => self.nodes.push(node),
            }
        }
    }

    fn add_cell(&mut self, cell: &Cell, new: Value, made: &mut Made) {
        let ([reset, update, proposal], state) = (&cell.layers, cell.state);
        let [_, hidden, height, width] = nchw(self.shape(state));
        let (context, all) = (hidden..hidden + self.shape(cell.context)[1], self.shape(reset.inputs[1])[1]);
        let rest = all - context.end;
        let image = |channels: usize| vec![1, channels, height, width];
        let recipe = |layer: &Node, input: usize| self.values[layer.inputs[input].0].recipe().clone();
        let (gate_weight, weight) = (recipe(reset, 1).followed_by(&recipe(update, 1)), recipe(proposal, 1));
        let bias = recipe(reset, 2).followed_by(&recipe(update, 2)).followed_by(&recipe(proposal, 2));

        let (op, pixels) = (sums_of(reset), height * width);
        let key = ([cell.parameters(), vec![cell.context]].concat(), op);
        let known = made.biases.iter().find(|(other, _)| *other == key).map(|&(_, biases)| biases);
        let biases = known.unwrap_or_else(|| {
            let weight = self.some_channels(
                &gate_weight.followed_by(&weight),
                reset,
                3 * hidden,
                [context.clone(), 0..0],
            );
            let inputs = vec![cell.context, weight, self.constant(&[3 * hidden], Dtype::F32, bias)];
            let biases = self.value(image(3 * hidden), Dtype::F32);
            self.push_like(reset, op, inputs, biases);
            made.biases.push((key, biases));
            biases
        });
        let (gate_bias, bias) = (
            self.view(biases, 0, &image(2 * hidden)),
            self.view(biases, 2 * hidden * pixels, &image(hidden)),
        );
        let joined = *made.joins.entry(cell.rest.clone()).or_insert_with(|| {
            let joined = self.value(image(rest), Dtype::F32);
            self.push(Op::Concat(1), &cell.rest, &[joined]);
            joined
        });

        let memory = self.value(image(3 * hidden + rest), Dtype::F32);
        let places = [0..hidden + rest, hidden..2 * hidden + rest, hidden + rest..3 * hidden + rest];
        let [gated, proposed, gates] = places.map(|channels| {
            let value = self.value(image(channels.len()), Dtype::F32);
            self.values[value.0].within = Some((memory, channels.start * pixels));
            value
        });
        self.push(Op::Concat(1), &[state, joined], &[gated]);
        let gate_weight = self.some_channels(&gate_weight, reset, 2 * hidden, [0..hidden, context.end..all]);
        let inputs = vec![gated, gate_weight, gate_bias, state];
        self.push_like(
            reset,
            Conv { activation: Function::Sigmoid, gate: Some(Gate::Reset), ..op },
            inputs,
            gates,
        );

        let [kept, share] = [0, 1].map(|index| self.view(gates, index * hidden * pixels, &image(hidden)));
        let joined = self.view(gated, hidden * pixels, &image(rest));
        self.push(Op::Concat(1), &[joined, kept], &[proposed]);
        let weight = self.some_channels(&weight, proposal, hidden, [context.end..all, 0..hidden]);
        let inputs = vec![proposed, weight, bias, state, share];
        self.push_like(
            proposal,
            Conv { activation: Function::Tanh, gate: Some(Gate::Update), ..op },
            inputs,
            new,
        );
    }

    /// These input channels of a weight that is like `layer`'s, but has so many outputs.
    fn some_channels(
        &mut self,
        weight: &Constant,
        layer: &Node,
        outputs: usize,
        channels: [Range<usize>; 2],
    ) -> Value {
        let [_, all, height, width] = nchw(self.shape(layer.inputs[1]));
        let (shape, taps) = ([outputs, channels[0].len() + channels[1].len(), height, width], height * width);
        let picked = weight.reordered(&format!("at channels {channels:?}"), move |values| {
            let runs = values
                .chunks_exact(all * taps)
                .flat_map(|filter| channels.each_ref().map(|run| &filter[run.start * taps..run.end * taps]));
            runs.collect::<Vec<_>>().concat()
        });
        self.constant(&shape, Dtype::F32, picked)
    }

    /// Adds a convolution with the name of `layer`.
    fn push_like(&mut self, layer: &Node, op: Conv, inputs: Vec<Value>, output: Value) {
        self.nodes.push(Node { op: Op::Conv(op), inputs, outputs: vec![output], ..layer.clone() });
    }
}
