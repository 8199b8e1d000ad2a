//! Checks a GPU before it is trusted: a few kernels when it is opened, and each other kind before the first job that has it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::case::Case;
use super::miniature::{SIZE, miniature};
use super::random_graph::RandomGraph;
use crate::backend::gpu::PATIENCE;
use crate::backend::info::DeviceInfo;
use crate::backend::{Compile, Engine, Plan};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::interrupt::interruptible;
use crate::base::precision::Precision;
use crate::base::random::Random;
use crate::graph::choice::{Choice, pick};
use crate::graph::{Graph, Node};
use crate::op::Op;
use crate::op::conv::Conv;
use crate::op::correlation::Correlation;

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
