//! Convolution and sampling in three dimensions, made of the kernels for two.

use super::window::{Slide, padded};
use crate::base::dtype::Dtype;
use crate::base::error::{Error, Result};
use crate::graph::builder::term::count;
use crate::graph::builder::{Builder, Term};
use crate::op::function::Function::*;
use crate::op::grid_sample::{Interpolation, Padding};

fn sides(term: &Term) -> [usize; 5] {
    [0, 1, 2, 3, 4].map(|axis| term.shape[axis])
}

/// A weight whose depth counts as channels.
fn flattened(weight: &Term) -> Result<Term> {
    let [first, second, depth, height, width] = sides(weight);
    weight.reshaped([first, second * depth, height, width])
}

/// `planar` convolves images with a weight. It gets an image for each output slice, whose channels are the slices in its window.
pub(super) fn conv(
    b: &mut Builder,
    [x, weight]: [&Term; 2],
    slide: Slide,
    planar: impl FnOnce(&mut Builder, [&Term; 2]) -> Result<Term>,
) -> Result<Term> {
    let x = padded(b, x, &[(2, slide.padding.map(|amount| amount as i64))], "constant", &x.number(0.0)?)?;
    let ([batch, channels, depth, height, width], axes) = (sides(&x), x.axes());
    let slices = Slide { padding: [0; 2], ..slide }.outputs(depth, false)?;
    let along = |length: usize, step: usize| (length, step as isize * axes[2].1);
    let walk = [
        axes[0],
        along(slices, slide.stride),
        axes[1],
        along(slide.kernel, slide.dilation),
        axes[3],
        axes[4],
    ];
    let images = b.walk(&x, 0, &walk)?.reshaped([batch * slices, channels * slide.kernel, height, width])?;
    let results = planar(b, [&images, &flattened(weight)?])?;
    b.transpose(&results.reshaped([&[batch, slices], &results.shape[1..]].concat())?, &[0, 2, 1, 3, 4])
}

/// `planar` is a transposed convolution of images. It gives each slice's share of every slice that it reaches, and those are
/// then added up into `depth` slices.
pub(super) fn conv_transpose(
    b: &mut Builder,
    [x, weight]: [&Term; 2],
    (slide, depth): (Slide, usize),
    planar: impl FnOnce(&mut Builder, [&Term; 2]) -> Result<Term>,
) -> Result<Term> {
    let [batch, channels, slices, height, width] = sides(x);
    let images = b.transpose(x, &[0, 2, 1, 3, 4])?.reshaped([batch * slices, channels, height, width])?;
    let shares = planar(b, [&images, &flattened(weight)?])?;
    let (outputs, [height, width]) = (shares.channels() / slide.kernel.max(1), shares.size());
    let shares = shares.reshaped([batch, slices, outputs, slide.kernel, height * width])?;
    let shares = b.transpose(&shares, &[0, 2, 3, 1, 4])?;
    let shares = shares.reshaped([batch, outputs, slide.kernel * slices, height, width])?;
    b.taps(&shares, vec![(2, slide.overlap_add(slices, depth)?)], false, 0.0)
}

/// Each voxel's channels lie together, so that a corner of all the samples is one gather of rows.
pub(super) fn grid_sample(
    b: &mut Builder,
    [x, grid]: [&Term; 2],
    (mode, padding, align_corners): (Interpolation, Padding, bool),
) -> Result<Term> {
    let [batch, channels, ..] = sides(x);
    if grid.rank() != 5 || [grid.shape[0], grid.shape[4]] != [batch, 3] || x.shape[2..].contains(&0) {
        return Err(Error::invalid(format!(
            "a grid of shape {:?} does not fit shape {:?}",
            grid.shape, x.shape
        )));
    }
    if mode == Interpolation::Bicubic {
        return Err(Error::unsupported("cubic sampling takes only 2 dimensions"));
    }
    // Whatever lies outside reads a rim of zeros.
    let rim = usize::from(padding == Padding::Zeros);
    let rimmed = padded(b, x, &[2, 3, 4].map(|axis| (axis, [rim as i64; 2])), "constant", &x.number(0.0)?)?;
    let voxels = b.transpose(&rimmed, &[0, 2, 3, 4, 1])?;
    let (points, rows) = (count(&grid.shape[1..4])?, count(&voxels.shape[..4])?);

    // Both have an axis for the corners, and then the batch and the points.
    let (mut places, mut weights) = (Term::counting(batch, 1, 3)?, grid.number(1.0)?.reshaped([1, 1, 1])?);
    for axis in 0..3 {
        let (side, coordinate) =
            (x.shape[2 + axis], b.narrow(grid, 4, 2 - axis, 1)?.reshaped([batch, points])?);
        let position = position(b, &coordinate, side, padding, align_corners)?;
        let mut nearby = b.map(if mode == Interpolation::Nearest { Round } else { Floor }, &[&position])?;
        let mut taps = 1;
        if mode == Interpolation::Bilinear {
            let past = b.map(Subtract, &[&position, &nearby])?;
            let (before, next) = (b.affine(&past, -1.0, 1.0)?, b.affine(&nearby, 1.0, 1.0)?);
            let own = b.concat(&[&before, &past], 0)?.reshaped([2, 1, batch, points])?;
            weights = b.map(Multiply, &[&own, &weights])?.reshaped([2 * weights.shape[0], batch, points])?;
            (nearby, taps) = (b.concat(&[&nearby, &next], 0)?, 2);
        }
        let length = side + 2 * rim;
        let index = b
            .affine(&nearby, 1.0, rim as f64)
            .and_then(|index| within(b, &index, [0.0, length as f64 - 1.0]))?;
        let index = b.cast(&index, Dtype::I64)?.reshaped([taps, 1, batch, points])?;
        let sum = b.map(MultiplyAdd, &[&places, &Term::integer(length as i64), &index])?;
        places = sum.reshaped([taps * places.shape[0], batch, points])?;
    }
    let (voxels, mut samples) = (voxels.reshaped([1, rows, channels])?, x.number(0.0)?);
    for corner in 0..places.shape[0] {
        let mut column = |all: &Term| b.narrow(all, 0, corner, 1)?.reshaped([1, batch * points, 1]);
        let (place, weight) =
            (column(&places)?, (mode == Interpolation::Bilinear).then(|| column(&weights)).transpose()?);
        let values = b.gather(&voxels, &place)?;
        samples = match weight {
            Some(weight) => b.map(MultiplyAdd, &[&values, &weight, &samples])?,
            None => values,
        };
    }
    b.transpose(&samples.reshaped([&grid.shape[..4], &[channels]].concat())?, &[0, 4, 1, 2, 3])
}

/// Clipped to a range. NaN counts as hugely negative.
fn within(b: &mut Builder, x: &Term, [low, high]: [f64; 2]) -> Result<Term> {
    let (low, high) = (x.number(low)?, x.number(high)?);
    let (is_above, capped) = (b.map(Less, &[&low, x])?, b.map(Min, &[x, &high])?);
    b.map(Select, &[&is_above, &capped, &low])
}

/// Where a coordinate from -1 to 1 lies along a side, in voxels.
fn position(
    b: &mut Builder,
    coordinate: &Term,
    side: usize,
    padding: Padding,
    align_corners: bool,
) -> Result<Term> {
    let last = side as f64 - 1.0;
    let (start, span) = if align_corners { (0.0, last) } else { (-0.5, side as f64) };
    // In PyTorch's order, which decides the voxel at a tie.
    let mut along = b.affine(coordinate, 1.0, 1.0).and_then(|share| b.affine(&share, span / 2.0, 0.0))?;
    if padding == Padding::Reflection && span > 0.0 {
        let rest =
            b.map(Abs, &[&along]).and_then(|far| b.map(Remainder, &[&far, &far.number(2.0 * span)?]))?;
        along = b.affine(&rest, -1.0, 2.0 * span).and_then(|mirrored| b.map(Min, &[&rest, &mirrored]))?;
    }
    let position = b.affine(&along, 1.0, start)?;
    if padding == Padding::Zeros { Ok(position) } else { within(b, &position, [0.0, last]) }
}
