//! SEA-RAFT (Wang et al. 2024), with the authors' keys. It shares RAFT's lookup, motion encoder and upsampling.

use super::conventions::Library;
use super::frames::padded;
use super::net::{Layer, Net, Part, RELU};
use super::raft::{self, LEVELS, Raft, STRIDE};
use crate::base::error::Result;
use crate::graph::builder::Term;
use crate::op::Op;
use crate::op::function::Function;
use crate::op::raft::Lookup;

/// The updates of S and M.
pub(super) const ITERATIONS: usize = 4;
/// L is M's weights with so many.
pub(super) const ITERATIONS_OF_L: usize = 12;

/// The channels of the state, of the context, and of the encoded motion.
const WIDTH: usize = 128;
/// Those of a ConvNeXt block's perceptron.
const HIDDEN: usize = 4 * WIDTH;
const LAYER_NORM_EPSILON: f32 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SeaRaft {
    /// Its encoders are the first three stages of ResNet-18.
    Small,
    /// Of ResNet-34.
    Medium,
}

impl SeaRaft {
    pub fn flow(self, net: &mut Net, frames: &[Term; 2], iterations: usize) -> Result<Term> {
        let frames = &raft::normalised(&mut net.b, frames)?;
        padded(net, frames, STRIDE, raft::LEAST_SIDE, Library::Original, |net, frames| {
            self.iterate(net, frames, iterations)
        })
    }

    fn iterate(self, net: &mut Net, frames: &[Term; 2], iterations: usize) -> Result<Term> {
        let (first, second) = (self.encode(net, "fnet", &frames[0])?, self.encode(net, "fnet", &frames[1])?);
        let pyramid = net.b.pyramid(&second, LEVELS)?;

        let pair = net.b.join(&frames.each_ref())?;
        let encoded = self.encode(net, "cnet", &pair)?;
        let start = net.conv("init_conv", &encoded, Layer::square(2 * WIDTH, 3))?;
        let (mut state, context) = (net.b.slice(&start, 0..WIDTH)?, net.b.slice(&start, WIDTH..2 * WIDTH)?);
        let mut flow = predict(net, &state)?;

        let lookup = Lookup { radius: Raft::LARGE.radius(), levels: LEVELS, relative: true };
        for _ in 0..iterations {
            let windows = net.b.apply(Op::Lookup(lookup), &[&first, &pyramid, &flow])?;
            let motion = Raft::LARGE.encode_motion(net, &windows, &flow)?;
            for block in 0..2 {
                let input = net.b.join(&[&state, &context, &motion, &flow])?;
                state = convnext(net, &format!("update_block.refine.{block}"), &input)?;
            }
            let step = predict(net, &state)?;
            flow = net.b.map(Function::Add, &[&flow, &step])?;
        }
        raft::upsample(net, "upsample_weight", &state, &flow)
    }

    fn encode(self, net: &mut Net, name: &str, input: &Term) -> Result<Term> {
        let x = normed(net, name, ["conv1", "bn1"], input, Layer::square(64, 7).stride(2))?;
        let mut x = net.b.activate(&x, RELU)?;
        let depths = if self == Self::Small { [2, 2, 2] } else { [3, 4, 6] };
        for (stage, depth) in (1..).zip(depths) {
            for index in 0..depth {
                let stride = if index == 0 { stage.min(2) } else { 1 };
                x = block(net, &format!("{name}.layer{stage}.{index}"), &x, 32 << stage, stride)?;
            }
        }
        net.conv(&format!("{name}.final_conv"), &x, Layer::square(2 * WIDTH, 1))
    }
}

/// Unlike ResNet's, it has a ReLU before the sum too.
fn block(net: &mut Net, name: &str, input: &Term, width: usize, stride: usize) -> Result<Term> {
    let skip = match stride {
        1 => input.clone(),
        _ => normed(
            net,
            name,
            ["downsample.0", "downsample.1"],
            input,
            Layer::square(width, 1).stride(stride),
        )?,
    };
    let mut x = input.clone();
    for (keys, stride) in [(["conv1", "bn1"], stride), (["conv2", "bn2"], 1)] {
        x = normed(net, name, keys, &x, Layer::square(width, 3).stride(stride))?;
        x = net.b.activate(&x, RELU)?;
    }
    let sum = net.b.map(Function::Add, &[&x, &skip])?;
    net.b.activate(&sum, RELU)
}

fn normed(net: &mut Net, name: &str, keys: [&str; 2], x: &Term, layer: Layer) -> Result<Term> {
    let x = net.conv(&format!("{name}.{}", keys[0]), x, layer)?;
    net.batch_norm(&format!("{name}.{}", keys[1]), &x)
}

/// A step of the flow. The head's other four outputs describe its uncertainty, and nothing reads them.
fn predict(net: &mut Net, state: &Term) -> Result<Term> {
    let x = net.conv("flow_head.0", state, Layer::square(2 * WIDTH, 3))?;
    let x = net.b.activate(&x, RELU)?;
    net.conv_part("flow_head.2", &x, Layer::square(6, 3), Part::of(0..2, 2 * WIDTH))
}

/// `final(input + gamma * pwconv2(hidden))`. The last three are linear, so their product is one layer, with a third of
/// `pwconv2`'s outputs.
fn convnext(net: &mut Net, name: &str, input: &Term) -> Result<Term> {
    let (channels, key) = (input.channels(), |part: &str| format!("{name}.{part}"));
    let x = net.conv(&key("dwconv"), input, Layer::square(channels, 7).depthwise())?;
    let x = net.b.tokens(&x)?;
    let x = net.layer_norm(&key("norm"), &x, LAYER_NORM_EPSILON)?;
    let hidden = net.linear(&key("pwconv1"), &x, HIDDEN, true)?;
    let hidden = net.b.activate(&hidden, Function::Gelu)?;

    let mut through_final = |part: &str, shape: &[usize], result: &[usize]| {
        let sources = [
            (key(part), shape.to_vec()),
            (key("gamma"), vec![channels]),
            (key("final.weight"), vec![WIDTH, channels, 1, 1]),
        ];
        net.derived("through the final layer", sources, result, |[values, gamma, last]| {
            product(&last, &gamma, &values)
        })
    };
    let weight = through_final("pwconv2.weight", &[channels, HIDDEN], &[1, HIDDEN, WIDTH]);
    let bias = through_final("pwconv2.bias", &[channels], &[WIDTH]);
    let change = net.b.linear(&hidden, &weight, &bias)?;
    let change = net.b.image(&change, input.size())?;
    let kept = net.conv(&key("final"), input, Layer::square(WIDTH, 1))?;
    net.b.map(Function::Add, &[&kept, &change])
}

/// `left @ diag(scales) @ right`, transposed.
fn product(left: &[f32], scales: &[f32], right: &[f32]) -> Vec<f32> {
    let (rows, columns) = (left.len() / scales.len(), right.len() / scales.len());
    let mut result = vec![0.0; rows * columns];
    for (row, factors) in left.chunks_exact(scales.len()).enumerate() {
        let mut sums = vec![0.0; columns];
        for ((&factor, &scale), values) in factors.iter().zip(scales).zip(right.chunks_exact(columns)) {
            let factor = f64::from(factor) * f64::from(scale);
            sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += factor * f64::from(value));
        }
        result[row..].iter_mut().step_by(rows).zip(sums).for_each(|(slot, sum)| *slot = sum as f32);
    }
    result
}
