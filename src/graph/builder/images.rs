//! Operations on images, `[batch, channels, height, width]`, so that a network reads like its paper.

use std::ops::Range;

use super::taps::Table;
use super::{Builder, Term};
use crate::base::error::Result;
use crate::op::function::Function;
use crate::op::resample::Resample2d;
use crate::op::{NORM_EPSILON, Op};

/// Where an output pixel lies in the input. Positions outside read its border, and nothing is smoothed before shrinking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResizeMode {
    /// Bilinear, with the images' outer edges aligned: PyTorch's `align_corners=False`.
    Edges,
    /// Bilinear, with the centres of the corner pixels aligned.
    Corners,
    /// The pixel that holds the output pixel's top left corner.
    Nearest,
    /// No scaling: the output's first pixel is at this row and column. That pads or crops.
    Window([isize; 2]),
}

impl Term {
    pub fn channels(&self) -> usize {
        self.shape[1]
    }

    /// Height and width.
    pub fn size(&self) -> [usize; 2] {
        [self.shape[2], self.shape[3]]
    }

    /// `channels` planes of `value`, with this image's batch and size.
    pub fn planes_of(&self, channels: usize, value: f32) -> Self {
        Self::filled(&[self.shape[0], channels, self.shape[2], self.shape[3]], value)
    }
}

impl Builder {
    /// Along the channels.
    pub fn join(&mut self, parts: &[&Term]) -> Result<Term> {
        self.concat(parts, 1)
    }

    pub fn slice(&mut self, x: &Term, channels: Range<usize>) -> Result<Term> {
        self.narrow(x, 1, channels.start, channels.len())
    }

    /// The channels in the opposite order.
    pub fn reverse(&mut self, x: &Term) -> Result<Term> {
        let channels =
            (0..x.channels()).rev().map(|c| self.slice(x, c..c + 1)).collect::<Result<Vec<_>>>()?;
        self.join(&channels.iter().collect::<Vec<_>>())
    }

    pub fn resize(&mut self, x: &Term, size: [usize; 2], mode: ResizeMode) -> Result<Term> {
        self.resize_times(x, size, mode, 1.0)
    }

    /// The same, with the values multiplied by `gain`.
    pub fn resize_times(&mut self, x: &Term, size: [usize; 2], mode: ResizeMode, gain: f64) -> Result<Term> {
        let table = |axis: usize| {
            let gain = if axis == 0 { gain } else { 1.0 };
            let (from, to) = (x.size()[axis] as f64, size[axis] as f64);
            let mut taps = |index: usize| {
                let position = match (mode, index as f64) {
                    (ResizeMode::Edges, i) => (i + 0.5) * from / to - 0.5,
                    (ResizeMode::Corners, i) => i * (from - 1.0) / (to - 1.0).max(1.0),
                    (ResizeMode::Nearest, i) => (i * from / to).floor(),
                    (ResizeMode::Window(corner), i) => i + corner[axis] as f64,
                };
                let position = position.clamp(0.0, from - 1.0);
                vec![
                    (position as usize, gain * (1.0 - position.fract())),
                    (position as usize + 1, gain * position.fract()),
                ]
            };
            Ok((2 + axis, Table::new(size[axis], 2, &mut taps)?))
        };
        self.taps(x, (0..2).map(table).collect::<Result<_>>()?, false, 0.0)
    }

    /// The means of square blocks. A partial block is dropped.
    pub fn mean_pool(&mut self, x: &Term, side: usize) -> Result<Term> {
        let mut block = |index: usize| (0..side).map(|tap| (index * side + tap, 1.0 / side as f64)).collect();
        let table = |axis: usize| Ok((axis, Table::new(x.shape[axis] / side, side, &mut block)?));
        self.taps(x, (2..4).map(table).collect::<Result<_>>()?, false, 0.0)
    }

    pub fn warp(&mut self, image: &Term, flow: &Term) -> Result<Term> {
        self.apply(Op::Resample2d(Resample2d::bilinear()), &[image, flow])
    }

    pub fn instance_norm(&mut self, x: &Term) -> Result<Term> {
        let moments = self.results(Op::Moments(NORM_EPSILON), &[x])?;
        self.map(Function::Normalise, &[x, &moments[0], &moments[1]])
    }

    /// An image and its successive halvings, as a lookup in so many levels takes them.
    pub fn pyramid(&mut self, image: &Term, levels: usize) -> Result<Term> {
        if levels == 1 { Ok(image.clone()) } else { self.apply(Op::Pyramid(levels), &[image]) }
    }
}
