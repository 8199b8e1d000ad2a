//! Where an input's declared shape puts frames, channels, rows and columns.

use super::port::{Port, Side};
use crate::base::error::{Error, Result};
use crate::media::Size;

/// The most frames that are looked for along the channels, where a height could be taken for them.
const MAX_JOINED: usize = 7;

/// Whether these last three sides are height, width and channels.
pub(crate) fn is_channels_last([first, _, last]: [Option<usize>; 3]) -> bool {
    matches!(last, Some(1 | 3)) && !matches!(first, Some(1 | 3))
}

/// Whether two inputs have one type and shape, whatever their open axes are called.
pub(crate) fn is_alike(one: &Port, other: &Port) -> bool {
    one.type_name == other.type_name && Layout::of(one).sides == Layout::of(other).sides
}

#[derive(Clone, Copy, PartialEq)]
enum Frames {
    /// On the axis before a picture's three.
    Outside,
    /// `[N, 3, T, H, W]`, as three-dimensional convolutions take them.
    AfterChannels,
    /// One after the other along an axis of so many channels.
    Joined(usize),
}

pub(crate) struct Layout<'a> {
    pub port: &'a Port,
    sides: Vec<Option<usize>>,
    interleaved: bool,
    /// The length of the channels' axis.
    declared: Option<usize>,
    frames: Frames,
}

impl<'a> Layout<'a> {
    pub fn of(port: &'a Port) -> Self {
        let fixed = |side: &Side| if let Side::Fixed(length) = side { Some(*length) } else { None };
        let sides: Vec<_> =
            port.shape.as_ref().map_or(vec![None; 4], |sides| sides.iter().map(fixed).collect());
        let last = sides.last_chunk().copied().unwrap_or([Some(1), None, None]);
        let could_be_channels =
            |length: usize| length == 1 || (length.is_multiple_of(3) && length <= 3 * MAX_JOINED);
        let interleaved =
            is_channels_last(last) || (last[2] == Some(6) && !last[0].is_some_and(could_be_channels));
        let (declared, frames) = match (&sides[..], last[if interleaved { 2 } else { 0 }]) {
            (_, one @ Some(1 | 3)) => (one, Frames::Outside),
            ([_, Some(3), _, _, _], _) if !interleaved => (Some(3), Frames::AfterChannels),
            (_, Some(channels)) => (Some(channels), Frames::Joined(channels)),
            (_, None) => (None, Frames::Outside),
        };
        Self { port, sides, interleaved, declared, frames }
    }

    /// Whether it has the axes of a picture.
    pub fn is_picture(&self) -> bool {
        self.sides.len() >= 3
    }

    pub fn is_interleaved(&self) -> bool {
        self.interleaved
    }

    pub fn is_grey(&self) -> bool {
        self.declared == Some(1)
    }

    pub fn takes_labels(&self) -> bool {
        self.is_grey() && self.port.type_name.contains("int")
    }

    /// The width and the height, where they are fixed.
    pub fn size(&self) -> [Option<usize>; 2] {
        let mut sides = self.sides.iter().rev().skip(self.interleaved.into()).copied();
        [(); 2].map(|()| sides.next().flatten())
    }

    /// The same, of an array that it is given.
    pub fn size_of(&self, shape: &[usize]) -> [usize; 2] {
        let mut sides = shape.iter().rev().skip(self.interleaved.into()).copied();
        [(); 2].map(|()| sides.next().unwrap_or(1))
    }

    pub fn has_frames_after_channels(&self) -> bool {
        self.frames == Frames::AfterChannels
    }

    /// How many neighbouring frames of a sequence it takes. `asked` settles what its shape leaves open.
    pub fn window(&self, asked: Option<usize>) -> Result<usize> {
        let unsure =
            |what: &str, help: String| Error::invalid(format!("input {}, {what}", self.port)).with_help(help);
        let open = || unsure("which takes any number of frames", "say how many, as in --window 5".into());
        match (self.frames, &self.sides[..]) {
            (Frames::Joined(channels), _) if asked == Some(channels) => Ok(channels),
            (Frames::Joined(channels @ 1..), _) if channels.is_multiple_of(3) => Ok(channels / 3),
            (Frames::Joined(channels), _) => Err(unsure(
                "which is no whole number of colour frames",
                format!("if it takes {channels} grey frames, give --window {channels}"),
            )),
            (Frames::AfterChannels, [.., time, _, _]) | (_, [.., _, time, _, _, _]) => {
                time.or(asked).ok_or_else(open)
            }
            (_, [None, _, _, _]) => Ok(asked.unwrap_or(1)),
            (_, &[Some(batch), _, _, _]) if batch == 1 || asked == Some(batch) => Ok(batch),
            (_, [Some(batch), _, _, _]) => Err(unsure(
                "a batch of several pictures",
                format!(
                    "if they are neighbouring frames, give --window {batch}; or export it with a batch of 1"
                ),
            )),
            _ => Ok(1),
        }
    }

    /// The channels that each of `count` frames gets.
    pub fn channels(&self, count: usize) -> usize {
        if self.is_grey() || self.frames == Frames::Joined(count) { 1 } else { 3 }
    }

    /// The shape of `count` frames, and the steps from one frame, one channel and one pixel to the next. Fails if the
    /// input does not take that shape.
    pub fn arrange(&self, count: usize, size: Size) -> Result<(Vec<usize>, [usize; 3])> {
        let (Size { width, height }, pixels, channels) = (size, size.pixels(), self.channels(count));
        let all = count * channels;
        let (mut shape, steps) = match (self.frames, self.interleaved) {
            (Frames::AfterChannels, _) => (vec![3, count, height, width], [pixels, count * pixels, 1]),
            (Frames::Joined(_), true) => (vec![height, width, all], [channels, 1, all]),
            (Frames::Joined(_), false) => (vec![all, height, width], [channels * pixels, pixels, 1]),
            (_, true) => (vec![count, height, width, channels], [channels * pixels, 1, channels]),
            (_, false) => (vec![count, channels, height, width], [channels * pixels, pixels, 1]),
        };
        while shape.len() < self.sides.len() {
            shape.insert(0, 1);
        }
        while shape.len() > self.sides.len().max(2) && shape[0] == 1 {
            shape.remove(0);
        }
        let differs = |(side, length): (&Option<usize>, &usize)| side.is_some_and(|side| side != *length);
        let help = match self.window(None) {
            _ if self.sides.len() >= 2 && self.size().iter().zip(&[width, height]).any(differs) => {
                "add --fit to resize the picture, or --fit pad; or export the model with dynamic axes".into()
            }
            Ok(wanted) if wanted != count && self.sides.iter().zip(&shape).any(differs) => {
                format!(
                    "the number of pictures that it takes is {wanted}; give so many, or a folder or a video"
                )
            }
            _ => return Ok((shape, steps)),
        };
        Err(Error::invalid(format!("input {}, but was given shape {shape:?}", self.port)).with_help(help))
    }
}
