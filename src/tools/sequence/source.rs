//! The frames of a folder or a video, as pairs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::blame_pair;
use crate::base::error::{Error, ErrorKind, Result};
use crate::io::digest::Digest;
use crate::io::folder;
use crate::io::video::{Decoder, Video};
use crate::media::{Frame, Size};
use crate::tools::pair::same_size;

/// Two neighbouring frames, the earlier one first.
pub(super) struct Pair<T> {
    /// That of the earlier frame.
    pub number: usize,
    /// Of the frames' files, or of a video's pixels.
    pub digests: [Digest; 2],
    /// The frames, and later what was computed from them. A pair that is done has nothing.
    pub work: Option<T>,
}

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
        let size = decoder.frame()?.size();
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

    /// Names a pair in an error that is about its frames, such as that they are in different units.
    pub fn blame(&self, [from, to]: [usize; 2], error: Error) -> Error {
        blame_pair(&self.describe(from), &self.describe(to), error)
    }

    fn describe(&self, frame: usize) -> String {
        match self {
            Self::Folder(frames) => frames[frame].display().to_string(),
            Self::Video(video) => format!("frame {frame} of {}", video.path.display()),
        }
    }

    /// Gives each `wanted` pair before `end` to `take`, until that declines. A frame is decoded at most once,
    /// and one in a folder only if a pair that is not `done` needs it.
    pub fn read(
        &self,
        size: Size,
        end: usize,
        wanted: impl Fn(usize) -> bool,
        mut done: impl FnMut(usize, [Digest; 2]) -> bool,
        mut take: impl FnMut(Pair<[Arc<Frame>; 2]>) -> bool,
    ) -> Result<()> {
        let (mut decoder, end): (Option<Decoder<'_>>, _) = match self {
            Self::Folder(_) => (None, end.min(self.pairs())),
            Self::Video(video) => (Some(video.decoder()?), end),
        };
        let decoded = |index: usize, known: Option<Arc<Frame>>| -> Result<_> {
            let frame = known.map_or_else(|| Frame::open(&self.files()[index]).map(Arc::new), Ok)?;
            same_size((&self.describe(0), size), (&self.describe(index), frame.size()))?;
            Ok(frame)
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
            // The digest comes first, so a file that is rewritten meanwhile will not match its record.
            let (digest, mut frame) = match &decoder {
                Some(decoder) => (decoder.digest(), Some(Arc::new(decoder.frame()?))),
                None => (Digest::of_file(&self.files()[index])?, None),
            };
            if let Some((earlier_digest, earlier_frame)) = earlier {
                let mut pair = Pair { number: index - 1, digests: [earlier_digest, digest], work: None };
                if !done(pair.number, pair.digests) {
                    let frames = [decoded(index - 1, earlier_frame)?, decoded(index, frame)?];
                    (frame, pair.work) = (Some(frames[1].clone()), Some(frames));
                }
                if !take(pair) {
                    break;
                }
            }
            earlier = starts_a_pair.then_some((digest, frame));
        }
        Ok(())
    }
}
