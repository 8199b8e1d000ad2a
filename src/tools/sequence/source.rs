//! A folder of frames, numbered files, or a video.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::base::error::{Error, ErrorKind, Result};
use crate::io::folder;
use crate::io::numbered::{self, FrameRange, Pattern};
use crate::io::video::{Coding, Video, is_video_name};
use crate::media::{Direction, Frame, Size};

/// PAL's, and ffmpeg's own for pictures.
const DEFAULT_RATE: f64 = 25.0;

/// Whether an input is a folder, a pattern or a video.
pub fn is_sequence(path: &Path) -> bool {
    path.is_dir() || numbered::is_numbered(path) || is_video_name(path)
}

/// What a result is named after: the frame whose pixels it describes. The direction says which series have it.
pub(super) struct Place {
    pub stem: OsString,
    pub number: i64,
    pub direction: Direction,
}

impl Place {
    pub fn file(&self, pattern: Option<&Pattern>, ending: &str) -> OsString {
        match pattern {
            Some(pattern) => pattern.name(self.number).into(),
            None => OsString::from_iter([&self.stem, OsStr::new(ending)]),
        }
    }
}

pub(super) enum Source {
    /// With the frames' numbers, if their names have any.
    Folder(Vec<PathBuf>, Option<Vec<i64>>),
    Video(Video),
}

impl Source {
    /// Unless it `is_ordered`, a folder's names need not settle the order of its frames.
    #[cfg(feature = "onnx")]
    pub fn open(path: &Path, is_ordered: bool) -> Result<Self> {
        if path.is_dir() {
            return folder::any_frames(path, is_ordered).map(|frames| Self::Folder(frames, None));
        }
        // Any file in an unknown format is tried as a video, though it was hardly meant as one.
        Video::open(path).map(Self::Video).map_err(|error| match error.kind() {
            ErrorKind::Format if !is_video_name(path) => error.with_help(
                "an input is a picture, a .npy or .safetensors file, a folder of frames or a whole video",
            ),
            _ => error,
        })
    }

    /// One with at least two frames, unless it is a video, which [`size`](Self::size) checks.
    pub fn of_pairs(path: &Path, range: Option<FrameRange>) -> Result<Self> {
        let unnumbered = |what: &str| {
            Error::file(
                ErrorKind::InvalidInput,
                path,
                format!("--frames goes by the numbers in files' names, but {what}"),
            )
            .with_help("leave out --frames, or give a pattern such as shot.%04d.exr")
        };
        let frames = match (Pattern::of(path), range) {
            (Some(pattern), _) => numbered::frames(path, pattern, range)?,
            (None, _) if path.is_dir() => {
                let frames = folder::frames(path)?;
                let numbers = numbered::numbers_in(&frames);
                let Some(range) = range else { return Ok(Self::Folder(frames, numbers)) };
                let numbers = numbers.ok_or_else(|| unnumbered("these do not count up"))?;
                range.select(path, &numbers.into_iter().zip(frames).collect::<Vec<_>>())?
            }
            (None, None) => return Video::open(path).map(Self::Video),
            (None, Some(_)) => return Video::open(path).and(Err(unnumbered("this is a video"))),
        };
        let (numbers, frames) = frames.into_iter().unzip();
        Ok(Self::Folder(frames, Some(numbers)))
    }

    /// That of its first frame, in this layer of an OpenEXR file.
    pub fn size(&self, layer: Option<&str>) -> Result<Size> {
        let video = match self {
            Self::Folder(frames, _) => return Ok(Frame::open_layer(&frames[0], layer)?.size()),
            Self::Video(_) if layer.is_some() => {
                return Err(Error::invalid("a video has no layers").with_help("leave out --layer"));
            }
            Self::Video(video) => video,
        };
        let mut decoder = video.decoder(Coding::Rgb8)?;
        if !(decoder.advance()? && decoder.advance()?) {
            return Err(Error::file(
                ErrorKind::InvalidInput,
                &video.path,
                "flow needs at least 2 frames, but the video has fewer",
            )
            .with_help("for two pictures, give both: anywarp flow A B"));
        }
        Ok(decoder.take().0)
    }

    /// Exact for a folder, and close for a video.
    pub fn frames(&self) -> usize {
        match self {
            Self::Folder(frames, _) => frames.len(),
            Self::Video(video) => video.frames,
        }
    }

    pub fn pairs(&self) -> usize {
        self.frames().max(2) - 1
    }

    /// The frames a second of a video that is made from it.
    pub fn rate(&self, asked: Option<f64>) -> f64 {
        asked.or(if let Self::Video(video) = self { video.rate } else { None }).unwrap_or(DEFAULT_RATE)
    }

    /// All that are read.
    pub fn files(&self) -> &[PathBuf] {
        match self {
            Self::Folder(frames, _) => frames,
            Self::Video(video) => &video.files,
        }
    }

    /// Frames with no numbers of their own are counted from 0.
    pub fn place(&self, frame: usize, direction: Direction) -> Place {
        let (stem, numbers) = match self {
            Self::Folder(frames, numbers) => {
                (frames[frame].file_stem().unwrap_or_default().to_owned(), numbers.as_ref())
            }
            Self::Video(_) => (format!("{frame:06}").into(), None),
        };
        Place { stem, number: numbers.map_or(frame as i64, |numbers| numbers[frame]), direction }
    }

    pub fn describe(&self, frame: usize) -> String {
        match self {
            Self::Folder(frames, _) => frames[frame].display().to_string(),
            Self::Video(video) => format!("frame {frame} of {}", video.path.display()),
        }
    }
}
