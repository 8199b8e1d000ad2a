//! The frames of a folder or a video, as pairs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::io::video::{Decoder, Video};
use crate::io::{Frame, Size, folder};
use crate::pair::same_size;

/// A pair's number, which is that of its earlier frame, and its frames.
pub(super) type Pair = (usize, [Arc<Frame>; 2]);

pub(super) enum Source {
    Folder(Vec<PathBuf>),
    Video(Video),
}

impl Source {
    /// The source and the size of its first frame.
    pub fn open(path: &Path) -> Result<(Self, Size)> {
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
        let size = decoder.frame().size();
        drop(decoder);
        Ok((Self::Video(video), size))
    }

    /// Exact for a folder, and close for a video.
    pub fn pairs(&self) -> usize {
        match self {
            Self::Folder(frames) => frames.len() - 1,
            Self::Video(video) => video.frames.max(2) - 1,
        }
    }

    pub fn files(&self) -> &[PathBuf] {
        match self {
            Self::Folder(frames) => frames,
            Self::Video(video) => std::slice::from_ref(&video.path),
        }
    }

    /// What the outputs of a frame are named after.
    pub fn stem(&self, frame: usize) -> OsString {
        match self {
            Self::Folder(frames) => frames[frame].file_stem().unwrap_or_default().to_owned(),
            Self::Video(_) => format!("{frame:06}").into(),
        }
    }

    fn describe(&self, frame: usize) -> String {
        match self {
            Self::Folder(frames) => frames[frame].display().to_string(),
            Self::Video(video) => format!("frame {frame} of {}", video.path.display()),
        }
    }

    /// Gives each `wanted` pair before `end` to `take`, until that declines. A frame is read at most once.
    pub fn read(
        &self,
        size: Size,
        end: usize,
        wanted: impl Fn(usize) -> bool,
        mut take: impl FnMut(Pair) -> bool,
    ) -> Result<()> {
        let (mut decoder, end): (Option<Decoder<'_>>, _) = match self {
            Self::Folder(_) => (None, end.min(self.pairs())),
            Self::Video(video) => (Some(video.decoder()?), end),
        };
        let mut earlier = None;
        for index in 0..=end {
            if decoder.as_mut().map(Decoder::advance).transpose()? == Some(false) {
                break;
            }
            let starts_a_pair = index < end && wanted(index);
            if earlier.is_none() && !starts_a_pair {
                continue;
            }
            let frame = Arc::new(match &decoder {
                Some(decoder) => decoder.frame(),
                None => Frame::open(&self.files()[index])?,
            });
            same_size((&self.describe(0), size), (&self.describe(index), frame.size()))?;
            if earlier.is_some_and(|earlier| !take((index - 1, [earlier, frame.clone()]))) {
                break;
            }
            earlier = starts_a_pair.then_some(frame);
        }
        Ok(())
    }
}
