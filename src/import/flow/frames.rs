//! Fitting frames to a network, and its flow back to them.

use super::conventions::Library;
use super::net::Net;
use crate::base::error::Result;
use crate::graph::builder::{Builder, ResizeMode, Term};

/// Bilinear resizing alone would skip pixels below half the size, so it stops at a multiple, and blocks
/// are averaged from there.
pub(super) fn shrink(b: &mut Builder, frame: &Term, size: [usize; 2]) -> Result<Term> {
    let block = (0..2).map(|axis| frame.size()[axis] / size[axis]).min().unwrap_or(1);
    let multiple = b.resize(frame, size.map(|side| side * block), ResizeMode::Edges)?;
    b.mean_pool(&multiple, block)
}

/// Resizes flow, and multiplies its vertical and horizontal components by `factors`.
pub(super) fn resize_flow(b: &mut Builder, flow: &Term, size: [usize; 2], factors: [f32; 2]) -> Result<Term> {
    let scaled = scale_flow(b, flow, factors)?;
    b.resize(&scaled, size, ResizeMode::Edges)
}

fn scale_flow(b: &mut Builder, flow: &Term, factors: [f32; 2]) -> Result<Term> {
    let (x, y) = (b.slice(flow, 0..1)?, b.slice(flow, 1..2)?);
    let (x, y) = (b.scale(&x, factors[1])?, b.scale(&y, factors[0])?);
    b.join(&[&x, &y])
}

/// Runs `network` on frames that are stretched until each side is a multiple of `multiple`, and shrinks its flow back
/// to their size.
pub(super) fn stretched(
    net: &mut Net,
    frames: &[Term; 2],
    multiple: usize,
    mode: ResizeMode,
    network: impl FnOnce(&mut Net, &[Term; 2]) -> Result<Term>,
) -> Result<Term> {
    let size = frames[0].size();
    let large = size.map(|side| side.next_multiple_of(multiple));
    let mut stretch = |frame| net.b.resize(frame, large, mode);
    let frames = [stretch(&frames[0])?, stretch(&frames[1])?];
    let flow = network(net, &frames)?;
    let flow = scale_flow(&mut net.b, &flow, [0, 1].map(|axis| size[axis] as f32 / large[axis] as f32))?;
    net.b.resize(&flow, size, mode)
}

/// Runs `network` on frames whose borders are replicated, evenly, until each side is a multiple of
/// `multiple` and at least `least`, and cuts its flow back to their size.
pub(super) fn padded(
    net: &mut Net,
    frames: &[Term; 2],
    multiple: usize,
    least: usize,
    library: Library,
    network: impl FnOnce(&mut Net, &[Term; 2]) -> Result<Term>,
) -> Result<Term> {
    let size = frames[0].size();
    let large = size.map(|side| side.next_multiple_of(multiple).max(least));
    let mut margin = [0, 1].map(|axis| (large[axis] - size[axis]) as isize / 2);
    if library == Library::EarlyPtlflow {
        // It adds rows only at the bottom.
        margin[0] = 0;
    }
    let mut pad = |frame| net.b.resize(frame, large, ResizeMode::Window(margin.map(|margin| -margin)));
    let frames = [pad(&frames[0])?, pad(&frames[1])?];
    let flow = network(net, &frames)?;
    net.b.resize(&flow, size, ResizeMode::Window(margin))
}
