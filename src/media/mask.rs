//! A value for each pixel.

use std::fmt;

use super::Size;

/// A value from 0 to 1 for each pixel: the result of [`FlowField::occlusion`](crate::FlowField::occlusion)
/// and [`FlowField::confidence`](crate::FlowField::confidence).
#[derive(Clone)]
pub struct Mask {
    size: Size,
    values: Vec<f32>,
}

impl Mask {
    pub(crate) fn new(size: Size, values: Vec<f32>) -> Self {
        assert_eq!(values.len(), size.pixels());
        Self { size, values }
    }

    /// The width in pixels.
    pub fn width(&self) -> usize {
        self.size.width
    }

    /// The height in pixels.
    pub fn height(&self) -> usize {
        self.size.height
    }

    /// The values as `[height][width]`.
    pub fn as_slice(&self) -> &[f32] {
        &self.values
    }

    pub(crate) fn size(&self) -> Size {
        self.size
    }

    pub(crate) fn to_grey8(&self) -> Vec<u8> {
        self.values.iter().map(|value| (value * 255.0).round() as u8).collect()
    }
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Size { width, height } = self.size;
        f.debug_struct("Mask").field("width", &width).field("height", &height).finish_non_exhaustive()
    }
}
