//! An ONNX model on each frame of a folder or a video, or on a window that slides over them.

mod outputs;
mod reader;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::ahead::ahead;
use super::resume::Resume;
use super::sinks::Sinks;
use super::source::Source;
use super::window::{Ends, Item};
use super::{Summary, colour};
use crate::api::onnx::Model;
use crate::api::onnx::files::results::{Painter, Place, Results};
use crate::api::onnx::files::{Encoding, Feed, Inputs, Levels, Wanted};
use crate::base::error::{Error, ErrorKind, Result};
use crate::import::onnx::layout::Layout;
use crate::io::Format;
use crate::io::digest::Digest;
use crate::media::Direction;
use outputs::{Film, Kind, ModelOutputs};
use reader::Reader;

/// What a sequence needs besides its inputs and outputs.
#[derive(Default)]
pub struct ModelOptions {
    /// The frames that the model takes at once, where its input leaves that open.
    pub window: Option<usize>,
    /// How a window is filled at the first and last frames.
    pub ends: Ends,
    /// Skips the frames whose files were made from the same inputs, with the same model and settings.
    pub resume: bool,
    /// Frames a second, in a video that is written.
    pub rate: Option<f64>,
}

/// A job whose inputs and output have been checked.
pub struct ModelSequence<'a> {
    runner: Runner<'a>,
    wanted: &'a Wanted,
    options: &'a ModelOptions,
    inputs: &'a Inputs,
    outputs: ModelOutputs,
    resume: Option<Resume>,
    /// The first frame's.
    feed: Feed,
    digests: Vec<Digest>,
}

/// One whose first frame has been computed, which shows what the results are.
pub struct Started<'a> {
    job: ModelSequence<'a>,
    first: Results,
}

struct Runner<'a> {
    model: &'a Model,
    reader: Reader<'a>,
    /// Of the outputs that are written.
    names: Vec<String>,
    boxes: &'a [String],
}

impl Runner<'_> {
    fn compute(&self, number: usize, feed: Feed) -> Result<Results> {
        let results = (self.model.run(&feed.arrays))
            .and_then(|outputs| Results::new(outputs, &self.names, self.boxes, feed.fits))
            .map_err(|error| self.blame(number, error))?;
        let (window, is_after_channels) =
            (self.reader.first().window, self.layout().has_frames_after_channels());
        Ok(Results {
            place: Some(Place { own: window.before(), frames: window.frames, is_after_channels }),
            ..results
        })
    }

    /// That of the input whose frames name the results.
    fn layout(&self) -> Layout<'_> {
        Layout::of(&self.reader.first().ports[0].0)
    }

    /// Says which frame an error is about, unless the device or a disk is at fault.
    fn blame(&self, number: usize, error: Error) -> Error {
        match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Unsupported => {
                error.within(self.reader.first().source.describe(number))
            }
            _ => error,
        }
    }
}

impl<'a> ModelSequence<'a> {
    /// Reads the first frame, and refuses all that can be refused without computing.
    pub fn open(
        model: &'a Model,
        inputs: &'a Inputs,
        wanted: &'a Wanted,
        options: &'a ModelOptions,
    ) -> Result<Self> {
        let (names, kind) = (wanted.names(model)?, Kind::of(wanted));
        let reader = Reader::open(model, inputs, options, kind == Kind::Video)?;
        let mut first = Default::default();
        let keep = |item: Item<Feed>| {
            first = (item.work.unwrap_or_default(), item.digests);
            false
        };
        reader.read(1, |_| true, |_, _| false, keep)?;

        let named: Vec<_> = inputs.all_files(&model.network).into_iter().map(Path::to_owned).collect();
        let frames = reader.streams.iter().flat_map(|stream| stream.source.files());
        let sinks = Sinks::new(
            frames.chain(&named),
            reader.streams.iter().map(|stream| stream.path.clone()).collect(),
        );
        let (painter, source) = (Painter::new(&inputs.levels, wanted), &reader.first().source);
        let has_sound = matches!(source, Source::Video(_)) && options.rate.is_none();
        let film =
            Film { rate: source.rate(options.rate), sound: has_sound.then(|| reader.first().path.clone()) };
        let outputs = ModelOutputs::open((model, names.len()), wanted, sinks, painter, film, options.resume)?;

        let ((feed, digests), is_alone) = (first, names.len() == 1);
        let runner = Runner { model, reader, names, boxes: &wanted.boxes };
        let mut job = Self { runner, wanted, options, inputs, outputs, resume: None, feed, digests };
        if kind == Kind::Folder
            && let Some(encodings) = wanted.for_folder()?.or((!is_alone).then(|| vec![Encoding::Npy]))
        {
            job.settle(&encodings)?;
        }
        Ok(job)
    }

    /// The first frame's inputs.
    pub fn first(&self) -> &Feed {
        &self.feed
    }

    /// The frames that each result is made from.
    pub fn window(&self) -> usize {
        self.runner.reader.streams.iter().map(|stream| stream.window.frames).max().unwrap_or(1)
    }

    /// Those that are done included. For a video it can be a little off.
    pub fn results(&self) -> usize {
        self.runner.reader.results()
    }

    /// Checks the files that a folder will get, and what an earlier run has left there.
    fn settle(&mut self, encodings: &[Encoding]) -> Result<()> {
        let (run, source) = (self.settings()?, &self.runner.reader.first().source);
        self.outputs.settle(encodings, &self.runner.names, self.wanted, &run)?;
        self.outputs.sinks.targets(&source.place(0, Direction::Forward))?;
        self.outputs
            .sinks
            .check_all_files((0..self.results()).map(|frame| source.place(frame, Direction::Forward)))?;
        self.resume =
            self.options.resume.then(|| Resume::open(&self.outputs.sinks.folders, source)).transpose()?;
        Ok(())
    }

    /// All that the results depend on besides their frames, by the flag that sets it.
    fn settings(&self) -> Result<BTreeMap<String, String>> {
        let Runner { model, reader, .. } = &self.runner;
        // Sorted, so that neither the files' names nor their place counts.
        let mut files: Vec<_> = model
            .network
            .files()
            .map(|file| Digest::of_file(file).map(String::from))
            .collect::<Result<_>>()?;
        files.sort();
        let checksum =
            if let [only] = &files[..] { only.clone() } else { Digest::of(files.concat().as_bytes()).into() };
        let (Levels { range, mean, std, bgr }, list) =
            (&self.inputs.levels, |[r, g, b]: &[f32; 3]| format!("{r},{g},{b}"));
        let ends = if self.options.ends == Ends::Repeat { "repeat" } else { "reflect" };
        let boxes = BTreeSet::from_iter(self.wanted.boxes.iter().map(String::as_str));
        let flags = [
            ("the model", Some(format!("of checksum {checksum}"))),
            ("--precision", Some(model.precision.to_string())),
            ("--range", Some(range.to_string())),
            ("--mean", Some(list(mean))),
            ("--std", Some(list(std))),
            ("--bgr", bgr.then(String::new)),
            ("--fit", self.inputs.fit.map(|mode| mode.name().into())),
            ("--size", self.inputs.size.map(|[width, height]| format!("{width}x{height}"))),
            ("--boxes", (!boxes.is_empty()).then(|| Vec::from_iter(boxes).join(" --boxes "))),
            ("--ends", (self.window() > 2).then(|| ends.into())),
        ];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some((flag.into(), value?)));
        Ok(flags.chain(reader.describe()).collect())
    }

    /// Computes the first frame. A folder with no format gets the one that suits its result.
    pub fn start(mut self) -> Result<Started<'a>> {
        let given = self.runner.layout().size_of(self.feed.arrays[0].1.shape());
        let first = self.runner.compute(0, std::mem::take(&mut self.feed))?;
        if self.outputs.is_unsettled() {
            // Much smaller planes are scores or features, such as a classifier's `[1, 3, 1, 1]`.
            let is_large =
                |sides: &[usize; 2]| sides.iter().zip(given).all(|(side, given)| 2 * side >= given);
            let channels = first.planar(0).filter(|(_, sides)| is_large(sides)).map(|(channels, _)| channels);
            // One channel from colours is a depth or a score, which a picture would clip and round.
            let encoding = match channels {
                Some(3) => Encoding::Png,
                Some(1) if self.runner.layout().is_grey() => Encoding::Png,
                Some(2) if self.window() == 2 => Encoding::Flow(Format::Flo),
                _ => Encoding::Npy,
            };
            self.settle(&[encoding])?;
        }
        Ok(Started { job: self, first })
    }
}

impl Started<'_> {
    /// The name, type and shape of each output that is written, for the first frame.
    pub fn outputs(&self) -> Vec<(String, &'static str, Vec<usize>)> {
        self.first.describe()
    }

    /// The results that [`Self::colour_scale`] computes.
    pub fn samples(&self) -> Vec<usize> {
        let is_needed = self.job.outputs.needs_colour_scale(&self.first);
        colour::samples(if is_needed { self.job.results() } else { 0 })
    }

    /// The motion that gets full colour: as requested, or for a video of flow as measured. It calls `tick` after each sample.
    pub fn colour_scale(&mut self, mut tick: impl FnMut()) -> Result<Option<f64>> {
        let (samples, runner, mut scales) = (self.samples(), &self.job.runner, Vec::new());
        if let Some(last) = samples.last() {
            ahead(
                0,
                |send| runner.reader.read(last + 1, |number| samples.contains(&number), |_, _| false, send),
                |Item { number, work, .. }| {
                    let flow = runner.compute(number, work.unwrap_or_default())?.flow(0);
                    scales.push(colour::measure(&flow.map_err(|error| runner.blame(number, error))?)?);
                    tick();
                    Ok(())
                },
            )?;
            self.job.outputs.painter.max_flow = Some(colour::settle(scales));
        }
        Ok(self.job.outputs.painter.max_flow)
    }

    /// Reads, computes and writes at the same time, with one frame in each of those stages. After each frame, it tells
    /// `tick` whether that was computed.
    ///
    /// After a failure, a folder holds the frames before it, and no other output is written.
    pub fn run(self, mut tick: impl FnMut(bool)) -> Result<Summary> {
        let ModelSequence { runner, mut outputs, mut resume, digests: known, .. } = self.job;
        let place = |number| runner.reader.first().source.place(number, Direction::Forward);
        let done = |number, frames: &[Digest]| {
            resume.as_mut().is_some_and(|resume| resume.done(&place(number), frames).is_some())
        };
        let (mut summary, mut reached, mut first) = (Summary::default(), Vec::new(), Some(self.first));
        outputs.sinks.sweep();
        let outcome = ahead(
            0,
            |write| {
                ahead(
                    0,
                    |compute| runner.reader.read(usize::MAX, |_| true, done, compute),
                    |Item { number, digests, work }| {
                        let first = first.take().filter(|_| digests == known);
                        let work = work
                            .map(|feed| first.map_or_else(|| runner.compute(number, feed), Ok))
                            .transpose()?;
                        // Never shown: the writer's own error comes first.
                        write(Item { number, digests, work })
                            .then_some(())
                            .ok_or_else(|| Error::invalid("writing has failed"))
                    },
                )
            },
            |Item { number, digests, work }| {
                if let Some(results) = &work {
                    outputs
                        .write(number, &place(number), &digests, results)
                        .map_err(|error| runner.blame(number, error))?;
                }
                summary.count(work.is_some());
                // Only a folder's record needs them.
                if !outputs.sinks.folders.is_empty() {
                    reached.push((place(number), digests));
                }
                tick(work.is_some());
                Ok(())
            },
        );
        drop(resume);
        let (outcome, sinks) = outputs.finish(outcome);
        sinks.close(outcome, summary, &reached)
    }
}
