//! Checks a GPU before it is trusted: a few kernels when it is opened, and each other kind before the first job that has it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::case::Case;
use super::random_graph::RandomGraph;
use crate::backend::gpu::PATIENCE;
use crate::backend::info::DeviceInfo;
use crate::backend::{Compile, Engine, Plan};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::interrupt::interruptible;
use crate::base::precision::Precision;
use crate::base::random::Random;
use crate::base::tensor::{Tensor, nchw};
use crate::graph::builder::{ResizeMode, Term};
use crate::graph::choice::{Choice, pick};
use crate::graph::precision::LONG_SUM;
use crate::graph::{Graph, Node};
use crate::op::Op;
use crate::op::builtin::{BuiltinStage, FEATURES};
use crate::op::conv::Conv;
use crate::op::correlation::Correlation;
use crate::op::deform::{Deform, DeformConv};
use crate::op::function::Function;
use crate::op::gradient::{Correlating, Gradient, Sampler};
use crate::op::raft::Lookup;
use crate::op::resample::Resample2d;
use crate::op::tensor_ops::TensorOp;
use crate::op::weight_gradient::WeightGradient;

/// Of a miniature's planes. They span two of the relaxation's tiles, and two workgroups of other kernels.
const SIZE: [usize; 2] = [5, 37];
/// The most output channels of a miniature: those of the widest tile.
const WIDEST: usize = 128;
/// That of `--verify`. A miscompiled kernel is far beyond it, and no sound driver's rounding comes near.
const TOLERANCE: f64 = 1e-3;

/// Runs the first check, and gives an engine that runs the others.
pub(crate) fn checked(engine: Arc<dyn Engine>) -> Result<Arc<dyn Engine>> {
    forgoing(engine.as_ref(), || basics(engine.as_ref()))?;
    Ok(Arc::new(Checked { engine, passed: Mutex::default() }))
}

/// If the device fails `check`, it tries again with fewer of its optional features. Says whether it has given up any.
fn forgoing(engine: &dyn Engine, check: impl Fn() -> Result<()>) -> Result<bool> {
    let start = Instant::now();
    let first = match check() {
        Err(error) if error.kind() == ErrorKind::Device => error,
        other => return other.map(|()| false),
    };
    let mut forgone = Vec::new();
    // One that has hung would do so again.
    while let Some(features) = engine.forgo_features().filter(|_| start.elapsed() < PATIENCE) {
        forgone.push(features);
        if check().is_ok() {
            log::warn!("using {} without {}: {}", engine.info(), forgone.join(", nor "), first.cause());
            return Ok(true);
        }
    }
    Err(first)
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
    passed: Mutex<HashSet<Kernel>>,
}

/// What one miniature stands for.
#[derive(Default, PartialEq, Eq, Hash)]
struct Kernel {
    op: &'static str,
    variant: String,
    precision: Precision,
    /// Whether it is a convolution with enough results for matrix units, which `winograd` and `split-depth` do not say.
    is_wide: bool,
}

impl Checked {
    /// Sizes are uniforms, so most miniatures run the very pipeline that the job is about to need.
    fn check_layers(&self, graph: &Graph, choice: Choice<'_>) -> Result<()> {
        let graph = graph.optimised();
        let passed = || self.passed.lock();
        let precision = self.engine.precision(&graph);
        let check = |kernel: Kernel, case: &dyn Fn() -> Option<Case>| {
            let is_new = !passed().contains(&kernel);
            let Some(case) = is_new.then(case).flatten() else { return Ok(()) };
            let blame = format!("it failed its self-check of {}", kernel.op);
            demand(
                self.engine.as_ref(),
                &case.in_precision(kernel.precision),
                Some(&kernel.variant),
                &blame,
            )?;
            passed().insert(kernel);
            Ok(())
        };
        if graph.takes_levels {
            check(Kernel { op: Op::Widen.name(), ..Kernel::default() }, &|| {
                Case::of_frames("", &mut Random::new(0), SIZE).ok()
            })?;
        }
        if precision == Precision::F16 {
            check(Kernel { op: "f16", precision, ..Kernel::default() }, &|| half_storage().ok())?;
        }
        for (node, wanted) in graph.nodes.iter().zip(choice.by_layer(&graph)) {
            let variant = pick(&self.engine.layer_variants(&graph, node), wanted).to_owned();
            let is_wide = matches!(node.op, Op::Conv(_)) && graph.shape(node.outputs[0])[1] > 16;
            if !variant.is_empty() {
                check(Kernel { op: node.op.name(), variant, precision, is_wide }, &|| {
                    miniature(&graph, node)
                })?;
            }
        }
        Ok(())
    }
}

/// A miniature's operands are a graph's inputs and outputs, and so in f32. Here, one is stored in f16 and read again.
fn half_storage() -> Result<Case> {
    let random = &mut Random::new(0);
    let mut d = RandomGraph::new(random);
    let input = d.input([1, 4, SIZE[0], SIZE[1]], 1.0);
    let features = d.conv(&input, Conv::PLAIN, 35, [1, 1])?;
    let output = d.conv(&features, Conv::PLAIN, 32, [1, 1])?;
    d.case("", &[&output])
}

impl Engine for Checked {
    fn info(&self) -> &DeviceInfo {
        self.engine.info()
    }

    fn driver(&self) -> Option<&dyn crate::backend::gpu::Driver> {
        self.engine.driver()
    }

    fn precision(&self, graph: &Graph) -> Precision {
        self.engine.precision(graph)
    }

    fn layer_variants(&self, graph: &Graph, node: &Node) -> Vec<String> {
        self.engine.layer_variants(graph, node)
    }

    fn shaders(&self, graph: &Graph, choice: Choice<'_>) -> Result<Vec<String>> {
        self.engine.shaders(graph, choice)
    }

    fn compile(&self, graph: &Graph, options: &Compile<'_>) -> Result<Box<dyn Plan>> {
        // First, so that a job which the device declines is refused at once.
        let (start, plan) = (Instant::now(), self.engine.compile(graph, options));
        // If the driver has refused a kernel, that may be an optional one.
        let is_hopeless = |error: &Error| error.kind() != ErrorKind::Device || start.elapsed() >= PATIENCE;
        // Only tuning names a variant, and it checks each for itself.
        if plan.as_ref().is_err_and(is_hopeless) || matches!(options.choice, Choice::Named(_)) {
            return plan;
        }
        match forgoing(self.engine.as_ref(), || self.check_layers(graph, options.choice)) {
            Ok(false) => plan,
            Ok(true) => {
                drop(plan);
                self.engine.compile(graph, options)
            }
            Err(error) => plan.and(Err(error)),
        }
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
        op @ Op::TensorOp(TensorOp::MatMul) => {
            (op, vec![d.input([1, 70, 37], 1.0), d.input([1, 37, 70], 1.0)])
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
