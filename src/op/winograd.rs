//! Winograd's minimal filtering: a convolution as products at a few *points*, summed over the channels.
//!
//! Along an axis, six inputs and a kernel of `r` taps are evaluated as polynomials at six points. The products give
//! `7 - r` outputs. A strided kernel is first cut into *remainders*, each a short kernel at stride 1 over every
//! other pixel, which then count as further channels. So 3x3, 5x5 and 7x7 at stride 2, 1x5, and the 2x2 of a
//! transposed convolution all take one form. An axis with one tap has one point, and no transform.

use super::conv::{Axis, Gemm};
use super::packing::{Order, Packing};
use super::winograd_line::Line;
use super::winograd_line::POINTS;

/// A convolution that has this form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Winograd {
    pub(crate) gemm: Gemm,
    pub(crate) y: Line,
    pub(crate) x: Line,
}

impl Winograd {
    pub(crate) fn of(gemm: Gemm) -> Option<Self> {
        let line = |Axis { kernel, stride, dilation, .. }| {
            Some(Line { kernel, stride }).filter(|line| dilation == 1 && stride <= 2 && line.taps(0) < POINTS)
        };
        Some(Self { gemm, y: line(gemm.y)?, x: line(gemm.x)? }).filter(|form| form.points() > 1)
    }

    pub(crate) fn points(&self) -> usize {
        self.y.points() * self.x.points()
    }

    pub(crate) fn remainders(&self) -> usize {
        self.y.remainders() * self.x.remainders()
    }

    /// Of the GEMM at one point.
    pub(crate) fn depth(&self) -> usize {
        self.remainders() * self.gemm.group_channels
    }

    /// How many more words the weights take than they do plainly.
    pub(crate) fn growth(&self) -> f64 {
        let plain = self.gemm.taps() * self.gemm.group_channels;
        (self.points() * self.depth() - plain) as f64 * self.gemm.results() as f64
    }

    /// The rows and columns of tiles that cover the grid.
    pub(crate) fn tiles(&self) -> [usize; 2] {
        [self.gemm.y.grid.div_ceil(self.y.outputs()), self.gemm.x.grid.div_ceil(self.x.outputs())]
    }

    pub(crate) fn packing(&self, tile: usize, multiple: usize) -> Packing {
        Packing { order: Order::Points { lines: [self.y, self.x], multiple }, ..self.gemm.packing(tile) }
    }

    /// A remainder's weight at a point is the sum of these taps, each times its factor.
    pub(crate) fn terms(&self, point: usize, remainder: usize) -> Vec<(usize, f32)> {
        let along = |line: Line, point: usize, remainder: usize| {
            (0..line.taps(remainder)).map(move |tap| (tap * line.stride + remainder, line.factor(point, tap)))
        };
        let Self { y, x, .. } = *self;
        let terms = along(y, point / x.points(), remainder / x.remainders()).flat_map(|(row, down)| {
            along(x, point % x.points(), remainder % x.remainders())
                .map(move |(column, across)| (row * x.kernel + column, down * across))
        });
        terms.filter(|&(_, factor)| factor != 0.0).collect()
    }
}
