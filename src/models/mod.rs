//! Whole estimators as graphs. They name no backend.
//!
//! Each takes two `[1, 3, height, width]` RGB frames, from 0 to 255, and gives `[1, 2, height, width]` flow.

mod builtin;
mod flownet;
mod net;
mod pwcnet;
mod raft;
mod recognise;
pub(crate) mod vid2vid;
mod weights;

use crate::error::{Error, Result};
use crate::graph::{Graph, Value};
use crate::io::Checkpoint;
use crate::op::Op;
use crate::op::resize::ResizeMode;
use flownet::{FlowNet, Stack};
use net::Net;
use raft::Raft;
pub use recognise::networks;
use weights::Weights;
pub use weights::plausible_range;

/// Far more than RAFT needs to converge. Each iteration adds nodes to the graph.
const MAX_ITERATIONS: usize = 256;

/// An estimator with its weights.
#[derive(Clone)]
pub(crate) struct Model {
    network: Network,
    weights: Weights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Network {
    Builtin,
    FlowNet(FlowNet),
    PwcNet,
    Raft(Raft),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub iterations: Option<usize>,
    pub scale: f64,
}

impl Model {
    pub fn builtin() -> Self {
        Self { network: Network::Builtin, weights: Weights::default() }
    }

    pub fn of(checkpoint: Checkpoint) -> Result<Self> {
        let (network, prefix) = recognise::recognise(&checkpoint)?;
        Ok(Self { network, weights: Weights::of(checkpoint, prefix) })
    }

    /// The network that [`Model::name`] calls `name`, with generated weights.
    pub fn generated(name: &str) -> Option<Self> {
        let network = Network::all().into_iter().find(|network| network.name() == name)?;
        Some(Self { network, weights: Weights::default() })
    }

    pub fn is_builtin(&self) -> bool {
        self.network == Network::Builtin
    }

    pub fn name(&self) -> String {
        self.network.name()
    }

    /// The settings that change the work, to follow a size.
    pub fn describe(&self, settings: &Settings) -> String {
        let scale =
            if settings.scale < 1.0 { format!(" at scale {}", settings.scale) } else { String::new() };
        match self.network {
            Network::Raft(raft) => {
                let count = settings.iterations.unwrap_or(raft.default_iterations());
                format!("{scale}, {count} iteration{}", if count == 1 { "" } else { "s" })
            }
            _ => scale,
        }
    }

    pub fn check(&self, settings: &Settings) -> Result<()> {
        if !(settings.scale > 0.0 && settings.scale <= 1.0) {
            return Err(Error::invalid(format!(
                "scale must be above 0 and at most 1, but is {}",
                settings.scale
            )));
        }
        match (settings.iterations, self.network) {
            (None, _) | (Some(1..=MAX_ITERATIONS), Network::Raft(_)) => Ok(()),
            (Some(count), Network::Raft(_)) => {
                Err(Error::invalid(format!("iterations must be from 1 to {MAX_ITERATIONS}, but is {count}")))
            }
            _ => Err(Error::invalid(format!("only RAFT has iterations, and this is {}", self.name()))
                .with_help("leave the iterations out, or give a RAFT checkpoint")),
        }
    }

    pub fn graph(&self, size: [usize; 2], settings: &Settings) -> Result<Graph> {
        self.check(settings)?;
        let (mut net, frames) = self.start(size);
        let small = size.map(|side| ((side as f64 * settings.scale).round() as usize).max(1));
        let frames = [shrink(&mut net.g, frames[0], small)?, shrink(&mut net.g, frames[1], small)?];
        let mut flow = self.network.flow(&mut net, frames, settings)?;
        if small != size {
            flow = resize_flow(
                &mut net.g,
                flow,
                size,
                [0, 1].map(|axis| size[axis] as f32 / small[axis] as f32),
            )?;
        }
        net.g.outputs = vec![flow];
        Ok(net.g)
    }

    fn start(&self, [height, width]: [usize; 2]) -> (Net, [Value; 2]) {
        let mut net = Net::new(self.weights.clone());
        let frames = [(); 2].map(|()| net.g.input(&[1, 3, height, width]));
        (net, frames)
    }
}

impl Network {
    fn name(self) -> String {
        match self {
            Self::Builtin => "the built-in estimator".into(),
            Self::PwcNet => "PWC-Net".into(),
            Self::FlowNet(FlowNet { stack, batch_norm }) => {
                let letters =
                    if stack == Stack::Full { String::new() } else { format!("{stack:?}").to_uppercase() };
                format!("FlowNet2{letters}{}", if batch_norm { " with batch norm" } else { "" })
            }
            Self::Raft(Raft { large, torchvision }) => {
                format!(
                    "RAFT {}{}",
                    if large { "large" } else { "small" },
                    if torchvision { " (torchvision)" } else { "" }
                )
            }
        }
    }

    fn flow(self, net: &mut Net, frames: [Value; 2], settings: &Settings) -> Result<Value> {
        match self {
            Self::Builtin => builtin::flow(&mut net.g, frames),
            Self::FlowNet(flownet) => flownet.flow(net, frames, 255.0),
            Self::PwcNet => pwcnet::flow(net, frames),
            Self::Raft(raft) => {
                raft.flow(net, frames, settings.iterations.unwrap_or(raft.default_iterations()))
            }
        }
    }
}

/// Bilinear resizing alone would skip pixels below half the size, so it stops at a multiple, and blocks
/// are averaged from there.
fn shrink(g: &mut Graph, frame: Value, size: [usize; 2]) -> Result<Value> {
    let block = (0..2).map(|axis| g.size(frame)[axis] / size[axis]).min().unwrap_or(1);
    let multiple = g.resize(frame, size.map(|side| side * block), ResizeMode::Edges)?;
    if block > 1 { g.apply(Op::MeanPool(block), &[multiple]) } else { Ok(multiple) }
}

/// Resizes flow, and multiplies its vertical and horizontal components by `factors`.
fn resize_flow(g: &mut Graph, flow: Value, size: [usize; 2], factors: [f32; 2]) -> Result<Value> {
    let (x, y) = (g.slice(flow, 0..1)?, g.slice(flow, 1..2)?);
    let components = [g.scale(x, factors[1])?, g.scale(y, factors[0])?];
    let scaled = g.concat(&components)?;
    g.resize(scaled, size, ResizeMode::Edges)
}

/// Runs `network` on frames whose borders are replicated, evenly, until each side is a multiple of
/// `multiple` and at least `least`, and cuts its flow back to their size.
fn padded(
    net: &mut Net,
    frames: [Value; 2],
    multiple: usize,
    least: usize,
    network: impl FnOnce(&mut Net, [Value; 2]) -> Result<Value>,
) -> Result<Value> {
    let size = net.g.size(frames[0]);
    let large = size.map(|side| side.next_multiple_of(multiple).max(least));
    let margin = [0, 1].map(|axis| (large[axis] - size[axis]) as isize / 2);
    let mut pad = |frame| net.g.resize(frame, large, ResizeMode::Window(margin.map(|margin| -margin)));
    let frames = [pad(frames[0])?, pad(frames[1])?];
    let flow = network(net, frames)?;
    net.g.resize(flow, size, ResizeMode::Window(margin))
}
