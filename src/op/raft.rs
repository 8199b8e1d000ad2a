//! RAFT's two operators.

use super::check;
use crate::base::error::{Error, Result};

/// Correlates each pixel of the first input with a window of the second, which is a pooled level of a
/// pyramid. Nothing is stored between calls, so memory grows with pixels and not with their square.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub radius: usize,
    /// How often the second input has been halved.
    pub level: u32,
    /// Whether the positions are flow, rather than coordinates.
    pub relative: bool,
}

impl Lookup {
    /// A kernel holds a row of the window in registers.
    const MAX_RADIUS: usize = 15;

    pub(crate) fn side(&self) -> usize {
        2 * self.radius + 1
    }

    pub(crate) fn shrink(&self) -> f32 {
        0.5_f32.powi(self.level as i32)
    }

    pub(super) fn output_shape(&self, [first, second, positions]: [&[usize]; 3]) -> Result<Vec<usize>> {
        let [n, c, h, w] = check::axes("fmap1", first)?;
        let [_, _, level_h, level_w] = check::axes("fmap2", second)?;
        check::shape_is("fmap2", second, [n, c, level_h, level_w], "the batch and channels of fmap1")?;
        check::shape_is("coords", positions, [n, 2, h, w], "batch, 2, height, width")?;
        if self.radius > Self::MAX_RADIUS {
            return Err(Error::unsupported(format!("the radius is at most {}", Self::MAX_RADIUS)));
        }
        check::made_from("fmap2", second, vec![n, self.side().pow(2), h, w])
    }
}

pub(super) fn upsampled_shape(factor: usize, [flow, mask]: [&[usize]; 2]) -> Result<Vec<usize>> {
    let [n, c, h, w] = check::image("flow", flow)?;
    check::parameter("factor", &[factor], 1)?;
    check::shape_is("mask", mask, [n, 9 * factor * factor, h, w], "9 logits for each new pixel")?;
    Ok(vec![n, c, h * factor, w * factor])
}
