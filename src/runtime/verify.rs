//! Runs a network on a device beside the CPU, to find the first layer that differs.
//!
//! Each layer gets the CPU's inputs on both, so rounding does not add up and a difference is that layer's own.

use std::borrow::Cow;
use std::collections::hash_map::{Entry, HashMap};

use serde::Serialize;

use super::Limits;
use super::case::as_floats;
use super::ranked::without_order;
use crate::backend::cpu::Cpu;
use crate::backend::{Compile, Engine, Plan};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::graph::choice::{Choice, pick};
use crate::graph::{Graph, Node, Value};
use crate::op::Op;
use crate::op::builtin::BuiltinStage;
use crate::op::fused::Fused;

/// Of a layer's largest value. Winograd's rounding on trained weights stays an order of magnitude below.
const TOLERANCE: f32 = 1e-3;
/// The same where its weights and operands are rounded to f16.
const TOLERANCE_IN_HALF: f32 = 1e-2;
/// A layer's values count as at least this share of its inputs', since they may be all that cancelling left.
const LEAST_SCALE: f32 = 1e-2;
/// The share of a choosing layer's elements that rounding may tip to another candidate.
const TIPPED: f64 = 0.01;
/// The whole flow may differ on average by this many pixels, and by this share of the mean motion besides.
const FLOW_TOLERANCE: f64 = 0.02;
/// Any other output may differ by this share of its largest value.
const OUTPUT_TOLERANCE: f64 = 1e-2;

/// These are the fields that `anywarp flow --verify --json` adds.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/devices.md has the fields")]
pub struct Verification {
    pub layers: usize,
    pub first_difference: Option<Difference>,
    #[serde(flatten)]
    pub whole: Whole,
    pub agrees: bool,
}

impl Verification {
    /// That of two segments of a model.
    #[cfg(feature = "onnx")]
    pub(crate) fn followed_by(self, later: Self) -> Self {
        let share = |(Whole::FlowDifference(share) | Whole::OutputDifference(share)): Whole| share;
        let renumbered =
            later.first_difference.map(|found| Difference { index: self.layers + found.index, ..found });
        Self {
            layers: self.layers + later.layers,
            first_difference: self.first_difference.or(renumbered),
            whole: Whole::OutputDifference(share(self.whole).max(share(later.whole))),
            agrees: self.agrees && later.agrees,
        }
    }
}

/// How far a whole run is from the CPU's.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Whole {
    /// On average, in pixels.
    FlowDifference(f64),
    /// The largest, as a share of that output's largest value.
    OutputDifference(f64),
}

/// What the outputs are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Measure {
    /// The first is a flow.
    Flow,
    #[cfg_attr(not(feature = "onnx"), expect(dead_code))]
    Outputs,
}

/// A layer whose result is not the CPU's.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/devices.md has the fields")]
pub struct Difference {
    pub index: usize,
    pub layer: String,
    pub op: &'static str,
    pub variant: String,
    pub shape: Vec<usize>,
    pub detail: String,
}

/// The bytes that [`verify`] holds beyond those of a plain run of `plan`.
pub(crate) fn extra_memory(graph: &Graph, engine: &dyn Engine, plan: &dyn Plan) -> u64 {
    let graph = engine.layers(graph);
    let bytes = |values: &[Value]| values.iter().map(|&value| 4 * graph.words(value) as u64).sum::<u64>();
    let (weights, last_use, is_cpu) =
        (bytes(&graph.constants()), last_uses(&graph), engine.threads().is_some());
    let (mut held, mut most) = (Vec::new(), 0);
    for node in &graph.nodes {
        let (inputs, outputs) = (bytes(&node.inputs), bytes(&node.outputs));
        // Both results, a repacked input, and on a GPU the operands' buffers and their staging.
        let layer = 2 * outputs + if is_cpu { inputs } else { 2 * (inputs + outputs) };
        let roots = node.outputs.iter().map(|&value| graph.root(value).0);
        let fresh: Vec<Value> = roots.filter(|root| !held.contains(root)).collect();
        most = most.max(bytes(&held) + layer.max(outputs + bytes(&fresh)));
        held.extend(fresh);
        held.retain(|root| last_use[root] > node.layer);
    }
    // A plan on the CPU takes its working memory only for the whole run, which comes last.
    let unused = bytes(&graph.outputs) + if is_cpu { plan.memory().saturating_sub(weights) } else { 0 };
    weights + most.saturating_sub(unused).max(bytes(&graph.outputs))
}

/// `plan` is `graph` as `engine` compiled it with `choice`.
pub(crate) fn verify(
    graph: &Graph,
    inputs: &[&[f32]],
    engine: &dyn Engine,
    plan: &dyn Plan,
    choice: Choice<'_>,
    measure: Measure,
    limits: Limits,
) -> Result<Verification> {
    let (graph, cpu) = (engine.layers(graph), Cpu::open(limits.threads)?);
    let (plain, wanted) = (cpu.plain_variant(), choice.by_layer(&graph));
    let mut values = Values::new(&graph, inputs);
    let mut first_difference = None;
    for node in &graph.nodes {
        let (layer, operands) = alone(&graph, node)?;
        let operands = operands.iter().map(|&value| values.read(value)).collect::<Result<Vec<_>>>()?;
        let operands: Vec<&[f32]> = operands.iter().map(AsRef::as_ref).collect();
        let run = |engine: &dyn Engine, variant| {
            let mut outputs = vec![Vec::new(); node.outputs.len()];
            let plan = engine.compile(&layer, &Compile::new(Choice::Named(variant), limits.budget))?;
            plan.run_on_host(&operands, &mut outputs).map(|()| outputs)
        };
        let within = |error: Error| error.within(graph.label(node));
        let expected = run(&cpu, &plain).map_err(within)?;
        if first_difference.is_none() {
            let got = run(engine, wanted[node.layer]).map_err(within)?;
            let mut pairs = got.iter().zip(&expected);
            first_difference =
                pairs.find_map(|(got, want)| compare(&graph, node, &operands, got, want)).map(|detail| {
                    Difference {
                        index: node.layer + 1,
                        layer: graph.label(node),
                        op: node.op.name(),
                        variant: pick(&engine.layer_variants(&graph, node), wanted[node.layer]).to_owned(),
                        shape: graph.shape(node.outputs[0]).to_vec(),
                        detail,
                    }
                });
        }
        values.write(node, expected)?;
    }

    let mut outputs = vec![Vec::new(); graph.outputs.len()];
    plan.run_on_host(inputs, &mut outputs)?;
    let expected = graph.outputs.iter().map(|&value| values.read(value)).collect::<Result<Vec<_>>>()?;
    let (whole, is_close) = match measure {
        Measure::Flow => compare_flow(&outputs[0], &expected[0]),
        Measure::Outputs => compare_outputs(
            &graph.dtypes(&graph.outputs),
            &without_order(&graph, &outputs),
            &without_order(&graph, &expected),
        ),
    };
    Ok(Verification {
        layers: graph.nodes.len(),
        agrees: is_close && first_difference.is_none(),
        first_difference,
        whole,
    })
}

/// JSON has no NaN or infinity, so a difference is at most this.
const HUGE: f64 = 1e30;

fn compare_flow(got: &[f32], want: &[f32]) -> (Whole, bool) {
    let mean = |sum: f64| sum / want.len() as f64;
    let difference =
        mean(got.iter().zip(want).map(|(got, want)| f64::from(got - want).abs()).sum()).min(HUGE);
    let motion = mean(want.iter().map(|&want| f64::from(want).abs()).sum());
    (Whole::FlowDifference(difference), difference <= FLOW_TOLERANCE * (1.0 + motion))
}

fn compare_outputs(dtypes: &[Dtype], got: &[Cow<'_, [f32]>], want: &[Cow<'_, [f32]>]) -> (Whole, bool) {
    let mut worst = 0.0_f64;
    for ((&dtype, got), want) in dtypes.iter().zip(got).zip(want) {
        let [got, want] = [got, want].map(|words| as_floats(dtype, words));
        let scale = largest(&want);
        for (got, want) in got.iter().zip(want.iter()).filter(|(got, want)| want.is_finite() && got != want) {
            worst = worst.max(f64::from((got - want).abs() / scale).min(HUGE));
        }
    }
    (Whole::OutputDifference(worst), worst <= OUTPUT_TOLERANCE)
}

/// Of those that are finite.
fn largest(values: &[f32]) -> f32 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |largest, value| value.abs().max(largest))
}

/// A layer as a graph of its own, with the values that are its inputs. It shares the network's weights.
fn alone(graph: &Graph, node: &Node) -> Result<(Graph, Vec<Value>)> {
    let (mut layer, mut inputs) = (Graph::default(), Vec::new());
    let operand = |&value: &Value| match graph.values[value.0].constant.clone() {
        Some(constant) => layer.constant(graph.shape(value), graph.dtype(value), constant),
        None => {
            inputs.push(value);
            layer.typed_input(graph.shape(value), graph.dtype(value))
        }
    };
    let operands: Vec<Value> = node.inputs.iter().map(operand).collect();
    layer.precision = graph.precision;
    layer.outputs = layer.node(node.op, &operands)?;
    Ok((layer, inputs))
}

/// What is wrong with one of a layer's outputs. `inputs` lacks its constants.
fn compare(graph: &Graph, node: &Node, inputs: &[&[f32]], got: &[f32], want: &[f32]) -> Option<String> {
    if graph.dtype(node.outputs[0]) != Dtype::F32 {
        let [got, want] = [got, want].map(bytemuck::cast_slice::<f32, i32>);
        let index = got.iter().zip(want).position(|(got, want)| got != want)?;
        return Some(format!("word {index} is {}, not {}", got[index], want[index]));
    }
    // A mask may hold the lowest float, which says nothing of the result's size.
    let terms =
        if matches!(node.op, Op::Fused(Fused::Attention(_))) { &node.inputs[..3] } else { &node.inputs };
    let computed = terms.iter().filter(|value| graph.values[value.0].constant.is_none()).count();
    let scale =
        inputs[..computed].iter().map(|input| LEAST_SCALE * largest(input)).fold(largest(want), f32::max);
    let agrees = |got: f32, want: f32| {
        !want.is_finite()
            || (got - want).abs() <= graph.precision.choose(TOLERANCE, TOLERANCE_IN_HALF) * scale
    };
    let mut wrong = got.iter().zip(want).enumerate().filter(|(_, (got, want))| !agrees(**got, **want));
    let (index, (value, expected)) = wrong.next()?;
    let (count, all) = (1 + wrong.count(), want.len());
    let chooses = matches!(
        node.op,
        Op::Builtin(BuiltinStage::Peak { .. } | BuiltinStage::Choose { .. } | BuiltinStage::Median { .. })
    );
    (!chooses || count > 2 + (TIPPED * all as f64) as usize)
        .then(|| format!("{count} of {all} values are wrong; value {index} is {value:e}, not {expected:e}"))
}

/// The last layer that needs each value that owns memory.
fn last_uses(graph: &Graph) -> HashMap<Value, usize> {
    let uses = (graph.nodes.iter())
        .flat_map(|node| node.inputs.iter().chain(&node.outputs).map(|value| (value, node.layer)));
    let uses = uses.chain(graph.outputs.iter().map(|value| (value, usize::MAX)));
    uses.map(|(&value, layer)| (graph.root(value).0, layer)).collect()
}

/// The CPU's results, each kept until its last reader has run.
struct Values<'a> {
    graph: &'a Graph,
    /// By the value that owns the memory.
    held: HashMap<Value, Cow<'a, [f32]>>,
    last_use: HashMap<Value, usize>,
}

impl<'a> Values<'a> {
    fn new(graph: &'a Graph, inputs: &[&'a [f32]]) -> Self {
        Self {
            graph,
            held: graph.inputs.iter().zip(inputs).map(|(&value, &input)| (value, input.into())).collect(),
            last_use: last_uses(graph),
        }
    }

    fn read(&self, value: Value) -> Result<Cow<'_, [f32]>> {
        let (root, start) = self.graph.root(value);
        let words = start..start + self.graph.words(value);
        Ok(match self.held.get(&root) {
            Some(whole) => whole[words].into(),
            None => memory::copy(&self.graph.values[root.0].recipe().load()?[words])?.into(),
        })
    }

    fn write(&mut self, node: &Node, outputs: Vec<Vec<f32>>) -> Result<()> {
        for (&value, output) in node.outputs.iter().zip(outputs) {
            let (root, start) = self.graph.root(value);
            let whole = match self.held.entry(root) {
                Entry::Occupied(whole) => whole.into_mut(),
                Entry::Vacant(place) if output.len() == self.graph.words(root) => {
                    place.insert(output.into());
                    continue;
                }
                Entry::Vacant(place) => place.insert(memory::zeroed(self.graph.words(root))?.into()),
            };
            whole.to_mut()[start..][..output.len()].copy_from_slice(&output);
        }
        self.held.retain(|root, _| self.last_use.get(root).is_some_and(|&last| last > node.layer));
        Ok(())
    }
}

#[cfg(all(test, feature = "onnx"))]
mod tests {
    use super::*;
    use crate::base::random::Random;
    use crate::runtime::DeviceOptions;
    use crate::runtime::random_graph::RandomGraph;

    #[test]
    fn attention_may_have_constant_operands() {
        let random = &mut Random::new(1);
        let mut d = RandomGraph::new(random);
        let (queries, keys) = (d.input([1, 5, 8], 1.0), d.input([1, 7, 8], 1.0));
        let values = d.weight(&[1, 7, 2], 1.0);
        let output = d.b.attention(&queries, &keys, &values).unwrap();
        let (graph, cpu) = (d.b.finish(&[&output]).unwrap(), Cpu::open(Some(1)).unwrap());
        assert_eq!(cpu.layers(&graph).nodes[0].op.name(), "attention");

        let inputs: Vec<_> = d.inputs.iter().map(|input| input.as_slice()).collect();
        let (choice, limits) = (Choice::Defaults, DeviceOptions::new().limits());
        let plan = cpu.compile(&graph, &Compile::new(choice, u64::MAX)).unwrap();
        assert!(
            verify(&graph, &inputs, &cpu, plan.as_ref(), choice, Measure::Outputs, limits).unwrap().agrees
        );
    }
}
