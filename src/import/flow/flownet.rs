//! The FlowNet2 family (Ilg et al. 2017), with the keys of NVIDIA's flownet2-pytorch.

use super::conventions::{Conventions, Library};
use super::frames::{padded, stretched};
use super::net::{LEAKY, MULTIPLE};
use super::net::{Layer, Net};
use super::pwcnet::PwcNet;
use crate::base::error::Result;
use crate::graph::builder::{Builder, ResizeMode, Term};
use crate::op::correlation::Correlation;
use crate::op::function::Function;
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
        frames: &[Term; 2],
        conventions: Conventions,
        rgb_max: f32,
    ) -> Result<Term> {
        let (b, library) = (&mut net.b, conventions.library);
        let mut centred = frames.clone();
        if library != Library::EarlyPtlflow {
            let mut means = [
                b.apply(Op::Moments(NORM_EPSILON), &[&frames[0]])?,
                b.apply(Op::Moments(NORM_EPSILON), &[&frames[1]])?,
            ];
            if library == Library::Original {
                let sum = b.map(Function::Add, &means.each_ref())?;
                means.fill(b.scale(&sum, 0.5)?);
            }
            let mut centre = |at: usize| b.map(Function::Subtract, &[&frames[at], &means[at]]);
            centred = [centre(0)?, centre(1)?];
        }
        let frames = &[b.scale(&centred[0], rgb_max.recip())?, b.scale(&centred[1], rgb_max.recip())?];
        let stacked = |net: &mut Net, frames: &[Term; 2]| self.stacked(net, frames, conventions);
        match library {
            Library::Ptlflow => stretched(net, frames, MULTIPLE, ResizeMode::Corners, stacked),
            _ => padded(net, frames, MULTIPLE, MULTIPLE, library, stacked),
        }
    }

    fn stacked(
        self,
        net: &mut Net,
        frames @ [first, second]: &[Term; 2],
        conventions: Conventions,
    ) -> Result<Term> {
        let (unit, is_original) = (conventions.flow_unit, conventions.library == Library::Original);
        // ptlflow enlarges bilinearly everywhere, and its warp is PWC-Net's.
        let last_mode = if is_original { ResizeMode::Nearest } else { ResizeMode::Edges };
        let residual = |b: &mut Builder, flow: &Term| {
            let warped =
                if is_original { b.warp(second, flow) } else { PwcNet::Nvlabs.warp(b, second, flow) }?;
            distance(b, first, &warped).map(|error| [warped, error])
        };
        let subnet = |prefix| Subnet { prefix, batch_norm: self.batch_norm };
        let pair = &net.b.join(&[first, second])?;
        let coarse = match self.stack {
            Stack::S => subnet("").simple(net, pair)?,
            Stack::Sd => subnet("").small_displacement(net, pair)?,
            Stack::C => subnet("").correlating(net, frames)?,
            _ => subnet("flownetc.").correlating(net, frames)?,
        };
        let factor = if self.stack == Stack::Sd && !is_original { unit.recip() } else { unit };
        let mut flow = enlarge(&mut net.b, &coarse, factor, ResizeMode::Edges)?;
        let refiners = [("flownets_1.", ResizeMode::Edges), ("flownets_2.", last_mode)];
        let count = match self.stack {
            Stack::C | Stack::S | Stack::Sd => 0,
            Stack::Cs => 1,
            Stack::Css | Stack::Full => 2,
        };
        for (prefix, mode) in refiners.into_iter().take(count) {
            let ([warped, error], scaled) = (residual(&mut net.b, &flow)?, net.b.scale(&flow, unit.recip())?);
            let input = net.b.join(&[pair, &warped, &scaled, &error])?;
            let coarse = subnet(prefix).simple(net, &input)?;
            flow = enlarge(&mut net.b, &coarse, unit, mode)?;
        }
        if self.stack != Stack::Full {
            return Ok(flow);
        }

        let coarse = subnet("flownets_d.").small_displacement(net, pair)?;
        let b = &mut net.b;
        // Here the original divides, where it multiplies for the same sub-network alone. ptlflow divides thrice.
        let small = enlarge(b, &coarse, if is_original { unit } else { unit.powi(3) }.recip(), last_mode)?;
        let lengths = [b.apply(Op::ChannelNorm, &[&small])?, b.apply(Op::ChannelNorm, &[&flow])?];
        let ([_, small_error], [_, error]) = (residual(b, &small)?, residual(b, &flow)?);
        let input = b.join(&[first, &small, &flow, &lengths[0], &lengths[1], &small_error, &error])?;
        subnet("flownetfusion.").fusion(net, &input)
    }
}

/// From a quarter of the size.
fn enlarge(b: &mut Builder, flow: &Term, factor: f32, mode: ResizeMode) -> Result<Term> {
    let scaled = b.scale(flow, factor)?;
    b.resize(&scaled, flow.size().map(|side| 4 * side), mode)
}

/// How far each pixel's colour is from that of the other frame, once that is warped back.
pub(super) fn distance(b: &mut Builder, first: &Term, warped: &Term) -> Result<Term> {
    let difference = b.map(Function::Subtract, &[first, warped])?;
    b.apply(Op::ChannelNorm, &[&difference])
}

/// One sub-network.
#[derive(Clone, Copy)]
struct Subnet {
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

impl Subnet {
    fn correlating(self, net: &mut Net, frames: &[Term; 2]) -> Result<Term> {
        let [quarter, first] = self.stem(net, &frames[0])?;
        let [_, second] = self.stem(net, &frames[1])?;
        let volume = net.b.apply(Op::Correlation(Correlation::new(20).stride2(2)), &[&first, &second])?;
        let parts =
            [self.conv(net, "conv_redir", &first, Layer::square(32, 1))?, net.b.activate(&volume, LEAKY)?];
        let joined = net.b.join(&parts.each_ref())?;
        let eighth = self.conv(net, "conv3_1", &joined, Layer::square(256, 3))?;
        self.hourglass(net, [quarter, eighth], Decoder { interposed: false, biased_upsampling: true })
    }

    fn simple(self, net: &mut Net, input: &Term) -> Result<Term> {
        let [quarter, x] = self.stem(net, input)?;
        let eighth = self.conv(net, "conv3_1", &x, Layer::square(256, 3))?;
        self.hourglass(net, [quarter, eighth], Decoder { interposed: false, biased_upsampling: false })
    }

    fn small_displacement(self, net: &mut Net, input: &Term) -> Result<Term> {
        let [_, _, quarter] = self.gentle_stem(net, input)?;
        let eighth = self.halve(net, 3, &quarter, [256, 256])?;
        self.hourglass(net, [quarter, eighth], Decoder { interposed: true, biased_upsampling: true })
    }

    fn fusion(self, net: &mut Net, input: &Term) -> Result<Term> {
        let skips = self.gentle_stem(net, input)?;
        self.decode(net, &skips, 0, Decoder { interposed: true, biased_upsampling: true })
    }

    /// Features at a quarter and an eighth of the size.
    fn stem(self, net: &mut Net, input: &Term) -> Result<[Term; 2]> {
        let half = self.conv(net, "conv1", input, Layer::square(64, 7).stride(2))?;
        let quarter = self.conv(net, "conv2", &half, Layer::square(128, 5).stride(2))?;
        let eighth = self.conv(net, "conv3", &quarter, Layer::square(256, 5).stride(2))?;
        Ok([quarter, eighth])
    }

    /// Features at the whole, a half and a quarter of the size.
    fn gentle_stem(self, net: &mut Net, input: &Term) -> Result<[Term; 3]> {
        let whole = self.conv(net, "conv0", input, Layer::square(64, 3))?;
        let half = self.halve(net, 1, &whole, [64, 128])?;
        let quarter = self.halve(net, 2, &half, [128, 128])?;
        Ok([whole, half, quarter])
    }

    fn halve(self, net: &mut Net, level: usize, x: &Term, outputs: [usize; 2]) -> Result<Term> {
        let x = self.conv(net, &format!("conv{level}"), x, Layer::square(outputs[0], 3).stride(2))?;
        self.conv(net, &format!("conv{level}_1"), &x, Layer::square(outputs[1], 3))
    }

    /// From the features of levels 2 and 3 down to level 6, and back up to flow at level 2.
    fn hourglass(self, net: &mut Net, features: [Term; 2], decoder: Decoder) -> Result<Term> {
        let mut skips = features.to_vec();
        for (level, outputs) in [(4, 512), (5, 512), (6, 1024)] {
            skips.push(self.halve(net, level, &skips[level - 3], [outputs; 2])?);
        }
        self.decode(net, &skips, 2, decoder)
    }

    /// `skips` are the encoder's features from level `finest` on.
    fn decode(self, net: &mut Net, skips: &[Term], finest: usize, decoder: Decoder) -> Result<Term> {
        let (prefix, coarsest) = (self.prefix, finest + skips.len() - 1);
        let predict = |net: &mut Net, level, x: &Term| {
            net.conv(&format!("{prefix}predict_flow{level}"), x, Layer::square(2, 3))
        };
        let mut x = skips[skips.len() - 1].clone();
        let mut flow = predict(net, coarsest, &x)?;
        for level in (finest..coarsest).rev() {
            let width = 16 << level;
            let features = net.conv(&format!("{prefix}deconv{level}.0"), &x, Layer::doubling(width))?;
            let features = net.b.activate(&features, LEAKY)?;
            let key = format!("{prefix}upsampled_flow{}_to_{level}", level + 1);
            let doubled = net.conv(&key, &flow, Layer::doubling(2).biased(decoder.biased_upsampling))?;
            x = net.b.join(&[&skips[level - finest], &features, &doubled])?;
            let head = match decoder.interposed {
                true => &self.normed(net, &format!("inter_conv{level}"), &x, Layer::square(width, 3))?,
                false => &x,
            };
            flow = predict(net, level, head)?;
        }
        Ok(flow)
    }

    fn conv(self, net: &mut Net, name: &str, x: &Term, layer: Layer) -> Result<Term> {
        let x = self.normed(net, name, x, layer.biased(!self.batch_norm))?;
        net.b.activate(&x, LEAKY)
    }

    fn normed(self, net: &mut Net, name: &str, x: &Term, layer: Layer) -> Result<Term> {
        let x = net.conv(&format!("{}{name}.0", self.prefix), x, layer)?;
        if self.batch_norm { net.batch_norm(&format!("{}{name}.1", self.prefix), &x) } else { Ok(x) }
    }
}
