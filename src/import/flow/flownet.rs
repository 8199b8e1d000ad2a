//! The FlowNet2 family (Ilg et al. 2017), with the keys of NVIDIA's flownet2-pytorch.

use super::conventions::{Conventions, Library};
use super::net::{LEAKY, MULTIPLE};
use super::net::{Layer, Net};
use super::{padded, pwcnet, stretched};
use crate::base::error::Result;
use crate::graph::{Graph, Value};
use crate::op::correlation::Correlation;
use crate::op::pointwise::Function;
use crate::op::resize::ResizeMode;
use crate::op::{NORM_EPSILON, Op};

/// Which sub-networks are stacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stack {
    C,
    S,
    Sd,
    Cs,
    Css,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FlowNet {
    pub stack: Stack,
    pub batch_norm: bool,
}

impl FlowNet {
    /// The frames are divided by `rgb_max`, after their mean is taken off.
    pub fn flow(
        self,
        net: &mut Net,
        frames: [Value; 2],
        conventions: Conventions,
        rgb_max: f32,
    ) -> Result<Value> {
        let (g, library) = (&mut net.g, conventions.library);
        let mut centred = frames;
        if library != Library::EarlyPtlflow {
            let mut means = [
                g.apply(Op::Moments(NORM_EPSILON), &[frames[0]])?,
                g.apply(Op::Moments(NORM_EPSILON), &[frames[1]])?,
            ];
            if library == Library::Original {
                let sum = g.pointwise(Function::Add, &means)?;
                means = [g.scale(sum, 0.5)?; 2];
            }
            let mut centre = |at: usize| g.pointwise(Function::Subtract, &[frames[at], means[at]]);
            centred = [centre(0)?, centre(1)?];
        }
        let frames = [g.scale(centred[0], rgb_max.recip())?, g.scale(centred[1], rgb_max.recip())?];
        let stacked = |net: &mut Net, frames| self.stacked(net, frames, conventions);
        match library {
            Library::Ptlflow => stretched(net, frames, MULTIPLE, stacked),
            _ => padded(net, frames, MULTIPLE, MULTIPLE, library, stacked),
        }
    }

    fn stacked(
        self,
        net: &mut Net,
        frames @ [first, second]: [Value; 2],
        conventions: Conventions,
    ) -> Result<Value> {
        let (unit, is_original) = (conventions.flow_unit, conventions.library == Library::Original);
        // ptlflow enlarges bilinearly everywhere, and its warp is PWC-Net's.
        let last_mode = if is_original { ResizeMode::Nearest } else { ResizeMode::Edges };
        let residual = |g: &mut Graph, flow| {
            let warped = if is_original { g.warp(second, flow) } else { pwcnet::warp(g, second, flow) }?;
            Result::Ok([warped, distance(g, first, warped)?])
        };
        let part = |prefix| Part { prefix, batch_norm: self.batch_norm };
        let pair = net.g.concat(&frames)?;
        let coarse = match self.stack {
            Stack::S => part("").simple(net, pair)?,
            Stack::Sd => part("").small_displacement(net, pair)?,
            Stack::C => part("").correlating(net, frames)?,
            _ => part("flownetc.").correlating(net, frames)?,
        };
        let factor = if self.stack == Stack::Sd && !is_original { unit.recip() } else { unit };
        let mut flow = enlarge(&mut net.g, coarse, factor, ResizeMode::Edges)?;
        let refiners = [("flownets_1.", ResizeMode::Edges), ("flownets_2.", last_mode)];
        let count = match self.stack {
            Stack::C | Stack::S | Stack::Sd => 0,
            Stack::Cs => 1,
            Stack::Css | Stack::Full => 2,
        };
        for (prefix, mode) in refiners.into_iter().take(count) {
            let ([warped, error], scaled) = (residual(&mut net.g, flow)?, net.g.scale(flow, unit.recip())?);
            let input = net.g.concat(&[pair, warped, scaled, error])?;
            let coarse = part(prefix).simple(net, input)?;
            flow = enlarge(&mut net.g, coarse, unit, mode)?;
        }
        if self.stack != Stack::Full {
            return Ok(flow);
        }

        let coarse = part("flownets_d.").small_displacement(net, pair)?;
        let g = &mut net.g;
        // Here the original divides, where it multiplies for the same sub-network alone. ptlflow divides thrice.
        let small = enlarge(g, coarse, if is_original { unit } else { unit.powi(3) }.recip(), last_mode)?;
        let lengths = [g.apply(Op::ChannelNorm, &[small])?, g.apply(Op::ChannelNorm, &[flow])?];
        let errors = [residual(g, small)?[1], residual(g, flow)?[1]];
        let input = g.concat(&[first, small, flow, lengths[0], lengths[1], errors[0], errors[1]])?;
        part("flownetfusion.").fusion(net, input)
    }
}

/// From a quarter of the size.
fn enlarge(g: &mut Graph, flow: Value, factor: f32, mode: ResizeMode) -> Result<Value> {
    let scaled = g.scale(flow, factor)?;
    g.resize(scaled, g.size(flow).map(|side| 4 * side), mode)
}

/// How far each pixel's colour is from that of the other frame, once that is warped back.
pub(super) fn distance(g: &mut Graph, first: Value, warped: Value) -> Result<Value> {
    let difference = g.pointwise(Function::Subtract, &[first, warped])?;
    g.apply(Op::ChannelNorm, &[difference])
}

/// One sub-network.
#[derive(Clone, Copy)]
struct Part {
    prefix: &'static str,
    batch_norm: bool,
}

/// How the decoders differ.
#[derive(Clone, Copy)]
struct Decoder {
    /// Whether flow is predicted through an `inter_conv`.
    interposed: bool,
    biased_upsampling: bool,
}

impl Part {
    fn correlating(self, net: &mut Net, frames: [Value; 2]) -> Result<Value> {
        let [quarter, first] = self.stem(net, frames[0])?;
        let [_, second] = self.stem(net, frames[1])?;
        let volume = net.g.apply(Op::Correlation(Correlation::new(20).stride2(2)), &[first, second])?;
        let parts =
            [self.conv(net, "conv_redir", first, Layer::square(32, 1))?, net.g.activate(volume, LEAKY)?];
        let joined = net.g.concat(&parts)?;
        let eighth = self.conv(net, "conv3_1", joined, Layer::square(256, 3))?;
        self.hourglass(net, [quarter, eighth], Decoder { interposed: false, biased_upsampling: true })
    }

    fn simple(self, net: &mut Net, input: Value) -> Result<Value> {
        let [quarter, x] = self.stem(net, input)?;
        let eighth = self.conv(net, "conv3_1", x, Layer::square(256, 3))?;
        self.hourglass(net, [quarter, eighth], Decoder { interposed: false, biased_upsampling: false })
    }

    fn small_displacement(self, net: &mut Net, input: Value) -> Result<Value> {
        let [_, _, quarter] = self.gentle_stem(net, input)?;
        let eighth = self.halve(net, 3, quarter, [256, 256])?;
        self.hourglass(net, [quarter, eighth], Decoder { interposed: true, biased_upsampling: true })
    }

    fn fusion(self, net: &mut Net, input: Value) -> Result<Value> {
        let skips = self.gentle_stem(net, input)?;
        self.decode(net, &skips, 0, Decoder { interposed: true, biased_upsampling: true })
    }

    /// Features at a quarter and an eighth of the size.
    fn stem(self, net: &mut Net, input: Value) -> Result<[Value; 2]> {
        let half = self.conv(net, "conv1", input, Layer::square(64, 7).stride(2))?;
        let quarter = self.conv(net, "conv2", half, Layer::square(128, 5).stride(2))?;
        Ok([quarter, self.conv(net, "conv3", quarter, Layer::square(256, 5).stride(2))?])
    }

    /// Features at the whole, a half and a quarter of the size.
    fn gentle_stem(self, net: &mut Net, input: Value) -> Result<[Value; 3]> {
        let whole = self.conv(net, "conv0", input, Layer::square(64, 3))?;
        let half = self.halve(net, 1, whole, [64, 128])?;
        Ok([whole, half, self.halve(net, 2, half, [128, 128])?])
    }

    fn halve(self, net: &mut Net, level: usize, x: Value, outputs: [usize; 2]) -> Result<Value> {
        let x = self.conv(net, &format!("conv{level}"), x, Layer::square(outputs[0], 3).stride(2))?;
        self.conv(net, &format!("conv{level}_1"), x, Layer::square(outputs[1], 3))
    }

    /// From the features of levels 2 and 3 down to level 6, and back up to flow at level 2.
    fn hourglass(self, net: &mut Net, features: [Value; 2], decoder: Decoder) -> Result<Value> {
        let mut skips = features.to_vec();
        for (level, outputs) in [(4, 512), (5, 512), (6, 1024)] {
            skips.push(self.halve(net, level, skips[level - 3], [outputs; 2])?);
        }
        self.decode(net, &skips, 2, decoder)
    }

    /// `skips` are the encoder's features from level `finest` on.
    fn decode(self, net: &mut Net, skips: &[Value], finest: usize, decoder: Decoder) -> Result<Value> {
        let (prefix, coarsest) = (self.prefix, finest + skips.len() - 1);
        let predict = |net: &mut Net, level, x| {
            net.conv(&format!("{prefix}predict_flow{level}"), x, Layer::square(2, 3))
        };
        let mut x = skips[skips.len() - 1];
        let mut flow = predict(net, coarsest, x)?;
        for level in (finest..coarsest).rev() {
            let width = 16 << level;
            let features = net.conv(&format!("{prefix}deconv{level}.0"), x, Layer::doubling(width))?;
            let features = net.g.activate(features, LEAKY)?;
            let key = format!("{prefix}upsampled_flow{}_to_{level}", level + 1);
            let doubled = net.conv(&key, flow, Layer::doubling(2).biased(decoder.biased_upsampling))?;
            x = net.g.concat(&[skips[level - finest], features, doubled])?;
            let head = match decoder.interposed {
                true => self.normed(net, &format!("inter_conv{level}"), x, Layer::square(width, 3))?,
                false => x,
            };
            flow = predict(net, level, head)?;
        }
        Ok(flow)
    }

    fn conv(self, net: &mut Net, name: &str, x: Value, layer: Layer) -> Result<Value> {
        let x = self.normed(net, name, x, layer.biased(!self.batch_norm))?;
        net.g.activate(x, LEAKY)
    }

    fn normed(self, net: &mut Net, name: &str, x: Value, layer: Layer) -> Result<Value> {
        let x = net.conv(&format!("{}{name}.0", self.prefix), x, layer)?;
        if self.batch_norm { net.batch_norm(&format!("{}{name}.1", self.prefix), x) } else { Ok(x) }
    }
}
