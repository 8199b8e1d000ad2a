//! A frame with what flow has no use for, but a warped copy keeps.

use super::frame::upright;
use super::{Frame, Size};
use crate::base::error::Result;
use crate::base::memory;

pub(crate) struct Picture {
    /// Linear light is premultiplied by the alpha, and other colours are not.
    pub frame: Frame,
    /// One plane, from 0 to 1.
    pub alpha: Option<Vec<f32>>,
    /// Whether its source has one channel for all three colours.
    pub is_grey: bool,
}

impl Picture {
    /// Takes off the plane that follows three of colour.
    pub fn split_alpha(planes: &mut Vec<f32>, size: Size) -> Result<Vec<f32>> {
        let alpha = memory::copy(&planes[3 * size.pixels()..])?;
        planes.truncate(3 * size.pixels());
        planes.shrink_to_fit();
        Ok(alpha)
    }

    /// Turns one that is stored with this EXIF orientation upright.
    pub fn upright(self, orientation: u16) -> Result<Self> {
        let alpha = self.alpha.map(|alpha| upright(self.frame.size(), alpha, orientation)).transpose()?;
        Ok(Self { frame: self.frame.upright(orientation)?, alpha: alpha.map(|(_, alpha)| alpha), ..self })
    }
}

impl From<Frame> for Picture {
    fn from(frame: Frame) -> Self {
        Self { frame, alpha: None, is_grey: false }
    }
}
