//! Optical flow between two frames.

use std::fmt;
use std::sync::Arc;

use super::FlowModel;
use crate::api::device::Device;
use crate::backend::info::DeviceInfo;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::precision::Precision;
use crate::graph::Graph;
use crate::import::flow::{Settings, builtin_graph};
use crate::media::{FlowField, Frame, Pair, Size};
use crate::runtime::Job;
use crate::runtime::profile::Profile;
use crate::runtime::verify::{Measure, Verification};
use crate::runtime::workload::Workload;

/// How a [`FlowEstimator`] runs its model.
#[derive(Clone, Debug)]
pub struct FlowOptions {
    pub(crate) settings: Settings,
    both: bool,
    tune: bool,
    pairs: usize,
}

impl FlowOptions {
    /// Full resolution, `f32`, and the model's own number of iterations.
    pub fn new() -> Self {
        Self {
            settings: Settings { iterations: None, scale: 1.0, precision: Precision::F32 },
            both: false,
            tune: false,
            pairs: 1,
        }
    }

    /// The updates of RAFT, SEA-RAFT or NeuFlow, from 1 to 256; other models have none. The default is that of the
    /// checkpoint's origin, which `docs/models.md` lists.
    #[must_use]
    pub fn iterations(self, iterations: usize) -> Self {
        Self { settings: Settings { iterations: Some(iterations), ..self.settings }, ..self }
    }

    /// Computes on frames shrunk by this factor, above 0 and at most 1. The flow still has the frames' own
    /// size, and is in their pixels. Time and memory fall with the factor's square.
    #[must_use]
    pub fn scale(self, scale: f64) -> Self {
        Self { settings: Settings { scale, ..self.settings }, ..self }
    }

    /// How a network is stored on a GPU. The built-in estimator always computes in `f32`.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { settings: Settings { precision, ..self.settings }, ..self }
    }

    /// Makes each run compute the two directions, from features that are computed once. Choose it for an estimator that serves
    /// [`estimate_both`](FlowEstimator::estimate_both). An ONNX model runs twice either way.
    #[must_use]
    pub fn both(self, both: bool) -> Self {
        Self { both, ..self }
    }

    fn graph(&self, model: &FlowModel, size: [usize; 2]) -> Result<Graph> {
        match model.0.known().filter(|_| self.both) {
            Some(estimator) => estimator.both_graph(size, &self.settings),
            None => model.0.graph(size, &self.settings),
        }
    }

    pub(crate) fn warn_of_precision(&self, model: &FlowModel) {
        let used = model.0.precision(&self.settings);
        if used != self.settings.precision {
            log::warn!("{} always computes in {used}", model.name());
        }
    }

    /// Says how many pairs the estimator is for. Under [`Backend::Auto`](crate::Backend::Auto), a long job then spends up to 5% of
    /// its time on tuning when the estimator is made, and leaves the result in the [cache](crate::DeviceOptions::cache_dir).
    #[must_use]
    pub fn pairs(self, pairs: usize) -> Self {
        Self { pairs, ..self }
    }

    /// Tunes the model for the frames' size when the estimator is made, unless the device's
    /// [cache](crate::DeviceOptions::cache_dir) already has that. It times each layer's kernel variants, and under
    /// [`Backend::Auto`](crate::Backend::Auto) both the GPU and the CPU, which takes as long as some dozens of pairs.
    /// What the cache has is used with or without this option.
    #[must_use]
    pub fn tune(self, tune: bool) -> Self {
        Self { tune, ..self }
    }
}

impl Default for FlowOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Computes optical flow between frames of one size, wholly on one device.
///
/// Making one compiles its kernels and plans its memory, so keep it for as long as the size stays the same.
/// Any number of threads may use it at once.
///
/// ```
/// use anywarp::{Device, FlowEstimator, Frame};
///
/// let first = Frame::open("examples/sample/frame1.png")?;
/// let second = Frame::open("examples/sample/frame2.png")?;
/// let estimator = FlowEstimator::builtin(&Device::auto()?, first.width(), first.height())?;
/// let flow = estimator.estimate(&first, &second)?;
/// assert_eq!((flow.width(), flow.height()), (first.width(), first.height()));
/// # Ok::<(), anywarp::Error>(())
/// ```
pub struct FlowEstimator {
    device: Device,
    pub(crate) job: Arc<Job>,
    pub(crate) size: Size,
}

impl FlowEstimator {
    /// Prepares `model` for frames of this size, which may be any.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a size that no [`Frame`] has, or options that the model
    /// does not take. Those of [`FlowModel::open`] if the weights turn out damaged, and those of [`Device`].
    pub fn new(
        device: &Device,
        model: &FlowModel,
        width: usize,
        height: usize,
        options: &FlowOptions,
    ) -> Result<Self> {
        let estimator = Self::of(device, width, height, |size| {
            let graph = options.graph(model, size)?;
            options.warn_of_precision(model);
            let workload = || Workload::flow(model, [width, height], options);
            if options.tune {
                device.tune(&graph, workload)
            } else {
                device.tune_briefly(&graph, options.pairs, workload)
            }?;
            Ok(graph)
        });
        estimator.map_err(with_advice)
    }

    /// Short for [`new`](Self::new) with [`FlowModel::builtin`] and the default options.
    ///
    /// # Errors
    ///
    /// Those of [`new`](Self::new).
    pub fn builtin(device: &Device, width: usize, height: usize) -> Result<Self> {
        // Not through `new`, so that an app which needs no more does not link the networks and tuning.
        Self::of(device, width, height, builtin_graph).map_err(with_advice)
    }

    /// `graph` gets the height and width. Its first output is the flow.
    pub(super) fn of(
        device: &Device,
        width: usize,
        height: usize,
        graph: impl FnOnce([usize; 2]) -> Result<Graph>,
    ) -> Result<Self> {
        let size = Size::new(width, height)?;
        let graph = graph([height, width])?;
        // Each flow is copied once, to interleave it.
        let flows =
            graph.outputs.iter().take(results(&graph)).filter(|&&output| graph.words(output) > size.pixels());
        let copies = 8 * (flows.count() * size.pixels()) as u64;
        let job = device.prepare_beside(graph, copies).map_err(|error| match error.kind() {
            ErrorKind::Io | ErrorKind::Format => error,
            _ => error.within(format_args!("flow at {size}")),
        })?;
        Ok(Self { device: device.clone(), job: Arc::new(job), size })
    }

    /// The device that it computes on. Under `auto`, that changes if the device fails.
    pub fn device(&self) -> DeviceInfo {
        self.job.device()
    }

    /// What it computes in, which is `f32` on a device that has no `f16`.
    pub fn precision(&self) -> Precision {
        self.job.precision()
    }

    /// Where each pixel of `first` has moved to in `second`.
    ///
    /// If `first` was the last call's `second`, as in a video, a network that encodes each frame by itself reuses its features.
    /// The result is the same.
    ///
    /// Frames of floats or of more than 8 bits may have any gain and offset that they share, and a few highlights.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a frame is not of the estimator's size or the two are in
    /// different units, or if a value overflows [`Precision::F16`], and otherwise those of [`Device`].
    pub fn estimate(&self, first: &Frame, second: &Frame) -> Result<FlowField> {
        Ok(self.run(first, second)?.0)
    }

    /// The flow from `first` to `second`, and that from `second` to `first`. It takes one run if the estimator was made for
    /// [both](FlowOptions::both), and otherwise two.
    ///
    /// # Errors
    ///
    /// Those of [`estimate`](Self::estimate).
    pub fn estimate_both(&self, first: &Frame, second: &Frame) -> Result<[FlowField; 2]> {
        let (forward, others) = self.run(first, second)?;
        let backward = match results(&self.job.graph) {
            1 => self.estimate(second, first)?,
            _ => FlowField::interleave(self.size, &others[0])?,
        };
        Ok([forward, backward])
    }

    /// The flow, and the graph's other outputs.
    pub(super) fn run(&self, first: &Frame, second: &Frame) -> Result<(FlowField, Vec<Vec<f32>>)> {
        for (name, frame) in [("first", first), ("second", second)] {
            let (width, height, size) = (frame.width(), frame.height(), self.size);
            if (width, height) != (size.width, size.height) {
                let cause = format!("the {name} frame is {width}x{height}, but this estimator is for {size}");
                return Err(
                    Error::invalid(cause).with_help("resize the frame, or make an estimator for its size")
                );
            }
        }
        let pair = Pair::new([first, second])?;
        self.job.afford(pair.bytes())?;
        let [first, second] = pair.levels()?;
        let graph = &self.job.graph;
        // A failed check is no fault of the device's, and may spoil the flow.
        let accept = |outputs: &[Vec<f32>]| match graph.judge(outputs) {
            Ok(()) => outputs[..results(graph)].iter().try_for_each(|result| check_motions(result)),
            Err(_) => Ok(()),
        };
        let mut outputs = self.device.run(&self.job, &[&first, &second], accept)?;
        graph.judge(&outputs)?;
        let flow = outputs.remove(0);
        Ok((FlowField::interleave(self.size, &flow)?, outputs))
    }
}

/// How many of a graph's outputs are not for its checks.
fn results(graph: &Graph) -> usize {
    graph.outputs.len() - usize::from(!graph.checks.is_empty())
}

/// A median of NaNs is finite but huge, so this draws the line where flow files do.
pub(crate) fn check_motions(values: &[f32]) -> Result<()> {
    if values.iter().fold(true, |all, value| all & (value.abs() < 1e9)) {
        return Ok(());
    }
    Err(Error::invalid("the flow overflowed to NaN or infinity").with_help(
        "on a GPU, --verify names the layer; if the `cpu` backend does the same, the weights are at fault",
    ))
}

/// Runs an estimator once more, on frames that it has accepted, and times each layer.
pub fn profile(estimator: &FlowEstimator, frames: [&Frame; 2]) -> Result<Profile> {
    let [first, second] = Pair::new(frames)?.levels()?;
    estimator.job.profile(&[&first, &second])
}

/// Runs an estimator on frames of its size, each layer beside the CPU's.
pub fn verify(estimator: &FlowEstimator, frames: [&Frame; 2]) -> Result<Verification> {
    let [first, second] = Pair::new(frames)?.levels()?;
    estimator.device.verify(&estimator.job, &[&first, &second], Measure::Flow)
}

impl fmt::Debug for FlowEstimator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Size { width, height } = self.size;
        f.debug_struct("FlowEstimator")
            .field("width", &width)
            .field("height", &height)
            .finish_non_exhaustive()
    }
}

impl Workload {
    /// An estimator, on a generated texture that moves smoothly.
    pub fn flow(model: &FlowModel, [width, height]: [usize; 2], options: &FlowOptions) -> Result<Self> {
        let size = Size::new(width, height)?;
        let graph = options.graph(model, [height, width])?;
        let directions = if results(&graph) == 2 { ", both directions" } else { "" };
        let work = format!("{size}{}{directions}", model.0.describe(&options.settings));
        // The built-in estimator chooses among candidates, so rounding can tip a pixel far.
        Ok(Self::estimator(model.name(), work, graph, if model.0.is_builtin() { 1e-2 } else { 1e-3 }))
    }
}

fn with_advice(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutOfMemory => {
            error.with_help("compute at a lower resolution (--scale), or raise the budget (--max-memory)")
        }
        ErrorKind::Unsupported => {
            error.with_help("compute at a lower resolution (--scale), or use the `cpu` or `auto` backend")
        }
        _ => error,
    }
}
