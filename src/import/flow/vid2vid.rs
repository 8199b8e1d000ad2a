//! How NVIDIA's vid2vid calls FlowNet2, oddities included.

use super::conventions::Library;
use super::flownet::distance;
use super::net::MULTIPLE;
use super::{Estimator, Network, resize_flow};
use crate::base::error::{Error, Result};
use crate::graph::Graph;
use crate::graph::builder::ResizeMode;
use crate::op::function::Function;

/// It scales frames to -1..1 and does not divide them again, so the network sees twice the usual contrast.
pub(crate) const UNIT: f32 = 127.5;
/// A pixel is confident if its squared distance in that scale is below this.
pub(crate) const SQUARED_ERROR: f32 = 0.02;

impl Estimator {
    /// Its outputs are the flow and the confidence.
    pub fn vid2vid_graph(&self, size: [usize; 2]) -> Result<Graph> {
        let Network::FlowNet(flownet) = self.network else {
            return Err(Error::invalid(format!("vid2vid runs FlowNet2, but this is {}", self.name())));
        };
        let (mut net, mut frames) = self.start(size);
        if self.conventions.library == Library::EarlyPtlflow {
            frames = [net.b.reverse(&frames[0])?, net.b.reverse(&frames[1])?];
        }
        // Only the height decides whether it resizes. Widths that it would then fail on are padded.
        let resizes = !size[0].is_multiple_of(MULTIPLE);
        let inner = size.map(|side| if resizes { (side / MULTIPLE).max(1) * MULTIPLE } else { side });
        let mut resize = |frame| net.b.resize(frame, inner, ResizeMode::Edges);
        let frames = [resize(&frames[0])?, resize(&frames[1])?];
        let flow = flownet.flow(&mut net, &frames, self.conventions, UNIT)?;

        let mut b = net.b;
        let warped = b.warp(&frames[1], &flow)?;
        let error = distance(&mut b, &frames[0], &warped)?;
        let doubtful = b.activate(&error, Function::AtLeast(UNIT * SQUARED_ERROR.sqrt()))?;
        let confident = b.map(Function::Affine(-1.0, 1.0), &[&doubtful])?;
        // The heights' ratio scales the horizontal flow too.
        let flow = resize_flow(&mut b, &flow, size, [size[0] as f32 / inner[0] as f32; 2])?;
        let confident = b.resize(&confident, size, ResizeMode::Edges)?;
        b.finish(&[&flow, &confident])
    }
}
