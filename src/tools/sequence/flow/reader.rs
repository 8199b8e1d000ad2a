//! The pairs of a sequence, each with what follows from the frames alone: whether it spans a cut, and its exposure.

use std::sync::Arc;

use crate::base::error::Result;
use crate::io::digest::Digest;
use crate::io::video::Coding;
use crate::media::cut::Thumbnail;
use crate::media::{Direction, Frame, Pair, Size};
use crate::tools::pair::same_size;
use crate::tools::sequence::record::Notes;
use crate::tools::sequence::source::{Place, Source};
use crate::tools::sequence::window::{Raw, Window, Windows};

/// Which pair this is.
pub(super) struct Step {
    /// The index of its earlier frame.
    pub index: usize,
    frames: Vec<Digest>,
    /// The frames before and after it, if there are any and a result needs them.
    pub around: [Option<Digest>; 2],
    /// Whether each of its frames lies just outside the range that was asked for, and so has no results.
    pub is_outside: [bool; 2],
}

impl Step {
    /// The results of one direction that need this pair, each with the frames that it is made from.
    pub fn results(&self, source: &Source, direction: Direction) -> Vec<Option<(Place, Vec<Digest>)>> {
        let [earlier, later] = [0, 1].map(|frame| source.place(self.index + frame, direction));
        let (pair, [before, after]) = (&self.frames[..], self.around.each_ref().map(Option::as_slice));
        let is_inside = self.is_outside == [false; 2];
        match direction {
            Direction::Forward => vec![is_inside.then(|| (earlier, pair.into()))],
            Direction::Backward => vec![is_inside.then(|| (later, pair.into()))],
            Direction::Both => vec![
                (!self.is_outside[0]).then(|| (earlier, [before, pair].concat())),
                (!self.is_outside[1]).then(|| (later, [pair, after].concat())),
            ],
        }
    }
}

/// A pair's frames, and later what was computed from them. A pair that is done has no work.
pub(super) struct Task<T> {
    pub step: Step,
    pub notes: Notes,
    pub work: Option<T>,
}

pub(super) struct Seen {
    pub frame: Frame,
    thumbnail: Thumbnail,
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub source: &'a Source,
    pub size: Size,
    pub layer: Option<&'a str>,
    /// Whether a result holds both directions.
    pub looks_around: bool,
    /// Whether the first and the last frame lie outside the range that was asked for.
    pub margins: [bool; 2],
    pub step: Option<usize>,
}

impl Reader<'_> {
    /// Gives each `wanted` pair before `end` to `take`, until that declines. A folder's frame is decoded only if a pair that
    /// is not `done` needs it.
    pub fn read(
        self,
        end: usize,
        wanted: impl Fn(usize) -> bool,
        mut done: impl FnMut(&Step) -> Option<Notes>,
        mut take: impl FnMut(Task<[Arc<Seen>; 2]>) -> bool,
    ) -> Result<()> {
        let (mut pairs, mut before, mut held) =
            (Windows::new(self.source, Window::PAIR, Coding::Rgb8)?, None, None);
        for _ in 0..end {
            let Some(index) = pairs.advance()? else { break };
            if !wanted(index) {
                continue;
            }
            let frames = pairs.digests()?;
            let around =
                if self.looks_around { [before.replace(frames[0]), pairs.next_digest()?] } else { [None; 2] };
            let is_outside =
                [self.margins[0] && index == 0, self.margins[1] && index + 1 == self.source.pairs()];
            let step = Step { index, frames, around, is_outside };
            let (notes, work) = match done(&step) {
                Some(notes) => (notes, None),
                None => {
                    let seen = pairs.frames(|index, raw| self.see(index, raw))?;
                    let exposure = Pair::exposure([&seen[0].frame, &seen[1].frame], held);
                    (
                        Notes {
                            cut: seen[0].thumbnail.cuts_to(&seen[1].thumbnail),
                            exposure,
                            step: self.step,
                        },
                        seen.try_into().ok(),
                    )
                }
            };
            // A shot keeps the exposure of its first pair.
            held = notes.exposure.filter(|_| !notes.cut);
            if !take(Task { step, notes, work }) {
                break;
            }
        }
        Ok(())
    }

    fn see(self, index: usize, raw: Raw<'_>) -> Result<Seen> {
        let frame = match raw {
            Raw::File(path) => Frame::open_layer(path, self.layer)?,
            Raw::Decoded(picture) => picture.frame,
        };
        same_size((&self.source.describe(0), self.size), (&self.source.describe(index), frame.size()))?;
        Ok(Seen { thumbnail: Thumbnail::of(&frame), frame })
    }
}
