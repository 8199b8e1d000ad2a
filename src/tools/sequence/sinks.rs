//! Where a sequence's results go: folders with a file for each pair, and videos.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::SequenceOptions;
use super::folder::{Folder, Series, name};
use super::record::{self, Entry};
use super::settings::Settings;
use super::source::Source;
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::digest::Digest;
use crate::io::folder::{has_extension, is_frame_name};
use crate::io::identity::InputFiles;
use crate::io::target::{Target, also_an_input, given_twice, resolve, unwritable};
use crate::io::temporary::sweep;
use crate::io::video::{Encoder, is_video_name};
use crate::io::{Format, Outputs};
use crate::media::{Product, Products, Size};
use crate::tools::pair::Request;

/// PAL's, and ffmpeg's own for pictures.
const DEFAULT_RATE: f64 = 25.0;

/// Endings of a name that was hardly meant for a new folder.
const FILE_EXTENSIONS: [&str; 11] =
    ["flo", "pfm", "npy", "npz", "gif", "mpg", "mpeg", "wmv", "flv", "ogv", "ts"];

pub(super) struct Sinks {
    pub folders: Vec<Folder>,
    pub videos: Vec<(Product, Encoder)>,
    /// The folders made here, outermost first.
    made: Vec<PathBuf>,
    inputs: InputFiles,
}

impl Sinks {
    /// Makes the folders, starts the encoders, and refuses whatever would harm an input or another output.
    pub fn open(
        input: &Path,
        source: &Source,
        size: Size,
        request: &Request,
        options: &SequenceOptions,
    ) -> Result<Self> {
        let (videos, folders): (Vec<_>, Vec<_>) = request
            .outputs
            .iter()
            .partition(|(_, name)| is_video_name(name) && !name.is_dir() && !ends_in_separator(name));
        if let Some((_, name)) = videos.first().filter(|_| options.resume) {
            return Err(refusal(
                name,
                "a video is written whole, so it cannot be resumed",
                "leave out --resume, or write only folders",
            ));
        }
        if !options.formats.is_empty() && !folders.iter().any(|(product, _)| *product == Product::Flow) {
            return Err(Error::invalid("--format is for a folder of flow files, but none is written")
                .with_help("add -o FOLDER, or leave out --format"));
        }
        let inputs = InputFiles::new(source.files().iter().chain(&options.weights));
        let mut sinks = Self { folders: Vec::new(), videos: Vec::new(), made: Vec::new(), inputs };
        for (product, folder) in folders {
            sinks.make(folder)?;
            let known = sinks.folders.iter().position(|known| is_same_folder(&known.path, folder));
            let index = known.unwrap_or(sinks.folders.len());
            if known.is_none() {
                let record = sinks.target(&folder.join(record::NAME))?;
                sinks.folders.push(Folder { path: folder.clone(), record, series: Vec::new() });
            }
            let formats = match product {
                Product::Flow if options.formats.is_empty() => &[Format::Flo],
                Product::Flow => &options.formats[..],
                _ => &[Format::Wheel],
            };
            for &format in formats {
                if is_frame_name(&Path::new("frame").with_extension(&format.ending()[1..]))
                    && is_same_folder(folder, input)
                {
                    return Err(refusal(
                        folder,
                        "pictures written to the input folder would replace frames, or be taken for them",
                        "choose another folder",
                    ));
                }
                let settings = Arc::new(Settings::new(*product, format, size, request, &options.method));
                sinks.folders[index].series.push(Series { format, settings });
            }
        }
        sinks.files(&source.stem(request.directed([0, 1])[0]))?;

        let rate = options.rate.or(if let Source::Video(video) = source { video.rate } else { None });
        for (product, name) in videos {
            let encoder = Encoder::start(sinks.target(name)?, size, rate.unwrap_or(DEFAULT_RATE))?;
            sinks.videos.push((*product, encoder));
        }
        sinks.check_all_files(source, request)?;
        Ok(sinks)
    }

    /// Checks a video or a record.
    fn target(&self, name: &Path) -> Result<Target> {
        Target::check(
            name,
            self.inputs.find(name).as_slice(),
            self.videos.iter().map(|(_, video)| &video.target),
        )
    }

    fn series(&self) -> impl Iterator<Item = (&Folder, &Series)> {
        self.folders.iter().flat_map(|folder| folder.series.iter().map(move |series| (folder, series)))
    }

    fn make(&mut self, folder: &Path) -> Result<()> {
        if folder.is_dir() {
            return Ok(());
        }
        let looks_like_a_file = is_frame_name(folder) || has_extension(folder, &FILE_EXTENSIONS);
        if folder.exists() || (looks_like_a_file && !ends_in_separator(folder)) {
            return Err(refusal(
                folder,
                "this names one file, but a sequence has a result for each pair",
                "name a folder (--format chooses its files), or a video: .mp4, .mov, .mkv, .webm or .avi",
            ));
        }
        let parts: Vec<_> = folder.ancestors().filter(|part| !part.as_os_str().is_empty()).collect();
        for part in parts.into_iter().rev() {
            match fs::create_dir(part) {
                Ok(()) => self.made.push(part.to_owned()),
                Err(_) if part.is_dir() => {}
                Err(error) => return Err(unwritable(error).within(folder.display())),
            }
        }
        Ok(())
    }

    /// Frames are often links into another folder, which may be the one written to. Results of two pairs can meet
    /// too: through links, or as `a` + `.kitti.png` and `a.kitti` + `.png` do.
    fn check_all_files(&self, source: &Source, request: &Request) -> Result<()> {
        let stems = (0..source.pairs()).map(|pair| source.stem(request.directed([pair, pair + 1])[0]));
        let results = stems
            .flat_map(|stem| self.series().map(move |(folder, series)| folder.path.join(series.file(&stem))));
        let videos = self.videos.iter().map(|(_, video)| video.target.name.clone());
        let mut taken = HashMap::new();
        for file in videos.chain(results) {
            let blame = |error: Error| error.within(file.display());
            if let Some(input) = self.inputs.find(&file) {
                return Err(blame(also_an_input(input)));
            }
            let path = resolve(&file).map_err(blame)?;
            let place = (path.parent().map(Path::to_owned), path.file_name().map(OsStr::to_ascii_lowercase));
            if let Some(first) = taken.insert(place, file.clone()) {
                return Err(blame(given_twice(&first)));
            }
        }
        Ok(())
    }

    fn files(&self, stem: &OsStr) -> Result<Outputs> {
        self.series().try_fold(Outputs::default(), |all, (folder, series)| {
            let file = folder.path.join(series.file(stem));
            all.and(series.settings.product, &file, Some(series.format), self.inputs.find(&file).as_slice())
        })
    }

    /// Removes what killed runs have left unfinished.
    pub fn sweep(&self) {
        let videos = self.videos.iter().filter_map(|(_, video)| video.target.path.parent());
        for folder in self.folders.iter().map(|folder| folder.path.as_path()).chain(videos) {
            sweep(folder, &self.inputs);
        }
    }

    /// The colour scales are those of pictures and of videos.
    pub fn write(
        &mut self,
        stem: &OsStr,
        frames: [Digest; 2],
        products: &Products,
        [pictures, videos]: [Option<f64>; 2],
    ) -> Result<()> {
        let staged = self.files(stem)?.stage(&products.flow, &products.masks, pictures)?;
        // The entries go first, so that a killed run leaves no file without one.
        for ((folder, series), content) in self.series().zip(staged.digests()?) {
            let (file, settings) = (name(series.file(stem)), series.settings.clone());
            Entry { file, content, frames, settings }.append(&folder.record)?;
        }
        staged.commit()?;
        self.videos
            .iter_mut()
            .try_for_each(|(product, video)| video.write(&products.picture(*product, videos)))
    }

    pub fn finish_videos(&mut self) -> Result<()> {
        self.videos.drain(..).try_for_each(|(_, video)| video.finish())
    }

    /// [Closes](Folder::close) the folders, warns of the older results in them, and gives their number.
    pub fn close(self, pairs: &[(OsString, [Digest; 2])]) -> Result<usize> {
        let mut count = 0;
        for folder in &self.folders {
            let older = folder.close(pairs, &self.inputs)?;
            let files = match &older[..] {
                [] => continue,
                [only] => format!("an older result that is not from this run: {}", name(only)),
                [first, .., last] => {
                    format!(
                        "{} older results that are not from this run, from {} to {}",
                        older.len(),
                        name(first),
                        name(last)
                    )
                }
            };
            log::warn!("{} still holds {files}", folder.path.display());
            count += older.len();
        }
        Ok(count)
    }
}

impl Drop for Sinks {
    /// A run that wrote nothing leaves no empty folder. Any other cannot be removed this way.
    fn drop(&mut self) {
        self.videos.clear();
        for folder in self.made.iter().rev() {
            fs::remove_dir(folder).ok();
        }
    }
}

fn ends_in_separator(name: &Path) -> bool {
    name.to_string_lossy().ends_with(std::path::is_separator)
}

fn is_same_folder(folder: &Path, other: &Path) -> bool {
    other.is_dir() && same_file::is_same_file(folder, other).unwrap_or(false)
}

pub(super) fn refusal(path: &Path, cause: &str, help: &str) -> Error {
    Error::file(ErrorKind::InvalidInput, path, cause).with_help(help)
}
