//! Where a sequence's results go: folders with a file for each pair, and videos.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::SequenceOptions;
use super::source::Source;
use crate::error::{Error, ErrorKind, Result};
use crate::io::folder::{has_extension, is_frame_name};
use crate::io::target::{Target, unwritable};
use crate::io::temporary::sweep;
use crate::io::video::{Encoder, is_video_name};
use crate::io::{Format, Outputs, Product, Products, Size};
use crate::pair::Request;

/// PAL's, and ffmpeg's own for pictures.
const DEFAULT_RATE: f64 = 25.0;

/// Endings of a name that was hardly meant for a new folder.
const FILE_EXTENSIONS: [&str; 11] =
    ["flo", "pfm", "npy", "npz", "gif", "mpg", "mpeg", "wmv", "flv", "ogv", "ts"];

/// A file for each pair.
pub(super) struct Series {
    folder: PathBuf,
    pub product: Product,
    pub format: Format,
}

impl Series {
    /// An empty file that says that the folder holds backward results, which their names cannot.
    pub fn backward_mark(&self) -> PathBuf {
        self.folder.join(".anywarp-backward")
    }

    pub fn file(&self, stem: &OsStr) -> PathBuf {
        let mut name = stem.to_owned();
        name.push(self.format.ending());
        self.folder.join(name)
    }
}

#[derive(Default)]
pub(super) struct Sinks {
    pub series: Vec<Series>,
    pub videos: Vec<(Product, Encoder)>,
    /// The folders made here, outermost first.
    made: Vec<PathBuf>,
    backward: bool,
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
        let (videos, folders): (Vec<_>, Vec<_>) = request.outputs.iter().partition(|(_, name)| {
            is_video_name(name)
                && !name.is_dir()
                && !name.to_string_lossy().ends_with(std::path::is_separator)
        });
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
        let mut sinks = Self::default();
        sinks.backward = request.backward;
        for (product, folder) in folders {
            sinks.make(folder)?;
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
                sinks.series.push(Series { folder: folder.clone(), product: *product, format });
            }
            sweep(folder);
        }
        sinks.spare_inputs(source, request)?;
        sinks.files(&source.stem(request.directed([0, 1])[0]))?;

        let rate = options.rate.or(if let Source::Video(video) = source { video.rate } else { None });
        for (product, name) in videos {
            let target = Target::check(name, &[input], sinks.videos.iter().map(|(_, video)| &video.target))?;
            sweep(target.path.parent().unwrap_or(&target.path));
            sinks.videos.push((*product, Encoder::start(target, size, rate.unwrap_or(DEFAULT_RATE))?));
        }
        Ok(sinks)
    }

    fn make(&mut self, folder: &Path) -> Result<()> {
        if folder.is_dir() {
            return Ok(());
        }
        if folder.exists() || is_frame_name(folder) || has_extension(folder, &FILE_EXTENSIONS) {
            return Err(refusal(
                folder,
                "this names one file, but a sequence has a result for each pair",
                "name a folder (--format chooses its files), or a video: .mp4, .mov, .mkv, .webm or .avi",
            ));
        }
        let missing: Vec<_> =
            folder.ancestors().take_while(|path| fs::symlink_metadata(path).is_err()).collect();
        self.made.extend(missing.into_iter().rev().map(Path::to_owned));
        fs::create_dir_all(folder).map_err(|error| unwritable(error).within(folder.display()))
    }

    /// Frames are often links into another folder, which may be the one written to.
    fn spare_inputs(&self, source: &Source, request: &Request) -> Result<()> {
        let inputs: HashMap<_, _> =
            source.files().iter().filter_map(|file| Some((file.canonicalize().ok()?, file))).collect();
        for pair in 0..source.pairs() {
            let stem = source.stem(request.directed([pair, pair + 1])[0]);
            for file in self.series.iter().map(|series| series.file(&stem)) {
                if let Some(input) = file.canonicalize().ok().and_then(|path| inputs.get(&path)) {
                    let cause = format!("this output is also the input {}", input.display());
                    return Err(refusal(
                        &file,
                        &cause,
                        "choose another folder, so that the input is not overwritten",
                    ));
                }
            }
        }
        Ok(())
    }

    fn files(&self, stem: &OsStr) -> Result<Outputs> {
        let add = |all: Outputs, series: &Series| {
            all.and(series.product, &series.file(stem), Some(series.format), &[])
        };
        self.series.iter().try_fold(Outputs::default(), add)
    }

    /// The colour scales are those of pictures and of videos.
    pub fn write(
        &mut self,
        stem: &OsStr,
        products: &Products,
        [pictures, videos]: [Option<f64>; 2],
    ) -> Result<()> {
        for mark in
            self.series.iter().map(Series::backward_mark).filter(|mark| self.backward && !mark.exists())
        {
            fs::write(&mark, "").map_err(|error| unwritable(error).within(mark.display()))?;
        }
        self.files(stem)?.write_products(products, pictures)?;
        self.videos
            .iter_mut()
            .try_for_each(|(product, video)| video.write(&products.picture(*product, videos)))
    }

    pub fn finish(mut self) -> Result<()> {
        // Only now have all backward results been replaced. A mark that stays merely refuses a resume.
        for series in self.series.iter().filter(|_| !self.backward) {
            fs::remove_file(series.backward_mark()).ok();
        }
        self.videos.drain(..).try_for_each(|(_, video)| video.finish())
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

fn is_same_folder(folder: &Path, other: &Path) -> bool {
    other.is_dir() && same_file::is_same_file(folder, other).unwrap_or(false)
}

pub(super) fn refusal(path: &Path, cause: &str, help: &str) -> Error {
    Error::file(ErrorKind::InvalidInput, path, cause).with_help(help)
}
