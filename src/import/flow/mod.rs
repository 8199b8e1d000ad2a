//! Whole estimators as graphs. They name no backend.
//!
//! Each takes two `[1, 3, height, width]` RGB frames, from 0 to 255, and gives `[1, 2, height, width]` flow.

mod builtin;
mod conventions;
mod flownet;
mod frames;
mod keys;
mod metadata;
mod mmflow;
mod net;
mod neuflow;
pub(crate) mod onnx;
mod pwcnet;
mod raft;
mod recognise;
mod sea_raft;
pub(crate) mod vid2vid;
mod weights;

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::precision::Precision;
use crate::graph::Graph;
use crate::graph::builder::{Builder, Term};
use crate::io::Checkpoint;
use conventions::{Conventions, FLOW_UNIT, Library};
use flownet::{FlowNet, Stack};
use frames::{resize_flow, shrink};
use net::Net;
use pwcnet::PwcNet;
use raft::{Origin, Raft};
use recognise::Found;
pub use recognise::networks;
use sea_raft::SeaRaft;
use weights::Weights;
pub use weights::plausible_range;

/// Far more than RAFT needs to converge. Each iteration adds nodes to the graph.
const MAX_ITERATIONS: usize = 256;

/// An estimator with its weights.
#[derive(Clone)]
pub(crate) struct Estimator {
    network: Network,
    conventions: Conventions,
    weights: Weights,
    /// Of the weights in the file.
    checksum: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Network {
    Builtin,
    FlowNet(FlowNet),
    PwcNet(PwcNet),
    Raft(Raft),
    SeaRaft(SeaRaft),
    NeuFlow,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub iterations: Option<usize>,
    pub scale: f64,
    pub precision: Precision,
}

impl Estimator {
    pub fn builtin() -> Self {
        Self::without_file(Network::Builtin)
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::of(Checkpoint::all(path)?)
    }

    pub fn of(sets: Vec<Checkpoint>) -> Result<Self> {
        let Found { network, conventions, mut checkpoint, prefix, keys } = recognise::recognise(sets)?;
        let mut checksums = crc32fast::Hasher::new();
        for key in keys {
            crate::base::interrupt::check()?;
            checksums.update(&checkpoint.pin(&format!("{prefix}{key}"))?.to_le_bytes());
        }
        Ok(Self {
            network,
            conventions,
            weights: Weights::of(checkpoint, prefix),
            checksum: checksums.finalize(),
        })
    }

    /// The weights that the network reads.
    #[cfg(feature = "onnx")]
    pub fn parameters(&self) -> Result<usize> {
        Ok(self.network.tensors()?.iter().map(|(_, shape)| shape.iter().product::<usize>()).sum())
    }

    /// The network that [`Estimator::name`] calls `name`, with generated weights.
    pub fn generated(name: &str) -> Option<Self> {
        let mut large = Self::without_file(Network::SeaRaft(SeaRaft::Medium));
        large.conventions.iterations = Some(sea_raft::ITERATIONS_OF_L);
        Network::all().into_iter().map(Self::without_file).chain([large]).find(|known| known.name() == name)
    }

    fn without_file(network: Network) -> Self {
        Self { network, conventions: Conventions::ORIGINAL, weights: Weights::default(), checksum: 0 }
    }

    /// What tells it from a model that gives other flow, wherever the two files are. Results folders store it,
    /// so its form must stay.
    pub fn fingerprint(&self) -> String {
        let Conventions { library, flow_unit, coarse_iterations, swaps_channels, .. } = self.conventions;
        let library = match library {
            _ if self.is_builtin() => return self.name(),
            Library::Original => "",
            Library::Ptlflow => " of ptlflow",
            Library::EarlyPtlflow => " of ptlflow 0.2",
        };
        let unit = if flow_unit == FLOW_UNIT { String::new() } else { format!(" and div_flow {flow_unit}") };
        let coarse = if coarse_iterations == 1 {
            String::new()
        } else {
            format!(" and iters_s16 {coarse_iterations}")
        };
        let swapped = if swaps_channels { " and to_rgb" } else { "" };
        format!("{}{library} with weights {:08x}{unit}{coarse}{swapped}", self.name(), self.checksum)
    }

    /// The updates that it runs with these settings, if it has any.
    pub fn iterations(&self, settings: &Settings) -> Option<usize> {
        let usual = self.network.default_iterations()?;
        Some(settings.iterations.or(self.conventions.iterations).unwrap_or(usual))
    }

    /// The built-in estimator has no weights, and chooses among candidates by small differences.
    pub fn precision(&self, settings: &Settings) -> Precision {
        if self.is_builtin() { Precision::F32 } else { settings.precision }
    }

    pub fn is_builtin(&self) -> bool {
        self.network == Network::Builtin
    }

    pub fn name(&self) -> String {
        match (self.network, self.conventions.iterations) {
            (Network::SeaRaft(SeaRaft::Medium), Some(sea_raft::ITERATIONS_OF_L)) => "SEA-RAFT L".into(),
            _ => self.network.name(),
        }
    }

    /// The settings that change the work, to follow a size.
    pub fn describe(&self, settings: &Settings) -> String {
        let scale =
            if settings.scale < 1.0 { format!(" at scale {}", settings.scale) } else { String::new() };
        match self.iterations(settings) {
            Some(count) => format!("{scale}, {count} iteration{}", if count == 1 { "" } else { "s" }),
            None => scale,
        }
    }

    pub fn check(&self, settings: &Settings) -> Result<()> {
        if !(settings.scale > 0.0 && settings.scale <= 1.0) {
            return Err(Error::invalid(format!(
                "scale must be above 0 and at most 1, but is {}",
                settings.scale
            )));
        }
        if let (None, Some(stored)) = (settings.iterations, self.conventions.iterations)
            && stored > MAX_ITERATIONS
        {
            let name = if self.network == Network::NeuFlow { "iters_s8" } else { "iters" };
            let cause =
                format!("the checkpoint's setting `{name}` is {stored}, but the most is {MAX_ITERATIONS}");
            return Err(Error::invalid(cause).with_help("set the iterations (--iterations)"));
        }
        match (settings.iterations, self.network.default_iterations()) {
            (None, _) | (Some(1..=MAX_ITERATIONS), Some(_)) => Ok(()),
            (Some(count), Some(_)) => {
                Err(Error::invalid(format!("iterations must be from 1 to {MAX_ITERATIONS}, but is {count}")))
            }
            _ => Err(Error::invalid(format!(
                "only RAFT, SEA-RAFT and NeuFlow have iterations, and this is {}",
                self.name()
            ))
            .with_help("leave the iterations out, or give a checkpoint of one of those")),
        }
    }

    pub fn graph(&self, size: [usize; 2], settings: &Settings) -> Result<Graph> {
        self.graph_of(1, size, settings)
    }

    /// Its outputs are the forward and the backward flow. What the two have in common is computed once.
    pub fn both_graph(&self, size: [usize; 2], settings: &Settings) -> Result<Graph> {
        let mut graph = self.graph_of(2, size, settings)?;
        graph.merge_repeats();
        Ok(graph)
    }

    fn graph_of(&self, directions: usize, size: [usize; 2], settings: &Settings) -> Result<Graph> {
        self.check(settings)?;
        let (mut net, frames) = self.start(size);
        let small = size.map(|side| ((side as f64 * settings.scale).round() as usize).max(1));
        let frames = [shrink(&mut net.b, &frames[0], small)?, shrink(&mut net.b, &frames[1], small)?];
        let iterations = self.iterations(settings).unwrap_or(0);
        let mut flows = self.network.flows(&mut net, frames, self.conventions, iterations, directions)?;
        for flow in flows.iter_mut().filter(|_| small != size) {
            *flow = resize_flow(
                &mut net.b,
                flow,
                size,
                [0, 1].map(|axis| size[axis] as f32 / small[axis] as f32),
            )?;
        }
        let mut graph = net.b.finish(&flows.iter().collect::<Vec<_>>())?;
        graph.precision = self.precision(settings);
        graph.keeps_planes = !matches!(self.network, Network::SeaRaft(_) | Network::NeuFlow);
        Ok(graph)
    }

    fn start(&self, size: [usize; 2]) -> (Net, [Term; 2]) {
        let mut net = Net::new(self.weights.clone());
        let frames = net.b.frames(size);
        (net, frames)
    }
}

/// [`Estimator::builtin`] at full resolution.
pub(crate) fn builtin_graph(size: [usize; 2]) -> Result<Graph> {
    let mut b = Builder::default();
    let frames = b.frames(size);
    let flows = builtin::flows(&mut b, &frames, 1)?;
    b.finish(&[&flows[0]])
}

impl Network {
    fn name(self) -> String {
        match self {
            Self::Builtin => "the built-in estimator".into(),
            Self::PwcNet(PwcNet::Nvlabs) => "PWC-Net".into(),
            Self::PwcNet(PwcNet::Sniklaus) => "PWC-Net (sniklaus)".into(),
            Self::PwcNet(PwcNet::Mmflow) => "PWC-Net (mmflow)".into(),
            Self::SeaRaft(SeaRaft::Small) => "SEA-RAFT S".into(),
            Self::SeaRaft(SeaRaft::Medium) => "SEA-RAFT M".into(),
            Self::NeuFlow => "NeuFlow v2".into(),
            Self::FlowNet(FlowNet { stack, batch_norm }) => {
                let letters =
                    if stack == Stack::Full { String::new() } else { format!("{stack:?}").to_uppercase() };
                format!("FlowNet2{letters}{}", if batch_norm { " with batch norm" } else { "" })
            }
            Self::Raft(Raft { large, origin }) => {
                let origin = match origin {
                    Origin::Authors => "",
                    Origin::Torchvision => " (torchvision)",
                    Origin::Mmflow => " (mmflow)",
                };
                format!("RAFT {}{origin}", if large { "large" } else { "small" })
            }
        }
    }

    fn default_iterations(self) -> Option<usize> {
        match self {
            Self::Raft(raft) => Some(raft.default_iterations()),
            Self::SeaRaft(_) => Some(sea_raft::ITERATIONS),
            Self::NeuFlow => Some(neuflow::ITERATIONS),
            Self::Builtin | Self::FlowNet(_) | Self::PwcNet(_) => None,
        }
    }

    fn is_from_mmflow(self) -> bool {
        matches!(self, Self::PwcNet(PwcNet::Mmflow) | Self::Raft(Raft { origin: Origin::Mmflow, .. }))
    }

    /// NeuFlow's authors train and evaluate on RGB, although their demo passes OpenCV's BGR, as ptlflow does.
    fn takes_bgr(self, conventions: Conventions) -> bool {
        let usual = match conventions.library {
            Library::Original => matches!(self, Self::PwcNet(_)) || self.is_from_mmflow(),
            Library::Ptlflow => self == Self::NeuFlow,
            Library::EarlyPtlflow => true,
        };
        usual != conventions.swaps_channels
    }

    /// The forward flow and, with two `directions`, the backward one.
    fn flows(
        self,
        net: &mut Net,
        mut frames: [Term; 2],
        conventions: Conventions,
        iterations: usize,
        directions: usize,
    ) -> Result<Vec<Term>> {
        if self.takes_bgr(conventions) {
            frames = [net.b.reverse(&frames[0])?, net.b.reverse(&frames[1])?];
        }
        let mut flows = Vec::new();
        for _ in 0..directions {
            flows.push(match self {
                Self::Builtin => return builtin::flows(&mut net.b, &frames, directions),
                Self::FlowNet(flownet) => flownet.flow(net, &frames, conventions, 255.0),
                Self::PwcNet(pwcnet) => pwcnet.flow(net, &frames, conventions),
                Self::Raft(raft) => raft.flow(net, &frames, conventions.library, iterations),
                Self::SeaRaft(sea_raft) => sea_raft.flow(net, &frames, iterations),
                Self::NeuFlow => neuflow::flow(net, &frames, conventions, iterations),
            }?);
            frames.reverse();
        }
        Ok(flows)
    }
}
