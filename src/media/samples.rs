//! Pictures that other languages hold as arrays.

use super::{Frame, Size};
use crate::base::error::{Error, Result};

/// An array's elements, in row-major order.
#[derive(Clone, Copy, Debug)]
pub enum Samples<'a> {
    /// Levels from 0 to 255.
    Bytes(&'a [u8]),
    /// Up to 16 bits.
    Deep(&'a [u16]),
    /// Numbers in any unit.
    Floats(&'a [f32]),
    /// The same.
    Doubles(&'a [f64]),
}

impl Samples<'_> {
    /// `shape` is theirs: height, width and channels. One or two channels are grey, and alpha is ignored.
    pub fn to_frame(self, shape: &[usize]) -> Result<Frame> {
        let &[height, width, channels @ 1..=4] = shape else {
            return Err(Error::invalid(format!("a frame needs shape [height, width, 3], but has {shape:?}"))
                .with_help("put the channels last, and give one frame at a time"));
        };
        let size = Size::new(width, height)?;
        match self {
            Self::Bytes(samples) => Frame::of_bytes(size, channels, samples),
            Self::Deep(samples) => {
                Frame::of_integers(size, channels, samples, u16::MAX, |v| f32::from(v) * (255.0 / 65535.0))
            }
            Self::Floats(samples) => Frame::of_floats(size, channels, samples),
            Self::Doubles(samples) => Frame::of_doubles(size, channels, samples),
        }
    }
}
