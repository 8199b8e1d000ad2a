//! Checks a GPU before it is trusted: a few kernels when it is opened, and each other kind before the first job that has it.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::case::Case;
use super::random_graph::RandomGraph;
use crate::backend::info::DeviceInfo;
use crate::backend::{Compile, Engine, Plan};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::base::interrupt::interruptible;
use crate::base::random::Random;
use crate::base::tensor::{Tensor, nchw};
use crate::graph::builder::{ResizeMode, Term};
use crate::graph::choice::{Choice, pick};
use crate::graph::{Graph, Node};
use crate::op::Op;
use crate::op::builtin::{BuiltinStage, FEATURES};
use crate::op::conv::Conv;
use crate::op::correlation::Correlation;
use crate::op::function::Function;
use crate::op::raft::Lookup;
use crate::op::tensor_ops::TensorOp;

/// Of a miniature's planes. They span two of the relaxation's tiles, and two workgroups of other kernels.
const SIZE: [usize; 2] = [5, 37];
/// That of `--verify`. A miscompiled kernel is far beyond it, and no sound driver's rounding comes near.
const TOLERANCE: f64 = 1e-3;

/// Runs the first check, and gives an engine that runs the others.
pub(crate) fn checked(engine: Arc<dyn Engine>) -> Result<Arc<dyn Engine>> {
    basics(engine.as_ref())?;
    Ok(Arc::new(Checked { engine, passed: Mutex::default() }))
}

/// Gathers, workgroup memory and barriers, one kernel reading another's result, and a convolution.
fn basics(engine: &dyn Engine) -> Result<()> {
    let random = &mut Random::new(0);
    let mut d = RandomGraph::new(random);
    let [first, second, flow] = [5, 5, 2].map(|channels| d.input([1, channels, 9, 35], 2.0));
    let warped = d.b.warp(&second, &flow)?;
    let volume = d.b.apply(Op::Correlation(Correlation::new(1)), &[&first, &warped])?;
    let mixed = d.conv(&volume, Conv::PLAIN, 64, [1, 1])?;
    demand(engine, &d.case("self-check", &[&mixed])?, None, "it failed its self-check")
}

fn demand(engine: &dyn Engine, case: &Case, variant: Option<&str>, blame: &str) -> Result<()> {
    // It is brief, and an interrupt must not count against the device.
    match interruptible(|| false, || case.run(engine, variant, u64::MAX))
        .map_err(|error| error.within(blame))?
        .failure
    {
        None => Ok(()),
        Some(failure) => Err(Error::device(format!("{blame}: {failure}"))
            .with_help("update the graphics driver, or use the `cpu` backend")),
    }
}

struct Checked {
    engine: Arc<dyn Engine>,
    /// Operators, each with a variant.
    passed: Mutex<HashSet<(&'static str, String)>>,
}

impl Checked {
    /// Sizes are uniforms, so most miniatures run the very pipeline that the job is about to need.
    fn check_layers(&self, graph: &Graph, choice: Choice<'_>) -> Result<()> {
        let graph = graph.optimised();
        let passed = || self.passed.lock();
        let widening = (Op::Widen.name(), String::new());
        if graph.takes_levels && !passed().contains(&widening) {
            let case = Case::of_frames("", &mut Random::new(0), SIZE)?;
            demand(self.engine.as_ref(), &case, None, "it failed its self-check of widen")?;
            passed().insert(widening);
        }
        for (node, wanted) in graph.nodes.iter().zip(choice.by_layer(&graph)) {
            let kernel = (node.op.name(), pick(&self.engine.layer_variants(&graph, node), wanted).to_owned());
            if kernel.1.is_empty() || passed().contains(&kernel) {
                continue;
            }
            if let Some(case) = miniature(&graph, node) {
                let blame = format!("it failed its self-check of {}", kernel.0);
                demand(self.engine.as_ref(), &case, Some(&kernel.1), &blame)?;
                passed().insert(kernel);
            }
        }
        Ok(())
    }
}

impl Engine for Checked {
    fn info(&self) -> &DeviceInfo {
        self.engine.info()
    }

    fn layer_variants(&self, graph: &Graph, node: &Node) -> Vec<String> {
        self.engine.layer_variants(graph, node)
    }

    fn shaders(&self, graph: &Graph, choice: Choice<'_>) -> Result<Vec<String>> {
        self.engine.shaders(graph, choice)
    }

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
        // First, so that a job which the device declines is refused at once.
        let plan = self.engine.compile(graph, options)?;
        // Only tuning names a variant, and it checks each for itself.
        if !matches!(options.choice, Choice::Named(_)) {
            self.check_layers(graph, options.choice)?;
        }
        Ok(plan)
    }
}

/// A layer's operator on small random operands. `None` for some that no flow model has, and if the operator's
/// parameters need larger operands.
fn miniature(graph: &Graph, node: &Node) -> Option<Case> {
    let (random, shapes) = (&mut Random::new(0), graph.shapes(&node.inputs));
    let mut d = RandomGraph::new(random);
    let mut images = |op: Op, operands: &[(usize, f32)]| {
        let image = |&(channels, reach): &(usize, f32)| d.input([1, channels, SIZE[0], SIZE[1]], reach);
        (op, operands.iter().map(image).collect())
    };
    let (op, inputs): (Op, Vec<Term>) = match node.op {
        op @ (Op::ChannelNorm | Op::Moments(_)) => images(op, &[(3, 1.0)]),
        op @ Op::Pointwise(_) => images(op, &vec![(2, 1.0); shapes.len()]),
        op @ Op::Correlation(_) => images(op, &[(2, 1.0); 2]),
        op @ Op::Resample2d(_) => images(op, &[(3, 1.0), (2, 3.0)]),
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

/// With the same window and store, and few channels.
fn convolution(d: &mut RandomGraph<'_>, op: Conv, weight: &[usize]) -> Option<(Op, Vec<Term>)> {
    let [first, second, kernel @ ..] = nchw(weight);
    let [inputs, outputs] =
        if op.transposed { [first / op.groups, second] } else { [second, first / op.groups] };
    let (inputs, outputs, groups) = (inputs.min(8), outputs.min(18), op.groups.min(2));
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
    use super::*;
    use crate::runtime::workload::Workload;
    use crate::tools::workloads::MODELS;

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
