//! Flow through a folder of frames or a video.

mod outputs;
mod reader;

use std::path::{Path, PathBuf};

use super::ahead::{ahead, worked};
use super::resume::Resume;
use super::settings::Method;
use super::source::Source;
use super::{Summary, blame_pair, colour};
use crate::api::device::Device;
use crate::api::flow::FlowEstimator;
use crate::backend::info::DeviceKind;
use crate::base::error::{Error, Result};
use crate::io::Format;
use crate::io::numbered::FrameRange;
use crate::media::{Direction, Product, Size};
use crate::tools::pair::Request;
use outputs::FlowOutputs;
use reader::{Reader, Step, Task};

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
    /// The files that its weights are read from.
    pub weights: Vec<PathBuf>,
    /// The numbered frames to take. With none, all are.
    pub frames: Option<FrameRange>,
}

/// Two neighbouring frames that show different shots.
#[derive(serde::Serialize)]
pub struct Cut {
    /// The number of the new shot's first frame.
    pub frame: i64,
    /// The names of the two frames, without their endings.
    pub from: String,
    /// The later one.
    pub to: String,
}

/// A job whose input and outputs have been checked.
pub struct Sequence {
    source: Source,
    size: Size,
    request: Request,
    outputs: FlowOutputs,
    resume: Option<Resume>,
    margins: [bool; 2],
    step: Option<usize>,
}

impl Sequence {
    /// Refuses all that can be refused without computing.
    pub fn open(input: &Path, request: Request, options: &SequenceOptions) -> Result<Self> {
        let source = Source::of_pairs(input, options.frames)?;
        // A file with both directions is the same whichever range its frame is in, so it needs the neighbours outside that.
        let is_exr = |(_, name): &(_, PathBuf)| Format::of(name).is_ok_and(|format| format == Format::Exr);
        let holds_both = request.direction == Direction::Both
            && (options.formats.contains(&Format::Exr) || request.outputs.iter().any(is_exr));
        let widened =
            |ends| Source::of_pairs(input, Some(options.frames.filter(|_| holds_both)?.widened(ends))).ok();
        let margins = [[true, false], [false, true]].map(|end| widened(end).is_some());
        let (source, step) = (
            widened(margins).unwrap_or(source),
            options.frames.map(|range| range.step).filter(|&step| step > 1),
        );
        let size = source.size(request.layer.as_deref())?;
        let outputs = FlowOutputs::open(input, &source, size, &request, options)?;
        let resume = options.resume.then(|| Resume::open(&outputs.sinks.folders, &source)).transpose()?;
        Ok(Self { source, size, request, outputs, resume, margins, step })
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
        let painted = self.outputs.videos.iter().any(|(product, ..)| *product == Product::Flow);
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
        let (source, mut scales) = (&self.source, Vec::new());
        let reader = Reader {
            source,
            size: self.size,
            layer: self.request.layer.as_deref(),
            looks_around: false,
            margins: self.margins,
            step: self.step,
        };
        self.waiting(estimator)?;
        ahead(
            0,
            |send| reader.read(last + 1, |pair| samples.contains(&pair), |_| None, send),
            |Task { step: Step { index, .. }, work, .. }| {
                let Some(frames) = work else { return Ok(()) };
                let [from, to] = self.request.directed(frames);
                let blame = |error| blame(source, self.request.directed([index, index + 1]), error);
                scales.push(colour::measure(&estimator.estimate(&from.frame, &to.frame).map_err(blame)?)?);
                tick();
                Ok(())
            },
        )?;
        Ok(Some(colour::settle(scales)))
    }

    /// The bytes that the stages hold, with so many pairs waiting between each two.
    fn bytes(&self, waiting: usize) -> u64 {
        // While one pair is computed, the next frame is read and the last result is written.
        let in_flight =
            (1 + waiting as u64) * (FRAME_BYTES + self.request.directions().len() as u64 * PRODUCTS_BYTES);
        (in_flight + CODEC_BYTES + self.request.mask_bytes()) * self.size.pixels() as u64
    }

    /// The pairs that the budget lets wait between two stages. Fails if even none is too many.
    fn waiting(&self, estimator: &FlowEstimator) -> Result<usize> {
        estimator.job.afford(self.bytes(0))?;
        Ok(if self.bytes(WAITING) <= estimator.job.spare() { WAITING } else { 0 })
    }

    /// Reads, computes and writes at the same time. After each pair, it tells `tick` whether that was computed, and
    /// whether it spans a cut.
    ///
    /// After a failure, folders hold the pairs before it, and no video is written.
    pub fn run(
        self,
        device: &Device,
        estimator: &FlowEstimator,
        colour_scale: Option<f64>,
        mut tick: impl FnMut(bool, Option<Cut>),
    ) -> Result<Summary> {
        let waiting = self.waiting(estimator)?;
        // The host's part of one pair then takes none of a GPU's time: packing its frames, and interleaving its flow.
        let overlaps =
            estimator.device().kind != DeviceKind::Cpu && 2 * self.bytes(WAITING) <= estimator.job.spare();
        let Self { source, size, request, mut outputs, mut resume, margins, step } = self;
        let directions = outputs.directions.clone();
        let looks_around = directions.contains(&Direction::Both);
        let reader =
            Reader { source: &source, size, layer: request.layer.as_deref(), looks_around, margins, step };
        let done = |step: &Step| {
            let (resume, results) =
                (resume.as_mut()?, directions.iter().flat_map(|&way| step.results(&source, way)).flatten());
            // A file with both directions has the notes of its forward pair, so the first result has this pair's.
            results
                .map(|(place, frames)| resume.done(&place, &frames))
                .collect::<Option<Vec<_>>>()?
                .first()
                .copied()
        };
        let mut summary = Summary::default();
        outputs.sinks.sweep();
        let outcome = ahead(
            waiting,
            |write| {
                worked(
                    waiting,
                    overlaps,
                    |compute| reader.read(usize::MAX, |_| true, done, compute),
                    |Task { step, notes, work }| {
                        let work = work.map(|[earlier, later]| {
                            request.compute_exposed(
                                device,
                                estimator,
                                [&earlier.frame, &later.frame],
                                notes.exposure,
                            )
                        });
                        let blame =
                            |error| blame(&source, request.directed([step.index, step.index + 1]), error);
                        Ok(Task { work: work.transpose().map_err(blame)?, step, notes })
                    },
                    // Never shown: the writer's own error comes first.
                    |pair| write(pair).then_some(()).ok_or_else(|| Error::invalid("writing has failed")),
                )
            },
            |task| {
                let (is_computed, cut) = (
                    task.work.is_some(),
                    (task.notes.cut && !task.step.is_outside[0]).then(|| cut(&source, task.step.index)),
                );
                outputs.write(&source, task, [request.max_flow, colour_scale])?;
                summary.count(is_computed);
                tick(is_computed, cut);
                Ok(())
            },
        );
        drop(resume);
        let outcome = outcome.and_then(|()| outputs.finish_videos());
        outputs.videos.clear();
        outputs.sinks.close(outcome, summary, &outputs.reached)
    }
}

fn cut(source: &Source, pair: usize) -> Cut {
    let [from, to] = [pair, pair + 1].map(|frame| source.place(frame, Direction::Forward));
    Cut { frame: to.number, from: from.stem.to_string_lossy().into(), to: to.stem.to_string_lossy().into() }
}

/// Names a pair in an error that is about its frames, such as that they are in different units.
fn blame(source: &Source, [from, to]: [usize; 2], error: Error) -> Error {
    blame_pair(&source.describe(from), &source.describe(to), error)
}
