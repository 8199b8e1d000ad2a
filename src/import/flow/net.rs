//! The layers that have weights. A network names each weight with the shape that it expects, so building
//! one without a checkpoint lists what its checkpoint must hold.

use std::ops::Range;

use super::weights::Weights;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::values::Values;
use crate::graph::builder::{Builder, Term};
use crate::op::conv::Conv;
use crate::op::function::Function;
use crate::op::fused::Fused;
use crate::op::{NORM_EPSILON, Op};

pub(super) const LEAKY: Function = Function::Leaky(0.1);
pub(super) const RELU: Function = Function::Leaky(0.0);

/// Six halvings.
pub(super) const MULTIPLE: usize = 64;

/// A convolution's shape. Padding keeps the size, or divides it by the stride.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    pub outputs: usize,
    kernel: [usize; 2],
    stride: usize,
    dilation: usize,
    groups: usize,
    biased: bool,
    transposed: bool,
}

impl Layer {
    pub fn square(outputs: usize, side: usize) -> Self {
        Self::oblong(outputs, [side; 2])
    }

    pub fn oblong(outputs: usize, kernel: [usize; 2]) -> Self {
        Self { outputs, kernel, stride: 1, dilation: 1, groups: 1, biased: true, transposed: false }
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

    pub fn depthwise(self) -> Self {
        Self { groups: self.outputs, ..self }
    }

    fn op(self) -> Op {
        let Self { kernel, stride, dilation, groups, transposed, .. } = self;
        let padding = kernel.map(|side| dilation * ((side + 1 - stride) / 2));
        Op::Conv(Conv {
            stride: [stride; 2],
            padding,
            dilation: [dilation; 2],
            groups,
            transposed,
            ..Conv::PLAIN
        })
    }
}

/// Some of a plain convolution's outputs, summed over some of its input channels.
pub(super) struct Part {
    pub outputs: Range<usize>,
    pub inputs: [Range<usize>; 2],
    pub all_inputs: usize,
}

impl Part {
    /// Over all inputs.
    pub fn of(outputs: Range<usize>, all_inputs: usize) -> Self {
        Self { outputs, inputs: [0..all_inputs, 0..0], all_inputs }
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

    /// What `make` computes from some tensors, each given by its key and shape. `how` tells it from all else that is made of
    /// the first.
    pub fn derived<const N: usize>(
        &mut self,
        how: &str,
        sources: [(String, Vec<usize>); N],
        shape: &[usize],
        make: impl Fn([Vec<f32>; N]) -> Vec<f32> + Send + Sync + 'static,
    ) -> Term {
        let sources = sources.map(|(key, shape)| (self.need(&key, &shape), shape));
        self.constant(format!("{} {how}", sources[0].0), shape, move |weights| {
            let mut values = [const { Vec::new() }; N];
            for (values, (key, shape)) in values.iter_mut().zip(&sources) {
                *values = weights.read(key, shape)?;
            }
            Ok(make(values))
        })
    }

    fn bias(&mut self, key: &str, outputs: usize, biased: bool) -> Term {
        match biased {
            true => self.tensor(&format!("{key}.bias"), &[outputs]),
            false => self.constant(format!("{outputs} zeros"), &[outputs], move |_| Ok(vec![0.0; outputs])),
        }
    }

    pub fn conv(&mut self, key: &str, x: &Term, layer: Layer) -> Result<Term> {
        let Layer { outputs, kernel, groups, biased, transposed, .. } = layer;
        let [first, second] = if transposed { [x.channels(), outputs] } else { [outputs, x.channels()] };
        let weight = self.tensor(&format!("{key}.weight"), &[first, second / groups, kernel[0], kernel[1]]);
        let bias = self.bias(key, outputs, biased);
        self.b.apply(layer.op(), &[x, &weight, &bias])
    }

    /// `x` has only the part's input channels.
    pub fn conv_part(&mut self, key: &str, x: &Term, layer: Layer, part: Part) -> Result<Term> {
        let (Part { outputs, inputs, all_inputs }, [height, width]) = (part, layer.kernel);
        let (how, count, taps) = (format!("at {outputs:?} and {inputs:?}"), outputs.len(), height * width);
        let whole = (format!("{key}.weight"), vec![layer.outputs, all_inputs, height, width]);
        let own = outputs.clone();
        let weight = self.derived(&how, [whole], &[count, x.channels(), height, width], move |[values]| {
            let filters = values.chunks_exact(all_inputs * taps).skip(own.start).take(count);
            let runs = filters
                .flat_map(|filter| inputs.each_ref().map(|run| &filter[run.start * taps..run.end * taps]));
            runs.collect::<Vec<_>>().concat()
        });
        let bias = if layer.biased {
            let whole = (format!("{key}.bias"), vec![layer.outputs]);
            self.derived(&how, [whole], &[count], move |[values]| values[outputs.clone()].to_vec())
        } else {
            self.bias(key, count, false)
        };
        self.b.apply(layer.op(), &[x, &weight, &bias])
    }

    pub fn linear(&mut self, key: &str, tokens: &Term, outputs: usize, biased: bool) -> Result<Term> {
        let inputs = tokens.shape[2];
        let stored = (format!("{key}.weight"), vec![outputs, inputs]);
        let weight = self.derived("transposed", [stored], &[1, inputs, outputs], move |[values]| {
            (0..values.len()).map(|at| values[at % outputs * inputs + at / outputs]).collect()
        });
        let bias = self.bias(key, outputs, biased);
        self.b.linear(tokens, &weight, &bias)
    }

    pub fn layer_norm(&mut self, key: &str, tokens: &Term, epsilon: f32) -> Result<Term> {
        let channels = tokens.shape[2];
        let [scale, shift] =
            ["weight", "bias"].map(|part| self.tensor(&format!("{key}.{part}"), &[channels]));
        self.b.apply(Op::Fused(Fused::LayerNorm(channels, epsilon)), &[tokens, &scale, &shift])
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
