//! Flow and masks into folders with a file for each pair, and into videos.

use std::path::{Path, PathBuf};

use super::SequenceOptions;
use super::reader::{Step, Task};
use crate::base::error::{Error, Result};
use crate::io::digest::Digest;
use crate::io::video::Encoder;
use crate::io::{Format, Outputs};
use crate::media::{Direction, Product, Products, Size};
use crate::tools::pair::Request;
use crate::tools::sequence::record::Notes;
use crate::tools::sequence::settings::{FlowSettings, Settings};
use crate::tools::sequence::sinks::{BACKWARD_FOLDER, Sinks, cannot_resume, is_video, split_pattern};
use crate::tools::sequence::source::{Place, Source};

pub(super) struct FlowOutputs {
    // Declared first, so that their unfinished files are gone when empty folders are removed.
    pub videos: Vec<(Product, Direction, Encoder)>,
    pub sinks: Sinks,
    /// Those of the folders' series, each once.
    pub directions: Vec<Direction>,
    /// The last pair's backward flow, which shares a file with the next pair's forward flow.
    carried: Option<Products>,
    /// It knows the frames' window.
    blank: Outputs,
    /// The results that were written or found done.
    pub reached: Vec<(Place, Vec<Digest>)>,
}

impl FlowOutputs {
    /// Makes the folders, starts the encoders, and refuses whatever would harm an input or another output.
    pub fn open(
        input: &Path,
        source: &Source,
        size: Size,
        request: &Request,
        options: &SequenceOptions,
    ) -> Result<Self> {
        let (videos, files): (Vec<_>, Vec<_>) = request.outputs.iter().partition(|(_, name)| is_video(name));
        if let Some((_, name)) = videos.first().filter(|_| options.resume) {
            return Err(cannot_resume(name, "a video", "write only folders"));
        }
        let takes_formats =
            |(product, name): &&(_, PathBuf)| *product == Product::Flow && split_pattern(name).1.is_none();
        if !options.formats.is_empty() && !files.iter().any(takes_formats) {
            return Err(Error::invalid("--format is for a folder of flow files, but none is written")
                .with_help("add -o FOLDER, or leave out --format"));
        }
        let mut sinks = Sinks::new(source.files().iter().chain(&options.weights), vec![input.to_owned()]);
        sinks.is_part = options.frames.is_some() || !input.exists();
        let mut outputs = Self {
            videos: Vec::new(),
            sinks,
            directions: Vec::new(),
            carried: None,
            blank: source
                .files()
                .first()
                .map_or_else(Outputs::default, |frame| Outputs::default().like(frame)),
            reached: Vec::new(),
        };
        for (product, name) in files {
            let (folder, pattern) = split_pattern(name);
            let formats = match product {
                _ if pattern.is_some() => {
                    vec![Outputs::format(*product, name).map_err(|error| error.within(name.display()))?]
                }
                Product::Flow if options.formats.is_empty() => vec![Format::Flo],
                Product::Flow => options.formats.clone(),
                _ => vec![Format::Wheel],
            };
            for format in formats {
                let directions =
                    if format == Format::Exr { &[request.direction] } else { request.directions() };
                for &direction in directions {
                    let is_second = (request.direction, direction) == (Direction::Both, Direction::Backward);
                    let index = outputs.sinks.folder(&if is_second {
                        folder.join(BACKWARD_FOLDER)
                    } else {
                        folder.into()
                    })?;
                    let mut settings =
                        FlowSettings::new((*product, direction), format, size, request, &options.method);
                    settings.pattern = pattern.clone();
                    outputs.sinks.add_series(index, Settings::Flow(settings))?;
                    outputs
                        .directions
                        .extend(Some(direction).filter(|new| !outputs.directions.contains(new)));
                }
            }
        }
        let directions = outputs.directions.clone();
        let frames = |direction| match direction {
            Direction::Forward => 0..source.pairs(),
            Direction::Backward => 1..source.pairs() + 1,
            Direction::Both => 0..source.pairs() + 1,
        };
        for &direction in &directions {
            outputs.files(&source.place(frames(direction).start, direction))?;
        }

        for (product, name) in videos {
            for &direction in request.directions() {
                let target = outputs.sinks.whole(&request.name(name, direction))?;
                outputs.videos.push((
                    *product,
                    direction,
                    Encoder::start(target, size, source.rate(options.rate))?,
                ));
            }
        }
        let places = |&direction| frames(direction).map(move |frame| source.place(frame, direction));
        outputs.sinks.check_all_files(directions.iter().flat_map(places))?;
        Ok(outputs)
    }

    fn files(&self, place: &Place) -> Result<Outputs> {
        self.sinks.files(place).try_fold(self.blank.blank(), |all, (file, settings)| {
            let Settings::Flow(FlowSettings { product, ending, .. }) = settings else { return Ok(all) };
            let (format, input) = (Format::named(ending)?, self.sinks.inputs.find(&file));
            all.and((*product, place.direction), &file, Some(format), input.as_slice())
        })
    }

    /// Takes each pair in turn, with its forward and backward products. The colour scales are those of pictures and of videos.
    pub fn write(
        &mut self,
        source: &Source,
        Task { step, notes, work }: Task<[Option<Products>; 2]>,
        [pictures, videos]: [Option<f64>; 2],
    ) -> Result<()> {
        let (carried, [forward, backward]) = (self.carried.take(), work.unwrap_or_default());
        let (own, Step { around: [before, after], .. }) = ([forward.as_ref(), backward.as_ref()], &step);
        for direction in self.directions.clone() {
            let mut results = step.results(source, direction).into_iter();
            let mut next = |sides: [Option<&Products>; 2], notes: Notes| {
                let Some((place, frames)) = results.next().flatten() else { return Ok(()) };
                if sides.iter().any(Option::is_some) {
                    self.sinks.commit(
                        &place,
                        (&frames, notes),
                        self.files(&place)?.stage(sides, pictures)?,
                    )?;
                }
                self.reached.push((place, frames));
                Ok(())
            };
            if direction != Direction::Both {
                next(own, notes)?;
                continue;
            }
            // If either of a frame's two pairs was skipped, its file is done.
            let is_whole = own[0].is_some() && carried.is_some() == before.is_some();
            next(if is_whole { [own[0], carried.as_ref()] } else { [None; 2] }, notes)?;
            if after.is_none() {
                next([None, own[1]], Notes { cut: false, ..notes })?;
            }
        }
        for (product, direction, video) in self.videos.iter_mut().filter(|_| step.is_outside == [false; 2]) {
            for products in direction.pick(own).into_iter().flatten() {
                video.write(&products.picture(*product, videos))?;
            }
        }
        self.carried = backward.filter(|_| self.directions.contains(&Direction::Both));
        Ok(())
    }

    pub fn finish_videos(&mut self) -> Result<()> {
        self.videos.drain(..).try_for_each(|(.., video)| video.finish(None))
    }
}
