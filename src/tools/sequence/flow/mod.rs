//! Flow through a folder of frames or a video.

mod outputs;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ahead::{ahead, worked};
use super::resume::Resume;
use super::settings::Method;
use super::source::Source;
use super::window::{Item, Raw, Window, Windows};
use super::{Summary, blame_pair, colour};
use crate::api::device::Device;
use crate::api::flow::FlowEstimator;
use crate::backend::info::DeviceKind;
use crate::base::error::{Error, Result};
use crate::io::Format;
use crate::io::digest::Digest;
use crate::media::{Frame, Product, Size};
use crate::tools::pair::{Request, same_size};
use outputs::FlowOutputs;

/// The pairs that may wait between two stages: enough to even out a slow frame.
const WAITING: usize = 2;
/// The bytes for each pixel of a frame, of a flow with both masks, and of a decoder's and an encoder's buffers.
const FRAME_BYTES: u64 = 12;
const PRODUCTS_BYTES: u64 = 16;
const CODEC_BYTES: u64 = 8 + 12;

/// What a sequence needs besides a [`Request`].
pub struct SequenceOptions {
    /// Of the flow files in folders; `.flo` if there is none.
    pub formats: Vec<Format>,
    /// Skips the pairs whose files were made from the same frames, with the same settings.
    pub resume: bool,
    /// Frames a second, in the videos written.
    pub rate: Option<f64>,
    /// What computes the flow.
    pub method: Method,
    /// The file that its weights are read from.
    pub weights: Option<PathBuf>,
}

/// A job whose input and outputs have been checked.
pub struct Sequence {
    source: Source,
    size: Size,
    request: Request,
    outputs: FlowOutputs,
    resume: Option<Resume>,
}

impl Sequence {
    /// Refuses all that can be refused without computing.
    pub fn open(input: &Path, request: Request, options: &SequenceOptions) -> Result<Self> {
        let (source, size) = Source::of_pairs(input)?;
        let outputs = FlowOutputs::open(input, &source, size, &request, options)?;
        let resume = options.resume.then(|| Resume::open(&outputs.sinks.folders, &source)).transpose()?;
        Ok(Self { source, size, request, outputs, resume })
    }

    /// The frames' width and height.
    pub fn size(&self) -> (usize, usize) {
        (self.size.width, self.size.height)
    }

    /// Those that are done included. For a video it can be a little off.
    pub fn pairs(&self) -> usize {
        self.source.pairs()
    }

    /// The pairs that [`Self::colour_scale`] computes.
    pub fn samples(&self) -> usize {
        let painted = self.outputs.videos.iter().any(|(product, _)| *product == Product::Flow);
        if painted && self.request.max_flow.is_none() {
            colour::samples(self.source.pairs()).len()
        } else {
            0
        }
    }

    /// The motion that gets full colour in videos: as requested, or measured. It calls `tick` after each sample.
    pub fn colour_scale(&self, estimator: &FlowEstimator, mut tick: impl FnMut()) -> Result<Option<f64>> {
        let samples = colour::samples(self.source.pairs());
        let Some(last) = samples.last().filter(|_| self.samples() > 0) else {
            return Ok(self.request.max_flow);
        };
        let (source, size, mut scales) = (&self.source, self.size, Vec::new());
        self.waiting(estimator)?;
        ahead(
            0,
            |send| read(source, size, last + 1, |pair| samples.contains(&pair), |_, _| false, send),
            |pair| {
                let Some(frames) = pair.work else { return Ok(()) };
                let [from, to] = self.request.directed(frames);
                let blame =
                    |error| blame(source, self.request.directed([pair.number, pair.number + 1]), error);
                scales.push(colour::measure(&estimator.estimate(&from, &to).map_err(blame)?)?);
                tick();
                Ok(())
            },
        )?;
        Ok(Some(colour::settle(scales)))
    }

    /// The bytes that the stages hold, with so many pairs waiting between each two.
    fn bytes(&self, waiting: usize) -> u64 {
        // While one pair is computed, the next frame is read and the last result is written.
        let in_flight = (1 + waiting as u64) * (FRAME_BYTES + PRODUCTS_BYTES);
        (in_flight + CODEC_BYTES + self.request.mask_bytes()) * self.size.pixels() as u64
    }

    /// The pairs that the budget lets wait between two stages. Fails if even none is too many.
    fn waiting(&self, estimator: &FlowEstimator) -> Result<usize> {
        estimator.job.afford(self.bytes(0))?;
        Ok(if self.bytes(WAITING) <= estimator.job.spare() { WAITING } else { 0 })
    }

    /// Reads, computes and writes at the same time. After each pair, it tells `tick` whether that was computed.
    ///
    /// After a failure, folders hold the pairs before it, and no video is written.
    pub fn run(
        self,
        device: &Device,
        estimator: &FlowEstimator,
        colour_scale: Option<f64>,
        mut tick: impl FnMut(bool),
    ) -> Result<Summary> {
        let waiting = self.waiting(estimator)?;
        // The host's part of one pair then takes none of a GPU's time: packing its frames, and interleaving its flow.
        let overlaps =
            estimator.device().kind != DeviceKind::Cpu && 2 * self.bytes(WAITING) <= estimator.job.spare();
        let Self { source, size, request, mut outputs, mut resume } = self;
        let stem = |pair: usize| source.stem(request.directed([pair, pair + 1])[0]);
        let done = |pair, frames: &[Digest]| {
            resume.as_mut().is_some_and(|resume| resume.is_done(&stem(pair), frames))
        };
        let (mut summary, mut reached) = (Summary::default(), Vec::new());
        outputs.sinks.sweep();
        let outcome = ahead(
            waiting,
            |write| {
                worked(
                    waiting,
                    overlaps,
                    |compute| read(&source, size, usize::MAX, |_| true, done, compute),
                    |Item { number, digests, work }| {
                        let work = work
                            .map(|[earlier, later]| request.compute(device, estimator, [&earlier, &later]));
                        let blame = |error| blame(&source, request.directed([number, number + 1]), error);
                        Ok(Item { number, digests, work: work.transpose().map_err(blame)? })
                    },
                    // Never shown: the writer's own error comes first.
                    |pair| write(pair).then_some(()).ok_or_else(|| Error::invalid("writing has failed")),
                )
            },
            |Item { number, digests, work }| {
                if let Some(products) = &work {
                    outputs.write(&stem(number), &digests, products, [request.max_flow, colour_scale])?;
                }
                summary.count(work.is_some());
                reached.push((stem(number), digests));
                tick(work.is_some());
                Ok(())
            },
        );
        drop(resume);
        let outcome = outcome.and_then(|()| outputs.finish_videos());
        outputs.videos.clear();
        outputs.sinks.close(outcome, summary, &reached)
    }
}

/// Gives each `wanted` pair before `end` to `take`, until that declines. A folder's frame is decoded only if a pair that
/// is not `done` needs it.
fn read(
    source: &Source,
    size: Size,
    end: usize,
    wanted: impl Fn(usize) -> bool,
    mut done: impl FnMut(usize, &[Digest]) -> bool,
    mut take: impl FnMut(Item<[Arc<Frame>; 2]>) -> bool,
) -> Result<()> {
    let decoded = |index: usize, raw: Raw<'_>| {
        let frame = match raw {
            Raw::File(path) => Frame::open(path)?,
            Raw::Decoded(frame) => frame,
        };
        same_size((&source.describe(0), size), (&source.describe(index), frame.size())).map(|()| frame)
    };
    let mut pairs = Windows::new(source, Window::PAIR)?;
    for _ in 0..end {
        let Some(number) = pairs.advance()? else { break };
        if !wanted(number) {
            continue;
        }
        let digests = pairs.digests()?;
        let frames = (!done(number, &digests)).then(|| pairs.frames(decoded)).transpose()?;
        if !take(Item { number, digests, work: frames.and_then(|frames| frames.try_into().ok()) }) {
            break;
        }
    }
    Ok(())
}

/// Names a pair in an error that is about its frames, such as that they are in different units.
fn blame(source: &Source, [from, to]: [usize; 2], error: Error) -> Error {
    blame_pair(&source.describe(from), &source.describe(to), error)
}
