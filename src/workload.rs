//! The named benchmark cases: operators at the sizes that real networks give them.

use crate::backend::{Compile, Plan};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::op::Op;
use crate::op::correlation::Correlation;
use crate::op::resample::Resample2d;
use crate::parity::Subject;
use crate::parity::case::Case;
use crate::parity::random::{DeformLayer, Random};
use crate::tensor::Tensor;

/// An operator with its inputs.
pub struct Workload {
    /// What benchmarks call it.
    pub name: &'static str,
    op: Op,
    inputs: Vec<Tensor>,
}

/// A workload compiled with one kernel variant.
pub struct Timed<'a> {
    plan: Box<dyn Plan>,
    inputs: Vec<&'a [f32]>,
    outputs: [Vec<f32>; 1],
}

impl Workload {
    /// All of them.
    pub fn all() -> Vec<Self> {
        let random = &mut Random::new(1);
        let correlation = |random: &mut Random, shape: [usize; 4], parameters| {
            (Op::Correlation(parameters), vec![random.tensor(shape, 1.0), random.tensor(shape, 1.0)])
        };
        let resample = |random: &mut Random, shape: [usize; 4]| {
            (
                Op::Resample2d(Resample2d::bilinear()),
                vec![random.tensor(shape, 1.0), smooth_flow(shape[2], shape[3])],
            )
        };
        let edvr = DeformLayer { offset_groups: 8, ..DeformLayer::new([1, 64, 128, 128], 64) };
        let rows = [
            ("correlation-flownetc", correlation(random, [1, 256, 48, 128], Correlation::new(20).stride2(2))),
            ("correlation-pwc", correlation(random, [1, 32, 96, 256], Correlation::new(4))),
            ("resample-3", resample(random, [1, 3, 384, 1024])),
            ("resample-64", resample(random, [1, 64, 96, 256])),
            ("channelnorm", (Op::ChannelNorm, vec![random.tensor([1, 3, 384, 1024], 1.0)])),
            ("deform-64", edvr.convolution(random, 2.0)),
            ("deform-256", DeformLayer::new([1, 256, 50, 76], 256).convolution(random, 2.0)),
        ];
        rows.into_iter().map(|(name, (op, inputs))| Self { name, op, inputs }).collect()
    }

    /// Runs it as the public operators do: from host memory into a new tensor.
    pub fn run(&self, device: &Device) -> Result<Tensor> {
        device.apply(self.op, &self.inputs.iter().map(Tensor::view).collect::<Vec<_>>())
    }

    /// The same as a parity case. The reference takes seconds at these sizes.
    pub fn case(&self) -> Result<Case> {
        Case::new(self.name, self.op, self.inputs.clone())
    }

    fn graph(&self) -> Result<Graph> {
        Graph::single(self.op, &self.inputs.iter().map(Tensor::shape).collect::<Vec<_>>())
    }

    /// The kernel variants that a device has for it, the default first.
    pub fn variants(&self, subject: &Subject) -> Result<Vec<String>> {
        Ok(subject.engine.clone()?.variants(&self.graph()?))
    }

    /// Compiles one variant, and checks it against the CPU backend so that no wrong kernel is timed.
    pub fn compile(&self, subject: &Subject, variant: &str) -> Result<Timed<'_>> {
        let case = Case::expecting(self.name, self.graph()?, Vec::new(), vec![self.run(&Device::cpu()?)?]);
        let options = Compile { variant: Some(variant), poison: false, budget: u64::MAX };
        let plan = subject.engine.clone()?.compile(&case.graph, &options)?;
        let mut timed =
            Timed { plan, inputs: self.inputs.iter().map(Tensor::as_slice).collect(), outputs: [Vec::new()] };
        timed.repeat(1)?;
        case.judge(&timed.outputs).failure.map_or(Ok(timed), |failure| Err(Error::device(failure)))
    }
}

impl Timed<'_> {
    /// Transfers the inputs once, computes `times` times, and transfers the result once.
    pub fn repeat(&mut self, times: usize) -> Result<()> {
        self.plan.repeat(&self.inputs, &mut self.outputs, times)
    }
}

/// Waves of up to 8 pixels, a few hundred pixels long. `benches/peers.py` has the same formula.
fn smooth_flow(height: usize, width: usize) -> Tensor {
    Tensor::from_fn([1, 2, height, width], |index| {
        let (axis, y, x) = (index / (height * width), index / width % height, index % width);
        8.0 * (x as f32 / 60.0 + y as f32 / 45.0 + 2.0 * axis as f32).sin()
    })
}
