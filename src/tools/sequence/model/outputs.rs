//! A model's results into a folder with files for each frame, a video, or one file of JSON.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use crate::api::onnx::Model;
use crate::api::onnx::files::encoding::{Encoding, Wanted, file_stem, is_json_lines};
use crate::api::onnx::files::results::{Heading, Painter, Results};
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::digest::Digest;
use crate::io::target::Target;
use crate::io::video::Encoder;
use crate::io::{Format, Growing, Staged};
use crate::tools::sequence::record::Notes;
use crate::tools::sequence::settings::{ModelSettings, Settings};
use crate::tools::sequence::sinks::{Sinks, cannot_resume, ends_in_separator, is_video};
use crate::tools::sequence::source::Place;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Folder,
    Video,
    /// An object on each line.
    Lines,
    /// The same lines as one list, so that the file is JSON.
    List,
}

impl Kind {
    pub fn of(Wanted { out, .. }: &Wanted) -> Self {
        match Encoding::of(out) {
            _ if is_video(out) => Self::Video,
            _ if out.is_dir() || ends_in_separator(out) => Self::Folder,
            _ if is_json_lines(out) => Self::Lines,
            Some(Encoding::Json) => Self::List,
            _ => Self::Folder,
        }
    }
}

/// What a video needs besides its pictures.
pub(super) struct Film {
    pub rate: f64,
    /// The video whose sound it gets.
    pub sound: Option<PathBuf>,
}

enum Sink {
    /// What each of its series holds. It is empty until that is known.
    Folder(Vec<(Encoding, Range<usize>)>),
    /// The encoder starts with the first picture, whose size only the model knows.
    Video {
        target: Target,
        encoding: Encoding,
        film: Film,
        encoder: Option<Encoder>,
    },
    Json {
        file: Growing,
        is_list: bool,
    },
}

pub(super) struct ModelOutputs {
    // Declared first, so that its unfinished file is gone when empty folders are removed.
    sink: Sink,
    pub sinks: Sinks,
    pub painter: Painter,
}

impl ModelOutputs {
    /// For so many of a model's outputs.
    pub fn open(
        (model, count): (&Model, usize),
        wanted: &Wanted,
        mut sinks: Sinks,
        painter: Painter,
        film: Film,
        resume: bool,
    ) -> Result<Self> {
        let out = &wanted.out;
        let sink = match Kind::of(wanted) {
            Kind::Folder => {
                sinks.folder(out).map_err(|error| match error.kind() {
                    ErrorKind::InvalidInput if !out.is_dir() => error.with_help(
                        "name a folder (--format chooses its files), a .jsonl or .json file, or a video such as out.mp4",
                    ),
                    _ => error,
                })?;
                Sink::Folder(Vec::new())
            }
            Kind::Video if resume => return Err(cannot_resume(out, "a video", "write a folder of pictures")),
            Kind::Video if wanted.deep => {
                let error = Error::invalid("a video is written with 8 bits");
                return Err(error
                    .within(out.display())
                    .with_help("write a folder of pictures, or leave out --bits"));
            }
            Kind::Video => {
                let encoding = wanted.for_file(Encoding::Png, count, model)?;
                Sink::Video { target: sinks.whole(out)?, encoding, film, encoder: None }
            }
            _ if resume => return Err(cannot_resume(out, "this file", "write a folder with --format json")),
            kind => {
                wanted.for_file(Encoding::Json, count, model)?;
                Sink::Json { file: Growing::start(sinks.whole(out)?)?, is_list: kind == Kind::List }
            }
        };
        Ok(Self { sink, sinks, painter })
    }

    /// Whether it is a folder that does not know its kinds of file yet.
    pub fn is_unsettled(&self) -> bool {
        matches!(&self.sink, Sink::Folder(contents) if contents.is_empty())
    }

    /// Gives a folder its kinds of file. `run` is all else that their content depends on.
    pub fn settle(
        &mut self,
        encodings: &[Encoding],
        names: &[String],
        wanted: &Wanted,
        run: &BTreeMap<String, String>,
    ) -> Result<()> {
        let Sink::Folder(contents) = &mut self.sink else { return Ok(()) };
        for &encoding in encodings {
            let step = if encoding.holds_many() { names.len().max(1) } else { 1 };
            for outputs in (0..names.len()).step_by(step).map(|first| first..first + step) {
                let part = if step < names.len() {
                    format!(".{}", file_stem(&names[outputs.start]))
                } else {
                    String::new()
                };
                let is_painted = matches!(encoding, Encoding::Png | Encoding::Flow(Format::Wheel));
                let file = [
                    ("--output", Some(names[outputs.clone()].join(" --output "))),
                    ("--bits", (wanted.deep && encoding == Encoding::Png).then(|| "16".into())),
                    (
                        "--flow",
                        matches!(encoding, Encoding::Flow(Format::Npy | Format::Wheel)).then(String::new),
                    ),
                    (
                        "--out-range",
                        wanted.range.filter(|_| encoding == Encoding::Png).map(|range| range.to_string()),
                    ),
                    ("--max-flow", wanted.max_flow.filter(|_| is_painted).map(|pixels| pixels.to_string())),
                ];
                let file = file.into_iter().filter_map(|(flag, value)| Some((flag.into(), value?))).collect();
                let settings = ModelSettings { ending: part + encoding.ending(), run: run.clone(), file };
                self.sinks.add_series(0, Settings::Model(settings))?;
                contents.push((encoding, outputs));
            }
        }
        Ok(())
    }

    /// Whether it is a video that shows such results as flow, and has no colour scale yet.
    pub fn needs_colour_scale(&self, results: &Results) -> bool {
        self.painter.max_flow.is_none()
            && matches!(self.sink, Sink::Video { encoding, .. } if results.is_flow(0, encoding))
    }

    pub fn write(
        &mut self,
        number: usize,
        place: &Place,
        frames: &[Digest],
        results: &Results,
    ) -> Result<()> {
        let name = place.stem.to_string_lossy();
        match &mut self.sink {
            Sink::Folder(contents) => {
                let mut staged = Staged::default();
                for (target, content) in self.sinks.targets(place)?.into_iter().zip(contents) {
                    // It has no number, which a resume could not keep true when frames are added.
                    let heading = Heading { frame: None, name: Some(&name) };
                    self.painter.stage(&mut staged, target, content.clone(), results, heading)?;
                }
                self.sinks.commit(place, (frames, Notes::default()), staged)
            }
            Sink::Video { target, encoding, film, encoder } => {
                let (size, picture) = self.painter.rgb8(results, 0, *encoding)?;
                let encoder = match encoder {
                    Some(encoder) => encoder,
                    None => encoder.insert(Encoder::start(target.clone(), size, film.rate)?),
                };
                if encoder.size != size {
                    let cause =
                        format!("its result is {size}, but the video's first picture is {}", encoder.size);
                    return Err(Error::invalid(cause).with_help("write a folder, or give frames of one size"));
                }
                encoder.write(&picture)
            }
            Sink::Json { file, is_list } => file.append(|out| {
                if *is_list {
                    out.write_all(if number == 0 { b"[\n" } else { b",\n" })?;
                }
                results.write_json(
                    0..results.arrays.len(),
                    Heading { frame: Some(number), name: Some(&name) },
                    out,
                )?;
                if *is_list { Ok(()) } else { writeln!(out) }
            }),
        }
    }

    /// Completes a file of all frames if the run has gone well, and otherwise drops it.
    pub fn finish(self, outcome: Result<()>) -> (Result<()>, Sinks) {
        self.painter.warn();
        let outcome = outcome.and_then(|()| match self.sink {
            Sink::Folder(_) => Ok(()),
            Sink::Video { encoder, film, .. } => {
                encoder.map_or(Ok(()), |encoder| encoder.finish(film.sound.as_deref()))
            }
            Sink::Json { mut file, is_list } => file
                .append(|out| out.write_all(if is_list { b"\n]\n" } else { b"" }))
                .and_then(|()| file.finish()),
        });
        (outcome, self.sinks)
    }
}
