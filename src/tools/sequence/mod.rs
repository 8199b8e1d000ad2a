//! Flow through a folder of frames or a video. `docs/sequences.md` describes it.

pub(crate) mod ahead;
mod folder;
mod record;
mod resume;
mod settings;
mod sinks;
mod source;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::pair::Request;
use crate::api::device::Device;
use crate::api::flow::FlowEstimator;
use crate::backend::info::DeviceKind;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::memory;
use crate::io::Format;
use crate::media::field::{is_known, magnitude};
use crate::media::{Product, Size};
use ahead::{ahead, worked};
use resume::Resume;
pub use settings::Method;
use sinks::Sinks;
use source::{Pair, Source};

/// The pairs that may wait between two stages: enough to even out a slow frame.
const WAITING: usize = 2;
/// The bytes for each pixel of a frame, of a flow with both masks, and of a decoder's and an encoder's buffers.
const FRAME_BYTES: u64 = 12;
const PRODUCTS_BYTES: u64 = 16;
const CODEC_BYTES: u64 = 8 + 12;

/// The pairs that a video's colour scale is measured on.
const SAMPLES: usize = 8;
/// The share of a sample's pixels that the scale covers. The rest may be wild estimates.
const COVERED: f64 = 0.99;
/// In pixels. Any less would paint the noise of a still scene in full colour.
const LEAST_SCALE: f64 = 1.0;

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

/// What a run has done.
#[derive(Default)]
pub struct Summary {
    /// The pairs that it computed.
    pub pairs: usize,
    /// The pairs that an earlier run had done.
    pub skipped: usize,
    /// The files in its folders that are results of other frames or settings.
    pub older: usize,
}

/// A job whose input and outputs have been checked.
pub struct Sequence {
    source: Source,
    size: Size,
    request: Request,
    sinks: Sinks,
    resume: Option<Resume>,
}

impl Sequence {
    /// Refuses all that can be refused without computing.
    pub fn open(input: &Path, request: Request, options: &SequenceOptions) -> Result<Self> {
        let (source, size) = Source::open(input)?;
        let sinks = Sinks::open(input, &source, size, &request, options)?;
        let resume = options.resume.then(|| Resume::open(&sinks.folders, &source)).transpose()?;
        Ok(Self { source, size, request, sinks, resume })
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
        let painted = self.sinks.videos.iter().any(|(product, _)| *product == Product::Flow);
        if painted && self.request.max_flow.is_none() { SAMPLES.min(self.source.pairs()) } else { 0 }
    }

    /// The motion that gets full colour in videos: as requested, or measured on pairs from all through the
    /// sequence, since the first ones are often still. It calls `tick` after each.
    pub fn colour_scale(&self, estimator: &FlowEstimator, mut tick: impl FnMut()) -> Result<Option<f64>> {
        let count = self.samples();
        let samples: Vec<_> = (0..count).map(|n| (2 * n + 1) * self.source.pairs() / (2 * count)).collect();
        let Some(last) = samples.last() else { return Ok(self.request.max_flow) };
        let (source, size, mut scales) = (&self.source, self.size, Vec::new());
        self.waiting(estimator)?;
        ahead(
            0,
            |send| source.read(size, last + 1, |pair| samples.contains(&pair), |_, _| false, send),
            |pair| {
                let Some(frames) = pair.work else { return Ok(()) };
                let [from, to] = self.request.directed(frames);
                let blame =
                    |error| source.blame(self.request.directed([pair.number, pair.number + 1]), error);
                let flow = estimator.estimate(&from, &to).map_err(blame)?;
                let mut lengths = memory::collect(
                    flow.motions().iter().map(|&m| if is_known(m) { magnitude(m) } else { 0.0 }),
                )?;
                let rank = (COVERED * lengths.len() as f64) as usize;
                scales.push(*lengths.select_nth_unstable_by(rank, f64::total_cmp).1);
                tick();
                Ok(())
            },
        )?;
        // The largest may span a cut, which would wash out all the rest. A short clip has none to spare.
        scales.sort_by(|a, b| b.total_cmp(a));
        let scale = scales
            .get(usize::from(scales.len() == SAMPLES))
            .map_or(LEAST_SCALE, |scale| scale.max(LEAST_SCALE));
        // Rounded, so that the number printed gives the same colours when passed back.
        Ok(Some((scale * 10.0).ceil() / 10.0))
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
        let Self { source, size, request, mut sinks, mut resume } = self;
        let stem = |pair: usize| source.stem(request.directed([pair, pair + 1])[0]);
        let done = |pair, frames| resume.as_mut().is_some_and(|resume| resume.is_done(&stem(pair), frames));
        let (mut summary, mut reached) = (Summary::default(), Vec::new());
        sinks.sweep();
        let outcome = ahead(
            waiting,
            |write| {
                worked(
                    waiting,
                    overlaps,
                    |compute| source.read(size, usize::MAX, |_| true, done, compute),
                    |Pair { number, digests, work }| {
                        let work = work
                            .map(|[earlier, later]| request.compute(device, estimator, [&earlier, &later]));
                        let blame = |error| source.blame(request.directed([number, number + 1]), error);
                        Ok(Pair { number, digests, work: work.transpose().map_err(blame)? })
                    },
                    // Never shown: the writer's own error comes first.
                    |pair| write(pair).then_some(()).ok_or_else(|| Error::invalid("writing has failed")),
                )
            },
            |Pair { number, digests, work }| {
                match &work {
                    Some(products) => {
                        sinks.write(&stem(number), digests, products, [request.max_flow, colour_scale])?;
                        summary.pairs += 1;
                    }
                    None => summary.skipped += 1,
                }
                reached.push((stem(number), digests));
                tick(work.is_some());
                Ok(())
            },
        );
        drop(resume);
        let outcome = outcome.and_then(|()| sinks.finish_videos());
        // A run that fails midway may leave its own results beside older ones.
        let older = if outcome.is_ok() || summary.pairs > 0 { sinks.close(&reached) } else { Ok(0) };
        Ok(Summary { older: outcome.and(older)?, ..summary })
    }
}

/// Says which of many pairs an error is about, unless the device is at fault.
pub(crate) fn blame_pair(from: &dyn Display, to: &dyn Display, error: Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidInput => error.within(format_args!("from {from} to {to}")),
        _ => error,
    }
}
