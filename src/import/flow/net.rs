//! The layers that have weights. A network names each weight with the shape that it expects, so building
//! one without a checkpoint lists what its checkpoint must hold.

use super::weights::Weights;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::values::Values;
use crate::graph::builder::{Builder, Term};
use crate::op::conv::Conv;
use crate::op::function::Function;
use crate::op::{NORM_EPSILON, Op};

pub(super) const LEAKY: Function = Function::Leaky(0.1);

/// Six halvings.
pub(super) const MULTIPLE: usize = 64;

/// A convolution's shape. Padding keeps the size, or halves it at stride 2.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    outputs: usize,
    kernel: [usize; 2],
    stride: usize,
    dilation: usize,
    biased: bool,
    transposed: bool,
}

impl Layer {
    pub fn square(outputs: usize, side: usize) -> Self {
        Self::oblong(outputs, [side; 2])
    }

    pub fn oblong(outputs: usize, kernel: [usize; 2]) -> Self {
        Self { outputs, kernel, stride: 1, dilation: 1, biased: true, transposed: false }
    }

    /// The transposed convolution that doubles the size.
    pub fn doubling(outputs: usize) -> Self {
        Self { transposed: true, ..Self::square(outputs, 4).stride(2) }
    }

    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    pub fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    pub fn biased(self, biased: bool) -> Self {
        Self { biased, ..self }
    }
}

/// A network under construction.
pub(super) struct Net {
    pub b: Builder,
    weights: Weights,
    /// From the keys that the network's code uses to those of its checkpoint.
    pub rename: fn(&str) -> String,
    /// The checkpoint's keys that were asked for, with their shapes. Some repeat.
    pub needed: Vec<(String, Vec<usize>)>,
}

impl Net {
    pub fn new(weights: Weights) -> Self {
        Self { b: Builder::new(&weights.store), weights, rename: str::to_owned, needed: Vec::new() }
    }

    fn need(&mut self, key: &str, shape: &[usize]) -> String {
        let key = (self.rename)(key);
        self.needed.push((key.clone(), shape.to_vec()));
        key
    }

    fn constant(
        &self,
        name: String,
        shape: &[usize],
        load: impl Fn(&Weights) -> Result<Vec<f32>> + Send + Sync + 'static,
    ) -> Term {
        let weights = self.weights.clone();
        Term::stored(shape, Dtype::F32, &name, move || Ok(Values::Real(load(&weights)?.into())))
    }

    fn tensor(&mut self, key: &str, shape: &[usize]) -> Term {
        let (key, sides) = (self.need(key, shape), shape.to_vec());
        self.constant(key.clone(), shape, move |weights| weights.read(&key, &sides))
    }

    pub fn conv(&mut self, key: &str, x: &Term, layer: Layer) -> Result<Term> {
        let Layer { outputs, kernel, stride, dilation, biased, transposed } = layer;
        let [first, second] = if transposed { [x.channels(), outputs] } else { [outputs, x.channels()] };
        let weight = self.tensor(&format!("{key}.weight"), &[first, second, kernel[0], kernel[1]]);
        let bias = match biased {
            true => self.tensor(&format!("{key}.bias"), &[outputs]),
            false => self.constant(format!("{outputs} zeros"), &[outputs], move |_| Ok(vec![0.0; outputs])),
        };
        let padding = kernel.map(|side| dilation * ((side - 1) / 2));
        let op = Conv { stride: [stride; 2], padding, dilation: [dilation; 2], transposed, ..Conv::PLAIN };
        self.b.apply(Op::Conv(op), &[x, &weight, &bias])
    }

    /// With the statistics of training, as a scale and a shift for each channel.
    pub fn batch_norm(&mut self, key: &str, x: &Term) -> Result<Term> {
        let channels = x.channels();
        let keys = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| self.need(&format!("{key}.{part}"), &[channels]));
        let [scale, shift] = [0, 1].map(|which| {
            let keys = keys.clone();
            self.constant(format!("{} as factor {which}", keys[0]), &[1, channels, 1, 1], move |weights| {
                let [weight, bias, mean, variance] =
                    keys.each_ref().map(|key| weights.read(key, &[channels]));
                let (weight, bias, mean, variance) = (weight?, bias?, mean?, variance?);
                let factors = (0..channels).map(|c| {
                    let scale = weight[c] / (variance[c] + NORM_EPSILON).sqrt();
                    [scale, bias[c] - mean[c] * scale][which]
                });
                weights.finite(&keys[3], factors.collect())
            })
        });
        self.b.map(Function::MultiplyAdd, &[x, &scale, &shift])
    }
}
