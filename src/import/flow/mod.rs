//! Whole estimators as graphs. They name no backend.
//!
//! Each takes two `[1, 3, height, width]` RGB frames, from 0 to 255, and gives `[1, 2, height, width]` flow.

mod builtin;
mod conventions;
mod flownet;
mod metadata;
mod net;
pub(crate) mod onnx;
mod pwcnet;
mod raft;
mod recognise;
pub(crate) mod vid2vid;
mod weights;

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::precision::Precision;
use crate::graph::Graph;
use crate::graph::builder::{Builder, ResizeMode, Term};
use crate::io::Checkpoint;
use conventions::{Conventions, FLOW_UNIT, Library};
use flownet::{FlowNet, Stack};
use net::Net;
use raft::Raft;
use recognise::Found;
pub use recognise::networks;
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
    PwcNet,
    Raft(Raft),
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
        let network = Network::all().into_iter().find(|network| network.name() == name)?;
        Some(Self::without_file(network))
    }

    fn without_file(network: Network) -> Self {
        Self { network, conventions: Conventions::ORIGINAL, weights: Weights::default(), checksum: 0 }
    }

    /// What tells it from a model that gives other flow, wherever the two files are. Results folders store it,
    /// so its form must stay.
    pub fn fingerprint(&self) -> String {
        let Conventions { library, flow_unit, .. } = self.conventions;
        let library = match library {
            _ if self.is_builtin() => return self.name(),
            Library::Original => "",
            Library::Ptlflow => " of ptlflow",
            Library::EarlyPtlflow => " of ptlflow 0.2",
        };
        let unit = if flow_unit == FLOW_UNIT { String::new() } else { format!(" and div_flow {flow_unit}") };
        format!("{}{library} with weights {:08x}{unit}", self.name(), self.checksum)
    }

    /// The updates that RAFT runs with these settings. Other models have none.
    pub fn iterations(&self, settings: &Settings) -> Option<usize> {
        let Network::Raft(raft) = self.network else { return None };
        Some(settings.iterations.or(self.conventions.iterations).unwrap_or(raft.default_iterations()))
    }

    /// The built-in estimator has no weights, and chooses among candidates by small differences.
    pub fn precision(&self, settings: &Settings) -> Precision {
        if self.is_builtin() { Precision::F32 } else { settings.precision }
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
            let cause =
                format!("the checkpoint's setting `iters` is {stored}, but the most is {MAX_ITERATIONS}");
            return Err(Error::invalid(cause).with_help("set the iterations (--iterations)"));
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
        let frames = [shrink(&mut net.b, &frames[0], small)?, shrink(&mut net.b, &frames[1], small)?];
        let mut flow =
            self.network.flow(&mut net, &frames, self.conventions, self.iterations(settings).unwrap_or(0))?;
        if small != size {
            flow = resize_flow(
                &mut net.b,
                &flow,
                size,
                [0, 1].map(|axis| size[axis] as f32 / small[axis] as f32),
            )?;
        }
        let mut graph = net.b.finish(&[&flow])?;
        graph.precision = self.precision(settings);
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
    let flow = builtin::flow(&mut b, &frames)?;
    b.finish(&[&flow])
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

    fn flow(
        self,
        net: &mut Net,
        frames: &[Term; 2],
        conventions: Conventions,
        iterations: usize,
    ) -> Result<Term> {
        let is_bgr = match conventions.library {
            Library::Original => self == Self::PwcNet,
            Library::Ptlflow => false,
            Library::EarlyPtlflow => true,
        };
        let frames = if is_bgr { &[net.b.reverse(&frames[0])?, net.b.reverse(&frames[1])?] } else { frames };
        match self {
            Self::Builtin => builtin::flow(&mut net.b, frames),
            Self::FlowNet(flownet) => flownet.flow(net, frames, conventions, 255.0),
            Self::PwcNet => pwcnet::flow(net, frames, conventions),
            Self::Raft(raft) => raft.flow(net, frames, conventions.library, iterations),
        }
    }
}

/// Bilinear resizing alone would skip pixels below half the size, so it stops at a multiple, and blocks
/// are averaged from there.
fn shrink(b: &mut Builder, frame: &Term, size: [usize; 2]) -> Result<Term> {
    let block = (0..2).map(|axis| frame.size()[axis] / size[axis]).min().unwrap_or(1);
    let multiple = b.resize(frame, size.map(|side| side * block), ResizeMode::Edges)?;
    b.mean_pool(&multiple, block)
}

/// Resizes flow, and multiplies its vertical and horizontal components by `factors`.
fn resize_flow(b: &mut Builder, flow: &Term, size: [usize; 2], factors: [f32; 2]) -> Result<Term> {
    let scaled = scale_flow(b, flow, factors)?;
    b.resize(&scaled, size, ResizeMode::Edges)
}

fn scale_flow(b: &mut Builder, flow: &Term, factors: [f32; 2]) -> Result<Term> {
    let (x, y) = (b.slice(flow, 0..1)?, b.slice(flow, 1..2)?);
    let (x, y) = (b.scale(&x, factors[1])?, b.scale(&y, factors[0])?);
    b.join(&[&x, &y])
}

/// Runs `network` on frames that are stretched until each side is a multiple of `multiple`, with the centres of
/// their corner pixels aligned, and shrinks its flow back to their size.
fn stretched(
    net: &mut Net,
    frames: &[Term; 2],
    multiple: usize,
    network: impl FnOnce(&mut Net, &[Term; 2]) -> Result<Term>,
) -> Result<Term> {
    let size = frames[0].size();
    let large = size.map(|side| side.next_multiple_of(multiple));
    let mut stretch = |frame| net.b.resize(frame, large, ResizeMode::Corners);
    let frames = [stretch(&frames[0])?, stretch(&frames[1])?];
    let flow = network(net, &frames)?;
    let flow = scale_flow(&mut net.b, &flow, [0, 1].map(|axis| size[axis] as f32 / large[axis] as f32))?;
    net.b.resize(&flow, size, ResizeMode::Corners)
}

/// Runs `network` on frames whose borders are replicated, evenly, until each side is a multiple of
/// `multiple` and at least `least`, and cuts its flow back to their size.
fn padded(
    net: &mut Net,
    frames: &[Term; 2],
    multiple: usize,
    least: usize,
    library: Library,
    network: impl FnOnce(&mut Net, &[Term; 2]) -> Result<Term>,
) -> Result<Term> {
    let size = frames[0].size();
    let large = size.map(|side| side.next_multiple_of(multiple).max(least));
    let mut margin = [0, 1].map(|axis| (large[axis] - size[axis]) as isize / 2);
    if library == Library::EarlyPtlflow {
        // It adds rows only at the bottom.
        margin[0] = 0;
    }
    let mut pad = |frame| net.b.resize(frame, large, ResizeMode::Window(margin.map(|margin| -margin)));
    let frames = [pad(&frames[0])?, pad(&frames[1])?];
    let flow = network(net, &frames)?;
    net.b.resize(&flow, size, ResizeMode::Window(margin))
}
