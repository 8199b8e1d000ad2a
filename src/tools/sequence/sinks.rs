//! Where a sequence's results go: folders with files for each pair or frame, and files that hold all, such as videos.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Summary;
use super::folder::{Folder, name};
use super::record::{self, Entry, Notes};
use super::settings::Settings;
use super::source::Place;
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::Staged;
use crate::io::digest::Digest;
use crate::io::folder::{has_extension, is_frame_name};
use crate::io::identity::{InputFiles, is_same_path};
use crate::io::numbered::Pattern;
use crate::io::target::{Target, also_an_input, given_twice, resolve, unwritable};
use crate::io::temporary::sweep;
use crate::io::video::is_video_name;

/// Where the backward results go, inside the folder of the forward ones, if both are computed.
pub(super) const BACKWARD_FOLDER: &str = "backward";

/// Endings of a name that was hardly meant for a new folder.
const FILE_EXTENSIONS: [&str; 14] = [
    "flo",
    "pfm",
    "npy",
    "npz",
    "safetensors",
    "csv",
    "txt",
    "gif",
    "mpg",
    "mpeg",
    "wmv",
    "flv",
    "ogv",
    "ts",
];

/// It refuses whatever would harm an input or another output.
pub(super) struct Sinks {
    pub folders: Vec<Folder>,
    /// The files that hold all results.
    wholes: Vec<Target>,
    /// The folders made here, outermost first.
    made: Vec<PathBuf>,
    pub inputs: InputFiles,
    /// The folders and videos that are read.
    sources: Vec<PathBuf>,
    /// Whether the frames were picked from among others, which other runs may have taken.
    pub is_part: bool,
}

impl Sinks {
    /// For a job that reads these `files`.
    pub fn new<'a>(files: impl IntoIterator<Item = &'a PathBuf>, sources: Vec<PathBuf>) -> Self {
        Self {
            folders: Vec::new(),
            wholes: Vec::new(),
            made: Vec::new(),
            inputs: InputFiles::new(files),
            sources,
            is_part: false,
        }
    }

    /// Makes a folder, and gives its index. It must then get a series.
    pub fn folder(&mut self, path: &Path) -> Result<usize> {
        self.make(path)?;
        if let Some(known) = self.folders.iter().position(|known| is_same_path(&known.path, path)) {
            return Ok(known);
        }
        let record = self.target(&path.join(record::NAME), &self.wholes)?;
        self.folders.push(Folder { path: path.to_owned(), record, series: Vec::new() });
        Ok(self.folders.len() - 1)
    }

    pub fn add_series(&mut self, folder: usize, settings: Settings) -> Result<()> {
        let Folder { path, series, .. } = &mut self.folders[folder];
        if is_frame_name(format!("frame{}", settings.ending()).as_ref())
            && self.sources.iter().any(|source| is_same_path(path, source))
        {
            return Err(refusal(
                path,
                "pictures written to the input folder would replace frames, or be taken for them",
                "choose another folder",
            ));
        }
        series.push(Arc::new(settings));
        Ok(())
    }

    /// Checks a file that holds all results.
    pub fn whole(&mut self, name: &Path) -> Result<Target> {
        let target = self.target(name, &self.wholes)?;
        self.wholes.push(target.clone());
        Ok(target)
    }

    fn target(&self, name: &Path, earlier: &[Target]) -> Result<Target> {
        Target::check(name, self.inputs.find(name).as_slice(), earlier)
    }

    fn series<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = (&'a Folder, &'a Arc<Settings>)> {
        self.folders
            .iter()
            .flat_map(move |folder| folder.series_of(place).map(move |series| (folder, series)))
    }

    /// One pair's or frame's, folder by folder.
    pub fn files<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = (PathBuf, &'a Settings)> {
        self.series(place).map(move |(folder, series)| (folder.path.join(series.file(place)), &**series))
    }

    /// The same, checked.
    pub fn targets(&self, place: &Place) -> Result<Vec<Target>> {
        self.files(place).try_fold(Vec::new(), |mut all, (file, _)| {
            all.push(self.target(&file, &all)?);
            Ok(all)
        })
    }

    fn make(&mut self, folder: &Path) -> Result<()> {
        if folder.is_dir() {
            return Ok(());
        }
        let looks_like_a_file = is_frame_name(folder) || has_extension(folder, &FILE_EXTENSIONS);
        if folder.exists() || (looks_like_a_file && !ends_in_separator(folder)) {
            return Err(refusal(
                folder,
                "this names one file, but a sequence has many results",
                "name a folder (--format chooses its files), a pattern such as out.%04d.exr, or a video: .mp4, .mov, .mkv, .webm or .avi",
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
    pub fn check_all_files(&self, places: impl Iterator<Item = Place>) -> Result<()> {
        let results = places.flat_map(|place| self.files(&place).map(|(file, _)| file).collect::<Vec<_>>());
        let wholes = self.wholes.iter().map(|target| target.name.clone());
        let mut taken = HashMap::new();
        for file in wholes.chain(results) {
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

    /// Removes what killed runs have left unfinished.
    pub fn sweep(&self) {
        let beside = self.wholes.iter().filter_map(|target| target.path.parent());
        for folder in self.folders.iter().map(|folder| folder.path.as_path()).chain(beside) {
            sweep(folder, &self.inputs);
        }
    }

    /// Records the [files](Self::files) that were made from these frames, and gives them their names.
    pub fn commit(&self, place: &Place, (frames, notes): (&[Digest], Notes), staged: Staged) -> Result<()> {
        // The entries go first, so that a killed run leaves no file without one.
        for ((folder, series), content) in self.series(place).zip(staged.digests()?) {
            let (file, settings) = (name(series.file(place)), series.clone());
            Entry { file, content, frames: frames.to_vec(), settings, notes }.append(&folder.record)?;
        }
        staged.commit()
    }

    /// Ends a run that has `reached` these results, given as their places and frames.
    pub fn close(
        &self,
        outcome: Result<()>,
        summary: Summary,
        reached: &[(Place, Vec<Digest>)],
    ) -> Result<Summary> {
        // A run that fails midway may leave its own results beside older ones.
        let older = if outcome.is_ok() || summary.computed > 0 { self.older(reached) } else { Ok(0) };
        Ok(Summary { older: outcome.and(older)?, ..summary })
    }

    /// [Closes](Folder::close) the folders, warns of the older results in them, and gives their number.
    fn older(&self, reached: &[(Place, Vec<Digest>)]) -> Result<usize> {
        let mut count = 0;
        for folder in &self.folders {
            let older = folder.close(reached, &self.inputs, self.is_part)?;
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
        for folder in self.made.iter().rev() {
            fs::remove_dir(folder).ok();
        }
    }
}

pub(super) fn ends_in_separator(name: &Path) -> bool {
    name.to_string_lossy().ends_with(std::path::is_separator)
}

/// The folder that a name stands for, and the pattern of its files if it has one.
pub(super) fn split_pattern(name: &Path) -> (&Path, Option<Pattern>) {
    Pattern::of(name).map_or((name, None), |(folder, pattern)| (folder, Some(pattern)))
}

/// Whether an output's name is that of a video.
pub(super) fn is_video(name: &Path) -> bool {
    is_video_name(name) && !name.is_dir() && !ends_in_separator(name)
}

pub(super) fn cannot_resume(name: &Path, what: &str, instead: &str) -> Error {
    refusal(
        name,
        &format!("{what} is written whole, so it cannot be resumed"),
        &format!("leave out --resume, or {instead}"),
    )
}

pub(super) fn refusal(path: &Path, cause: &str, help: &str) -> Error {
    Error::file(ErrorKind::InvalidInput, path, cause).with_help(help)
}
