//! A graph with inputs, to be timed and checked.

use std::borrow::Cow;
use std::sync::OnceLock;

use super::Limits;
use super::case::Case;
use super::ranked::without_order;
use crate::backend::cpu::Cpu;
use crate::backend::{Compile, Engine, Plan};
use crate::base::error::{Error, Result};
use crate::base::precision::Precision;
use crate::base::random::Random;
use crate::base::tensor::Tensor;
use crate::graph::Graph;
use crate::graph::choice::Choice;

/// The tolerance of a whole network in f16, which adds up the rounding of all its layers.
const NETWORK_IN_HALF: f64 = 2e-2;

/// A graph with its inputs.
pub struct Workload {
    /// What benchmarks call it.
    pub name: String,
    /// Its sizes. Two workloads with the same name and sizes do the same work.
    pub work: String,
    pub(crate) graph: Graph,
    /// Frames are made only when something has been compiled for them.
    inputs: OnceLock<Vec<Tensor>>,
    /// For flow, the mean difference that is allowed, as a share of the mean motion.
    flow_tolerance: Option<f64>,
    /// For any other network, the largest difference that is allowed, as a share of the largest value.
    tolerance: Option<f64>,
    /// Whether the reference judges it, rather than the CPU backend's direct kernels.
    pub(crate) by_reference: bool,
    expected: OnceLock<Result<Case>>,
    /// If it is only the first segment of a model whose sizes depend on its data.
    #[cfg(feature = "onnx")]
    pub(crate) whole: Option<WholeModel>,
}

/// An ONNX file with its inputs.
#[cfg(feature = "onnx")]
pub(crate) struct WholeModel {
    pub path: std::path::PathBuf,
    pub inputs: Vec<(String, crate::base::array::Array<'static>)>,
}

impl Workload {
    pub(crate) fn operator(name: &str, graph: Graph, inputs: Vec<Tensor>) -> Self {
        let work = inputs[0].shape()[1..].iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        Self {
            name: name.into(),
            work,
            graph,
            inputs: inputs.into(),
            flow_tolerance: None,
            tolerance: None,
            by_reference: true,
            expected: OnceLock::new(),
            #[cfg(feature = "onnx")]
            whole: None,
        }
    }

    /// Rounding adds up over its layers, so it is held less tightly than one operator.
    #[cfg(feature = "onnx")]
    pub(crate) fn network(name: &str, work: String, graph: Graph, inputs: Vec<Tensor>) -> Self {
        let (inputs, expected) = (inputs.into(), OnceLock::new());
        Self {
            name: name.into(),
            work,
            graph,
            inputs,
            flow_tolerance: None,
            tolerance: Some(1e-3),
            by_reference: false,
            expected,
            whole: None,
        }
    }

    /// A flow estimator, on a generated texture that moves smoothly. `tolerance` is the mean difference that is allowed, as a
    /// share of the mean motion.
    pub(crate) fn estimator(name: String, work: String, graph: Graph, tolerance: f64) -> Self {
        let (inputs, expected) = (OnceLock::new(), OnceLock::new());
        Self {
            name,
            work,
            graph,
            inputs,
            by_reference: false,
            tolerance: None,
            flow_tolerance: Some(tolerance),
            expected,
            #[cfg(feature = "onnx")]
            whole: None,
        }
    }

    /// The same, on a device that is asked for this precision.
    #[must_use]
    pub fn in_precision(mut self, precision: Precision) -> Self {
        self.graph.precision = precision;
        self
    }

    /// Its inputs and then, for one operator, its constants.
    pub fn operands(&self) -> Result<Vec<Tensor>> {
        let constants = if self.by_reference { self.graph.constants() } else { Vec::new() };
        let load = |value| Tensor::new(self.graph.shape(value), self.graph.values[value.0].recipe().load()?);
        self.tensors().iter().cloned().map(Ok).chain(constants.into_iter().map(load)).collect()
    }

    fn tensors(&self) -> &[Tensor] {
        self.inputs.get_or_init(|| {
            let frame = self.graph.shape(self.graph.inputs[0]);
            [0.0, 1.0].map(|time| texture([frame[2], frame[3]], time)).into()
        })
    }

    pub(crate) fn inputs(&self) -> Vec<&[f32]> {
        self.tensors().iter().map(Tensor::as_slice).collect()
    }

    /// A plan with its own copy of the weights, which goes when it does.
    pub(crate) fn compile(
        &self,
        engine: &dyn Engine,
        choice: Choice<'_>,
        budget: u64,
    ) -> Result<Box<dyn Plan>> {
        engine.compile(&self.graph.detached(), &Compile::new(choice, budget))
    }

    /// From host memory into new host memory, as the public operators do.
    pub(crate) fn run(&self, plan: &dyn Plan) -> Result<Vec<Vec<f32>>> {
        let mut outputs = vec![Vec::new(); self.graph.outputs.len()];
        plan.run_on_host(&self.inputs(), &mut outputs).map(|()| outputs)
    }

    /// The same as a parity case, judged by the reference. That takes seconds at these sizes.
    pub fn case(&self) -> Result<Case> {
        Case::of_graph(&self.name, self.graph.clone(), self.tensors().to_vec())
    }

    pub(crate) fn on_cpu(&self, limits: Limits) -> Result<Vec<Tensor>> {
        let cpu = Cpu::open(limits.threads)?;
        let plan = self
            .compile(&cpu, Choice::Named(&cpu.plain_variant()), limits.budget)
            .map_err(|error| error.within("its check"))?;
        let outputs = self.graph.outputs.iter().zip(self.comparable(&self.run(plan.as_ref())?));
        outputs.map(|(&value, words)| Tensor::new(self.graph.shape(value), words)).collect()
    }

    /// An answer in the form in which it is held against another.
    fn comparable(&self, outputs: &[Vec<f32>]) -> Vec<Vec<f32>> {
        without_order(&self.graph, outputs).into_iter().map(Cow::into_owned).collect()
    }

    /// Whether two answers are as close as two sound devices' would be.
    pub(crate) fn agree(&self, got: &[Vec<f32>], want: &[Vec<f32>]) -> bool {
        let (got, want) = (&self.comparable(got), self.comparable(want));
        let tolerance =
            self.flow_tolerance.unwrap_or(1e-3).max(self.graph.precision.choose(0.0, NETWORK_IN_HALF));
        let expected = Tensor::from_fn([want[0].len()], |index| want[0][index]);
        Case::expecting("", self.graph.clone(), Vec::new(), vec![expected])
            .judge_mean(got, tolerance)
            .failure
            .is_none()
    }

    /// The relative error of an answer, which is a fault of the device if it is beyond the tolerance.
    pub(crate) fn check(&self, outputs: &[Vec<f32>], limits: Limits) -> Result<f64> {
        let precision = self.graph.precision;
        let widened = |tolerance: f64| tolerance.max(precision.choose(0.0, NETWORK_IN_HALF));
        let case = self.expected.get_or_init(|| {
            let case = match self.by_reference {
                true => self.case()?,
                false => Case::expecting(&self.name, self.graph.clone(), Vec::new(), self.on_cpu(limits)?),
            };
            Ok(Case { tolerance: self.tolerance.map_or(case.tolerance, widened), ..case }
                .in_precision(precision))
        });
        let case = case.as_ref().map_err(Error::clone)?;
        let outputs = &if self.by_reference { outputs.to_vec() } else { self.comparable(outputs) };
        let verdict = self
            .flow_tolerance
            .map_or_else(|| case.judge(outputs), |most| case.judge_mean(outputs, widened(most)));
        verdict
            .failure
            .map_or(Ok(verdict.error), |failure| Err(Error::device(format!("wrong result: {failure}"))))
    }
}

/// Waves of up to 8 pixels, a few hundred pixels long.
pub(crate) fn smooth_motion(x: usize, y: usize) -> [f32; 2] {
    [0.0, 2.0].map(|phase| 8.0 * (x as f32 / 60.0 + y as f32 / 45.0 + phase).sin())
}

/// Random values at three scales, interpolated, and moved by `time` times the smooth motion.
fn texture([height, width]: [usize; 2], time: f32) -> Tensor {
    const SIDE: usize = 251;
    let lattice = Random::new(2).tensor([3 * SIDE * SIDE], 1.0).into_vec();
    Tensor::from_fn([1, 3, height, width], |index| {
        let (c, y, x) = (index / (width * height), index / width % height, index % width);
        let [u, v] = smooth_motion(x, y).map(|motion| 8.0 - time * motion);
        let octave = |scale: f32| {
            let (x, y) = ((x as f32 + u) / scale, (y as f32 + v) / scale);
            let at = |i: usize, j: usize| {
                lattice[(c * SIDE + (y as usize + j) % SIDE) * SIDE + (x as usize + i) % SIDE]
            };
            let row = |j| at(0, j) + (at(1, j) - at(0, j)) * x.fract();
            row(0) + (row(1) - row(0)) * y.fract()
        };
        127.5 + 42.0 * (octave(3.0) + octave(11.0) + octave(37.0))
    })
}
