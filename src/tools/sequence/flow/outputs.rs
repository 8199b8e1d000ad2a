//! Flow and masks into folders with a file for each pair, and into videos.

use std::ffi::OsStr;
use std::path::Path;

use super::SequenceOptions;
use crate::base::error::{Error, Result};
use crate::io::digest::Digest;
use crate::io::video::Encoder;
use crate::io::{Format, Outputs};
use crate::media::{Product, Products, Size};
use crate::tools::pair::Request;
use crate::tools::sequence::settings::{FlowSettings, Settings};
use crate::tools::sequence::sinks::{Sinks, cannot_resume, is_video};
use crate::tools::sequence::source::Source;

pub(super) struct FlowOutputs {
    // Declared first, so that their unfinished files are gone when empty folders are removed.
    pub videos: Vec<(Product, Encoder)>,
    pub sinks: Sinks,
    /// What each of the folders' series holds, in their order.
    kinds: Vec<(Product, Format)>,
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
        let (videos, folders): (Vec<_>, Vec<_>) =
            request.outputs.iter().partition(|(_, name)| is_video(name));
        if let Some((_, name)) = videos.first().filter(|_| options.resume) {
            return Err(cannot_resume(name, "a video", "write only folders"));
        }
        if !options.formats.is_empty() && !folders.iter().any(|(product, _)| *product == Product::Flow) {
            return Err(Error::invalid("--format is for a folder of flow files, but none is written")
                .with_help("add -o FOLDER, or leave out --format"));
        }
        let sinks = Sinks::new(source.files().iter().chain(&options.weights), vec![input.to_owned()]);
        let (mut outputs, mut kinds) = (Self { videos: Vec::new(), sinks, kinds: Vec::new() }, Vec::new());
        for (product, folder) in folders {
            let index = outputs.sinks.folder(folder)?;
            let formats = match product {
                Product::Flow if options.formats.is_empty() => &[Format::Flo],
                Product::Flow => &options.formats[..],
                _ => &[Format::Wheel],
            };
            for &format in formats {
                let settings = FlowSettings::new(*product, format, size, request, &options.method);
                outputs.sinks.add_series(index, Settings::Flow(settings))?;
                kinds.push((index, (*product, format)));
            }
        }
        kinds.sort_by_key(|&(folder, _)| folder);
        outputs.kinds = kinds.into_iter().map(|(_, kind)| kind).collect();
        let stem = |pair: usize| source.stem(request.directed([pair, pair + 1])[0]);
        outputs.files(&stem(0))?;

        for (product, name) in videos {
            let encoder = Encoder::start(outputs.sinks.whole(name)?, size, source.rate(options.rate))?;
            outputs.videos.push((*product, encoder));
        }
        outputs.sinks.check_all_files((0..source.pairs()).map(stem))?;
        Ok(outputs)
    }

    fn files(&self, stem: &OsStr) -> Result<Outputs> {
        self.sinks.files(stem).zip(&self.kinds).try_fold(
            Outputs::default(),
            |all, (file, &(product, format))| {
                all.and(product, &file, Some(format), self.sinks.inputs.find(&file).as_slice())
            },
        )
    }

    /// The colour scales are those of pictures and of videos.
    pub fn write(
        &mut self,
        stem: &OsStr,
        frames: &[Digest],
        products: &Products,
        [pictures, videos]: [Option<f64>; 2],
    ) -> Result<()> {
        self.sinks.commit(
            stem,
            frames,
            self.files(stem)?.stage(&products.flow, &products.masks, pictures)?,
        )?;
        self.videos
            .iter_mut()
            .try_for_each(|(product, video)| video.write(&products.picture(*product, videos)))
    }

    pub fn finish_videos(&mut self) -> Result<()> {
        self.videos.drain(..).try_for_each(|(_, video)| video.finish(None))
    }
}
