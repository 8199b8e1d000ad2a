//! A model's inputs for each frame of one or more sequences.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::ModelOptions;
use crate::api::onnx::Model;
use crate::api::onnx::files::inputs::{Feed, Fitted, Inputs, Supply, same_size};
use crate::api::onnx::files::numbers::Numbers;
use crate::base::error::{Error, ErrorKind, Result};
use crate::import::onnx::Port;
use crate::import::onnx::layout::{Layout, is_alike};
use crate::io::digest::Digest;
use crate::io::identity::is_same_path;
use crate::io::video::Coding;
use crate::tools::sequence::source::Source;
use crate::tools::sequence::window::{Item, Raw, Window, Windows};

/// A folder or a video, and the inputs that share a window of its frames.
pub(super) struct Stream {
    pub path: PathBuf,
    pub source: Source,
    pub window: Window,
    /// Each with the number of frames that it takes. The first takes the earliest.
    pub ports: Vec<(Port, usize)>,
}

pub(super) struct Reader<'a> {
    model: &'a Model,
    inputs: &'a Inputs,
    /// Not empty. They are read in step, and the first names the results.
    pub streams: Vec<Stream>,
    /// What is the same for every frame.
    constants: Feed,
    numbers: Vec<(Port, Numbers)>,
}

impl<'a> Reader<'a> {
    /// `is_ordered` says whether the order of the results matters.
    pub fn open(
        model: &'a Model,
        inputs: &'a Inputs,
        options: &ModelOptions,
        is_ordered: bool,
    ) -> Result<Self> {
        let mut reader =
            Self { model, inputs, streams: Vec::new(), constants: Feed::default(), numbers: Vec::new() };
        let mut groups: Vec<(PathBuf, Vec<Port>)> = Vec::new();
        for (port, supply) in inputs.supplies(&model.network)? {
            match supply {
                Supply::Numbers(typed) => reader.numbers.push((port, typed)),
                // The same frame twice would be of no use to a model, so these two want neighbours.
                Supply::Sequence(path) => {
                    match groups
                        .iter_mut()
                        .find(|(own, ports)| is_same_path(own, &path) && is_alike(&ports[0], &port))
                    {
                        Some((_, ports)) => ports.push(port),
                        None => groups.push((path, vec![port])),
                    }
                }
                other => inputs.supply(&mut reader.constants, &port, other)?,
            }
        }
        let is_ordered = is_ordered || groups.len() > 1;
        for (path, ports) in groups {
            let asked = options.window.filter(|_| ports.len() == 1);
            let counted = |port: Port| Layout::of(&port).window(asked).map(|count| (port, count.max(1)));
            let ports = ports.into_iter().map(counted).collect::<Result<Vec<_>>>()?;
            let window = Window { frames: ports.iter().map(|(_, count)| count).sum(), ends: options.ends };
            let source = Source::open(&path, is_ordered || window.frames > 1)?;
            reader.streams.push(Stream { path, source, window, ports });
        }
        let Some(first) = reader.streams.first() else {
            return Err(Error::invalid("no input is a folder or a video"));
        };
        if let Some(asked) = options.window
            && reader.streams.iter().all(|stream| stream.window.frames != asked)
        {
            let cause = format!("--window is {asked}, but the model takes {}", first.window.frames);
            return Err(Error::invalid(format!("{cause}: input {}", first.ports[0].0))
                .with_help("leave out --window"));
        }
        // A video's frames are counted exactly only as they are read.
        let mut folders = reader.streams.iter().filter(|stream| matches!(stream.source, Source::Folder(..)));
        if let Some(one) = folders.next()
            && let Some(other) = folders.find(|other| other.source.frames() != one.source.frames())
        {
            return Err(one.uneven(one.source.frames(), other, &other.source.frames().to_string()));
        }
        Ok(reader)
    }

    pub fn first(&self) -> &Stream {
        &self.streams[0]
    }

    /// For a video it can be a little off.
    pub fn results(&self) -> usize {
        self.streams.iter().map(|stream| stream.window.results(stream.source.frames())).min().unwrap_or(0)
    }

    /// What each input is given, in words that differ when its results would.
    pub fn describe(&self) -> BTreeMap<String, String> {
        let arrays = self.constants.arrays.iter().map(|(name, array)| {
            let digest = Digest::of(array.values.bytes());
            (name, format!("({} {:?} with checksum {digest})", array.values.type_name(), array.shape()))
        });
        let numbers = self.numbers.iter().map(|(port, typed)| (&port.name, typed.to_string()));
        let streams = self.streams.iter().flat_map(|stream| &stream.ports).map(|(port, count)| {
            (
                &port.name,
                if *count == 1 { "(frames)".into() } else { format!("(frames, with --window {count})") },
            )
        });
        arrays.chain(numbers).chain(streams).map(|(name, given)| (format!("-i {name}="), given)).collect()
    }

    /// Gives each `wanted` result's inputs before `end` to `take`, until that declines.
    pub fn read(
        &self,
        end: usize,
        wanted: impl Fn(usize) -> bool,
        mut done: impl FnMut(usize, &[Digest]) -> bool,
        mut take: impl FnMut(Item<Feed>) -> bool,
    ) -> Result<()> {
        let start =
            self.streams.iter().map(|stream| Windows::new(&stream.source, stream.window, Coding::Rgb8));
        let mut all: Vec<Windows<'_, Fitted>> = start.collect::<Result<_>>()?;
        for number in 0..end {
            let moved = all.iter_mut().map(Windows::advance).collect::<Result<Vec<_>>>()?;
            if let Some(ended) = moved.iter().position(Option::is_none) {
                return self.check_end(&mut all, ended, number);
            }
            if !wanted(number) {
                continue;
            }
            let digests = all.iter_mut().map(Windows::digests).collect::<Result<Vec<_>>>()?.concat();
            let work = (!done(number, &digests)).then(|| self.feed(&mut all, number)).transpose()?;
            if !take(Item { number, digests, work }) {
                break;
            }
        }
        Ok(())
    }

    /// One stream has `ended` after so many results. The others must have as many frames.
    fn check_end(&self, all: &mut [Windows<'_, Fitted>], ended: usize, results: usize) -> Result<()> {
        let (stream, count) = (&self.streams[ended], all[ended].read);
        if results == 0 {
            let cause = format!(
                "the model needs at least {} frames, but this has {count}",
                stream.window.frames.min(2)
            );
            return Err(Error::file(ErrorKind::InvalidInput, &stream.path, cause));
        }
        for (other, windows) in self.streams.iter().zip(all) {
            while windows.read <= count && windows.advance()?.is_some() {}
            if windows.read != count {
                return Err(stream.uneven(count, other, if windows.read > count { "more" } else { "fewer" }));
            }
        }
        Ok(())
    }

    fn feed(&self, all: &mut [Windows<'_, Fitted>], number: usize) -> Result<Feed> {
        let mut feed = Feed::default();
        for (Stream { source, ports, .. }, windows) in self.streams.iter().zip(all) {
            let frames = windows.frames(|_, raw| match raw {
                Raw::File(path) => self.inputs.open(path, &ports[0].0),
                Raw::Decoded(picture) => self.inputs.fitted(picture.frame, &ports[0].0),
            })?;
            let place = if frames.len() > 1 { "around " } else { "" };
            let blame = |error: Error| error.within(format_args!("{place}{}", source.describe(number)));
            same_size(&frames).map_err(blame)?;
            let mut rest = &frames[..];
            for (port, count) in ports {
                self.inputs.stack(&mut feed, port, &rest[..*count]).map_err(blame)?;
                rest = &rest[*count..];
            }
        }
        let Feed { arrays, fits } = self.constants.clone();
        feed.arrays.extend(arrays);
        feed.fits.extend(fits);
        feed.add_numbers(&self.numbers, &self.model.network)?;
        Ok(feed)
    }
}

impl Stream {
    fn uneven(&self, count: usize, other: &Self, others: &str) -> Error {
        let [one, other] = [self, other].map(|stream| stream.path.display());
        Error::invalid(format!("{one} has {count} frames, but {other} has {others}"))
            .with_help("sequences are read in step, so give each the same number of frames")
    }
}
