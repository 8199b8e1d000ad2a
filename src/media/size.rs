//! A picture's size, and its limit.

use crate::base::error::{Error, Result};

/// 8192 x 8192, twice an 8K frame. A frame of this size takes 768 MiB as `f32`.
const MAX_PIXELS: usize = 1 << 26;
const MAX_SIDE: usize = 32768;

/// A width and height that are not zero and within the limit, so products of them cannot overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    /// Checks a size that a caller gave.
    pub fn new(width: usize, height: usize) -> Result<Self> {
        let size = Self::within_limit(width as u64, height as u64);
        size.ok_or_else(|| Error::invalid(format!("the size {}", refusal(width as u64, height as u64))))
    }

    pub fn within_limit(width: u64, height: u64) -> Option<Self> {
        let sides = 1..=MAX_SIDE as u64;
        (sides.contains(&width) && sides.contains(&height) && width * height <= MAX_PIXELS as u64)
            .then_some(Self { width: width as usize, height: height as usize })
    }

    pub fn pixels(self) -> usize {
        self.width * self.height
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

pub(crate) fn refusal(width: u64, height: u64) -> String {
    match width.min(height) {
        0 => format!("{width}x{height} has no pixels"),
        _ => format!(
            "{width}x{height} is too large: the limit is {MAX_PIXELS} pixels (8192x8192), and {MAX_SIDE} on a side"
        ),
    }
}
