//! Resizing, padding and cropping: all that maps each axis linearly.

use super::check;
use crate::base::error::{Error, Result};

/// Positions outside the input read its border.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    /// The output's height and width.
    pub size: [usize; 2],
    pub mode: ResizeMode,
}

/// Where an output pixel lies in the input. None of these smooths before shrinking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResizeMode {
    /// Bilinear, with the images' outer edges aligned: PyTorch's `align_corners=False`.
    Edges,
    /// Bilinear, with the centres of the corner pixels aligned.
    Corners,
    /// The pixel that holds the output pixel's top left corner.
    Nearest,
    /// No scaling: the output's first pixel is at this row and column. That pads or crops.
    Window([isize; 2]),
}

/// Output `i` lies at `(i * step + ahead - behind) / unit`. Whole numbers make it the same on every backend.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Map {
    pub step: usize,
    pub ahead: usize,
    pub behind: usize,
    pub unit: usize,
}

impl Resize {
    pub(super) fn output_shape(&self, [input]: [&[usize]; 1]) -> Result<Vec<usize>> {
        let [n, c, h, w] = check::image("input", input)?;
        check::parameter("size", &self.size, 1)?;
        for (map, side) in self.maps([h, w]).into_iter().zip(self.size) {
            if (side as u64 * map.step as u64 + map.ahead as u64).max(map.behind as u64) > u32::MAX.into() {
                return Err(Error::unsupported(format!("from {h} x {w} to {:?} is too large", self.size)));
            }
        }
        Ok(vec![n, c, self.size[0], self.size[1]])
    }

    /// For the rows and the columns of an input of this size.
    pub(crate) fn maps(&self, input: [usize; 2]) -> [Map; 2] {
        [0, 1].map(|axis| {
            let (from, to) = (input[axis], self.size[axis]);
            let [step, ahead, behind, unit] = match self.mode {
                ResizeMode::Edges => [2 * from, from, to, 2 * to],
                ResizeMode::Corners => [from - 1, 0, 0, (to - 1).max(1)],
                ResizeMode::Nearest => [from, 0, 0, to],
                ResizeMode::Window(corner) => {
                    [1, corner[axis].max(0) as usize, corner[axis].min(0).unsigned_abs(), 1]
                }
            };
            Map { step, ahead, behind, unit }
        })
    }

    pub(crate) fn blends(&self) -> bool {
        matches!(self.mode, ResizeMode::Edges | ResizeMode::Corners)
    }
}

impl Map {
    /// The pixel at or before output `i`, which may lie past the end, and the fraction beyond it.
    #[inline(always)]
    pub fn locate(self, i: usize) -> (usize, f32) {
        let position = (i * self.step + self.ahead).saturating_sub(self.behind);
        (position / self.unit, (position % self.unit) as f32 / self.unit as f32)
    }
}
