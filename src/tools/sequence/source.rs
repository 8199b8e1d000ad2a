//! A folder of frames, or a video.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, ErrorKind, Result};
use crate::io::folder;
use crate::io::video::Video;
use crate::media::{Frame, Size};

/// PAL's, and ffmpeg's own for pictures.
const DEFAULT_RATE: f64 = 25.0;

pub(super) enum Source {
    Folder(Vec<PathBuf>),
    Video(Video),
}

impl Source {
    /// Unless it `is_ordered`, a folder's names need not settle the order of its frames.
    #[cfg(feature = "onnx")]
    pub fn open(path: &Path, is_ordered: bool) -> Result<Self> {
        if path.is_dir() {
            return folder::any_frames(path, is_ordered).map(Self::Folder);
        }
        // Any file in an unknown format is tried as a video, though it was hardly meant as one.
        Video::open(path).map(Self::Video).map_err(|error| match error.kind() {
            ErrorKind::Format if !crate::io::video::is_video_name(path) => error.with_help(
                "an input is a picture, a .npy or .safetensors file, a folder of frames or a whole video",
            ),
            _ => error,
        })
    }

    /// One with at least two frames, and the size of its first.
    pub fn of_pairs(path: &Path) -> Result<(Self, Size)> {
        if path.is_dir() {
            let frames = folder::frames(path)?;
            let size = Frame::open(&frames[0])?.size();
            return Ok((Self::Folder(frames), size));
        }
        let video = Video::open(path)?;
        let mut decoder = video.decoder()?;
        if !(decoder.advance()? && decoder.advance()?) {
            return Err(Error::file(
                ErrorKind::InvalidInput,
                path,
                "flow needs at least 2 frames, but the video has fewer",
            )
            .with_help("for two pictures, give both: anywarp flow A B"));
        }
        let size = decoder.take().0;
        drop(decoder);
        Ok((Self::Video(video), size))
    }

    /// Exact for a folder, and close for a video.
    pub fn frames(&self) -> usize {
        match self {
            Self::Folder(frames) => frames.len(),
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
            Self::Folder(frames) => frames,
            Self::Video(video) => &video.files,
        }
    }

    /// What the outputs of a frame are named after.
    pub fn stem(&self, frame: usize) -> OsString {
        match self {
            Self::Folder(frames) => frames[frame].file_stem().unwrap_or_default().to_owned(),
            Self::Video(_) => format!("{frame:06}").into(),
        }
    }

    pub fn describe(&self, frame: usize) -> String {
        match self {
            Self::Folder(frames) => frames[frame].display().to_string(),
            Self::Video(video) => format!("frame {frame} of {}", video.path.display()),
        }
    }
}
