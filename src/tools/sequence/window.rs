//! A window that slides over a source's frames. Each frame is read once, and decoded only if it is needed.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use super::source::Source;
use crate::base::error::Result;
use crate::io::digest::Digest;
use crate::io::video::{Coding, Decoder};
use crate::media::{Picture, Size};

/// What stands for the frames before the first and after the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ends {
    /// The frames as far on the other side of it: 2, 1, 0, 1, 2.
    #[default]
    Reflect,
    /// It does itself: 0, 0, 0, 1, 2.
    Repeat,
}

/// The frames that one result is made from. Its own is the middle one, or the earlier of the middle two.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub frames: usize,
    pub ends: Ends,
}

impl Window {
    pub const PAIR: Self = Self { frames: 2, ends: Ends::Reflect };

    pub fn before(self) -> usize {
        (self.frames - 1) / 2
    }

    fn after(self) -> usize {
        self.frames / 2
    }

    /// One for each frame, except that the last frame starts no pair.
    pub fn results(self, frames: usize) -> usize {
        frames.saturating_sub((self.frames == 2).into())
    }

    /// None is further from `own` than [`Self::after`].
    fn indices(self, own: usize, last: usize) -> impl Iterator<Item = usize> {
        (0..self.frames).map(move |place| match self.ends {
            Ends::Repeat => (own + place).saturating_sub(self.before()).min(last),
            Ends::Reflect => {
                let turn = (own + place).abs_diff(self.before()) % (2 * last).max(1);
                turn.min(2 * last - turn)
            }
        })
    }
}

/// A frame as its source has it.
pub(super) enum Raw<'a> {
    File(&'a Path),
    Decoded(Picture),
}

struct Slot<T> {
    /// A video's, until they are prepared.
    pixels: Option<(Size, Vec<u8>)>,
    digest: Option<Digest>,
    prepared: Option<Arc<T>>,
}

impl<T> Slot<T> {
    fn digest(&mut self, source: &Source, index: usize) -> Result<Digest> {
        let digest = match (self.digest, &self.pixels) {
            (Some(digest), _) => digest,
            (_, Some((_, pixels))) => Digest::of(pixels),
            _ => Digest::of_file(&source.files()[index])?,
        };
        Ok(*self.digest.insert(digest))
    }
}

/// `T` is what a frame is turned into, once for all the windows that have it.
pub(super) struct Windows<'a, T> {
    source: &'a Source,
    window: Window,
    coding: Coding,
    /// `None` for a folder, and after a video's end.
    decoder: Option<Decoder<'a>>,
    /// The last of the frames that have been read.
    slots: VecDeque<Slot<T>>,
    pub read: usize,
    /// The next result's frame.
    next: usize,
}

impl<'a, T> Windows<'a, T> {
    pub fn new(source: &'a Source, window: Window, coding: Coding) -> Result<Self> {
        let decoder = if let Source::Video(video) = source { Some(video.decoder(coding)?) } else { None };
        Ok(Self { source, window, coding, decoder, slots: VecDeque::new(), read: 0, next: 0 })
    }

    /// Moves to the next result, and gives its frame's number.
    pub fn advance(&mut self) -> Result<Option<usize>> {
        let own = self.next;
        // Only a reflection at the end of an even window looks further back than the window does.
        let reach = if self.window.frames == 2 { 0 } else { self.window.after() };
        while self.read - self.slots.len() + reach < own && self.slots.pop_front().is_some() {}
        while self.read <= own + self.window.after() && self.read_one()? {}
        self.next += 1;
        Ok((own < self.window.results(self.read)).then_some(own))
    }

    fn read_one(&mut self) -> Result<bool> {
        let pixels = match (self.source, &mut self.decoder) {
            (Source::Folder(frames, _), _) if self.read < frames.len() => None,
            (_, Some(decoder)) => {
                if !decoder.advance()? {
                    self.decoder = None;
                    return Ok(false);
                }
                Some(decoder.take())
            }
            _ => return Ok(false),
        };
        self.slots.push_back(Slot { pixels, digest: None, prepared: None });
        self.read += 1;
        Ok(true)
    }

    fn each<U>(&mut self, mut get: impl FnMut(usize, &mut Slot<T>) -> Result<U>) -> Result<Vec<U>> {
        let first = self.read - self.slots.len();
        let indices = self.window.indices(self.next - 1, self.read - 1);
        indices.map(|index| get(index, &mut self.slots[index - first])).collect()
    }

    /// Of the frames' files, or of a video's pixels.
    pub fn digests(&mut self) -> Result<Vec<Digest>> {
        let source = self.source;
        self.each(|index, slot| slot.digest(source, index))
    }

    /// That of the frame after the window, if there is one.
    pub fn next_digest(&mut self) -> Result<Option<Digest>> {
        let index = self.next + self.window.after();
        if self.read <= index && !self.read_one()? {
            return Ok(None);
        }
        let first = self.read - self.slots.len();
        self.slots[index - first].digest(self.source, index).map(Some)
    }

    /// `prepare` also gets the frame's number.
    pub fn frames(&mut self, prepare: impl Fn(usize, Raw<'_>) -> Result<T>) -> Result<Vec<Arc<T>>> {
        // The digests come first, so a file that is rewritten meanwhile will not match its record.
        self.digests()?;
        let (source, coding) = (self.source, self.coding);
        self.each(|index, slot| {
            let prepared = match (slot.prepared.take(), slot.pixels.take()) {
                (Some(prepared), _) => prepared,
                (_, Some((size, pixels))) => {
                    Arc::new(prepare(index, Raw::Decoded(coding.picture(size, &pixels)?))?)
                }
                _ => Arc::new(prepare(index, Raw::File(&source.files()[index]))?),
            };
            Ok(slot.prepared.insert(prepared).clone())
        })
    }
}

/// The frames of one result, and later what was computed from them.
#[cfg(feature = "onnx")]
pub(super) struct Item<T> {
    /// That of the result's own frame, or of a pair's earlier one.
    pub number: usize,
    pub digests: Vec<Digest>,
    /// A result that is done has nothing.
    pub work: Option<T>,
}
