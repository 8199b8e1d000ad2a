//! PWC-Net (Sun et al. 2018), with the keys of NVlabs' `PWCDCNet`. sniklaus's and mmflow's have other keys, and differ in
//! details.

use super::conventions::{Conventions, FLOW_UNIT, Library};
use super::frames::{padded, resize_flow, stretched};
use super::keys;
use super::net::{LEAKY, MULTIPLE};
use super::net::{Layer, Net};
use crate::base::error::Result;
use crate::graph::builder::{Builder, ResizeMode, Term};
use crate::op::Op;
use crate::op::correlation::Correlation;
use crate::op::deform::{Deform, DeformSample};
use crate::op::function::Function;

/// How far the correlations reach.
pub(super) const REACH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PwcNet {
    Nvlabs,
    Sniklaus,
    Mmflow,
}

impl PwcNet {
    pub fn flow(self, net: &mut Net, frames: &[Term; 2], conventions: Conventions) -> Result<Term> {
        let (Conventions { library, flow_unit, .. }, size) = (conventions, frames[0].size());
        match self {
            Self::Nvlabs => {}
            Self::Sniklaus => net.rename = keys::sniklaus_pwcnet,
            Self::Mmflow => net.rename = keys::mmflow_pwcnet,
        }
        let enlarged = |net: &mut Net, frames: &[Term; 2]| {
            let quarter = self.quarter_flow(net, frames)?;
            let scaled = net.b.scale(&quarter, flow_unit)?;
            net.b.resize(&scaled, frames[0].size(), ResizeMode::Corners)
        };
        match library {
            Library::Ptlflow => stretched(net, frames, MULTIPLE, ResizeMode::Corners, enlarged),
            Library::EarlyPtlflow => padded(net, frames, MULTIPLE, MULTIPLE, library, enlarged),
            Library::Original => {
                let large = size.map(|side| side.next_multiple_of(MULTIPLE));
                let mut stretch = |frame| net.b.resize(frame, large, ResizeMode::Edges);
                let frames = [stretch(&frames[0])?, stretch(&frames[1])?];
                let mut flow = self.quarter_flow(net, &frames)?;
                if self == Self::Mmflow {
                    flow = net.b.resize(&flow, large, ResizeMode::Edges)?;
                }
                resize_flow(
                    &mut net.b,
                    &flow,
                    size,
                    [0, 1].map(|axis| flow_unit * size[axis] as f32 / large[axis] as f32),
                )
            }
        }
    }

    /// At a quarter of the frames' size, in the network's own unit.
    fn quarter_flow(self, net: &mut Net, frames: &[Term; 2]) -> Result<Term> {
        let (first, second) = (pyramid(net, &frames[0])?, pyramid(net, &frames[1])?);
        let volume = self.correlate(&mut net.b, &first[6], &second[6])?;
        let (mut x, mut flow) = estimate(net, 6, volume)?;
        for level in (2..6).rev() {
            let coarse_flow = net.conv(&format!("deconv{}", level + 1), &flow, Layer::doubling(2))?;
            let coarse_features = net.conv(&format!("upfeat{}", level + 1), &x, Layer::doubling(2))?;
            let motion = net.b.scale(&coarse_flow, FLOW_UNIT / (1 << level) as f32)?;
            let warped = self.warp(&mut net.b, &second[level], &motion)?;
            let volume = self.correlate(&mut net.b, &first[level], &warped)?;
            let input = net.b.join(&[&volume, &first[level], &coarse_flow, &coarse_features])?;
            (x, flow) = estimate(net, level, input)?;
        }

        for (index, (outputs, dilation)) in
            (1..).zip([(128, 1), (128, 2), (128, 4), (96, 8), (64, 16), (32, 1)])
        {
            x = conv(net, &format!("dc_conv{index}"), &x, Layer::square(outputs, 3).dilation(dilation))?;
        }
        let correction = net.conv("dc_conv7", &x, Layer::square(2, 3))?;
        net.b.map(Function::Add, &[&flow, &correction])
    }

    fn correlate(self, b: &mut Builder, first: &Term, second: &Term) -> Result<Term> {
        let volume = b.apply(Op::Correlation(Correlation::new(REACH)), &[first, second])?;
        // mmflow adds the channels' products up, where the others average them.
        let volume = if self == Self::Mmflow { b.scale(&volume, first.channels() as f32)? } else { volume };
        b.activate(&volume, LEAKY)
    }

    /// The warp that the weights were trained with: exactly at pixel plus flow, and zero wherever that touches
    /// the outside. From PyTorch 1.3 on, the original's unchanged code samples up to half a pixel off.
    pub fn warp(self, b: &mut Builder, image: &Term, flow: &Term) -> Result<Term> {
        let sample = |masked| Op::DeformSample(DeformSample { taps: Deform::new(), kernel: [1, 1], masked });
        let (offset, ones) = (b.reverse(flow)?, image.planes_of(1, 1.0));
        let inside = b.apply(sample(false), &[&ones, &offset])?;
        let mask =
            b.activate(&inside, Function::AtLeast(if self == Self::Sniklaus { 0.999 } else { 0.9999 }))?;
        b.apply(sample(true), &[image, &offset, &mask])
    }
}

/// The frame as the network takes it, and then its features at levels 1 to 6.
fn pyramid(net: &mut Net, frame: &Term) -> Result<Vec<Term>> {
    let mut x = net.b.scale(frame, 1.0 / 255.0)?;
    let mut levels = vec![x.clone()];
    for (level, outputs) in (1..).zip([16, 32, 64, 96, 128, 196]) {
        let names = if level == 6 { ["aa", "a", "b"] } else { ["a", "aa", "b"] };
        for (name, stride) in names.into_iter().zip([2, 1, 1]) {
            x = conv(net, &format!("conv{level}{name}"), &x, Layer::square(outputs, 3).stride(stride))?;
        }
        levels.push(x.clone());
    }
    Ok(levels)
}

/// A densely connected block's features, and the flow from them.
fn estimate(net: &mut Net, level: usize, mut x: Term) -> Result<(Term, Term)> {
    for (index, outputs) in [128, 128, 96, 64, 32].into_iter().enumerate() {
        let new = conv(net, &format!("conv{level}_{index}"), &x, Layer::square(outputs, 3))?;
        x = net.b.join(&[&new, &x])?;
    }
    net.conv(&format!("predict_flow{level}"), &x, Layer::square(2, 3)).map(|flow| (x, flow))
}

fn conv(net: &mut Net, name: &str, x: &Term, layer: Layer) -> Result<Term> {
    let x = net.conv(&format!("{name}.0"), x, layer)?;
    net.b.activate(&x, LEAKY)
}
