//! RAFT (Teed and Deng 2020), with the authors' keys. torchvision's and mmflow's are the same network under other keys.

use super::conventions::Library;
use super::frames::padded;
use super::net::{Layer, Net, RELU};
use super::{keys, mmflow};
use crate::base::error::Result;
use crate::graph::builder::{Builder, ResizeMode, Term};
use crate::op::Op;
use crate::op::function::Function;
use crate::op::raft::Lookup;

/// The encoders shrink the frames by this.
pub(super) const STRIDE: usize = 8;
pub(super) const LEVELS: usize = 4;
/// The pyramid's last level needs a pixel.
pub(super) const LEAST_SIDE: usize = STRIDE << (LEVELS - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Raft {
    pub large: bool,
    pub origin: Origin,
}

/// Whose keys it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Authors,
    Torchvision,
    Mmflow,
}

#[derive(Clone, Copy)]
enum Norm {
    None,
    Instance,
    Batch,
}

impl Raft {
    pub const LARGE: Self = Self { large: true, origin: Origin::Authors };

    /// What the authors' demo runs, and the others' default.
    pub fn default_iterations(self) -> usize {
        match self.origin {
            Origin::Authors => 20,
            Origin::Torchvision => 12,
            Origin::Mmflow => mmflow::ITERATIONS,
        }
    }

    /// How far a lookup reaches, in pixels of each level.
    pub fn radius(self) -> usize {
        self.by_size(3, 4)
    }

    pub fn flow(
        self,
        net: &mut Net,
        frames: &[Term; 2],
        library: Library,
        iterations: usize,
    ) -> Result<Term> {
        match self.origin {
            Origin::Authors => {}
            Origin::Torchvision => net.rename = keys::torchvision_raft,
            Origin::Mmflow => net.rename = keys::mmflow_raft,
        }
        let frames = &normalised(&mut net.b, frames)?;
        padded(net, frames, STRIDE, LEAST_SIDE, library, |net, frames| self.iterate(net, frames, iterations))
    }

    fn by_size<T>(self, small: T, large: T) -> T {
        if self.large { large } else { small }
    }

    fn iterate(self, net: &mut Net, frames: &[Term; 2], iterations: usize) -> Result<Term> {
        let mut features = |frame| self.encode(net, "fnet", frame, Norm::Instance, self.by_size(128, 256));
        let (first, second) = (features(&frames[0])?, features(&frames[1])?);
        let pyramid = net.b.pyramid(&second, LEVELS)?;

        let (hidden, all) = self.by_size((96, 160), (128, 256));
        let encoded = self.encode(net, "cnet", &frames[0], self.by_size(Norm::None, Norm::Batch), all)?;
        let b = &mut net.b;
        let (state, context) = (b.slice(&encoded, 0..hidden)?, b.slice(&encoded, hidden..all)?);
        let (mut state, context) = (b.activate(&state, Function::Tanh)?, b.activate(&context, RELU)?);
        let mut flow = state.planes_of(2, 0.0);

        let lookup = Lookup { radius: self.radius(), levels: LEVELS, relative: true };
        for _ in 0..iterations {
            let windows = net.b.apply(Op::Lookup(lookup), &[&first, &pyramid, &flow])?;
            let motion = self.encode_motion(net, &windows, &flow)?;
            let input = net.b.join(&[&context, &motion, &flow])?;
            for (suffix, kernel) in self.by_size(vec![("", [3, 3])], vec![("1", [1, 5]), ("2", [5, 1])]) {
                state = gru(net, suffix, kernel, &state, &input)?;
            }
            let x = rectified(net, "flow_head.conv1", &state, Layer::square(self.by_size(128, 256), 3))?;
            let step = net.conv("update_block.flow_head.conv2", &x, Layer::square(2, 3))?;
            flow = net.b.map(Function::Add, &[&flow, &step])?;
        }

        if !self.large {
            return net.b.resize_times(&flow, frames[0].size(), ResizeMode::Corners, STRIDE as f64);
        }
        upsample(net, "update_block.mask", &state, &flow)
    }

    fn encode(self, net: &mut Net, name: &str, frame: &Term, norm: Norm, outputs: usize) -> Result<Term> {
        let widths = self.by_size([32, 64, 96], [64, 96, 128]);
        let x = normed(net, name, ["conv1", "norm1"], frame, Layer::square(widths[0], 7).stride(2), norm)?;
        let mut x = net.b.activate(&x, RELU)?;
        for (layer, width) in (1..).zip(widths) {
            for (block, stride) in [(0, layer.min(2)), (1, 1)] {
                x = self.block(net, &format!("{name}.layer{layer}.{block}"), &x, [width, stride], norm)?;
            }
        }
        net.conv(&format!("{name}.conv2"), &x, Layer::square(outputs, 1))
    }

    fn block(
        self,
        net: &mut Net,
        name: &str,
        input: &Term,
        [width, stride]: [usize; 2],
        norm: Norm,
    ) -> Result<Term> {
        let mut skip = input.clone();
        if stride > 1 {
            skip = normed(
                net,
                name,
                ["downsample.0", "downsample.1"],
                input,
                Layer::square(width, 1).stride(stride),
                norm,
            )?;
        }
        let layers = self.by_size(
            vec![
                Layer::square(width / 4, 1),
                Layer::square(width / 4, 3).stride(stride),
                Layer::square(width, 1),
            ],
            vec![Layer::square(width, 3).stride(stride), Layer::square(width, 3)],
        );
        let mut x = input.clone();
        for (index, layer) in (1..).zip(layers) {
            x = normed(net, name, [&format!("conv{index}"), &format!("norm{index}")], &x, layer, norm)?;
            x = net.b.activate(&x, RELU)?;
        }
        let sum = net.b.map(Function::Add, &[&x, &skip])?;
        net.b.activate(&sum, RELU)
    }

    pub fn encode_motion(self, net: &mut Net, windows: &Term, flow: &Term) -> Result<Term> {
        let mut matches = rectified(net, "encoder.convc1", windows, Layer::square(self.by_size(96, 256), 1))?;
        if self.large {
            matches = rectified(net, "encoder.convc2", &matches, Layer::square(192, 3))?;
        }
        let motion = rectified(net, "encoder.convf1", flow, Layer::square(self.by_size(64, 128), 7))?;
        let motion = rectified(net, "encoder.convf2", &motion, Layer::square(self.by_size(32, 64), 3))?;
        let joined = net.b.join(&[&matches, &motion])?;
        rectified(net, "encoder.conv", &joined, Layer::square(self.by_size(80, 126), 3))
    }
}

/// From -1 to 1.
pub(super) fn normalised(b: &mut Builder, frames: &[Term; 2]) -> Result<[Term; 2]> {
    let mut normalise = |frame| b.map(Function::Affine(2.0 / 255.0, -1.0), &[frame]);
    Ok([normalise(&frames[0])?, normalise(&frames[1])?])
}

/// Blends each new pixel's flow from nine old ones, with weights from the layers `name`.
pub(super) fn upsample(net: &mut Net, name: &str, state: &Term, flow: &Term) -> Result<Term> {
    let x = net.conv(&format!("{name}.0"), state, Layer::square(256, 3))?;
    let x = net.b.activate(&x, RELU)?;
    let logits = net.conv(&format!("{name}.2"), &x, Layer::square(9 * STRIDE * STRIDE, 1))?;
    // With a factor for each channel, it is folded into the weights.
    let logits =
        net.b.map(Function::Multiply, &[&logits, &Term::filled(&[1, logits.channels(), 1, 1], 0.25)])?;
    net.b.apply(Op::ConvexUpsample(STRIDE), &[flow, &logits])
}

fn normed(net: &mut Net, name: &str, keys: [&str; 2], x: &Term, layer: Layer, norm: Norm) -> Result<Term> {
    let x = net.conv(&format!("{name}.{}", keys[0]), x, layer)?;
    match norm {
        Norm::None => Ok(x),
        Norm::Instance => net.b.instance_norm(&x),
        Norm::Batch => net.batch_norm(&format!("{name}.{}", keys[1]), &x),
    }
}

/// A convolution of the update block, and ReLU.
fn rectified(net: &mut Net, name: &str, x: &Term, layer: Layer) -> Result<Term> {
    let x = net.conv(&format!("update_block.{name}"), x, layer)?;
    net.b.activate(&x, RELU)
}

/// `graph::recurrent` rewrites this into two convolutions.
fn gru(net: &mut Net, suffix: &str, kernel: [usize; 2], state: &Term, input: &Term) -> Result<Term> {
    let layer = Layer::oblong(state.channels(), kernel);
    let gate = |net: &mut Net, name: &str, x: &Term, activation| {
        let x = net.conv(&format!("update_block.gru.conv{name}{suffix}"), x, layer)?;
        net.b.activate(&x, activation)
    };
    let joined = net.b.join(&[state, input])?;
    let (update, reset) =
        (gate(net, "z", &joined, Function::Sigmoid)?, gate(net, "r", &joined, Function::Sigmoid)?);
    let kept = net.b.map(Function::Multiply, &[state, &reset])?;
    let joined = net.b.join(&[&kept, input])?;
    let proposal = gate(net, "q", &joined, Function::Tanh)?;
    let b = &mut net.b;
    let rest = b.map(Function::Affine(-1.0, 1.0), &[&update])?;
    let (old, new) =
        (b.map(Function::Multiply, &[&rest, state])?, b.map(Function::Multiply, &[&update, &proposal])?);
    b.map(Function::Add, &[&old, &new])
}
