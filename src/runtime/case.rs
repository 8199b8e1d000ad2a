//! One computation with its expected result, and how a device's answer is judged.

use std::borrow::Cow;

use crate::backend::reference;
use crate::backend::{Compile, Engine};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::precision::Precision;
use crate::base::tensor::Tensor;
use crate::graph::Graph;
use crate::graph::choice::Choice;
use crate::op::Op;
use crate::op::grid_sample::Interpolation;

/// Allows for another order of `f32` summation.
pub(crate) const TOLERANCE: f64 = 2e-5;
/// Near 1000, an `f32` position has steps of 6e-5, so the originals themselves disagree by more than
/// [`TOLERANCE`] on large images.
const TOLERANCE_OF_LARGE_SAMPLING: f64 = 2e-4;
/// f16 rounds by up to 5e-4 of a value, and a case has a few layers.
const TOLERANCE_IN_HALF: f64 = 4e-3;
const LARGE_SIDE: usize = 256;
/// Marks an expected element that may have any value. Any other NaN must be NaN.
pub(crate) const UNSPECIFIED: f32 = f32::from_bits(0x7fc5_5555);

/// A graph with inputs and expected outputs.
#[derive(Clone, Debug)]
pub struct Case {
    /// The operator.
    pub op: &'static str,
    /// What the case is about.
    pub name: String,
    pub(crate) graph: Graph,
    /// What the graph computes from its inputs, if it starts with one operator.
    pub(crate) operator: Option<Op>,
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) expected: Vec<Tensor>,
    pub(crate) tolerance: f64,
    /// Whether an error counts against its own element, rather than the largest.
    pub(crate) is_by_element: bool,
}

/// How an answer compares with the expected one.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// `max|got - want| / max|want|`, of the worst output. It is infinite where only one of the two is NaN.
    pub error: f64,
    /// The worst element, if the error is above the tolerance.
    pub failure: Option<String>,
}

/// Words of a computed type as floats, for comparing with a tolerance.
pub(super) fn as_floats(dtype: Dtype, words: &[f32]) -> Cow<'_, [f32]> {
    match dtype {
        Dtype::F32 => words.into(),
        _ => words.iter().map(|word| word.to_bits().cast_signed() as f32).collect(),
    }
}

impl Case {
    /// One operator, judged by the reference.
    pub fn new(name: impl Into<String>, op: Op, inputs: Vec<Tensor>) -> Result<Self> {
        let shapes: Vec<_> = inputs.iter().map(Tensor::shape).collect();
        let (whole, graph) = (Graph::single(op, &shapes)?, Graph::forward(op, &shapes)?);
        Ok(Self { graph, ..Self::of_graph(name, whole, inputs)? })
    }

    /// For inputs at which the gradient is not specified.
    pub(crate) fn forward_only(self) -> Self {
        Self { operator: None, ..self }
    }

    /// Any graph, judged by the reference.
    pub(crate) fn of_graph(name: impl Into<String>, graph: Graph, inputs: Vec<Tensor>) -> Result<Self> {
        let expected = reference::run(&graph, &inputs)?;
        Ok(Self::expecting(name, graph, inputs, expected))
    }

    pub(crate) fn expecting(
        name: impl Into<String>,
        graph: Graph,
        inputs: Vec<Tensor>,
        expected: Vec<Tensor>,
    ) -> Self {
        let node = graph.nodes.iter().find(|node| !matches!(node.op, Op::View(_))).unwrap_or(&graph.nodes[0]);
        let large = graph.shape(node.inputs[0]).iter().skip(2).any(|&side| side >= LARGE_SIDE);
        let tolerance = match node.op {
            _ if graph.dtype(node.outputs[0]) != Dtype::F32 => 0.0,
            Op::Resample2d(op) if !op.bilinear => 0.0,
            Op::GridSample(op) if op.mode == Interpolation::Nearest => 0.0,
            Op::Resample2d(_) | Op::GridSample(_) | Op::DeformSample(_) | Op::DeformConv(_) if large => {
                TOLERANCE_OF_LARGE_SAMPLING
            }
            _ => TOLERANCE,
        };
        Self {
            op: node.op.name(),
            name: name.into(),
            operator: (graph.nodes[0].inputs == graph.inputs).then_some(graph.nodes[0].op),
            graph,
            inputs,
            expected,
            tolerance,
            is_by_element: false,
        }
    }

    /// The same case, on a device that is asked for this precision.
    pub(crate) fn in_precision(mut self, precision: Precision) -> Self {
        self.graph.precision = precision;
        Self { tolerance: self.tolerance.max(precision.choose(0.0, TOLERANCE_IN_HALF)), ..self }
    }

    /// Holds each element to this relative error, however small it is.
    pub(crate) fn by_element(self, tolerance: f64) -> Self {
        Self { tolerance, is_by_element: true, ..self }
    }

    /// Runs it with all memory set to NaN beforehand.
    pub(crate) fn run(&self, engine: &dyn Engine, variant: Option<&str>, budget: u64) -> Result<Verdict> {
        let plan = engine.compile(
            &self.graph,
            &Compile {
                poison: true,
                ..Compile::new(variant.map_or(Choice::Defaults, Choice::Named), budget)
            },
        )?;
        let mut outputs = vec![Vec::new(); self.expected.len()];
        plan.run_on_host(&self.inputs.iter().map(Tensor::as_slice).collect::<Vec<_>>(), &mut outputs)?;
        Ok(self.judge(&outputs))
    }

    pub(crate) fn judge(&self, outputs: &[Vec<f32>]) -> Verdict {
        let mut verdict = Verdict { error: 0.0, failure: None };
        for (output, (got, want)) in outputs.iter().zip(&self.expected).enumerate() {
            let dtype = self.graph.dtype(self.graph.outputs[output]);
            if dtype != Dtype::F32 && self.tolerance == 0.0 {
                let [got, want] = [got, want.as_slice()].map(bytemuck::cast_slice::<f32, i32>);
                if let Some(index) = (0..want.len()).find(|&index| got.get(index) != want.get(index)) {
                    let failure = format!(
                        "word {index} of output {output} is {:?}, not {}",
                        got.get(index),
                        want[index]
                    );
                    return Verdict { error: f64::INFINITY, failure: Some(failure) };
                }
                continue;
            }
            let [got, want] = [got, want.as_slice()].map(|words| as_floats(dtype, words));
            let sizes = want.iter().filter(|value| value.is_finite()).map(|value| value.abs());
            let largest = sizes.fold(0.0, f32::max);
            for (index, &want) in want.iter().enumerate() {
                let got = got.get(index).copied().unwrap_or(f32::NAN);
                // A GPU may take a subnormal number for 0.
                let is_flushed = got == 0.0 && want.is_subnormal();
                if got == want
                    || is_flushed
                    || (got.is_nan() && want.is_nan())
                    || want.to_bits() == UNSPECIFIED.to_bits()
                {
                    continue;
                }
                let scale = if self.is_by_element { want.abs().max(f32::MIN_POSITIVE) } else { largest };
                let error = (f64::from(got) - f64::from(want)).abs() / f64::from(scale);
                let error = if error.is_nan() { f64::INFINITY } else { error };
                if error > verdict.error {
                    let failure = || format!("element {index} of output {output} is {got:e}, not {want:e}");
                    verdict = Verdict { error, failure: (error > self.tolerance).then(failure) };
                }
            }
        }
        verdict
    }

    /// By `mean|got - want| / mean|want|` of the first output.
    pub(crate) fn judge_mean(&self, outputs: &[Vec<f32>], tolerance: f64) -> Verdict {
        let want = self.expected[0].as_slice();
        let got = outputs[0].iter().chain(std::iter::repeat(&f32::NAN));
        let difference: f64 = want.iter().zip(got).map(|(want, got)| f64::from((got - want).abs())).sum();
        let error =
            difference / want.iter().map(|want| f64::from(want.abs())).sum::<f64>().max(f64::MIN_POSITIVE);
        let error = if error.is_nan() { f64::INFINITY } else { error };
        Verdict {
            error,
            failure: (error > tolerance).then(|| format!("the mean error is {error:.1e} of the mean")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_answers_fail() {
        let case = |values: [f32; 2]| {
            Case::new("", Op::ChannelNorm, vec![Tensor::new([1, 1, 1, 2], values.to_vec()).unwrap()]).unwrap()
        };
        for (why, want, got, passes) in [
            ("rounding", [1.0, 100.0], vec![1.001, 100.0], true),
            ("beyond rounding", [1.0, 100.0], vec![1.003, 100.0], false),
            ("an element was not written", [1.0, 100.0], vec![f32::NAN, 100.0], false),
            ("NaN was hidden", [f32::NAN, 100.0], vec![1.0, 100.0], false),
            ("infinity hides nothing", [f32::INFINITY, 100.0], vec![f32::INFINITY, 99.0], false),
            ("too short", [1.0, 100.0], vec![1.0], false),
            ("zeros must be zeros", [0.0, 0.0], vec![1e-30, 0.0], false),
        ] {
            assert_eq!(case(want).judge(&[got]).failure.is_none(), passes, "{why}");
        }
    }
}
