//! [Winograd's form](super::winograd) along one axis: its points, and a kernel's weights at them.

pub(crate) const POINTS: usize = 6;

/// The points are 0, plus and minus these two, and infinity. They round a third as much as 1 and 2 do.
pub(crate) const NEAR: f32 = std::f32::consts::FRAC_1_SQRT_2;

pub(crate) const FAR: f32 = std::f32::consts::SQRT_2;

/// A kernel along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub kernel: usize,
    pub stride: usize,
}

impl Line {
    pub fn remainders(self) -> usize {
        self.stride.min(self.kernel)
    }

    pub fn taps(self, remainder: usize) -> usize {
        (self.kernel - remainder).div_ceil(self.stride)
    }

    pub fn points(self) -> usize {
        if self.taps(0) == 1 { 1 } else { POINTS }
    }

    /// Of one tile.
    pub fn outputs(self) -> usize {
        self.points() + 1 - self.taps(0)
    }

    /// The pixels that a run of tiles reads.
    pub fn reach(self, tiles: usize) -> usize {
        ((tiles - 1) * self.outputs() + self.points() - 1) * self.stride + self.remainders()
    }

    /// A remainder that is a tap short is zero at infinity.
    pub fn is_zero(self, point: usize, remainder: usize) -> bool {
        point == POINTS - 1 && self.taps(remainder) < self.taps(0)
    }

    /// What a remainder's tap is multiplied by at a point.
    pub fn factor(self, point: usize, tap: usize) -> f32 {
        // Each finite point, with the product of its distances from the others.
        let finite = [(0.0, 1.0), (NEAR, -1.5), (-NEAR, -1.5), (FAR, 6.0), (-FAR, 6.0)];
        match finite.get(point) {
            Some(&(x, distances)) => f32::powi(x, tap as i32) / distances,
            None => f32::from(tap + 1 == self.taps(0)),
        }
    }
}
